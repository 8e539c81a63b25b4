// Making quads of pixels, and a depthwise layer on them: four pixels of one slice at a time.
#include "octavo/kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/blocks/quad_tiles.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/blocks/quads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
#if HWY_TARGET == HWY_EMU128

QuadKernels quad_kernels_for(Isa /*isa*/, const QuadShape& /*shape*/) { return {}; }

#else
namespace {

/// Undoes `in_lane_order`: each 128-bit block gets four channels of each slice.
HWY_INLINE U8 dealt_to_blocks(U8 channels) {
  if constexpr (kLanes == 4) return channels;
  HWY_ALIGN static constexpr std::array<int32_t, kLanes> kOrder = [] {
    std::array<int32_t, kLanes> order{};
    for (int i = 0; i < kLanes; ++i) order[i] = (i % 4 * (kLanes / 4)) + (i / 4);
    return order;
  }();
  const auto order = hn::SetTableIndices(kI32, kOrder.data());
  return hn::BitCast(kU8, hn::TableLookupLanes(hn::BitCast(kI32, channels), order));
}

/// Stores a vector for each slice, whose lanes have one channel of a, b, c and d.
HWY_INLINE void store_interleaved(U8 a, U8 b, U8 c, U8 d, int slices, int64_t slice_bytes,
                                  std::byte* to) {
  const auto store = [&](int slice, I16 vector) OCTAVO_VECTOR_LAMBDA {
    store_vector(hn::BitCast(kI32, vector), to + (slice * slice_bytes));
  };
  I16 first = hn::BitCast(kI16, hn::InterleaveLower(kU8, a, b));
  I16 second = hn::BitCast(kI16, hn::InterleaveLower(kU8, c, d));
  store(0, hn::InterleaveLower(kI16, first, second));
  if (slices == 1) return;
  store(1, hn::InterleaveUpper(kI16, first, second));
  if (slices == 2) return;
  first = hn::BitCast(kI16, hn::InterleaveUpper(kU8, a, b));
  second = hn::BitCast(kI16, hn::InterleaveUpper(kU8, c, d));
  store(2, hn::InterleaveLower(kI16, first, second));
  if (slices == 3) return;
  store(3, hn::InterleaveUpper(kI16, first, second));
}

/// One line. `load` takes a vector of bytes from a pixel, whatever follows its channels.
template <bool kWords, class Load>
HWY_INLINE void interleave_line(const std::byte* pixels, int64_t pixel_step, const LineJob& job,
                                const Load& load, std::byte* to) {
  const U8 padding = hn::Set(kU8, job.padding);
  const U8 zero = hn::Zero(kU8);
  const auto columns = static_cast<uint64_t>(job.columns);
  const auto store_quad = [&](U8 a, U8 b, U8 c, U8 d) OCTAVO_VECTOR_LAMBDA {
    if constexpr (kWords) {
      store_interleaved(a, zero, b, zero, job.slices, job.slice_bytes, to);
      store_interleaved(c, zero, d, zero, job.slices, job.slice_bytes, to + kVectorBytes);
    } else {
      store_interleaved(a, b, c, d, job.slices, job.slice_bytes, to);
    }
    to += (kWords ? 2 : 1) * kVectorBytes;
  };
  const auto inside = [&](int64_t column) OCTAVO_VECTOR_LAMBDA {
    return dealt_to_blocks(load(pixels + (column * pixel_step)));
  };
  const auto anywhere = [&](int64_t column) OCTAVO_VECTOR_LAMBDA {
    return static_cast<uint64_t>(column) < columns ? inside(column) : padding;
  };
  const int64_t end = (job.quads * kQuadPixels) - job.lead;
  for (int64_t x = -job.lead; x < end; x += kQuadPixels) {
    if (x >= 0 && x + kQuadPixels <= job.columns) {
      store_quad(inside(x), inside(x + 1), inside(x + 2), inside(x + 3));
    } else {
      store_quad(anywhere(x), anywhere(x + 1), anywhere(x + 2), anywhere(x + 3));
    }
  }
}

template <bool kWords>
HWY_NOINLINE void interleave_last_line(const std::byte* first, const PixelLines& pixels,
                                       const LineJob& job, std::byte* to) {
  const auto load = [&](const std::byte* pixel) HWY_ATTR {
    return load_first(kU8, reinterpret_cast<const uint8_t*>(pixel), pixels.end - pixel);
  };
  interleave_line<kWords>(first, pixels.pixel_step, job, load, to);
}

template <bool kWords>
void interleave(const PixelLines& source, const LineJob& target) {
  // Copies, which the stores cannot alias.
  const PixelLines pixels = source;
  const LineJob job = target;
  const auto load = [](const std::byte* pixel) OCTAVO_VECTOR_LAMBDA {
    return hn::LoadU(kU8, reinterpret_cast<const uint8_t*>(pixel));
  };
  const int64_t reach = ((job.columns - 1) * pixels.pixel_step) + kVectorBytes;
  for (int64_t line = 0; line < job.lines; ++line) {
    const std::byte* first = pixels.first + (line * pixels.line_step);
    std::byte* to = job.memory + job.offsets[line];
    if (pixels.end - first >= reach) {
      interleave_line<kWords>(first, pixels.pixel_step, job, load, to);
    } else {
      interleave_last_line<kWords>(first, source, target, to);
    }
  }
}

/// One pixel's slice, of four that are in order.
template <int kPixel>
HWY_INLINE hn::Vec<decltype(kU8Narrow)> slice_of(U8 pixels) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (kPixel > 0) return {_mm512_extracti32x4_epi32(pixels.raw, kPixel)};
#endif
  const auto half =
      kPixel < 2 ? hn::LowerHalf(pixels) : hn::UpperHalf(hn::Half<decltype(kU8)>(), pixels);
  return kPixel % 2 == 0 ? hn::LowerHalf(half) : hn::UpperHalf(kU8Narrow, half);
}

