// The inner loops of everything that moves data. They know sizes in bytes, and no types.
#pragma once

#include <cstddef>
#include <cstdint>

#include "octavo/kernels/cpu/isa.h"

namespace octavo::cpu {

/// One loop of a copy. Strides may be negative, and that of the source may be 0.
struct Walk {
  int64_t count = 1;
  int64_t from_stride = 0;
  int64_t to_stride = 0;
};

/// Whether `walk` steps through adjacent units of the source that share cache lines. Unless it is
/// the innermost walk, it is then best copied as the rows of a transposition.
constexpr bool shares_source_lines(const Walk& walk, int64_t unit) {
  return walk.from_stride == unit && unit < kCacheLine;
}

/// Three nested loops around a copy of `unit` bytes, with strides in bytes.
struct CopyBlock {
  Walk planes;
  Walk rows;
  Walk columns;
  int64_t unit = 1;
};

/// No byte is both read and written.
using CopyKernel = void (*)(const CopyBlock& block, const std::byte* from, std::byte* to);

/// A count from which on a kernel does not depend on it.
inline constexpr int64_t kLongWalk = 8;
/// The same for the unit.
inline constexpr int64_t kLongUnit = 1024;

/// The kernel for a block. It also serves with any long count or unit made shorter. Transposition
/// is fast where the source is dense along the rows and the target along the columns.
CopyKernel copy_kernel(Isa isa, const CopyBlock& block);

/// Writes one after another the `unit` bytes at each of `count` offsets from `from`.
using GatherKernel = void (*)(const std::byte* from, const int64_t* offsets, int64_t count,
                              int64_t unit, std::byte* to);

GatherKernel gather_kernel(Isa isa, int64_t unit);

}  // namespace octavo::cpu
