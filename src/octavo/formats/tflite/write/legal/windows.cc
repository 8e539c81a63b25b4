// TFLite's windows have two or three axes, and either SAME padding or none.
#include <algorithm>
#include <cmath>

#include "octavo/base/integer.h"
#include "octavo/formats/common/axes.h"
#include "octavo/formats/common/padding.h"
#include "octavo/formats/tflite/write/legal/rules.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {
namespace {

bool all_are(const Shape& list, int64_t value) {
  return std::ranges::count(list, value) == std::ssize(list);
}

/// The window's axes with these indices. A negative index makes an axis of size 1.
Window pick_axes(const Window& window, const std::vector<int>& axes) {
  Window result = Window::dense(Shape(axes.size(), 1));
  result.padding = window.padding;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] < 0) continue;
    for (const auto list : {&Window::size, &Window::strides, &Window::dilations,
                            &Window::pads_before, &Window::pads_after}) {
      (result.*list)[i] = (window.*list)[axes[i]];
    }
  }
  return result;
}

/// The window with the explicit padding that it really reaches in x, an overhang included. SAME
/// padding stays if it depends on an open size.
Window as_reached(const Window& window, Term x, bool ceil_mode = false) {
  Shape sizes;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const bool is_open = !x.dim(axis + 1).is_constant();
    if (is_open && window.padding != Padding::Explicit && window.strides[axis] > 1) return window;
    sizes.push_back(is_open ? 1 : x.dim(axis + 1).constant());
  }
  Window result = resolve_padding(window, sizes);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    int64_t& after = result.pads_after[axis];
    if (ceil_mode && window.padding == Padding::Explicit) {
      after = std::min(after + stride, window.extent(axis)) - 1;
    }
    if (!x.dim(axis + 1).is_constant()) continue;
    const int64_t travel = sizes[axis] + result.pads_before[axis] + after - window.extent(axis);
    after = std::max<int64_t>(after - (travel % stride), 0);
  }
  return result;
}

/// `window` comes from `as_reached`.
bool pads_as_same(const Window& window, Term x) {
  return window == as_reached(without_pads(window, Padding::SameUpper), x);
}

/// What the window's element `index` along one axis meets in x, which has its padding already.
Term tap(Term x, const Window& window, int axis, int64_t index) {
  const int64_t first = index * window.dilations[axis];
  return every(x, axis + 1, first, first + 1 - window.extent(axis), window.strides[axis]);
}

Term apply_layer(Op op, const Terms& inputs) {
  return inputs[0].apply(std::move(op), {inputs.begin() + 1, inputs.end()});
}

/// A Conv over three axes as one over two, whose channels are the planes under the window. Unlike
/// CONV_3D, that has groups, integer kernels, and XNNPACK.
Term conv_by_planes(op::Conv conv, Terms inputs) {
  const Term x = inputs[0];
  const Shape weights = inputs[1].fact().shape();
  const Term group = x.ints({weights[1]});
  Term lines =
      with_sizes(x, {x.sizes(0, 2), x.count(2, 4) * static_cast<double>(conv.groups), group});
  const Window depth = as_reached(pick_axes(conv.window, {0, -1}), lines);
  lines = with_padding(lines, depth, x.like(0));
  Terms taps;
  for (int64_t index = 0; index < depth.size[0]; ++index)
    taps.push_back(tap(lines, depth, 0, index));
  const Term stacked = concat(taps, 3);
  const int64_t taken = weights[1] * weights[2];
  inputs[0] =
      with_sizes(stacked, {stacked.count(0, 2), x.sizes(2, 4), x.ints({conv.groups * taken})});
  inputs[1] =
      inputs[1].transpose({0, 2, 1, 3, 4}).reshape({weights[0], taken, weights[3], weights[4]});
  conv.window = pick_axes(conv.window, {1, 2});
  const Term planes = apply_layer(conv, inputs);
  return with_sizes(planes, {stacked.sizes(0, 2), planes.sizes(1, 4)});
}

/// The weights of the Conv that a ConvTranspose is, once its input is spread out.
Term flipped_weights(const Graph& graph, Term weights, int64_t groups) {
  Shape shape = weights.fact().shape();
  const int64_t taken = shape[0] / groups;
  const int64_t given = shape[1];
  shape[0] = groups * given;
  shape[1] = taken;
  const auto flip = [&](Term w) {
    return reversed(w.reshape({groups, taken, given, -1}).transpose({0, 2, 1, 3}), 3)
        .reshape(shape);
  };
  const Node* source = graph.produced_by<op::Dequantize>(weights.id());
  if (source == nullptr || !is_quantized_constant(graph, weights.id())) return flip(weights);
  const op::Dequantize& old = *source->as<op::Dequantize>();
  if (old.per_tensor() || old.axis > 1 || (old.axis == 0 && taken > 1)) return flip(weights);
  op::Dequantize by_output{{old.dtype}};
  for (int64_t output = 0; output < shape[0]; ++output) {
    by_output.channels.push_back(old.channels[old.axis == 0 ? output / given : output % given]);
  }
  return flip(weights.tensor(*graph.constant(source->inputs[0]))).apply(by_output);
}

