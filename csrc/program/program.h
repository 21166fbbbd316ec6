// A bound list of steps. A run sizes, places and computes them in one pass, and needs no Python.
#pragma once

#include <atomic>
#include <memory>

#include "program/run.h"

namespace uif::program {

class Program {
 public:
  struct Request {
    std::vector<Tensor> feeds;
    std::vector<int64_t> wanted;  // the outputs to return
    std::vector<Row>* rows = nullptr;
    bool rehearses = false;
    bool shares = false;  // An output that is a view of a constant is returned as one.
  };
  // C-contiguous in its own buffer, or shared and without one.
  struct Result {
    Tensor tensor;
    runtime::Buffer buffer;
    std::optional<std::vector<Result>> items{};  // of a sequence
  };

  explicit Program(const Parameter& description);
  ~Program();

  size_t outputs() const { return block_.outputs().size(); }
  // Whether these are as many tensors as it takes, with the types and the fixed sizes that it was bound for.
  bool accepts(const std::vector<Tensor>& feeds) const;
  // Any number of threads may call this at once.
  std::vector<Result> run(Request request) const;

 private:
  struct Feed {
    Type type;
    std::optional<Sizes> shape;  // -1 for a size that varies
    bool any_strides;            // The steps that read it give the same bits whatever its layout.
    bool is_sequence, is_optional;
  };

  std::unique_ptr<Workspace> borrow() const;
  void give_back(std::unique_ptr<Workspace> workspace) const;
  std::vector<Result> run_in(Workspace& workspace, Request& request) const;

  Block block_;
  std::vector<Feed> feeds_;
  int64_t slots_;
  double memory_limit_;
  // No lock, as a fork could leave one held for good.
  mutable std::array<std::atomic<Workspace*>, 64> idle_{};
};

}  // namespace uif::program
