#include "program/parameter.h"

#include <cmath>

namespace uif::program {

const Parameter& Parameter::operator[](const char* name) const {
  static const Parameter nothing;
  if (!*this) return *this;
  const Items& record = get<Items>();
  const auto found = std::find(record.names.begin(), record.names.end(), name);
  return found == record.names.end() ? nothing : record.values[found - record.names.begin()];
}

Sizes Parameter::integers() const {
  Sizes values;
  if (!*this) return values;
  for (const Parameter& item : items()) values.push_back(item.integer());
  return values;
}

int Parameter::place_among(const char* const* first, const char* const* last) const {
  const auto found = std::find(first, last, get<std::string>());
  if (found == last) fail({"a step's parameter cannot be '", get<std::string>(), "'"});
  return static_cast<int>(found - first);
}

Activation Parameter::activation() const {
  if (!*this) return {};
  const int kind = (*this)["kind"].place_among(std::begin(kActivationNames), std::end(kActivationNames));
  return {static_cast<ActivationKind>(kind), (*this)["alpha"].real(), (*this)["beta"].real()};
}

Encoding Parameter::encoding(bool allows_sums) const {
  if (!*this) return {};
  const Type type = (*this)["dtype"].get<Type>();
  if (type != Type::f32 && !is_byte(type) && !(allows_sums && type == Type::i32))
    fail({"this operator needs float32, not ", type}, Failure::of_types);
  if (!(*this)["scale"]) return {type};
  const auto scale = static_cast<float>((*this)["scale"].real());
  const int64_t zero_point = (*this)["zero_point"].integer(), lowest = type == Type::i8 ? -128 : 0;
  if (!is_byte(type) || !(scale > 0 && std::isfinite(scale)) || zero_point < lowest ||
      zero_point > lowest + 255)
    fail({"a scale of ", scale, " and a zero point of ", zero_point, " do not suit ", type});
  return {type, {scale, static_cast<std::int32_t>(zero_point)}};
}

}  // namespace uif::program