/// Out of line, so that the loop keeps its registers.
[[maybe_unused]] HWY_NOINLINE void store_channels(U8 bytes, int64_t pixels, int64_t channels,
                                                  int64_t stride, uint8_t* to) {
  HWY_ALIGN uint8_t slices[kQuadPixels][kLanes];
  hn::Store(bytes, kU8, slices[0]);
  for (int64_t p = 0; p < pixels; ++p) std::memcpy(to + (p * stride), slices[p], channels);
}

/// Stores some channels of the first of four pixels, from bytes in their order.
HWY_INLINE void store_pixels(U8 bytes, int64_t pixels, int64_t channels, int64_t stride,
                             uint8_t* to) {
  if constexpr (kLanes < 16) {
    if (channels < kLanes) return store_channels(bytes, pixels, channels, stride, to);
  }
  store_first(slice_of<0>(bytes), kU8Narrow, to, channels);
  if (pixels > 1) store_first(slice_of<1>(bytes), kU8Narrow, to + stride, channels);
  if (pixels > 2) store_first(slice_of<2>(bytes), kU8Narrow, to + (2 * stride), channels);
  if (pixels > 3) store_first(slice_of<3>(bytes), kU8Narrow, to + (3 * stride), channels);
}

/// The weights of one slice, and their products with the windows of four neighbouring pixels.
template <bool kDot, QuadShape kShape>
class SliceWeights {
 public:
  HWY_INLINE SliceWeights(const QuadJob& job, int64_t channel)
      : weights_(job.weights + (channel * kVectors * kStepBytes)),
        initial_(hn::LoadU(kI32, &job.epilogue->initial[channel])) {
    if constexpr (kHeld) {
      OCTAVO_UNROLLED
      for (int i = 0; i < kVectors; ++i) held_[i] = load_weights<I32>(weights_, i);
    }
  }

  /// The first window's rows begin at the offsets in `lines` from `group`.
  HWY_INLINE void sum(const std::byte* group, const int64_t (&lines)[kShape.size],
                      I32 (&sums)[kQuadPixels]) const {
    I32 chains[kChains][kQuadPixels];
    OCTAVO_UNROLLED
    for (int i = 0; i < kChains * kQuadPixels; ++i) {
      chains[i / kQuadPixels][i % kQuadPixels] = i < kQuadPixels ? initial_ : hn::Zero(kI32);
    }
    const std::byte* weights = weights_;
    // Or GCC would copy them all to the stack.
    if constexpr (!kHeld) asm volatile("" : "+r"(weights));
    OCTAVO_UNROLLED
    for (int y = 0; y < kShape.size; ++y) {
      I32 lanes[kStarts];
      load_lanes(group + lines[y], lanes);
      OCTAVO_UNROLLED
      for (int i = 0; i < kRowVectors; ++i) {
        const int phase = i / kPieces;
        const int piece = i % kPieces;
        const int index = (y * kRowVectors) + i;
        const I32 weight = kHeld ? held_[index] : load_weights<I32>(weights, index);
        OCTAVO_UNROLLED
        for (int p = phase; p < kQuadPixels; p += kPhases) {
          I32& sum = chains[piece % kChains][p];
          sum = Product::multiply_add(sum, lanes[start_of(p, piece)], weight);
        }
      }
    }
    OCTAVO_UNROLLED
    for (int p = 0; p < kQuadPixels; ++p) {
      sums[p] = kChains == 1 ? chains[0][p] : hn::Add(chains[0][p], chains[kChains - 1][p]);
    }
  }

 private:
  using Product = std::conditional_t<kShape.words, WordProduct<kDot>, ByteProduct<kDot>>;
  static constexpr int kPieces = kShape.pieces();
  static constexpr int kPhases = kShape.phases();
  static constexpr int kRowVectors = kPhases * kPieces;
  static constexpr int kVectors = kShape.weight_vectors();
  static constexpr bool kHeld = kManyRegisters && kVectors <= 16;
  /// Sums for each pixel, so that long chains of products do not wait for one another.
  static constexpr int kChains = kDot && kManyRegisters && kShape.size > 3 ? 2 : 1;

  /// Half of the pixel at which the lanes begin that meet a piece of a window.
  static constexpr int start_of(int window, int piece) {
    return ((window * kShape.stride) + (piece * kShape.lane_pixels())) / 2;
  }
  static constexpr int kStarts = start_of(kQuadPixels - 1, kPieces - 1) + 1;

