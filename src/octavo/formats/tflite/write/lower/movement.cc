#include <algorithm>
#include <cmath>

#include "octavo/formats/tflite/write/legal/legal.h"
#include "octavo/formats/tflite/write/lower/attempt.h"
#include "octavo/passes/axes.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {
namespace {

using enum fb::OpCode;

/// A RESHAPE with a constant shape, if that can give the node's result.
std::optional<Slot> reshape_by_constant(Attempt& out) {
  const Form result = out.result();
  if (std::ranges::count(result.shape, kOpen) > 1) return {};
  return out.values().reshape(out.input(0), result.shape, result.sample);
}

/// The node's second input, with nothing counted from the end. Its last axis holds `count` indices
/// into x, for the axes from `first` on; with a count of 1 it need have no such axis.
Slot indices_from_start(Attempt& out, Slot x, int first, int count) {
  Values& values = out.values();
  const Shape shape = values.form(x).shape;
  if (const std::optional<Tensor>& constant = out.fact(1).constant) {
    Shape indices = to_vector<int64_t>(*constant);
    for (size_t i = 0; i < indices.size(); ++i) {
      const int64_t size = shape[first + (i % count)];
      if (size != kOpen) indices[i] = op::resolve_index(indices[i], size);
    }
    if (std::ranges::none_of(indices, [](int64_t index) { return index < 0; })) {
      return values.constant(cast(Tensor::of(constant->shape(), indices), DType::Int32));
    }
  }
  const Slot indices = out.ints(1);
  const ValueId given = out.node().inputs[1];
  const Node* source = out.graph().producer(given);
  const bool are_positions =
      source != nullptr && source->is<op::ArgReduce, op::TopK>() && given == source->outputs.back();
  if (are_positions || values.is_iteration(given)) return indices;
  // As a list of tuples, they are within the kernels' ranks.
  const int64_t tuples = element_count(values.form(indices).sample) / count;
  const bool is_fixed = all_constant(out.fact(1).dims);
  const Slot list = values.reshape(indices, {is_fixed ? tuples : kOpen, count}, {tuples, count});
  const Slot sizes = values.sizes(x, first, first + count);
  const Slot offsets = values.apply(MUL, {values.clamp(list, -1, 0), sizes});
  return values.reshape_like(values.apply(SUB, {list, offsets}), indices);
}

int tuple_length(const Attempt& out) {
  const int64_t length = out.fact(1).shape().back();
  if (length < 1) unsupported("the length of the index tuples must be fixed, and at least 1");
  return static_cast<int>(length);
}

/// A Pad's counts as [rank, 2].
Slot pad_pairs(Attempt& out) {
  Values& values = out.values();
  const int64_t rank = out.fact(0).rank();
  if (const std::optional<Tensor>& pads = out.fact(1).constant) {
    return values.stored(values.scope() + "/pads", {pads->reshaped({2, rank}), {1, 0}},
                         DType::Int32);
  }
  return values.transpose(values.reshape(out.ints(1), {2, rank}, {2, rank}), {1, 0});
}

}  // namespace

Slot lower_op(const op::DepthToSpace& op, Attempt& out) {
  return out.finish(DEPTH_TO_SPACE, {out.input(0)},
                    options(fb::Options::DepthToSpace, fb::CreateBlockOptions, op.block));
}

Slot lower_op(const op::SpaceToDepth& op, Attempt& out) {
  return out.finish(SPACE_TO_DEPTH, {out.input(0)},
                    options(fb::Options::SpaceToDepth, fb::CreateBlockOptions, op.block));
}

Slot lower_op(const op::Reshape& /*op*/, Attempt& out) {
  if (const std::optional<Slot> result = reshape_by_constant(out)) return *result;
  return out.finish(RESHAPE, {out.input(0), out.ints(1)});
}

Slot lower_op(const op::Squeeze& op, Attempt& out) {
  if (const std::optional<Slot> result = reshape_by_constant(out)) return *result;
  return out.finish(
      SQUEEZE, {out.input(0)},
      {fb::Options::Squeeze, [axes = op.axes](flatbuffers::FlatBufferBuilder& builder) {
         return fb::CreateSqueezeOptionsDirect(builder, &axes).Union();
       }});
}

Slot lower_op(const op::Unsqueeze& op, Attempt& out) {
  if (const std::optional<Slot> result = reshape_by_constant(out)) return *result;
  Values& values = out.values();
  Slot x = out.input(0);
  for (const int axis : op.axes) {
    Form form = values.form(x);
    form.shape.insert(form.shape.begin() + axis, 1);
    form.sample.insert(form.sample.begin() + axis, 1);
    x = values.emit(EXPAND_DIMS, {x, values.constant(Tensor::scalar<int32_t>(axis))}, form);
  }
  return x;
}

