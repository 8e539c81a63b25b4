// Where sizes are fixed, a Resize is compared with TFLite's kernels sample by sample, since many
// modes agree at the sizes that models use. Where they are open, the modes themselves must agree.
#include <algorithm>
#include <cmath>

#include "octavo/formats/tflite/write/legal/legal.h"
#include "octavo/formats/tflite/write/legal/rules.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {
namespace {

using Coordinates = op::Resize::Coordinates;
using Rounding = op::Resize::Rounding;

/// One axis of a Resize node.
struct Axis {
  const Graph& graph;
  const Node& node;
  int index = 0;

  const op::Resize& op() const { return *node.as<op::Resize>(); }
  Dim from() const { return graph.fact(node.inputs[0]).dims[index]; }
  Dim to() const { return graph.fact(node.output()).dims[index]; }
  const Fact& target() const { return graph.fact(node.inputs[1]); }
  bool is_fixed() const { return from().is_constant() && to().is_constant(); }

  /// The scale, if the node gives scales and they are constant.
  std::optional<float> scale() const {
    const std::optional<Tensor>& scales = target().constant;
    if (!scales || !is_float(scales->dtype())) return {};
    return scales->values<float>()[index];
  }
  bool is_resized() const { return !same(from(), to()) || scale().value_or(1) != 1; }

