#include "octavo/kernels/cpu/copy.h"

#include <algorithm>
#include <cstring>

#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/copy.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
  return hn::LoadU(d, reinterpret_cast<const hn::TFromD<D>*>(from));
}

template <class D>
HWY_INLINE void store(hn::Vec<D> vector, D d, std::byte* to) {
  hn::StoreU(vector, d, reinterpret_cast<hn::TFromD<D>*>(to));
}

/// Copies from `kWidth` up to twice as many bytes, as two pieces that overlap. Fewer go to the next
/// narrower width.
template <int64_t kWidth>
HWY_INLINE void copy_short(const std::byte* from, std::byte* to, int64_t unit) {
  if constexpr (kWidth > 0) {
    if (unit < kWidth) return copy_short<kWidth / 2>(from, to, unit);
    const hn::CappedTag<uint8_t, kWidth> d;
    store(load(d, from), d, to);
    store(load(d, from + unit - kWidth), d, to + unit - kWidth);
  }
}

/// Copies `kUnit` bytes, or if that is 0, `unit` bytes.
template <int64_t kUnit>
HWY_INLINE void copy_unit(const std::byte* from, std::byte* to, int64_t unit) {
  constexpr auto kWidth = static_cast<int64_t>(hn::MaxLanes(kU8));
  if constexpr (kUnit > 0) {
    std::memcpy(to, from, kUnit);
  } else if (unit < kWidth) {
    copy_short<kWidth / 2>(from, to, unit);
  } else if (unit < kLongUnit) {
    for (int64_t i = 0; i + kWidth < unit; i += kWidth) store(load(kU8, from + i), kU8, to + i);
    store(load(kU8, from + unit - kWidth), kU8, to + unit - kWidth);
  } else {
    std::memcpy(to, from, unit);
  }
}

template <int64_t kUnit>
HWY_INLINE void copy_row(Walk columns, int64_t unit, const std::byte* from, std::byte* to) {
  for (int64_t i = 0; i < columns.count; ++i) {
    copy_unit<kUnit>(from + (i * columns.from_stride), to + (i * columns.to_stride), unit);
  }
}

template <class T>
HWY_INLINE void fill_row(Walk columns, int64_t /*unit*/, const std::byte* from, std::byte* to) {
  const hn::ScalableTag<T> d;
  T value;
  std::memcpy(&value, from, sizeof(T));
  for (int64_t i = 0; i < columns.count; i += static_cast<int64_t>(hn::MaxLanes(d))) {
    store_first(hn::Set(d, value), d, reinterpret_cast<T*>(to) + i, columns.count - i);
  }
}

template <int64_t kUnit>
HWY_INLINE void copy_every_other(Walk columns, int64_t /*unit*/, const std::byte* HWY_RESTRICT from,
                                 std::byte* HWY_RESTRICT to) {
  copy_row<kUnit>({columns.count, 2 * kUnit, kUnit}, kUnit, from, to);
}

template <auto kRow>
HWY_INLINE void each_row(const CopyBlock& block, const std::byte* from, std::byte* to) {
  for (int64_t i = 0; i < block.rows.count; ++i) {
    kRow(block.columns, block.unit, from + (i * block.rows.from_stride),
         to + (i * block.rows.to_stride));
  }
}

template <auto kPlane>
void each_plane(const CopyBlock& shared, const std::byte* from, std::byte* to) {
  const CopyBlock block = shared;  // A local, which stores of bytes cannot be thought to change.
  for (int64_t i = 0; i < block.planes.count; ++i) {
    kPlane(block, from + (i * block.planes.from_stride), to + (i * block.planes.to_stride));
  }
}

template <auto kRow>
constexpr CopyKernel kByRows = each_plane<each_row<kRow>>;

/// Transposes a square whose side is 16 bytes, by log2(side) perfect shuffles.
template <class T>
HWY_INLINE void transpose_square(const std::byte* from, int64_t from_stride, std::byte* to,
                                 int64_t to_stride) {
  constexpr int kSide = 16 / sizeof(T);
  const hn::Full128<T> d;
  hn::Vec<decltype(d)> lines[kSide];
  for (int i = 0; i < kSide; ++i) lines[i] = load(d, from + (i * from_stride));
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    hn::Vec<decltype(d)> mixed[kSide];
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, lines[i], lines[i + (kSide / 2)]);
      mixed[(2 * i) + 1] = hn::InterleaveUpper(d, lines[i], lines[i + (kSide / 2)]);
    }
    for (int i = 0; i < kSide; ++i) lines[i] = mixed[i];
  }
  for (int i = 0; i < kSide; ++i) store(lines[i], d, to + (i * to_stride));
}

