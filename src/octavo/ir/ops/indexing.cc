#include "octavo/ir/ops/indexing.h"

#include "octavo/ir/ops/inference.h"

namespace octavo {

void op::fail_index(int64_t index, int64_t size) {
  fail("the index {} is out of range for an axis of size {}", index, size);
}

namespace inference {
namespace {

void expect_indices(const Fact& indices) {
  if (indices.dtype != DType::Int32 && indices.dtype != DType::Int64) {
    fail("the indices must be int32 or int64, found {}", to_string(indices));
  }
}

std::optional<Dims> gathered_elements(const Fact& x, const Fact& indices) {
  const std::optional<Dims> elements = elements_of(x);
  std::optional<Dims> taken = elements_of(indices);
  if (!elements || !taken) return std::nullopt;
  for (Dim& index : *taken) {
    index = index.is_constant()
                ? (*elements)[op::resolve_index(index.constant(), std::ssize(*elements))]
                : Dim::unknown();
  }
  return taken;
}

void check_element_indices(const Fact& x, const Fact& indices, int indexed_axis) {
  expect_axis(indexed_axis, x.rank());
  expect_indices(indices);
  expect_rank(indices, x.rank(), "the indices");
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim spare = x.dims[axis] - indices.dims[axis];
    if (axis != indexed_axis && spare.is_constant() && spare.constant() < 0) {
      fail("along axis {}, the indices {} reach beyond the input {}", axis, to_string(indices.dims),
           to_string(x.dims));
    }
  }
}

/// The sizes of the slices that tuples of indices select.
Dims tuple_slices(const Fact& x, const Fact& indices, int batch_axes) {
  expect_indices(indices);
  expect_least_rank(indices, 1, "the indices");
  expect_between(batch_axes, 0, std::min(x.rank(), indices.rank() - 1), "the batch axes");
  if (!indices.dims.back().is_constant()) {
    unsupported("the last size of the indices must be fixed, found {}", to_string(indices));
  }
  const int64_t tuple = indices.dims.back().constant();
  expect_between(tuple, 0, x.rank() - batch_axes, "the last size of the indices");
  Dims dims(indices.dims.begin(), indices.dims.end() - 1);
  for (int axis = 0; axis < batch_axes; ++axis) {
    dims[axis] = unify(x.dims[axis], dims[axis], "the batch sizes of the input and the indices");
  }
  dims.insert(dims.end(), x.dims.begin() + batch_axes + tuple, x.dims.end());
  return dims;
}

Facts scattered(const Inputs& inputs, const Dims& update_dims, op::Combine combine) {
  const Fact& x = inputs[0];
  if (combine != op::Combine::Replace) expect_number(x);
  expect_tensor(inputs[2], x.dtype, update_dims, "the updates");
  return {{x.dtype, x.dims}};
}

}  // namespace

Facts outputs(const op::Gather& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(2);
  const Fact& indices = inputs[1];
  expect_axis(op.axis, x.rank());
  expect_indices(indices);
  Dims dims = x.dims;
  dims.insert(dims.erase(dims.begin() + op.axis), indices.dims.begin(), indices.dims.end());
  return {with_elements({x.dtype, dims}, gathered_elements(x, indices))};
}

Facts outputs(const op::GatherElements& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(2);
  check_element_indices(x, inputs[1], op.axis);
  return {{x.dtype, inputs[1].dims}};
}

Facts outputs(const op::GatherNd& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(2);
  return {{x.dtype, tuple_slices(x, inputs[1], op.batch_axes)}};
}

Facts outputs(const op::ScatterElements& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(3);
  check_element_indices(x, inputs[1], op.axis);
  return scattered(inputs, inputs[1].dims, op.combine);
}

Facts outputs(const op::ScatterNd& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(3);
  return scattered(inputs, tuple_slices(x, inputs[1], 0), op.combine);
}

Facts outputs(const op::TopK& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(2);
  expect_number(x);
  expect_axis(op.axis, x.rank());
  const Dim k = as_sizes(size_operand(inputs[1], 1, "k"), "k")[0];
  Dims dims = x.dims;
  if (all_constant({k, dims[op.axis]})) {
    expect_between(k.constant(), 0, dims[op.axis].constant(), "k");
  }
  dims[op.axis] = k;
  return {{x.dtype, dims}, {DType::Int64, dims}};
}

Facts outputs(const op::NonZero& /*op*/, const Inputs& inputs) {
  const Fact& x = inputs.expect(1);
  if (x.dtype != DType::Bool) expect_number(x);
  return {{DType::Int64, {x.rank(), Dim::unknown()}}};
}

Facts outputs(const op::NonMaxSuppression& /*op*/, const Inputs& inputs) {
  const Fact& boxes = inputs.expect(5);
  const Dim any = Dim::unknown();
  expect_tensor(boxes, DType::Float32, {any, any, 4}, "the boxes");
  expect_tensor(inputs[1], DType::Float32, {boxes.dims[0], any, boxes.dims[1]}, "the scores");
  expect_tensor(inputs[2], DType::Int64, {}, "the limit per class");
  expect_tensor(inputs[3], DType::Float32, {}, "the IoU threshold");
  expect_tensor(inputs[4], DType::Float32, {}, "the score threshold");
  return {{DType::Int64, {any, 3}}};
}

}  // namespace inference
}  // namespace octavo
