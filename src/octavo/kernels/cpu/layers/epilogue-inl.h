// What the tiles share: walking a job's pixels, and turning their sums into outputs.
#if defined(OCTAVO_KERNELS_CPU_LAYERS_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OCTAVO_KERNELS_CPU_LAYERS_EPILOGUE_INL_H
#undef OCTAVO_KERNELS_CPU_LAYERS_EPILOGUE_INL_H
#else
#define OCTAVO_KERNELS_CPU_LAYERS_EPILOGUE_INL_H
#endif

#include "octavo/kernels/cpu/layers/epilogue.h"
#include "octavo/kernels/cpu/layers/integer-inl.h"
#include "octavo/kernels/cpu/layers/tiles.h"

/// Before a loop over an array of vectors, so that they stay in registers.
#define OCTAVO_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {

/// Gives the origin of each pixel's window in turn, and stays on the last.
class PixelWalker {
 public:
  HWY_INLINE explicit PixelWalker(const TileJob& job)
      : origin_(job.input),
        pixel_step_(job.pixel_step),
        line_skip_(job.line_step - (job.columns * job.pixel_step)),
        columns_(job.columns),
        left_in_line_(job.columns),
        left_(job.pixels) {}

  HWY_INLINE int64_t left() const { return left_; }

  /// Takes up to `kCount` pixels. If there are fewer, the last stands in for the rest.
  template <int kCount>
  HWY_INLINE void take(const std::byte* (&origins)[kCount]) {
    if (left_in_line_ > kCount) {
      OCTAVO_UNROLLED
      for (int i = 0; i < kCount; ++i) origins[i] = origin_ + (i * pixel_step_);
      origin_ += kCount * pixel_step_;
      left_in_line_ -= kCount;
      left_ -= kCount;
      return;
    }
    OCTAVO_UNROLLED
    for (int i = 0; i < kCount; ++i) {
      origins[i] = origin_;
      if (--left_ <= 0) continue;
      origin_ += pixel_step_;
      if (--left_in_line_ == 0) {
        origin_ += line_skip_;
        left_in_line_ = columns_;
      }
    }
  }

 private:
  const std::byte* origin_;
  int64_t pixel_step_;
  int64_t line_skip_;
  int64_t columns_;
  int64_t left_in_line_;
  int64_t left_;
};

/// Stores the first `count` bytes, which are at most `kVectors * kLanes`.
template <int kVectors>
HWY_INLINE void store_bytes(U8 bytes, uint8_t* to, int64_t count) {
  if constexpr (kVectors == 1) {
    store_first(hn::LowerHalf(hn::LowerHalf(bytes)), kU8Narrow, to, count);
  } else if constexpr (kVectors == 2) {
    store_first(hn::LowerHalf(bytes), hn::Half<decltype(kU8)>(), to, count);
  } else {
    store_first(bytes, kU8, to, count);
  }
}

/// Rounds one pixel's values, in steps of the output's scale, to bytes in `narrow`'s order.
template <int kVectors>
HWY_INLINE U8 round_to_bytes(const F32 (&steps)[kVectors], int16_t zero_point) {
  const auto whole = [&](int v) HWY_ATTR { return round_to_int(steps[std::min(v, kVectors - 1)]); };
  return narrow(whole(0), whole(1), whole(kVectors > 2 ? 2 : 0), whole(kVectors > 2 ? 3 : 1),
                zero_point);
}

/// The whole of an Epilogue that is `direct`, with its constants copied out of reach of the stores.
class DirectEpilogue {
 public:
  HWY_INLINE explicit DirectEpilogue(const Epilogue& epilogue)
      : low_(hn::Set(kU8,
                     static_cast<uint8_t>(static_cast<int>(epilogue.low) + epilogue.zero_point))),
        high_(hn::Set(kU8,
                      static_cast<uint8_t>(static_cast<int>(epilogue.high) + epilogue.zero_point))),
        zero_point_(epilogue.zero_point) {}

  template <int kVectors>
  HWY_INLINE U8 apply(const I32 (&sums)[kVectors], const float* scale, const float* bias) const {
    F32 steps[kVectors];
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      steps[v] = fused_mul_add(hn::ConvertTo(kF32, sums[v]), hn::LoadU(kF32, scale + (v * kLanes)),
                               hn::LoadU(kF32, bias + (v * kLanes)));
    }
    return hn::Min(hn::Max(round_to_bytes(steps, zero_point_), low_), high_);
  }

 private:
  U8 low_;
  U8 high_;
  int16_t zero_point_;
};

/// Any Epilogue, for one panel, with its constants in registers.
template <int kVectors>
class GeneralEpilogue {
 public:
  using Pixel = F32[kVectors];

  HWY_INLINE explicit GeneralEpilogue(const TileJob& job)
      : channels_(job.channels),
        rounding_gain_(hn::Set(kF32, job.epilogue->rounding_gain)),
        rounding_low_(hn::Set(kF32, job.epilogue->rounding_low)),
        rounding_high_(hn::Set(kF32, job.epilogue->rounding_high)),
        gain_(hn::Set(kF32, job.epilogue->gain)),
        residual_gain_(hn::Set(kF32, job.epilogue->residual_gain)),
        residual_offset_(hn::Set(kF32, job.epilogue->residual_offset)),
        output_gain_(hn::Set(kF32, job.epilogue->output_gain)),
        low_(hn::Set(kF32, job.epilogue->low)),
        high_(hn::Set(kF32, job.epilogue->high)),
        zero_point_(job.epilogue->zero_point) {}