  /// For a fixed axis.
  op::ResizeTaps taps() const {
    return op::resize_taps(op(), target().constant.value_or(Tensor::vector<int64_t>({})), index,
                           from().constant(), to().constant());
  }
};

/// Whether TFLite's kernels take the same samples along a fixed axis.
bool takes_same_samples(const Axis& axis, const Sampling& sampling) {
  const int64_t from = axis.from().constant();
  const int64_t to = axis.to().constant();
  if (to == 0) return false;
  const op::ResizeTaps taps = axis.taps();
  const int64_t corner = sampling.align_corners && to > 1 ? 1 : 0;
  const float step = static_cast<float>(from - corner) / static_cast<float>(to - corner);
  const float offset = sampling.half_pixel_centers ? 0.5F : 0;
  for (int64_t i = 0; i < to; ++i) {
    const float position = (static_cast<float>(i) + offset) * step;
    if (axis.op().interpolation == op::Interpolation::Nearest) {
      const auto index =
          static_cast<int64_t>(sampling.align_corners ? std::round(position) : position);
      // One of the 8-bit kernels steps in 16 fractional bits.
      const bool is_plain = !sampling.align_corners && !sampling.half_pixel_centers;
      const int64_t fixed_point = is_plain ? (i * (((from << 16) / to) + 1)) >> 16 : index;
      if (taps.indices[i] != std::min(index, from - 1) ||
          (size_of(axis.graph.fact(axis.node.output()).dtype) == 1 &&
           taps.indices[i] != std::min(fixed_point, from - 1))) {
        return false;
      }
      continue;
    }
    if (taps.width > 2) return false;
    double centre = 0;
    for (int64_t tap = i * taps.width; tap < (i + 1) * taps.width; ++tap) {
      centre += double{taps.weights[tap]} * static_cast<double>(taps.indices[tap]);
    }
    const double theirs = std::clamp<double>(position - offset, 0, static_cast<double>(from - 1));
    constexpr double kRounding = 1e-6;
    if (std::abs(centre - theirs) > kRounding * (1 + theirs)) return false;
  }
  return true;
}

/// Whether they do so at every size of an open one.
bool has_same_mode(const Axis& axis, const Sampling& sampling) {
  const op::Resize& op = axis.op();
  const std::optional<float> scale = axis.scale();
  const bool is_whole = scale && *scale == std::floor(*scale);
  // TFLite takes the scale from the two sizes.
  if (is_float(axis.target().dtype) && !is_whole && op.coordinates != Coordinates::AlignCorners) {
    return false;
  }
  const bool never_one = is_whole || (axis.to().is_constant() && axis.to().constant() > 1);
  const bool is_centred = op.coordinates == Coordinates::HalfPixel ||
                          op.coordinates == Coordinates::HalfPixelSymmetric ||
                          (op.coordinates == Coordinates::PytorchHalfPixel && never_one);
  const bool is_nearest = op.interpolation == op::Interpolation::Nearest;
  if (!is_nearest && op.antialias && !is_whole) return false;
  const auto rounds = [&](Rounding rounding) { return !is_nearest || op.rounding == rounding; };
  if (sampling.align_corners) {
    return op.coordinates == Coordinates::AlignCorners && rounds(Rounding::HalfUp);
  }
  if (op.coordinates == Coordinates::Asymmetric && rounds(Rounding::Floor)) {
    // Repeats are the same from pixel centres, where rounding cannot slip into a neighbour.
    constexpr float kMostPlainRepeats = 8;
    const bool repeats = is_nearest && is_whole;
    return sampling.half_pixel_centers ? repeats : !repeats || *scale <= kMostPlainRepeats;
  }
  if (!sampling.half_pixel_centers) return false;
  if (is_nearest && op.coordinates == Coordinates::HalfPixelForNearest) {
    return rounds(Rounding::Floor);
  }
  return is_centred && (rounds(Rounding::HalfUp) || (is_whole && rounds(Rounding::HalfDown)));
}

std::vector<int> resized_axes(const Graph& graph, const Node& node) {
  std::vector<int> axes = axis_range(0, graph.fact(node.output()).rank());
  std::erase_if(axes, [&](int axis) { return !Axis{graph, node, axis}.is_resized(); });
  return axes;
}

std::optional<Sampling> sampling_of(const Graph& graph, const Node& node,
                                    const std::vector<int>& axes) {
  if (node.as<op::Resize>()->interpolation == op::Interpolation::Cubic) return {};
  for (const Sampling sampling : {Sampling{}, Sampling{false, true}, Sampling{true, false}}) {
    const auto agrees = [&](int index) {
      const Axis axis{graph, node, index};
      return axis.is_fixed() ? takes_same_samples(axis, sampling) : has_same_mode(axis, sampling);
    };
    if (std::ranges::all_of(axes, agrees)) return sampling;
  }
  return {};
}

Term weighted_gathers(Term x, int axis, const op::ResizeTaps& taps) {
  if (taps.width == 1) return x.gather(axis, x.ints(taps.indices));
  std::optional<Term> sum;
  for (int64_t tap = 0; tap < taps.width; ++tap) {
    std::vector<int64_t> indices;
    std::vector<float> weights;
    for (auto at = static_cast<size_t>(tap); at < taps.indices.size(); at += taps.width) {
      indices.push_back(taps.indices[at]);
      weights.push_back(taps.weights[at]);
    }
    const Term factors = x.tensor(Tensor::vector(weights)).cast(x.dtype()).along(axis, x.rank());
    const Term part = x.gather(axis, x.ints(indices)) * factors;
    sum = sum ? *sum + part : part;
  }
  return sum.value_or(x);
}

/// Resizes `count` axes, 1 or 2, from `first` on, as the height and width of a map.
Term resize_as_map(Term x, const op::Resize& op, Term target, int first, int count) {
  const int end = first + count;
  const Term one = x.ints({1});
  const Term map = with_sizes(x, {x.count(0, first), count == 2 ? x.size(first) : one,
                                  x.size(end - 1), x.count(end, x.rank())});
  const auto kept = [&](int axis) {
    return is_float(target.dtype()) ? one.cast(target.dtype()) : map.size(axis);
  };
  const Term height = count == 2 ? entry(target, first) : kept(1);
  const Term resized = map.apply(op, {concat({kept(0), height, entry(target, end - 1), kept(3)})});
  return with_sizes(resized,
                    {x.sizes(0, first), resized.sizes(3 - count, 3), x.sizes(end, x.rank())});
}

/// For each point of a grid, the index of a pixel along one axis, and its share of the sample.
struct Tap {
  Term index;
  Term weight;
};

std::vector<Tap> grid_taps(const op::GridSample& op, Term coordinate, Term size) {
  using Outside = op::GridSample::Outside;
  const Term last = size.cast(coordinate.dtype()) - 1;
  const auto limited = [&](Term x, double margin) {
    return x.binary(BinaryKind::Max, x.like(-margin)).binary(BinaryKind::Min, last + margin);
  };
  const Term span = last + (op.align_corners ? 0 : 1);
  Term distance = (coordinate + 1) / 2 * span;
  if (op.outside == Outside::Reflect) {
    const Term period = (span * 2).binary(BinaryKind::Max, span.like(1));
    distance = span - (distance.binary(BinaryKind::Mod, period) - span).unary(UnaryKind::Abs);
  }
  const Term position =
      limited(distance - (op.align_corners ? 0 : 0.5), op.outside == Outside::Zeros ? 1 : 0);
  const auto tap = [&](Term index, Term weight) -> Tap {
    const Term inside = limited(index, 0);
    return {inside.cast(DType::Int32), equal(inside, index).select(weight, weight.like(0))};
  };
  if (op.interpolation == op::Interpolation::Nearest) {
    return {tap(position.unary(UnaryKind::Round), position.like(1))};
  }
  const Term below = position.unary(UnaryKind::Floor);
  return {tap(below, below + 1 - position), tap(below + 1, position - below)};
}

}  // namespace

