"""Hands a session to the real ONNX Runtime, and translates to and from that."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .._formats.onnx.files import Source
from . import _real
from ._environment import PROVIDER
from ._errors import BY_NAME
from ._options import ATTRIBUTES, RunOptions, SessionOptions
from ._values import content_of


@contextmanager
def _our_errors() -> Iterator[None]:
    """An application's handlers name our exceptions, since those are what it imported."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.startswith(_real.NAME) and type(error).__name__ in BY_NAME:
            raise BY_NAME[type(error).__name__](*error.args) from None
        raise


class RealSession:
    def __init__(
        self,
        source: Source,
        options: SessionOptions,
        providers: Mapping[str, Any],
        named: Mapping[str, Any],
        given: Any,
    ) -> None:
        """`given` is the caller's own `sess_options`, which may be the real one's kind already."""
        self._ort: Any = _real.switched()
        self._kept: list[Any] = []  # It reads the weights that it is given where they lie.
        model = source.SerializeToString() if hasattr(source, "SerializeToString") else source
        with _our_errors():
            theirs = given if isinstance(given, self._ort.SessionOptions) else self._translated(options)
            self.session = self._ort.InferenceSession(model, theirs, _listed(providers), **named)

    def _translated(self, options: SessionOptions) -> Any:
        theirs, added = self._ort.SessionOptions(), options._added
        for name in ATTRIBUTES:
            value, default = getattr(options, name), getattr(SessionOptions(), name)
            if value != default and name != "use_per_session_threads":  # It has no pool to share.
                kind = type(getattr(theirs, name))
                setattr(theirs, name, kind(int(value) if isinstance(default, enum.Enum) else value))
        for add, entries in (
            (theirs.add_session_config_entry, added.entries),
            (theirs.add_free_dimension_override_by_name, added.sizes_by_name),
            (theirs.add_free_dimension_override_by_denotation, added.sizes_by_denotation),
        ):
            for key, value in entries.items():
                add(key, value)
        for name, array in added.initializers.items():
            theirs.add_initializer(name, self._value(array))
        for name, array in added.external_initializers.items():
            theirs.add_external_initializers([name], [self._value(array)])
        for name, data in added.files.items():
            theirs.add_external_initializers_from_files_in_memory([name], [data], [len(data)])
        for library in added.libraries:
            theirs.register_custom_ops_library(library)
        return theirs

    def _value(self, array: Any) -> Any:
        self._kept.append(self._ort.OrtValue.ortvalue_from_numpy(array))
        return self._kept[-1]

    def set_providers(self, providers: Mapping[str, Any]) -> None:
        with _our_errors():
            self.session.set_providers(_listed(providers))

    def run(self, names: Sequence[str] | None, feed: Mapping[str, Any], options: Any) -> list[Any]:
        contents = {name: content_of(value) for name, value in feed.items()}
        with _our_errors(), self._following(options) as theirs:
            return list(self.session.run(names, contents, theirs))

    @contextmanager
    def _following(self, options: Any) -> Iterator[Any]:
        if not isinstance(options, RunOptions):
            yield options
            return
        theirs = self._ort.RunOptions()
        for name in ("log_severity_level", "log_verbosity_level", "logid", "only_execute_path_to_fetches"):
            setattr(theirs, name, getattr(options, name))
        for key, value in options._entries.items():
            theirs.add_run_config_entry(key, value)
        options._twins.append(theirs)
        try:
            if options.terminate:
                theirs.terminate = True
            yield theirs
        finally:
            options._twins.remove(theirs)


def _listed(providers: Mapping[str, Any]) -> list[Any]:
    return [(name, options) if options else name for name, options in providers.items()] or [PROVIDER]
