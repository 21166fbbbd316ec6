"""Reads an image as a viewer shows it, and turns it into a model's input."""

from __future__ import annotations

import argparse
import contextlib
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._extras import require
from ..._spec.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_MEAN = {3: [0.485, 0.456, 0.406], 1: [0.449]}
_STD = {3: [0.229, 0.224, 0.225], 1: [0.226]}


def read_image(path: Path) -> Image:
    """8-bit sRGB, upright, with any transparency laid over white."""
    require("PIL", extra="onnx")
    from PIL import Image, ImageOps, UnidentifiedImageError

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            image = ImageOps.exif_transpose(Image.open(file))
            assert image is not None
            image.load()
        except UnidentifiedImageError:
            raise ValueError(
                f"{str(path)!r} is neither a .npy file nor an image that Pillow can read"
            ) from None
        except (OSError, SyntaxError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise ValueError(f"cannot read the image {str(path)!r}: {error}") from None
    if image.mode == "F" or (image.mode == "I" and (np.asarray(image) >> 16).any()):
        raise ValueError(
            f"{str(path)!r} has 32-bit pixels, whose range is unknown: scale it and save it as .npy"
        )
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    transparent = image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info
    alpha = image.convert("RGBA").getchannel("A") if transparent else None
    shown = Image.new("RGB", image.size, "white")
    shown.paste(_to_srgb(image), mask=alpha)
    return shown


def _to_srgb(image: Image) -> Image:
    from PIL import ImageCms

    profile = image.info.get("icc_profile")
    colours = image if image.mode in ("L", "CMYK") else image.convert("RGBA").convert("RGB")
    if profile:
        # Viewers too ignore a profile that is damaged or is for other colours.
        with contextlib.suppress(ImageCms.PyCMSError, OSError):
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            colours = (
                ImageCms.profileToProfile(colours, source, ImageCms.createProfile("sRGB"), outputMode="RGB")
                or colours
            )
    return colours.convert("RGB")


def _layout(name: str, shape: Sequence[int | str | None]) -> tuple[bool, int, list[int | str | None]]:
    """Whether the channels come last, their number, and the declared height and width."""
    axes = list(shape[-3:])
    if len(shape) in (3, 4):
        for last, channels, size in ((False, axes[0], axes[1:]), (True, axes[2], axes[:2])):
            if channels in (1, 3):
                return last, 1 if channels == 1 else 3, size
        if len(shape) == 4 and not isinstance(axes[0], int):
            return False, 3, axes[1:]
    raise ValueError(f"input {name!r} has the shape {list(shape)}, which is not an image's: give a .npy file")


def _per_channel(flag: str, given: list[float] | None, default: list[float]) -> list[float]:
    if given and len(given) not in (1, len(default)):
        raise ValueError(
            f"{flag} has {len(given)} values, but the model's number of channels is {len(default)}"
        )
    return given or default


def _fitted(image: Image, height: int, width: int, crop: float | None) -> Image:
    from PIL.Image import Resampling

    box = None
    if crop is not None:
        zoom = crop * min(image.width / width, image.height / height)
        left, top = max(image.width - zoom * width, 0) / 2, max(image.height - zoom * height, 0) / 2
        box = (left, top, image.width - left, image.height - top)
    return image.resize((width, height), Resampling.BILINEAR, box)


def prepare(
    path: Path,
    name: str,
    shape: Sequence[int | str | None],
    dtype: np.dtype[Any],
    options: argparse.Namespace,
) -> tuple[Array, str]:
    """The image as the input `name`, and a description of what was done to it."""
    image = read_image(path)
    channels_last, channels, declared = _layout(name, shape)
    if options.size and len(options.size) > 2:
        raise ValueError(f"--size has {len(options.size)} numbers: give one, or HEIGHTxWIDTH")
    height, width = (
        (options.size * 2)[:2] if options.size else (x if isinstance(x, int) else 224 for x in declared)
    )
    fitted = _fitted(image, height, width, None if options.stretch else options.crop)
    pixels = np.asarray(fitted if channels == 3 else fitted.convert("L")).reshape(height, width, channels)
    steps = [
        f"{'stretched' if options.stretch else f'central {options.crop:g} resized'} to {height}x{width}",
        "RGB" if channels == 3 else "grey",
    ]
    if dtype.kind == "f":
        mean = _per_channel("--mean", options.mean, _MEAN[channels])
        std = _per_channel("--std", options.std, _STD[channels])
        pixels = (pixels / options.divisor - mean) / std
        steps.append(f"(value / {options.divisor:g} - {mean}) / {std}")
    elif dtype != np.uint8 or options.mean or options.std or options.divisor != 255:
        raise ValueError(
            f"input {name!r} is {dtype}: only floats can be normalised, and only uint8 takes raw pixels"
        )
    if options.bgr:
        pixels = pixels[..., ::-1]
        steps.append("then BGR")
    array = (pixels if channels_last else pixels.transpose(2, 0, 1)).astype(dtype)
    return array[None] if len(shape) == 4 else array, ", ".join(steps)
