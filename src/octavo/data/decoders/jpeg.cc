#include "octavo/data/decoders/jpeg.h"

// jpeglib.h needs FILE and size_t declared before it.
#include <cstdio>

#include <jpeglib.h>

#include <jerror.h>
// Where libjpeg's modules meet, so that one can be replaced. Not every system installs it.
#if __has_include(<jpegint.h>)
#include <jpegint.h>
constexpr bool kHasJpegModules = true;
#else
constexpr bool kHasJpegModules = false;
#endif

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"
#include "octavo/data/decoders/codecs.h"
#include "octavo/data/decoders/huffman.h"

namespace octavo::data {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
// Encoders write about ten. Each one costs a pass over the image, and takes only a few bytes.
constexpr int kMaxScans = 500;
// A smaller scan does not repay the tables of our entropy decoder.
constexpr size_t kLeastScanBytes = 4096;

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

/// The bytes that have not been read yet.
std::string_view rest_of(const jpeg_decompress_struct& state) {
  return {reinterpret_cast<const char*>(state.src->next_input_byte), state.src->bytes_in_buffer};
}

/// Stands in for libjpeg's entropy decoder, and decodes only the units that libjpeg goes on to use.
/// libjpeg does all else, so the pixels are the same.
class Entropy {
 public:
  static bool suits(jpeg_decompress_struct& state) {
    return kHasJpegModules && jpeg_has_multiple_scans(&state) == FALSE &&
           state.arith_code == FALSE && state.progressive_mode == FALSE &&
           state.Se == DCTSIZE2 - 1 && state.src->bytes_in_buffer >= kLeastScanBytes;
  }

  /// For a decoder that has been started, and cropped to the columns of `region`.
  Entropy(jpeg_decompress_struct& state, Region region)
      : scan_(rest_of(state), blocks_of(state), state.restart_interval) {
    const int64_t width = (state.num_components == 1 ? 1 : state.max_h_samp_factor) * DCTSIZE;
    first_column_ = region.left / width;
    end_column_ = ceil_div(region.left + region.size.width, width);
    state.client_data = this;
#if __has_include(<jpegint.h>)
    state.entropy->decode_mcu = decode_unit;
#endif
  }

 private:
  static std::vector<ScanBlock> blocks_of(const jpeg_decompress_struct& state) {
    const auto table = [](const JHUFF_TBL* stored) {
      return HuffmanTable{std::span(stored->bits).subspan(1), stored->huffval};
    };
    std::vector<ScanBlock> blocks;
    for (const int index : std::span(state.MCU_membership).first(state.blocks_in_MCU)) {
      const jpeg_component_info& component = *state.cur_comp_info[index];
      blocks.push_back({index, table(state.dc_huff_tbl_ptrs[component.dc_tbl_no]),
                        table(state.ac_huff_tbl_ptrs[component.ac_tbl_no])});
    }
    return blocks;
  }

  /// Called for every unit in turn, without `blocks` in the rows that are skipped.
  static boolean decode_unit(j_decompress_ptr state, JBLOCKROW* blocks) {
    Entropy& self = *static_cast<Entropy*>(state->client_data);
    if (blocks && self.column_ >= self.first_column_ && self.column_ < self.end_column_) {
      self.scan_.decode(self.unit_, blocks);
    }
    ++self.unit_;
    if (++self.column_ == state->MCUs_per_row) self.column_ = 0;
    return TRUE;
  }

  HuffmanScan scan_;
  int64_t first_column_ = 0;
  int64_t end_column_ = 0;
  int64_t column_ = 0;
  int64_t unit_ = 0;
};

/// A file whose header has been read.
class Decoder {
 public:
  Decoder(std::string_view bytes, bool with_exif) : Decoder() {
    jpeg_mem_src(&state_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    if (with_exif) jpeg_save_markers(&state_, kExifMarker, 0xffff);
    jpeg_read_header(&state_, TRUE);
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&state_); }

  const jpeg_decompress_struct& state() const { return state_; }

  /// Cameras put more after it, such as a video, so it need not be last.
  bool has_end_marker() const {
    const std::string_view rest = rest_of(state_);
    return rest.ends_with(kJpegEnd) || rest.find(kJpegEnd) != std::string_view::npos;
  }

