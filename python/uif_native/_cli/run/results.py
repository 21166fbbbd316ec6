"""Describes and saves a model's outputs."""

from __future__ import annotations

import json
import math
import os
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..._spec.types import Array


def read_labels(path: Path) -> list[str]:
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        if path.suffix.lower() != ".json":
            return [line.strip() for line in text.rstrip().splitlines()]
        labels = json.loads(text)
        if isinstance(labels, dict):
            by_index = labels.get("id2label", labels)
            labels = [by_index[str(index)] for index in range(len(by_index))]
        # Keras writes each class as [identifier, name].
        return [str(label[-1] if isinstance(label, list) else label) for label in labels]
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(
            f"cannot read labels from {str(path)!r} ({error!r:.80}): "
            "give UTF-8 text with one a line, or JSON with a list or with keys from 0 on"
        ) from None


def _top_classes(scores: Array, count: int, labels: Sequence[str] | None) -> list[dict[str, Any]]:
    probabilities = scores.astype(np.float64)
    if scores.min() < 0 or abs(probabilities.sum() - 1) > 1e-2:  # Logits, then.
        probabilities = np.exp(probabilities - probabilities.max())
        probabilities /= probabilities.sum()
    return [
        {
            "index": int(index),
            "label": labels[index] if labels else None,
            "score": float(scores[index]),
            "probability": float(probabilities[index]),
        }
        for index in np.argsort(-scores, kind="stable")[:count]
    ]


def _summary(name: str, array: Array, count: int, labels: Sequence[str] | None) -> dict[str, Any]:
    """An output of shape (batch, classes), with any further axes of size one, also gets its top classes."""
    finite = array[np.isfinite(array)]
    summary: dict[str, Any] = {
        "name": name,
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        "min": float(finite.min()) if finite.size else None,
        "max": float(finite.max()) if finite.size else None,
        "not_finite": array.size - finite.size,
    }
    rows = np.atleast_2d(array)
    classes = rows.shape[1]
    if array.dtype.kind == "f" and classes > 1 and 0 < finite.size == array.size == len(rows) * classes:
        fitting = labels if labels and len(labels) == classes else None
        summary["top"] = [_top_classes(row, count, fitting) for row in rows.reshape(-1, classes)]
    return summary


def summarize(
    names: Sequence[str], arrays: Sequence[Array], count: int, labels: Sequence[str] | None
) -> list[dict[str, Any]]:
    """`labels` name the classes of each output that has as many: another may be an embedding."""
    summaries = [_summary(name, array, count, labels) for name, array in zip(names, arrays, strict=True)]
    classes = {x["name"]: math.prod(x["shape"]) // len(x["top"]) for x in summaries if "top" in x}
    if labels is not None and classes and len(labels) not in classes.values():
        found = " and ".join(f"output {name!r} has {size} classes" for name, size in classes.items())
        raise ValueError(f"{found}, but --labels has {len(labels)} names")
    return summaries


def format_run(run: dict[str, Any]) -> str:
    lines = [f"{x['file'] or x['name']}: {x['preprocessing']}" for x in run["inputs"]]
    for output in run["outputs"]:
        line = f"{output['name']}: {output['dtype']}{output['shape']}"
        line += "" if output["min"] is None else f", from {output['min']:.6g} to {output['max']:.6g}"
        lines.append(line + (f", {output['not_finite']} not finite" if output["not_finite"] else ""))
        for row, classes in enumerate(output.get("top", ())):
            lines += [f"  row {row}"] * (len(output["top"]) > 1)
            lines += [
                f"  {x['probability']:7.2%}  {x['index']:5}  {x['label'] or ''}".rstrip() for x in classes
            ]
    return "\n".join(lines)


def check_destinations(
    output: Path | None, trace: Path | None, names: Sequence[str], read: Sequence[Path | None]
) -> None:
    if output and output.suffix.lower() not in ((".npy", ".npz") if len(names) == 1 else (".npz",)):
        endings = ".npy or .npz" if len(names) == 1 else f".npz, to hold the outputs {list(names)}"
        raise ValueError(f"--output {str(output)!r} must end in {endings}")
    if trace and trace.suffix.lower() != ".json":
        raise ValueError(f"--trace {str(trace)!r} must end in .json")
    for path in filter(None, (output, trace)):
        if not path.parent.is_dir() or path.is_dir():
            raise ValueError(f"cannot write {str(path)!r}: it must be a file in a folder that exists")
        if path.exists() and any(source and path.samefile(source) for source in read):
            raise ValueError(f"{str(path)!r} is also an input: choose another name")


def write_file(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """An older file stays whole until the new one is."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            write(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_outputs(path: Path, names: Sequence[str], runs: Sequence[Sequence[Array]]) -> None:
    """The outputs of several runs are joined along the batch axis."""
    joined = {}
    for name, parts in zip(names, zip(*runs, strict=True), strict=True):
        if len({part.shape[1:] for part in parts}) > 1:
            shapes = [part.shape for part in parts]
            raise ValueError(
                f"output {name!r} has the shapes {shapes}, which cannot be joined: save each run alone"
            )
        joined[name] = parts[0] if len(parts) == 1 else np.concatenate([np.atleast_1d(x) for x in parts])

    def write_archive(file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:  # numpy.savez would choke on an output called "file".
            for name, array in joined.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)

    write_file(
        path, write_archive if path.suffix.lower() == ".npz" else lambda file: np.save(file, joined[names[0]])
    )
