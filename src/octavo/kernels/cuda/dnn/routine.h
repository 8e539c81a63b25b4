// What the back end asks of cuDNN and cuBLASLt. The module's two functions are `convolutions` and
// `products`, each a `Finder`.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "octavo/device/gpu.h"

namespace octavo::cuda::dnn {

/// What is done to the sums before they are stored. Bias and residual have the output's type.
struct Fusion {
  bool bias = false;
  bool residual = false;
  bool relu = false;  ///< It may turn NaN into 0.

  auto operator<=>(const Fusion&) const = default;
};

struct Axis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;  ///< On each side.

  auto operator<=>(const Axis&) const = default;
};

/// Between channels-last tensors. Weights are ordered by output channel, tap and input channel.
struct Convolution {
  static constexpr auto kFinder = "convolutions";
  bool half = false;  ///< Whether all tensors are float16. Sums are always float32.
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t inputs = 1;
  int64_t outputs = 1;
  std::array<Axis, 3> axes;
  Fusion fusion;

  auto operator<=>(const Convolution&) const = default;
};

/// `count` products of dense, row-major matrices: the input times the weights.
struct Product {
  static constexpr auto kFinder = "products";
  bool half = false;  ///< Whether both operands are float16. Sums are always float32.
  bool half_output = false;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  bool weights_transposed = false;
  int64_t count = 1;
  /// From one product's matrices to the next's, in elements.
  int64_t input_stride = 0;
  int64_t weight_stride = 0;
  int64_t output_stride = 0;
  uint32_t alignment = 16;  ///< Of the matrices' addresses, in bytes.
  Fusion fusion;

  auto operator<=>(const Product&) const = default;
};

/// Aligned to 16 bytes, unless a Product says otherwise. The workspace is aligned to 256.
struct Addresses {
  const std::byte* input = nullptr;
  const std::byte* weights = nullptr;
  const std::byte* bias = nullptr;
  const std::byte* residual = nullptr;
  std::byte* output = nullptr;
  std::byte* workspace = nullptr;
};

/// One of a library's kernels, ready to run. It is precompiled, gives the same bytes each time, and
/// keeps the full precision of its operands.
struct Routine {
  std::string name;
  size_t workspace_bytes = 0;
  /// Any threads may call it at once, each with its own stream, which may be recording.
  std::function<void(Stream&, const Addresses&)> run;
};

/// Gives up to `most` routines, the best first by the library's estimate; none if it has none.
template <class Problem>
using Finder = void (*)(const Problem& problem, int most, std::vector<Routine>& found);

}  // namespace octavo::cuda::dnn
