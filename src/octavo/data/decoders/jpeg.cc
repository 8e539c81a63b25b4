// jpeglib.h needs FILE and size_t declared before it.
#include <cstdio>

#include <jpeglib.h>

#include <jerror.h>

#include <array>
#include <memory>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/data/decoders/codecs.h"

namespace octavo::data {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
// Encoders write about ten. Each one costs a pass over the image, and takes only a few bytes.
constexpr int kMaxScans = 500;

[[noreturn]] void throw_error(j_common_ptr decoder) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  decoder->err->format_message(decoder, text.data());
  switch (decoder->err->msg_code) {
    case JWRN_JPEG_EOF: fail("the JPEG is cut off; replace or remove the file");
    case JERR_BAD_PRECISION:
    case JERR_EMPTY_IMAGE:
    case JERR_SOF_UNSUPPORTED:
    case JERR_CONVERSION_NOTIMPL:
    case JERR_FRACT_SAMPLE_NOTIMPL:
      unsupported("this form of JPEG is not supported ({}); convert it to PNG", text.data());
    default: fail("the JPEG is damaged ({}); replace or remove the file", text.data());
  }
}

/// After these warnings libjpeg would go on and invent pixels. The others are harmless.
void throw_if_pixels_are_lost(j_common_ptr decoder, int /*level*/) {
  const int code = decoder->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_MUST_RESYNC) {
    throw_error(decoder);
  }
}

void limit_scans(j_common_ptr decoder) {
  if (reinterpret_cast<j_decompress_ptr>(decoder)->input_scan_number > kMaxScans) {
    fail("the JPEG has more than {} scans; save it again", kMaxScans);
  }
}

int orientation_of(const jpeg_decompress_struct& decoder) {
  for (const auto* marker = decoder.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (block.starts_with(kExifPrefix)) return exif_orientation(block);
  }
  return 1;
}

/// Inks are stored inverted, as Photoshop began to: 255 is none.
void inks_to_rgb(const std::vector<uint8_t>& inks, uint8_t* rgb) {
  for (size_t at = 0; at < inks.size(); at += 4) {
    for (size_t ink = 0; ink < 3; ++ink) *rgb++ = ((inks[at + ink] * inks[at + 3]) + 127) / 255;
  }
}

}  // namespace

Image decode_jpeg(std::string_view bytes) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{.progress_monitor = limit_scans};
  jpeg_decompress_struct decoder{.err = jpeg_std_error(&errors)};
  errors.error_exit = throw_error;
  errors.emit_message = throw_if_pixels_are_lost;
  jpeg_create_decompress(&decoder);
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> cleanup(
      &decoder, jpeg_destroy_decompress);
  decoder.progress = &progress;
  jpeg_mem_src(&decoder, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  jpeg_save_markers(&decoder, kExifMarker, 0xffff);
  jpeg_read_header(&decoder, TRUE);

  Image image({decoder.image_height, decoder.image_width}, 3);
  const bool has_inks = decoder.num_components == 4;
  std::vector<uint8_t> inks(has_inks ? image.width() * 4 : 0);
  decoder.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&decoder);
  for (int64_t y = 0; y < image.height(); ++y) {
    uint8_t* row = has_inks ? inks.data() : image.row(y);
    jpeg_read_scanlines(&decoder, &row, 1);
    if (has_inks) inks_to_rgb(inks, image.row(y));
  }
  return upright(image, orientation_of(decoder));
}

}  // namespace octavo::data
