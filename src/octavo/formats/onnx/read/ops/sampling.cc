#include <algorithm>
#include <cmath>

#include "octavo/formats/onnx/read/ops/ops.h"
#include "octavo/passes/movers.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

using op::Interpolation;
using op::Resize;

/// Upsample, and Resize of opset 10.
Resize legacy_resize(NodeReader& node) {
  const bool bilinear = node.text("mode", "") == "bilinear";
  return {bilinear ? Interpolation::Linear
                   : node.choice("mode", kInterpolationWords, Interpolation::Nearest),
          Resize::Coordinates::Asymmetric, Resize::Rounding::Floor};
}

/// ONNX Runtime's QOperator files interpolate quantized tensors, and keep their scales.
Term resized(Term x, const Resize& resize, Term target) {
  const Graph& graph = x.builder().graph();
  const Node* source = graph.producer(x.id());
  while (source != nullptr && !moved_operands(*source).empty()) {
    source = graph.producer(source->inputs[0]);
  }
  const auto* scales = source != nullptr ? source->as<op::Quantize>() : nullptr;
  if (resize.interpolation == Interpolation::Nearest || scales == nullptr ||
      !scales->per_tensor()) {
    return x.apply(resize, {target});
  }
  return x.apply(op::Dequantize{*scales}).apply(resize, {target}).apply(*scales);
}

Terms upsample(NodeReader& node) {
  const Term scales =
      node.has("scales") ? node.constant(Tensor::vector(node.reals("scales"))) : node.input(1);
  return {node.input(0).apply(legacy_resize(node), {scales})};
}

/// Nearest neighbours round down along axes that grow, and up along those that shrink.
Term resize_of_opset_10(NodeReader& node) {
  Resize resize = legacy_resize(node);
  Term x = node.input(0);
  const Term scales = node.input(1);
  if (resize.interpolation != Interpolation::Nearest) return resized(x, resize, scales);
  for (const BinaryKind side : {BinaryKind::Max, BinaryKind::Min}) {
    const Term part = scales.binary(side, scales.like(1));
    resize.rounding = side == BinaryKind::Max ? Resize::Rounding::Floor : Resize::Rounding::Ceil;
    if (part.constant() == nullptr ||
        to_vector<float>(*part.constant()) != std::vector<float>(x.rank(), 1)) {
      x = x.apply(resize, {part});
    }
  }
  return x;
}

/// One scale for all of `axes`, so that the result just fits in `sizes`, or just covers them.
Term aspect_keeping_scales(Term x, const std::vector<int>& axes, Term sizes, bool cover) {
  if (sizes.constant() == nullptr || !sizes.dim(0).is(std::ssize(axes))) {
    unsupported("keep_aspect_ratio_policy needs a constant size for each axis");
  }
  const std::vector<double> wanted = to_vector<double>(*sizes.constant());
  std::vector<double> ratios;
  ratios.reserve(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    ratios.push_back(wanted[i] / static_cast<double>(fixed_size(x, axes[i])));
  }
  const auto scale =
      static_cast<float>(cover ? std::ranges::max(ratios) : std::ranges::min(ratios));
  for (const int axis : axes) {
    // The policy rounds sizes to the nearest, and a scale rounds them down.
    const double size = static_cast<double>(fixed_size(x, axis)) * scale;
    if (std::floor(size) != std::round(size)) {
      unsupported("keep_aspect_ratio_policy is not supported where it rounds a size up");
    }
  }
  return x.tensor(Tensor::vector(std::vector<float>(axes.size(), scale)));
}

