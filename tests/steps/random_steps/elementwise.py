"""Random cases of the steps that work on each element alone."""

import numpy as np

from uif_native._spec.activation import Activation

from ..support import scattered
from .cases import FLOAT32, NUMBERS, TYPES, Case, any_array, fitting, maker, pick


@maker
def make_arithmetic(rng):
    x = any_array(rng, types=NUMBERS)
    name, function = pick(
        rng,
        [("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("max", np.maximum), ("less", np.less)],
    )
    operands = [x, fitting(rng, x)][:: pick(rng, [1, -1])]
    return Case(operands, {"function": name}, function(*operands))


@maker
def make_activation(rng):
    x = any_array(rng, types=["f4"])
    return Case([x], {"activation": Activation("clamp", -9, 7)}, x.clip(-9, 7))


@maker
def make_formula(rng):
    x = any_array(rng, types=["f4"])
    return Case([x], {"formula": "softplus"}, np.logaddexp(x, FLOAT32.type(0)))


@maker
def make_clip(rng):
    x = any_array(rng, types=NUMBERS)
    return Case([x, x.dtype.type(3), x.dtype.type(30)], {}, x.clip(3, 30))


@maker
def make_where(rng):
    x = any_array(rng, types=[*NUMBERS, bool])
    operands = [fitting(rng, x, bool), x, fitting(rng, x)]
    return Case(operands, {}, np.where(*operands))


@maker
def make_cast(rng):
    to = np.dtype(pick(rng, TYPES))
    x = any_array(rng, types=[t for t in TYPES if to.kind != "u" or np.dtype(t).kind != "f"])
    return Case([x], {"to": to}, x.astype(to))


@maker
def make_affine(rng):
    x = any_array(rng, 2, ["f4"])
    scale, shift = (scattered(rng, x.shape[1:2]) for _ in range(2))
    return Case([x, scale, shift], {}, np.moveaxis(np.moveaxis(x, 1, -1) * scale + shift, -1, 1))


@maker
def make_look_up(rng):
    x, table = any_array(rng, types=["i1", "u1"]), rng.integers(0, 256, 256, np.uint8)
    return Case([x], {"table": table}, table[x])
