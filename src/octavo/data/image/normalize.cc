#include "octavo/data/image/normalize.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/tensor/elements.h"

namespace octavo::data {
namespace {

constexpr int64_t kLevels = 256;

}  // namespace

Normalizer::Normalizer(Settings settings) : settings_(std::move(settings)) {
  std::vector<double> exact;
  for (size_t channel = 0; channel < settings_.mean.size(); ++channel) {
    for (int level = 0; level < kLevels; ++level) {
      exact.push_back((level - settings_.mean[channel]) / settings_.std[channel]);
    }
  }
  table_ = cast(Tensor::of({std::ssize(settings_.mean), kLevels}, exact), settings_.dtype);

  const std::vector<double> held = to_vector<double>(table_);
  const auto is_finite = [](double value) { return std::isfinite(value); };
  if (is_float(settings_.dtype) ? !std::ranges::all_of(held, is_finite) : held != exact) {
    const auto [low, high] = std::ranges::minmax(exact);
    fail(
        "the preprocessing gives numbers from {:.4g} to {:.4g}, which {} cannot hold; for a model "
        "that takes plain pixels, use --preprocess raw with --fit",
        low, high, to_string(settings_.dtype));
  }
}

template <class Word>
void Normalizer::write(const Image& image, Size size, int64_t top, int64_t left,
                       Tensor& result) const {
  const int64_t channels = image.channels();
  const int64_t pixels = size.height * size.width;
  const int64_t step = settings_.channels_first ? 1 : channels;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const Word* table = reinterpret_cast<const Word*>(table_.data()) + (channel * kLevels);
    Word* plane = reinterpret_cast<Word*>(result.data()) +
                  (channel * (settings_.channels_first ? pixels : 1));
    if (image.size() != size) {
      const Word fill = table[std::lround(std::clamp(settings_.fill[channel], 0.0, 255.0))];
      for (int64_t i = 0; i < pixels; ++i) plane[i * step] = fill;
    }
    for (int64_t y = 0; y < image.height(); ++y) {
      const uint8_t* from = image.row(y) + (settings_.bgr ? channels - 1 - channel : channel);
      Word* to = plane + ((((top + y) * size.width) + left) * step);
      for (int64_t x = 0, width = image.width(); x < width; ++x) {
        to[x * step] = table[from[x * channels]];
      }
    }
  }
}

Tensor Normalizer::operator()(const Image& image, Size size, int64_t top, int64_t left) const {
  const int64_t channels = table_.shape()[0];
  if (image.channels() != channels) internal_error("an image has the wrong number of channels");
  Tensor result(settings_.dtype, settings_.channels_first
                                     ? Shape{channels, size.height, size.width}
                                     : Shape{size.height, size.width, channels});
  switch (size_of(settings_.dtype)) {
    case 1: write<uint8_t>(image, size, top, left, result); break;
    case 2: write<uint16_t>(image, size, top, left, result); break;
    case 4: write<uint32_t>(image, size, top, left, result); break;
    default: write<uint64_t>(image, size, top, left, result); break;
  }
  return result;
}

}  // namespace octavo::data