  /// Decodes the rows of `region` of the stored image, and widens it to the columns that it got.
  /// With `quickly`, it may throw IrregularScan.
  Image read(Region& region, bool quickly) {
    const bool has_inks = state_.num_components == 4;
    state_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&state_);
    crop_columns(region);
    if (quickly && Entropy::suits(state_)) entropy_.emplace(state_, region);
    if (region.top > 0) jpeg_skip_scanlines(&state_, region.top);

    Image image(region.size, 3);
    std::vector<uint8_t> inks(has_inks ? image.width() * 4 : 0);
    std::vector<uint8_t*> rows(image.height(), inks.data());
    for (int64_t y = 0; y < image.height() && !has_inks; ++y) rows[y] = image.row(y);
    for (int64_t y = 0; y < image.height();) {
      const int64_t count = jpeg_read_scanlines(&state_, &rows[y], has_inks ? 1 : rows.size() - y);
      if (has_inks) inks_to_rgb(inks, image.row(y));
      y += count;
    }
    return image;
  }

  /// Reads on to the last row, for the sake of the errors.
  void read_rest() {
    if (state_.output_scanline == state_.output_height) return;
    jpeg_skip_scanlines(&state_, state_.output_height - state_.output_scanline - 1);
    std::vector<uint8_t> pixels(size_t{state_.output_width} * state_.output_components);
    uint8_t* row = pixels.data();
    jpeg_read_scanlines(&state_, &row, 1);
  }

 private:
  // Apart from the other constructor, so that the destructor runs if that one throws.
  Decoder() {
    errors_.error_exit = throw_error;
    errors_.emit_message = throw_if_pixels_are_lost;
    jpeg_create_decompress(&state_);
    state_.progress = &progress_;
  }

  void crop_columns(Region& region) {
    // Colour is interpolated between neighbours, which libjpeg lacks at the sides of a crop.
    constexpr int64_t kMargin = 4;
    const int64_t right =
        std::min<int64_t>(region.left + region.size.width + kMargin, state_.output_width);
    JDIMENSION left = std::max<int64_t>(region.left - kMargin, 0);
    JDIMENSION width = right - left;
    jpeg_crop_scanline(&state_, &left, &width);
    region.left = left;
    region.size.width = width;
  }

  std::optional<Entropy> entropy_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = limit_scans};
  jpeg_decompress_struct state_{.err = jpeg_std_error(&errors_)};
};

/// As `Decoder::read`. A file that is cut off is an error even if the region lies before the cut.
Image decode_stored(std::string_view bytes, Region& region) {
  const Region asked = region;
  try {
    Decoder decoder(bytes, false);
    if (decoder.has_end_marker()) return decoder.read(region, true);
  } catch (const IrregularScan&) {
    region = asked;
  }
  Decoder decoder(bytes, false);
  Image image = decoder.read(region, false);
  decoder.read_rest();
  return image;
}

Size turned(Size size, Walk walk) { return walk.transposed ? Size{size.width, size.height} : size; }

}  // namespace

bool is_jpeg(std::string_view bytes) { return bytes.starts_with(kJpegSignature); }

JpegHeader read_jpeg_header(std::string_view bytes) {
  const Decoder decoder(bytes, true);
  const int orientation = orientation_of(decoder.state());
  const Size stored = {decoder.state().image_height, decoder.state().image_width};
  check_size(stored);
  return {turned(stored, walk_of(orientation)), orientation};
}

ImagePart decode_jpeg_part(std::string_view bytes, const JpegHeader& header, Region region) {
  const Walk walk = walk_of(header.orientation);
  region = stored_region(region, walk, turned(header.size, walk));

  Region decoded = region;
  const Image image = decode_stored(bytes, decoded);

  const int64_t before = region.left - decoded.left;
  const int64_t margin = walk.from_right ? decoded.size.width - region.size.width - before : before;
  return {upright(image, header.orientation), walk.transposed ? margin : 0,
          walk.transposed ? 0 : margin};
}

Image decode_jpeg(std::string_view bytes) {
  const JpegHeader header = read_jpeg_header(bytes);
  return decode_jpeg_part(bytes, header, {.size = header.size}).image;
}

}  // namespace octavo::data
