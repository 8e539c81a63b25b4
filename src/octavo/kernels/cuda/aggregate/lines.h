// How threads share the lines of a tensor that is seen as [outer, length, inner].
#pragma once

#include <algorithm>
#include <bit>

#include "octavo/base/integer.h"
#include "octavo/kernels/cuda/aggregate/operands.h"
#include "octavo/kernels/cuda/divisor.h"

namespace octavo::cuda {

/// What the elements of a pack are.
enum class Walk : uint8_t {
  Single,
  Along,   ///< Neighbours in one line.
  Across,  ///< One from each of some neighbouring lines.
};

/// A team of threads takes a bundle: one line, or the lines of a pack. Its members take turns at
/// the bundle's packs. The plan depends on the shape alone, so every GPU sums in the same order.
struct Lines {
  static constexpr int kMostThreads = 512;
  /// Packs that a thread keeps in registers.
  static constexpr int held(Walk walk) { return walk == Walk::Single ? 16 : 8; }

  /// When lines are cut into parts, each with a result of its own.
  enum class Parts : uint8_t { Never, IfFewAndLong, UntilResident };

  struct Options {
    int element_size = 4;
    int widest = kPackWidth;
    Parts parts = Parts::Never;
  };

  Lines() = default;
  /// `length` and the number of lines are below 2^30. There is at least one line.
  Lines(int64_t outer, int64_t line_length, int64_t inner_size, const Options& options)
      : length(static_cast<int32_t>(line_length)), inner(static_cast<int32_t>(inner_size)) {
    constexpr int64_t kBusyThreads = 1 << 17;
    constexpr int64_t kLongestChain = 256;  // Of additions, whose errors pile up.
    const int width = pack_width(inner == 1 ? length : inner, options.widest);
    if (width > 1) walk = inner == 1 ? Walk::Along : Walk::Across;
    side_by_side = Divisor(walk == Walk::Across ? inner / width : inner);
    bundles = static_cast<int32_t>(outer * side_by_side.value());
    steps = walk == Walk::Along ? length / width : length;

    // A warp reads whole cache lines, or whole sectors where that would leave too few blocks.
    const int run = std::min((bundles >= 4096 ? 128 : 32) / (width * options.element_size), 32);
    while ((1 << lane_bits) < std::min(run, side_by_side.value())) ++lane_bits;
    const auto chain = [&] { return ceil_div(steps, int64_t{team()} * parts); };
    const auto idle = [&] { return int64_t{bundles} * team() * parts < kBusyThreads; };
    const auto wants_more = [&] {
      if (threads_abreast() < 32 && chain() > 1 && idle()) return true;
      if (chain() <= held(walk)) return false;
      return options.parts != Parts::IfFewAndLong || idle() || chain() > kLongestChain ||
             (threads_abreast() < 32 && (1 << lane_bits) < run);
    };
    const bool until_resident = options.parts == Parts::UntilResident;
    while (threads_abreast() < kMostThreads / (until_resident ? 2 : 1) && wants_more()) ++team_bits;
    // A second kernel costs as much as a few rounds of loads.
    if (until_resident ||
        (options.parts == Parts::IfFewAndLong && chain() > int64_t{3} * held(walk))) {
      while (parts < (1 << 15) && wants_more()) parts *= 2;
    }
    part_steps = static_cast<int32_t>(std::max<int64_t>(chain(), 1) * team());
    parts = static_cast<int32_t>(std::max<int64_t>(ceil_div(steps, part_steps), 1));
    threads = std::max(threads_abreast(), idle() ? 64 : 256);
  }

  constexpr int team() const { return 1 << team_bits; }
  /// Whether a part fits in the registers of its team.
  constexpr bool resident() const { return part_steps <= held(walk) * team(); }
  /// Teams whose bundles are neighbours are interleaved, so that their loads coalesce.
  constexpr int threads_abreast() const { return team() << lane_bits; }

  int32_t length = 0;
  int32_t inner = 1;
  Walk walk = Walk::Single;
  Divisor side_by_side;  ///< Bundles in `inner`.
  int32_t bundles = 0;
  int32_t steps = 0;  ///< Packs in a bundle.
  int32_t parts = 1;
  int32_t part_steps = 0;
  int lane_bits = 0;  ///< The logarithm of the number of teams that are interleaved.
  int team_bits = 0;
  int threads = 1;  ///< In a block.
};

}  // namespace octavo::cuda
