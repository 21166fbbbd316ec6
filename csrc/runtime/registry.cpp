#include "runtime/registry.h"

#include <uif_native/dispatch.h>

#include <atomic>

#include "kernels/table.h"

namespace uif::kernels {
UIF_DECLARE(void install(KernelTable&))
}

namespace uif::runtime {
namespace {

using dispatch::detail::kVariantCount;
using dispatch::detail::kVariants;
using kernels::KernelTable;

// Even a variant's `install` may hold its instructions, so an unusable variant's table stays empty.
struct Registry {
  dispatch::detail::CpuState cpu = dispatch::detail::read_cpu();
  KernelTable tables[kVariantCount] = {};

  Registry() {
    void (*const install[])(KernelTable&) = {UIF_ADDRESSES_(kernels, install)};
    for (int i = 0; i < kVariantCount; ++i) {
      if (!dispatch::detail::why_unusable(cpu, kVariants[i]).empty()) continue;
      if (kVariants[i].parent >= 0) tables[i] = tables[kVariants[i].parent];
      install[i](tables[i]);
      tables[i].name = kVariants[i].name;
    }
  }
};

const Registry& registry() {
  static const Registry instance;
  return instance;
}

std::atomic<const KernelTable*> active{nullptr};

}  // namespace

const KernelTable& active_kernels() {
  const KernelTable* table = active.load(std::memory_order_acquire);
  if (table) return *table;
  const KernelTable* chosen = &registry().tables[dispatch::detail::chosen()];
  return active.compare_exchange_strong(table, chosen) ? *chosen : *table;
}

std::vector<std::string> usable_variants() {
  std::vector<std::string> names;
  for (const KernelTable& table : registry().tables) {
    if (table.name) names.emplace_back(table.name);
  }
  return names;
}

const KernelTable& variant_kernels(const std::string& name) {
  return registry().tables[dispatch::detail::find_usable(registry().cpu, name)];
}

void select_variant(const std::string& name) { active.store(&variant_kernels(name)); }

}  // namespace uif::runtime
