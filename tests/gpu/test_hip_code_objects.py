"""The machine code that ships, which no emulation runs."""

import json
import re
import struct
from pathlib import Path

import pytest
from code_objects import ELEMENT_BYTES, occupancy, read_kernels
from elftools.elf.elffile import ELFFile
from hip_double import ARCHITECTURES

FAMILIES = ("gemm_{}_64", "gemm_{}_128", "conv_{}_64", "conv_{}_128", "depthwise_{}")
KERNELS = {family.format(name) for family in FAMILIES for name in ELEMENT_BYTES}
KERNELS |= {"elementwise", "gather_elements", "pool", "by_rows"}

# Bits 16 and up of an instruction's first word, for float32, float16, bfloat16 and int8, as LLVM's assembler
# encodes them. None is where no matrix instruction is promised.
OPCODES = {
    "gfx908": (0xD3C5, 0xD3CD, 0xD3ED, 0xD3D5),
    "gfx90a": (0xD3C5, 0xD3CD, 0xD3E7, 0xD3D5),
    "gfx942": (0xD3C5, 0xD3CD, 0xD3E1, 0xD3D7),
    "gfx950": (0xD3C5, 0xD3CD, 0xD3E1, 0xD3D7),
    "gfx1030": (None, None, None, None),
    **dict.fromkeys(
        ("gfx1100", "gfx1101", "gfx1102", "gfx1151", "gfx1200", "gfx1201"), (None, 0xCC40, 0xCC41, 0xCC44)
    ),
}

each_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)


def test_the_manifest_lists_what_is_bundled_and_tested(code_objects):
    manifest = json.loads((Path(__file__).parents[2] / "packaging/variants.json").read_text())
    assert set(re.findall(r"gfx\w+", json.dumps(manifest))) == set(code_objects) == set(ARCHITECTURES)


@each_architecture
def test_kernels_fit_without_spills(code_objects, architecture):
    kernels = read_kernels(code_objects[architecture])
    assert set(kernels) == KERNELS
    for name, kernel in kernels.items():
        spilled = (
            kernel[".vgpr_spill_count"],
            kernel[".sgpr_spill_count"],
            kernel[".private_segment_fixed_size"],
        )
        assert spilled == (0, 0, 0), name
        assert kernel[".group_segment_fixed_size"] <= 65536, name
        assert occupancy(architecture, kernel) >= 2, name


@each_architecture
def test_matrix_instructions_are_where_promised(code_objects, architecture):
    with open(code_objects[architecture], "rb") as file:
        elf = ELFFile(file)
        text = elf.get_section_by_name(".text")
        spans = {
            symbol.name: (symbol["st_value"] - text["sh_addr"], symbol["st_size"])
            for symbol in elf.get_section_by_name(".dynsym").iter_symbols()
        }
        code = text.data()

    def count(kernel, opcode):
        start, size = spans[kernel]
        return sum(word >> 16 == opcode for (word,) in struct.iter_unpack("<I", code[start : start + size]))

    for name, opcode in zip(ELEMENT_BYTES, OPCODES[architecture], strict=True):
        if opcode is not None:
            assert count(f"depthwise_{name}", opcode) == 0
            for family in ("gemm", "conv"):
                # At least one for each of a wave's accumulator tiles.
                assert count(f"{family}_{name}_64", opcode) >= 2
                assert count(f"{family}_{name}_128", opcode) >= 8


@each_architecture
def test_nothing_is_left_for_the_loader_to_resolve(code_objects, architecture):
    with open(code_objects[architecture], "rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        assert [symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"] == [""]
        assert not list(elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED"))
