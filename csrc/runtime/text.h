// Reads the small texts in /proc, /sys and the environment, without streams or locales.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

namespace uif::runtime {

// Empty if the file cannot be read.
inline std::string read_text(const std::string& path) {
  std::string text;
  if (std::FILE* file = std::fopen(path.c_str(), "rb")) {
    char block[1024];
    while (const size_t count = std::fread(block, 1, sizeof block, file)) text.append(block, count);
    std::fclose(file);
  }
  return text;
}

inline std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

// The value of the digits at the start: zero if there are none, and no more than 2^40.
inline int64_t leading_number(const std::string& text) {
  constexpr int64_t limit = int64_t{1} << 40;
  int64_t value = 0;
  for (const char c : text) {
    if (c < '0' || c > '9') break;
    value = value * 10 + (c - '0');
    if (value > limit) return limit;
  }
  return value;
}

}  // namespace uif::runtime
