// Whose design the CPU is. That only ever tunes speed: feature bits alone decide which instructions run.
#pragma once

namespace uif::runtime {

enum class CpuFamily { other, zen, intel };
constexpr CpuFamily kCpuFamilies[] = {CpuFamily::other, CpuFamily::zen, CpuFamily::intel};

CpuFamily cpu_family();

}  // namespace uif::runtime
