"""The ordinary tests of tests/ops that have small sizes and GPU types, with every call sent to a GPU."""

import functools

import numpy as np
import pytest
from ops import test_convolution as convolution
from ops import test_linear as linear
from ops import test_low_precision as low_precision
from ops import test_matmul as matmul
from ops.cases import KINDS, random_case
from ops.memory import rearranged
from ops.reference import assert_close, bfloat16, per_channel, sample

import uif_native as uif

OPERATIONS = [name for name in uif.__all__ if name.lower().startswith(("conv", "gemm", "linear", "matmul"))]


@pytest.fixture
def threads():
    """Thread counts mean nothing here."""


@pytest.fixture(autouse=True)
def redirect(request, monkeypatch, gpu):
    target = request.getfixturevalue("device") if "device" in request.fixturenames else gpu
    for name in OPERATIONS:
        monkeypatch.setattr(uif, name, functools.partial(getattr(uif, name), device=target))


def test_calls_do_go_to_the_gpu(double):
    uif.devices()
    before = double.count("hipModuleLaunchKernel")
    linear.test_the_activation_follows_bias_and_residual(np.random.default_rng(0), "relu")
    convolution.test_groups_take_their_own_channels(None)
    assert double.count("hipModuleLaunchKernel") == before + 2


def test_ordinary_products(device, rng):
    matmul.test_non_finite_values_spread_only_along_their_row_and_column(rng, np.inf)
    matmul.test_mixed_types_promote_as_in_numpy(rng, np.dtype("float16"), np.dtype("u1"))
    matmul.test_mixed_types_promote_as_in_numpy(rng, np.dtype("u1"), bfloat16)
    linear.test_the_activation_follows_bias_and_residual(rng, "gelu")
    low_precision.test_extreme_products_do_not_saturate(None, 7)
    low_precision.test_requantizing_rounds_half_to_even_and_saturates()


def test_ordinary_convolutions(device, rng):
    convolution.test_groups_take_their_own_channels(None)
    convolution.test_layout_names_in_any_case_without_a_batch(rng)
    convolution.test_padding_forms(rng, [1, (0, 3)], [(1, 1), (0, 3)])
    low_precision.test_padding_means_the_zero_point(None)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "winograd"])
def test_random_convolutions(device, rng, kind):
    for dtype in (np.float32, np.float16, bfloat16, np.int8):
        case = random_case(rng, kind)
        while np.prod(case.x_shape) * np.prod(case.weight_shape[2:]) > 4000:
            case = random_case(rng, kind)
        result_type = np.int32 if dtype is np.int8 else dtype
        x, weight, bias = (
            sample(rng, s, dtype) for s in (case.x_shape, case.weight_shape, case.out_channels)
        )
        result = case.run(x, weight, bias.astype(result_type), arrange=functools.partial(rearranged, rng))
        assert_close(result, case.sums(x, weight) + per_channel(bias, x.ndim), result_type, 2e-5, case)


# These do not depend on the tile operations, so one GPU runs them, with all their parameters.
test_known_signals = convolution.test_known_signals
test_known_transposed_signals = convolution.test_known_transposed_signals
test_padding_forms = convolution.test_padding_forms
test_an_empty_batch_gives_an_empty_result = convolution.test_an_empty_batch_gives_an_empty_result
test_the_activation_follows_bias_and_residual = linear.test_the_activation_follows_bias_and_residual
test_one_layer_follows_changing_parameters = low_precision.test_one_layer_follows_changing_parameters
test_halves_are_summed_in_float32 = low_precision.test_halves_are_summed_in_float32
