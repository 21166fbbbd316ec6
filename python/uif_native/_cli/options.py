"""Options that several commands take."""

from __future__ import annotations

import argparse

from .._spec.precision import HALF, PRECISIONS, VARIABLE


def add_device_and_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        default="cpu",
        help="cpu, hip, hip:N, opencl or opencl:N; auto takes a GPU if one is usable (default: cpu)",
    )
    parser.add_argument(
        "--precision",
        type=str.lower,
        choices=(*PRECISIONS, HALF),
        default="default",
        help=f"strict allows only plain sums, and fast the error of TF32; {HALF} is for a model on a GPU;"
        f" {VARIABLE} sets what default means",
    )
