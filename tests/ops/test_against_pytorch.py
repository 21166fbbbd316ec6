"""Seeded differential tests. PyTorch works in float64, so its own rounding does not count."""

import functools
import os

import numpy as np
import pytest

import uif_native as uif

from .cases import KINDS, random_case
from .memory import rearranged
from .reference import assert_close, bfloat16, sample, wide

if os.environ.get("CI"):
    import torch
else:
    torch = pytest.importorskip("torch")
F = torch.nn.functional

TORCH_ACTIVATIONS = {
    None: lambda x: x,
    **{name: getattr(F, name) for name in ("relu", "relu6", "silu", "hardswish", "gelu")},
    uif.LeakyReLU(): F.leaky_relu,
}


@pytest.fixture(autouse=True)
def one_torch_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def tensor(array):
    return torch.from_numpy(np.ascontiguousarray(wide(array)))


def torch_sums(case, x, weight, bias):
    """PyTorch pads both ends alike, so the padding is added, or cut off, separately."""
    options = dict(case.options)
    widths = [cells for pair in reversed(options.pop("padding")) for cells in pair]
    convolve = getattr(F, "conv" + case.name)
    if case.transposed:
        return F.pad(
            convolve(tensor(x), tensor(weight), tensor(bias), **options), [-cells for cells in widths]
        )
    return convolve(F.pad(tensor(x), widths), tensor(weight), tensor(bias), **options)


@functools.lru_cache(maxsize=1)
def solved_cases(kind):
    rng, solved = np.random.default_rng(KINDS.index(kind)), []
    for _ in range(90):
        case = random_case(rng, kind)
        dtype = np.float64 if kind != "winograd" and rng.integers(5) == 0 else np.float32
        shapes = case.x_shape, case.weight_shape, case.out_channels
        x, weight, bias = (sample(rng, shape, dtype) for shape in shapes)
        bias = bias if rng.integers(3) else None
        sums = torch_sums(case, x, weight, np.zeros(case.out_channels) if bias is None else bias)
        residual = sample(rng, tuple(sums.shape), dtype) if rng.integers(2) else None
        activation = list(TORCH_ACTIVATIONS)[rng.integers(len(TORCH_ACTIVATIONS))]
        sums = sums if residual is None else sums + tensor(residual)
        expected = TORCH_ACTIVATIONS[activation](sums).numpy()
        # An activation can shrink the result, but not the sums' rounding.
        growth = max(float(sums.abs().max()), 1) / max(np.abs(expected).max(), 1)
        solved.append(
            (case, (x, weight, bias), {"residual": residual, "activation": activation}, expected, growth)
        )
    return solved


@pytest.mark.parametrize("kind", KINDS, scope="module")
def test_random_convolutions(rng, variant, threads, kind):
    algorithms = ("winograd", "measure") if kind == "winograd" else ("direct", "auto")
    seen = set()
    for case, operands, fused, expected, growth in solved_cases(kind):
        dtype = operands[0].dtype
        for algorithm in algorithms:
            as_layer = algorithm == algorithms[0] or bool(rng.integers(2))
            result = case.run(
                *operands,
                **fused,
                algorithm=algorithm,
                as_layer=as_layer,
                out=np.full(expected.shape, np.nan, dtype) if rng.integers(2) else None,
                arrange=functools.partial(rearranged, rng) if rng.integers(2) else None,
            )
            tolerance = 1e-14 if dtype == np.float64 else 4e-6 if algorithm == "direct" else 2e-5
            assert_close(result, expected, dtype, tolerance * growth, (case, algorithm, fused["activation"]))
            seen.add(case.algorithm)
    assert kind in seen or kind in ("grouped", "transposed")


@pytest.mark.parametrize("kind", KINDS)
def test_the_numpy_reference_agrees_with_pytorch(rng, kind):
    for _ in range(10):
        case = random_case(rng, kind)
        x, weight = sample(rng, case.x_shape), sample(rng, case.weight_shape)
        expected = torch_sums(case, x, weight, np.zeros(case.out_channels)).numpy()
        assert_close(case.sums(x, weight), expected, np.float64)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("batch", [(), (2,)], ids=["unbatched", "batched"])
def test_positional_arguments_mean_what_they_do_in_pytorch(rng, rank, batch):
    x, bias = sample(rng, (*batch, 4, *[7] * rank)), sample(rng, 6)
    for name, shape, arguments in [
        (f"conv{rank}d", (6, 2), (3, 1, 2, 2)),
        (f"conv{rank}d", (6, 4), (1, "same", 2)),
        (f"conv_transpose{rank}d", (4, 3), (3, 1, 2, 2, 4)),
    ]:
        weight = sample(rng, (*shape, *[3] * rank))
        expected = getattr(F, name)(tensor(x), tensor(weight), tensor(bias), *arguments).numpy()
        assert_close(getattr(uif, name)(x, weight, bias, *arguments), expected)
        layer = getattr(uif, name.replace("_t", "T").replace("c", "C"))(weight, bias, *arguments)
        assert_close(layer(x), expected)


@pytest.mark.parametrize(
    ("batch", "channels", "size", "filters", "kernel", "padding", "pair"),
    [
        (16, 16, 14, 16, 3, 1, (1, 1)),
        (16, 64, 7, 64, 7, 3, (3, 3)),
        (16, 16, 17, 16, 7, [(3, 2)] * 3, (3, 2)),
        (16, 16, 17, 16, 7, "SAME", (3, 3)),
        (8, 16, 35, 32, 5, "VALID", (0, 0)),
    ],
)
def test_large_3d_cases(rng, batch, channels, size, filters, kernel, padding, pair):
    # On small integers PyTorch's quick float32 sums are exact.
    x = rng.integers(-4, 5, (batch, size, size, size, channels)).astype(np.float32)
    weight = rng.integers(-4, 5, (kernel, kernel, kernel, channels, filters)).astype(np.float32)
    bias = 100 * sample(rng, filters)
    padded = F.pad(torch.from_numpy(x).permute(0, 4, 1, 2, 3), pair * 3)
    sums = F.conv3d(padded, torch.from_numpy(weight).permute(4, 3, 0, 1, 2)).permute(0, 2, 3, 4, 1).numpy()
    options = {"padding": padding, "layout": "NDHWC", "weight_layout": "DHWIO"}
    for name in uif.variants():
        with uif.use_variant(name):
            assert_close(uif.conv3d(x, weight, **options), sums, tolerance=2e-5)
            fused = uif.Conv3d(weight, bias, **options, activation="relu")(x)
            assert_close(fused, np.maximum(sums + bias, 0), tolerance=2e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_tensors_are_read_through_dlpack(dtype):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(9, 14, generator=generator).to(getattr(torch, dtype)) for _ in range(2))
    expected = (a[:, ::2].double() @ b[:, 1::2].double().T).numpy()
    assert_close(uif.matmul(a[:, ::2], b[:, 1::2].T), expected, bfloat16 if dtype == "bfloat16" else dtype)


def test_a_modules_parameters_and_a_lazily_negated_tensor():
    torch.manual_seed(0)
    module, x = torch.nn.Conv2d(3, 5, 3), torch.randn(2, 3, 6, 6, dtype=torch.complex64).conj().imag
    assert x.is_neg()
    assert_close(uif.Conv2d(module.weight, module.bias)(x), module(x).detach().numpy())
