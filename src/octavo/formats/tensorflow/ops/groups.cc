// Ops that sort rows into groups, or put groups together.
#include <cmath>
#include <limits>

#include "octavo/formats/common/recipes/indexing.h"
#include "octavo/formats/common/recipes/movement.h"
#include "octavo/formats/tensorflow/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::tensorflow {
namespace {

using op::Combine;

/// `x` with its first axes, those of `keys`, as one.
Term rows_of(Term x, Term keys) {
  if (keys.rank() == 1) return x;
  return recipes::reshape(x, concat({keys.count(0, keys.rank()), x.sizes(keys.rank(), x.rank())}));
}

Term keys_of(Term keys) { return rows_of(keys, keys).cast(DType::Int64); }

/// One more than the largest key, as a vector.
Term group_count(Term keys) {
  return concat({keys, keys.ints({-1})}).reduce(op::Reduce::Kind::Max, {0}) + 1;
}

/// `count` rows of `start`, which each of `rows` meets at its key.
Term combine_rows(Term rows, Term keys, Term count, Term start, Combine how) {
  const Term groups = recipes::fill(concat({count, rows.sizes(1, rows.rank())}), start);
  return recipes::scatter_into(groups, keys.unsqueeze({1}), rows, how);
}

Term group_sizes(Term keys, Term count) {
  return combine_rows(keys.like(1).expand(keys.shape()), keys, count, keys.like(0), Combine::Add);
}

/// What an unsorted segment without rows holds.
Term neutral(Term x, Combine how) {
  if (how == Combine::Add || how == Combine::Mul) return x.like(how == Combine::Mul ? 1 : 0);
  return x.tensor(visit_dtype(x.dtype(), [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    return Tensor::scalar(how == Combine::Max ? Limits::lowest() : Limits::max());
  }));
}

/// What leaves every row as it is, an infinite one too.
Term unnoticed(Term x, Combine how) {
  if (!is_float(x.dtype()) || how == Combine::Add || how == Combine::Mul) return neutral(x, how);
  return x.like(how == Combine::Max ? -HUGE_VAL : HUGE_VAL);
}

/// Rows with a negative key are left out.
template <Combine How>
Term unsorted_segments(Term x, Term ids, Term count) {
  const Term keys = keys_of(ids);
  const Term taken = recipes::true_positions(less_equal(keys.like(0), keys));
  return combine_rows(rows_of(x, ids).gather(0, taken), keys.gather(0, taken),
                      recipes::as_sizes(count), neutral(x, How), How);
}

/// A segment without rows holds 0, or 1 for a product.
template <Combine How>
Term segments(Term x, Term ids) {
  const Term keys = ids.cast(DType::Int64);
  const Term count = group_count(keys);
  const Term groups = combine_rows(x, keys, count, unnoticed(x, How), How);
  if (How == Combine::Add || How == Combine::Mul) return groups;
  return less(keys.like(0), group_sizes(keys, count).along(0, x.rank())).select(groups, x.like(0));
}

Term segment_mean(Term x, Term ids) {
  const Term keys = ids.cast(DType::Int64);
  const Term sizes = group_sizes(keys, group_count(keys)).binary(BinaryKind::Max, keys.like(1));
  return segments<Combine::Add>(x, keys) / sizes.cast(x.dtype()).along(0, x.rank());
}

Terms partition(NodeReader& node) {
  constexpr int64_t kMostParts = 1 << 12;
  const int64_t asked = node.integer("num_partitions");
  if (asked < 1 || asked > kMostParts) {
    unsupported("num_partitions must be from 1 to {}, found {}", kMostParts, asked);
  }
  const auto count = static_cast<int>(asked);
  const Term keys = keys_of(node.input(1));
  const Term rows = rows_of(node.input(0), node.input(1));
  recipes::require(
      less_equal(keys.like(0), keys).binary(BinaryKind::And, less(keys, keys.like(count))),
      fmt::format("partitions must be from 0 to {}", count - 1), keys);
  Terms parts;
  for (int part = 0; part < count; ++part) {
    parts.push_back(rows.gather(0, recipes::true_positions(equal(keys, keys.like(part)))));
  }
  return parts;
}

/// The last row for a key wins.
Terms stitch(NodeReader& node) {
  const auto count = static_cast<int>(node.inputs().size() + 1) / 2;
  const Term zero = node.input(count).like(0);
  Terms keys;
  Terms rows;
  for (int part = 0; part < count; ++part) {
    keys.push_back(keys_of(node.input(part)));
    rows.push_back(rows_of(node.input(count + part), node.input(part)));
  }
  const Term all = concat(keys);
  return {combine_rows(concat(rows), all, group_count(all), zero, Combine::Replace)};
}

/// For each element of a vector, the position of the first that equals it.
Term first_equals(Term x) {
  const Term numbers = x.dtype() == DType::Bool ? x.cast(DType::Int32) : x;
  const Terms sorted = recipes::top_k(numbers, x.size(0), DType::Int64);
  const Term places = x.indices(0);
  const Term before = sorted[0].gather(0, (places - 1).binary(BinaryKind::Max, places.like(0)));
  const Term starts_run = equal(sorted[0], before)
                              .unary(UnaryKind::Not)
                              .binary(BinaryKind::Or, equal(places, places.like(0)));
  // The sort is stable, so a run of equal values starts with the first of them.
  const Term runs = starts_run.cast(DType::Int64).apply(op::CumSum{}) - 1;
  const Term firsts = sorted[1].gather(0, recipes::true_positions(starts_run)).gather(0, runs);
  return combine_rows(firsts, sorted[1], x.size(0), places.like(0), Combine::Add);
}

/// The values in the order of their first appearance, each element's place among them, and their
/// counts.
Terms unique(NodeReader& node) {
  const Term x = node.input(0);
  if (x.rank() != 1) unsupported("only a vector is supported, found {}", to_string(x.fact()));
  const DType index_type = node.type("out_idx", DType::Int32);
  const Term firsts = first_equals(x);
  const Term is_first = equal(firsts, x.indices(0));
  const Term values = x.gather(0, recipes::true_positions(is_first));
  const Term places =
      is_first.cast(DType::Int64).apply(op::CumSum{.exclusive = true}).gather(0, firsts);
  return {values, places.cast(index_type), group_sizes(places, values.size(0)).cast(index_type)};
}

}  // namespace

OpTable group_ops() {
  using enum Combine;
  return {
      {"DynamicPartition", partition},
      {"DynamicStitch", stitch},
      {"ParallelDynamicStitch", stitch},
      {"SegmentMax", of_two<segments<Max>>},
      {"SegmentMean", of_two<segment_mean>},
      {"SegmentMin", of_two<segments<Min>>},
      {"SegmentProd", of_two<segments<Mul>>},
      {"SegmentSum", of_two<segments<Add>>},
      {"Unique", unique},
      {"UniqueV2", unique},
      {"UniqueWithCounts", unique},
      {"UniqueWithCountsV2", unique},
      {"UnsortedSegmentMax", of_three<unsorted_segments<Max>>},
      {"UnsortedSegmentMin", of_three<unsorted_segments<Min>>},
      {"UnsortedSegmentProd", of_three<unsorted_segments<Mul>>},
      {"UnsortedSegmentSum", of_three<unsorted_segments<Add>>},
  };
}

}  // namespace octavo::tensorflow
