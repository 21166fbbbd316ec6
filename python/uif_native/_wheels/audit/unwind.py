"""Function bounds from ``.eh_frame``, which survives stripping.

pyelftools also interprets each record's unwind program, which takes minutes on a large library.
"""

import struct
from collections.abc import Iterator

_FORMATS = {0x0: "<Q", 0x2: "<H", 0x3: "<I", 0x4: "<Q", 0xA: "<h", 0xB: "<i", 0xC: "<q"}
_PC_RELATIVE = 0x10


def _read(data: bytes, offset: int, encoding: int, address: int) -> tuple[int, int]:
    """A ``DW_EH_PE`` value and the offset after it. ``address`` is where ``data`` is loaded."""
    layout = _FORMATS[encoding & 0xF]
    (value,) = struct.unpack_from(layout, data, offset)
    if encoding & 0x70 == _PC_RELATIVE:
        value += address + offset
    return value, offset + struct.calcsize(layout)


def _skip_leb128(data: bytes, offset: int) -> int:
    while data[offset] & 0x80:
        offset += 1
    return offset + 1


def _pointer_encoding(data: bytes, offset: int) -> int:
    """How the records under a CIE store addresses. ``offset`` is that of its version byte."""
    end = data.index(0, offset + 1)
    augmentation = data[offset + 1 : end]
    if not augmentation.startswith(b"z"):
        return 0
    offset = end + 1
    for _field in ("code alignment", "data alignment", "return register", "augmentation length"):
        offset = _skip_leb128(data, offset)
    for letter in augmentation[1:].decode("latin-1"):
        if letter == "R":
            return data[offset]
        if letter == "P":
            _, offset = _read(data, offset + 1, data[offset], 0)
        elif letter == "L":
            offset += 1
    return 0


def locate_frames(header: bytes, address: int) -> tuple[int, int | None]:
    """From ``.eh_frame_hdr``: the address of ``.eh_frame``, and its number of functions if stated."""
    frames, offset = _read(header, 4, header[1], address)
    return frames, None if header[2] == 0xFF else _read(header, offset, header[2], address)[0]


def function_bounds(data: bytes, address: int) -> Iterator[tuple[int, int]]:
    """The start and size of each function that the table describes."""
    encodings: dict[int, int] = {}
    offset = 0
    while offset + 8 <= len(data):
        length, parent = struct.unpack_from("<II", data, offset)
        if length == 0:
            return
        if parent == 0:
            encodings[offset] = _pointer_encoding(data, offset + 8)
        else:
            encoding = encodings[offset + 4 - parent]
            start, after = _read(data, offset + 8, encoding, address)
            yield start, _read(data, after, encoding & 0xF, address)[0]
        offset += 4 + length