Term resize_target(NodeReader& node) {
  constexpr auto kPolicies =
      std::to_array<std::string_view>({"stretch", "not_larger", "not_smaller"});
  enum class Policy : uint8_t { Stretch, NotLarger, NotSmaller };
  const Term x = node.input(0);
  const Policy policy = node.choice("keep_aspect_ratio_policy", kPolicies, Policy::Stretch);
  std::vector<int> axes = resolve_axes(node.integers("axes"), x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  const Term ones = x.tensor(Tensor::vector(std::vector<float>(x.rank(), 1)));
  const std::optional<Term> scales = node.optional_input(2);
  const std::optional<Term> given_sizes = node.optional_input(3);
  if (!given_sizes || given_sizes->dim(0).is(0)) {
    if (!scales) fail("it has neither scales nor sizes");
    return spread_over_axes(*scales, axes, ones);
  }
  const Term sizes = node.sizes_input(3);
  if (policy == Policy::Stretch || axes.empty()) return spread_over_axes(sizes, axes, x.shape());
  return spread_over_axes(aspect_keeping_scales(x, axes, sizes, policy == Policy::NotSmaller), axes,
                          ones);
}

Terms resize(NodeReader& node) {
  if (node.opset() <= 10) return {resize_of_opset_10(node)};
  // These two only bear on tf_crop_and_resize, which is refused.
  node.optional_input(1);
  node.ignore("extrapolation_value");
  const Resize resize{node.choice("mode", kInterpolationWords, Interpolation::Nearest),
                      node.choice("coordinate_transformation_mode", kCoordinateWords,
                                  Resize::Coordinates::HalfPixel),
                      node.choice("nearest_mode", kRoundingWords, Resize::Rounding::HalfDown),
                      node.real("cubic_coeff_a", -0.75F),
                      node.flag("exclude_outside"),
                      node.flag("antialias")};
  const Term target = resize_target(node);
  // ONNX's reference aligns the corners of the size before it is rounded down, and runtimes those
  // of the size after. Exporters, whose scales are constants, mean the latter.
  if (resize.coordinates == Resize::Coordinates::AlignCorners && is_float(target.dtype()) &&
      target.constant() == nullptr) {
    unsupported("align_corners with computed scales is ambiguous; give it sizes instead");
  }
  return {resized(node.input(0), resize, target)};
}

Terms grid_sample(NodeReader& node) {
  const Term x = node.input(0);
  if (x.rank() != 4) unsupported("only two spatial axes are supported");
  const Words modes =
      node.opset() < 20 ? Words(kOldGridWords) : Words(kInterpolationWords).first(2);
  const op::GridSample sample{
      node.choice("mode", modes, Interpolation::Linear),
      node.choice("padding_mode", kOutsideWords, op::GridSample::Outside::Zeros),
      node.flag("align_corners")};
  return {x.apply(sample, {node.input(1).cast(x.dtype())})};
}

/// Where `count` evenly spread samples lie from 0 to 1, each in the middle of its share.
Term midpoints(Term count, DType dtype) {
  const Term steps = count.like(0).apply(op::Range{}, {count, count.like(1)}).cast(dtype);
  return (steps + 0.5) / count.cast(dtype);
}

Terms affine_grid(NodeReader& node) {
  const Term theta = node.input(0);
  const Term sizes = node.sizes_input(1);
  const int64_t length = fixed_size(sizes, 0);
  if (length != 4 && length != 5) fail("expected 4 or 5 sizes, found {}", length);
  const int rank = static_cast<int>(length) - 2;
  const bool align_corners = node.flag("align_corners");
  // Each column of theta as [N, 1..., rank]. The last is the shift, and the first goes with x.
  const auto column = [&](int index) {
    return theta.slice(2, index, index + 1).squeeze({2}).unsqueeze(axis_range(1, rank + 1));
  };
  Term grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Term count = entry(sizes, axis + 2).scalar();
    Term position = (midpoints(count, theta.dtype()) * 2) - 1;
    if (align_corners) {
      const Term n = count.cast(theta.dtype());
      position = equal(n, n.like(1)).select(n.like(-1), position * (n / (n - 1)));
    }
    grid = grid + (column(rank - 1 - axis) * position.along(axis + 1, rank + 2));
  }
  return {grid};
}

Terms roi_align(NodeReader& node) {
  const int64_t samples = node.integer("sampling_ratio", 0);
  const op::RoiAlign op{
      {node.integer("output_height", 1), node.integer("output_width", 1)},
      node.real("spatial_scale", 1),
      static_cast<int>(std::clamp<int64_t>(samples, 0, INT32_MAX)),
      node.choice("coordinate_transformation_mode", kRegionOffsetWords, node.opset() >= 16),
      node.choice("mode", kRegionPoolWords, false)};
  const Term x = node.input(0);
  const Terms regions = {node.input(1).cast(DType::Float32), node.input(2)};
  return {x.cast(DType::Float32).apply(op, regions).cast(x.dtype())};
}

}  // namespace

OpTable sampling_ops() {
  return {
      {"AffineGrid", affine_grid}, {"GridSample", grid_sample}, {"Resize", resize},
      {"RoiAlign", roi_align},     {"Upsample", upsample},
  };
}

}  // namespace octavo::onnx
