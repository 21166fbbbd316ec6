import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uif_native as uif

from .cases import KINDS, random_case
from .memory import at_offset, guarded, needs_guard_pages
from .reference import ACTIVATIONS, assert_close, convolve, convolve_transposed, per_channel, sample

pytestmark = pytest.mark.usefixtures("variant")


def signal(values):
    return np.array(values, np.float32).reshape(1, 1, -1)


@pytest.mark.parametrize(
    ("x", "weight", "options", "expected"),
    [
        (range(1, 7), [1, 1, 1], {"stride": 2, "dilation": 2, "padding": "same"}, [6, 12, 10]),
        (range(1, 5), [1, 10], {"padding": "same"}, [21, 32, 43, 4]),
        (range(1, 5), [1, 10], {"padding": "Same_Lower"}, [10, 21, 32, 43]),
        (range(1, 5), [1, 10], {"padding": "VALID"}, [21, 32, 43]),
        (range(1, 5), [1, 10], {"padding": (2, 0)}, [0, 10, 21, 32, 43]),
        (range(1, 9), [1], {"stride": 4, "padding": "same"}, [1, 5]),
        ([1, 2], [1, 1], {"padding": 3}, [0, 0, 1, 3, 2, 0, 0]),
        ([np.nan, -1, 2] * 11, [1], {"activation": "relu"}, [np.nan, 0, 2] * 11),
    ],
)
def test_known_signals(threads, x, weight, options, expected):
    np.testing.assert_array_equal(uif.conv1d(signal(x), signal(weight), **options), signal(expected))


@pytest.mark.parametrize(
    ("weight", "options", "expected"),
    [
        ([1, 10, 100], {"stride": 2}, [1, 10, 102, 20, 200]),
        ([1, 10, 100], {"stride": 2, "padding": "same"}, [1, 10, 102, 20]),
        ([1, 10, 100], {"stride": 2, "padding": "same_lower"}, [10, 102, 20, 200]),
        ([1, 10, 100], {"stride": 2, "padding": 1, "output_padding": 1}, [10, 102, 20, 200]),
        ([1], {"stride": 3, "padding": "same", "bias": [5]}, [6, 5, 5, 7, 5, 5]),
    ],
)
def test_known_transposed_signals(weight, options, expected):
    assert uif.conv_transpose1d(signal([1, 2]), signal(weight), **options).tolist() == [[expected]]


def test_groups_take_their_own_channels(threads):
    x = np.ones((1, 2, 3, 3), np.float32) * np.float32([1, 10])[:, None, None]
    weight = np.ones((4, 1, 3, 3), np.float32) * np.float32([1, 2, 3, 4])[:, None, None, None]
    assert uif.conv2d(x, weight, groups=2).ravel().tolist() == [9, 18, 270, 360]


