"""`IOBinding`: a session's inputs and outputs, named before the run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._spec.types import Array
from ._errors import BY_NAME
from ._values import OrtDevice, OrtValue, array_at, content_of, require_cpu, summary


class IOBinding:
    """Inputs are read where they lie, at each run. A result is copied into its buffer, if it has one."""

    __module__ = "uif_native.onnx"

    def __init__(self, session: Any) -> None:
        self._session = session
        self._input_names = [x.name for x in (*session.get_inputs(), *session.get_overridable_initializers())]
        self._feeds: dict[str, Any] = {}
        self._buffers: dict[str, Array | None] = {}
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"the model has no input {name!r}: it has {self._input_names}")
        self._feeds[name] = content_of(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, content_of(ortvalue))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes a new array, on the CPU."""
        OrtDevice.make(device_type, device_id)
        if buffer_ptr is None:
            return self._bind_output(name, None)
        if element_type is None or shape is None:
            raise ValueError(f"output {name!r} has a buffer_ptr, so it needs an element_type and a shape too")
        require_cpu(device_type)
        self._bind_output(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue.numpy() if ortvalue.has_value() else None)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [OrtValue(result) for result in self._results.values()]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [x.copy() if isinstance(x, np.ndarray) else x for x in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._feeds.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The CPU's memory is always up to date."""

    def synchronize_outputs(self) -> None:
        """The CPU's memory is always up to date."""

    def _bind_output(self, name: str, buffer: Array | None) -> None:
        self._buffers[name] = self._results[name] = buffer

    def _run(self, run_options: Any) -> None:
        """Whatever goes wrong is a `RuntimeError`, as in ONNX Runtime. No buffer is written then."""
        if not self._buffers:
            raise RuntimeError("no output is bound: call bind_output first")
        try:
            results = self._session._run_carefully(list(self._buffers), self._feeds, run_options)
        except tuple(BY_NAME.values()) as error:
            raise RuntimeError(f"Error in execution: {error}") from error
        pairs = list(zip(self._buffers.items(), results, strict=True))
        for (name, buffer), result in pairs:
            if buffer is None:
                continue
            is_array = isinstance(result, np.ndarray)
            if not is_array or (result.dtype, result.shape) != (buffer.dtype, buffer.shape):
                got = summary(result) if is_array else "not a tensor"
                raise RuntimeError(f"output {name!r} is {got}, but its buffer is {summary(buffer)}")
            if not buffer.flags.writeable:
                raise RuntimeError(f"the buffer of output {name!r} is read-only")
        for (name, buffer), result in pairs:
            if buffer is None:
                self._results[name] = result
            else:
                buffer[...] = result
