// Operators that rearrange elements, or make tensors from shapes and indices.
#include "octavo/formats/common/recipes/movement.h"

#include <limits>

#include "octavo/formats/common/recipes/arithmetic.h"
#include "octavo/formats/common/recipes/blocks.h"
#include "octavo/formats/common/recipes/indexing.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/formats/tflite/read/operators.h"

namespace octavo::tflite {
namespace {

using Def = fb::OperatorDef;

int64_t axis_at(const OperatorReader& op, int index) {
  return recipes::constant_int(op.stored(index), "the axis");
}

/// The elements of input 0, rearranged as input 1 says.
template <Term (*kRearrange)(Term, Term)>
Terms rearranged(OperatorReader& op) {
  return {kRearrange(op.moved(0), op.stored(1))};
}

/// A constant is dense by the time that an operator sees it.
Terms densify(OperatorReader& op) { return {op.stored(0)}; }

Terms reshape(OperatorReader& op) {
  const Term x = op.moved(0);
  if (op.has_input(1) && op.stored(1).rank() == 1) return {recipes::reshape(x, op.stored(1))};
  Shape shape = integers_of(op.options(&Def::options_as_Reshape).shape());
  if (shape == Shape{0}) shape.clear();  // How the first converter spelled a scalar.
  return {recipes::reshape(x, x.ints(shape))};
}

Terms squeeze(OperatorReader& op) {
  return {recipes::squeeze(op.moved(0), integers_of(op.options(&Def::options_as_Squeeze).axes()))};
}

Terms expand_dims(OperatorReader& op) {
  return {recipes::expand_dims(op.moved(0), axis_at(op, 1))};
}

Terms reverse(OperatorReader& op) {
  return {recipes::reverse(op.moved(0), recipes::constant_ints(op.stored(1), "the axes"))};
}

Terms reverse_sequence(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_ReverseSequence);
  return {recipes::reverse_sequence(op.moved(0), op.stored(1), options.sequence_axis(),
                                    options.batch_axis())};
}

Terms slice(OperatorReader& op) {
  return {recipes::slice(op.moved(0), op.stored(1), op.stored(2))};
}

Terms strided_slice(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_StridedSlice);
  const Term begin = op.stored(1);
  const Term end = options.end_is_length() ? begin + op.stored(2) : op.stored(2);
  return {recipes::strided_slice(op.moved(0), begin, end, op.stored(3),
                                 {options.begin_mask(), options.end_mask(), options.ellipsis_mask(),
                                  options.new_axis_mask(), options.shrink_mask()})};
}

/// The start is moved as far as it must be for the update to fit.
Terms dynamic_update_slice(OperatorReader& op) {
  const Term x = op.moved(0);
  const Term update = op.moved(1);
  const Term room = x.shape() - update.shape();
  const Term before =
      recipes::as_sizes(op.stored(2)).apply(op::Unary::relu()).binary(BinaryKind::Min, room);
  const Term pads = concat({before, room - before});
  const auto in_place = [&](Term part) { return part.apply(op::Pad{}, {pads, part.like(0)}); };
  const Term is_updated = in_place(x.tensor(Tensor::scalar(uint8_t{1})).expand(update.shape()));
  return {is_updated.cast(DType::Bool).select(in_place(update), x)};
}

/// Unlike the others here, it rescales its inputs.
Terms concatenation(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_Concat);
  const Terms parts = op.inputs();
  const Term whole = concat(parts, resolve_axis(options.axis(), parts.front().rank()));
  return {activate(whole, options.activation())};
}

Terms pack(OperatorReader& op) {
  Terms parts = {op.moved(0)};
  for (int index = 1; index < op.input_count(); ++index) parts.push_back(op.moved(index));
  return {recipes::pack(parts, op.options(&Def::options_as_Pack).axis())};
}

Terms unpack(OperatorReader& op) {
  const int axis = op.options(&Def::options_as_Unpack).axis();
  return recipes::unpack(op.moved(0), axis, op.output_count());
}

