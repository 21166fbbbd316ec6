"""Fast matrix products and convolutions, on the best kernels that this machine can run."""

from importlib import import_module as _import_module

from ._core import version as _version
from ._runtime import get_num_threads, set_num_threads, use_variant, variant, variants

__version__ = _version

# These load NumPy, so each is imported at its first use: the package and its report must work on CPUs that
# NumPy has dropped.
_LAZY_NAMES: dict[str, tuple[str, ...]] = {
    "._hip": ("DeviceArray", "DeviceError", "devices", "to_device"),
}
_HOMES = {name: module for module, names in _LAZY_NAMES.items() for name in names}

__all__ = ["get_num_threads", "set_num_threads", "use_variant", "variant", "variants"]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
