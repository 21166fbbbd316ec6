"""`OrtValue` and `IOBinding`. Where a test takes `ort`, the real ONNX Runtime must pass it too."""

import gc

import numpy as np
import onnxruntime
import pytest

import uif_native.onnx as ours

from .support import model
from .test_interface import BOTH, X, two_outputs


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int64", "uint8", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_a_value_describes_itself_as_onnx_runtimes_does(dtype, shape):
    questions = "shape data_type element_type tensor_size_in_bytes device_name has_value is_tensor"

    def answers(ort):
        made = ort.OrtValue.ortvalue_from_shape_and_type(shape, np.dtype(dtype).type)
        values = made, ort.OrtValue.ortvalue_from_numpy(np.ones(shape, dtype))
        return [getattr(value, question)() for value in values for question in questions.split()]

    assert answers(ours) == answers(onnxruntime)


@BOTH
def test_a_value_shares_its_arrays_memory(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert value.data_ptr() == array.ctypes.data == np.from_dlpack(value).ctypes.data
    value.update_inplace(np.float32([[3, 0, 4, 0]])[:, ::2])
    assert array.tolist() == np.asarray(value).tolist() == [[3, 4]]
    with pytest.raises(RuntimeError):
        value.update_inplace(np.zeros(3, np.float32))
    assert ort.OrtValue.ortvalue_from_numpy(np.eye(3)[:2, ::2]).numpy().tolist() == [[1, 0], [0, 0]]
    assert (
        ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([1]), 16).data_type() == "tensor(bfloat16)"
    )


@BOTH
def test_a_value_from_dlpack_is_writable_and_keeps_its_tensor(ort):
    array = np.arange(1000, dtype=np.int32)
    value, other = ort.OrtValue.from_dlpack(array), ort.OrtValue.from_dlpack(array.__dlpack__())
    value.update_inplace(array[::-1].copy())
    assert array[0] == 999
    del array, value
    gc.collect()
    assert other.numpy().tolist() == list(range(999, -1, -1))


@BOTH
@pytest.mark.parametrize("arguments", [(X, "cuda"), (np.array(["a"]),), ([1.0],), (np.complex64([1]),)])
def test_what_a_value_cannot_hold(ort, arguments):
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(*arguments)


@BOTH
def test_runs_take_values(ort):
    session, x = ort.InferenceSession(two_outputs()), ort.OrtValue.ortvalue_from_numpy(X)
    (z,) = session.run_with_ort_values(["z"], {"x": x})
    assert isinstance(z, ort.OrtValue) and session.run(["y"], {"x": z})[0].tolist() == [[0, 2]]


@BOTH
def test_a_sequence_passes_between_sessions_as_a_value(ort):
    making = model("(float[1,2] x) => (seq(float[1,2]) s)", "s = SequenceConstruct(x, x)")
    taking = model("(seq(float[1,2]) s) => (float[2,2] y)", "y = ConcatFromSequence<axis=0>(s)")
    first, second = (ort.InferenceSession(source.SerializeToString()) for source in (making, taking))
    (s,) = first.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (s.is_tensor(), s.is_tensor_sequence(), s.data_type()) == (False, True, "seq(tensor(float))")
    assert second.run_with_ort_values(None, {"s": s})[0].numpy().tolist() == [[1, -2]] * 2


@BOTH
def test_bound_inputs_are_read_at_each_run_and_outputs_come_in_the_order_bound(ort):
    session, x = ort.InferenceSession(two_outputs()), X.copy()
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    for name in "zyz":
        binding.bind_output(name)
    assert not binding.get_outputs()[0].has_value()
    x *= 2
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert [y.tolist() for y in binding.copy_outputs_to_cpu()] == [[[-2, 4]], [[2, 0]]]
    binding.clear_binding_outputs()
    binding.bind_output("y")
    session.run_with_iobinding(binding, ort.RunOptions())
    assert [y.numpy().tolist() for y in binding.get_outputs()] == [[[2, 0]]]


@BOTH
@pytest.mark.parametrize("element_type", [np.float32, 1])
def test_buffers_by_address_and_as_values(ort, element_type):
    session, memory = ort.InferenceSession(two_outputs()), np.float32([1, -2, 9, 9, 9, 9])
    binding, z = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([1, 2], element_type)
    binding.bind_input("x", "cpu", 0, element_type, (1, 2), memory.ctypes.data)
    binding.bind_output("y", "cpu", 0, element_type, (1, 2), memory[3:].ctypes.data)
    binding.bind_ortvalue_output("z", z)
    session.run_with_iobinding(binding)
    assert (memory.tolist(), z.numpy().tolist()) == ([1, -2, 9, 1, 0, 9], [[-1, 2]])
    assert [value.data_ptr() for value in binding.get_outputs()] == [memory[3:].ctypes.data, z.data_ptr()]
    assert not np.shares_memory(binding.copy_outputs_to_cpu()[0], memory)


def test_an_output_may_be_bound_to_its_input():
    session, state = ours.InferenceSession(two_outputs()), ours.OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("z", state)
    binding.bind_output("y")
    for expected in ([[1, 0]], [[0, 2]], [[1, 0]]):
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[1].tolist() == expected


@BOTH
@pytest.mark.parametrize(
    "mistake",
    [
        lambda binding, at: None,
        lambda binding, at: binding.bind_output("q"),
        lambda binding, at: binding.bind_cpu_input("q", X),
        lambda binding, at: (binding.bind_output("y"), binding.clear_binding_inputs()),
        lambda binding, at: (binding.bind_output("y"), binding.bind_cpu_input("x", X[0])),
        lambda binding, at: binding.bind_output("y", "cpu", 0, np.float32, (2, 2), at),
        lambda binding, at: binding.bind_output("y", "cpu", 0, np.int32, (1, 2), at),
        lambda binding, at: binding.bind_output("y", "cpu", 0, np.float32, (1, 2), 0),
    ],
)
def test_a_wrong_binding_writes_nothing(ort, mistake):
    session, memory = ort.InferenceSession(two_outputs()), np.zeros(4, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError):
        mistake(binding, memory.ctypes.data)
        session.run_with_iobinding(binding)
    assert not memory.any()


def test_another_devices_address_and_another_sessions_binding_are_refused():
    binding = ours.InferenceSession(two_outputs()).io_binding()
    for bind, name in ((binding.bind_input, "x"), (binding.bind_output, "y")):
        with pytest.raises(RuntimeError, match="'cuda'"):
            bind(name, "cuda", 0, np.float32, (1, 2), X.ctypes.data)
    with pytest.raises(ValueError, match="not this session's"):
        ours.InferenceSession(two_outputs()).run_with_iobinding(binding)
