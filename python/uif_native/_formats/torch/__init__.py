"""The `torch.compile` back end, which PyTorch finds through an entry point as "uif_native"."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ..._extras import require

require("torch", extra="torch")

import torch  # noqa: E402
from torch import fx  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402
from torch._functorch._aot_autograd.utils import make_boxed_func  # noqa: E402
from torch._guards import TracingContext  # noqa: E402

from .interpolation import keep_interpolation_whole  # noqa: E402
from .options import Options, read_options  # noqa: E402
from .partition import replace_segments  # noqa: E402


def _unchanged(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
    return make_boxed_func(module.forward)


def _for_inference(options: Options, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
    # Parameters and buffers, less those that the model itself changes in every call.
    stored = {
        placeholders[index]
        for index in metadata.static_input_indices
        if len(placeholders) == len(metadata.input_info) and not metadata.input_info[index].mutates_data
    }
    replace_segments(module, stored, options)
    return make_boxed_func(module.forward)


def _needs_gradients(module: fx.GraphModule) -> bool:
    values = [node.meta.get("example_value") for node in module.graph.nodes if node.op != "placeholder"]
    return any(isinstance(x, torch.Tensor) and x.grad_fn is not None for x in values)


def _holds_a_transform(module: fx.GraphModule) -> bool:
    """One of `torch.func`, or forward-mode differentiation."""
    names = (getattr(node.target, "__name__", "") for node in module.graph.nodes)
    return any(name.endswith(("_increment_nesting", "_dual_level")) for name in names)


def _is_under_a_transform() -> bool:
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Dynamo compiles again when the need for gradients changes, so that is decided here, once."""
    if mode not in (None, "default"):
        raise ValueError(f"mode={mode!r} is Inductor's: uif_native takes only options")
    for_inference = functools.partial(_for_inference, read_options(options or {}))
    if _needs_gradients(module) or _holds_a_transform(module) or _is_under_a_transform():
        return module.forward
    eager = fx.GraphModule(module, copy.deepcopy(module.graph)).forward
    keep_interpolation_whole(module)
    # AOTAutograd leaves a graph of plain ATen operators, with no mutation in it.
    compile_aten = aot_autograd(fw_compiler=_unchanged, inference_compiler=for_inference)
    compiled = compile_aten(module, example_inputs)
    # Dynamo does not compile again for tensors that carry tangents, and a segment would drop those.
    return lambda *inputs: (eager if _is_under_a_transform() else compiled)(*inputs)
