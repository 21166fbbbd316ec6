import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import uif_native as uif

from .memory import ARRANGEMENTS, at_offset, guarded, needs_guard_pages, rearranged, window
from .reference import ACTIVATIONS, FLOATS, assert_close, bfloat16, sample, wide

pytestmark = pytest.mark.usefixtures("variant")
single_and_double = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@single_and_double
def test_every_tile_edge(rng, dtype):
    a, b, bias = sample(rng, (20, 11), dtype), sample(rng, (11, 131), dtype), sample(rng, 131, dtype)
    expected = wide(a) @ wide(b) + bias
    for m, n in itertools.product(range(1, 21), [*range(1, 36), 47, 48, 49, 63, 64, 65, 80, 127, 128, 131]):
        assert_close(uif.matmul(a[:m], b[:, :n], bias=bias[:n]), expected[:m, :n], dtype, context=(m, n))


@single_and_double
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_block_edges(rng, threads, dtype, orders):
    sizes = [(1, 1030, 517), (3, 513, 260), (7, 255, 33), (13, 257, 300), (261, 300, 259), (530, 17, 5)]
    for m, k, n in [*sizes, (5, 5000, 3), (33, 2100, 31), (400, 1, 400), (600, 70, 1), (2, 9, 2100)]:
        a, b = sample(rng, (m, k), dtype).copy(orders[0]), sample(rng, (k, n), dtype).copy(orders[1])
        bias = sample(rng, n, dtype)
        expected = np.maximum(wide(a) @ wide(b) + bias, 0)
        assert_close(uif.matmul(a, b, bias=bias, activation="relu"), expected, dtype, context=(m, k, n))


def test_every_depth(rng):
    a, b = sample(rng, (7, 70)), sample(rng, (70, 19))
    for k, m, order in itertools.product(range(71), (1, 7), "CF"):
        assert_close(uif.matmul(a[:m, :k], b[:k].copy(order)), wide(a[:m, :k]) @ wide(b[:k]), context=(m, k))


@pytest.mark.parametrize("size", [(1, 9, 17), (7, 5, 19), (40, 70, 50)], ids=str)
def test_every_arrangement_of_every_operand(rng, size):
    m, k, n = size
    a, b, c = sample(rng, (m, k)), sample(rng, (k, n)), sample(rng, (m, n))
    expected = 0.5 * wide(a) @ wide(b) - 2 * wide(c)
    for first, second in itertools.product(ARRANGEMENTS.values(), repeat=2):
        assert_close(uif.gemm(first(a), second(b), c, alpha=0.5, beta=-2), expected)
        out = second(np.zeros_like(c))
        assert uif.gemm(a, b, first(c), alpha=0.5, beta=-2, out=out) is out
        assert_close(out.astype(np.float32), expected)


@settings(max_examples=150)
@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=3, min_side=0, max_side=5),
    st.sampled_from(FLOATS),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_numpy_shape_rules(shapes, dtype, has_out, seed):
    rng = np.random.default_rng(seed)
    a, b = (rearranged(rng, sample(rng, shape, dtype)) for shape in shapes.input_shapes)
    shape = shapes.result_shape
    bias = sample(rng, shape[-1:], dtype)
    out = window(np.zeros(shape, dtype)) if has_out else None
    assert_close(uif.matmul(a, b, bias=bias, out=out), wide(a) @ wide(b) + wide(bias), dtype)
    c_shape = [size if rng.integers(2) else 1 for size in shape[rng.integers(len(shape) + 1) :]]
    c = rearranged(rng, sample(rng, c_shape, dtype))
    assert_close(uif.gemm(a, b, c, beta=0.5, out=out), wide(a) @ wide(b) + 0.5 * wide(c), dtype)


def test_batches_large_enough_for_threads(rng, threads):
    shapes = [((6, 40, 50), (6, 50, 60)), ((3, 1, 40, 50), (4, 50, 60)), ((9, 40, 50), (50, 60))]
    for first, second in [
        *shapes,
        ((40, 50), (9, 50, 60)),
        ((700, 9, 9), (700, 9, 9)),
        ((300,), (9, 300, 300)),
    ]:
        a, b = sample(rng, first), sample(rng, second)
        assert_close(uif.matmul(a, b), wide(a) @ wide(b), context=(first, second))


