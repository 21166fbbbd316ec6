"""A photograph through a pretrained ResNet-18's first convolution, and through its classifier's weights.

    pip install . huggingface_hub safetensors scikit-image
    python examples/resnet_layers.py [PHOTOGRAPH]

The first run downloads timm/resnet18.a1_in1k (47 MB). The default photograph is scikit-image's cat, by
Stefan van der Walt (CC0). Each result is checked against NumPy in float64.
"""

import argparse
import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import skimage.data
from huggingface_hub import hf_hub_download
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import uif_native as uif

Array = NDArray[Any]


def load_photograph(path: str | None) -> Array:
    """Cropped to 224x224 and normalised as for ImageNet; channels last, as image files are."""
    image = ImageOps.exif_transpose(Image.open(path)) if path else Image.fromarray(skimage.data.chelsea())
    pixels = np.asarray(ImageOps.fit(image.convert("RGB"), (224, 224))) / 255
    return np.asarray((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], np.float32)


def check(name: str, run: Callable[[], Array], expected: Array) -> bool:
    result = run()
    error = np.abs(result - expected).max() / np.abs(expected).max()
    milliseconds = min(timeit.repeat(run, number=1, repeat=20)) * 1000
    print(f"{name}: {result.shape} in {milliseconds:.2f} ms, within {error:.1e} of the largest float64 value")
    return bool(error < 1e-5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photograph", nargs="?")
    try:
        image = load_photograph(parser.parse_args().photograph)
    except OSError as error:
        parser.error(str(error))
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    print(f"Running on the {uif.variant()} variant, with {uif.get_num_threads()} threads.")

    # Batch normalisation folds into the filters and a bias, and the layer applies the ReLU.
    scale = weights["bn1.weight"] / np.sqrt(weights["bn1.running_var"] + 1e-5)
    filters = weights["conv1.weight"] * scale[:, None, None, None]
    bias = weights["bn1.bias"] - weights["bn1.running_mean"] * scale
    stem = uif.Conv2d(filters, bias, stride=2, padding=3, layout="NHWC", activation="relu")
    print(stem.plan(image.shape))

    padded = np.pad(image.astype(np.float64), [(3, 3), (3, 3), (0, 0)])
    windows = sliding_window_view(padded, (7, 7), axis=(0, 1))[::2, ::2]
    expected = np.maximum(np.tensordot(windows, filters, axes=([2, 3, 4], [1, 2, 3])) + bias, 0)
    convolution_agrees = check("Conv2d", lambda: stem(image), expected)

    # The classifier takes 512 features. To stay short, this makes them from 8 pixels of 64 channels.
    features = stem(image).reshape(-1, 512)[:196]
    classifier = uif.Linear(weights["fc.weight"], weights["fc.bias"])
    expected = features.astype(np.float64) @ weights["fc.weight"].T + weights["fc.bias"]
    linear_agrees = check("Linear", lambda: classifier(features), expected)

    print("Both agree." if convolution_agrees and linear_agrees else "A result is wrong.")
    return 0 if convolution_agrees and linear_agrees else 1


if __name__ == "__main__":
    sys.exit(main())
