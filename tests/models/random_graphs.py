"""Random graphs of varying sizes. Whatever rounds or compares reads only values that are exact."""

import contextlib

import numpy as np

from .drafts import Draft, Rejected, Tensor

MOVES = []
_END = 2**63 - 1


def move(weight=1):
    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


def is_exact(x):
    return x.is_exact


def image(g):
    return g.pick(lambda x: x.rank == 4 and len({array.shape[1] for array in x.arrays}) == 1)


def data(g):
    return g.pick(lambda x: x.rank > 0, g.choose("f", "f", "f", "fib"))


def axis_of(g, x):
    return int(g.rng.integers(-x.rank, x.rank))


def like(g, x, axis=None):
    """A tensor that broadcasts with x, or can be joined to it along the axis."""

    def fits(a, b):
        if axis is None:
            return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))
        return a.ndim == b.ndim and (np.delete(a.shape, axis) == np.delete(b.shape, axis)).all()

    fitting = [y for y in g.tensors if y.dtype == x.dtype and all(map(fits, x.arrays, y.arrays))]
    return g.choose(*fitting)


def size(g, x=None):
    """A vector of one integer, which follows from shapes or from the fed count."""
    if x is None and g.rng.random() < 0.2:
        return g.inputs[2]
    x = x or data(g)
    n = g.add("Gather", g.add("Shape", x), [axis_of(g, x)])
    for _ in range(g.choose(0, 0, 1, 2)):
        other = g.choose([1], [2], [3], n, None) or size(g)
        n = g.add(g.choose("Add", "Sub", "Mul", "Max"), n, other)
        n = g.add(g.choose("Div", "Mod"), n, [g.choose(2, 3)]) if g.rng.random() < 0.3 else n
    return n


def window(g):
    fixed = ("pads=[1,1,1,1]", "pads=[2,1,0,1]", 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"')
    return f"{g.choose(*fixed)}, strides={g.choose([1, 1], [1, 1], [2, 2], [1, 2])}"


def requantized(g, x):
    dtype = g.choose(np.int8, np.uint8)
    encoding = 2.0 ** g.choose(-3, -2, -1), dtype(g.choose(0, 3, 100))
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, *encoding), *encoding)


def convolve(g, x, store=lambda weights: weights):
    channels, kind = x.size(1), g.choose("full", "point", "each")
    count = channels if kind == "each" else g.choose(channels, channels, 1, 5, 8)
    shape = {"full": (channels, 3, 3), "point": (channels, 1, 1), "each": (1, 3, 3)}[kind]
    if g.rng.random() < 0.2:
        x = g.add("Pad", x, [0, 0, 1, 0, 0, 0, 1, 2])
    attributes = f"<{window(g)}, group={channels if kind == 'each' else 1}>" * (kind != "point")
    return g.add(
        f"Conv{attributes}", x, store(g.weights(count, *shape)), *[g.weights(count)] * g.choose(0, 1)
    )


@move(5)
def layers(g):
    x = image(g)
    for _ in range(g.choose(1, 1, 2, 3)):
        x = convolve(g, x)
        if g.rng.random() < 0.3:
            x = g.add("Add", x, like(g, x))
        if g.rng.random() < 0.5:
            x = g.add("Clip", x, -2.0, 3.0)


@move()
def transposed_layer(g):
    x, attributes = image(g), g.choose("pads=[1,0,0,1]", "output_padding=[1,0]", 'auto_pad="SAME_UPPER"')
    g.add(f"ConvTranspose<strides=[2,1], {attributes}>", x, g.weights(x.size(1), 2, 3, 2))


@move(2)
def product(g):
    x = g.pick(lambda x: x.rank > 1)
    if g.choose(0, 1):
        order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        g.add("MatMul", x, g.add(f"Transpose<perm={order}>", like(g, x)))
    else:
        x = g.add("Transpose<perm=[0,2,3,1]>", x) if x.rank == 4 else x
        g.add(g.choose("Add", "Mul"), g.add("MatMul", x, g.weights(x.size(-1), 3)), g.weights(3))


@move(2)
def scale_channels(g):
    x = image(g)
    values = g.weights(x.size(1))
    if g.choose(0, 1):
        g.add("BatchNormalization", x, values, values[::-1], values, 1 + values**2)
    else:
        g.add(g.choose("Add", "Sub", "Mul"), *[x, values.reshape(-1, 1, 1)][:: g.choose(1, -1)])


