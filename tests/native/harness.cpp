#include "harness.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "numbers.h"

namespace uif::testing {

void expect_close(const Array& result, const std::vector<double>& expected,
                  const std::vector<double>& tolerance) {
  const std::vector<double> values = result.values();
  std::size_t wrong = 0, first = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const bool right = std::isnan(expected[i])   ? std::isnan(values[i])
                       : std::isinf(expected[i]) ? values[i] == expected[i]
                                                 : std::fabs(values[i] - expected[i]) <= tolerance[i];
    if (!right && wrong++ == 0) first = i;
  }
  if (wrong) {
    char text[256];
    std::snprintf(text, sizeof text, "%zu of %zu elements are wrong; %s is %.17g, not %.17g within %.3g",
                  wrong, values.size(),
                  describe(unravel(static_cast<int64_t>(first), result.view.shape)).c_str(), values[first],
                  expected[first], tolerance[first]);
    throw Failure(text);
  }
  if (!result.gaps_are_untouched()) throw Failure("a byte between the result's elements was written");
}

void allow_for_storage(const ops::View& result, double& expected, double& tolerance) {
  if (is_8bit(result.type)) {
    const double scale = result.quantization.scale;
    const double lowest = (lowest_8bit(result.type) - result.quantization.zero_point) * scale;
    expected = std::clamp(expected, lowest, lowest + 255 * scale);
    tolerance += 0.5001 * scale;  // the division by the scale is itself rounded
  } else if (std::isfinite(expected)) {
    tolerance += (std::fabs(expected) + tolerance) * rounding_error(result.type);
    if (result.type == DType::f16) tolerance += 0x1p-25;  // subnormals
  }
}

}  // namespace uif::testing
