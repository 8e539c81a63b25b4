// Decodes part of a sequential Huffman-coded JPEG, to the same pixels as libjpeg-turbo.
//
// A *block* is 8x8 samples of one component. A *unit* (the standard's MCU) is the blocks that cover
// one patch of the picture: one, two or four of luma, then one of each chroma component, if any.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "octavo/base/integer.h"
#include "octavo/kernels/cuda/images/tasks.h"

namespace octavo::cuda {

struct HuffmanTable {
  static constexpr int kLongestCode = 16;

  /// The next 16 bits begin with a code of `n + 1` bits for the first `n` with `bits < limits[n]`.
  /// It stands for `symbols[code + offsets[n]]`.
  std::array<int32_t, kLongestCode> limits;
  std::array<int32_t, kLongestCode> offsets;
  std::array<uint8_t, 256> symbols;
};

struct alignas(16) JpegTables {
  std::array<HuffmanTable, 6> huffman;                 ///< DC, then AC, for each component.
  std::array<std::array<uint16_t, 64>, 3> quantizers;  ///< Row by row.
};

struct JpegFrame {
  int32_t height = 0;
  int32_t width = 0;
  int32_t components = 0;  ///< 1 for grey, or 3 for YCbCr.
  /// 1 where chroma has half of luma's resolution, else 0.
  int32_t halved_down = 0;
  int32_t halved_across = 0;

  constexpr int32_t luma_blocks() const { return 1 << (halved_down + halved_across); }
  constexpr int32_t unit_blocks() const { return luma_blocks() + components - 1; }
  constexpr int32_t units_down() const { return ((height - 1) >> (3 + halved_down)) + 1; }
  constexpr int32_t units_across() const { return ((width - 1) >> (3 + halved_across)) + 1; }
  constexpr int32_t units() const { return units_down() * units_across(); }
};

struct JpegWindow {
  int32_t top = 0;
  int32_t left = 0;
  int32_t height = 0;
  int32_t width = 0;
};

struct DecodeJpeg {
  static constexpr auto kJob = "DecodeJpegs";
  /// After the coded data, this many bytes may be read.
  static constexpr int kSlack = 16;

  /// The coded data, without stuffing and markers. Aligned to 4.
  const std::byte* from = nullptr;
  /// `room()` bytes, aligned to 16, which begin with the upright window's interleaved pixels.
  std::byte* into = nullptr;

  const JpegTables* tables = nullptr;
  const int32_t* interval_ends = nullptr;  ///< In bits, for each restart interval.
  int32_t intervals = 1;
  int32_t interval_units = 0;
  JpegFrame frame;

  JpegWindow window;  ///< Of the stored picture.
  JpegWindow units;   ///< Those that hold the window and the chroma samples next to it.
  /// The pixel at `y` and `x` of the window is number `corner + y * down + x * across` of `into`.
  int32_t corner = 0;
  int32_t down = 0;
  int32_t across = 0;
  int32_t channels = 3;  ///< 1 gives the luma of the RGB pixels.

  /// Set to 1 if the data is anything but what an encoder writes. The pixels then mean nothing.
  int32_t* irregular = nullptr;

  constexpr int64_t work() const { return int64_t{window.height} * window.width; }
  constexpr int32_t block_count() const { return units.height * units.width * frame.unit_blocks(); }
  constexpr int64_t blocks_offset() const { return round_up(work() * channels, 128); }
  constexpr int64_t room() const { return blocks_offset() + (int64_t{block_count()} * 128); }
};
using DecodeJpegs = Tasks<DecodeJpeg>;

}  // namespace octavo::cuda
