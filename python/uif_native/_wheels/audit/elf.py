"""One ELF file as the dynamic loader sees it: code, symbols, pointers and initialisers."""

import itertools
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile

from . import unwind
from .errors import UnusableInputError

_STT_FUNC, _STT_GNU_IFUNC, _STB_WEAK = 2, 10, 2
_R_64, _R_GLOB_DAT, _R_JUMP_SLOT, _R_RELATIVE, _R_IRELATIVE = 1, 6, 7, 8, 37
_PARSE_ERRORS = (ELFError, ConstructError, struct.error, LookupError, ValueError, TypeError, ArithmeticError)
_LONGEST_NAME = 4096


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    type: int
    binding: int
    defined: bool


class Elf:
    """Addresses are the file's own, as ``objdump`` and ``addr2line`` use them."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.sizes: dict[int, int] = {}  # function start -> size, 0 where unknown
        self.names: dict[int, str] = {}
        self.weak: set[int] = set()
        self.exports: dict[str, int] = {}
        self.resolvers: set[int] = set()  # of IFUNCs: the loader runs them to choose an implementation
        self.pointers: dict[int, int] = {}  # slot -> the address in this file that it holds
        self.imports: dict[int, str] = {}  # slot -> the outside symbol that it holds
        self.linker_slots: set[int] = set()
        try:
            with path.open("rb") as file:
                self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self._parse(ELFFile(file))
        except (*_PARSE_ERRORS, OSError, AssertionError, StopIteration) as error:
            raise UnusableInputError(
                f"{name!r} is a damaged ELF file ({error}); build or download it again"
            ) from error

    def read(self, address: int, size: int) -> bytes:
        """Up to ``size`` bytes; none where the file holds nothing for the address."""
        for start, offset, length in self._segments:
            if start <= address < start + length:
                first = offset + address - start
                return self._data[first : min(first + size, offset + length)]
        return b""

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def address_of(self, file_offset: int) -> int | None:
        for start, offset, length in self._segments:
            if offset <= file_offset < offset + length:
                return start + file_offset - offset
        return None

    def find(self, text: bytes) -> int | None:
        """The address of the first occurrence of ``text``, if that is loaded."""
        return self.address_of(self._data.find(text))

    def code_range(self, address: int) -> range | None:
        for span in self.code:
            if address in span:
                return span
        return None

    def is_variable(self, address: int) -> bool:
        """Whether the address can be written once loading is over."""
        if address in self.linker_slots or address in self._relro:
            return False
        return any(address in span for span in self._writable)

    def _parse(self, elf: Any) -> None:
        segments = list(elf.iter_segments())
        by_type = {segment["p_type"]: segment for segment in segments}
        sections = list(elf.iter_sections())
        self._map([segment for segment in segments if segment["p_type"] == "PT_LOAD"], sections)
        self._relro = _span(by_type["PT_GNU_RELRO"]) if "PT_GNU_RELRO" in by_type else range(0)
        self._read_frames(by_type.get("PT_GNU_EH_FRAME"), sections)

        self.stripped = True
        for section in sections:
            if section["sh_type"] == "SHT_SYMTAB":
                self.stripped = False
                self._add_functions(_symbols(self._contents(section), self._contents(section.stringtable)))

        tags = self._read_dynamic(by_type.get("PT_DYNAMIC"), sections)
        self.initialisers = [tags["DT_INIT"]] if "DT_INIT" in tags else []
        for array in ("DT_PREINIT_ARRAY", "DT_INIT_ARRAY"):
            table = self._table(tags, array, array + "SZ")
            for index, (stored,) in enumerate(struct.iter_unpack("<Q", table)):
                self.initialisers.append(self.pointers.get(tags[array] + 8 * index, stored))
        self.fixed_address = elf["e_type"] == "ET_EXEC"
        is_program = self.fixed_address or "PT_INTERP" in by_type or "DT_DEBUG" in tags
        self.entry: int | None = elf["e_entry"] if is_program else None

    def _map(self, loads: list[Any], sections: list[Any]) -> None:
        if not loads:
            raise ValueError("it has no loadable segment")
        self._segments: list[tuple[int, int, int]] = [
            (load["p_vaddr"], load["p_offset"], load["p_filesz"]) for load in loads
        ]
        if any(length and offset + length > len(self._data) for _, offset, length in self._segments):
            raise ValueError("it is cut short")
        self._writable = [_span(load) for load in loads if load["p_flags"] & P_FLAGS.PF_W]
        # Sections are the tighter bound: some linkers put constants in the executable segment.
        self.code = [
            range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
            for section in sections
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and section["sh_type"] != "SHT_NOBITS"
        ] or [
            range(load["p_vaddr"], load["p_vaddr"] + load["p_filesz"])
            for load in loads
            if load["p_flags"] & P_FLAGS.PF_X
        ]
        if any(span and not (self.read(span[0], 1) and self.read(span[-1], 1)) for span in self.code):
            raise ValueError("its code lies outside its segments")
        if sum(map(len, self.code)) > len(self._data):
            raise ValueError("it claims more code than it holds")
        self.code.sort(key=len, reverse=True)

    def _contents(self, section: Any) -> bytes:
        return self._data[section["sh_offset"] : section["sh_offset"] + section["sh_size"]]

    def _table(self, tags: dict[str, int], address_tag: str, size_tag: str) -> bytes:
        size = tags.get(size_tag, 0)
        table = self.read(tags[address_tag], size) if size else b""
        if len(table) != size:
            raise ValueError(f"its {address_tag} table lies outside the file")
        return table

    def _read_frames(self, header: Any, sections: list[Any]) -> None:
        section = next((section for section in sections if section.name == ".eh_frame"), None)
        address, count, size = 0, None, 0
        if header is not None and header["p_filesz"]:
            address, count = unwind.locate_frames(self.read(header["p_vaddr"], 24), header["p_vaddr"])
            size = len(self._data)
        if section is not None:
            address, size = section["sh_addr"], section["sh_size"]
        for start, length in itertools.islice(
            unwind.function_bounds(self.read(address, size), address), count
        ):
            if length > 0 and self.code_range(start):
                self.sizes[start] = length

    def _add_functions(self, symbols: Iterator[Symbol] | list[Symbol]) -> None:
        for symbol in symbols:
            if not (symbol.defined and symbol.name and self.code_range(symbol.address)):
                continue
            if symbol.type == _STT_GNU_IFUNC:
                self.resolvers.add(symbol.address)
            if symbol.type in (_STT_FUNC, _STT_GNU_IFUNC):
                self.sizes.setdefault(symbol.address, symbol.size)
                self.names[symbol.address] = symbol.name
            else:  # Assemblers leave labels untyped, so this may name code; it is no proof of code.
                self.names.setdefault(symbol.address, symbol.name)
            if symbol.binding == _STB_WEAK:
                self.weak.add(symbol.address)

    def _read_dynamic(self, dynamic: Any, sections: list[Any]) -> dict[str, int]:
        self.needed: list[str] = []
        self.soname = self.name.rpartition("/")[2]
        if dynamic is None or not dynamic["p_filesz"]:
            return {}
        entries = [(tag.entry.d_tag, tag.entry.d_val) for tag in dynamic.iter_tags()]
        tags: dict[str, int] = dict(entries)
        strings = self._table(tags, "DT_STRTAB", "DT_STRSZ")
        self.needed = [_string(strings, value) for tag, value in entries if tag == "DT_NEEDED"]
        if "DT_SONAME" in tags:
            self.soname = _string(strings, tags["DT_SONAME"])

        section = next((section for section in sections if section["sh_type"] == "SHT_DYNSYM"), None)
        size = section["sh_size"] if section else 24 * dynamic.num_symbols()
        symbols = list(_symbols(self.read(tags["DT_SYMTAB"], size), strings))
        self._add_functions(symbols)
        for symbol in symbols:
            if symbol.defined and symbol.type != _STT_GNU_IFUNC and self.code_range(symbol.address):
                self.exports[symbol.name] = symbol.address
        self._relocate(self._table(tags, "DT_RELA", "DT_RELASZ"), symbols)
        self._relocate(self._table(tags, "DT_JMPREL", "DT_PLTRELSZ"), symbols)
        for slot in _packed_slots(self._table(tags, "DT_RELR", "DT_RELRSZ")):
            self.pointers[slot] = self.word(slot)
        return tags

    def _relocate(self, table: bytes, symbols: list[Symbol]) -> None:
        for slot, kind, index, addend in struct.iter_unpack("<QIIq", table):
            if kind == _R_RELATIVE:
                self.pointers[slot] = addend
            elif kind == _R_IRELATIVE:
                self.resolvers.add(addend)
            elif kind in (_R_64, _R_GLOB_DAT, _R_JUMP_SLOT):
                symbol = symbols[index]
                if kind != _R_64:
                    self.linker_slots.add(slot)
                if not symbol.defined:
                    self.imports[slot] = symbol.name
                elif symbol.type != _STT_GNU_IFUNC:
                    self.pointers[slot] = symbol.address + addend


def _span(segment: Any) -> range:
    return range(segment["p_vaddr"], segment["p_vaddr"] + segment["p_memsz"])


def _string(strings: bytes, offset: int) -> str:
    end = strings.find(0, offset, offset + _LONGEST_NAME)
    return strings[offset : end if end >= 0 else offset + _LONGEST_NAME].decode(errors="backslashreplace")


def _symbols(table: bytes, strings: bytes) -> Iterator[Symbol]:
    for name, info, _, section, address, size in struct.iter_unpack("<IBBHQQ", table):
        yield Symbol(_string(strings, name), address, size, info & 0xF, info >> 4, section != 0)


def _packed_slots(table: bytes) -> Iterator[int]:
    """``DT_RELR``: an even entry is a slot, and an odd one is a bitmap of the next 63."""
    following = 0
    for (entry,) in struct.iter_unpack("<Q", table):
        if entry & 1:
            yield from (following + 8 * bit for bit in range(63) if entry >> (bit + 1) & 1)
            following += 8 * 63
        else:
            yield entry
            following = entry + 8
