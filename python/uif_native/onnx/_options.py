"""The settings that programs written for ONNX Runtime pass to a session, and to a run."""

from __future__ import annotations

import copy
import enum
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from .._core import runtime
from .._spec.types import Array
from ._environment import OrtEpDevice, settings
from ._errors import Fail
from ._values import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


class _Entries(dict[str, str]):
    def add(self, key: str, value: str) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"a configuration entry's key and value must be strings, not {(key, value)!r}")
        self[key] = value

    def __missing__(self, key: str) -> str:
        raise RuntimeError(f"the options have no configuration entry {key!r}: they have {list(self)}")


@dataclass
class Additions:
    """What the methods of `SessionOptions` have been given."""

    entries: _Entries = field(default_factory=_Entries)
    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    initializers: dict[str, Array] = field(default_factory=dict)
    external_initializers: dict[str, Array] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    providers: dict[str, dict[Any, Any]] = field(default_factory=dict)

    def copy(self) -> Additions:
        return Additions(**{name: copy.copy(value) for name, value in vars(self).items()})


@dataclass(slots=True)
class SessionOptions:
    """How a session loads and runs its model. The attributes not named here have no effect.

    Attributes:
        intra_op_num_threads: This session's thread count; 0 follows `uif_native.set_num_threads`.
        enable_profiling: Times each step of each run, until `end_profiling`.
        profile_file_prefix: How the name of the profile's file starts.
        optimized_model_filepath: Where to save the simplified model.
        use_per_session_threads: If off, `set_global_thread_pool_sizes` gives the thread count.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = 2
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _added: Additions = field(default_factory=Additions, init=False, repr=False, compare=False)
    _cancels_load: bool = field(default=False, init=False, repr=False, compare=False)

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        SessionOptions.__init__(self)  # An older pickle lacks the newer options.
        for name, value in {**(state[0] or {}), **state[1]}.items():
            setattr(self, name, value)
        self._added = self._added.copy()

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._added.entries.add(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._added.entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._added.sizes_by_name[name] = _size(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._added.sizes_by_denotation[denotation.lower()] = _size(size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the model's weight of that name, if it has one."""
        _add_weight(self._added.initializers, name, value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Gives weights that the model keeps in other files, which then need not exist."""
        if len(names) != len(values):
            raise RuntimeError(f"there are {len(values)} values for the initializers {list(names)}")
        for name, value in zip(names, values, strict=True):
            _add_weight(self._added.external_initializers, name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the contents of the model's weight files."""
        if not len(names) == len(buffers) == len(lengths):
            raise RuntimeError(f"each of the files {list(names)} needs one buffer and one length")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._added.files[os.path.normpath(name)] = bytes(buffer)[: _size(length)]

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """The library is loaded only by the real ONNX Runtime, for a model that falls back to it."""
        if os.path.dirname(path) and not os.path.isfile(path):  # A bare name is the loader's to find.
            raise Fail(f"the library of custom operators {os.fspath(path)!r} does not exist")
        self._added.libraries.append(os.fspath(path))

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        self._added.providers.setdefault(name, dict(options))

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]) -> None:
        for device in devices:
            self.add_provider(device.ep_name, options)

    def has_providers(self) -> bool:
        return bool(self._added.providers)

    def set_load_cancellation_flag(self, cancels: bool) -> None:
        """Makes a load with these options, on any thread, give up when its present stage ends."""
        self._cancels_load = cancels

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Every policy ends with the CPU, which is the only choice."""

    def set_provider_selection_policy_delegate(self, delegate: Any) -> None:
        """There is only one provider, so it is not asked."""

    def set_ep_context_data_read_func(self, *arguments: Any, **named: Any) -> None:
        """The CPU's provider has no compiled context to read."""

    def clear_ep_context_data_read_func(self) -> None:
        """As `set_ep_context_data_read_func`."""


ATTRIBUTES = [each.name for each in fields(SessionOptions) if each.init]


def _size(size: int) -> int:
    if operator.index(size) < 0:
        raise ValueError(f"a size cannot be negative, as {size} is")
    return operator.index(size)


def _add_weight(weights: dict[str, Array], name: str, value: OrtValue) -> None:
    if not hasattr(value, "is_tensor"):
        raise TypeError(f"initializer {name!r} must be an OrtValue: use OrtValue.ortvalue_from_numpy(array)")
    if name in weights:
        raise RuntimeError(f"initializer {name!r} has already been added")
    weights[name] = value.numpy()


def own_copy(options: Any) -> SessionOptions:
    """Of our `SessionOptions`, ONNX Runtime's, or None."""
    if options is not None and not hasattr(options, "intra_op_num_threads"):
        raise TypeError(f"sess_options must be a SessionOptions or None, not {options!r}")
    own = SessionOptions(**{name: getattr(options, name) for name in ATTRIBUTES if hasattr(options, name)})
    if isinstance(options, SessionOptions):
        own._added = options._added.copy()
    return own


def read_thread_count(options: SessionOptions) -> int:
    count = options.intra_op_num_threads if options.use_per_session_threads else settings.shared_threads
    # ONNX Runtime takes any number, and an application that we stand in for cannot be asked to change it.
    if settings.stands_in and hasattr(count, "__index__"):
        return min(max(operator.index(count), 0), runtime.MAX_THREADS)
    if not hasattr(count, "__index__") or not 0 <= operator.index(count) <= runtime.MAX_THREADS:
        raise ValueError(f"intra_op_num_threads must be from 0 to {runtime.MAX_THREADS}, not {count!r}")
    return operator.index(count)


class RunOptions:
    """Setting `terminate` stops every run that has these options, now or later. The rest have no effect."""

    __module__ = "uif_native.onnx"

    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries = _Entries()
        self._terminates = False
        self._twins: list[Any] = []  # The real one's options, in the runs that it is making for us.

    @property
    def terminate(self) -> bool:
        return self._terminates

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminates = bool(value)
        for twin in self._twins.copy():
            twin.terminate = self._terminates

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries.add(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]
