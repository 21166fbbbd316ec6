// Which variant's kernels are in use.
#pragma once

#include <string>
#include <vector>

namespace uif::kernels {
struct KernelTable;
}

namespace uif::runtime {

// Tables keep their addresses for the life of the process. Another thread may switch the variant at any
// time, so an operation asks once. The first call throws if UIF_NATIVE_VARIANT cannot be honoured.
const kernels::KernelTable& active_kernels();

// What this machine can run, slowest first.
std::vector<std::string> usable_variants();

// These throw std::invalid_argument for a name that is unknown or cannot run here.
const kernels::KernelTable& variant_kernels(const std::string& name);
void select_variant(const std::string& name);  // For the whole process.

}  // namespace uif::runtime