@single_and_double
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_activations(rng, dtype, activation):
    x = np.concatenate([np.linspace(-12, 12, 1001), [-1e4, -100, -1e-20, 1e-20, 100, 1e4]]).astype(dtype)
    result = uif.matmul(np.ones((3, 1), dtype), x[None], activation=activation)
    tolerance = 1e-6 if dtype == np.float32 else 1e-14
    np.testing.assert_allclose(result, [ACTIVATIONS[activation](wide(x))] * 3, tolerance, tolerance)
    assert np.isnan(uif.matmul(np.full((3, 1), np.nan, dtype), x[None], activation=activation)).all()
    # It must come after the last block of a long sum, and only then.
    a, b, bias = sample(rng, (9, 1100), dtype) / 16, sample(rng, (1100, 21), dtype), sample(rng, 21, dtype)
    expected = ACTIVATIONS[activation](wide(a) @ wide(b) + bias)
    assert_close(uif.matmul(a, b, bias=bias, activation=activation), expected, dtype, 8 * tolerance)


@pytest.mark.parametrize(
    ("first", "second"), list(itertools.permutations([*FLOATS, np.dtype("u1")], 2)), ids=str
)
def test_mixed_types_promote_as_in_numpy(rng, first, second):
    a, b = sample(rng, (9, 13), first), sample(rng, (13, 21), second)
    assert_close(uif.matmul(a, b), wide(a) @ wide(b), (a[0, :1] * b[0, :1]).dtype)


def test_c_promotes_but_a_bias_or_a_python_number_does_not(rng):
    a, c = sample(rng, (4, 4)), sample(rng, (4, 4), np.float64)
    product = wide(a) @ wide(a)
    assert_close(uif.gemm(a, a, c), product + c, np.float64)
    assert_close(uif.gemm(a, a, c.astype(bfloat16)), product + wide(c.astype(bfloat16)))
    assert_close(uif.gemm(a, a, 1.5, alpha=np.float32(2)), 2 * product + 1.5)
    assert_close(uif.matmul(a, a, bias=c[0]), product + c[0])
    assert_close(uif.matmul(a, a, bias=[1, 2, 3, 4]), product + np.arange(1, 5))


def test_c_is_not_read_when_beta_is_zero(threads):
    for dtype in FLOATS:
        a, b, c = np.ones((7, 5), dtype), np.ones((5, 17), dtype), np.full((7, 17), np.nan, dtype)
        assert (uif.gemm(a, b, c, beta=0) == 5).all()
        assert (uif.gemm(a, b, c, beta=0, out=c) == 5).all()


def test_empty_products(threads):
    a, b = np.ones((3, 0)), np.ones((0, 4))
    assert uif.matmul(a, b).tolist() == [[0] * 4] * 3
    assert uif.gemm(a, b, np.full((3, 4), 7.0), beta=2).tolist() == [[14] * 4] * 3
    assert uif.matmul(a, b, bias=[-1, 0, 1, 2], activation="relu").tolist() == [[0, 0, 1, 2]] * 3
    assert uif.matmul(np.ones((0, 5)), np.ones((5, 4))).shape == (0, 4)


def test_negative_strides_and_gaps_in_out(threads):
    a = np.arange(16.0).reshape(4, 4)[::-2, ::-2]
    assert uif.matmul(a, a).tolist() == [[316, 260], [140, 116]]
    wider = np.full((3, 4), -1.0)
    uif.matmul(a, a, out=wider[::2, ::2])
    assert wider.tolist() == [[316, -1, 260, -1], [-1] * 4, [140, -1, 116, -1]]


