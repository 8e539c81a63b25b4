// Integer products at one and a half times the multipliers' peak, on cores with spare adders.
//
// By Winograd's inner-product identity, one multiplication serves two inputs:
//
//     a1 w1 + a2 w2 = (a1 + w2) (a2 + w1) - a1 a2 - w1 w2
//
// The second term is the same for every channel, and the third for every pixel. A window's inputs
// are cut in three parts. The first two are paired in this way and the third is multiplied as
// usual, so that two pipes add while two multiply.
//
// The sums of an input and a weight must fit a byte. So the weights may span only half of int8, and
// inputs are clamped to half of uint8. What the clamp cuts off, the excess, is rare in real data,
// and is multiplied in steps of its own. The result is exact for any input.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "octavo/kernels/cpu/layers/packing.h"

namespace octavo::cpu {

/// The greatest weight of a layer, less the least, that leaves its inputs room.
inline constexpr int kPairedWeightSpan = 127;
inline constexpr int64_t kPairedTilePixels = 10;
/// A tile with fewer pixels computes this many all the same.
inline constexpr int64_t kLeastPairedTilePixels = 7;
inline constexpr int64_t kPairedTileChannels = 32;

/// Where the clamp begins, if it ends `room` further on. Inputs crowd around their zero point, and
/// reach as far to each side as their range does.
constexpr int least_unclamped(int zero_point, int room) {
  return zero_point - (((zero_point * room) + 127) / 255);
}

/// What the paired tile needs beside a layer's packed weights, into which it points.
struct PairedWeights {
  /// One vector of channels within its panel.
  struct Column {
    const std::byte* weights = nullptr;
    int64_t step_bytes = 0;
  };
  std::vector<Column> columns;  ///< And one more, for a tile that is half used.
  int64_t steps = 0;
  /// Inputs are clamped to these, and then `shift` is added.
  uint8_t low = 0;
  uint8_t high = 0;
  uint8_t shift = 0;
  /// The Epilogue's initial sums, less the terms that depend only on the weights.
  std::vector<int32_t> initial;

  /// Steps in each of the three parts. The last overlaps the second if they do not come out even.
  int64_t part_steps() const { return (steps + 2) / 3; }
};

struct PairedTiles {
  /// Nothing if the weights span too much. The layer has one group and no spills.
  std::optional<PairedWeights> (*examine)(const PackedLayer& packed, int zero_point) = nullptr;
  /// The memory in which `arrange` puts so many pixels.
  size_t (*arranged_bytes)(const PairedWeights& weights, int64_t pixels) = nullptr;
  /// Copies the windows of the job's pixels to the form in which `multiply` reads them. Gives the
  /// share of steps that have an excess.
  double (*arrange)(const TileJob& job, const PairedWeights& weights,
                    std::byte* arranged) = nullptr;
  /// Computes the job's channels, which begin a panel, and meanwhile fetches `ahead` into the
  /// cache.
  void (*multiply)(TileJob job, const PairedWeights& weights, const std::byte* arranged,
                   std::span<const std::byte> ahead) = nullptr;
};
/// All null unless the instruction set has a dot product and 32 registers of 512 bits.
PairedTiles paired_tiles(Isa isa);

}  // namespace octavo::cpu
