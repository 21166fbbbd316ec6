// Decision trees: each row of features walks every tree, and the weights of the leaves that it reaches add
// up.
#pragma once

#include <cstdint>
#include <vector>

namespace uif::ops {

struct ForestTables {
  enum Test { at_most, below, at_least, above, equal, unequal, member };  // in ONNX's order
  enum class Aggregate { average, sum, minimum, maximum };

  // Each of these has an entry for each branch. A child or a root is a branch, or else ~leaf. Trees may share
  // them.
  std::vector<std::int64_t> features, tests, nan_passes, when_true, when_false;
  std::vector<double> splits;
  std::vector<double> members;  // A list for each test of membership, in order, and each ended by NaN.
  std::vector<std::int64_t> roots;
  // Leaf i has the weights from leaf_ends[i - 1] to leaf_ends[i], and each weight is for one target.
  std::vector<std::int64_t> leaf_ends, targets;
  std::vector<double> weights;
  std::int64_t target_count = 1;
  Aggregate aggregate = Aggregate::sum;
};

class Forest {
 public:
  // Throws std::invalid_argument unless every walk stays within the tables and ends in a leaf.
  explicit Forest(const ForestTables& tables);

  std::int64_t feature_count() const { return feature_count_; }  // the fewest that a row must have
  std::int64_t target_count() const { return target_count_; }

  // For float and double. Both arrays are C-contiguous, and the sums are in double.
  template <class T>
  void predict(const T* x, std::int64_t rows, std::int64_t columns, T* out) const;

 private:
  // Every test asks whether a feature lies from `low` to `high`, which NaN never does, and a walk goes on to
  // `next` if not and to `next + 1` if so. A leaf leads to itself, so that several walks can keep in step
  // without a branch; its `high` is the sum of its weights.
  struct Node {
    double low, high;
    std::int32_t feature;  // or ~set
    std::uint32_t next;
  };
  struct Set {
    std::int32_t feature;
    bool has_nan;
    std::vector<double> members;  // sorted
  };
  struct Span {
    std::uint32_t first, end;
  };
  struct Weight {
    double value;
    std::int64_t target;
  };

  template <bool HasSets, int Lanes, class T>
  void walk(const T* row, std::int64_t first_tree, double* scores) const;
  template <bool HasSets, class T>
  void score(const T* x, std::int64_t rows, std::int64_t columns, double* scores) const;
  void add_leaf(std::uint32_t place, double* scores) const;

  std::vector<Node> nodes_;  // the two children of each branch, and then the roots
  std::vector<Span> spans_;  // of the weights of each node that is a leaf
  std::vector<Weight> weights_;
  std::vector<Set> sets_;
  std::int64_t trees_, feature_count_ = 0, target_count_;
  ForestTables::Aggregate aggregate_;
};

}  // namespace uif::ops
