"""One model with each operator that the form has a rule for, between its first layer and its last."""

import numpy as np
from models.support import model, normal


def gallery():
    """The model, and samples for it."""
    body = """
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  b = LeakyRelu<alpha=0.1>(a)  c = Conv(b, w2)  d = HardSwish(c)
        e = Conv(d, w3, b3)  f = Clip(e, zero, six)  g = MaxPool<kernel_shape=[2,2], strides=[2,2]>(f)
        h = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(g)
        i = AveragePool<kernel_shape=[9,9], pads=[4,4,4,4]>(h)  j = Concat<axis=1>(g, i)
        k = BatchNormalization(j, scale, shift, mean, variance)  l = Relu(k)
        m, n = Split<axis=1>(l, halves)  o = Sub(m, n)  p = Pad(o, pads)
        q = Resize<mode="nearest">(p, , twice)
        r = ConvTranspose(q, w4, b4)  s = PRelu(r, slopes)  t = Mul(s, third)  u = Add(t, s)  v = Relu(u)
        w = ReduceMean<axes=[2,3]>(v)  flat = Flatten(w)  product = MatMul(flat, w5)  sum = Add(product, b5)
        hidden = Relu(sum)  y = Gemm<transB=1>(hidden, w6, b6)"""
    weights = {f"w{n}": normal(8, 8, 1, 1, seed=n) / 3 for n in (2, 3, 4)} | {
        f"b{n}": (8,) for n in (1, 3, 4, 5)
    }
    weights |= {"w1": normal(8, 4, 3, 3) / 6, "w5": (8, 8), "w6": (10, 8), "b6": (10,), "slopes": (8, 1, 1)}
    norm = {"scale": (16,), "shift": (16,), "mean": (16,), "variance": np.ones(16)}
    sizes = {"halves": [8, 8], "pads": [0, 0, 1, 1, 0, 0, 1, 1], "twice": [1.0, 1, 2, 2]}
    signature = "(float[1,4,28,28] x) => (float[1,10] y)"
    source = model(signature, body, 17, zero=0.0, six=6.0, third=0.3, **weights, **norm, **sizes)
    del source.opset_import[1:]
    for node in source.graph.node:
        node.name = f"to_{node.output[0]}"
    return source, normal(24, 4, 28, 28)
