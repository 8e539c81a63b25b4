// Decoding image files, chosen by their content.
#pragma once

#include <string_view>

#include "octavo/data/image/image.h"

namespace octavo::data {

/// Whether a file that starts with `head` is an image, even of a format that cannot be decoded.
bool is_image(std::string_view head);

/// The picture as Pillow's `exif_transpose` and `convert("RGB")` give it: upright, without alpha or
/// colour management, and the first frame of several. 16-bit levels are scaled to 8 bits.
/// Throws InputError if the file is damaged, and UnsupportedError for a form that it cannot decode.
Image decode_image(std::string_view bytes);

}  // namespace octavo::data
