"""The symbols and sections of a 64-bit ELF, COFF or Mach-O object file.

A build may have nothing but a compiler, and a cross-compiler may have no `nm`, so this reads them itself.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass


@dataclass(frozen=True)
class Symbol:
    name: str
    section: str | None  # None if another file defines it.
    external: bool


@dataclass(frozen=True)
class ObjectFile:
    sections: list[str]  # Only those that are not empty.
    symbols: list[Symbol]


def string_at(data: bytes, start: int) -> str:
    return data[start : data.index(b"\0", start)].decode(errors="replace")


def padded_string(field: bytes) -> str:
    return field.rstrip(b"\0").decode(errors="replace")


def read_elf(data: bytes) -> ObjectFile:
    symbol_table, extended_index = 2, 0xFFFF
    (table,) = struct.unpack_from("<Q", data, 0x28)
    count, names_index = struct.unpack_from("<HH", data, 0x3C)
    header = struct.Struct("<II16xQQI20x")  # name, type, offset, size, link
    *_, large_count, large_names_index = header.unpack_from(data, table)
    headers = [header.unpack_from(data, table + i * header.size) for i in range(count or large_count)]
    names_start = headers[large_names_index if names_index == extended_index else names_index][2]
    names = [string_at(data, names_start + row[0]) for row in headers]
    symbols = []
    for _, kind, offset, size, link in headers:
        if kind == symbol_table:
            for name, info, index in struct.iter_unpack("<IBxH16x", data[offset : offset + size]):
                section = None if index == 0 else names[index] if index < len(names) else ""
                symbols.append(Symbol(string_at(data, headers[link][2] + name), section, info >> 4 != 0))
    return ObjectFile([name for name, row in zip(names, headers, strict=True) if row[3]], symbols)


def read_coff(data: bytes) -> ObjectFile:
    external, weak_external = 2, 105
    if data.startswith(b"\0\0\xff\xff"):  # /bigobj
        count, table, symbol_count = struct.unpack_from("<III", data, 44)
        headers, record = 56, struct.Struct("<8sIi2xBB")
    else:
        count, table, symbol_count = struct.unpack_from("<H4xII", data, 2)
        headers, record = 20, struct.Struct("<8sIh2xBB")
    strings = table + symbol_count * record.size
    names, sections = [], []
    for field, size in struct.iter_unpack("<8s8xI20x", data[headers : headers + 40 * count]):
        name = padded_string(field)
        names.append(string_at(data, strings + int(name[1:])) if name[1:].isdigit() else name)
        sections += names[-1:] if size else []
    symbols = []
    position = table
    while position < strings:
        field, value, number, storage, extra_records = record.unpack_from(data, position)
        position += record.size * (1 + extra_records)
        offset = int.from_bytes(field[4:], "little")
        name = string_at(data, strings + offset) if field[:4] == bytes(4) else padded_string(field)
        section = names[number - 1] if number > 0 else "" if number or value else None
        symbols.append(Symbol(name, section, storage in (external, weak_external)))
    return ObjectFile(sections, symbols)


def read_mach_o(data: bytes) -> ObjectFile:
    segment, symbol_table, debugging = 0x19, 0x2, 0xE0
    names, sections, symbols = [], [], []
    position, table, symbol_count, strings = 32, 0, 0, 0
    for _ in range(struct.unpack_from("<I", data, 16)[0]):
        command, length = struct.unpack_from("<II", data, position)
        if command == segment:
            for field, size in struct.iter_unpack("<16s24xQ32x", data[position + 72 : position + length]):
                names.append(padded_string(field))
                sections += names[-1:] if size else []
        elif command == symbol_table:
            table, symbol_count, strings = struct.unpack_from("<III", data, position + 8)
        position += length
    for name, kind, number, value in struct.iter_unpack("<IBB2xQ", data[table : table + 16 * symbol_count]):
        if not kind & debugging:
            section = names[number - 1] if number else "" if value else None
            symbols.append(Symbol(string_at(data, strings + name).removeprefix("_"), section, bool(kind & 1)))
    return ObjectFile(sections, symbols)


def read_object(data: bytes) -> ObjectFile:
    """Raises ValueError for anything but plain machine code."""
    bigobj_class = bytes.fromhex("c7a1bad1eebaa94baf20faf66aa4dcb8")
    if data.startswith(b"\x7fELF\x02\x01"):
        found = read_elf(data)
        if not any(name.startswith((".gnu.lto_", ".llvm.lto")) for name in found.sections):
            return found
    elif data.startswith(b"\xcf\xfa\xed\xfe"):
        return read_mach_o(data)
    elif data.startswith((b"\x64\x86", b"\x64\xaa")) or data[12:28] == bigobj_class:
        return read_coff(data)
    raise ValueError("it is not plain 64-bit machine code; is link-time optimisation on?")
