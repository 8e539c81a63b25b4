// Copies in a pattern that the shapes decide. They know no types, and count in units of 1, 2, 4, 8
// or 16 bytes.
#pragma once

#include <cstddef>

#include "octavo/kernels/cuda/movement/indexer.h"

namespace octavo::cuda {

/// Fills a dense tensor from a strided one.
struct CopyStrided {
  static constexpr auto kName = "CopyStrided";
  static constexpr int32_t kUnlisted = -1;

  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int32_t unit = 1;
  int32_t count = 0;
  Indexer source;

  /// If not null, an axis may have a list here of the source's index for each of its own. A
  /// negative entry stands for the element at `fill`.
  const int32_t* lists = nullptr;
  std::array<int32_t, kMostAxes> list_starts{};
  const std::byte* fill = nullptr;
  int32_t fill_bytes = 1;
};

/// Puts dense matrices side by side, in rows of `row` units.
struct Concatenate {
  static constexpr auto kName = "Concatenate";
  static constexpr int kMostParts = 32;

  struct Part {
    const std::byte* from = nullptr;
    int32_t count = 0;
    Divisor width;
    int32_t column = 0;
  };

  std::byte* to = nullptr;
  int32_t unit = 1;
  int32_t row = 0;
  int32_t part_count = 0;
  std::array<Part, kMostParts> parts;
};

/// Transposes matrices through shared memory, a tile at a time. Units have at most 8 bytes.
struct TransposeTiles {
  static constexpr auto kName = "TransposeTiles";

  /// The matrices in one of the two tensors. A line on one side runs across those of the other.
  struct Side {
    int32_t length = 1;  ///< Of a line, whose units are adjacent.
    int32_t stride = 0;  ///< Between lines.
    Divisor tile;        ///< The part of a line that is in one tile.
    /// Whether each tile is made of aligned words of 4 bytes. They may straddle lines only if the
    /// lines are whole and adjacent.
    bool in_words = false;
    Indexer matrices;
  };

  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int32_t unit = 1;
  int32_t matrix_count = 0;
  Side source;
  Side target;
};

}  // namespace octavo::cuda
