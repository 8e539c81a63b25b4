#pragma once

#include "octavo/kernels/cpu/axis_loop.h"
#include "octavo/kernels/cpu/copy.h"

namespace octavo::cpu {

/// Turns a patch of short rows into columns and back. A row of a vector or two spends its time
/// combining lanes, which columns never do.
class ShortRows {
 public:
  static bool occur_in(const AxisLoop& loop) {
    return loop.direction() == Direction::Rows && loop.length() > 1 && loop.length() <= 32;
  }

  ShortRows(Isa isa, const AxisLoop& loop)
      : length_(loop.length()),
        stride_(loop.patch_lines()),
        turn_(copy_kernel(isa, to_columns(stride_))),
        turn_back_(copy_kernel(isa, to_rows(stride_))) {}

  /// `buffer` has room for a patch.
  Lines<float> turn(const Lines<const float>& rows, float* buffer) const {
    turn_(to_columns(rows.count), reinterpret_cast<const std::byte*>(rows.data),
          reinterpret_cast<std::byte*>(buffer));
    return {buffer, rows.count, length_, stride_};
  }

  void turn_back(const float* buffer, const Lines<float>& rows) const {
    turn_back_(to_rows(rows.count), reinterpret_cast<const std::byte*>(buffer),
               reinterpret_cast<std::byte*>(rows.data));
  }

 private:
  static constexpr int64_t kFloat = sizeof(float);

  CopyBlock to_columns(int64_t count) const {
    return {{}, {length_, kFloat, stride_ * kFloat}, {count, length_ * kFloat, kFloat}, kFloat};
  }
  CopyBlock to_rows(int64_t count) const {
    return {{}, {count, kFloat, length_ * kFloat}, {length_, stride_ * kFloat, kFloat}, kFloat};
  }

  int64_t length_;
  int64_t stride_;
  CopyKernel turn_;
  CopyKernel turn_back_;
};

}  // namespace octavo::cpu
