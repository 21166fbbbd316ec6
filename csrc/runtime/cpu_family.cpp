#include "runtime/cpu_family.h"

#include <uif_native/cpu.h>

namespace uif::runtime {

CpuFamily cpu_family() {
#if defined(UIF_X86_64)
  using dispatch::detail::cpuid;
  // The first four letters of the vendor's name: "Genu" and "Auth".
  constexpr uint32_t intel = 0x756e6547, amd = 0x68747541, first_zen = 0x17;
  const uint32_t vendor = cpuid(0).ebx, signature = cpuid(1).eax;
  const uint32_t family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
  if (vendor == intel) return CpuFamily::intel;
  if (vendor == amd && family >= first_zen) return CpuFamily::zen;
#endif
  return CpuFamily::other;
}

}  // namespace uif::runtime
