// Making and comparing tensors in tests.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "octavo/tensor/elements.h"
#include "support/errors.h"

namespace octavo::testing {

using Random = std::mt19937;

/// An integer from `low` to `high`, inclusive.
inline int64_t pick(Random& random, int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(random);
}

/// Uniform values from `low` to `high`; for integer types, both inclusive.
inline Tensor random_tensor(Random& random, const Shape& shape, DType dtype = DType::Float32,
                            double low = -1, double high = 1) {
  Tensor tensor(DType::Float64, shape);
  std::uniform_real_distribution<double> uniform(low, is_float(dtype) ? high : high + 1);
  for (double& value : tensor.values<double>()) {
    value = is_float(dtype) ? uniform(random) : std::floor(uniform(random));
  }
  return cast(tensor, dtype);
}

/// Same type and shape, and each element within `absolute + relative * |expected|`. NaN equals NaN.
inline ::testing::AssertionResult all_close(const Tensor& actual, const Tensor& expected,
                                            double absolute = 1e-5, double relative = 1e-4) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure()
           << "expected " << to_string(expected.dtype()) << to_string(expected.shape())
           << ", found " << to_string(actual.dtype()) << to_string(actual.shape());
  }
  const std::vector<double> found = to_vector<double>(actual);
  const std::vector<double> wanted = to_vector<double>(expected);
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] == wanted[i] || (std::isnan(found[i]) && std::isnan(wanted[i]))) continue;
    if (std::isfinite(wanted[i]) &&
        std::abs(found[i] - wanted[i]) <= absolute + (relative * std::abs(wanted[i]))) {
      continue;
    }
    return ::testing::AssertionFailure() << "element " << i << " of " << to_string(actual.shape())
                                         << ": expected " << wanted[i] << ", found " << found[i];
  }
  return ::testing::AssertionSuccess();
}

}  // namespace octavo::testing