@pytest.mark.parametrize("size", [2, 600])
def test_out_may_overlap_any_operand(rng, threads, size):
    first, b = sample(rng, (size, size)), sample(rng, (size, size))
    product, total = uif.matmul(first, b), uif.gemm(b, b, first)
    for view in (lambda a: a, np.transpose, np.flipud):
        a = first.copy()
        assert np.array_equal(uif.matmul(a, b, out=view(a)), product)
        a = b.copy()
        assert np.array_equal(uif.matmul(first, a, out=view(a)), product)
        c = first.copy()
        assert np.array_equal(uif.gemm(b, b, c, out=view(c)), total)
    out = first.copy()
    assert np.array_equal(uif.matmul(b, b, bias=out[0], out=out), uif.matmul(b, b, bias=first[0]))


def test_out_may_be_any_other_slice_of_an_operands_array(rng):
    for _ in range(300):
        whole = sample(rng, (20, 24))
        a, c, out = (
            whole[rng.integers(4) :: rng.integers(1, 3), rng.integers(10) :: rng.integers(1, 3)][:8, :7]
            for _ in range(3)
        )
        b = sample(rng, (7, 7))
        expected = wide(a) @ wide(b) + c
        assert_close(uif.gemm(a, b, c, out=out), expected)


def test_out_may_overlap_itself(rng):
    a, b = np.ones((300, 40), np.float32), sample(rng, (40, 300))
    row = np.ones(300, np.float32)
    out = np.lib.stride_tricks.as_strided(row, (300, 300), (0, 4))
    uif.gemm(a, b, out, out=out)
    assert_close(row, wide(b).sum(0) + 1)


@single_and_double
def test_unusual_operands_give_the_bits_of_a_clean_copy(rng, threads, dtype):
    a, b = sample(rng, (37, 150), dtype), sample(rng, (150, 145), dtype)
    expected = uif.matmul(a, b).tobytes()
    misaligned = np.frombuffer(b"\0" + a.tobytes(), dtype, offset=1).reshape(a.shape)
    assert uif.matmul(misaligned, b).tobytes() == expected
    assert (
        uif.matmul(a.astype(a.dtype.newbyteorder()), b.astype(b.dtype.newbyteorder())).tobytes() == expected
    )
    for offset in (0, 8, 24, 32):
        out = at_offset(np.zeros((37, 145), dtype), offset)
        assert uif.matmul(at_offset(a, offset), at_offset(b, offset), out=out).tobytes() == expected


def test_broadcast_operands_give_the_bits_of_a_clean_copy(rng, threads):
    for m, k, n in [(1, 40, 9), (1, 64, 1), (2, 64, 128), (2, 150, 145), (37, 150, 145), (90, 70, 2)]:
        a, b = sample(rng, (m, k)), sample(rng, (k, n))
        for x, y in itertools.product([a, a[:1], a[:, :1]], [b, b[:1], b[:, :1].copy()]):
            x, y = np.broadcast_to(x, a.shape), np.broadcast_to(y, b.shape)
            assert uif.matmul(x, y).tobytes() == uif.matmul(x.copy(), y.copy()).tobytes(), (
                m,
                k,
                n,
                y.strides,
            )


@needs_guard_pages
@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype(np.int8)], ids=str)
@pytest.mark.parametrize("at_end", [True, False])
def test_guard_pages(rng, dtype, at_end):
    result = np.dtype(np.int32) if dtype == np.int8 else dtype
    sizes = (1, 2, 3, 7, 9, 17)
    shapes = list(itertools.product(sizes, repeat=2))
    left, right = ({shape: guarded(sample(rng, shape, dtype), at_end) for shape in shapes} for _ in range(2))
    outs = {shape: guarded(np.zeros(shape, result), at_end) for shape in shapes}
    biases = {n: guarded(sample(rng, n, dtype).astype(result), at_end) for n in sizes}
    for m, k, n in itertools.product(sizes, repeat=3):
        for a, b in [(left[m, k], right[k, n]), (left[m, k], right[n, k].T), (left[k, m].T, right[k, n])]:
            expected = wide(a) @ wide(b) + wide(biases[n])
            assert_close(uif.matmul(a, b, bias=biases[n], out=outs[m, n]), expected, result)
        expected = wide(a) @ wide(b) + wide(outs[m, n])
        assert_close(uif.gemm(a, b, outs[m, n], out=outs[m, n]), expected, result)