  HWY_INLINE static void load_lanes(const std::byte* line, I32 (&lanes)[kStarts]) {
    const auto load = [&](int index) OCTAVO_VECTOR_LAMBDA {
      return hn::BitCast(kI32, held(hn::BitCast(kI16, load_weights<I32>(line, index))));
    };
    OCTAVO_UNROLLED
    for (int start = 0; start < kStarts; ++start) {
      if (kShape.words) {
        lanes[start] = load(start);
      } else {
        lanes[start] =
            start % 2 == 0 ? load(start / 2) : joined<16>(load(start / 2), load((start / 2) + 1));
      }
    }
  }

  const std::byte* weights_;
  I32 initial_;
  I32 held_[kHeld ? kVectors : 1];
};

/// Fetches a job's `tables`, a part for each row of each slice.
class RowPrefetcher {
 public:
  explicit RowPrefetcher(const QuadJob& job) : next_(job.tables) {
    constexpr int64_t kSliceBytes = int64_t{kLanes} * (UINT8_MAX + 1);
    if (next_[0] != nullptr) pace_ = ceil_div(kSliceBytes / kCacheLine, job.rows);
  }

  HWY_INLINE void advance() {
    for (int64_t left = pace_; left > 0; --left) {
      __builtin_prefetch(next_[0], 0, 2);
      __builtin_prefetch(next_[1], 0, 2);
      for (const uint8_t*& next : next_) next += kCacheLine;
    }
  }

 private:
  std::array<const uint8_t*, 2> next_;
  int64_t pace_ = 0;
};

template <bool kDot, QuadShape kShape>
HWY_INLINE void depthwise_slice(const QuadJob& job, RowPrefetcher& prefetcher,
                                const std::byte* memory, int64_t channel) {
  constexpr int64_t kGroupBytes = int64_t{kShape.stride} * (kShape.words ? 2 : 1) * kVectorBytes;
  const SliceWeights<kDot, kShape> weights(job, channel);
  const SumScaler scale(*job.epilogue, channel);
  const ByteRounder round(*job.epilogue);
  const int64_t channels = std::min<int64_t>(job.first_channel + job.channels - channel, kLanes);
  const int64_t stride = job.output_stride;
  // With this many pixels left in a row, a store is whole.
  const int64_t enough = channels == kLanes ? kQuadPixels : job.columns + 1;
  const int64_t* offsets = job.offsets;

  for (int64_t row = 0; row < job.rows; ++row, offsets += job.line_stride) {
    prefetcher.advance();
    int64_t lines[kShape.size];
    OCTAVO_UNROLLED
    for (int y = 0; y < kShape.size; ++y) lines[y] = offsets[y];
    const std::byte* group = memory;
    uint8_t* output =
        reinterpret_cast<uint8_t*>(job.output) + (row * job.columns * stride) + channel;
    int64_t left = job.columns;
    do {
      I32 sums[kQuadPixels];
      weights.sum(group, lines, sums);
      const U8 bytes = in_lane_order(finish_quad(scale, round, sums[0], sums[1], sums[2], sums[3]));
      if (HWY_LIKELY(left >= enough)) {
        store_pixels(bytes, kQuadPixels, kLanes, stride, output);
      } else {
        store_pixels(bytes, std::min<int64_t>(left, kQuadPixels), channels, stride, output);
      }
      group += kGroupBytes;
      output += kQuadPixels * stride;
      left -= kQuadPixels;
    } while (left > 0);
  }
}

template <bool kDot, QuadShape kShape>
void depthwise(const QuadJob& given) {
  const QuadJob job = given;  // A copy, which the stores cannot alias.
  RowPrefetcher prefetcher(job);
  for (int64_t slice = 0; slice * kLanes < job.channels; ++slice) {
    depthwise_slice<kDot, kShape>(job, prefetcher, job.memory + (slice * job.slice_bytes),
                                  job.first_channel + (slice * kLanes));
  }
}

template <bool kDot, bool kWords>
QuadKernels kernels_of(const QuadShape& shape) {
  const std::array tiles = {
      depthwise<kDot, QuadShape{3, 1, kWords}>, depthwise<kDot, QuadShape{3, 2, kWords}>,
      depthwise<kDot, QuadShape{5, 1, kWords}>, depthwise<kDot, QuadShape{5, 2, kWords}>};
  return {interleave<kWords>, tiles.at(shape.size - 3 + shape.stride - 1)};
}

}  // namespace

QuadKernels quad_kernels_for(Isa isa, const QuadShape& shape) {
  return for_products(isa, [&]<bool kDot>() {
    if constexpr (kDot) {
      if (!shape.words) return kernels_of<kDot, false>(shape);
    }
    return kernels_of<kDot, true>(shape);
  });
}

#endif
}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

QuadKernels quad_kernels(Isa isa, const QuadShape& shape) {
  return OCTAVO_DISPATCH(isa, quad_kernels_for)(isa, shape);
}

}  // namespace octavo::cpu
#endif
