#include "octavo/reference/arithmetic.h"
#include "octavo/reference/compute.h"
#include "octavo/reference/strided.h"
#include "octavo/tensor/elements.h"

namespace octavo::reference {

Tensor compute(const op::Reshape& /*op*/, const Task& task) {
  return task.inputs[0].reshaped(task.shape);
}

Tensor compute(const op::Squeeze& /*op*/, const Task& task) {
  return task.inputs[0].reshaped(task.shape);
}

Tensor compute(const op::Unsqueeze& /*op*/, const Task& task) {
  return task.inputs[0].reshaped(task.shape);
}

Tensor compute(const op::Transpose& op, const Task& task) {
  return transposed(task.inputs[0], op.permutation);
}

Tensor compute(const op::Concat& op, const Task& task) {
  Tensor result(task.dtype, task.shape);
  View target{strides_of(task.shape)};
  for (const Tensor& x : task.inputs) {
    copy_block(x.shape(), x, {strides_of(x.shape())}, result, target);
    target.start += x.shape()[op.axis] * target.strides[op.axis];
  }
  return result;
}

Tensor compute(const op::Slice& op, const Task& task) {
  const Tensor& x = task.inputs[0];
  const Values<int64_t> starts(task.inputs[1]);
  const Values<int64_t> ends(task.inputs[2]);
  const Values<int64_t> steps(task.inputs[3]);
  View source{strides_of(x.shape())};
  for (int64_t i = 0; i < std::ssize(op.axes); ++i) {
    const int axis = op.axes[i];
    const op::SliceRange range = op::resolve_slice(x.shape()[axis], starts[i], ends[i], steps[i]);
    source.start += range.start * source.strides[axis];
    source.strides[axis] *= range.step;
  }
  return read_block(x, source, task.shape);
}

Tensor compute(const op::Pad& op, const Task& task) {
  const Values<int64_t> pads(task.inputs[1]);
  Tensor result = task.inputs[0];
  for (int axis = 0; axis < result.rank(); ++axis) {
    const int64_t before = pads[axis];
    const int64_t after = pads[result.rank() + axis];
    if (before == 0 && after == 0) continue;
    result = take(result, axis, op::pad_sources(op.mode, result.shape()[axis], before, after),
                  task.inputs[2]);
  }
  return result;
}

Tensor compute(const op::Expand& /*op*/, const Task& task) {
  const Tensor& x = task.inputs[0];
  return read_block(x, {broadcast_strides(x.shape(), task.shape)}, task.shape);
}

Tensor compute(const op::Tile& /*op*/, const Task& task) {
  const Tensor& x = task.inputs[0];
  const Values<int64_t> repeats(task.inputs[1]);
  const Shape strides = strides_of(x.shape());
  Shape copies;
  View source;
  for (int axis = 0; axis < x.rank(); ++axis) {
    copies.insert(copies.end(), {repeats[axis], x.shape()[axis]});
    source.strides.insert(source.strides.end(), {0, strides[axis]});
  }
  return read_block(x, source, copies).reshaped(task.shape);
}

Tensor compute(const op::ShapeOf& /*op*/, const Task& task) {
  return Tensor::vector(task.inputs[0].shape());
}

Tensor compute(const op::Range& /*op*/, const Task& task) {
  return visit_summed(task.dtype, [&]<class T>(T) {
    const T start = Values<T>(task.inputs[0])[0];
    const T step = Values<T>(task.inputs[2])[0];
    Tensor result(dtype_of<T>(), task.shape);
    T index = 0;
    for (T& value : result.values<T>()) value = start + (index++ * step);
    return cast(result, task.dtype);
  });
}

}  // namespace octavo::reference