Slot lower_op(const op::Transpose& op, Attempt& out) {
  return out.values().transpose(out.input(0), op.permutation);
}

Slot lower_op(const op::Concat& op, Attempt& out) {
  Slots parts;
  for (int i = 0; i < std::ssize(out.node().inputs); ++i) parts.push_back(out.input(i));
  return out.finish(
      CONCATENATION, parts,
      options(fb::Options::Concat, fb::CreateConcatOptions, op.axis, fb::Activation::NONE));
}

Slot lower_op(const op::Slice& op, Attempt& out) {
  Values& values = out.values();
  const auto bounds = [&](int input) { return ints_of(out.graph(), out.node().inputs[input]); };
  const auto starts = bounds(1);
  const auto ends = bounds(2);
  const auto steps = bounds(3);
  if (!starts || !ends || !steps) {
    return out.finish(STRIDED_SLICE, {out.input(0), out.ints(1), out.ints(2), out.ints(3)},
                      slice_options(0, 0));
  }
  const Shape shape = out.fact(0).shape();
  Shape begin(shape.size(), 0);
  Shape end(shape.size(), 0);
  Shape strides(shape.size(), 1);
  int end_mask = (1 << shape.size()) - 1;
  for (size_t i = 0; i < op.axes.size(); ++i) {
    const int axis = op.axes[i];
    const auto near = [&](const Shape& list) { return std::clamp(list[i], -kFarBound, kFarBound); };
    begin[axis] = near(*starts);
    end[axis] = near(*ends);
    strides[axis] = near(*steps);
    bool is_to_the_end = end[axis] == (strides[axis] > 0 ? kFarBound : -kFarBound);
    if (shape[axis] != kOpen) {
      const op::SliceRange range =
          op::resolve_slice(shape[axis], begin[axis], end[axis], strides[axis]);
      const int64_t last = range.start + ((range.count - 1) * range.step);
      begin[axis] = range.start;
      end[axis] = last + (range.step > 0 ? 1 : -1);
      is_to_the_end = end[axis] < 0;
    }
    // Such a slice is empty at any size. XNNPACK would give the whole axis, but takes no strides.
    if (strides[axis] == 1 && !is_to_the_end && end[axis] == 0) strides[axis] = 2;
    if (!is_to_the_end) end_mask &= ~(1 << axis);
  }
  return out.finish(STRIDED_SLICE,
                    {out.input(0), values.ints(begin), values.ints(end), values.ints(strides)},
                    slice_options(0, end_mask));
}

Slot lower_op(const op::Pad& /*op*/, Attempt& out) {
  const Slots inputs = {out.input(0), pad_pairs(out)};
  if (const std::optional<bool> repeats_edge = mirrors_with_edge(out.graph(), out.node())) {
    return out.finish(MIRROR_PAD, inputs,
                      options(fb::Options::MirrorPad, fb::CreateMirrorPadOptions, *repeats_edge));
  }
  const std::optional<Quantization>& scales = out.mode().scales;
  const int32_t zero = scales ? retyped(*scales, out.fact(0).dtype).channels[0].zero_point : 0;
  if (is_filled_with(out.graph(), out.node().inputs[2], zero)) return out.finish(PAD, inputs);
  return out.finish(PADV2, {inputs[0], inputs[1], out.input(2)});
}

Slot lower_op(const op::Expand& /*op*/, Attempt& out) {
  Values& values = out.values();
  const Slot x = out.input(0);
  const Shape shape = out.result().shape;
  const Slot target = std::ranges::count(shape, kOpen) == 0
                          ? values.ints(shape)
                          : values.emit(BROADCAST_ARGS, {values.shape_of(x), out.ints(1)},
                                        Form::fixed(DType::Int32, {std::ssize(shape)}));
  return out.finish(BROADCAST_TO, {x, target});
}

Slot lower_op(const op::Tile& /*op*/, Attempt& out) {
  return out.finish(TILE, {out.input(0), out.ints(1)});
}

Slot lower_op(const op::ShapeOf& /*op*/, Attempt& out) {
  Values& values = out.values();
  const ValueId x = out.node().inputs[0];
  const std::optional<Slot> home = values.home(x);
  return values.shape_of(home ? *home : values.exact(x));
}

