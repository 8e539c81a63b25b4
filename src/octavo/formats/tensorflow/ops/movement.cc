#include "octavo/formats/common/recipes/movement.h"

#include "octavo/formats/common/recipes/blocks.h"
#include "octavo/formats/tensorflow/ops/ops.h"

namespace octavo::tensorflow {
namespace {

using recipes::constant_ints;

Terms shapes(NodeReader& node) {
  const DType dtype = node.type("out_type", DType::Int32);
  Terms results;
  for (const Term& x : node.inputs()) results.push_back(x.shape().cast(dtype));
  return results;
}

Terms size(NodeReader& node) {
  const Term x = node.input(0);
  return {x.count(0, x.rank()).scalar().cast(node.type("out_type", DType::Int32))};
}

Term rank(Term x) { return x.tensor(Tensor::scalar<int32_t>(x.rank())); }

template <int Value>
Term filled_like(Term x) {
  return recipes::fill(x.shape(), x.like(Value));
}

Terms fill(NodeReader& node) {
  node.ignore("index_type");
  return of_two<recipes::fill>(node);
}

Term lin_space(Term start, Term stop, Term count) {
  const Term index = recipes::range(count.like(0), count, count.like(1));
  const Term gaps = (count - 1).binary(BinaryKind::Max, count.like(1));
  const Term step = (stop - start) / gaps.cast(start.dtype());
  return equal(index, gaps).select(stop, start + (step * index.cast(start.dtype())));
}

Terms expand_dims(NodeReader& node) {
  return {recipes::expand_dims(node.input(0), axis_input(node, 1))};
}

Terms squeeze(NodeReader& node) {
  return {recipes::squeeze(node.input(0), node.integers("squeeze_dims"))};
}

/// The axis comes before the parts in Concat, and after them in ConcatV2.
template <bool AxisFirst>
Terms concat_op(NodeReader& node) {
  Terms parts = node.inputs();
  if (parts.size() < 2) fail("it has nothing to join");
  const int position = AxisFirst ? 0 : static_cast<int>(parts.size()) - 1;
  parts.erase(parts.begin() + position);
  return {concat(parts, resolve_axis(axis_input(node, position), parts.front().rank()))};
}

Terms pack(NodeReader& node) { return {recipes::pack(node.inputs(), node.integer("axis", 0))}; }

Terms unpack(NodeReader& node) {
  return recipes::unpack(node.input(0), node.integer("axis", 0), node.integer("num"));
}

Terms split(NodeReader& node) {
  return recipes::split(node.input(1), axis_input(node, 0), node.integer("num_split"));
}

Terms split_by_sizes(NodeReader& node) {
  node.ignore("num_split");  // The sizes say the same.
  return recipes::split_by_sizes(node.input(0), axis_input(node, 2), node.input(1));
}

Terms strided_slice(NodeReader& node) {
  const recipes::SliceMasks masks{
      node.integer("begin_mask", 0), node.integer("end_mask", 0), node.integer("ellipsis_mask", 0),
      node.integer("new_axis_mask", 0), node.integer("shrink_axis_mask", 0)};
  return {
      recipes::strided_slice(node.input(0), node.input(1), node.input(2), node.input(3), masks)};
}

Term reverse(Term x, Term axes) { return recipes::reverse(x, constant_ints(axes, "the axes")); }

Term roll(Term x, Term shifts, Term axes) {
  const std::vector<int> rolled = resolve_axes(constant_ints(axes, "the axes"), x.rank());
  shifts = recipes::as_sizes(shifts);
  if (differ(shifts.dim(0), std::ssize(rolled))) fail("expected one shift for each axis");
  for (int64_t i = 0; i < std::ssize(rolled); ++i) {
    const int axis = rolled[i];
    const Term size = x.size(axis);
    const Term period = size.binary(BinaryKind::Max, size.like(1));
    const Term cut = size - entry(shifts, i).binary(BinaryKind::Mod, period);
    const Term joined = concat({x.slice(axis, cut, size), x.slice(axis, x.ints({0}), cut)}, axis);
    x = with_sizes(joined, {x.shape()});
  }
  return x;
}

Term pad(Term x, Term paddings) { return recipes::pad(x, paddings); }

Term pad_with(Term x, Term paddings, Term value) { return recipes::pad(x, paddings, value); }

Terms mirror_pad(NodeReader& node) { return {mirror_padded(node, node.input(0), node.input(1))}; }

template <Term (*Move)(Term, const Shape&, Term)>
Terms move_blocks(NodeReader& node) {
  return {Move(node.input(0), constant_ints(node.input(1), "the block shape"), node.input(2))};
}

template <Term (*Move)(Term, const Shape&, Term)>
Terms move_squares(NodeReader& node) {
  return {Move(node.input(0), Shape(2, node.integer("block_size")), node.input(1))};
}

Terms depth_to_space(NodeReader& node) {
  return {node.input(0).apply(
      op::DepthToSpace{.block = node.integer("block_size"), .layout = data_layout(node)})};
}

Terms space_to_depth(NodeReader& node) {
  return {node.input(0).apply(op::SpaceToDepth{node.integer("block_size"), data_layout(node)})};
}

}  // namespace

Term mirror_padded(NodeReader& node, Term x, Term paddings) {
  const std::string_view mode = node.text("mode");
  if (mode != "REFLECT" && mode != "SYMMETRIC") unsupported("mode={} is not supported", mode);
  return recipes::mirror_pad(x, paddings, mode == "SYMMETRIC");
}

OpTable movement_ops() {
  return {
      {"BatchToSpace", move_squares<recipes::batch_to_space>},
      {"BatchToSpaceND", move_blocks<recipes::batch_to_space>},
      {"BroadcastArgs", of_two<recipes::broadcast_shapes>},
      {"BroadcastTo", of_two<recipes::broadcast_to>},
      {"Concat", concat_op<true>},
      {"ConcatV2", concat_op<false>},
      {"DepthToSpace", depth_to_space},
      {"ExpandDims", expand_dims},
      {"Fill", fill},
      {"LinSpace", of_three<lin_space>},
      {"MirrorPad", mirror_pad},
      {"OnesLike", of_one<filled_like<1>>},
      {"Pack", pack},
      {"Pad", of_two<pad>},
      {"PadV2", of_three<pad_with>},
      {"Range", of_three<recipes::range>},
      {"Rank", of_one<rank>},
      {"Reshape", of_two<recipes::reshape>},
      {"ReverseV2", of_two<reverse>},
      {"Roll", of_three<roll>},
      {"Shape", shapes},
      {"ShapeN", shapes},
      {"Size", size},
      {"Slice", of_three<recipes::slice>},
      {"SpaceToBatch", move_squares<recipes::space_to_batch>},
      {"SpaceToBatchND", move_blocks<recipes::space_to_batch>},
      {"SpaceToDepth", space_to_depth},
      {"Split", split},
      {"SplitV", split_by_sizes},
      {"Squeeze", squeeze},
      {"StridedSlice", strided_slice},
      {"Tile", of_two<recipes::tile>},
      {"Transpose", of_two<recipes::transpose>},
      {"Unpack", unpack},
      {"ZerosLike", of_one<filled_like<0>>},
  };
}

}  // namespace octavo::tensorflow