@settings(max_examples=100)
@given(
    st.lists(st.tuples(*[st.integers(1, top) for top in (9, 5, 4, 3)]), min_size=1, max_size=3), st.booleans()
)
def test_same_padding(axes, lower):
    size, kernel, stride, dilation = map(np.array, zip(*axes, strict=True))
    rng = np.random.default_rng(0)
    x, weight = sample(rng, (1, 2, *size)), sample(rng, (3, 2, *kernel))
    outputs = np.ceil(size / stride).astype(int)
    total = np.maximum((outputs - 1) * stride + dilation * (kernel - 1) + 1 - size, 0)
    pairs = np.stack([total // 2, total - total // 2][:: -1 if lower else 1], axis=1)
    result = getattr(uif, f"conv{len(axes)}d")(
        x, weight, None, stride, "same_lower" if lower else "same", dilation
    )
    assert result.shape[2:] == tuple(outputs)
    assert_close(result, convolve(x, weight, stride, pairs, dilation), tolerance=2e-5)


@pytest.mark.parametrize(
    ("padding", "pairs"),
    [
        (np.int64(2), [(2, 2), (2, 2)]),
        ((1, 2), [(1, 1), (2, 2)]),
        ([1, (0, 3)], [(1, 1), (0, 3)]),
        (np.array([[0, 1], [2, 3]]), [(0, 1), (2, 3)]),
    ],
)
def test_padding_forms(rng, padding, pairs):
    x, weight = sample(rng, (1, 2, 5, 6)), sample(rng, (3, 2, 2, 2))
    assert_close(uif.conv2d(x, weight, padding=padding), convolve(x, weight, padding=pairs))


def test_layout_names_in_any_case_without_a_batch(rng):
    x, weight = sample(rng, (1, 2, 5, 6)), sample(rng, (3, 2, 2, 4))
    result = uif.conv2d(
        x[0].transpose(1, 2, 0), weight.transpose(2, 3, 1, 0), layout="nhwc", weight_layout="Hwio"
    )
    assert_close(result, convolve(x, weight)[0].transpose(1, 2, 0))


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch_gives_an_empty_result(rng, kind):
    case = random_case(rng, kind)
    x, weight = sample(rng, case.x_shape), sample(rng, case.weight_shape)
    assert case.run(x[:0], weight).shape == (0, *case.sums(x, weight).shape[1:])


@pytest.mark.parametrize(
    ("algorithm", "groups", "stride"),
    [("direct", 1, 1), ("winograd", 1, 1), ("auto", 19, 1), ("auto", 19, 2)],
)
def test_every_image_edge(rng, algorithm, groups, stride):
    image, weight = sample(rng, (1, 19, 10, 30)), sample(rng, (19, 19 // groups, 3, 3))
    layer = uif.Conv2d(weight, None, stride, 1, groups=groups, layout="NHWC", algorithm=algorithm)
    for height, width in itertools.product((1, 2, 3, 4, 5, 9), [*range(1, 19), 30]):
        x = image[:, :, :height, :width]
        result = layer(x.transpose(0, 2, 3, 1).copy()).transpose(0, 3, 1, 2)
        assert_close(
            result, convolve(x, weight, stride, 1, 1, groups), tolerance=2e-5, context=(height, width)
        )


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_each_algorithm_fuses_each_activation(rng, activation):
    for kind in KINDS:
        case = random_case(rng, kind, rank=1)
        x, weight, bias = (
            sample(rng, case.x_shape),
            sample(rng, case.weight_shape) / 8,
            sample(rng, case.out_channels),
        )
        sums = case.sums(x, weight) + per_channel(bias, 3)
        residual = sample(rng, sums.shape)
        algorithm = "winograd" if kind == "winograd" else "direct"
        result = case.run(x, weight, bias, residual=residual, activation=activation, algorithm=algorithm)
        assert_close(result, ACTIVATIONS[activation](sums + residual), tolerance=4e-5, context=case)


# (input shape, weight shape, options), large enough for several blocks and threads
LARGE = {
    "pointwise": ((2, 600, 13, 15), (150, 600, 1, 1), {}),
    "indirect": ((2, 150, 21, 23), (140, 150, 3, 3), {"stride": 2, "padding": 1}),
    "few_channels": ((1, 3, 150, 131), (24, 3, 7, 7), {"stride": 2, "padding": 3}),
    "grouped": ((1, 64, 41, 43), (64, 8, 3, 3), {"padding": 1, "groups": 8}),
    "narrow_groups": ((2, 44, 61, 59), (44, 4, 3, 3), {"stride": 2, "padding": 1, "groups": 11}),
    "depthwise": ((2, 70, 61, 59), (70, 1, 3, 3), {"padding": 1, "groups": 70}),
    "winograd": ((2, 50, 37, 42), (70, 50, 3, 3), {"padding": 1, "algorithm": "winograd"}),
    "winograd_deep": ((1, 400, 7, 7), (300, 400, 3, 3), {"padding": 1, "algorithm": "winograd"}),
    "winograd_strided": (
        (1, 24, 75, 70),
        (40, 24, 7, 7),
        {"stride": 2, "padding": 3, "algorithm": "winograd"},
    ),
    "winograd_dilated": (
        (2, 40, 37, 42),
        (50, 40, 3, 3),
        {"padding": 4, "dilation": (3, 5), "algorithm": "winograd"},
    ),
    "winograd_1d": ((1, 40, 3001), (50, 40, 7), {"padding": 3, "algorithm": "winograd"}),
    "winograd_3d": ((1, 20, 9, 18, 21), (24, 20, 3, 3, 3), {"padding": 1, "algorithm": "winograd"}),
    "transposed": ((1, 60, 25, 27), (60, 40, 4, 4), {"stride": 2, "padding": 1}),
}


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("channels_last", [False, True])
def test_large_layers_give_the_same_right_bits_anywhere(rng, set_threads, name, channels_last):
    x_shape, weight_shape, options = LARGE[name]
    x, weight, rank = sample(rng, x_shape), sample(rng, weight_shape), len(x_shape) - 2
    solve = convolve_transposed if name == "transposed" else convolve
    expected = solve(x, weight, **{key: value for key, value in options.items() if key != "algorithm"})
    residual = sample(rng, expected.shape)
    expected = np.maximum(expected + residual, 0)
    layout = "NC" + "DHW"[-rank:]
    if channels_last:
        x, residual, expected = (np.moveaxis(array, 1, -1) for array in (x, residual, expected))
        layout = f"N{layout[2:]}C"
    make = uif.ConvTranspose2d if name == "transposed" else getattr(uif, f"Conv{rank}d")
    results = set()
    for count, offset in [(1, 0), (2, 4), (3, 20), (6, 32)]:
        set_threads(count)
        layer, out = make(weight, **options, layout=layout, activation="relu"), at_offset(residual, offset)
        results.add(layer(at_offset(x, offset), residual=out, out=out).tobytes())
    assert len(results) == 1
    assert_close(out, expected, tolerance=2e-5)


def test_a_repeated_function_call_remembers_only_its_checks(rng):
    padding = [1, 1]
    for cells in (1, 1, 2, 2):
        padding[0] = cells
        x, weight, bias = sample(rng, (1, 2, 5, 6)), sample(rng, (3, 2, 2, 2)), sample(rng, 3)
        expected = convolve(x, weight, padding=[(cells, cells), (1, 1)]) + per_channel(bias, 4)
        assert_close(uif.conv2d(x, weight, bias, 1, padding, residual=expected), 2 * expected, np.float64)
        assert_close(uif.conv2d(x, weight, bias, 1, padding), expected)
        with pytest.raises(TypeError, match="stride"):
            uif.conv2d(x, weight, bias, 1.0, padding)
        with pytest.raises(ValueError, match="out has shape"):
            uif.conv2d(x, weight, bias, 1, padding, out=x)


def test_out_may_be_the_input(rng, threads):
    x, weight = sample(rng, (1, 16, 40, 40)), sample(rng, (16, 16, 3, 3))
    expected = uif.conv2d(x, weight, padding=1, residual=x)
    assert np.array_equal(uif.conv2d(x, weight, padding=1, residual=x, out=x), expected)


@needs_guard_pages
@pytest.mark.parametrize("kind", KINDS)
def test_guard_pages(rng, threads, kind):
    for index in range(24):
        case = random_case(rng, kind)
        x, weight, bias = (
            sample(rng, shape) for shape in (case.x_shape, case.weight_shape, case.out_channels)
        )
        sums = case.sums(x, weight) + per_channel(bias, x.ndim)
        residual = sample(rng, sums.shape)
        algorithm = "winograd" if kind == "winograd" else "direct"
        arrange = functools.partial(guarded, at_end=index % 3 > 0)
        result = case.run(
            x, weight, bias, residual=residual, out=residual, algorithm=algorithm, arrange=arrange
        )
        assert_close(result, sums + residual, tolerance=2e-5, context=case)


@pytest.mark.parametrize("algorithm", ["auto", "direct", "winograd"])
@pytest.mark.parametrize("activation", [None, "relu"])
def test_one_non_finite_pixel_reaches_nine(threads, algorithm, activation):
    layer = uif.Conv2d(
        np.ones((64, 64, 3, 3), np.float32), padding=1, algorithm=algorithm, activation=activation
    )
    for special, found in [(np.nan, np.isnan), (np.inf, np.isposinf)]:
        x = np.ones((1, 64, 16, 16), np.float32)
        x[0, 5, 8, 8] = special
        result = layer(x)
        assert found(result[0, :, 7:10, 7:10]).all()
        assert np.isfinite(result).sum() == 64 * (16 * 16 - 9)


@pytest.mark.parametrize("kind", KINDS)
def test_non_finite_inputs_go_where_the_textbook_sum_puts_them(rng, kind):
    for _ in range(12):
        case = random_case(rng, kind)
        x, weight = sample(rng, case.x_shape), sample(rng, case.weight_shape)
        x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
        with np.errstate(invalid="ignore"):
            sums = case.sums(x, weight)
        residual = sample(rng, sums.shape)
        algorithm = "winograd" if kind == "winograd" else "auto"
        result = case.run(x, weight, residual=residual, activation="relu", algorithm=algorithm)
        np.testing.assert_allclose(result, np.maximum(sums + residual, 0), atol=0.01, err_msg=str(case))


@pytest.mark.parametrize("kind", KINDS)
def test_non_finite_weights_spoil_only_the_sums_that_hold_them(rng, kind):
    for _ in range(8):
        case = random_case(rng, kind)
        x, weight = sample(rng, case.x_shape), sample(rng, case.weight_shape)
        if case.transposed:  # Then every tap of every output falls inside the input, or between its cells.
            spans = (np.array(weight.shape[2:]) - 1) * case.options["dilation"]
            case.options.update(padding=np.stack([spans, spans], 1).tolist(), output_padding=0)
            x = sample(rng, (*x.shape[:2], *(spans + 3)))
        else:  # Libraries differ on whether padding times infinity is NaN.
            x = np.pad(x, [(0, 0), (0, 0), *case.options["padding"]], constant_values=1)
            case.options["padding"] = 0
        weight.flat[rng.integers(weight.size, size=2)] = np.nan, np.inf
        with np.errstate(invalid="ignore"):
            expected = case.sums(x, weight)
        result = case.run(x, weight, algorithm="winograd" if kind == "winograd" else "auto")
        np.testing.assert_allclose(result, expected, atol=0.01, err_msg=str(case))


def test_winograd_does_not_overflow_where_the_sum_does_not():
    x, weight = np.full((1, 2, 12, 12), 3e38, np.float32), np.full((2, 2, 3, 3), 0.01, np.float32)
    assert_close(
        uif.conv2d(x, weight, padding=1, algorithm="winograd"), convolve(x, weight, padding=1), tolerance=2e-5
    )


@pytest.mark.parametrize("size", [(200,), (7, 7), (28, 28), (4, 8, 8)], ids=str)
def test_winograd_error_with_512_channels(rng, size):
    x, weight = sample(rng, (1, 512, *size)), sample(rng, (32, 512, *[3] * len(size)))
    layer = getattr(uif, f"Conv{len(size)}d")(weight, padding=1, algorithm="winograd")
    assert layer.plan(x.shape).algorithm == "winograd"
    assert_close(layer(x), convolve(x, weight, padding=1), tolerance=2e-5)


@pytest.mark.parametrize("groups", [1, 4])
def test_huge_steps_cost_only_what_they_touch(rng, groups):
    far = 2**31 - 1
    x, weight = sample(rng, (1, 4, 2, 2)), sample(rng, (4, 4 // groups, 3, 3))
    centre = convolve(x, weight[:, :, 1:2, 1:2], groups=groups)
    assert_close(uif.conv2d(x, weight, None, 1, far, far, groups), centre)
    assert_close(uif.conv2d(x, weight, None, far, 1, 1, groups), convolve(x, weight, 2, 1, 1, groups))
    expected = np.pad(centre[:, :, :1, :1], [(0, 0), (0, 0), (1, 1), (1, 1)])
    assert_close(uif.conv2d(x, weight[:, :, 1:2, 1:2], None, far, far, 1, groups), expected)
    transposed = weight.reshape(4, -1, 3, 3)
    expected = convolve_transposed(x[:, :, :1, :1], transposed, groups=groups)
    assert_close(uif.conv_transpose2d(x[:, :, :1, :1], transposed, stride=far, groups=groups), expected)
