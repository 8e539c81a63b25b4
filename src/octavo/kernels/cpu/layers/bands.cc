#include "octavo/kernels/cpu/layers/bands.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "octavo/base/integer.h"
#include "octavo/kernels/cpu/layers/tiles.h"
#include "octavo/tensor/memory.h"

namespace octavo::cpu {
namespace {

Spatial<int64_t> pitches_of(const Spatial<int64_t>& sizes, int64_t pixel_bytes) {
  // Counted this way so that absurd padding is an error and not an overflow.
  const int64_t plane = element_count(std::array{sizes[kHeight], sizes[kWidth], pixel_bytes});
  return {plane, sizes[kWidth] * pixel_bytes, pixel_bytes};
}

}  // namespace

Bands::Bands(const Spatial<WindowAxis>& window, const Geometry& geometry, const Options& options)
    : window_(window),
      geometry_(geometry),
      column_multiple_(options.column_multiple),
      planes_(geometry.batch * geometry.output[kDepth]),
      input_pitches_(pitches_of(geometry.input, options.pixel_bytes)),
      copies_(options.always_copy) {
  cut(options);
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t end = window[axis].span(geometry.output[axis]) - geometry.padding[axis];
    copies_ = copies_ || geometry.padding[axis] > 0 || end > geometry.input[axis];
  }
  const int64_t lines = ceil_div(geometry.output[kHeight], cuts_[kHeight]);
  const int64_t columns =
      round_up(ceil_div(geometry.output[kWidth], cuts_[kWidth]), column_multiple_);
  const Spatial<int64_t> copied = {1, window[kHeight].span(lines), window[kWidth].span(columns)};
  pitches_ = copies_ ? pitches_of(copied, options.pixel_bytes) : input_pitches_;
}

void Bands::cut(const Options& options) {
  const int64_t height = geometry_.output[kHeight];
  const int64_t width = geometry_.output[kWidth];
  const auto multiple_beside = [&](int64_t other_cuts) {
    return options.count_multiple / std::gcd(options.count_multiple, other_cuts);
  };
  // Windows that are taller than their stride share input lines, which a band should make use of.
  const int64_t least_lines = window_[kHeight].size > window_[kHeight].stride ? 2 : 1;
  if (height > 1 && width <= 4 * options.max_pixels) {
    const int64_t lines = std::max(options.max_pixels / width, least_lines);
    cuts_[kHeight] = std::min(height, round_up(ceil_div(height, lines), multiple_beside(planes_)));
  } else {
    cuts_[kHeight] = height;
    const int64_t cuts =
        round_up(ceil_div(width, options.max_pixels), multiple_beside(planes_ * height));
    cuts_[kWidth] = std::min(width / column_multiple_, cuts);
  }
}

Bands::Band Bands::at(int64_t index) const {
  Band band;
  for (const int axis : {kWidth, kHeight}) {
    const int64_t unit = axis == kWidth ? column_multiple_ : 1;
    const int64_t units = geometry_.output[axis] / unit;
    const int64_t cut = index % cuts_[axis];
    band.first[axis] = units * cut / cuts_[axis] * unit;
    band.size[axis] = (units * (cut + 1) / cuts_[axis] * unit) - band.first[axis];
    index /= cuts_[axis];
  }
  band.image = index / geometry_.output[kDepth];
  band.first[kDepth] = index % geometry_.output[kDepth];
  band.size[kDepth] = 1;
  band.first_pixel =
      (((index * geometry_.output[kHeight]) + band.first[kHeight]) * geometry_.output[kWidth]) +
      band.first[kWidth];
  return band;
}

size_t Bands::buffer_bytes() const {
  if (!copies_) return 0;
  const int64_t copied = element_count(std::array{window_[kDepth].span(1), pitches_[kDepth]});
  return round_up(copied + (kWidestTile * int64_t{sizeof(float)}), kAlignment);
}

int64_t Bands::tap_offset(int64_t tap) const {
  int64_t offset = 0;
  for (const int axis : {kWidth, kHeight, kDepth}) {
    offset += tap % window_[axis].size * window_[axis].dilation * pitches_[axis];
    tap /= window_[axis].size;
  }
  return offset;
}

const std::byte* Bands::fetch(const Band& band, const std::byte* input, std::byte padding,
                              std::byte* buffer) const {
  // For each axis: the input position under the band's start, the length of its span, and the part
  // of that span that lies inside the input.
  Spatial<int64_t> start{};
  Spatial<int64_t> span{};
  Spatial<int64_t> begin{};
  Spatial<int64_t> end{};
  int64_t origin = band.image * geometry_.input[kDepth] * input_pitches_[kDepth];
  for (int axis = 0; axis < 3; ++axis) {
    start[axis] = (band.first[axis] * window_[axis].stride) - geometry_.padding[axis];
    span[axis] = window_[axis].span(band.size[axis]);
    begin[axis] = std::clamp<int64_t>(-start[axis], 0, span[axis]);
    end[axis] = std::clamp(geometry_.input[axis] - start[axis], begin[axis], span[axis]);
    origin += start[axis] * input_pitches_[axis];
  }
  if (!copies_) return input + origin;

  const int64_t before = begin[kWidth] * pitches_[kWidth];
  const int64_t inside = (end[kWidth] - begin[kWidth]) * pitches_[kWidth];
  std::byte* unfilled = buffer;  // Each gap between two copied lines is padded in one go.
  for (int64_t z = begin[kDepth]; z < end[kDepth] && inside > 0; ++z) {
    for (int64_t y = begin[kHeight]; y < end[kHeight]; ++y) {
      std::byte* to = buffer + (z * pitches_[kDepth]) + (y * pitches_[kHeight]) + before;
      std::fill(unfilled, to, padding);
      const int64_t from =
          origin + (z * input_pitches_[kDepth]) + (y * input_pitches_[kHeight]) + before;
      std::memcpy(to, input + from, inside);
      unfilled = to + inside;
    }
  }
  std::fill(unfilled,
            buffer + ((span[kDepth] - 1) * pitches_[kDepth]) + (span[kHeight] * pitches_[kHeight]),
            padding);
  return buffer;
}

}  // namespace octavo::cpu
