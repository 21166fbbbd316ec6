// A step's parameters: a small tree of plain data, which is read once, when the program is bound.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "ops/layer.h"
#include "program/tensor.h"

namespace uif::program {

class Run;
using Work = std::function<void(Run&)>;

struct Encoding {
  Type type = Type::f32;
  Quantization quantization{};
};

class Parameter {
 public:
  // A list, or with `names` a record.
  struct Items {
    std::vector<Parameter> values;
    std::vector<std::string> names;
  };
  // Tensors and layers are borrowed, for as long as the program lives.
  using Value = std::variant<std::monostate, int64_t, double, std::string, Type, Tensor, Items,
                             const ops::Layer*, Work>;

  Parameter() = default;
  explicit Parameter(Value value) : value_(std::move(value)) {}

  explicit operator bool() const { return value_.index() != 0; }
  template <class T>
  const T* find() const {
    return std::get_if<T>(&value_);
  }
  template <class T>
  const T& get() const {
    if (!find<T>()) fail({"a step's parameter is missing, or of the wrong kind"});
    return *find<T>();
  }

  // A record's field. One that it lacks, like any field of nothing, is nothing.
  const Parameter& operator[](const char* name) const;
  const std::vector<Parameter>& items() const { return get<Items>().values; }

  int64_t integer() const { return get<int64_t>(); }
  bool flag() const { return *this && integer() != 0; }
  double real() const { return find<int64_t>() ? static_cast<double>(integer()) : get<double>(); }
  Sizes integers() const;  // Nothing is an empty list.
  // The place of a text among `names`.
  template <class Enum = int>
  Enum choice(std::initializer_list<const char*> names) const {
    return static_cast<Enum>(place_among(names.begin(), names.end()));
  }
  Activation activation() const;  // Nothing is none.
  // Of float32, which is what nothing means, of bytes or, where they are allowed, of int32 sums.
  Encoding encoding(bool allows_sums = false) const;

 private:
  int place_among(const char* const* first, const char* const* last) const;

  Value value_;
};

}  // namespace uif::program
