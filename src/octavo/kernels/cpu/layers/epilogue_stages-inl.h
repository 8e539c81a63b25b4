// The stages of an Epilogue, each on a few vectors in registers.
#if defined(OCTAVO_KERNELS_CPU_LAYERS_EPILOGUE_STAGES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_LAYERS_EPILOGUE_STAGES_INL_H
#undef OCTAVO_KERNELS_CPU_LAYERS_EPILOGUE_STAGES_INL_H
#else
#define OCTAVO_KERNELS_CPU_LAYERS_EPILOGUE_STAGES_INL_H
#endif

#include "octavo/kernels/cpu/layers/epilogue.h"
#include "octavo/kernels/cpu/layers/integer-inl.h"
#include "octavo/kernels/cpu/layers/tiles.h"
#include "octavo/kernels/cpu/math-inl.h"

/// Before a loop over an array of vectors, so that they stay in registers.
#define OCTAVO_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

/// A panel touches a few lines of each pixel, through masks. Hardware prefetchers follow that
/// badly.
template <class T>
HWY_INLINE void prefetch_later_pixel(const T* element, int64_t stride) {
  constexpr int64_t kPixelsAhead = 12;
  __builtin_prefetch(element + (kPixelsAhead * stride));
}

/// The same, for all of a pixel's `kVectors` vectors.
template <int kVectors, class T>
HWY_INLINE void prefetch_later(const T* element, int64_t stride) {
  OCTAVO_UNROLLED
  for (int lane = 0; lane < kVectors * kLanes; lane += 64 / sizeof(T)) {
    prefetch_later_pixel(element + lane, stride);
  }
}

/// The lanes of a vector that hold channels. No memory is touched for the others.
template <class D>
class UsedLanes {
 public:
  using T = hn::TFromD<D>;

  UsedLanes() = default;
#if HWY_TARGET <= HWY_AVX3
  HWY_INLINE explicit UsedLanes(int64_t count)
      : mask_(hn::FirstN(D(), std::clamp<int64_t>(count, 0, 64))) {}
  HWY_INLINE hn::Vec<D> load(const T* from) const { return hn::MaskedLoad(mask_, D(), from); }
  HWY_INLINE void store(hn::Vec<D> vector, T* to) const {
    hn::BlendedStore(vector, mask_, D(), to);
  }

 private:
  hn::Mask<D> mask_;
#else
  HWY_INLINE explicit UsedLanes(int64_t count) : count_(std::max<int64_t>(count, 0)) {}
  HWY_INLINE hn::Vec<D> load(const T* from) const { return load_first(D(), from, count_); }
  HWY_INLINE void store(hn::Vec<D> vector, T* to) const { store_first(vector, D(), to, count_); }

 private:
  int64_t count_ = 0;
#endif
};

/// The Epilogue's first stage, for one vector of channels.
class SumScaler {
 public:
  HWY_INLINE SumScaler(const Epilogue& epilogue, int64_t first_channel)
      : scale_(hn::LoadU(kF32, epilogue.scale.data() + first_channel)),
        bias_(hn::LoadU(kF32, epilogue.bias.data() + first_channel)) {}

  HWY_INLINE F32 operator()(I32 sums) const {
    return fused(hn::ConvertTo(kF32, sums), scale_, bias_);
  }

 private:
  F32 scale_;
  F32 bias_;
};

/// The Epilogue's last stage for uint8: four vectors at a time become one of bytes.
class ByteRounder {
 public:
  HWY_INLINE explicit ByteRounder(const Epilogue& epilogue)
      : low_(hn::Set(kU8, epilogue.low_byte)),
        high_(hn::Set(kU8, epilogue.high_byte)),
        zero_point_(hn::Set(kI16, epilogue.zero_point)),
        only_saturates_(epilogue.only_saturates) {}