std::optional<Sampling> native_sampling(const Graph& graph, const Node& node) {
  const Fact& target = graph.fact(node.inputs[1]);
  const std::vector<int> axes = resized_axes(graph, node);
  const auto is_spatial = [](int axis) { return axis == 1 || axis == 2; };
  if (graph.fact(node.output()).rank() != 4 || !std::ranges::all_of(axes, is_spatial) ||
      (is_float(target.dtype) && !target.constant)) {
    return {};
  }
  return sampling_of(graph, node, axes);
}

Replacement fit_resize(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Resize>()) return {};
  const Graph& graph = rewriter.graph();
  Term x(rewriter, node.inputs[0]);
  const Term target(rewriter, node.inputs[1]);
  if (is_float(target.dtype()) && target.constant() == nullptr) return {};
  const bool has_kernel = x.dtype() == DType::Float32 || size_of(x.dtype()) <= 2;
  if (has_kernel && native_sampling(graph, node)) return {};
  const std::vector<int> axes = resized_axes(graph, node);
  if (axes.empty()) return x.id();
  const auto count = static_cast<int>(axes.size());
  const bool is_map = count <= 2 && axes.back() - axes.front() < count;
  if (has_kernel && is_map && sampling_of(graph, node, axes)) {
    return resize_as_map(x, *node.as<op::Resize>(), target, axes.front(), count).id();
  }
  const auto is_fixed = [&](int axis) { return Axis{graph, node, axis}.is_fixed(); };
  if (!std::ranges::all_of(axes, is_fixed)) return {};
  for (const int axis : axes) x = weighted_gathers(x, axis, Axis{graph, node, axis}.taps());
  return x.id();
}

Replacement spell_grid_sample(Rewriter& rewriter, const Node& node) {
  const auto* op = node.as<op::GridSample>();
  if (op == nullptr) return {};
  const Term x(rewriter, node.inputs[0]);
  const Term grid(rewriter, node.inputs[1]);
  const std::vector<Tap> columns = grid_taps(*op, grid.slice(3, 0, 1), x.size(2));
  Replacement sum;
  for (const Tap& row : grid_taps(*op, grid.slice(3, 1, 2), x.size(1))) {
    for (const Tap& column : columns) {
      const Term pixels = x.apply(op::GatherNd{1}, {concat({row.index, column.index}, 3)});
      const ValueId part = (pixels * (row.weight * column.weight)).id();
      sum = sum ? rewriter.binary(BinaryKind::Add, *sum, part) : part;
    }
  }
  return sum;
}

}  // namespace octavo::tflite::writing
