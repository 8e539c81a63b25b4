#include "octavo/data/decoders/decode.h"

#include <algorithm>
#include <array>

#include "octavo/base/error.h"
#include "octavo/data/decoders/codecs.h"
#include "octavo/data/decoders/jpeg.h"

namespace octavo::data {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view name;
  std::string_view signature;  // '?' is any byte.
  Image (*decode)(std::string_view) = nullptr;

  bool matches(std::string_view head) const {
    return std::ranges::equal(
        signature, head.substr(0, signature.size()),
        [](char wanted, char found) { return wanted == '?' || wanted == found; });
  }
};

constexpr auto kFormats = std::to_array<Format>({
    {"JPEG", kJpegSignature, decode_jpeg},
    {"PNG", "\x89PNG", decode_png},
    {"WebP", "RIFF????WEBP", decode_webp},
    {"BMP", "BM?????????????\0\0\0"sv, decode_bmp},
    {"TIFF", "II*\0"sv, decode_tiff},
    {"TIFF", "MM\0*"sv, decode_tiff},
    {"TIFF", "II+\0"sv, decode_tiff},
    {"TIFF", "MM\0+"sv, decode_tiff},
    {"GIF", "GIF8?a"},
    {"AVIF", "????ftypavi"},
    {"HEIC", "????ftyphei"},
    {"HEIC", "????ftyphev"},
    {"HEIF", "????ftypm?f1"},
    {"JPEG 2000", "\0\0\0\x0cjP  "sv},
    {"JPEG 2000", "\xff\x4f\xff\x51"},
    {"JPEG XL", "\0\0\0\x0cJXL "sv},
    {"JPEG XL", "\xff\x0a"},
    {"OpenEXR", "v/1\x01"},
    {"Photoshop", "8BPS\0"sv},
    {"QOI", "qoif\0"sv},
    {"PBM", "P4\n"},
    {"PGM", "P5\n"},
    {"PPM", "P6\n"},
});

const Format* format_of(std::string_view head) {
  const auto* format =
      std::ranges::find_if(kFormats, [&](const Format& known) { return known.matches(head); });
  return format == kFormats.end() ? nullptr : format;
}

}  // namespace

bool is_image(std::string_view head) { return format_of(head) != nullptr; }

Image decode_image(std::string_view bytes) {
  constexpr std::string_view kDecodable = "JPEG, PNG, WebP, BMP or TIFF";
  const Format* format = format_of(bytes);
  if (format == nullptr) {
    fail("expected a {} image, found {}; replace or remove the file", kDecodable,
         bytes.empty() ? "an empty file" : "something else");
  }
  if (format->decode == nullptr) {
    unsupported("{} images are not supported; convert it to {}", format->name, kDecodable);
  }
  return format->decode(bytes);
}

}  // namespace octavo::data
