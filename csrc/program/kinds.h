// The kinds of step. Each file of steps/ registers its own, and no list names them all.
#pragma once

#include "program/run.h"

namespace uif::program {

// Reads a step's parameters, once, and returns what it does in each run.
using Binder = Work (*)(const Parameter&);

// One of these at namespace scope registers a kind.
class Kind {
 public:
  Kind(const char* name, Binder bind);
  Kind(const char* name, void (*work)(Run&));  // for a step without parameters

 private:
  friend Work bind_kind(const std::string& name, const Parameter& parameters);
  friend std::vector<const char*> kind_names();

  const char* name_;
  Binder bind_ = nullptr;
  void (*work_)(Run&) = nullptr;
  const Kind* next_;
};

Work bind_kind(const std::string& name, const Parameter& parameters);
std::vector<const char*> kind_names();

}  // namespace uif::program
