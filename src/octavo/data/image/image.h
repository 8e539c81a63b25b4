#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "octavo/tensor.h"

namespace octavo::data {

struct Size {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const Size&) const = default;
};

/// A rectangle of pixels.
struct Region {
  int64_t top = 0;
  int64_t left = 0;
  Size size;
};

/// Throws InputError for a size that no photo has, since a small file can claim any.
void check_size(Size size);

/// Dense rows of 8-bit pixels, grey or RGB. Copies share them.
class Image {
 public:
  /// The pixels are uninitialized. Checks the size.
  Image(Size size, int channels);

  Size size() const { return size_; }
  int64_t height() const { return size_.height; }
  int64_t width() const { return size_.width; }
  int channels() const { return channels_; }
  int64_t row_bytes() const { return size_.width * channels_; }

  uint8_t* row(int64_t y) { return reinterpret_cast<uint8_t*>(bytes_.get()) + (y * row_bytes()); }
  const uint8_t* row(int64_t y) const {
    return reinterpret_cast<const uint8_t*>(bytes_.get()) + (y * row_bytes());
  }
  /// The same pixels, shared, as [H,W,C].
  Tensor tensor() const;

 private:
  Size size_;
  int channels_;
  std::shared_ptr<std::byte> bytes_;
};

/// The luma of an RGB image, by ITU-R 601.
Image to_grey(const Image& rgb);

/// How to walk a stored image to see it upright: from which corner, and whether along its columns.
struct Walk {
  bool transposed = false;
  bool from_bottom = false;
  bool from_right = false;
};

/// For an EXIF orientation, 1 to 8. Any other number means upright.
Walk walk_of(int orientation);

/// Where a region of the upright picture lies in the stored one, which has the size `stored`.
Region stored_region(Region region, Walk walk, Size stored);

/// Undoes an EXIF orientation.
Image upright(const Image& image, int orientation);

}  // namespace octavo::data
