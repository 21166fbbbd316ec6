"""What goes wrong with a device."""


class DeviceError(RuntimeError):
    """A GPU is missing or unusable, or a call to it failed. The CPU is not affected."""

    __module__ = "uif_native"


class DeviceMemoryError(DeviceError, MemoryError):
    """The GPU has no room for an array."""
