// Reading operands that hold sizes, axes and other small numbers.
//
// The recipes in this folder give the meaning of ops that several formats have. Unless one says
// otherwise, it follows TensorFlow and TFLite: an operand may have any integer type and may be
// computed, and an `int64_t` axis may count from the end.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "octavo/formats/common/axes.h"

namespace octavo::recipes {

/// The elements of a constant. Throws UnsupportedError, naming `what`, if it is computed.
std::vector<int64_t> constant_ints(Term operand, std::string_view what);
/// The same, for a constant that must have one element.
int64_t constant_int(Term operand, std::string_view what);
/// The value of an integer with one element, if it is a constant.
std::optional<int64_t> known_int(Term operand);

/// The elements as an int64 vector, which is how canonical ops take sizes.
Term as_sizes(Term operand);

/// A column of a table of [rows, 2] integers, as an int64 vector. What is known of the sizes from
/// which the table was stacked stays known.
Term table_column(Term table, int column);

/// The node that computes `x`, or null.
inline const Node* producer(Term x) { return x.builder().graph().producer(x.id()); }
/// An input of the node that computes `x`.
inline Term operand_of(Term x, size_t index) { return {x.builder(), producer(x)->inputs[index]}; }
/// The op that computes `x` if it is a `T`, else null.
template <class T>
const T* made_by(Term x) {
  return producer(x) == nullptr ? nullptr : producer(x)->as<T>();
}

}  // namespace octavo::recipes
