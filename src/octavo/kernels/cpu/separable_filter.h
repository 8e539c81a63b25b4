#pragma once

#include <optional>
#include <vector>

#include "octavo/kernels/cpu/blend.h"
#include "octavo/kernels/cpu/codec.h"
#include "octavo/kernels/cpu/tasks.h"

namespace octavo::cpu {

/// What each index along one axis of the output takes from that axis of the input.
struct AxisTaps {
  std::vector<Tap> taps;
  std::vector<TapRun> runs;  ///< One for each output.

  static AxisTaps identity(int64_t size);
  /// Adds an output, whose taps' offsets are indices along the axis. It shares the list of the
  /// output before if the two differ only by a shift, as a sliding window's do.
  void add(std::vector<Tap> output);

  int64_t outputs() const { return std::ssize(runs); }
  Tap tap(const TapRun& run, int64_t index) const {
    return {run.origin + taps[run.first + index].offset, taps[run.first + index].weight};
  }
};

/// Pooling and resampling: a weighted sum or a maximum that is taken one axis at a time.
///
/// The last filtered axis runs along a row, and the axes after it are channels. For each row of the
/// output, the rows that it draws on are combined into a buffer, and then that buffer's pixels are.
class SeparableFilter {
 public:
  /// `axes` are for the leading axes of `shape`, the input's. A maximum converts nothing, so its
  /// codecs only tell the type.
  SeparableFilter(Isa isa, const Shape& shape, std::vector<AxisTaps> axes, bool maximum,
                  const Codec& input, const Codec& output);

  size_t scratch_bytes(int threads) const { return scratch_.bytes(threads); }
  void run(const std::byte* from, std::byte* to, std::byte* scratch, ThreadPool& pool) const;

 private:
  std::span<const Tap> taps_of_row(int64_t row, Tap* taps) const;
  void write_row(const std::byte* combined, std::byte* to, int64_t row, float* staged) const;

  std::vector<AxisTaps> axes_;  ///< With offsets in elements.
  Codec input_;
  Codec output_;
  bool maximum_;
  BlendKernels kernels_;
  std::optional<Shuffles> shuffles_;  ///< In place of the last axis's taps.
  int64_t rows_ = 1;
  int64_t channels_ = 1;
  int64_t input_row_ = 0;  ///< In elements.
  int64_t output_row_ = 0;
  double row_cost_ = 0;
  WorkerScratch scratch_;
  WorkerScratch::Array<Tap> row_taps_;
  WorkerScratch::Array<std::byte> combined_;
  WorkerScratch::Array<float> staged_;
};

}  // namespace octavo::cpu
