// Making image files in tests.
#pragma once

#include <cstdio>

#include <jpeglib.h>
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

inline std::string jpeg_of(Image rgb, bool progressive) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct encoder{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&encoder);
  std::vector<uint8_t> buffer(1 << 16);
  uint8_t* data = buffer.data();
  size_t size = buffer.size();
  jpeg_mem_dest(&encoder, &data, &size);
  encoder.image_width = rgb.width();
  encoder.image_height = rgb.height();
  encoder.input_components = 3;
  encoder.in_color_space = JCS_RGB;
  jpeg_set_defaults(&encoder);
  if (progressive) jpeg_simple_progression(&encoder);
  jpeg_start_compress(&encoder, TRUE);
  for (int64_t y = 0; y < rgb.height(); ++y) {
    uint8_t* row = rgb.row(y);
    jpeg_write_scanlines(&encoder, &row, 1);
  }
  jpeg_finish_compress(&encoder);
  jpeg_destroy_compress(&encoder);
  return {data, data + size};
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
