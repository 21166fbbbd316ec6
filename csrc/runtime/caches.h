// The sizes of the data caches that one core can reach.
#pragma once

#include <cstdint>
#include <string>

namespace uif::runtime {

struct Caches {
  int64_t l1, l2, l3;  // Bytes.
};

// Never zero, and never smaller than the level below.
const Caches& caches();

// The steps of that, apart so that tests can replay other machines. Zero means unknown.
Caches detect_caches();
Caches caches_from_sysfs(const std::string& root);
Caches with_defaults(Caches detected);

}  // namespace uif::runtime
