#pragma once

#include <array>
#include <cstdint>

namespace octavo::cuda {

/// How the copy engine cuts boxes of `box_rows` by `box_channels` bytes from a dense tensor. What
/// lies outside the tensor reads as 0.
struct TensorView {
  /// The positions of windows along one axis: from `first` up to `last`, which is one of them.
  struct Walk {
    int32_t size = 1;  ///< Of the tensor.
    int32_t first = 0;
    int32_t last = 0;
    int32_t stride = 1;
  };

  const void* data = nullptr;
  int32_t channels = 0;
  /// The rows of a matrix, or images if it has windows.
  int32_t count = 0;
  int32_t box_channels = 0;
  int32_t box_rows = 0;
  /// Whether a box is laid out for `describe_matrix`.
  bool swizzled = false;
  /// Whether a box's rows are windows, in the order of x, then y, then the images.
  bool windows = false;
  Walk x;
  Walk y;
};

}  // namespace octavo::cuda
