// The entropy decoder for sequential JPEGs, which is most of the work of decoding a photo.
//
// A crop needs every code before it to be parsed, though none to be kept. libjpeg takes several
// unpredictable branches for each code. This takes two codes for each look-up and one such branch
// for each block, and jumps over restart intervals that it does not need.
#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace octavo::data {

/// As a file gives it.
struct HuffmanTable {
  std::span<const uint8_t> counts;  ///< Of the codes of 1 to 16 bits.
  std::span<const uint8_t> symbols;
};

/// One block of the unit (MCU) that a scan repeats.
struct ScanBlock {
  int component = 0;
  HuffmanTable dc;
  HuffmanTable ac;
};

/// The scan is not as the standard has it. libjpeg then judges whether it can still be read.
class IrregularScan : public std::exception {};

/// Copies a scan's codes, without stuffing or markers, to room for all of `data`. That is left at
/// the first marker that is not the next restart. Gives the bit at which each restart interval
/// starts, and then the end.
std::vector<int64_t> unstuff(std::string_view& data, std::byte* into);

class HuffmanScan {
 public:
  static constexpr int kCoefficients = 64;
  using Block = int16_t[kCoefficients];

  /// `data` starts after the scan's header. The tables are valid prefix codes.
  HuffmanScan(std::string_view data, std::span<const ScanBlock> blocks, int64_t restart_interval);
  HuffmanScan(const HuffmanScan&) = delete;
  HuffmanScan& operator=(const HuffmanScan&) = delete;
  ~HuffmanScan();

  /// Writes the coefficients of a unit into blocks of zeros, row by row. `unit` grows from call to
  /// call. Throws IrregularScan.
  void decode(int64_t unit, Block* const* blocks);

 private:
  class Codes;
  class Bits;
  struct Part {
    int component = 0;
    const Codes* dc = nullptr;
    const Codes* ac = nullptr;
  };

  const Codes* codes_for(const HuffmanTable& table, bool is_ac);
  template <bool kKeep>
  void read_units(int64_t count, Block* const* blocks);

  std::vector<std::unique_ptr<Codes>> codes_;
  std::vector<Part> parts_;
  int64_t restart_interval_;
  std::shared_ptr<std::byte> bytes_;  // Without stuffing or markers.
  std::vector<int64_t> starts_;       // In bits: of each restart interval, then the end.
  int64_t interval_ = 0;
  int64_t position_ = 0;  // In bits.
  int64_t next_unit_ = 0;
  std::array<uint32_t, 4> predictions_{};  // Of each component's DC. They wrap.
};

}  // namespace octavo::data
