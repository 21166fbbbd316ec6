// What a step is given: its inputs, memory for its results, and a way to launch its operations. A step works
// out its sizes afresh in every run, from the tensors as they then are, so a size may depend on any value.
#pragma once

#include <chrono>

#include "program/parameter.h"

namespace uif::program {

// A line of a plan or a profile: one launch.
struct Row {
  int64_t step;
  std::string algorithm;
  double flops = 0, seconds = 0;
  bool joins_last = false;  // It runs in strips with the row before.
};

// One caller's state, which is kept between runs for the sake of its memory.
struct Workspace {
  Memory memory;
  std::vector<std::optional<Tensor>> slots;
  double memory_limit = 0;  // for one tensor, in bytes
  std::vector<Row>* rows = nullptr;
  // A rehearsal sizes everything, but computes only the small tensors that follow from shapes and constants.
  bool rehearses = false;
};

struct Step {
  struct Input {
    int slot;  // -1 for a constant, or for an input that is left out
    std::optional<Tensor> constant;
    bool expires;
  };
  // The result is best computed as some of the channels of a wider image, which a later step wants whole.
  struct Placement {
    int slot;
    int64_t first, count, channels;
  };

  Work work;
  std::vector<Input> inputs;
  std::vector<int> outputs, freed;
  std::optional<Placement> placement;
  bool leaves = false;  // The result, or a view of it, is an output of the program.
  int64_t number = 0;
  std::string label;
};

class Block {
 public:
  explicit Block(const Parameter& description);

  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<Step::Input>& outputs() const { return outputs_; }
  // Its inputs are in their slots. Returns its outputs, and leaves its slots empty.
  std::vector<Tensor> run(Workspace& workspace) const;

 private:
  std::vector<int> inputs_;
  std::vector<Step> steps_;
  std::vector<Step::Input> outputs_;
};

enum class Role {
  temporary,
  result,        // The step gives it as its first output. It may be a slice of a wider image.
  dense_result,  // The same, for an operation that cannot write such a slice.
};

class Run {
 public:
  Run(Workspace& workspace, const Step& step);

  int inputs() const { return static_cast<int>(step_.inputs.size()); }
  int outputs() const { return static_cast<int>(step_.outputs.size()); }
  const Tensor* optional(int index) const;
  const Tensor& input(int index) const;
  void give(Tensor tensor, int index = 0);
  // Runs a block on this step's inputs from `first` on, and gives its outputs.
  void enter(const Block& block, int first);
  // Runs a block on these tensors, and returns its outputs.
  std::vector<Tensor> call(const Block& block, std::vector<Tensor> inputs);
  // An input, which its slot lets go of if no later step reads it.
  Tensor take(int index);
  bool rehearses() const { return workspace_.rehearses; }
  double memory_limit() const { return workspace_.memory_limit; }

  // A new dense tensor. It may take the memory of an expiring operand, one that the operation reads only
  // element for element with it.
  Tensor allocate(Role role, Type type, const Sizes& shape, const Sizes& order,
                  std::initializer_list<const Tensor*> operands = {});
  Tensor allocate(Role role, Type type, const Sizes& shape) {
    return allocate(role, type, shape, plain_order(shape.size()));
  }
  // Refuses a tensor that could never be filled, before the operating system promises it.
  void check_size(Type type, const Sizes& shape) const;

  // Every operation on data goes through here, since a rehearsal skips them and a profile times them.
  template <class Operation>
  void launch(const char* algorithm, const Operation& operation) {
    if (!workspace_.rows) return computes_ ? operation() : void();
    const auto start = std::chrono::steady_clock::now();
    if (computes_) operation();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    workspace_.rows->push_back({step_.number, algorithm, 0, time.count()});
  }
  // Null unless somebody wants them. The step may add detail to the row of its last launch.
  std::vector<Row>* rows() const { return workspace_.rows; }
  bool computes() const { return computes_; }
  // For a step that reads only its inputs' shapes, which even a rehearsal has.
  void ignore_values() { computes_ = true; }

 private:
  Tensor fresh(Tensor layout, bool own);

  Workspace& workspace_;
  const Step& step_;
  bool computes_ = true;
};

void check_size(Type type, const Sizes& shape, double memory_limit);

}  // namespace uif::program
