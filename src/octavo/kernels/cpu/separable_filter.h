#pragma once

#include <vector>

#include "octavo/kernels/cpu/blend.h"
#include "octavo/kernels/cpu/codec.h"
#include "octavo/kernels/cpu/tasks.h"

namespace octavo::cpu {

/// What each index along one axis of the output takes from that axis of the input.
struct AxisTaps {
  std::vector<Tap> taps;              ///< Their offsets are indices along the axis.
  std::vector<int64_t> starts = {0};  ///< Output i has the taps from starts[i] to starts[i + 1].

  static AxisTaps identity(int64_t size);
  /// Gives the next output the taps that were added since the last.
  void end_output() { starts.push_back(std::ssize(taps)); }
  int64_t outputs() const { return std::ssize(starts) - 1; }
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

  std::vector<AxisTaps> axes_;  ///< With offsets in elements.
  Codec input_;
  Codec output_;
  bool maximum_;
  BlendKernels kernels_;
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
