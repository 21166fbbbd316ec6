from collections.abc import Sequence

# Strides count elements. `flags=None` asks for the capsule of DLPack before 1.0.
def to_capsule(
    owner: object,
    address: int,
    device_index: int,
    type_code: int,
    bits: int,
    shape: Sequence[int],
    strides: Sequence[int],
    flags: int | None,
    /,
) -> object: ...

# Consumes the capsule, and returns the same eight things. Dropping the owner calls the producer's deleter.
def from_capsule(
    capsule: object, /
) -> tuple[object, int, int, int, int, list[int], list[int] | None, int]: ...
