// Works out how many threads to use when the program has not said.
#pragma once

#include <string>
#include <vector>

namespace uif::runtime {

// Zero means unknown, or no limit.
struct CpuLimits {
  int online = 0;   // Logical CPUs in the machine.
  int allowed = 0;  // Those in the affinity mask.
  int cores = 0;    // Physical cores among those.
  int quota = 0;    // Whole CPUs' worth of time that the cgroups grant.
};

struct ThreadCount {
  int threads;
  const char* source;
};

ThreadCount thread_count();

// The steps of the default, apart so that tests can replay other machines from a folder `root`.
CpuLimits linux_cpu_limits(const std::string& root, int online, const std::vector<int>& allowed);
ThreadCount default_thread_count(const CpuLimits& limits, const std::string& uif_native_num_threads,
                                 const std::string& omp_num_threads);

}  // namespace uif::runtime
