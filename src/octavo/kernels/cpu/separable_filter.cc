#include "octavo/kernels/cpu/separable_filter.h"

#include <utility>

#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

int64_t most_taps(const AxisTaps& axis) {
  int64_t most = 1;
  for (const TapRun& run : axis.runs) most = std::max(most, run.count);
  return most;
}

/// Adds as few shuffles as bring each lane its tap. A lane with a weight of 0 wants none.
void add_shuffles(Shuffles& shuffles, std::vector<Tap>& wanted) {
  const auto first_wanted = [](const Tap& tap) { return tap.weight == 0 ? INT64_MAX : tap.offset; };
  for (;;) {
    const int64_t offset = first_wanted(std::ranges::min(wanted, {}, first_wanted));
    if (offset == INT64_MAX) return;
    shuffles.offsets.push_back(offset);
    for (Tap& tap : wanted) {
      const bool within = first_wanted(tap) - offset < std::ssize(wanted);
      shuffles.indices.push_back(within ? static_cast<int32_t>(tap.offset - offset) : 0);
      shuffles.weights.push_back(within ? std::exchange(tap.weight, 0) : 0);
    }
  }
}

Shuffles as_shuffles(const AxisTaps& pixels, int64_t channels, int lanes) {
  Shuffles shuffles;
  const int64_t width = most_taps(pixels);
  const int64_t count = pixels.outputs() * channels;
  for (int64_t first = 0; first < count; first += lanes) {
    for (int64_t k = 0; k < width; ++k) {
      std::vector<Tap> wanted(lanes);
      for (int64_t i = first; i < std::min(first + lanes, count); ++i) {
        const TapRun& run = pixels.runs[i / channels];
        if (k >= run.count) continue;
        wanted[i - first] = pixels.tap(run, k);
        wanted[i - first].offset += i % channels;
      }
      add_shuffles(shuffles, wanted);
    }
    shuffles.starts.push_back(std::ssize(shuffles.offsets));
  }
  return shuffles;
}

Blend blend_of(bool maximum, bool bytes) {
  if (maximum) return bytes ? Blend::MaxBytes : Blend::MaxFloats;
  return bytes ? Blend::SumBytes : Blend::SumFloats;
}

}  // namespace

AxisTaps AxisTaps::identity(int64_t size) {
  AxisTaps axis;
  for (int64_t i = 0; i < size; ++i) axis.add({{i, 1}});
  return axis;
}

void AxisTaps::add(std::vector<Tap> output) {
  const int64_t origin = output.empty() ? 0 : output.front().offset;
  for (Tap& tap : output) tap.offset -= origin;
  const int64_t count = std::ssize(output);
  if (count > std::ssize(taps) || !std::equal(output.begin(), output.end(), taps.end() - count)) {
    taps.insert(taps.end(), output.begin(), output.end());
  }
  runs.push_back({origin, std::ssize(taps) - count, count});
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
    for (TapRun& run : axes_[axis].runs) run.origin *= strides[axis];
    if (axis == last) break;
    rows_ *= axes_[axis].outputs();
    row_taps *= most_taps(axes_[axis]);
  }
  channels_ = strides[last];
  input_row_ = shape[last] * channels_;
  output_row_ = axes_[last].outputs() * channels_;
  const int64_t width = most_taps(axes_[last]);
  const int64_t reads = (row_taps * input_row_) + (width * output_row_);
  row_cost_ = static_cast<double>(reads) * (maximum && input.quantized() ? kByteCost : kVectorCost);
  row_cost_ += static_cast<double>(width * axes_[last].outputs()) * kScalarCost / 2;
  constexpr int64_t kWidestShuffled = 16;  // Beyond this, the table would dwarf the tensors.
  if (!maximum && channels_ < kernels_.lanes && width <= kWidestShuffled) {
    shuffles_ = as_shuffles(axes_[last], channels_, kernels_.lanes);
  }
  row_taps_ = scratch_.add<Tap>(row_taps);
  combined_ = scratch_.add<std::byte>((input_row_ * 4) + static_cast<int64_t>(kAlignment));
  staged_ = scratch_.add<float>(output.quantized() && !maximum ? output_row_ : 0);
}

std::span<const Tap> SeparableFilter::taps_of_row(int64_t row, Tap* taps) const {
  taps[0] = {0, input_.affine().scale};
  int64_t count = 1;
  for (auto axis = axes_.rbegin() + 1; axis != axes_.rend(); ++axis) {
    const TapRun& run = axis->runs[row % axis->outputs()];
    row /= axis->outputs();
    // Each tap so far becomes several. The originals are overwritten last.
    for (int64_t k = run.count - 1; k >= 0; --k) {
      const Tap tap = axis->tap(run, k);
      for (int64_t i = 0; i < count; ++i) {
        taps[(k * count) + i] = {taps[i].offset + tap.offset, taps[i].weight * tap.weight};
      }
    }
    count *= run.count;
  }
  return {taps, static_cast<size_t>(count)};
}

void SeparableFilter::write_row(const std::byte* combined, std::byte* to, int64_t row,
                                float* staged) const {
  const auto combine_pixels = [&](std::byte* target) {
    kernels_.pixels(combined, axes_.back().taps.data(), axes_.back().runs, channels_, target);
  };
  const Patch patch = Patch::run(row * output_row_, output_row_);
  if (maximum_) return combine_pixels(to + (patch.offset * output_.element_size()));
  float* sums = output_.stage(to, patch, staged).data;
  if (shuffles_) {
    kernels_.shuffle(reinterpret_cast<const float*>(combined), *shuffles_, output_row_, sums);
  } else {
    combine_pixels(reinterpret_cast<std::byte*>(sums));
  }
  output_.commit(staged, to, patch);
}

void SeparableFilter::run(const std::byte* from, std::byte* to, std::byte* scratch,
                          ThreadPool& pool) const {
  for_each_range(pool, rows_, row_cost_, [&](int64_t begin, int64_t end, int worker) {
    std::byte* combined = scratch_.get(combined_, scratch, worker);
    // What is read beyond the row is discarded, but must not be a number that is slow to work on.
    std::fill_n(combined + (input_row_ * 4), kAlignment, std::byte{0});
    for (int64_t row = begin; row < end; ++row) {
      kernels_.rows(from, taps_of_row(row, scratch_.get(row_taps_, scratch, worker)),
                    input_.zero_point(), input_row_, combined);
      write_row(combined, to, row, scratch_.get(staged_, scratch, worker));
    }
  });
}

}  // namespace octavo::cpu