  HWY_INLINE void round(Pixel& x, bool scaled) const {
    OCTAVO_UNROLLED
    for (F32& value : x) {
      if (!scaled) value = hn::Mul(value, rounding_gain_);
      value = hn::Round(hn::Min(hn::Max(value, rounding_low_), rounding_high_));
    }
  }

  template <class T>
  HWY_INLINE void add_residual(Pixel& x, const T* residual) const {
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      if (lanes_in(v) <= 0) break;
      const F32 loaded = load_floats(residual + (v * kLanes), lanes_in(v));
      x[v] = fused_mul_add(x[v], gain_, fused_mul_add(loaded, residual_gain_, residual_offset_));
    }
  }

  HWY_INLINE void store(Pixel& x, uint8_t* output, bool scaled) const {
    OCTAVO_UNROLLED
    for (F32& value : x) {
      if (!scaled) value = hn::Mul(value, output_gain_);
      value = hn::Min(hn::Max(value, low_), high_);
    }
    store_bytes<kVectors>(in_lane_order(round_to_bytes(x, zero_point_)), output, channels_);
  }

  HWY_INLINE void store(Pixel& x, float* output, bool clamps) const {
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      if (lanes_in(v) <= 0) break;
      if (clamps) {  // Not Min and Max, which drop a NaN on some instruction sets.
        x[v] = hn::IfThenElse(hn::Lt(x[v], low_), low_, x[v]);
        x[v] = hn::IfThenElse(hn::Gt(x[v], high_), high_, x[v]);
      }
      store_first(x[v], kF32, output + (v * kLanes), lanes_in(v));
    }
  }

 private:
  HWY_INLINE int64_t lanes_in(int vector) const { return channels_ - (int64_t{vector} * kLanes); }

  int64_t channels_;
  F32 rounding_gain_, rounding_low_, rounding_high_;
  F32 gain_, residual_gain_, residual_offset_;
  F32 output_gain_, low_, high_;
  int16_t zero_point_;
};

/// Finishes `count` pixels from `first_pixel`. `sums` holds `kVectors` vectors for each, the bits
/// of int32 if `kInteger`, and is overwritten.
template <bool kInteger, int kVectors>
HWY_NOINLINE void finish_pixels(const TileJob& job, float* sums, int64_t first_pixel,
                                int64_t count) {
  constexpr int64_t kWidth = int64_t{kVectors} * kLanes;
  const Epilogue& epilogue = *job.epilogue;
  const GeneralEpilogue<kVectors> steps(job);
  const bool rounds = epilogue.rounds;
  const bool clamps = epilogue.clamps;
  const bool activates = epilogue.activation != nullptr;
  const size_t residual_size = epilogue.residual_size;
  const size_t output_size = epilogue.output_size;
  const std::byte* residual = job.residual;
  std::byte* output = job.output;
  const int64_t stride = job.output_stride;
  const int64_t first = (first_pixel * stride) + job.first_channel;

  const auto load = [&](F32(&x)[kVectors], int64_t pixel) HWY_ATTR {
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v)
      x[v] = hn::Load(kF32, sums + (pixel * kWidth) + (v * kLanes));
  };
  const auto store = [&](F32(&x)[kVectors], int64_t pixel, bool scaled) HWY_ATTR {
    const int64_t at = first + (pixel * stride);
    if (output_size == 1) {
      steps.store(x, reinterpret_cast<uint8_t*>(output) + at, scaled);
    } else {
      steps.store(x, reinterpret_cast<float*>(output) + at, clamps);
    }
  };

  F32 scale[kVectors];
  F32 bias[kVectors];
  if constexpr (kInteger) {
    OCTAVO_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      scale[v] = hn::LoadU(kF32, epilogue.scale.data() + job.first_channel + (v * kLanes));
      bias[v] = hn::LoadU(kF32, epilogue.bias.data() + job.first_channel + (v * kLanes));
    }
  }
  for (int64_t pixel = 0; pixel < count; ++pixel) {
    F32 x[kVectors];
    load(x, pixel);
    if constexpr (kInteger) {
      OCTAVO_UNROLLED
      for (int v = 0; v < kVectors; ++v) {
        x[v] = fused_mul_add(hn::ConvertTo(kF32, hn::BitCast(kI32, x[v])), scale[v], bias[v]);
      }
    }
    if (rounds) steps.round(x, kInteger);
    const int64_t at = first + (pixel * stride);
    if (residual_size == 1) {
      steps.add_residual(x, reinterpret_cast<const uint8_t*>(residual) + at);
    } else if (residual_size != 0) {
      steps.add_residual(x, reinterpret_cast<const float*>(residual) + at);
    }
    if (activates) {
      OCTAVO_UNROLLED
      for (int v = 0; v < kVectors; ++v)
        hn::Store(x[v], kF32, sums + (pixel * kWidth) + (v * kLanes));
    } else {
      store(x, pixel, kInteger);
    }
  }
  if (!activates) return;
  epilogue.activation(epilogue.function, sums, sums, count * kWidth);
  for (int64_t pixel = 0; pixel < count; ++pixel) {
    F32 x[kVectors];
    load(x, pixel);
    store(x, pixel, false);
  }
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
