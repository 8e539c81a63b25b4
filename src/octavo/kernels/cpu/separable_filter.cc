#include "octavo/kernels/cpu/separable_filter.h"

#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

int64_t most_taps(const AxisTaps& axis) {
  int64_t most = 1;
  for (int64_t i = 0; i < axis.outputs(); ++i) {
    most = std::max(most, axis.starts[i + 1] - axis.starts[i]);
  }
  return most;
}

Blend blend_of(bool maximum, bool bytes) {
  if (maximum) return bytes ? Blend::MaxBytes : Blend::MaxFloats;
  return bytes ? Blend::SumBytes : Blend::SumFloats;
}

}  // namespace

AxisTaps AxisTaps::identity(int64_t size) {
  AxisTaps axis;
  for (int64_t i = 0; i < size; ++i) {
    axis.taps.push_back({i, 1});
    axis.end_output();
  }
  return axis;
}

SeparableFilter::SeparableFilter(Isa isa, const Shape& shape, std::vector<AxisTaps> axes,
                                 bool maximum, const Codec& input, const Codec& output)
    : axes_(std::move(axes)),
      input_(input),
      output_(output),
      maximum_(maximum),
      kernels_(blend_kernels(isa, blend_of(maximum, input.quantized()))) {
  const Shape strides = strides_of(shape);
  const size_t last = axes_.size() - 1;
  int64_t row_taps = 1;
  for (size_t axis = 0; axis <= last; ++axis) {
    for (Tap& tap : axes_[axis].taps) tap.offset *= strides[axis];
    if (axis == last) break;
    rows_ *= axes_[axis].outputs();
    row_taps *= most_taps(axes_[axis]);
  }
  channels_ = strides[last];
  input_row_ = shape[last] * channels_;
  output_row_ = axes_[last].outputs() * channels_;
  const int64_t reads = (row_taps * input_row_) + (std::ssize(axes_[last].taps) * channels_);
  row_cost_ = static_cast<double>(reads) * (maximum && input.quantized() ? kByteCost : kVectorCost);
  row_cost_ += static_cast<double>(axes_[last].taps.size()) * kScalarCost / 2;
  row_taps_ = scratch_.add<Tap>(row_taps);
  combined_ = scratch_.add<std::byte>((input_row_ * 4) + static_cast<int64_t>(kAlignment));
  staged_ = scratch_.add<float>(output.quantized() && !maximum ? output_row_ : 0);
}

std::span<const Tap> SeparableFilter::taps_of_row(int64_t row, Tap* taps) const {
  taps[0] = {0, input_.affine().scale};
  int64_t count = 1;
  for (auto axis = axes_.rbegin() + 1; axis != axes_.rend(); ++axis) {
    const int64_t index = row % axis->outputs();
    row /= axis->outputs();
    const int64_t width = axis->starts[index + 1] - axis->starts[index];
    // Each tap so far becomes `width` of them. The originals are overwritten last.
    for (int64_t k = width - 1; k >= 0; --k) {
      const Tap& tap = axis->taps[axis->starts[index] + k];
      for (int64_t i = 0; i < count; ++i) {
        taps[(k * count) + i] = {taps[i].offset + tap.offset, taps[i].weight * tap.weight};
      }
    }
    count *= width;
  }
  return {taps, static_cast<size_t>(count)};
}

void SeparableFilter::run(const std::byte* from, std::byte* to, std::byte* scratch,
                          ThreadPool& pool) const {
  const AxisTaps& pixels = axes_.back();
  for_each_range(pool, rows_, row_cost_, [&](int64_t begin, int64_t end, int worker) {
    std::byte* combined = scratch_.get(combined_, scratch, worker);
    float* staged = scratch_.get(staged_, scratch, worker);
    // What is read beyond the row is discarded, but must not be a number that is slow to work on.
    std::fill_n(combined + (input_row_ * 4), kAlignment, std::byte{0});
    for (int64_t row = begin; row < end; ++row) {
      kernels_.rows(from, taps_of_row(row, scratch_.get(row_taps_, scratch, worker)),
                    input_.zero_point(), input_row_, combined);
      const Patch patch = Patch::run(row * output_row_, output_row_);
      std::byte* target = maximum_
                              ? to + (patch.offset * output_.element_size())
                              : reinterpret_cast<std::byte*>(output_.stage(to, patch, staged).data);
      kernels_.pixels(combined, pixels.taps.data(), pixels.starts, channels_, target);
      if (!maximum_) output_.commit(staged, to, patch);
    }
  });
}

}  // namespace octavo::cpu