  /// From whole steps of the output's scale, to bytes in `narrow`'s order.
  HWY_INLINE U8 operator()(I32 a, I32 b, I32 c, I32 d) const {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
    const auto first = OCTAVO_X86(packs_epi32)(a.raw, b.raw);
    const auto second = OCTAVO_X86(packs_epi32)(c.raw, d.raw);
    if (only_saturates_) return U8{OCTAVO_X86(packus_epi16)(first, second)};
    const U8 bytes{OCTAVO_X86(packus_epi16)(hn::SaturatedAdd(I16{first}, zero_point_).raw,
                                            hn::SaturatedAdd(I16{second}, zero_point_).raw)};
#else
    const U8 bytes = narrow(a, b, c, d, zero_point_);
    if (only_saturates_) return bytes;
#endif
    return hn::Min(hn::Max(bytes, low_), high_);
  }

 private:
  U8 low_;
  U8 high_;
  I16 zero_point_;
  bool only_saturates_;
};

/// Rounds pixels' values, given in steps of the output's scale, and stores them as uint8.
template <int kVectors>
class ByteWriter {
 public:
  /// How many pixels share one vector of bytes.
  static constexpr int kGroup = 4 / kVectors;

  HWY_INLINE explicit ByteWriter(const TileJob& job)
      : used_(job.channels), rounder_(*job.epilogue) {}

  /// In `narrow`'s order. The values must be within int32's range.
  HWY_INLINE U8 round(const F32 (&steps)[kVectors]) const {
    const I32 a = round_to_int(steps[0]);
    const I32 b = round_to_int(steps[std::min(1, kVectors - 1)]);
    const I32 c = kVectors > 2 ? round_to_int(steps[std::min(2, kVectors - 1)]) : a;
    const I32 d = kVectors > 2 ? round_to_int(steps[kVectors - 1]) : b;
    return rounder_(a, b, c, d);
  }

  HWY_INLINE void store(U8 bytes, uint8_t* to) const { used_.store(part<0>(bytes), to); }

  HWY_INLINE void write(const F32 (&steps)[kVectors], uint8_t* to) const {
    store(in_lane_order(round(steps)), to);
  }

  /// The first `count` of some pixels that are rounded already, `stride` bytes apart.
  template <int kPixels>
  HWY_INLINE void write(const I32 (&steps)[kPixels][kVectors], int64_t count, uint8_t* to,
                        int64_t stride) const {
    OCTAVO_UNROLLED
    for (int p = 0; p < kPixels; p += kGroup) {
      if (p >= count) break;
      const auto at = [&](int i) OCTAVO_VECTOR_LAMBDA {
        return steps[std::min(p + (i / kWidth), kPixels - 1)][std::min(i % kWidth, kVectors - 1)];
      };
      const U8 bytes = in_lane_order(rounder_(at(0), at(1), at(2), at(3)));
      const auto store_pixel = [&]<int kPart>() OCTAVO_VECTOR_LAMBDA {
        if constexpr (kPart < kGroup) {
          if (p + kPart >= kPixels || p + kPart >= count) return;
          prefetch_later_pixel(to, stride);
          used_.store(part<kPart>(bytes), to);
          to += stride;
        }
      };
      store_pixel.template operator()<0>();
      store_pixel.template operator()<1>();
      store_pixel.template operator()<2>();
      store_pixel.template operator()<3>();
    }
  }

 private:
  static constexpr int kWidth = 4 / kGroup;
  using Bytes = hn::CappedTag<uint8_t, kWidth * kLanes>;

  template <bool kUpper, class V>
  HWY_INLINE static auto half(V bytes) {
    if constexpr (kUpper) {
      return hn::UpperHalf(hn::Half<hn::DFromV<V>>(), bytes);
    } else {
      return hn::LowerHalf(bytes);
    }
  }