template <class T>
HWY_INLINE void transpose(const CopyBlock& block, const std::byte* from, std::byte* to) {
  constexpr int64_t kUnit = sizeof(T);
  constexpr int64_t kSide = 16 / kUnit;
  // A band of columns fills whole cache lines of the target, and reads few enough of the source
  // that they stay in cache until they are used up.
  constexpr int64_t kBand = std::max<int64_t>(64 / kUnit, 16);
  const int64_t rows = block.rows.count;
  const int64_t columns = block.columns.count;
  if (rows < kSide || columns < kSide) return each_row<copy_row<kUnit>>(block, from, to);
  const int64_t from_stride = block.columns.from_stride;
  const int64_t to_stride = block.rows.to_stride;
  constexpr int64_t kSlab = 64;
  for (int64_t slab = 0; slab < rows; slab += kSlab) {
    for (int64_t band = 0; band < columns; band += kBand) {
      for (int64_t i = slab; i < std::min(rows, slab + kSlab); i += kSide) {
        for (int64_t j = band; j < std::min(columns, band + kBand); j += kSide) {
          // The last squares overlap their neighbours.
          const int64_t row = std::min(i, rows - kSide);
          const int64_t column = std::min(j, columns - kSide);
          transpose_square<T>(from + (column * from_stride) + (row * kUnit), from_stride,
                              to + (row * to_stride) + (column * kUnit), to_stride);
        }
      }
    }
  }
}

/// For a unit that is too large for squares. Row by row, each line of the source would be fetched
/// once for every unit in it.
template <int64_t kUnit>
HWY_INLINE void transpose_in_tiles(const CopyBlock& block, const std::byte* from, std::byte* to) {
  constexpr int64_t kSlab = 128;
  constexpr int64_t kBand = 16;
  const auto& [planes, rows, columns, unit] = block;
  for (int64_t slab = 0; slab < rows.count; slab += kSlab) {
    for (int64_t band = 0; band < columns.count; band += kBand) {
      const CopyBlock tile = {
          {},
          {std::min(kSlab, rows.count - slab), rows.from_stride, rows.to_stride},
          {std::min(kBand, columns.count - band), columns.from_stride, columns.to_stride},
          unit};
      each_row<copy_row<kUnit>>(tile,
                                from + (slab * rows.from_stride) + (band * columns.from_stride),
                                to + (slab * rows.to_stride) + (band * columns.to_stride));
    }
  }
}

/// Moves a vector from each of `kPlanes` planes into pixels, or with `kSplit`, the other way.
template <int kPlanes, bool kSplit, class D>
HWY_INLINE void weave_vector(D d, const std::byte* from, std::byte* to, int64_t plane_stride) {
  using T = hn::TFromD<D>;
  hn::Vec<D> v[kPlanes];
  if constexpr (kSplit) {
    const auto* pixels = reinterpret_cast<const T*>(from);
    if constexpr (kPlanes == 2) hn::LoadInterleaved2(d, pixels, v[0], v[1]);
    if constexpr (kPlanes == 3) hn::LoadInterleaved3(d, pixels, v[0], v[1], v[2]);
    if constexpr (kPlanes == 4) hn::LoadInterleaved4(d, pixels, v[0], v[1], v[2], v[3]);
    for (int i = 0; i < kPlanes; ++i) store(v[i], d, to + (i * plane_stride));
  } else {
    auto* pixels = reinterpret_cast<T*>(to);
    for (int i = 0; i < kPlanes; ++i) v[i] = load(d, from + (i * plane_stride));
    if constexpr (kPlanes == 2) hn::StoreInterleaved2(v[0], v[1], d, pixels);
    if constexpr (kPlanes == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, pixels);
    if constexpr (kPlanes == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, pixels);
  }
}

