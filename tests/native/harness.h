// A case is made from a seed, works out its own answer once, and is then run on each variant.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "array.h"

namespace uif::testing {

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Case {
 public:
  virtual ~Case() = default;
  virtual std::string describe() const = 0;
  // Runs on the current variant and throws Failure for a wrong result. Returns the result's bytes.
  virtual std::vector<std::byte> run() = 0;
  // After run(): the path that it took, if there is a choice.
  virtual std::string path() const { return ""; }
};

struct Suite {
  const char* name;
  int cases;
  std::unique_ptr<Case> (*make)(Random& random, int index);
};

std::vector<Suite> matmul_suites();
std::vector<Suite> low_bit_suites();
std::vector<Suite> layer_suites();
std::vector<Suite> chain_suites();
std::vector<Suite> batch_suites();
std::vector<Suite> copy_suites();
std::vector<Suite> tensor_suites();
std::vector<Suite> thread_suites();

// Throws Failure unless every element is within its tolerance, NaN and infinity are exactly where they are
// expected, and the gaps between elements are untouched.
void expect_close(const Array& result, const std::vector<double>& expected,
                  const std::vector<double>& tolerance);

// Widens the tolerance by one rounding to the result's type, and saturates what 8 bits cannot hold.
void allow_for_storage(const ops::View& result, double& expected, double& tolerance);

}  // namespace uif::testing
