"""Hides `interpolate` from AOTAutograd, which would take it apart into dozens of slow indexing steps."""

from typing import Any

import torch
from torch import fx
from torch._prims_common import suggest_memory_format
from torch.nn import functional


def _interpolate(x: torch.Tensor, *options: Any) -> Any:
    """Fixes the result's layout, on which the real and the traced `interpolate` do not always agree."""
    return functional.interpolate(x, *options).contiguous(memory_format=suggest_memory_format(x))


torch.library.define(
    "uif_native::interpolate",
    "(Tensor x, SymInt[]? size, float[]? scales, str mode, bool? align_corners) -> Tensor",
)
torch.library.impl("uif_native::interpolate", "CompositeExplicitAutograd", _interpolate)
INTERPOLATE = torch.ops.uif_native.interpolate.default


def _arguments(
    input: fx.Node,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> tuple[Any, ...] | None:
    x = input.meta["example_value"]
    size, scales = (
        v if v is None or isinstance(v, list | tuple) else [v] * (x.ndim - 2) for v in (size, scale_factor)
    )
    lengths = [v.meta.get("example_value") if isinstance(v, fx.Node) else v for v in size or ()]
    plain_size = all(isinstance(length, int | torch.SymInt) for length in lengths)
    plain_scales = all(isinstance(scale, int | float) for scale in scales or ())
    if recompute_scale_factor or antialias or x.device.type != "cpu" or not plain_size or not plain_scales:
        return None
    return input, size and list(size), scales and [float(scale) for scale in scales], mode, align_corners


def keep_interpolation_whole(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        arguments = _arguments(*node.args, **node.kwargs) if node.target is functional.interpolate else None
        if arguments is not None:
            node.target, node.args, node.kwargs = INTERPOLATE, arguments, {}
    module.recompile()
