// One function for each format, each with the contract of `decode_image`.
//
// libjpeg and libpng report an error by a callback that must not return. Ours throw, and unwind
// through the libraries' frames, which own nothing that their destroy functions do not free.
#pragma once

#include <cstdint>
#include <string_view>

#include "octavo/data/image/image.h"

namespace octavo::data {

Image decode_bmp(std::string_view bytes);
Image decode_jpeg(std::string_view bytes);
Image decode_png(std::string_view bytes);
Image decode_tiff(std::string_view bytes);
Image decode_webp(std::string_view bytes);

/// What an EXIF block starts with in a JPEG, and sometimes elsewhere.
inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

/// The orientation in an EXIF block, or 1 if it has none or is damaged.
int exif_orientation(std::string_view block);

/// Fills an RGB image from pixels of four bytes.
void copy_without_alpha(const uint8_t* rgba, Image& image);

}  // namespace octavo::data
