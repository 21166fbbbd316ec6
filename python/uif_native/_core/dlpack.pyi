# Strides count elements. `flags=None` asks for the capsule of DLPack before 1.0.
def to_capsule(
    owner: object,
    address: int,
    device_index: int,
    type_code: int,
    bits: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    flags: int | None,
    /,
) -> object: ...

# Consumes the capsule, and returns the same eight things. Dropping the owner calls the producer's deleter.
def from_capsule(
    capsule: object, /
) -> tuple[object, int, int, int, int, tuple[int, ...], tuple[int, ...] | None, int]: ...

# Marks a bfloat16 tensor as uint16, which NumPy can read. Returns whether it was one.
def relabel_bfloat16(capsule: object, /) -> bool: ...
