// How a step says that it cannot go on. The program adds which step it was, and what it was given.
#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>

#include "ops/small_vector.h"
#include "ops/tensor/element_type.h"

namespace uif::program {

using ops::Sizes;
using ops::tensor::Type;

struct Failure : std::invalid_argument {
  enum Cause {
    of_values,  // or of sizes
    of_types,   // Such a step fails at every size.
    undecided,  // A rehearsal met a size or a branch that depends on values it does not have.
  };

  Failure(const std::string& message, Cause cause, bool names_step = false)
      : std::invalid_argument(message), cause(cause), names_step(names_step) {}

  Cause cause;
  bool names_step;
};

// A piece of a message.
struct Words {
  Words(const char* words) : text(words) {}
  Words(std::string words) : text(std::move(words)) {}
  Words(Type type) : text(facts(type).name) {}
  Words(double number);
  Words(const Sizes& sizes);
  template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
  Words(Integer number) : text(std::to_string(number)) {}

  std::string text;
};

[[noreturn]] void fail(std::initializer_list<Words> message, Failure::Cause cause = Failure::of_values);

}  // namespace uif::program