@needs_guard_pages
@single_and_double
@pytest.mark.parametrize("m", [1, 5, 41])
def test_ragged_rows_run_over_only_into_their_own_matrix(rng, dtype, m):
    for k, n in itertools.product((3, 700), (1, 3, 7, 10, 20, 33, 100)):
        a, b, addend = (guarded(sample(rng, shape, dtype)) for shape in ((m, k), (k, n), (m, n)))
        out, expected = guarded(np.zeros((m, n), dtype)), wide(a) @ wide(b)
        assert_close(uif.matmul(a, b, out=out), expected, dtype, context=(k, n))
        assert_close(uif.gemm(a, b, addend, out=out), expected + addend, dtype, context=(k, n))


@needs_guard_pages
@single_and_double
@pytest.mark.parametrize(
    "size", [(1, 9, 1), (3, 3, 3), (15, 4, 7), (16, 16, 16), (9, 0, 5), (70, 20, 37)], ids=str
)
def test_batches_of_small_products(rng, set_threads, dtype, size):
    m, k, n = size
    for left, right in [((1,), (1,)), ((7,), (7,)), ((2, 401), (2, 401)), ((3, 1), (90,)), ((), (5,))]:
        a, b = guarded(sample(rng, (*left, m, k), dtype)), guarded(sample(rng, (*right, k, n), dtype))
        expected, results = wide(a) @ wide(b), set()
        for count in (1, 2, 5):
            set_threads(count)
            out = guarded(np.full(expected.shape, np.nan, dtype))
            assert_close(uif.matmul(a, b, out=out), expected, dtype, context=(left, right))
            results.add(out.tobytes())
        assert len(results) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64, bfloat16], ids=str)
def test_the_same_bits_on_any_number_of_threads(rng, set_threads, dtype):
    sizes = [(4, 8192, 4), (1, 2048, 1000), (16, 700, 500), (211, 530, 190), (3000, 64, 17), (32, 9000, 32)]
    for (m, k, n), order in itertools.product(sizes, "CF"):
        a, b = sample(rng, (m, k), dtype), rng.random((k, n), np.float32).astype(dtype, order=order)
        results = set()
        for count in (1, 2, 3, 6):
            set_threads(count)
            results.add(uif.matmul(a, b, activation="gelu").tobytes())
        assert len(results) == 1, (m, k, n, order)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_non_finite_values_spread_only_along_their_row_and_column(rng, special):
    for m, k, n in [(1, 5, 3), (7, 9, 17), (50, 301, 45)]:
        a, b = np.abs(sample(rng, (m, k))), np.abs(sample(rng, (k, n)))
        a[-1, -1] = b[0, -1] = special
        expected = np.einsum("mk,kn->mn", wide(a), wide(b))
        np.testing.assert_allclose(uif.matmul(a, b, activation="relu"), expected, 1e-5)


def test_subnormals_are_kept():
    tiny = np.full((8, 8), 1e-42, np.float32)
    assert np.array_equal(uif.matmul(tiny, np.eye(8, dtype=np.float32)), tiny)


def test_offsets_past_four_gigabytes(rng):
    mmap = pytest.importorskip("mmap")
    if not hasattr(mmap, "MAP_PRIVATE"):
        pytest.skip("needs memory that is committed only when touched")
    region = mmap.mmap(-1, 2**32 + 2**20, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    far = np.ndarray((9, 40), np.float32, region, strides=(2**29, 4))
    a, b, out = far[:, :9], far[:, 9:18], far[:, 20:29]
    a[...], b[...] = sample(rng, (2, 9, 9))
    assert_close(uif.matmul(a, b, out=out), wide(a) @ wide(b))
    assert_close(uif.matmul(a.T, b.T, out=out.T), wide(a.T) @ wide(b.T))
    assert_close(uif.Linear(b)(a, out=out), wide(a) @ wide(b).T)
    weight = sample(rng, (9, 9, 3))
    expected = uif.conv1d(a.copy(), weight, padding=1, layout="NWC")
    assert_close(uif.conv1d(a, weight, padding=1, layout="NWC", out=out), expected)
