#include "octavo/data/image/image.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "octavo/base/error.h"
#include "octavo/tensor/memory.h"

namespace octavo::data {
namespace {

constexpr int64_t kMaxPixels = 200'000'000;

/// For the EXIF orientations 2 to 8.
constexpr std::array<Walk, 7> kWalks = {{
    {false, false, true},
    {false, true, true},
    {false, true, false},
    {true, false, false},
    {true, true, false},
    {true, true, true},
    {true, false, true},
}};

template <int kChannels>
void gather(const uint8_t* from, int64_t step, int64_t pixels, uint8_t* to) {
  for (int64_t i = 0; i < pixels; ++i)
    std::memcpy(to + (i * kChannels), from + (i * step), kChannels);
}

}  // namespace

void check_size(Size size) {
  if (size.height < 1 || size.width < 1 || size.height > kMaxPixels / size.width) {
    fail("expected an image of 1 to {} pixels, found {} high and {} wide", kMaxPixels, size.height,
         size.width);
  }
}

Image::Image(Size size, int channels) : size_(size), channels_(channels) {
  check_size(size);
  bytes_ = allocate(size.height * row_bytes());
}

Tensor Image::tensor() const {
  return Tensor::borrow(DType::UInt8, {height(), width(), channels_}, bytes_.get(), bytes_);
}

Image to_grey(const Image& rgb) {
  Image grey(rgb.size(), 1);
  const uint8_t* from = rgb.row(0);
  uint8_t* to = grey.row(0);
  for (int64_t left = rgb.height() * rgb.width(); left > 0; --left, from += 3) {
    *to++ = ((from[0] * 19595) + (from[1] * 38470) + (from[2] * 7471) + 32768) / 65536;
  }
  return grey;
}

Walk walk_of(int orientation) {
  return orientation < 2 || orientation > 8 ? Walk{} : kWalks.at(orientation - 2);
}

Region stored_region(Region region, Walk walk, Size stored) {
  if (walk.transposed) region = {region.left, region.top, {region.size.width, region.size.height}};
  if (walk.from_bottom) region.top = stored.height - region.top - region.size.height;
  if (walk.from_right) region.left = stored.width - region.left - region.size.width;
  return region;
}

Image upright(const Image& image, int orientation) {
  const Walk walk = walk_of(orientation);
  if (!walk.transposed && !walk.from_bottom && !walk.from_right) return image;
  const int64_t channels = image.channels();
  const uint8_t* corner = image.row(walk.from_bottom ? image.height() - 1 : 0) +
                          (walk.from_right ? image.row_bytes() - channels : 0);
  int64_t down = walk.from_bottom ? -image.row_bytes() : image.row_bytes();
  int64_t across = walk.from_right ? -channels : channels;
  if (walk.transposed) std::swap(down, across);

  Image result(walk.transposed ? Size{image.width(), image.height()} : image.size(),
               image.channels());
  // In tiles, so that walking down the columns stays in cache.
  constexpr int64_t kTile = 64;
  for (int64_t top = 0; top < result.height(); top += kTile) {
    for (int64_t left = 0; left < result.width(); left += kTile) {
      for (int64_t y = top; y < std::min(top + kTile, result.height()); ++y) {
        (channels == 3 ? gather<3> : gather<1>)(corner + (y * down) + (left * across), across,
                                                std::min(kTile, result.width() - left),
                                                result.row(y) + (left * channels));
      }
    }
  }
  return result;
}

}  // namespace octavo::data