Slot lower_op(const op::Range& /*op*/, Attempt& out) {
  Values& values = out.values();
  const Slot start = out.input(0);
  const Slot step = out.input(2);
  // RANGE fails where it should give nothing, so a limit on the wrong side becomes the start.
  const auto limit_by = [&](fb::OpCode code) { return values.apply(code, {out.input(1), start}); };
  if (const std::optional<Tensor>& constant = out.fact(2).constant) {
    const bool rises = to_vector<double>(*constant).front() > 0;
    return out.finish(RANGE, {start, limit_by(rises ? MAXIMUM : MINIMUM), step});
  }
  const Form form = values.form(step);
  const Slot falls = values.emit(LESS, {step, values.scalar(0, form)}, form.as(DType::Bool));
  const Slot limit = values.emit(SELECT_V2, {falls, limit_by(MINIMUM), limit_by(MAXIMUM)}, form);
  return out.finish(RANGE, {start, limit, step});
}

Slot lower_op(const op::Gather& op, Attempt& out) {
  const Slot x = out.input(0);
  return out.finish(GATHER, {x, indices_from_start(out, x, op.axis, 1)},
                    options(fb::Options::Gather, fb::CreateGatherOptions, op.axis, 0));
}

Slot lower_op(const op::GatherNd& /*op*/, Attempt& out) {
  const Slot x = out.input_like_result(0);
  return out.finish(GATHER_ND, {x, indices_from_start(out, x, 0, tuple_length(out))});
}

Slot lower_op(const op::ScatterNd& op, Attempt& out) {
  if (op.combine != op::Combine::Replace && op.combine != op::Combine::Add) {
    unsupported("TFLite scatters only by replacing or adding");
  }
  Values& values = out.values();
  const Slot x = out.input(0);
  const Slot updates = out.input(2);
  const Slot indices = indices_from_start(out, x, 0, tuple_length(out));
  const auto sum_of = [&](Slot parts) {
    return values.emit(SCATTER_ND, {indices, parts, values.shape_of(x)}, out.result());
  };
  if (op.combine == op::Combine::Add) return values.apply(ADD, {x, sum_of(updates)});
  // An element that is given one update several times must get it once.
  const Slot counts = sum_of(values.filled_like(updates, 1));
  const Slot mean = values.apply(DIV, {sum_of(updates), values.clamp(counts, 1, HUGE_VALF)});
  return out.finish(SELECT_V2, {values.cast(counts, DType::Bool), mean, x});
}

Slot lower_op(const op::TopK& op, Attempt& out) {
  Values& values = out.values();
  Permutation swap = identity_permutation(out.fact(0).rank());
  std::swap(swap[op.axis], swap.back());
  const auto ordered = [&](Slot x) {
    if (op.largest) return x;
    const Form form = values.form(x);
    // The least integer has no negative.
    return is_float(form.dtype)
               ? values.apply(NEG, {x})
               : values.emit(SUB, {values.scalar(-1, form), x}, form, arithmetic_options(SUB));
  };
  Form form = out.result();
  form.shape = permuted(form.shape, swap);
  form.sample = permuted(form.sample, swap);
  const Slot best =
      values.emit(TOPK_V2, {ordered(values.transpose(out.input(0), swap)), out.ints(1)}, form);
  const ValueId second = out.node().outputs[1];
  const Slot indices = values.add_tensor({out.graph().value(second).name, form.as(DType::Int32)});
  values.subgraph().operations.back().outputs.push_back(indices);
  values.set_home(second, values.transpose(indices, swap));
  return ordered(values.transpose(best, swap));
}

Slot lower_op(const op::NonZero& /*op*/, Attempt& out) {
  Values& values = out.values();
  const int64_t rank = out.fact(0).rank();
  if (rank == 0) unsupported("TFLite's WHERE does not take a scalar");
  const Slot rows = values.emit(WHERE, {values.cast(out.input(0), DType::Bool)},
                                {DType::Int64, {kOpen, rank}, {1, rank}});
  return values.transpose(values.cast(rows, DType::Int32), {1, 0});
}

/// `fit_suppression` leaves only what the kernel computes rightly.
Slot lower_op(const op::SoftNms& /*op*/, Attempt& out) {
  Values& values = out.values();
  const Form scalar = Form::fixed(DType::Int32, {});
  const Slot padded = values.emit(
      NON_MAX_SUPPRESSION_V4, {out.input(0), out.input(1), out.ints(2), out.input(3), out.input(4)},
      out.result().as(DType::Int32));
  const Slot count = values.add_tensor({values.scope() + "/count", scalar});
  values.subgraph().operations.back().outputs.push_back(count);
  return values.emit(STRIDED_SLICE,
                     {padded, values.ints({0}), values.reshape(count, {1}, {1}), values.ints({1})},
                     values.form(padded), slice_options(0, 0));
}

}  // namespace octavo::tflite::writing
