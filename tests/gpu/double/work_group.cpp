#include "work_group.h"

#include <cstring>

// Saves this fiber's stack pointer and resumes another's. swapcontext would make a system call each time.
extern "C" __attribute__((visibility("hidden"))) void switch_fiber(void** save, void* resume);
asm(R"(
  .pushsection .text
switch_fiber:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  ret
  .popsection
)");

namespace emulator {

unsigned work_item, work_group;

namespace {

enum class State { at_instruction, at_barrier, finished };

struct Fiber {
  void* stack_pointer;
  State state;
  unsigned instructions;
  alignas(16) void* stack[4096 + 24];  // not a power of two, which would crowd one cache set
};

Fiber fibers[1024];
void* scheduler;
const Kernel* running;
const char* const* running_arguments;
const char* first_fault;
Operands operands[2];  // a lane may write the next instruction's before its neighbours have read these

void pause(State state) {
  fibers[work_item].state = state;
  switch_fiber(&fibers[work_item].stack_pointer, scheduler);
}

void fiber_main() {
  running->run(running_arguments);
  pause(State::finished);
}

// Runs a wave all the way to its next barrier or its end, while every other wave stands still.
State run_wave(unsigned first) {
  do {
    for (work_item = first; work_item < first + running->wave_size; ++work_item) {
      switch_fiber(&scheduler, fibers[work_item].stack_pointer);
      if (fibers[work_item].state != fibers[first].state)
        fault("a wave diverged at a barrier or matrix instruction");
    }
  } while (fibers[first].state == State::at_instruction && !first_fault);
  return fibers[first].state;
}

}  // namespace

void barrier() { pause(State::at_barrier); }

Operands& wave_operands() { return operands[fibers[work_item].instructions++ % 2]; }

void meet_wave() { pause(State::at_instruction); }

double dot(const Operands& from, int row, int column, int depth) {
  double sum = 0;
  for (int k = 0; k < depth; ++k) sum += from.a[row][k] * from.b[column][k];
  return sum;
}

void fault(const char* reason) {
  if (!first_fault) first_fault = reason;
}

const char* run_group(const Kernel& kernel, const char* const* arguments, unsigned index, unsigned size) {
  running = &kernel;
  running_arguments = arguments;
  work_group = index;
  first_fault = nullptr;
  std::memset(kernel.lds_begin, 0xff, kernel.lds_end - kernel.lds_begin);  // NaN in every floating-point type
  for (unsigned i = 0; i < size; ++i) {
    void** top = fibers[i].stack + sizeof fibers[i].stack / sizeof(void*);
    top[-2] = reinterpret_cast<void*>(fiber_main);
    fibers[i].stack_pointer = top - 8;
    fibers[i].instructions = 0;
  }
  for (;;) {
    const State state = run_wave(0);
    for (unsigned first = kernel.wave_size; first < size && !first_fault; first += kernel.wave_size) {
      if (run_wave(first) != state) fault("some waves ended while others waited at a barrier");
    }
    if (first_fault || state == State::finished) return first_fault;
  }
}

}  // namespace emulator
