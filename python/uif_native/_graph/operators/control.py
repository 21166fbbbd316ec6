"""Branches and loops. ONNX lets their bodies read what lies around them; here that is passed in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..._spec.types import BOOL, INT64
from ..bodies import Body, DeclaredShape, common_sizes, describe_type, either, opened, subgraph, taken_by
from ..builder import Builder
from ..graph import NO_ITEMS, Graph, ItemShape, Value, Work
from ..registry import expansion
from ..sizes import Size, Varying
from .shapes import as_size

_ANY = {"outputs": None, "takes_sequences": True, "knows_narrow": True}
# Of the shapes that a loop carries, and of loops around it: each guess builds the body anew.
_MOST_GUESSES = 3


def _insert(
    add: Builder,
    op: str,
    inputs: Sequence[Value | None],
    work: Work,
    results: Sequence[Value],
    **graphs: Graph,
) -> list[Value]:
    first, *further = ((x.dtype, x.shape) for x in results)
    work = work._replace(dtype=first[0], shape=first[1], further=further)
    outputs = add.node(op, inputs, graphs, work, len(results))
    for output, result in zip(outputs, results, strict=True):
        output.narrow, output.container, output.item_shape = (
            result.narrow,
            result.container,
            result.item_shape,
        )
    return outputs


def _require_same_type(a: Value, b: Value, words: str) -> None:
    if (a.dtype, a.is_sequence) != (b.dtype, b.is_sequence):
        raise TypeError(words.format(describe_type(a), describe_type(b)))


@expansion("If", **_ANY)
def choose(
    add: Builder, condition: Value, *, then_branch: Body, else_branch: Body, outputs: int
) -> list[Value]:
    for which, body in (("then_branch", then_branch), ("else_branch", else_branch)):
        if body.outputs != outputs or body.inputs:
            raise ValueError(f"it has {outputs} outputs, but its {which} has {body.outputs}, or has inputs")
    if condition.constant is not None and condition.constant.size == 1:
        body = then_branch if condition.constant.item() else else_branch
        return body.build(add, [], body.around)
    taken = taken_by([then_branch, else_branch])
    when_true, when_false = (subgraph(add, body, [], taken) for body in (then_branch, else_branch))
    for a, b in zip(when_true.outputs, when_false.outputs, strict=True):
        _require_same_type(a, b, "one branch gives {} where the other gives {}")
    work = Work("if", BOOL, None, {"when_true": when_true, "when_false": when_false})
    results = list(map(either, when_true.outputs, when_false.outputs))
    return _insert(
        add, "If", [condition, *taken], work, results, then_branch=when_true, else_branch=when_false
    )


def _carried(first: Value, guess: ItemShape) -> Value:
    value = first.like(None if first.container else opened(guess))
    value.item_shape = guess if first.is_sequence else None
    return value


def _facts(value: Value) -> ItemShape:
    return value.item_shape if value.is_sequence else None if value.container else value.shape


def _fixed(shape: ItemShape) -> ItemShape:
    """Sizes that a body works out may differ from trip to trip."""
    return (
        shape if not shape or shape is NO_ITEMS else tuple(n if isinstance(n, int) else None for n in shape)
    )


def _loop_body(
    add: Builder, body: Body, initial: Sequence[Value], taken: Sequence[Value]
) -> tuple[Graph, list[ItemShape]]:
    """The body, and what holds of each carried shape on every trip. It guesses that they never change."""
    guesses = [_facts(x) if add.depth < _MOST_GUESSES else None for x in initial]
    attempts = 0
    while True:
        carried = list(map(_carried, initial, guesses))
        graph = subgraph(add, body, [Value(INT64, (), add.name), *carried], taken)
        held = []
        for before, after, guess in zip(carried, graph.outputs, guesses, strict=False):
            _require_same_type(before, after, "its body takes {} and gives {} in its place")
            held.append(_fixed(_facts(after)) if guess is NO_ITEMS else common_sizes(guess, _facts(after)))
        if held == guesses:
            return graph, guesses
        attempts += 1
        guesses = held if attempts < _MOST_GUESSES else [None] * len(held)


def _without_trips(x: Value, declared: DeclaredShape) -> list[int]:
    """A size that only a trip could tell is as declared, or else 0, as in ONNX Runtime."""
    known = [None] * len(declared or ()) if x.shape is None else x.shape
    if declared is None or len(declared) != len(known):
        declared = [None] * len(known)
    return [next(n for n in (*pair, 0) if isinstance(n, int)) for pair in zip(known, declared, strict=True)]


@expansion("Loop", **_ANY)
def repeat(
    add: Builder,
    trips: Value | None = None,
    condition: Value | None = None,
    *initial: Value,
    body: Body,
    outputs: int,
) -> list[Value]:
    if body.inputs != len(initial) + 2 or not len(initial) <= outputs == body.outputs - 1:
        counts = f"its body has {body.inputs} inputs and {body.outputs} outputs"
        raise ValueError(f"it carries {len(initial)} values and has {outputs} outputs, but {counts}")
    state = [condition or Value.of(np.array(True)), *initial]
    taken = taken_by([body])
    graph, shapes = _loop_body(add, body, state, taken)
    scanned = graph.outputs[len(state) :]
    if any(x.container for x in scanned):
        raise TypeError("only tensors can be scanned")
    results = list(map(_carried, state, shapes))[1:]
    for result, last in zip(results, graph.outputs[1:], strict=False):
        result.container = last.container  # A body may take an optional and give what it holds.
    results += (
        x.like(None if x.shape is None else (Varying(), *(opened(_fixed(x.shape)) or ()))) for x in scanned
    )
    declared = body.shapes[len(state) :] or [None] * len(scanned)
    empty = [
        {"dtype": x.dtype, "shape": _without_trips(x, d)} for x, d in zip(scanned, declared, strict=True)
    ]
    work = Work("loop", BOOL, None, {"body": graph, "carried": len(state), "scanned": empty})
    return _insert(add, "Loop", [trips, *state, *taken], work, results, body=graph)


def _each(given: Sequence[int], count: int, name: str) -> Sequence[int]:
    if len(given) not in (0, count):
        raise ValueError(f"{name}={list(given)} must have {count} entries")
    return given or [0] * count


def _reversed(add: Builder, x: Value, axis: int) -> Value:
    return add("Slice", x, starts=[-1], ends=[-(2**63)], axes=[axis], steps=[-1])


def _stacked_along(add: Builder, x: Value, axis: int) -> Value:
    if axis and (x.shape is None or not -x.rank <= axis < x.rank):
        raise ValueError(f"an output's scan axis, {axis}, must be within a rank that is known at load")
    order = list(range(1, len(x.shape or ())))
    return add("Transpose", x, perm=[*order[: axis % x.rank], 0, *order[axis % x.rank :]]) if axis else x


# Opset 8's `directions`, and its first input, are dealt with before this.
@expansion("Scan", outputs=None, knows_narrow=True, more_attributes={"directions": "Sequence[int]"})
def scan(
    add: Builder,
    first: Value,
    *others: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    outputs: int,
) -> list[Value]:
    inputs = [first, *others]
    states = len(inputs) - num_scan_inputs
    if not 0 <= states < len(inputs) == body.inputs or not states <= outputs == body.outputs:
        counts = f"{len(inputs)} inputs and {outputs} outputs, or its body's {body.inputs} and {body.outputs}"
        raise ValueError(f"num_scan_inputs={num_scan_inputs} does not suit its {counts}")
    axes = _each(scan_input_axes, num_scan_inputs, "scan_input_axes")
    backwards = _each(scan_input_directions, num_scan_inputs, "scan_input_directions")
    length = add("Gather", add("Shape", inputs[states]), np.array([axes[0]], INT64))
    scanned = {}
    for place, (x, axis, is_backward) in enumerate(zip(inputs[states:], axes, backwards, strict=True)):
        whole = add("Split", x, length, axis=axis) if place else x  # It refuses any other length.
        scanned[f"\0{place}"] = whole = _reversed(add, whole, axis) if is_backward else whole
        whole.narrow = x.narrow

    def trip(inside: Builder, given: Sequence[Value], scope: Mapping[str, Value]) -> list[Value]:
        number, condition, *state = given
        for name, axis in zip(scanned, axes, strict=True):
            state.append(inside("Gather", scope[name], number, axis=axis))
            state[-1].narrow = scope[name].narrow
        return [condition, *body.build(inside, state, {name: scope[name] for name in body.around})]

    as_loop = Body(
        states + 2, outputs + 1, {**body.around, **scanned}, trip, body.shapes and [(), *body.shapes]
    )
    trips = add("Squeeze", length, axes=[0])
    results = add.outputs_of("Loop", [trips, None, *inputs[:states]], {"body": as_loop}, outputs)
    axes = _each(scan_output_axes, outputs - states, "scan_output_axes")
    backwards = _each(scan_output_directions, outputs - states, "scan_output_directions")
    count: Size = as_size(length.numbers[0]) if length.shape == (1,) else Varying()
    for place, axis, is_backward in zip(range(states, outputs), axes, backwards, strict=True):
        x = results[place]
        x.shape = x.shape and (count, *x.shape[1:])
        results[place] = _stacked_along(add, _reversed(add, x, 0) if is_backward else x, axis)
        results[place].narrow = x.narrow
    return results
