#include "ops/forest.h"

#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>

#include "ops/tensor/split.h"
#include "runtime/interrupt.h"

namespace uif::ops {
namespace {

using Aggregate = ForestTables::Aggregate;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kMostEntries = int64_t{1} << 29;  // Places fit 32 bits.
constexpr int kLanes = 8;                           // Their walks overlap, each waiting for its next node.

template <class T>
int64_t length(const std::vector<T>& values) {
  return static_cast<int64_t>(values.size());
}

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

void require_within(const std::vector<int64_t>& values, int64_t first, int64_t end, const char* what) {
  for (const int64_t value : values) {
    if (value < first || value >= end)
      throw std::invalid_argument(std::string(what) + " " + std::to_string(value) + " is out of range");
  }
}

// Takes away each branch that has no parent left. Any that remain are in a circle.
void require_no_circle(const ForestTables& t) {
  std::vector<int64_t> parents(t.features.size()), order;
  for (const auto* children : {&t.when_true, &t.when_false}) {
    for (const int64_t child : *children) {
      if (child >= 0) ++parents[child];
    }
  }
  for (int64_t i = 0; i < length(parents); ++i) {
    if (parents[i] == 0) order.push_back(i);
  }
  for (size_t i = 0; i < order.size(); ++i) {
    for (const int64_t child : {t.when_true[order[i]], t.when_false[order[i]]}) {
      if (child >= 0 && --parents[child] == 0) order.push_back(child);
    }
  }
  require(order.size() == parents.size(), "a branch of a tree leads back to itself");
}

void check(const ForestTables& t) {
  const int64_t branches = length(t.splits), leaves = length(t.leaf_ends);
  for (const auto* table : {&t.features, &t.tests, &t.nan_passes, &t.when_true, &t.when_false})
    require(length(*table) == branches, "the tables of the trees' nodes must be equally long");
  require(t.targets.size() == t.weights.size(), "each weight of a leaf needs one target");
  require(std::max({branches, length(t.roots), length(t.weights), t.target_count}) < kMostEntries,
          "the trees are too large");
  require(t.target_count > 0, "the trees need at least one target");
  require_within(t.features, 0, kMostEntries, "the feature");
  require_within(t.tests, 0, ForestTables::member + 1, "the mode");
  for (const auto* table : {&t.when_true, &t.when_false, &t.roots})
    require_within(*table, -leaves, branches, "the node");
  require_within(t.targets, 0, t.target_count, "the target");
  require_within(t.leaf_ends, 0, length(t.weights) + 1, "the end of a leaf");
  require(std::is_sorted(t.leaf_ends.begin(), t.leaf_ends.end()), "the leaves' weights are out of order");
  require_no_circle(t);
}

struct Interval {
  double low, high;
  bool passes;  // whether the test holds inside it
};

// An ordering has two intervals to choose from, and takes the one that leaves NaN on its proper side.
Interval interval_of(int64_t test, double split, bool nan_passes) {
  if (test == ForestTables::unequal) return {split, split, false};
  if (split != split) return {-HUGE_VAL, nan_passes ? HUGE_VAL : kNan, !nan_passes};
  if (test == ForestTables::equal) return {split, split, true};
  const bool is_lower = (test == ForestTables::at_most || test == ForestTables::below) != nan_passes;
  const bool is_closed = (test == ForestTables::at_most || test == ForestTables::at_least) != nan_passes;
  const double far = is_lower ? -HUGE_VAL : HUGE_VAL;
  const double near = is_closed ? split : split == far ? kNan : std::nextafter(split, far);
  return {is_lower ? far : near, is_lower ? near : far, !nan_passes};
}

}  // namespace

Forest::Forest(const ForestTables& t)
    : trees_(length(t.roots)), target_count_(t.target_count), aggregate_(t.aggregate) {
  check(t);
  for (size_t i = 0; i < t.weights.size(); ++i) weights_.push_back({t.weights[i], t.targets[i]});
  std::vector<Node> branches;
  std::vector<int64_t> order;  // what lies at each place
  auto member = t.members.begin();
  for (size_t i = 0; i < t.splits.size(); ++i) {
    auto feature = static_cast<std::int32_t>(t.features[i]);
    const bool nan_passes = t.nan_passes[i] != 0;
    Interval interval = interval_of(t.tests[i], t.splits[i], nan_passes);
    if (t.tests[i] == ForestTables::member) {
      require(member != t.members.end(), "a test of membership has no list of members");
      const auto end = std::find_if(member, t.members.end(), [](double x) { return x != x; });
      sets_.push_back({feature, nan_passes, {member, end}});
      std::sort(sets_.back().members.begin(), sets_.back().members.end());
      member = end + (end != t.members.end());
      feature = ~static_cast<std::int32_t>(sets_.size() - 1), interval.passes = true;
    } else if (t.tests[i] == ForestTables::equal && nan_passes && interval.passes) {
      sets_.push_back({feature, true, {t.splits[i]}});
      feature = ~static_cast<std::int32_t>(sets_.size() - 1);
    }
    feature_count_ = std::max(feature_count_, t.features[i] + 1);
    branches.push_back({interval.low, interval.high, feature, static_cast<std::uint32_t>(order.size())});
    order.push_back(interval.passes ? t.when_false[i] : t.when_true[i]);
    order.push_back(interval.passes ? t.when_true[i] : t.when_false[i]);
  }
  order.insert(order.end(), t.roots.begin(), t.roots.end());

  std::vector<double> sums;
  int64_t first = 0;
  for (const int64_t end : t.leaf_ends) {
    for (sums.push_back(0); first < end; ++first) sums.back() += t.weights[first];
  }
  spans_.resize(order.size());
  for (const int64_t node : order) {
    const auto place = static_cast<std::uint32_t>(nodes_.size());
    nodes_.push_back(node >= 0 ? branches[node] : Node{kNan, sums[~node], 0, place});
    if (node < 0)
      spans_[place] = {static_cast<std::uint32_t>(~node ? t.leaf_ends[~node - 1] : 0),
                       static_cast<std::uint32_t>(t.leaf_ends[~node])};
  }
  feature_count_ = std::max<int64_t>(feature_count_, 1);  // A leaf reads the first.
}

void Forest::add_leaf(std::uint32_t place, double* scores) const {
  const bool adds = aggregate_ <= Aggregate::sum;
  if (adds && target_count_ == 1) return static_cast<void>(scores[0] += nodes_[place].high);
  for (std::uint32_t i = spans_[place].first; i < spans_[place].end; ++i) {
    const double weight = weights_[i].value;
    double& score = scores[weights_[i].target];
    score = adds                               ? score + weight
            : aggregate_ == Aggregate::minimum ? std::fmin(score, weight)
                                               : std::fmax(score, weight);
  }
}

template <bool HasSets, int Lanes, class T>
void Forest::walk(const T* row, int64_t first_tree, double* scores) const {
  const auto is_inside = [&](const Node& node) -> bool {
    if (HasSets && node.feature < 0) {
      const Set& set = sets_[~node.feature];
      const double x = row[set.feature];
      return x != x ? set.has_nan : std::binary_search(set.members.begin(), set.members.end(), x);
    }
    const double x = row[node.feature];
    return (node.low <= x) & (x <= node.high);
  };
  const Node* const nodes = nodes_.data();
  std::uint32_t places[Lanes];
  for (int lane = 0; lane < Lanes; ++lane)
    places[lane] = static_cast<std::uint32_t>(length(nodes_) - trees_ + first_tree + lane);
  for (std::uint32_t moved = 1, depth = 1; moved; ++depth) {
    if (depth % 1024 == 0) runtime::check_interrupt();
    moved = 0;
    for (std::uint32_t& place : places) {
      place = nodes[place].next + is_inside(nodes[place]);
      moved |= place ^ nodes[place].next;
    }
  }
  for (const std::uint32_t place : places) add_leaf(place, scores);
}

template <bool HasSets, class T>
void Forest::score(const T* x, int64_t rows, int64_t columns, double* scores) const {
  for (int64_t tree = 0; tree < trees_;) {
    const bool has_enough = tree + kLanes <= trees_;
    for (int64_t row = 0; row < rows; ++row) {
      if (has_enough) {
        walk<HasSets, kLanes>(x + row * columns, tree, scores + row * target_count_);
      } else {
        walk<HasSets, 1>(x + row * columns, tree, scores + row * target_count_);
      }
    }
    tree += has_enough ? kLanes : 1;
    if (tree % 256 == 0) runtime::check_interrupt();
  }
}

template <class T>
void Forest::predict(const T* x, int64_t rows, int64_t columns, T* out) const {
  constexpr int64_t kStepsPerTree = 8, kFewestRows = 8, kMostRows = 512, kMostScores = 8192;
  // A block of rows goes through a few trees at a time, while those are in the cache.
  const int64_t block = std::clamp<int64_t>(kMostScores / target_count_, 1, kMostRows);
  const bool adds = aggregate_ <= Aggregate::sum;
  const double divisor = aggregate_ == Aggregate::average ? static_cast<double>(trees_) : 1;
  const int64_t work = std::min(rows, kMostEntries) * (trees_ * kStepsPerTree + target_count_);
  tensor::split(tensor::pieces(rows, kFewestRows), work, [&](int64_t first, int64_t end) {
    std::vector<double> scores;
    first *= kFewestRows, end = std::min(rows, end * kFewestRows);
    for (; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      scores.assign(static_cast<size_t>(count * target_count_), adds ? 0 : kNan);
      (this->*(sets_.empty() ? &Forest::score<false, T> : &Forest::score<true, T>))(
          x + first * columns, count, columns, scores.data());
      // The extreme of no weights counts as zero.
      std::transform(scores.begin(), scores.end(), out + first * target_count_, [&](double value) {
        return static_cast<T>(adds || value == value ? value / divisor : 0);
      });
      runtime::check_interrupt();
    }
  });
}

template void Forest::predict(const float*, int64_t, int64_t, float*) const;
template void Forest::predict(const double*, int64_t, int64_t, double*) const;

}  // namespace uif::ops