Terms split(OperatorReader& op) {
  return recipes::split(op.moved(1), axis_at(op, 0), op.output_count());
}

Terms split_v(OperatorReader& op) {
  return recipes::split_by_sizes(op.moved(0), axis_at(op, 2), op.stored(1));
}

Terms pad(OperatorReader& op) {
  const Term x = op.input(0);
  if (!op.has_input(2)) return {recipes::pad(x, op.stored(1))};
  return {recipes::pad(x, op.stored(1), op.input(2).scalar())};
}

Terms mirror_pad(OperatorReader& op) {
  const bool symmetric = op.options(&Def::options_as_MirrorPad).repeat_edge();
  return {recipes::mirror_pad(op.moved(0), op.stored(1), symmetric)};
}

Terms depth_to_space(OperatorReader& op) {
  const int block = op.options(&Def::options_as_DepthToSpace).size();
  return {op.moved(0).apply(op::DepthToSpace{.block = block, .layout = Layout::ChannelsLast})};
}

Terms space_to_depth(OperatorReader& op) {
  const int block = op.options(&Def::options_as_SpaceToDepth).size();
  return {op.moved(0).apply(op::SpaceToDepth{block, Layout::ChannelsLast})};
}

template <Term (*kMove)(Term, const Shape&, Term)>
Terms move_blocks(OperatorReader& op) {
  const Shape block = recipes::constant_ints(op.stored(1), "the block's shape");
  return {kMove(op.input(0), block, op.stored(2))};
}

Terms gather(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_Gather);
  return {recipes::gather(op.moved(0), op.stored(1), options.axis(), options.batch_axes())};
}

Terms select(OperatorReader& op) {
  const Term if_true = op.moved(1);
  return {recipes::select_rows(op.stored(0), if_true, op.moved(2))};
}

Terms select_v2(OperatorReader& op) {
  const Term if_true = op.moved(1);
  return {op.stored(0).select(if_true, op.moved(2))};
}

Terms top_k(OperatorReader& op) { return recipes::top_k(op.moved(0), op.stored(1)); }

Terms where(OperatorReader& op) { return {recipes::where(op.stored(0))}; }

Terms scatter_nd(OperatorReader& op) {
  return {recipes::scatter_nd(op.stored(0), op.stored(1), op.stored(2))};
}

Terms sparse_to_dense(OperatorReader& op) {
  return {recipes::sparse_to_dense(op.stored(0), op.stored(1), op.stored(2), op.stored(3))};
}

Terms one_hot(OperatorReader& op) {
  const int axis = op.options(&Def::options_as_OneHot).axis();
  return {recipes::one_hot(op.stored(0), op.stored(1), op.stored(2), op.stored(3), axis)};
}

Terms matrix_diag(OperatorReader& op) {
  return {recipes::diagonal_matrix(op.stored(0), op.stored(0).like(0))};
}

Terms matrix_set_diag(OperatorReader& op) {
  const Term x = op.stored(0);
  const Term diagonal = op.stored(1);
  const int axis = x.rank() - 2;
  // Rows below the end of the diagonal take nothing from it.
  const Term rows = x.indices(axis).binary(BinaryKind::Min, diagonal.size(axis) - 1);
  const Term is_replaced = equal(recipes::diagonal_numbers(x), rows.like(0));
  return {is_replaced.select(diagonal.gather(axis, rows).unsqueeze({axis + 1}), x)};
}

/// Rows with a negative segment are combined in an extra one, which is dropped.
Term combine_segments(const OperatorReader& op, Term count, op::Combine combine, double initial) {
  const Term x = op.stored(0);
  const Term segments = op.stored(1).binary(BinaryKind::Max, op.stored(1).like(-1));
  const Term shape = concat({count + 1, x.sizes(segments.rank(), x.rank())});
  return recipes::scatter_into(x.like(initial).expand(shape), segments.unsqueeze({segments.rank()}),
                               x, combine)
      .slice(0, x.ints({0}), count);
}

