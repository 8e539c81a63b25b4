#include <algorithm>
#include <cmath>
#include <functional>

#include "octavo/reference/arithmetic.h"
#include "octavo/reference/compute.h"
#include "octavo/reference/strided.h"

namespace octavo::reference {
namespace {

Shape space_of(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

/// A window, and the pixel under one of its taps. Both are offsets within one channel.
struct Contact {
  int64_t window = 0;
  int64_t pixel = 0;
};
using Contacts = std::vector<Contact>;

/// A grid of windows over an image. Conv and Pool give a value for each window; ConvTranspose
/// takes one.
struct Sliding {
  Window window;  ///< With explicit padding.
  Shape windows;
  Shape image;

  using Visit = std::function<void(int64_t tap, const Contacts&)>;

  /// Visits the taps, each with all the windows in which it lies inside the image.
  void for_each_tap(const Visit& visit) const { descend(0, 0, {Contact()}, visit); }

  /// `tap` and `outer` cover the axes before `axis`.
  void descend(int axis, int64_t tap, const Contacts& outer, const Visit& visit) const {
    if (axis == window.rank()) return visit(tap, outer);
    for (int64_t k = 0; k < window.size[axis]; ++k) {
      const int64_t shift = (k * window.dilations[axis]) - window.pads_before[axis];
      Contacts contacts;
      for (const Contact& base : outer) {
        for (int64_t i = 0; i < windows[axis]; ++i) {
          const int64_t pixel = (i * window.strides[axis]) + shift;
          if (pixel < 0 || pixel >= image[axis]) continue;
          contacts.push_back(
              {(base.window * windows[axis]) + i, (base.pixel * image[axis]) + pixel});
        }
      }
      if (!contacts.empty()) descend(axis + 1, (tap * window.size[axis]) + k, contacts, visit);
    }
  }
};

Sliding sliding_over_input(const Window& window, const Task& task) {
  const Shape image = space_of(task.inputs[0].shape());
  return {resolve_padding(window, image), space_of(task.shape), image};
}

/// A convolution's output before any tap is added: its bias.
Tensor biased_output(const Task& task, DType dtype) {
  if (task.inputs.size() < 3) return Tensor::zeros(dtype, task.shape);
  const auto rank = static_cast<int>(task.shape.size());
  return read_block(cast(task.inputs[2], dtype), {index_strides(rank, 1)}, task.shape);
}

/// The weights' first axis runs over the channels of the windows, and their second over one
/// group's channels of the image. `transpose` says that the image is the output.
template <class T>
Tensor convolve(const Sliding& sliding, int64_t groups, bool transpose, const Task& task) {
  const Values<T> x(task.inputs[0]);
  const Values<T> weights(task.inputs[1]);
  Tensor result = biased_output(task, dtype_of<T>());
  const std::span<T> y = result.values<T>();
  const int64_t filters = task.inputs[1].shape()[0];
  const int64_t depth = task.inputs[1].shape()[1];
  const int64_t taps = element_count(sliding.window.size);
  const int64_t windows = element_count(sliding.windows);
  const int64_t pixels = element_count(sliding.image);
  sliding.for_each_tap([&](int64_t tap, const Contacts& contacts) {
    for (int64_t map = 0; map < task.shape[0] * filters; ++map) {
      const int64_t first_channel = map / (filters / groups) * depth;
      for (int64_t c = 0; c < depth; ++c) {
        const T weight = weights[((((map % filters) * depth) + c) * taps) + tap];
        for (const Contact& contact : contacts) {
          const int64_t window = (map * windows) + contact.window;
          const int64_t pixel = ((first_channel + c) * pixels) + contact.pixel;
          y[transpose ? pixel : window] += weight * x[transpose ? window : pixel];
        }
      }
    }
  });
  return cast(result, task.dtype);
}

/// Folds each window into `start` with `kind`.
template <class T>
Tensor pool(const Sliding& sliding, BinaryKind kind, const Tensor& start, const Task& task) {
  const Values<T> x(task.inputs[0]);
  Tensor result = read_block(cast(start, dtype_of<T>()), {Shape(task.shape.size())}, task.shape);
  const std::span<T> y = result.values<T>();
  const int64_t windows = element_count(sliding.windows);
  const int64_t pixels = element_count(sliding.image);
  sliding.for_each_tap([&](int64_t /*tap*/, const Contacts& contacts) {
    for (int64_t map = 0; map < task.shape[0] * task.shape[1]; ++map) {
      for (const Contact& contact : contacts) {
        T& value = y[(map * windows) + contact.window];
        value = apply(kind, value, x[(map * pixels) + contact.pixel]);
      }
    }
  });
  return result;
}

/// For each window, the number of taps that count in its mean.
std::vector<double> divisors(Sliding sliding, bool count_padding) {
  Window& window = sliding.window;
  for (int axis = 0; count_padding && axis < window.rank(); ++axis) {
    sliding.image[axis] += window.pads_before[axis] + window.pads_after[axis];
    window.pads_before[axis] = 0;
  }
  std::vector<double> counts(element_count(sliding.windows));
  sliding.for_each_tap([&](int64_t /*tap*/, const Contacts& contacts) {
    for (const Contact& contact : contacts) ++counts[contact.window];
  });
  return counts;
}

}  // namespace

Tensor compute(const op::Conv& op, const Task& task) {
  return visit_summed(task.dtype, [&]<class T>(T) {
    return convolve<T>(sliding_over_input(op.window, task), op.groups, false, task);
  });
}

Tensor compute(const op::ConvTranspose& op, const Task& task) {
  const Sliding sliding{op.window, space_of(task.inputs[0].shape()), space_of(task.shape)};
  return visit_summed(task.dtype,
                      [&]<class T>(T) { return convolve<T>(sliding, op.groups, true, task); });
}

Tensor compute(const op::Pool& op, const Task& task) {
  const Sliding sliding = sliding_over_input(op.window, task);
  if (op.kind == op::Pool::Kind::Max) {
    const Tensor start = extreme_start(BinaryKind::Max, task.dtype);
    return visit_wide(task.dtype, [&]<class T>(T) {
      return cast(pool<T>(sliding, BinaryKind::Max, start, task), task.dtype);
    });
  }
  Tensor sums = pool<double>(sliding, BinaryKind::Add, Tensor::scalar(0.0), task);
  const std::vector<double> counts = divisors(sliding, op.count_padding);
  double* y = sums.values<double>().data();
  for (int64_t map = 0; map < task.shape[0] * task.shape[1]; ++map) {
    for (const double count : counts) *y++ /= std::max(count, 1.0);
  }
  return cast(sums, task.dtype);
}

Tensor compute(const op::GroupNorm& op, const Task& task) {
  const Values<double> scale(task.inputs[1]);
  const Values<double> bias(task.inputs[2]);
  Tensor result = writable_doubles(task.inputs[0]);
  const std::span<double> y = result.values<double>();
  const int64_t length = result.size() / task.shape[0] / op.groups;
  for (int64_t start = 0; start < result.size(); start += length) {
    standardize(y.subspan(start, length), op.epsilon);
  }
  walk<2>(task.shape, {strides_of(task.shape), index_strides(result.rank(), 1)},
          [&](const auto& at) { y[at[0]] = (y[at[0]] * scale[at[1]]) + bias[at[1]]; });
  return cast(result, task.dtype);
}

Tensor compute(const op::LocalResponseNorm& op, const Task& task) {
  const Values<double> x(task.inputs[0]);
  Tensor result(DType::Float64, task.shape);
  const std::span<double> y = result.values<double>();
  const Shape strides = strides_of(task.shape);
  walk<2>(task.shape, {strides, index_strides(result.rank(), 1)}, [&](const auto& at) {
    const auto [offset, channel] = at;
    const int64_t first = std::max<int64_t>(channel - ((op.size - 1) / 2), 0);
    const int64_t last = std::min(channel + (op.size / 2), task.shape[1] - 1);
    double squares = 0;
    for (int64_t c = first; c <= last; ++c) {
      const double neighbour = x[offset + ((c - channel) * strides[1])];
      squares += neighbour * neighbour;
    }
    const double mean = squares / static_cast<double>(op.size);
    y[offset] = x[offset] / std::pow(op.bias + (op.alpha * mean), op.beta);
  });
  return cast(result, task.dtype);
}

Tensor compute(const op::DepthToSpace& op, const Task& task) {
  const Tensor& x = task.inputs[0];
  const Shape& in = x.shape();
  const int64_t channels = task.shape[1];
  const Tensor squares =
      op.channel_major ? transposed(x.reshaped({in[0], channels, op.block, op.block, in[2], in[3]}),
                                    {0, 1, 4, 2, 5, 3})
                       : transposed(x.reshaped({in[0], op.block, op.block, channels, in[2], in[3]}),
                                    {0, 3, 4, 1, 5, 2});
  return squares.reshaped(task.shape);
}

Tensor compute(const op::SpaceToDepth& op, const Task& task) {
  const Tensor& x = task.inputs[0];
  const Tensor squares =
      x.reshaped({x.shape()[0], x.shape()[1], task.shape[2], op.block, task.shape[3], op.block});
  return transposed(squares, {0, 3, 5, 1, 2, 4}).reshaped(task.shape);
}

}  // namespace octavo::reference
