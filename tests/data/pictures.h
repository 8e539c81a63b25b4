// Making image files in tests.
#pragma once

#include <png.h>

#include <string>
#include <vector>

#include "octavo/data/image/image.h"

namespace octavo::data {

inline Image image_of(Size size, int channels, const std::vector<uint8_t>& bytes) {
  Image image(size, channels);
  for (int64_t i = 0; i < size.height * image.row_bytes(); ++i) {
    image.row(0)[i] = bytes[i % bytes.size()];
  }
  return image;
}

inline std::vector<uint8_t> pixels_of(const Image& image) {
  return {image.row(0), image.row(image.height())};
}

inline std::string png_of(const Image& rgb) {
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<uint32_t>(rgb.width()),
                   .height = static_cast<uint32_t>(rgb.height()),
                   .format = PNG_FORMAT_RGB};
  size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string bytes(size, '\0');
  png_image_write_to_memory(&header, bytes.data(), &size, 0, rgb.row(0), 0, nullptr);
  return bytes.substr(0, size);
}

}  // namespace octavo::data
