#pragma once

#include <span>

#include "octavo/kernels/cpu/codec.h"
#include "octavo/kernels/cpu/tasks.h"
#include "octavo/tensor.h"

namespace octavo::cpu {

/// The lines of a tensor along one axis, numbered as the other axes are laid out.
class AxisLoop {
 public:
  /// What a patch aims for, and so the most lines that one has.
  static constexpr int64_t kPatchElements = 2048;

  /// The axes from `first` to `last`, inclusive, count as one.
  AxisLoop(std::span<const int64_t> shape, size_t first, size_t last)
      : outer_(element_count(shape.first(first))),
        length_(element_count(shape.subspan(first, last + 1 - first))),
        inner_(element_count(shape.subspan(last + 1))) {
    constexpr int64_t kVector = 16;
    const int64_t lines = std::max<int64_t>(1, kPatchElements / std::max<int64_t>(1, length_));
    patch_lines_ = inner_ == 1 && lines < kVector ? lines : round_up(lines, kVector);
    if (inner_ > 1) patch_lines_ = std::min(patch_lines_, inner_);
  }
  AxisLoop(std::span<const int64_t> shape, size_t axis) : AxisLoop(shape, axis, axis) {}

  int64_t lines() const { return outer_ * inner_; }
  int64_t length() const { return length_; }
  /// From one element of a line to its next.
  int64_t stride() const { return inner_; }
  Direction direction() const { return inner_ == 1 ? Direction::Rows : Direction::Columns; }
  /// The most lines in a patch.
  int64_t patch_lines() const { return patch_lines_; }
  int64_t patch_size() const { return patch_lines_ * length_; }

  /// Where a line starts in a tensor whose lines are `length` long.
  int64_t offset(int64_t line, int64_t length) const {
    return (line / inner_ * length * inner_) + (line % inner_);
  }

  /// Calls `work(line, worker)` for each line.
  template <class Work>
  void for_each_line(ThreadPool& pool, double element_cost, const Work& work) const {
    for_each_range(pool, lines(), line_cost(element_cost),
                   [&](int64_t begin, int64_t end, int worker) {
                     for (int64_t line = begin; line < end; ++line) work(line, worker);
                   });
  }

  /// Calls `work(patch, first line, worker)` on patches that fit in the first-level cache, as far
  /// as their length allows.
  template <class Work>
  void for_each_patch(ThreadPool& pool, double element_cost, const Work& work) const {
    const bool rows = inner_ == 1;
    const int64_t run = rows ? outer_ : inner_;  // Lines that a patch may take together.
    const int64_t patches = ceil_div(run, patch_lines_);
    const double cost = line_cost(element_cost) * static_cast<double>(std::min(run, patch_lines_));
    for_each_range(
        pool, patches * (rows ? 1 : outer_), cost, [&](int64_t begin, int64_t end, int worker) {
          for (int64_t index = begin; index < end; ++index) {
            const int64_t first = index % patches * patch_lines_;
            const int64_t line = (index / patches * run) + first;
            const int64_t count = std::min(patch_lines_, run - first);
            work(Patch{direction(), offset(line, length_), count, length_, rows ? length_ : inner_},
                 line, worker);
          }
        });
  }

 private:
  double line_cost(double element_cost) const {
    return (element_cost * static_cast<double>(length_)) + (inner_ == 1 ? 4 * kScalarCost : 0);
  }

  int64_t outer_;
  int64_t length_;
  int64_t inner_;
  int64_t patch_lines_ = 1;
};

}  // namespace octavo::cpu
