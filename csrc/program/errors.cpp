#include "program/errors.h"

#include <cstdio>

namespace uif::program {

Words::Words(double number) {
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.3g", number);
  text = digits;
}

Words::Words(const Sizes& sizes) : text("[") {
  for (const int64_t size : sizes) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  text += "]";
}

void fail(std::initializer_list<Words> message, Failure::Cause cause) {
  std::string text;
  for (const Words& words : message) text += words.text;
  throw Failure(text, cause);
}

}  // namespace uif::program
