"""The runner's own view arithmetic and memory planning, against NumPy's views and brute force."""

import itertools

import numpy as np
import pytest

from uif_native._graph.builder import Step
from uif_native._graph.memory import assign_offsets
from uif_native._graph.tensor import Tensor


def random_view(rng):
    array = np.arange(720, dtype=np.int32).reshape(rng.permutation([2, 3, 4, 5, 6, 1]))
    order = rng.permutation(6).tolist() if rng.random() < 0.5 else list(range(6))
    tensor, array = Tensor.of(array).transposed(order), array.transpose(order)
    for axis in rng.choice(6, rng.integers(3)).tolist():
        start, stop, step = (*rng.choice([None, 0, 1, -1, 3, 9], 2), int(rng.choice([1, 2, -1])))
        tensor, array = (
            tensor.sliced(axis, start, stop, step),
            array[(slice(None),) * axis + (slice(start, stop, step),)],
        )
    return tensor, array


def test_views_and_reshapes_match_numpy():
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(500):
        tensor, array = random_view(rng)
        np.testing.assert_array_equal(tensor.value, array)
        assert tensor.is_contiguous == array.flags.c_contiguous
        cuts = [0, *sorted(rng.integers(0, 7, 2)), 6]
        sizes = rng.permutation(array.shape) if rng.random() < 0.3 else array.shape
        shape = [int(np.prod(sizes[start:stop])) for start, stop in itertools.pairwise(cuts)]
        view, expected = tensor.reshaped(shape), array.reshape(shape)
        assert (view is not None) == (np.shares_memory(expected, array) or not array.size)
        if view is not None:
            np.testing.assert_array_equal(view.value, expected)
        outcomes.add(view is None)
    assert outcomes == {True, False}


def step(*reads, out, overwrite=()):
    return Step(None, None, (*reads, out), out=out, may_overwrite=overwrite)


def test_live_tensors_never_share_memory():
    rng = np.random.default_rng(1)
    for _ in range(50):
        tensors = [Tensor.dense((int(size),), np.float32) for size in rng.integers(1, 300, 25)]
        steps = [step(*(tensors[i] for i in rng.integers(0, n, 2)), out=tensors[n]) for n in range(1, 25)]
        offsets, size = assign_offsets(steps, tensors[:1], tensors[-1:])
        memory = np.zeros(size, np.uint8)
        blocks = {x: memory[offsets[x.storage] :][: x.storage.nbytes] for x in tensors}
        for each in steps:
            blocks[each.out][:] = tensors.index(each.out)
            assert all((blocks[x] == tensors.index(x)).all() for x in each.arguments)
        assert all(offset % 64 == 0 for offset in offsets.values())


def test_a_chain_needs_two_buffers():
    tensors = [Tensor.dense((256,), np.float32) for _ in range(20)]
    steps = [step(x, out=y) for x, y in itertools.pairwise(tensors)]
    assert assign_offsets(steps, tensors[:1], tensors[-1:])[1] == 2 * 1024


@pytest.mark.parametrize("case", ["free", "read later", "also the input", "transposed"])
def test_a_result_overwrites_an_operand_only_when_that_is_safe(case):
    x, residual, out = (Tensor.dense((8, 8), np.float32) for _ in range(3))
    operand = residual.transposed((1, 0)) if case == "transposed" else residual
    only = step(residual if case == "also the input" else x, operand, out=out, overwrite=(operand,))
    offsets, _ = assign_offsets([only], [x, residual], [out, residual] if case == "read later" else [out])
    assert (offsets[out.storage] == offsets[residual.storage]) == (case == "free")
