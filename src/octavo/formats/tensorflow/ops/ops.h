// The foreign ops that compute. Each is a row in its family's table, and a function that emits
// canonical ops and gives the node's outputs, or the first of them.
//
// The importer itself reads constants, placeholders, variables, identities, calls and control flow.
#pragma once

#include <map>
#include <string_view>

#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/formats/tensorflow/node_reader.h"

namespace octavo::tensorflow {

using ReadOp = Terms (*)(NodeReader&);
using OpTable = std::map<std::string_view, ReadOp>;

/// Null for an op that is in no table.
ReadOp find_op(std::string_view name);

OpTable detection_ops();
OpTable elementwise_ops();
OpTable group_ops();
OpTable indexing_ops();
OpTable movement_ops();
OpTable quantized_ops();
OpTable recurrent_ops();
OpTable reduction_ops();
OpTable resizing_ops();
OpTable spatial_ops();
/// These read the result of an RFFT, and are given that op's inputs instead.
OpTable spectrum_ops();

// Shared by several families.

/// An op that is a recipe of its inputs, in order, and has no attributes.
template <Term (*Recipe)(Term)>
Terms of_one(NodeReader& node) {
  return {Recipe(node.input(0))};
}
template <Term (*Recipe)(Term, Term)>
Terms of_two(NodeReader& node) {
  return {Recipe(node.input(0), node.input(1))};
}
template <Term (*Recipe)(Term, Term, Term)>
Terms of_three(NodeReader& node) {
  return {Recipe(node.input(0), node.input(1), node.input(2))};
}

/// By the attribute "data_format".
Layout data_layout(NodeReader& node);
/// The value of the input at `index`, a constant that names an axis.
int64_t axis_input(const NodeReader& node, int index);
/// `x` padded by the attribute "mode".
Term mirror_padded(NodeReader& node, Term x, Term paddings);
/// The bias of a layer that TensorFlow's optimizer fused with what followed it.
Term fused_bias(NodeReader& node);
/// `x` after the activation of such a layer, if it has one.
Term fused_activation(NodeReader& node, Term x);

}  // namespace octavo::tensorflow
