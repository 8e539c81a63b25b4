#pragma once

#include "octavo/kernels/cuda/aggregate/operands.cuh"
#include "octavo/kernels/cuda/aggregate/window.h"

namespace octavo::cuda {

/// The window of one thread's pack of outputs.
template <int kWidth>
class Neighbourhood {
 public:
  __device__ __forceinline__ Neighbourhood(const Windows& windows, int pack) : windows_(windows) {
    const auto [pixel, channel] = windows.pixel_packs.divide(pack);
    const auto [line, column] = windows.columns.output.divide(pixel);
    const auto [plane, row] = windows.rows.output.divide(line);
    const auto [sample, layer] = windows.depth.output.divide(plane);
    pack_ = channel;
    sample_ = sample;
    front_ = windows.depth.start(layer);
    top_ = windows.rows.start(row);
    left_ = windows.columns.start(column);
  }

  /// Among the packs of a pixel.
  __device__ int pack() const { return pack_; }

  /// Calls `visit(pack, present, index in the window)` for each tap in the input, and for some
  /// others. They are read in squares, so that the commonest windows wait for memory once.
  template <class Input, class Visit>
  __device__ __forceinline__ void for_each_tap(const Input& input, const Visit& visit) const {
    const WindowAxis& depth = windows_.depth;
#pragma unroll 1
    for (int layer = 0; layer < depth.size; ++layer) {
      if (!depth.contains(front_ + (layer * depth.dilation))) continue;
#pragma unroll 1
      for (int row = 0; row < windows_.rows.size; row += kSide) {
#pragma unroll 1
        for (int column = 0; column < windows_.columns.size; column += kSide) {
          visit_square(input, layer, row, column, visit);
        }
      }
    }
  }

  /// The taps in the input or its padding.
  __device__ float padded_taps() const {
    const auto along = [](const WindowAxis& axis, int start) {
      const int room = axis.input + axis.pad_after - start;
      return static_cast<float>(
          min(axis.size, axis.dilation == 1 ? room : (room + axis.dilation - 1) / axis.dilation));
    };
    return along(windows_.depth, front_) * along(windows_.rows, top_) *
           along(windows_.columns, left_);
  }

 private:
  static constexpr int kSide = 3;

  template <class Input, class Visit>
  __device__ __forceinline__ void visit_square(const Input& input, int layer, int row, int column,
                                               const Visit& visit) const {
    const WindowAxis& rows = windows_.rows;
    const WindowAxis& columns = windows_.columns;
    const int plane = (sample_ * windows_.depth.input) + front_ + (layer * windows_.depth.dilation);
    const int top = top_ + (row * rows.dilation);
    const int left = left_ + (column * columns.dilation);
    const Index pixel_packs = windows_.pixel_packs.value();
    const Index row_packs = pixel_packs * columns.input;
    const Index corner = (((plane * rows.input) + top) * row_packs) + (left * pixel_packs);
    const Index down = rows.dilation * row_packs;
    const Index across = columns.dilation * pixel_packs;
    const auto locate = [&](int k) {
      const int i = k / kSide;
      const int j = k % kSide;
      const bool in_rows = row + i < rows.size && rows.contains(top + (i * rows.dilation));
      const bool in_columns =
          column + j < columns.size && columns.contains(left + (j * columns.dilation));
      return Place{corner + (i * down) + (j * across), in_rows && in_columns};
    };
    const auto packs = gather<kWidth, kSide * kSide>(input, pack_, locate);
    const int first = (((layer * rows.size) + row) * columns.size) + column;
#pragma unroll
    for (int k = 0; k < kSide * kSide; ++k) {
      visit(packs[k], locate(k).present, first + (k / kSide * columns.size) + (k % kSide));
    }
  }

  const Windows& windows_;
  int pack_;
  int sample_;
  int front_;
  int top_;
  int left_;
};

}  // namespace octavo::cuda
