#include "program/kinds.h"

namespace uif::program {
namespace {

const Kind* newest = nullptr;

}  // namespace

Kind::Kind(const char* name, Binder bind) : name_(name), bind_(bind), next_(std::exchange(newest, this)) {}
Kind::Kind(const char* name, void (*work)(Run&))
    : name_(name), work_(work), next_(std::exchange(newest, this)) {}

Work bind_kind(const std::string& name, const Parameter& parameters) {
  for (const Kind* kind = newest; kind; kind = kind->next_) {
    if (name == kind->name_) return kind->bind_ ? kind->bind_(parameters) : kind->work_;
  }
  fail({"there is no step of the kind '", name, "'"});
}

std::vector<const char*> kind_names() {
  std::vector<const char*> names;
  for (const Kind* kind = newest; kind; kind = kind->next_) names.push_back(kind->name_);
  return names;
}

}  // namespace uif::program
