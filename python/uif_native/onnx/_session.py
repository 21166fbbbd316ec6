"""`InferenceSession`."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from .._backends import select
from .._core import runtime
from .._formats.onnx.files import Source
from .._graph import texts
from .._graph.model import Model, own_threads
from .._zoo import resolved
from . import _errors, _real
from ._binding import IOBinding
from ._descriptions import ModelMetadata, NodeArg, describe_header, describe_real_session, described
from ._environment import (
    PROVIDER,
    ProviderOptions,
    Providers,
    read_providers,
    settings,
    warn,
)
from ._options import RunOptions, SessionOptions, own_copy, read_thread_count
from ._preparation import explained, read_with, save_simplified
from ._providers import Choice, choose, warn_of_handing_over, warn_of_unavailable
from ._values import OrtValue, content_of

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ._fallback import RealSession
    from ._profile import Profile


class InferenceSession:
    """An ONNX model, optimized and ready to run on the CPU. Several threads may call `run` at once.

    Args:
        path_or_bytes: The model's file, its bytes, or an `onnx.ModelProto`.
        sess_options: See `SessionOptions`.
        providers, provider_options: ONNX Runtime's list of preferences. If the first that is available
            is one that only the real ONNX Runtime has, that runs the session, with a warning. ROCm's and
            MIGraphX's mean our HIP back end.
        kwargs: These tune ONNX Runtime's own machinery, and affect only a session that goes to it.

    Raises:
        UnsupportedModelError: It lists every operator, attribute and type that is not supported.
        ValueError: The model is damaged or inconsistent.
        OSError: The model or one of its weight files cannot be read.

    Each error is also the one of `capi.onnxruntime_pybind11_state` that ONNX Runtime would raise.
    """

    __module__ = "uif_native.onnx"
    # What loading makes, and so what a pickle leaves out.
    _LOADED = ("_model", "_real", "_description", "_profile", "_save_profile", "_real_options", "_choice")

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        source = bytes(path_or_bytes) if isinstance(path_or_bytes, bytearray | memoryview) else path_or_bytes
        source = resolved(source)
        # Applications read these three, private as they are in ONNX Runtime too.
        self._sess_options = own_copy(sess_options)
        self._model_path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._source = source if self._model_path is None else os.path.abspath(self._model_path)
        self._preferred = read_providers(providers, provider_options) or self._sess_options._added.providers
        self._keywords = kwargs
        self._real_options = None if isinstance(sess_options, SessionOptions) else sess_options
        self._tell(self._load(source, sess_options, choose(self._preferred)))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle or a copy loads the model again, from where this session did, but does not save it."""
        options = own_copy(self._sess_options)
        options.optimized_model_filepath = ""
        kept = {name: value for name, value in vars(self).items() if name not in InferenceSession._LOADED}
        return kept | {"_sess_options": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._real_options = None
        self._load(self._source, None, choose(self._preferred))

    def _load(self, source: Source, given_options: Any, choice: Choice) -> Choice:
        """Gives the choice as it turned out."""
        threads = read_thread_count(self._sess_options)
        self._real: RealSession | None = None
        self._profile: Profile | None = None
        if choice.theirs:
            if self._hand_over(source, choice.theirs):
                return choice
            choice = Choice(obstacle="the real ONNX Runtime lists it, but could not start it")
        self._choice = choice
        try:
            self._load_natively(source, threads, given_options)
        except _errors.TRANSLATED as error:
            self._profile = None
            refusal = explained(error, source)
            if not (settings.falls_back and isinstance(error, ValueError) and _real.folders()):
                raise refusal from None
            self._fall_back(source, refusal)
        return choice

    def _tell(self, choice: Choice) -> None:
        """A session that fell back has been warned of already."""
        if choice.theirs:
            warn_of_handing_over(self._preferred, self.get_providers())
        elif self._real is None:
            warn_of_unavailable(self._preferred, choice)

    def _load_natively(self, source: Source, threads: int, given_options: Any) -> None:
        def stage(name: str) -> AbstractContextManager[None]:
            if getattr(given_options, "_cancels_load", False):
                raise _errors.ModelLoadCanceled("the load was canceled by set_load_cancellation_flag")
            return self._profile.span(name) if self._profile else nullcontext()

        options = self._sess_options
        if options.enable_profiling:
            from ._profile import Profile

            self._profile = Profile(options.profile_file_prefix, self._choice.provider)
        with stage("model_loading_uri" if self._model_path else "model_loading_array"), own_threads(threads):
            network, header = read_with(source, options)
        with stage("session_initialization"), own_threads(threads):
            if options.optimized_model_filepath:
                save_simplified(network, header, source, options.optimized_model_filepath)
            backend = select(self._choice.device)
            self._model = Model(network, precision=self._choice.precision, threads=threads, backend=backend)
        self._description, self._is_refused = describe_header(header), False
        self._output_indices = {port.name: index for index, port in enumerate(self._model.outputs)}
        self._fixes_sizes = bool(options._added.sizes_by_name or options._added.sizes_by_denotation)
        self._is_plain = not (self._profile or self._fixes_sizes)
        if self._profile:
            self._save_profile = weakref.finalize(self, self._profile.save)

    def _load_in_the_real_one(self, source: Source, providers: Mapping[str, Any]) -> None:
        from ._fallback import RealSession

        self._real = RealSession(source, self._sess_options, providers, self._keywords, self._real_options)
        self._description, self._is_plain = describe_real_session(self._real.session), False
        vars(self).pop("_model", None)  # `set_providers` may have replaced it.

    def _hand_over(self, source: Source, providers: Mapping[str, Any]) -> bool:
        """Says whether a provider started. If none can, as without its driver, the real one takes the CPU."""
        try:
            self._load_in_the_real_one(source, providers)
        except _errors.NoSuchFile as error:
            raise _errors.also(FileNotFoundError(*error.args), _errors.NoSuchFile) from None
        self._is_refused = False
        if self.get_providers()[0] == PROVIDER:
            self._real = None
        return self._real is not None

    def _fall_back(self, source: Source, refusal: Exception) -> None:
        try:
            self._load_in_the_real_one(source, self._preferred)
        except Exception as error:
            raise refusal from error
        self._is_refused = True
        what = repr(self._model_path) if self._model_path else "a model"
        warn(f"uif-native refused {what}, so the real ONNX Runtime runs it: {refusal}")

    def get_inputs(self) -> list[NodeArg]:
        return described(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return described(self._description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have stored defaults, and so may be left out."""
        return described(self._description.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> SessionOptions:
        return own_copy(self._sess_options)

    def get_providers(self) -> list[str]:
        return list(self._real.session.get_providers()) if self._real else list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        if self._real:
            return dict(self._real.session.get_provider_options())
        return {self._choice.provider: {"device_id": self._choice.device.partition(":")[2]}, PROVIDER: {}}

    # Applications read these too.
    _providers = property(get_providers)
    _provider_options = property(get_provider_options)
    _inputs_meta = property(get_inputs)
    _outputs_meta = property(get_outputs)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again unless it is to run as it has so far."""
        preferred = read_providers(providers, provider_options)
        if self._real and self._is_refused:
            self._real.set_providers(preferred)
            self._preferred = preferred
            return
        choice, before = choose(preferred), vars(self).copy()
        self._preferred = preferred
        try:
            if choice.theirs or self._real or choice.placement != self._choice.placement:
                choice = self._load(self._source, None, choice)
            self._choice = choice
        except BaseException:
            vars(self).update(before)  # A session that cannot change stays as it was.
            raise
        self._tell(choice)

    def enable_fallback(self) -> None:
        """This and `disable_fallback` are about a provider that fails, and not about `install`'s fallback."""
        if self._real:
            self._real.session.enable_fallback()

    def disable_fallback(self) -> None:
        if self._real:
            self._real.session.disable_fallback()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns the named outputs, or all of them for None, as new C-contiguous arrays."""
        if run_options is not None or not self._is_plain:
            return self._run_carefully(output_names, input_feed, run_options)
        try:
            model = self._model._for(input_feed)
            feeds = model._in_order(input_feed, "input_feed")
            return model._run(feeds, self._indices(output_names) if output_names else None)
        except _errors.TRANSLATED as error:
            raise self._blamed(error, output_names, input_feed) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: content_of(value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self._run_carefully(output_names, feed, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread calls `callback(results, user_data, error)`; no error is ""."""
        names, feed = output_names and output_names[:], dict(input_feed)

        def work() -> None:
            try:
                results, problem = self._run_carefully(names, feed, run_options), ""
            except Exception as error:
                results, problem = [], str(error) or repr(error)
            try:
                callback(results, user_data, problem)
            except Exception as error:
                sys.excepthook(type(error), error, error.__traceback__)

        _workers(os.getpid()).submit(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if getattr(iobinding, "_session", None) is not self:
            raise ValueError("the binding is not this session's: make one with its io_binding()")
        iobinding._run(run_options)

    def end_profiling(self) -> str:
        """Saves the profile and returns its path, or "" if none is being taken."""
        if self._real:
            return str(self._real.session.end_profiling())
        if not self._profile:
            return ""
        self._profile, self._is_plain = None, not self._fixes_sizes
        return self._save_profile() or ""

    def get_profiling_start_time_ns(self) -> int:
        if self._real:
            return int(self._real.session.get_profiling_start_time_ns())
        return self._profile.start_time_ns if self._profile else 0

    def _run_carefully(self, names: Sequence[str] | None, feed: Mapping[str, Any], options: Any) -> list[Any]:
        if options is not None and not hasattr(options, "terminate"):
            raise TypeError(f"run_options must be a RunOptions or None, not {options!r}")
        if self._real:
            return self._real.run(names, feed, options)

        def check() -> None:
            if options is not None and options.terminate:
                raise _errors.Fail("Exiting due to terminate flag being set to true.")  # Callers match this.

        check()
        model, feeds, wanted = self._checked(names, feed)
        profile, outer = self._profile, runtime.exchange_own_check(None if options is None else check)
        try:
            if profile is None:
                return model._run(feeds, wanted)
            with profile.run() as launches:
                return model._run(feeds, wanted, launches)
        except _errors.TRANSLATED as error:
            raise self._blamed(error, names, feed) from None
        finally:
            runtime.exchange_own_check(outer)

    def _checked(
        self, names: Sequence[str] | None, feed: Mapping[str, Any], *, fully: bool = False
    ) -> tuple[Model, tuple[Any, ...], tuple[int, ...] | None]:
        """The model to run, and the arguments of its run."""
        try:
            model = self._model._for(feed)
            feeds, wanted = model._in_order(feed, "input_feed"), self._indices(names) if names else None
            if fully or self._fixes_sizes:
                with texts.one_run():
                    model._accept(feeds)
        except _errors.TRANSLATED as error:
            raise _errors.also(error, _errors.InvalidArgument) from None
        return model, feeds, wanted

    def _blamed(self, error: Exception, names: Sequence[str] | None, feed: Mapping[str, Any]) -> Exception:
        """A run's failure, which is a node's unless the caller's arguments are wrong."""
        try:
            self._checked(names, feed, fully=True)
        except _errors.InvalidArgument as mistake:
            return mistake
        return _errors.also(error, *_errors.FAILED_NODE)

    def _indices(self, names: Sequence[str]) -> tuple[int, ...]:
        if isinstance(names, str):
            raise TypeError(f"output_names must be a list or None: use [{names!r}]")
        try:
            return tuple(map(self._output_indices.__getitem__, names))
        except KeyError:
            unknown = [name for name in names if name not in self._output_indices]
            raise ValueError(
                f"the model has no outputs {unknown}: it has {[*self._output_indices]}"
            ) from None


@functools.cache
def _workers(process: int) -> Executor:
    """A forked child needs threads of its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="uif-native")
