#include <algorithm>
#include <cmath>
#include <utility>

#include "octavo/reference/arithmetic.h"
#include "octavo/reference/compute.h"
#include "octavo/reference/strided.h"
#include "octavo/tensor/elements.h"

namespace octavo::reference {
namespace {

template <class T>
Tensor multiply(const op::MatMul& op, const Task& task) {
  const Tensor& left = task.inputs[0];
  const Tensor& right = task.inputs[1];
  const Values<T> a(left);
  // Both operands are read along their rows.
  const Tensor columns =
      op.transpose_b ? right : move_axis(right, right.rank() - 2, right.rank() - 1);
  const Values<T> b(columns);
  const Values<T> bias(task.inputs.size() > 2 ? task.inputs[2]
                                              : Tensor::zeros(task.dtype, {task.shape.back()}));
  const int64_t depth = left.shape().back();
  const auto rank = static_cast<int>(task.shape.size());
  Shape a_strides = broadcast_strides(left.shape(), task.shape);
  Shape b_strides = broadcast_strides(columns.shape(), task.shape);
  a_strides[rank - 1] = 0;
  b_strides[rank - 1] = std::exchange(b_strides[rank - 2], 0);

  Tensor result(dtype_of<T>(), task.shape);
  T* y = result.values<T>().data();
  walk<3>(task.shape, {a_strides, b_strides, index_strides(rank, rank - 1)}, [&](const auto& at) {
    T sum = bias[at[2]];
    for (int64_t k = 0; k < depth; ++k) sum += a[at[0] + k] * b[at[1] + k];
    *y++ = sum;
  });
  return cast(result, task.dtype);
}

BinaryKind combiner(op::Reduce::Kind kind) {
  switch (kind) {
    case op::Reduce::Kind::Max: return BinaryKind::Max;
    case op::Reduce::Kind::Min: return BinaryKind::Min;
    case op::Reduce::Kind::Product: return BinaryKind::Mul;
    default: return BinaryKind::Add;
  }
}

/// The result of reducing no elements.
Tensor identity(BinaryKind kind, DType dtype) {
  if (kind == BinaryKind::Min || kind == BinaryKind::Max) return extreme_start(kind, dtype);
  return Tensor::scalar(kind == BinaryKind::Mul ? 1 : 0);
}

template <class T>
Tensor reduce(const op::Reduce& op, const Task& task) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  const Tensor& input = task.inputs[0];
  const BinaryKind kind = combiner(op.kind);
  Shape kept = input.shape();
  for (const int axis : op.axes) kept[axis] = 1;
  const Values<T> x(input);
  Tensor result =
      read_block(cast(identity(kind, task.dtype), dtype_of<Total>()), {Shape(kept.size())}, kept);
  const std::span<Total> y = result.values<Total>();
  walk<2>(input.shape(), {strides_of(input.shape()), broadcast_strides(kept, input.shape())},
          [&](const auto& at) { y[at[1]] = apply<Total>(kind, y[at[1]], x[at[0]]); });
  if (op.kind == op::Reduce::Kind::Mean) {
    const int64_t count = input.size() / result.size();
    for (Total& total : y) total = apply(BinaryKind::Div, total, static_cast<Total>(count));
  }
  return cast(result, task.dtype).reshaped(task.shape);
}

/// x as `T`, after `change` has rewritten each of its lines along `axis`, and back in its own type.
template <class T, class Change>
Tensor change_lines(const Tensor& x, int axis, const Change& change) {
  const int last = x.rank() - 1;
  Tensor lines = cast(move_axis(x, axis, last), dtype_of<T>());
  if (lines.data() == x.data()) lines = lines.clone();
  const int64_t length = x.shape()[axis];
  for (int64_t start = 0; start < x.size(); start += length) {
    change(lines.values<T>().subspan(start, length));
  }
  return move_axis(cast(lines, x.dtype()), last, axis);
}

}  // namespace

Tensor compute(const op::MatMul& op, const Task& task) {
  return visit_summed(task.dtype, [&]<class T>(T) { return multiply<T>(op, task); });
}

Tensor compute(const op::Reduce& op, const Task& task) {
  return visit_wide(task.dtype, [&]<class T>(T) { return reduce<T>(op, task); });
}

Tensor compute(const op::ArgReduce& op, const Task& task) {
  const Tensor& input = task.inputs[0];
  const int64_t length = input.shape()[op.axis];
  Tensor result(DType::Int64, task.shape);
  visit_wide(input.dtype(), [&]<class T>(T) {
    // As in NumPy, a NaN is both the largest and the smallest.
    const auto beats = [&](T a, T b) {
      return is_nan(a) ? !is_nan(b) : op.largest ? a > b : a < b;
    };
    const Values<T> x(move_axis(input, op.axis, input.rank() - 1));
    int64_t start = 0;
    for (int64_t& best : result.values<int64_t>()) {
      best = 0;
      for (int64_t i = 1; i < length; ++i) {
        const T leader = x[start + best];
        if (op.last_of_ties ? !beats(leader, x[start + i]) : beats(x[start + i], leader)) best = i;
      }
      start += length;
    }
  });
  return result;
}

Tensor compute(const op::CumSum& op, const Task& task) {
  return visit_summed(task.dtype, [&]<class T>(T) {
    return change_lines<T>(task.inputs[0], op.axis, [&](std::span<T> line) {
      T sum = 0;
      for (size_t i = 0; i < line.size(); ++i) {
        T& value = line[op.reverse ? line.size() - 1 - i : i];
        const T before = std::exchange(sum, sum + value);
        value = op.exclusive ? before : sum;
      }
    });
  });
}

Tensor compute(const op::Softmax& op, const Task& task) {
  return change_lines<double>(task.inputs[0], op.axis, [&](std::span<double> line) {
    const double largest = std::ranges::max(line);
    // The sum less the largest term's 1, beside which the others could vanish.
    double others = 0;
    double ties = -1;
    for (const double value : line) (value == largest ? ties : others) += std::exp(value - largest);
    others += ties;
    for (double& value : line) {
      value =
          op.log ? value - largest - std::log1p(others) : std::exp(value - largest) / (1 + others);
    }
  });
}

Tensor compute(const op::LayerNorm& op, const Task& task) {
  const Values<double> scale(task.inputs[1]);
  const Values<double> bias(task.inputs[2]);
  const Tensor& x = task.inputs[0];
  return change_lines<double>(x, x.rank() - 1, [&](std::span<double> line) {
    standardize(line, op.epsilon);
    for (int64_t c = 0; c < std::ssize(line); ++c) line[c] = (line[c] * scale[c]) + bias[c];
  });
}

}  // namespace octavo::reference