/// Transposes between a few planes and dense pixels, if there are enough for a vector.
template <int kPlanes, bool kSplit, class D>
HWY_INLINE bool weave_with(D d, const CopyBlock& block, const std::byte* from, std::byte* to) {
  constexpr auto kWidth = static_cast<int64_t>(hn::MaxLanes(D()));
  constexpr int64_t kUnit = sizeof(hn::TFromD<D>);
  const int64_t pixels = kSplit ? block.columns.count : block.rows.count;
  const int64_t plane_stride = kSplit ? block.rows.to_stride : block.columns.from_stride;
  if (pixels < kWidth) return false;
  for (int64_t i = 0; i < pixels; i += kWidth) {
    const int64_t offset = std::min(i, pixels - kWidth) * kUnit;
    weave_vector<kPlanes, kSplit>(d, from + (offset * (kSplit ? kPlanes : 1)),
                                  to + (offset * (kSplit ? 1 : kPlanes)), plane_stride);
  }
  return true;
}

template <class T, int kPlanes, bool kSplit>
HWY_INLINE void weave(const CopyBlock& block, const std::byte* from, std::byte* to) {
  if (weave_with<kPlanes, kSplit>(hn::ScalableTag<T>(), block, from, to)) return;
  if (weave_with<kPlanes, kSplit>(hn::Full128<T>(), block, from, to)) return;
  kByRows<copy_row<sizeof(T)>>({{}, block.rows, block.columns, block.unit}, from, to);
}

template <class T, bool kSplit>
CopyKernel weave_kernel(int64_t planes, int64_t pixel_stride) {
  if (pixel_stride != planes * static_cast<int64_t>(sizeof(T))) return nullptr;
  switch (planes) {
    case 2: return each_plane<weave<T, 2, kSplit>>;
    case 3: return each_plane<weave<T, 3, kSplit>>;
    case 4: return each_plane<weave<T, 4, kSplit>>;
    default: return nullptr;
  }
}

template <class T>
CopyKernel kernel_for(const Walk& rows, const Walk& columns) {
  constexpr int64_t kUnit = sizeof(T);
  if (columns.to_stride != kUnit) return kByRows<copy_row<kUnit>>;
  if (columns.from_stride == 0) return kByRows<fill_row<T>>;
  if constexpr (kUnit == 1 || kUnit == 4) {
    if (rows.from_stride == kUnit) {
      if (auto join = weave_kernel<T, false>(columns.count, rows.to_stride)) return join;
      if (auto split = weave_kernel<T, true>(rows.count, columns.from_stride)) return split;
      return each_plane<transpose<T>>;
    }
    if (columns.from_stride == 2 * kUnit) return kByRows<copy_every_other<kUnit>>;
  }
  return rows.from_stride == kUnit ? each_plane<transpose<T>> : kByRows<copy_row<kUnit>>;
}

template <int64_t kUnit>
CopyKernel kernel_for(const CopyBlock& block) {
  return shares_source_lines(block.rows, block.unit) ? each_plane<transpose_in_tiles<kUnit>>
                                                     : kByRows<copy_row<kUnit>>;
}

template <int64_t kUnit>
void gather(const std::byte* from, const int64_t* offsets, int64_t count, int64_t unit,
            std::byte* to) {
  for (int64_t i = 0; i < count; ++i) copy_unit<kUnit>(from + offsets[i], to + (i * unit), unit);
}

}  // namespace

CopyKernel copy_kernel(const CopyBlock& block) {
  switch (block.unit) {
    case 1: return kernel_for<uint8_t>(block.rows, block.columns);
    case 2: return kernel_for<uint16_t>(block.rows, block.columns);
    case 4: return kernel_for<uint32_t>(block.rows, block.columns);
    case 8: return kernel_for<uint64_t>(block.rows, block.columns);
    case 16: return kernel_for<16>(block);
    default: return kernel_for<0>(block);
  }
}

GatherKernel gather_kernel(int64_t unit) {
  switch (unit) {
    case 1: return gather<1>;
    case 4: return gather<4>;
    case 8: return gather<8>;
    case 16: return gather<16>;
    default: return gather<0>;
  }
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

CopyKernel copy_kernel(Isa isa, const CopyBlock& block) {
  return OCTAVO_DISPATCH(isa, copy_kernel)(block);
}

GatherKernel gather_kernel(Isa isa, int64_t unit) {
  return OCTAVO_DISPATCH(isa, gather_kernel)(unit);
}

}  // namespace octavo::cpu
#endif
