#include "program/errors.h"

#include <cstdio>

namespace uif::program {

Words::Words(double number) {
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.3g", number);
  text = digits;
}

Words::Words(const Sizes& sizes) : text("[") {
  constexpr int kMostShown = 64;
  for (int i = 0; i < std::min(sizes.size(), kMostShown); ++i)
    text += (i ? ", " : "") + std::to_string(sizes[i]);
  text += sizes.size() > kMostShown ? ", ...]" : "]";
}

void fail(std::initializer_list<Words> message, Failure::Cause cause) {
  std::string text;
  for (const Words& words : message) text += words.text;
  throw Failure(text, cause);
}

}  // namespace uif::program
