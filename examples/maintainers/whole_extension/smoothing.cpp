// Ordinary C++: a global with a constructor, and the standard library.
#include "smoothing.h"

const std::vector<float> weights = {1 / 16.f, 4 / 16.f, 6 / 16.f, 4 / 16.f, 1 / 16.f};

std::vector<float> smooth(const std::vector<float>& values) {
  if (values.size() < weights.size()) return {};
  std::vector<float> result(values.size() - weights.size() + 1);
  for (std::size_t tap = 0; tap < weights.size(); ++tap) {
    for (std::size_t i = 0; i < result.size(); ++i) result[i] += weights[tap] * values[i + tap];
  }
  return result;
}