@move(2)
def activate(g):
    x = g.pick()
    y = g.add(g.choose("Relu", "Relu", "Sigmoid", "Tanh", "Erf", "HardSigmoid", "Neg", "Abs"), x)
    if g.rng.random() < 0.3:
        g.add("Mul", x, y)


@move()
def normalize(g):
    x = g.pick(lambda x: x.rank > 0)
    if x.rank == 4 and g.choose(0, 1):
        g.add("InstanceNormalization<epsilon=0.5>", x, g.weights(x.size(1)), g.weights(x.size(1)))
    else:
        g.add(f"{g.choose('Softmax', 'LogSoftmax')}<axis={axis_of(g, x)}>", x)


def pool(g, x):
    rounded = f"pads=[1,1,1,1], strides=[2,{g.choose(2, 3)}], ceil_mode=1"
    op = g.choose("MaxPool", "MaxPool", "AveragePool")
    return g.add(
        g.choose(f"Global{op}", *[f"{op}<kernel_shape=[3,3], {g.choose(window(g), rounded)}>"] * 3), x
    )


@move(2)
def pooling(g):
    pool(g, g.pick(lambda x: x.rank == 4))


@move(2)
def reduce(g):
    x, keep = g.pick(lambda x: x.rank > 0), g.choose(0, 1)
    if x.is_exact and g.rng.random() < 0.3:
        g.add(f"ArgMax<axis={axis_of(g, x)}, keepdims={keep}>", x)
    else:
        axes = sorted({axis_of(g, x) % x.rank for _ in range(2)})
        g.add(f"Reduce{g.choose('Sum', 'Mean', 'Max', 'Min', 'L1')}<keepdims={keep}>", x, axes)


@move(3)
def combine(g):
    x = g.pick(kinds=g.choose("f", "f", "i"))
    g.add(g.choose("Add", "Add", "Sub", "Mul", "Max", "Min"), x, like(g, x))


def concatenate(g, x):
    axis = g.choose(axis_of(g, x), min(1, x.rank - 1))
    return g.add(f"Concat<axis={axis}>", x, *(like(g, x, axis) for _ in range(g.choose(1, 2))))


@move(3)
def join(g):
    concatenate(g, data(g))


def rearrange(g, x):
    axis, widths = axis_of(g, x), g.rng.integers(0, 3, 2)
    start, end, step = g.choose(
        (0, _END, 1), (0, 2, 1), (-2, _END, 1), (0, 99, 2), (-1, -_END, -1), (1, -1, 1)
    )
    op, *operands = g.choose(
        (f"Transpose<perm={g.rng.permutation(x.rank).tolist()}>",),
        (f"Flatten<axis={axis}>",),
        ("Unsqueeze", [axis]),
        ("Squeeze", [axis]),
        ("Slice", [start], [end], [axis], [step]),
        ("Reshape", g.choose([0, -1], [-1], [0, 0, -1], [-1, 2], [0, -1, 1, 1])),
        (f'Pad<mode="{g.choose("constant", "edge", "reflect")}">', widths, "", [axis]),
        ("Pad", widths - 1, np.ones((), x.dtype), [axis]),
        (f"Gather<axis={axis}>", g.choose(0, [-1], [0, -1, 0])),
        ("Tile", g.rng.integers(1, 3, x.rank)),
    )
    return g.add(op, x, *operands)


@move(5)
def view(g):
    rearrange(g, data(g))


@move()
def split(g):
    x = data(g)
    g.add(f"Split<axis={axis_of(g, x)}, num_outputs=2>", x, outputs=2)


@move(2)
def resize(g):
    x = g.pick(lambda x: x.rank == 4)
    if g.choose(0, 1):
        g.add(
            f'Resize<mode="{g.choose("nearest", "linear")}">', x, "", [1.0, 1.0, 2.0, g.choose(1.0, 2.0, 1.5)]
        )
    else:
        sizes = g.add("Concat<axis=0>", g.add("Shape<end=2>", x), size(g), size(g))
        g.add('Resize<mode="linear">', x, "", "", sizes)


@move(4)
def reshape_by_sizes(g):
    x = data(g)
    shape = g.add("Shape", x)
    order = g.choose(range(x.rank), g.rng.permutation(x.rank))
    sizes = [g.add("Gather", shape, [axis]) for axis in order]
    if len(sizes) > 1 and g.choose(0, 1):
        sizes[:2] = [g.add("Mul", *sizes[:2])]
    sizes[g.rng.integers(len(sizes))] = g.choose([-1], [-1], [0], size(g, x))
    y = g.add("Reshape", x, g.add("Concat<axis=0>", *sizes, *[[1]] * g.choose(0, 1)))
    if g.choose(0, 1):
        g.add("Reshape", y, shape)


