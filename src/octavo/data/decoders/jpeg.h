// Decoding only the part of a JPEG that is needed. Errors are as for `decode_image`.
#pragma once

#include <cstdint>
#include <string_view>

#include "octavo/data/image/image.h"

namespace octavo::data {

inline constexpr std::string_view kJpegSignature = "\xff\xd8\xff";
inline constexpr std::string_view kJpegEnd = "\xff\xd9";

struct JpegHeader {
  Size size;            ///< Of the upright picture.
  int orientation = 1;  ///< From EXIF.
};

/// An upright RGB image in which the region that was asked for starts at `top` and `left`.
struct ImagePart {
  Image image;
  int64_t top = 0;
  int64_t left = 0;
};

bool is_jpeg(std::string_view bytes);

JpegHeader read_jpeg_header(std::string_view bytes);

/// `region` is of the upright picture. Its pixels are the same as when the whole is decoded.
///
/// It is never decoded at a fraction of its size, as libjpeg could: that clips colours after they
/// are averaged, and is several levels off Pillow on coloured text.
ImagePart decode_jpeg_part(std::string_view bytes, const JpegHeader& header, Region region);

}  // namespace octavo::data
