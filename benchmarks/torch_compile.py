"""Times torch.compile with our back end beside eager PyTorch: `python -m benchmarks.torch_compile`."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

import uif_native as uif
from uif_native._formats.torch import backend


def _resnet50() -> tuple[Any, torch.Tensor]:
    return transformers.ResNetModel(transformers.ResNetConfig()), torch.randn(1, 3, 224, 224)


def _distilbert() -> tuple[Any, torch.Tensor]:
    return transformers.DistilBertModel(transformers.DistilBertConfig()), torch.randint(30000, (1, 128))


def _distilgpt2() -> tuple[Any, torch.Tensor]:
    config = transformers.GPT2Config(n_layer=6, use_cache=False)
    return transformers.GPT2LMHeadModel(config), torch.randint(30000, (1, 1))


_MODELS = {"resnet50": _resnet50, "distilbert": _distilbert, "distilgpt2": _distilgpt2}


def _best_times(calls: dict[str, Callable[[], Any]], clock: Callable[[], float]) -> dict[str, float]:
    """They take turns, because a core's speed drifts."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(10):
        for name, call in calls.items():
            start = clock()
            call()
            best[name] = min(best[name], clock() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(_MODELS), default=list(_MODELS))
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    uif.set_num_threads(args.threads)
    torch.set_grad_enabled(False)
    for name in args.models:
        torch.compiler.reset()
        model, x = _MODELS[name]()
        calls: dict[str, Callable[[], Any]] = {"eager": partial(model.eval(), x)}
        for title, check in (("compiled", True), ("unchecked", False)):
            calls[title] = partial(torch.compile(model, backend=backend, options={"check_weights": check}), x)
            ours, theirs = calls[title]()[0], calls["eager"]()[0]
            torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * float(theirs.abs().max()))
        times = _best_times(calls, time.process_time if args.threads == 1 else time.perf_counter)
        print(name, *(f"{title} {seconds * 1e3:.1f} ms" for title, seconds in times.items()), sep="  ")


if __name__ == "__main__":
    main()
