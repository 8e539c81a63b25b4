#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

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

/// Dense rows of 8-bit pixels, grey or RGB. Copies share them.
class Image {
 public:
  /// Bytes after the last pixel that may be read and written, so that a pixel can move as a word.
  static constexpr int64_t kSlack = 4;

  /// The pixels are uninitialized. Throws InputError for a size that no photo has, since a small
  /// file can claim any.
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

 private:
  Size size_;
  int channels_;
  std::shared_ptr<std::byte> bytes_;
};

/// The luma of an RGB image, by ITU-R 601.
Image to_grey(const Image& rgb);

/// Undoes an EXIF orientation, 1 to 8. Any other number leaves the image as it is.
Image upright(const Image& image, int orientation);

}  // namespace octavo::data