@move(4)
def use_sizes(g):
    x, n = data(g), size(g)
    kind = g.choose("Slice", "Slice", "Expand", "Range", "ConstantOfShape", "Pad")
    if kind == "Slice":
        g.add(kind, x, *g.choose(([0], n), (n, [_END]), (g.add("Neg", n), size(g, x))), [axis_of(g, x)])
    elif kind == "Expand":
        g.add(kind, g.add("Unsqueeze", x, [-1]), n)
    elif kind == "Range":
        g.add("Cast<to=1>", g.add(kind, g.choose(0, 0, -1), g.add("Squeeze", n, [0]), g.choose(1, 1, 2)))
    elif kind == "Pad":
        g.add(kind, x, g.add("Concat<axis=0>", [1], n), "", [axis_of(g, x)])
    else:
        g.add("Add", g.add(kind, g.add("Shape", x)), g.add("Cast<to=1>", n))


@move(3)
def observe_sizes(g):
    """If two sizes are wrongly held to be equal, their difference is folded into a wrong constant."""
    g.add("Sub", size(g), g.choose(size(g), g.add("Size", data(g))))


@move(2)
def compare(g):
    x = g.pick(is_exact, "fi")
    y = like(g, x)
    if not y.is_exact:
        raise Rejected
    mask = g.add(g.choose("Less", "Equal", "GreaterOrEqual"), x, y)
    mask = g.add(g.choose("And", "Or"), g.add("Not", mask), like(g, mask)) if g.choose(0, 1) else mask
    g.add("Where", mask, x, y)


@move()
def cast(g):
    g.add(f"Cast<to={g.choose(1, 6, 7, 9)}>", g.pick(is_exact, "fib"))


@move(4)
def quantized(g):
    def in_8_bits(weights):
        scales = 2.0 ** -g.rng.integers(1, 3, len(weights))
        return g.add("DequantizeLinear<axis=0>", (weights * 2).astype(np.int8), scales)

    x = requantized(g, g.pick(lambda x: x.is_exact and x.rank == 4))
    for _ in range(g.choose(1, 2, 3)):
        y = g.choose(
            *[lambda x: convolve(g, x, in_8_bits)] * 3,
            lambda x: g.add(g.choose("Add", "Mul"), x, like(g, x)),
            *(lambda x, f=f: f(g, x) for f in (pool, concatenate, rearrange)),
        )(x)
        y = g.add("Relu", y) if g.rng.random() < 0.3 else y
        if not y.is_exact or y.rank != 4:
            return
        x = requantized(g, y)


@move(2)
def branch(g):
    def body():
        grow(g, g.choose(0, 1, 2))
        return g.pick(lambda x: x.rank == 4)

    on_values = g.add("ReduceMax<keepdims=0>", g.pick(is_exact)), 1.75
    g.branch(g.add("Greater", *g.choose(on_values, (size(g), [2]))), body, body)


def grow(g, moves):
    for _ in range(moves):
        with contextlib.suppress(Rejected):
            g.choose(*MOVES)(g)


def random_graph(seed, moves=10):
    """A model, some feeds of different sizes, and its outputs with their arrays for each feed."""
    rng = np.random.default_rng(seed)
    sizes = [rng.integers((1, 2, 2), (4, 8, 8)), (1, 1, 1), rng.integers(1, (3, 4, 10)), (2, 5, 5)]
    if seed % 4 == 0:  # With a larger image, more of the nodes are valid.
        sizes[1] = (1, 4, 6)
    x = Tensor("x", [(rng.integers(-8, 9, (n, 4, h, w)) / 4).astype(np.float32) for n, h, w in sizes])
    # Its sizes have the names of those of x, and in some runs are 1 all the same.
    shapes = [(n, 4, h if run % 2 else 1, w) for run, (n, h, w) in enumerate(sizes)]
    other = Tensor("other", [(rng.integers(-8, 9, shape) / 4).astype(np.float32) for shape in shapes])
    count = Tensor("count", [rng.integers(1, 5, 1) for _ in sizes])
    g = Draft(rng, [x, other, count], ["[]" if seed % 7 == 0 else "[N,4,H,W]", "[N,4,H,W]", "[1]"])
    while len(g.tensors) == len(g.inputs):
        grow(g, moves)
    source, outputs = g.finish()
    return source, g.feeds(g.inputs), outputs
