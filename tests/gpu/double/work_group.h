// An emulated work-group: one fiber a work-item, run in the order least kind to a missing barrier.
#pragma once

#include <cstddef>

namespace emulator {

extern unsigned work_item, work_group;

void barrier();

// One lane's part in a matrix instruction: it writes line `lane % 16` of A and B, at the depths it holds.
constexpr int kMaxDepth = 32;
struct Operands {
  double a[16][kMaxDepth], b[16][kMaxDepth];
};
Operands& wave_operands();
// Waits for the rest of the wave to write theirs.
void meet_wave();
double dot(const Operands& operands, int row, int column, int depth);

// Makes the running launch fail.
void fault(const char* reason);

// What the host build of a kernel offers to the runtime double.
struct Kernel {
  void (*run)(const char* const* arguments);
  unsigned argument_count;
  std::size_t argument_sizes[8];
  unsigned wave_size;
  char *lds_begin, *lds_end;
};

// Returns null, or the reason for a fault.
const char* run_group(const Kernel& kernel, const char* const* arguments, unsigned index, unsigned size);

}  // namespace emulator
