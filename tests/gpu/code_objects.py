"""Reads the bundled code objects."""

import msgpack
from elftools.elf.elffile import ELFFile

# A SIMD's vector registers for each lane, their allocation step, and its most waves; then the SIMDs that
# share LDS, and its bytes. These are the figures in LLVM's AMDGPU back end.
LIMITS = {
    "gfx908": (256, 4, 10, 4, 65536),
    "gfx90a": (512, 8, 8, 4, 65536),
    "gfx942": (512, 8, 8, 4, 65536),
    "gfx950": (512, 8, 8, 4, 163840),
    "gfx1030": (1024, 16, 16, 4, 131072),
    "gfx1100": (1536, 24, 16, 4, 131072),
    "gfx1101": (1536, 24, 16, 4, 131072),
    "gfx1102": (1024, 16, 16, 4, 131072),
    "gfx1151": (1536, 24, 16, 4, 131072),
    "gfx1200": (1536, 24, 16, 4, 131072),
    "gfx1201": (1536, 24, 16, 4, 131072),
}
ELEMENT_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1}


def read_kernels(path):
    """Each kernel's metadata, by name."""
    with open(path, "rb") as file:
        note = next(ELFFile(file).get_section_by_name(".note").iter_notes())
    return {kernel[".name"]: kernel for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]}


def occupancy(architecture, kernel):
    """Waves on each SIMD, as far as registers and LDS allow."""
    registers, step, most_waves, simds, lds_bytes = LIMITS[architecture]
    by_registers = registers // (-(-kernel[".vgpr_count"] // step) * step)
    groups = lds_bytes // max(kernel[".group_segment_fixed_size"], 1)
    waves_in_group = kernel[".max_flat_workgroup_size"] // kernel[".wavefront_size"]
    return min(most_waves, by_registers, groups * waves_in_group // simds)
