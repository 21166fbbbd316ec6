"""Each kind of step that a GPU has, on the CPU's random cases, against NumPy."""

import os

import numpy as np
import pytest
from steps.random_steps.cases import MAKERS
from steps.support import stored
from steps.test_steps_fuzz import assert_close

from uif_native._backends import select
from uif_native._backends.gpu.steps.table import KINDS
from uif_native._spec.steps import Block, Step, Tensor

ROUNDS = int(os.environ.get("UIF_FUZZ_ROUNDS", "12"))


def behind_strides(rng, array, steps, feeds):
    """A tensor that the device gets as a transposed view of a feed."""
    order = rng.permutation(array.ndim)
    fed, view = Tensor(array.dtype, None), Tensor(array.dtype, array.shape)
    feeds[fed] = np.array(array.transpose(order))
    steps.append(Step("transpose", [fed], [view], {"order": np.argsort(order).tolist()}))
    return view


def block_for(rng, kind, case):
    """The first operand varies, and any other may that is no size, scale or exponent."""
    steps, feeds, operands = [], {}, []
    for place, x in enumerate(case.inputs):
        varies = x is not None and place not in KINDS[kind].sizes and (place == 0 or rng.random() < 0.5)
        operands.append(behind_strides(rng, np.asarray(x), steps, feeds) if varies else stored(x))
    result = Tensor(np.asarray(case.expected).dtype, None)
    steps.append(Step(kind, operands, [result], case.parameters, "n", kind))
    return Block(list(feeds), steps, [result]), tuple(feeds.values())


# test_models.py has the layers, and test_onnx_suite.py the attention.
@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"layer", "attention"}))
def test_odd_operands_give_what_numpy_does(gpu, kind, rng):
    backend, count = select(gpu), 0
    for _ in range(40 * ROUNDS):
        case = MAKERS[kind](rng)
        block, feeds = block_for(rng, kind, case)
        if backend.supports(block.steps[-1]) and sum(x.size for x in feeds) < 20_000:
            launches = []
            (result,) = backend.bind(block).try_traced_run(launches, feeds, None)
            assert {launch.device for launch in launches} <= {gpu}
            assert_close(result, case.expected)
            if (count := count + 1) == ROUNDS:
                return
    pytest.fail(f"the device took only {count} cases")
