#include "octavo/kernels/cpu/selection.h"

#include "octavo/kernels/cpu/dispatch.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "octavo/kernels/cpu/selection.cc"
#include <hwy/foreach_target.h>

#include "octavo/kernels/cpu/ranking-inl.h"

HWY_BEFORE_NAMESPACE();
namespace octavo::cpu::HWY_NAMESPACE {
namespace {

/// Calls `visit(first, bits)` for each vector of bytes, with a bit for each that is not 0.
template <class Visit>
HWY_INLINE void for_each_mask(const uint8_t* truths, int64_t count, const Visit& visit) {
  for_each_vector<kVectorBytes>(count, [&](int64_t first, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const U8 bytes = load_first(kU8, truths + first, lanes);
    visit(first, bits_of(kU8, hn::Ne(bytes, hn::Zero(kU8))));
  });
}

/// The larger is the better.
HWY_INLINE I32 load_keys(const BestOfLine& problem, const int32_t* from, int64_t lanes) {
  const I32 bits = load_first(kI32, from, lanes);
  const I32 keys = problem.dtype == DType::Float32 ? float_keys(hn::BitCast(kF32, bits)) : bits;
  return hn::Xor(keys, hn::Set(kI32, problem.largest ? 0 : -1));
}

/// A key that at least k of the line reach: the k-th best of the lanes' bests. Worth a pass only
/// for a few of a short line.
HWY_INLINE int32_t least_key(const BestOfLine& problem, const int32_t* line) {
  constexpr int64_t kShort = 4096;
  if (2 * problem.k > kLanes || problem.length > kShort) return INT32_MIN;
  const I32 lowest = hn::Set(kI32, INT32_MIN);
  I32 bests = lowest;
  for_each_vector(problem.length, [&](int64_t first, auto lanes) OCTAVO_VECTOR_LAMBDA {
    const I32 keys = load_keys(problem, line + first, lanes);
    bests = hn::Max(bests, hn::IfThenElse(hn::FirstN(kI32, lanes), keys, lowest));
  });
  for (int64_t i = 1; i < problem.k; ++i) {
    bests = hn::IfThenElse(hn::Eq(bests, hn::MaxOfLanes(kI32, bests)), lowest, bests);
  }
  return hn::GetLane(hn::MaxOfLanes(kI32, bests));
}

}  // namespace

int64_t count_true(const uint8_t* truths, int64_t count) {
  int64_t total = 0;
  for_each_mask(truths, count, [&](int64_t /*first*/, uint64_t bits) OCTAVO_VECTOR_LAMBDA {
    total += std::popcount(bits);
  });
  return total;
}

void list_true(const uint8_t* truths, int64_t count, int64_t* positions) {
  for_each_mask(truths, count, [&](int64_t first, uint64_t bits) OCTAVO_VECTOR_LAMBDA {
    for (; bits != 0; bits &= bits - 1) *positions++ = first + std::countr_zero(bits);
  });
}

void find_best(BestOfLine problem, const int32_t* line, int32_t* scratch, int64_t* positions) {
  const int64_t room = problem.scratch_size() / 4;
  const Candidates pile = {scratch, scratch + room};
  int64_t count = 0;
  const auto keep_best = [&]() HWY_ATTR {
    if (count > 1) Ranking(pile, count, pile + (2 * room)).sort_first(problem.k);
    count = problem.k;
  };
  int64_t least = least_key(problem, line);
  for (int64_t first = 0; first < problem.length && least <= INT32_MAX;) {
    const I32 floor = hn::Set(kI32, static_cast<int32_t>(least));
    for (; first < problem.length && count < problem.pile(); first += kLanes) {
      const int64_t lanes = std::min<int64_t>(kLanes, problem.length - first);
      const I32 keys = load_keys(problem, line + first, lanes);
      const LaneMask chosen = hn::AndNot(hn::Lt(keys, floor), hn::FirstN(kI32, lanes));
      if (hn::AllFalse(kI32, chosen)) continue;
      const I32 indices = hn::Add(hn::Iota(kI32, 0), hn::Set(kI32, static_cast<int32_t>(first)));
      count = pile.append(count, keys, indices, chosen);
    }
    keep_best();
    least = int64_t{pile.keys[problem.k - 1]} + 1;  // A later one loses a tie.
  }
  std::copy_n(pile.indices, problem.k, positions);
}

}  // namespace octavo::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace octavo::cpu {

Tensor nonzero(Isa isa, const Tensor& truths) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(truths.data());
  const int64_t count = OCTAVO_DISPATCH(isa, count_true)(bytes, truths.size());
  Tensor result(DType::Int64, {truths.rank(), count});
  if (result.size() == 0) return result;
  int64_t* row = result.values<int64_t>().data() + ((truths.rank() - 1) * count);
  OCTAVO_DISPATCH(isa, list_true)(bytes, truths.size(), row);
  // Each axis takes its remainders, and leaves the quotients to the one before.
  for (int axis = truths.rank() - 1; axis > 0; --axis, row -= count) {
    const int64_t size = truths.shape()[axis];
    for (int64_t i = 0; i < count; ++i) {
      const int64_t position = row[i];
      row[i - count] = position / size;
      row[i] = position % size;
    }
  }
  return result;
}

BestKernel best_kernel(Isa isa) { return OCTAVO_DISPATCH(isa, find_best); }

}  // namespace octavo::cpu
#endif
