"""Fast matrix products and convolutions, on the best kernels that this machine can run."""

import sys as _sys
from importlib import import_module as _import_module


def _is_starting_as_a_command() -> bool:
    """Python imports this package before any line of a command can run."""
    program = _sys.argv[0] if getattr(_sys, "argv", None) else ""
    if program == "-m":  # As it reads until the module has been found.
        return _sys.orig_argv[-len(_sys.argv)].removeprefix("-m").partition(".")[0] == __name__
    return program.replace("\\", "/").rpartition("/")[2].removesuffix(".exe") == "uif-native"


try:
    from ._core import version as _version
    from ._runtime import get_num_threads, set_num_threads, use_variant, variant, variants
except ImportError as _error:  # Such as for a variant or a thread count that the environment gets wrong.
    if _sys.flags.dev_mode or not _is_starting_as_a_command():
        raise
    print(f"uif-native: {_error}", file=_sys.stderr)
    raise SystemExit(2) from None

__version__ = _version
__all__ = [
    "Clamp",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "DeviceArray",
    "DeviceError",
    "HardSigmoid",
    "LeakyReLU",
    "Linear",
    "Plan",
    "Quantized",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "devices",
    "gemm",
    "get_num_threads",
    "load",
    "matmul",
    "pad",
    "quantize",
    "set_num_threads",
    "to_device",
    "use_variant",
    "variant",
    "variants",
]

# The rest is imported at first use, because _layers loads NumPy: the package and its report must work on CPUs
# that NumPy has dropped.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._backends import devices
    from ._backends.gpu.array import DeviceArray
    from ._backends.gpu.errors import DeviceError
    from ._layers import (
        Clamp,
        Conv1d,
        Conv2d,
        Conv3d,
        ConvTranspose1d,
        ConvTranspose2d,
        ConvTranspose3d,
        HardSigmoid,
        LeakyReLU,
        Linear,
        Plan,
        Quantized,
        conv1d,
        conv2d,
        conv3d,
        conv_transpose1d,
        conv_transpose2d,
        conv_transpose3d,
        gemm,
        matmul,
        pad,
        quantize,
        to_device,
    )
    from ._loading import load
else:
    _HOMES = {
        "DeviceArray": "._backends.gpu.array",
        "DeviceError": "._backends.gpu.errors",
        "devices": "._backends",
        "load": "._loading",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = _HOMES.get(name, "._layers")
        value = globals()[name] = getattr(_import_module(home, __name__), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
