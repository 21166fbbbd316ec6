#include "runtime/caches.h"

#include <uif_native/cpu.h>

#include <algorithm>

#include "runtime/text.h"
#include "runtime/windows_topology.h"

namespace uif::runtime {
namespace {

void set_level(Caches& sizes, int64_t level, int64_t bytes) {
  if (level == 1) sizes.l1 = bytes;
  if (level == 2) sizes.l2 = bytes;
  if (level == 3) sizes.l3 = bytes;
}

#if defined(UIF_X86_64)
using dispatch::detail::cpuid;

// Intel's leaf 4 and AMD's leaf 0x8000001D list the caches in the same form.
Caches from_cpuid_list(uint32_t leaf) {
  constexpr uint32_t end_of_list = 0, instruction_cache = 2;
  Caches sizes{};
  for (uint32_t index = 0; index < 8; ++index) {
    const auto r = cpuid(leaf, index);
    const uint32_t type = r.eax & 31;
    if (type == end_of_list) break;
    if (type == instruction_cache) continue;
    const int64_t ways = (r.ebx >> 22) + 1, partitions = (r.ebx >> 12 & 1023) + 1, line = (r.ebx & 4095) + 1;
    set_level(sizes, r.eax >> 5 & 7, ways * partitions * line * (int64_t{r.ecx & 0xffffff} + 1));
  }
  return sizes;
}

Caches from_cpuid() {
  Caches sizes = from_cpuid_list(4);
  constexpr uint32_t topology_extensions = 1u << 22;
  if (!sizes.l1 && (cpuid(0x80000001u).ecx & topology_extensions)) sizes = from_cpuid_list(0x8000001du);
  if (sizes.l1) return sizes;
  const auto outer = cpuid(0x80000006u);
  return {int64_t{cpuid(0x80000005u).ecx >> 24} << 10, int64_t{outer.ecx >> 16} << 10,
          int64_t{outer.edx >> 18} << 19};
}
#endif

}  // namespace

Caches caches_from_sysfs(const std::string& root) {
  Caches sizes{};
  for (int index = 0; index < 8; ++index) {
    const std::string folder = root + "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    if (read_text(folder + "/type") == "Instruction\n") continue;
    const int64_t kibibytes = leading_number(read_text(folder + "/size"));
    set_level(sizes, leading_number(read_text(folder + "/level")), kibibytes << 10);
  }
  return sizes;
}

Caches detect_caches() {
#if defined(UIF_X86_64)
  return from_cpuid();
#elif defined(__APPLE__)
  // The performance cores' caches. A cluster shares its L2, which is also the last level.
  using dispatch::detail::sysctl_value;
  const int64_t cluster = sysctl_value("hw.perflevel0.l2cachesize");
  const int64_t sharers = std::max<int64_t>(1, sysctl_value("hw.perflevel0.cpusperl2"));
  return {sysctl_value("hw.perflevel0.l1dcachesize"), cluster / sharers, cluster};
#elif defined(_WIN32)
  Caches sizes{};
  for_each_processor_record(RelationCache, [&](const auto& record) {
    if (record.Cache.Type != CacheInstruction) set_level(sizes, record.Cache.Level, record.Cache.CacheSize);
  });
  return sizes;
#else
  return caches_from_sysfs("");
#endif
}

// Hypervisors report zeros and nonsense, and block sizes are derived from these.
Caches with_defaults(Caches detected) {
  constexpr int64_t kib = 1024, mib = 1024 * kib;
  const auto plausible = [](int64_t bytes, int64_t least, int64_t most, int64_t otherwise) {
    return bytes >= least && bytes <= most ? bytes : otherwise;
  };
  const int64_t l1 = plausible(detected.l1, 8 * kib, 256 * kib, 32 * kib);
  const int64_t l2 = std::max(l1, plausible(detected.l2, 128 * kib, 64 * mib, 512 * kib));
  return {l1, l2, std::max(l2, plausible(detected.l3, 512 * kib, 4096 * mib, 4 * mib))};
}

const Caches& caches() {
  static const Caches sizes = with_defaults(detect_caches());
  return sizes;
}

}  // namespace uif::runtime
