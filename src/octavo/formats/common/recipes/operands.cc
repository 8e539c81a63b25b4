#include "octavo/formats/common/recipes/operands.h"

#include "octavo/base/error.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::recipes {
namespace {

/// An element of a scalar, vector or table.
struct Place {
  Term whole;
  Shape index;
};

std::optional<Place> place_in_concat(Place place, int axis) {
  for (size_t input = 0; input < producer(place.whole)->inputs.size(); ++input) {
    const Term part = operand_of(place.whole, input);
    if (place.index[axis] < fixed_size(part, axis)) return Place{part, place.index};
    place.index[axis] -= fixed_size(part, axis);
  }
  return {};
}

std::optional<Place> place_in_slice(Place place, const std::vector<int>& axes) {
  const Term x = operand_of(place.whole, 0);
  const auto operand = [&](size_t index) {
    return ints_of(x.builder().graph(), operand_of(place.whole, index).id());
  };
  const auto starts = operand(1);
  const auto ends = operand(2);
  const auto steps = operand(3);
  if (!starts || !ends || !steps) return {};
  for (size_t i = 0; i < axes.size(); ++i) {
    const op::SliceRange range =
        op::resolve_slice(fixed_size(x, axes[i]), (*starts)[i], (*ends)[i], (*steps)[i]);
    place.index[axes[i]] = range.start + (place.index[axes[i]] * range.step);
  }
  return Place{x, place.index};
}

/// Where an element of a table was before the node that made the table.
std::optional<Place> earlier_place(const Place& place) {
  const Node* node = producer(place.whole);
  if (node == nullptr || place.whole.rank() != 2) return {};
  const Term x = operand_of(place.whole, 0);
  if (!all_constant(x.fact().dims) || !is_integer(x.dtype())) return {};
  if (const auto* joined = node->as<op::Concat>()) return place_in_concat(place, joined->axis);
  if (const auto* slice = node->as<op::Slice>()) return place_in_slice(place, slice->axes);
  if (node->is<op::Cast>() && size_of(place.whole.dtype()) >= 4) return Place{x, place.index};
  if (node->is<op::Transpose>()) return Place{x, {place.index[1], place.index[0]}};
  if (!is_reshaping(*node) || x.rank() != 1) return {};
  return Place{x, {(place.index[0] * fixed_size(place.whole, 1)) + place.index[1]}};
}

/// Shape inference follows the elements of vectors but not of tables, so each is taken from the
/// vector that it came from.
Term table_entry(Place place) {
  while (const std::optional<Place> earlier = earlier_place(place)) place = *earlier;
  Term entry = place.whole;
  for (int axis = 0; axis < entry.rank(); ++axis) {
    entry = entry.slice(axis, place.index[axis], place.index[axis] + 1);
  }
  return as_sizes(entry);
}

}  // namespace

std::vector<int64_t> constant_ints(Term operand, std::string_view what) {
  if (operand.constant() == nullptr) {
    unsupported("{} must be constant, not computed as the model runs", what);
  }
  if (!is_integer(operand.dtype())) {
    fail("{} must be integers, found {}", what, to_string(operand.fact()));
  }
  return to_vector<int64_t>(*operand.constant());
}

int64_t constant_int(Term operand, std::string_view what) {
  const std::vector<int64_t> values = constant_ints(operand, what);
  if (values.size() != 1) fail("{} must be one number, found {}", what, values.size());
  return values.front();
}

std::optional<int64_t> known_int(Term operand) {
  const Tensor* value = operand.constant();
  if (value == nullptr || value->size() != 1) return {};
  return to_vector<int64_t>(*value).front();
}

Term as_sizes(Term operand) {
  if (!is_integer(operand.dtype())) fail("expected integers, found {}", to_string(operand.fact()));
  return merge_axes(operand, 0, operand.rank()).cast(DType::Int64);
}

Term table_column(Term table, int column) {
  constexpr int64_t kMaxRows = 32;
  if (table.rank() != 2 || !table.dim(1).is(2) || fixed_size(table, 0) > kMaxRows) {
    fail("expected a pair of sizes for each axis, found {}", to_string(table.fact()));
  }
  if (table.constant() != nullptr || table.dim(0).is(0)) {
    return as_sizes(table.slice(1, column, column + 1));
  }
  Terms entries;
  for (int64_t row = 0; row < fixed_size(table, 0); ++row) {
    entries.push_back(table_entry({table, {row, column}}));
  }
  return concat(entries);
}

}  // namespace octavo::recipes
