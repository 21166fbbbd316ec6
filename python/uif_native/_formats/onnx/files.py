"""Reads a model and its weights, trusting nothing that the file declares."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message

from ..._backends.cpu.program import check_size
from ..._spec.types import FLOAT16, Array, DType
from .large_files import OWN_FILE, parse_leanly
from .schema import DTYPES, EXTERNAL, ModelMessage

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Message

_LARGE_FILE = 8 << 20
_LFS_POINTER = b"version https://git-lfs"
# Where a tensor without raw data keeps its values, and in what type. The rest are widened to int32.
_LISTS = {
    "float32": ("float_data", "float32"),
    "float64": ("double_data", "float64"),
    "int64": ("int64_data", "int64"),
    "uint32": ("uint64_data", "uint64"),
    "uint64": ("uint64_data", "uint64"),
}


def refuse_lfs_pointer(start: bytes, what: str) -> None:
    if start.startswith(_LFS_POINTER):
        raise ValueError(f"{what} is a Git LFS pointer, not the data: run `git lfs pull` where it was cloned")


def read_model(source: Source) -> tuple[Any, Path | None]:
    """The model, and its path if it came from a file."""
    if isinstance(source, Message) and hasattr(source, "opset_import") and hasattr(source, "graph"):
        return source, None
    is_large = False
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        size, what, origin = path.stat().st_size, repr(str(path)), path.absolute()
        if size >= 2**31:
            raise ValueError(f"{what} is over 2 GB, which no ONNX model is: is it a weight file?")
        is_large = size > _LARGE_FILE
        with path.open("rb") as file:
            data = file.read(len(_LFS_POINTER) if is_large else -1)
    elif isinstance(source, bytes | bytearray | memoryview):
        data, what, origin = bytes(source), "the data", None
    else:
        raise TypeError(f"expected the path of an ONNX model or its bytes, not {type(source).__name__}")
    refuse_lfs_pointer(data, what)
    if data.startswith(b"PK\x03\x04"):
        raise ValueError(f"{what} is a zip archive, such as a PyTorch checkpoint: export it to ONNX first")
    size = size if is_large else len(data)
    problem = f"{what} ({size} bytes) is not an ONNX model, or is truncated: download or export it again"
    try:
        model = parse_leanly(path) if is_large else ModelMessage.FromString(data)
    except DecodeError:
        raise ValueError(problem) from None
    if not model.graph.output or not model.opset_import:
        raise ValueError(problem)
    return model, origin


def read_tensor(tensor: Any, origin: Path | None) -> Array:
    shape, dtype = tuple(tensor.dims), DTYPES[tensor.data_type]
    try:
        check_size(shape, dtype)
        if tensor.data_location == EXTERNAL:
            return _read_external(tensor, origin, dtype)
        if tensor.HasField("raw_data"):
            return np.frombuffer(tensor.raw_data, dtype).reshape(shape)
        field, held = _LISTS.get(dtype.name, ("int32_data", "int32"))
        values = np.array(getattr(tensor, field), held).reshape(shape)
        return values.astype(np.uint16).view(dtype) if dtype == FLOAT16 else values.astype(dtype, copy=False)
    except ValueError as error:
        raise ValueError(f"tensor {tensor.name!r}, declared as {dtype}{list(shape)}: {error}") from None


def _weight_file(location: str, origin: Path | None) -> Path:
    if origin is None:
        raise ValueError(f"its data is in {location!r}: give the model's path, so that the file can be found")
    if location == OWN_FILE:
        return origin
    folder = origin.parent
    path = folder / location
    # Download caches are folders of links, so a link may also lead to where the model's own link does.
    allowed = (folder.resolve(), origin.resolve().parent)
    if Path(location).is_absolute() or not any(map(path.resolve().is_relative_to, allowed)):
        raise ValueError(f"its weight file {location!r} is outside the model's folder, {str(folder)!r}")
    if not path.is_file():
        raise FileNotFoundError(f"the weight file {str(path)!r} is missing: it must stay beside the model")
    return path


def _read_external(tensor: Any, origin: Path | None, dtype: DType) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if "location" not in entries:
        raise ValueError("its data is said to be in another file, but none is named")
    path = _weight_file(entries["location"], origin)
    count, offset = math.prod(tensor.dims), int(entries.get("offset", 0))
    needed, present = count * dtype.itemsize, path.stat().st_size
    if int(entries.get("length", needed)) != needed:
        raise ValueError(f"that is {needed} bytes, but its length is given as {entries['length']}")
    with path.open("rb") as file:
        refuse_lfs_pointer(file.read(len(_LFS_POINTER)), repr(str(path)))
        if not 0 <= offset <= present - needed:
            raise ValueError(
                f"{str(path)!r} is truncated: {needed} bytes at {offset} lie outside its {present}"
            )
        file.seek(offset)
        values = np.fromfile(file, dtype, count)
    return values.reshape(tuple(tensor.dims))
