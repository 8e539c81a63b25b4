#include "octavo/ir/ops/reduction.h"

#include <ranges>

#include "octavo/ir/broadcast.h"
#include "octavo/ir/ops/inference.h"

namespace octavo::inference {
namespace {

Dims reduced_dims(Dims dims, const std::vector<int>& axes, bool keep_dims) {
  expect_ascending_axes(axes, static_cast<int>(dims.size()));
  for (const int axis : std::views::reverse(axes)) {
    if (keep_dims) {
      dims[axis] = 1;
    } else {
      dims.erase(dims.begin() + axis);
    }
  }
  return dims;
}

/// The product of a vector's elements, as in `x.numel()`.
std::optional<Dims> product_element(const Fact& x) {
  const std::optional<Dims> elements = elements_of(x);
  if (!elements) return std::nullopt;
  Dim product = 1;
  for (const Dim& element : *elements) product = product * element;
  return Dims{product};
}

}  // namespace

Facts outputs(const op::MatMul& op, const Inputs& inputs) {
  const Fact& a = inputs.expect(2, 3);
  const Fact& b = inputs[1];
  expect_number(a);
  expect_dtype(b, a.dtype, "the second input");
  expect_least_rank(a, 2, "the first input");
  expect_least_rank(b, 2, "the second input");
  const Dim& depth = b.dims[b.rank() - (op.transpose_b ? 1 : 2)];
  const Dim& columns = b.dims[b.rank() - (op.transpose_b ? 2 : 1)];
  if (differ(a.dims.back(), depth)) {
    fail("cannot multiply {} by {}{}: the inner sizes differ", to_string(a.dims), to_string(b.dims),
         op.transpose_b ? " transposed" : "");
  }
  if (inputs.size() > 2) expect_tensor(inputs[2], a.dtype, {columns}, "the bias");
  Dims dims =
      broadcast_dims({a.dims.begin(), a.dims.end() - 2}, {b.dims.begin(), b.dims.end() - 2});
  dims.push_back(a.dims[a.rank() - 2]);
  dims.push_back(columns);
  return {{a.dtype, dims}};
}

Facts outputs(const op::Reduce& op, const Inputs& inputs) {
  using enum op::Reduce::Kind;
  const Fact& x = inputs.expect(1);
  if (x.dtype != DType::Bool || (op.kind != Max && op.kind != Min)) expect_number(x);
  if (op.axes.empty()) fail("expected at least one axis to reduce");
  return {with_elements({x.dtype, reduced_dims(x.dims, op.axes, op.keep_dims)},
                        op.kind == Product ? product_element(x) : std::nullopt)};
}

Facts outputs(const op::ArgReduce& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(1);
  expect_number(x);
  const Dims dims = reduced_dims(x.dims, {op.axis}, op.keep_dims);
  if (x.dims[op.axis].is(0))
    fail("axis {} of {} has nothing to choose from", op.axis, to_string(x));
  return {{DType::Int64, dims}};
}

Facts outputs(const op::CumSum& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(1);
  expect_number(x);
  expect_axis(op.axis, x.rank());
  return {{x.dtype, x.dims}};
}

Facts outputs(const op::Softmax& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(1);
  expect_float(x);
  expect_axis(op.axis, x.rank());
  return {{x.dtype, x.dims}};
}

Facts outputs(const op::LayerNorm& op, const Inputs& inputs) {
  const Fact& x = inputs.expect(3);
  expect_float(x);
  expect_least_rank(x, 1);
  expect_epsilon(op.epsilon);
  expect_tensor(inputs[1], x.dtype, {x.dims.back()}, "the scale");
  expect_tensor(inputs[2], x.dtype, {x.dims.back()}, "the bias");
  Dims dims = x.dims;
  dims.back() = unify(dims.back(), inputs[1].dims[0], "the channels and the scale's length");
  return {{x.dtype, dims}};
}

}  // namespace octavo::inference