Term as_conv(const Graph& graph, const op::ConvTranspose& op, Terms inputs) {
  const Window& window = op.window;
  Term& x = inputs[0];
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    if (stride > 1) {
      x = merge_axes(padded(x.unsqueeze({axis + 2}), axis + 2, 0, stride - 1), axis + 1, axis + 3);
    }
    x = padded(x, axis + 1, window.extent(axis) - 1 - window.pads_before[axis],
               window.extent(axis) - stride - window.pads_after[axis]);
  }
  inputs[1] = flipped_weights(graph, inputs[1], op.groups);
  Window dense = Window::dense(window.size);
  dense.dilations = window.dilations;
  return apply_layer(op::Conv{dense, op.groups, op.layout}, inputs);
}

/// Whether a ConvTranspose multiplies each size by its stride, cutting as TFLite's SAME does.
bool cuts_as_same(const Window& window) {
  return std::ranges::all_of(axis_range(0, window.rank()), [&](int axis) {
    const int64_t cut = window.size[axis] - window.strides[axis];
    return cut >= 0 && window.pads_before[axis] == cut / 2 &&
           window.pads_after[axis] == cut - (cut / 2);
  });
}

/// A number that is not above any element of x. Zero is best: XNNPACK has PAD but not PADV2.
Term floor_of(const Graph& graph, Term x) {
  if (is_non_negative(graph, x.id())) return x.like(0);
  const auto is_rising = [](const Quantization& scales) {
    return scales.per_tensor() && scales.channels[0].scale > 0;
  };
  const Node* source = graph.producer(x.id());
  if (source == nullptr) return x.like(-HUGE_VAL);
  if (const auto* dequantize = source->as<op::Dequantize>();
      dequantize != nullptr && is_rising(*dequantize)) {
    return x.tensor(cast(Tensor::scalar(-HUGE_VAL), dequantize->dtype)).apply(*dequantize);
  }
  const auto* quantize = source->as<op::Quantize>();
  const bool follows_relu =
      quantize != nullptr && is_rising(*quantize) && is_non_negative(graph, source->inputs[0]);
  return x.like(follows_relu ? quantize->channels[0].zero_point : -HUGE_VAL);
}

Term pool(Term x, op::Pool op, const Window& window) {
  op.window = window;
  return x.apply(op);
}

/// A maximum and a mean are both separable: over height and width first, and then over depth.
Term pool_volume(Term x, const op::Pool& op) {
  const Term planes = pool(merge_axes(x, 0, 2), op, pick_axes(op.window, {1, 2}));
  const Term lines = with_sizes(planes, {x.sizes(0, 2), planes.count(1, 3), x.size(4)});
  const Term result = pool(lines, op, pick_axes(op.window, {0, -1}));
  return with_sizes(result, {result.sizes(0, 2), planes.sizes(1, 4)});
}

bool has_pool_kernel(Term x, const Window& window) {
  return all_are(window.dilations, 1) && (x.dtype() == DType::Float32 || size_of(x.dtype()) <= 2);
}

/// Pools x, which has its padding already.
Term pool_inside(Term x, op::Pool::Kind kind, const Window& window) {
  if (has_pool_kernel(x, window)) {
    return x.apply(op::Pool{kind, without_pads(window), false, false, Layout::ChannelsLast});
  }
  const bool is_max = kind == op::Pool::Kind::Max;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Term whole = x;
    x = tap(whole, window, axis, 0);
    for (int64_t index = 1; index < window.size[axis]; ++index) {
      x = x.binary(is_max ? BinaryKind::Max : BinaryKind::Add, tap(whole, window, axis, index));
    }
  }
  return is_max ? x : x / static_cast<double>(element_count(window.size));
}

/// A mean that leaves the padding out. `window` comes from `as_reached`, and does not pad as SAME.
Term mean_of_inside(Term x, const Window& window) {
  constexpr auto kAverage = op::Pool::Kind::Average;
  Window dense = without_pads(window, Padding::SameUpper);
  dense.strides = {1, 1};
  const Window reach = resolve_padding(dense, {1, 1});
  const auto spare = [&](auto list, int axis) {
    return (reach.*list)[axis] - (window.*list)[axis];
  };
  const auto is_within = [&](int axis) {
    return spare(&Window::pads_before, axis) >= 0 && spare(&Window::pads_after, axis) >= 0;
  };
  if (window.padding == Padding::Explicit && has_pool_kernel(x, window) && is_within(0) &&
      is_within(1)) {
    // These windows are among those of SAME with stride 1, which integers can use as well.
    x = x.apply(op::Pool{kAverage, dense, false, false, Layout::ChannelsLast});
    for (const int axis : {0, 1}) {
      x = every(x, axis + 1, spare(&Window::pads_before, axis), -spare(&Window::pads_after, axis),
                window.strides[axis]);
    }
    return x;
  }
  const auto mean = [&](Term map) {
    return pool_inside(with_padding(map, window, x.like(0)), kAverage, window);
  };
  return mean(x) / mean(x.like(1).expand(concat({x.ints({1}), x.sizes(1, 3), x.ints({1})})));
}

}  // namespace

