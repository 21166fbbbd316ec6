// Walks Windows' description of cores and caches.
#pragma once

#if defined(_WIN32)

#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

#include <vector>

namespace uif::runtime {

template <class Visit>
void for_each_processor_record(LOGICAL_PROCESSOR_RELATIONSHIP kind, Visit visit) {
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(kind, nullptr, &bytes);
  std::vector<char> records(bytes);
  const auto record_at = [&](DWORD offset) {
    return reinterpret_cast<SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data() + offset);
  };
  if (!GetLogicalProcessorInformationEx(kind, record_at(0), &bytes)) return;
  for (DWORD offset = 0; offset < bytes; offset += record_at(offset)->Size) visit(*record_at(offset));
}

}  // namespace uif::runtime

#endif