template <op::Combine kCombine>
Terms unsorted_segments(OperatorReader& op) {
  // As an integer, this is the largest too.
  constexpr double kLargest = std::numeric_limits<float>::max();
  double initial = kCombine == op::Combine::Mul ? 1 : 0;
  if (kCombine == op::Combine::Min) initial = kLargest;
  if (kCombine == op::Combine::Max) initial = -kLargest;
  return {combine_segments(op, recipes::as_sizes(op.stored(2)), kCombine, initial)};
}

Terms segment_sum(OperatorReader& op) {
  const Term last = recipes::as_sizes(op.stored(1)).reduce(op::Reduce::Kind::Max, {0});
  return {combine_segments(op, last + 1, op::Combine::Add, 0)};
}

Terms shape(OperatorReader& op) { return {op.stored(0).shape()}; }

Terms rank(OperatorReader& op) {
  return {op.stored(0).tensor(Tensor::scalar<int32_t>(op.stored(0).rank()))};
}

Terms broadcast_args(OperatorReader& op) {
  return {recipes::broadcast_shapes(op.stored(0), op.stored(1))};
}

Terms fill(OperatorReader& op) { return {recipes::fill(op.stored(0), op.stored(1))}; }

Terms zeros_like(OperatorReader& op) {
  const Term x = op.stored(0);
  return {x.like(0).expand(x.shape())};
}

Terms range(OperatorReader& op) {
  return {recipes::range(op.stored(0), op.stored(1), op.stored(2))};
}

}  // namespace

ReadOperator find_movement(fb::OpCode code) {
  using enum fb::OpCode;
  switch (code) {
    case DENSIFY: return densify;
    case RESHAPE: return reshape;
    case SQUEEZE: return squeeze;
    case EXPAND_DIMS: return expand_dims;
    case TRANSPOSE: return rearranged<recipes::transpose>;
    case TILE: return rearranged<recipes::tile>;
    case BROADCAST_TO: return rearranged<recipes::broadcast_to>;
    case REVERSE_V2: return reverse;
    case REVERSE_SEQUENCE: return reverse_sequence;
    case SLICE: return slice;
    case STRIDED_SLICE: return strided_slice;
    case DYNAMIC_UPDATE_SLICE: return dynamic_update_slice;
    case CONCATENATION: return concatenation;
    case PACK: return pack;
    case UNPACK: return unpack;
    case SPLIT: return split;
    case SPLIT_V: return split_v;
    case PAD:
    case PADV2: return pad;
    case MIRROR_PAD: return mirror_pad;
    case DEPTH_TO_SPACE: return depth_to_space;
    case SPACE_TO_DEPTH: return space_to_depth;
    case SPACE_TO_BATCH_ND: return move_blocks<recipes::space_to_batch>;
    case BATCH_TO_SPACE_ND: return move_blocks<recipes::batch_to_space>;

    case GATHER: return gather;
    case GATHER_ND: return rearranged<recipes::gather_nd>;
    case SELECT: return select;
    case SELECT_V2: return select_v2;
    case TOPK_V2: return top_k;
    case WHERE: return where;
    case SCATTER_ND: return scatter_nd;
    case SPARSE_TO_DENSE: return sparse_to_dense;
    case ONE_HOT: return one_hot;
    case MATRIX_DIAG: return matrix_diag;
    case MATRIX_SET_DIAG: return matrix_set_diag;
    case SEGMENT_SUM: return segment_sum;
    case UNSORTED_SEGMENT_SUM: return unsorted_segments<op::Combine::Add>;
    case UNSORTED_SEGMENT_PROD: return unsorted_segments<op::Combine::Mul>;
    case UNSORTED_SEGMENT_MIN: return unsorted_segments<op::Combine::Min>;
    case UNSORTED_SEGMENT_MAX: return unsorted_segments<op::Combine::Max>;

    case SHAPE: return shape;
    case RANK: return rank;
    case BROADCAST_ARGS: return broadcast_args;
    case FILL: return fill;
    case ZEROS_LIKE: return zeros_like;
    case RANGE: return range;
    default: return nullptr;
  }
}

}  // namespace octavo::tflite