Replacement add_height(Rewriter& rewriter, const Node& node) {
  Op op = node.op;
  Window* window = nullptr;
  if (auto* conv = std::get_if<op::Conv>(&op)) window = &conv->window;
  if (auto* conv = std::get_if<op::ConvTranspose>(&op)) window = &conv->window;
  if (auto* pool = std::get_if<op::Pool>(&op)) window = &pool->window;
  if (window == nullptr || window->rank() != 1) return {};
  *window = pick_axes(*window, {-1, 0});
  Terms inputs = operands(rewriter, node);
  inputs[0] = inputs[0].unsqueeze({1});
  if (inputs.size() > 1) inputs[1] = inputs[1].unsqueeze({2});
  return apply_layer(op, inputs).squeeze({1}).id();
}

Replacement fit_conv(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Conv>()) return {};
  op::Conv conv = *node.as<op::Conv>();
  Terms inputs = operands(rewriter, node);
  if (!all_constant(inputs[1].fact().dims) || inputs[0].dtype() != DType::Float32) return {};
  if (conv.window.rank() == 3) return conv_by_planes(conv, inputs).id();
  if (conv.window.padding == Padding::SameUpper || is_unpadded(conv.window)) return {};
  Term& x = inputs[0];
  const Window window = as_reached(conv.window, x);
  const bool is_same = !is_unpadded(window) && pads_as_same(window, x);
  if (!is_same) x = with_padding(x, window, x.like(0));
  conv.window = without_pads(window, is_same ? Padding::SameUpper : Padding::Explicit);
  return apply_layer(conv, inputs).id();
}

Replacement fit_conv_transpose(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::ConvTranspose>()) return {};
  op::ConvTranspose conv = *node.as<op::ConvTranspose>();
  Terms inputs = operands(rewriter, node);
  if (!all_constant(inputs[1].fact().dims) || inputs[0].dtype() != DType::Float32) return {};
  if (conv.groups > 1 || !all_are(conv.window.dilations, 1)) {
    return as_conv(rewriter.graph(), conv, inputs).id();
  }
  if (is_unpadded(conv.window) || cuts_as_same(conv.window)) return {};
  Window cuts = std::exchange(conv.window, without_pads(conv.window));
  // A result that is to be lengthened gets that from zeros around the input.
  const auto zeros_for = [](int64_t& cut, int64_t stride) {
    const int64_t count = ceil_div(std::max<int64_t>(-cut, 0), stride);
    cut += count * stride;
    return count;
  };
  for (int axis = 0; axis < cuts.rank(); ++axis) {
    inputs[0] = padded(inputs[0], axis + 1, zeros_for(cuts.pads_before[axis], cuts.strides[axis]),
                       zeros_for(cuts.pads_after[axis], cuts.strides[axis]));
  }
  Term result = apply_layer(conv, inputs);
  for (int axis = 0; axis < cuts.rank(); ++axis) {
    result = every(result, axis + 1, cuts.pads_before[axis], -cuts.pads_after[axis]);
  }
  return result.id();
}

Replacement fit_pool(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Pool>()) return {};
  op::Pool op = *node.as<op::Pool>();
  const Term x(rewriter, node.inputs[0]);
  if (op.window.rank() == 3) return pool_volume(x, op).id();
  const bool is_max = op.kind == op::Pool::Kind::Max;
  const bool counts_padding = !is_max && op.count_padding;
  const bool has_kernel = has_pool_kernel(x, op.window);
  if (has_kernel &&
      (op.window.padding == Padding::SameUpper ? !counts_padding
                                               : is_unpadded(op.window) && !op.ceil_mode)) {
    return {};
  }
  const Window window = as_reached(op.window, x, op.ceil_mode);
  if (is_unpadded(window)) return pool_inside(x, op.kind, window).id();
  op.ceil_mode = op.count_padding = false;
  if (counts_padding) {
    // What lies beyond the declared padding is an overhang, which does not count.
    Window counted = window;
    Window overhang = without_pads(window);
    for (int axis = 0; axis < 2 && op.window.padding == Padding::Explicit; ++axis) {
      counted.pads_after[axis] = std::min(window.pads_after[axis], op.window.pads_after[axis]);
      overhang.pads_after[axis] = window.pads_after[axis] - counted.pads_after[axis];
    }
    return pool(with_padding(x, counted, x.like(0)), op, overhang).id();
  }
  if (has_kernel && pads_as_same(window, x)) {
    return pool(x, op, without_pads(window, Padding::SameUpper)).id();
  }
  if (!is_max) return mean_of_inside(x, window).id();
  return pool_inside(with_padding(x, window, floor_of(rewriter.graph(), x)), op.kind, window).id();
}

}  // namespace octavo::tflite::writing
