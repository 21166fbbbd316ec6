"""The `torch.compile` back end, which PyTorch finds through an entry point as "uif_native"."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._extras import require

require("torch", extra="torch")

import torch  # noqa: E402
from torch import fx  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402
from torch._functorch._aot_autograd.utils import make_boxed_func  # noqa: E402
from torch._guards import TracingContext  # noqa: E402

from .interpolation import keep_interpolation_whole  # noqa: E402
from .partition import replace_segments  # noqa: E402


def _unchanged(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
    return make_boxed_func(module.forward)


def _for_inference(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
    # Parameters and buffers, less those that the model itself changes in every call.
    stored = {
        placeholders[index]
        for index in metadata.static_input_indices
        if len(placeholders) == len(metadata.input_info) and not metadata.input_info[index].mutates_data
    }
    replace_segments(module, stored)
    return make_boxed_func(module.forward)


def _needs_gradients(module: fx.GraphModule) -> bool:
    values = [node.meta.get("example_value") for node in module.graph.nodes if node.op != "placeholder"]
    return any(isinstance(x, torch.Tensor) and x.grad_fn is not None for x in values)


def backend(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
    """Dynamo compiles again when the need for gradients changes, so that is decided here, once."""
    if _needs_gradients(module):
        return module.forward
    keep_interpolation_whole(module)
    # AOTAutograd leaves a graph of plain ATen operators, with no mutation in it.
    compile_aten = aot_autograd(fw_compiler=_unchanged, inference_compiler=_for_inference)
    return compile_aten(module, example_inputs)
