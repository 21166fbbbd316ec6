"""Compares the torch.compile back end with eager PyTorch."""

import warnings

import torch
from torch.utils._pytree import tree_leaves

import uif_native._formats.torch as front_end
from uif_native._formats.torch import segment

from .support import assert_close


class Built(list):
    """Each model that is built. `left` names the operators that PyTorch computes itself, views aside."""

    def __init__(self):
        self.left = set()

    def note_what_is_left(self, graph):
        for node in graph.nodes:
            is_work = isinstance(node.target, torch._ops.OpOverload) and not node.target.is_view
            if is_work and any(
                getattr(x, "ndim", 0) and str(x.numel()) != "0" for x in tree_leaves(node.meta.get("val"))
            ):
                self.left.add(node.target.overloadpacket.__name__)


def watch_compilation(monkeypatch):
    models, make_model, replace = Built(), segment.Model, front_end.replace_segments

    def build(network, **options):
        models.append(make_model(network, **options))
        return models[-1]

    def replace_and_look(module, *arguments):
        replace(module, *arguments)
        models.note_what_is_left(module.graph)

    monkeypatch.setattr(segment, "Model", build)
    monkeypatch.setattr(front_end, "replace_segments", replace_and_look)
    torch.compiler.reset()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "uif-native left a call")
        yield models


def assert_same(compiled, module, *inputs, **named):
    actual, expected = (tree_leaves(each(*inputs, **named)) for each in (compiled, module))
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        try:
            assert_close(ours.detach().numpy(), theirs.detach().numpy(), 1e-4 * theirs.is_floating_point())
        except AssertionError as error:
            raise AssertionError(f"result {index} differs") from error
    return actual
