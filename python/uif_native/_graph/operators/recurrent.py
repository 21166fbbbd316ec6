"""RNN, GRU and LSTM. One step does them all, and lowering packs their weights if those are stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._spec.activation import RELU, Activation
from ..graph import Value, Work
from ..registry import operator
from ..sizes import Sizes, Unknown, Varying

_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_USUAL_FUNCTIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The defaults of the alpha and the beta that each takes.
_FUNCTIONS: dict[str, tuple[float, ...]] = {
    "relu": (),
    "tanh": (),
    "sigmoid": (),
    "affine": (1.0, 0.0),
    "leakyrelu": (0.01,),
    "thresholdedrelu": (1.0,),
    "scaledtanh": (1.0, 1.0),
    "hardsigmoid": (0.2, 0.5),
    "elu": (1.0,),
    "softsign": (),
    "softplus": (),
}
_KERNELS = {"tanh": "tanh", "sigmoid": "sigmoid", "leakyrelu": "leaky_relu", "hardsigmoid": "hardsigmoid"}
_OPTIONS: dict[str, Any] = {
    "choices": {"direction": tuple(_REVERSED), "layout": (0, 1)},
    "more_attributes": {
        "activation_alpha": "Sequence[float]",
        "activation_beta": "Sequence[float]",
        "activations": "Sequence[str]",
        "clip": "float",
        "direction": "str",
        "hidden_size": "int",
        "layout": "int",
    },
}


def _gate_functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[dict[str, Any]]:
    """Only a function that has an alpha or a beta takes the next of those that are given."""
    given, functions = (iter(alphas), iter(betas)), []
    for name in names:
        kind = name.lower()
        if kind not in _FUNCTIONS:
            raise ValueError(f"there is no activation {name!r}; use one of {', '.join(_FUNCTIONS)}")
        values = [float(next(rest, usual)) for rest, usual in zip(given, _FUNCTIONS[kind], strict=False)]
        activation = RELU if kind == "relu" else Activation(_KERNELS.get(kind, "none"), *values)
        functions.append({"kind": kind if activation.kind == "none" else "kernel", "activation": activation})
    return functions


def _recurrent(
    cell: str,
    x: Value,
    r: Value,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    **switches: int,
) -> Work:
    each, count = len(_USUAL_FUNCTIONS[cell]), len(_REVERSED[direction])
    names = activations or _USUAL_FUNCTIONS[cell] * count
    if len(names) != each * count and (cell, len(names)) != ("RNN", 2):  # An RNN's default always has two.
        raise ValueError(f"activations={list(names)} must name {each * count} functions")
    if not clip > 0 or hidden_size < 0:
        raise ValueError(f"clip={clip} and hidden_size={hidden_size} must be positive")
    functions = _gate_functions(names, activation_alpha, activation_beta)
    directions = [
        {"reversed": is_reversed, "functions": functions[index * each :][:each]}
        for index, is_reversed in enumerate(_REVERSED[direction])
    ]
    hidden_axis = 1 if switches.get("quantized") else 2
    hidden = hidden_size or (r.shape[hidden_axis] if r.shape and len(r.shape) == 3 else Varying())

    def sequence() -> Sizes:
        if x.rank != 3:
            raise Unknown
        first, second, _ = x.sizes
        return (first, second, count, hidden) if layout else (first, count, second, hidden)

    def state() -> Sizes:
        return (sequence()[0], count, hidden) if layout else sequence()[1:]

    parameters = {"cell": cell, "directions": directions, "clip": clip, "hidden_size": hidden_size}
    further = [(x.dtype, state)] * (2 if cell == "LSTM" else 1)
    return Work("recurrent", x.dtype, sequence, {**parameters, "layout": layout, **switches}, further=further)


@operator("RNN", outputs=2, **_OPTIONS)
def rnn(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    **attributes: Any,
) -> Work:
    return _recurrent("RNN", x, r, **attributes)


@operator("GRU", outputs=2, **_OPTIONS)
def gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> Work:
    return _recurrent("GRU", x, r, linear_before_reset=linear_before_reset, **attributes)


@operator("LSTM", outputs=3, **_OPTIONS)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> Work:
    return _recurrent("LSTM", x, r, input_forget=input_forget, **attributes)


@operator("com.microsoft.DynamicQuantizeLSTM", outputs=3, **_OPTIONS)
def quantized_lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    w_scale: Value | None = None,
    w_zero_point: Value | None = None,
    r_scale: Value | None = None,
    r_zero_point: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> Work:
    """Its weights have 8 bits, and the gates along their last axis."""
    if not (w_scale and w_zero_point and r_scale and r_zero_point):
        raise ValueError("it lacks a scale or a zero point of its weights")
    return _recurrent("LSTM", x, r, input_forget=input_forget, quantized=True, **attributes)
