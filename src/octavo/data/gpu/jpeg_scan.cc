#include "octavo/data/gpu/jpeg_scan.h"

// jpeglib.h needs FILE and size_t declared before it.
#include <cstdio>

#include <jpeglib.h>

#include <algorithm>
#include <memory>
#include <span>
#include <tuple>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/decoders/huffman.h"
#include "octavo/data/decoders/jpeg.h"

namespace octavo::data {
namespace {

constexpr size_t kMaxDataBytes = 1 << 27;      // The kernel counts bits in an int32.
constexpr int32_t kMaxIntervalBits = 1 << 20;  // One thread reads an interval.
constexpr int kLargestDcSymbol = 15;

/// False for a table that is missing, or that libjpeg would refuse.
bool convert(std::span<JHUFF_TBL* const> tables, size_t number, bool is_dc,
             cuda::HuffmanTable& into) {
  if (number >= tables.size() || tables[number] == nullptr) return false;
  const JHUFF_TBL& table = *tables[number];
  int32_t code = 0;
  int32_t symbols = 0;
  for (int n = 0; n < cuda::HuffmanTable::kLongestCode; ++n, code *= 2) {
    into.offsets[n] = symbols - code;
    symbols += table.bits[n + 1];
    code += table.bits[n + 1];
    if (code >= 2 << n) return false;
    into.limits[n] = code << (cuda::HuffmanTable::kLongestCode - 1 - n);
  }
  std::ranges::copy(table.huffval, into.symbols.begin());
  return !is_dc || std::all_of(table.huffval, table.huffval + symbols,
                               [](int symbol) { return symbol <= kLargestDcSymbol; });
}

std::optional<cuda::JpegFrame> frame_of(const jpeg_decompress_struct& header) {
  if (header.progressive_mode != 0 || header.arith_code != 0 || header.data_precision != 8 ||
      header.Se != DCTSIZE2 - 1 || header.comps_in_scan != header.num_components) {
    return std::nullopt;
  }
  cuda::JpegFrame frame{static_cast<int32_t>(header.image_height),
                        static_cast<int32_t>(header.image_width), header.num_components};
  if (header.jpeg_color_space == JCS_GRAYSCALE) return frame;
  if (header.jpeg_color_space != JCS_YCbCr) return std::nullopt;
  for (int i = 0; i < frame.components; ++i) {
    const jpeg_component_info& component = header.comp_info[i];
    if (header.cur_comp_info[i] != &component ||
        std::max(component.h_samp_factor, component.v_samp_factor) > (i == 0 ? 2 : 1)) {
      return std::nullopt;
    }
  }
  frame.halved_down = header.comp_info[0].v_samp_factor - 1;
  frame.halved_across = header.comp_info[0].h_samp_factor - 1;
  // In rows as short as these, libjpeg repeats chroma samples instead of blending them.
  if (frame.halved_across != 0 && frame.width <= 4) return std::nullopt;
  return frame;
}

bool copy_tables(const jpeg_decompress_struct& header, cuda::JpegTables& tables) {
  for (int i = 0; i < header.num_components; ++i) {
    const jpeg_component_info& component = header.comp_info[i];
    if (!convert(header.dc_huff_tbl_ptrs, component.dc_tbl_no, true, tables.huffman[2 * i]) ||
        !convert(header.ac_huff_tbl_ptrs, component.ac_tbl_no, false,
                 tables.huffman[(2 * i) + 1]) ||
        component.quant_tbl_no >= NUM_QUANT_TBLS ||
        header.quant_tbl_ptrs[component.quant_tbl_no] == nullptr) {
      return false;
    }
    std::ranges::copy(header.quant_tbl_ptrs[component.quant_tbl_no]->quantval,
                      tables.quantizers[i].begin());
  }
  return true;
}

/// The first unit and the number of units along an axis that `count` pixels from `first` on need.
std::pair<int32_t, int32_t> units_for(int32_t first, int32_t count, int32_t extent,
                                      int32_t halved) {
  const int32_t low = std::max(first - halved, 0) >> (3 + halved);
  const int32_t high = std::min(first + count - 1 + halved, extent - 1) >> (3 + halved);
  return {low, high - low + 1};
}

}  // namespace

std::optional<JpegScan> find_scan(std::string_view file) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct header{.err = jpeg_std_error(&errors)};
  errors.error_exit = [](j_common_ptr) { internal_error("a JPEG's header no longer reads"); };
  errors.emit_message = [](j_common_ptr, int) {};
  jpeg_create_decompress(&header);
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> cleanup(
      &header, jpeg_destroy_decompress);
  jpeg_mem_src(&header, reinterpret_cast<const uint8_t*>(file.data()), file.size());
  jpeg_read_header(&header, TRUE);

  const std::optional<cuda::JpegFrame> frame = frame_of(header);
  if (!frame) return std::nullopt;
  JpegScan scan{.frame = *frame,
                .interval_units = header.restart_interval == 0
                                      ? frame->units()
                                      : static_cast<int32_t>(header.restart_interval),
                .data = file.substr(file.size() - header.src->bytes_in_buffer)};
  if (scan.data.size() > kMaxDataBytes || !copy_tables(header, scan.tables)) return std::nullopt;
  return scan;
}

std::vector<int32_t> copy_codes(const JpegScan& scan, std::byte* into) {
  std::string_view rest = scan.data;
  const std::vector<int64_t> starts = unstuff(rest, into);
  const int64_t intervals = std::ssize(starts) - 1;
  const int32_t units = scan.frame.units();
  // A block takes two bits at least, so a small file cannot claim much of the GPU's memory.
  if (!rest.starts_with(kJpegEnd) || intervals != ceil_div(units, scan.interval_units) ||
      starts.back() / 2 < units * scan.frame.unit_blocks()) {
    return {};
  }
  for (int64_t i = 0; intervals > 1 && i < intervals; ++i) {
    if (starts[i + 1] - starts[i] > kMaxIntervalBits) return {};
  }
  return {starts.begin() + 1, starts.end()};
}

cuda::DecodeJpeg task_for(const JpegScan& scan, int orientation, Region region) {
  const cuda::JpegFrame& frame = scan.frame;
  const Walk walk = walk_of(orientation);
  const auto [top, left, size] = stored_region(region, walk, {frame.height, frame.width});
  cuda::DecodeJpeg task{.interval_units = scan.interval_units, .frame = frame};
  task.window = {static_cast<int32_t>(top), static_cast<int32_t>(left),
                 static_cast<int32_t>(size.height), static_cast<int32_t>(size.width)};
  std::tie(task.units.top, task.units.height) =
      units_for(task.window.top, task.window.height, frame.height, frame.halved_down);
  std::tie(task.units.left, task.units.width) =
      units_for(task.window.left, task.window.width, frame.width, frame.halved_across);

  task.down = walk.transposed ? 1 : task.window.width;
  task.across = walk.transposed ? task.window.height : 1;
  if (walk.from_bottom)
    task.corner += (task.window.height - 1) * std::exchange(task.down, -task.down);
  if (walk.from_right)
    task.corner += (task.window.width - 1) * std::exchange(task.across, -task.across);
  return task;
}

}  // namespace octavo::data