  /// The bytes of one pixel of a group.
  template <int kPart>
  HWY_INLINE static hn::Vec<Bytes> part(U8 bytes) {
    if constexpr (kGroup == 4) {
      return half<(kPart % 2 == 1)>(half<(kPart / 2 == 1)>(bytes));
    } else if constexpr (kGroup == 2) {
      return half<(kPart == 1)>(bytes);
    } else {
      return bytes;
    }
  }

  UsedLanes<Bytes> used_;
  ByteRounder rounder_;
};

/// The Epilogue's slopes and clamp, and the store of one pixel's values as float32.
template <int kVectors>
class FloatWriter {
 public:
  HWY_INLINE explicit FloatWriter(const TileJob& job)
      : slopes_(job.epilogue->slopes.empty() ? nullptr : job.epilogue->slopes.data()),
        low_(hn::Set(kF32, job.epilogue->low)),
        high_(hn::Set(kF32, job.epilogue->high)) {
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) used_[v] = Used(job.channels - (int64_t{v} * kLanes));
  }

  HWY_INLINE void write(const F32 (&x)[kVectors], int64_t first_channel, float* to) const {
    if (slopes_ == nullptr) {
      OCTAVO_UNROLLED
      for (int v = 0; v < kVectors; ++v) used_[v].store(bounded(x[v]), to + (v * kLanes));
      return;
    }
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      const F32 sloped = hn::Mul(x[v], hn::LoadU(kF32, slopes_ + first_channel + (v * kLanes)));
      used_[v].store(hn::IfThenElse(hn::Lt(x[v], hn::Zero(kF32)), sloped, x[v]), to + (v * kLanes));
    }
  }

 private:
  using Used = UsedLanes<hn::ScalableTag<float>>;

  HWY_INLINE F32 bounded(F32 value) const { return at_most(at_least(value, low_), high_); }

  const float* slopes_;
  Used used_[kVectors];
  F32 low_, high_;
};

template <int kVectors>
HWY_INLINE void scale_sums(const I32 (&sums)[kVectors], const float* scale, const float* bias,
                           F32 (&x)[kVectors]) {
  OCTAVO_UNROLLED
  for (int v = 0; v < kVectors; ++v) {
    x[v] = fused(hn::ConvertTo(kF32, sums[v]), hn::LoadU(kF32, scale + (v * kLanes)),
                 hn::LoadU(kF32, bias + (v * kLanes)));
  }
}

/// The Epilogue's rounding and residual.
template <class T, int kVectors>
class ResidualAdder {
 public:
  HWY_INLINE explicit ResidualAdder(const TileJob& job)
      : low_(hn::Set(kF32, job.epilogue->rounding_low)),
        high_(hn::Set(kF32, job.epilogue->rounding_high)),
        gain_(hn::Set(kF32, job.epilogue->gain)),
        residual_gain_(hn::Set(kF32, job.epilogue->residual_gain)),
        residual_offset_(hn::Set(kF32, job.epilogue->residual_offset)) {
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) used_[v] = Used(job.channels - (int64_t{v} * kLanes));
  }

  HWY_INLINE void add(F32 (&x)[kVectors], const T* residual, bool rounds) const {
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      if (rounds) x[v] = hn::Round(hn::Min(hn::Max(x[v], low_), high_));
      const F32 loaded = as_floats(used_[v].load(residual + (v * kLanes)));
      x[v] = fused(x[v], gain_, fused(loaded, residual_gain_, residual_offset_));
    }
  }

 private:
  using Used = UsedLanes<hn::Rebind<T, hn::ScalableTag<float>>>;

  HWY_INLINE static F32 as_floats(F32 floats) { return floats; }
  HWY_INLINE static F32 as_floats(hn::Vec<hn::Rebind<uint8_t, hn::ScalableTag<float>>> bytes) {
    return hn::ConvertTo(kF32, hn::PromoteTo(kI32, bytes));
  }

  Used used_[kVectors];
  F32 low_, high_, gain_, residual_gain_, residual_offset_;
};

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
