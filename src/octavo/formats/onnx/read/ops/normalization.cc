#include "octavo/formats/common/recipes/arithmetic.h"
#include "octavo/formats/onnx/read/ops/ops.h"

namespace octavo::onnx {
namespace {

using Kind = op::Reduce::Kind;

float epsilon(NodeReader& node) {
  node.ignore("stash_type");  // Statistics are never narrower than float32.
  return node.real("epsilon", 1e-5F);
}

Terms batch_norm(NodeReader& node) {
  node.ignore("momentum");
  node.ignore("spatial");  // The parameters' shapes say the same.
  if (node.flag("training_mode") || node.wants_output(1)) {
    unsupported("it is in training mode; export the model for inference");
  }
  return {recipes::batch_norm(
      node.input(0), 1,
      {node.input(1), node.input(2), node.input(3), node.input(4), epsilon(node)})};
}

Terms instance_norm(NodeReader& node) {
  const Term x = node.input(0);
  spatial_rank(x);
  const Term scale = node.input(1);
  return {x.apply(op::GroupNorm{fixed_size(scale, 0), epsilon(node)}, {scale, node.input(2)})};
}

Terms group_norm(NodeReader& node) {
  const Term x = node.input(0);
  spatial_rank(x);
  const int64_t groups = node.integer("num_groups");
  // Before opset 21 the parameters are per group.
  const auto per_channel = [&](Term parameter) {
    if (node.opset() >= 21 || !parameter.dim(0).is(groups)) return parameter;
    return parameter.gather(0, x.indices(1) / (x.size(1) / x.ints({groups})));
  };
  return {x.apply(op::GroupNorm{groups, epsilon(node)},
                  {per_channel(node.input(1)), per_channel(node.input(2))})};
}

Terms layer_norm(NodeReader& node) {
  const Term x = node.input(0);
  const int axis = node.axis(x.rank(), -1);
  const Term scale = node.input(1);
  const std::optional<Term> bias = node.optional_input(2);
  const auto is_per_channel = [&](Term parameter) {
    return parameter.rank() == 1 && (!parameter.dim(0).is(1) || x.dim(axis).is(1));
  };
  if (axis == x.rank() - 1 && is_per_channel(scale) && (!bias || is_per_channel(*bias)) &&
      !node.wants_output(1) && !node.wants_output(2)) {
    return {x.apply(op::LayerNorm{epsilon(node)},
                    {scale, bias ? *bias : x.like(0).expand(scale.shape())})};
  }
  const Standardized normal = standardize(x, axis_range(axis, x.rank()), epsilon(node));
  const Term scaled = normal.value * scale;
  node.set_float_type(1, DType::Float32);
  node.set_float_type(2, DType::Float32);
  return {bias ? scaled + *bias : scaled, normal.mean.cast(DType::Float32),
          normal.deviation.unary(UnaryKind::Reciprocal).cast(DType::Float32)};
}

Terms rms_norm(NodeReader& node) {
  const Term x = node.input(0);
  const Term scale = node.input(1);
  node.set_float_type(0, node.file_type(1));
  const Term power = (x * x).reduce(Kind::Mean, axis_range(node.axis(x.rank(), -1), x.rank()));
  return {(x / (power + epsilon(node)).unary(UnaryKind::Sqrt)).cast(scale.dtype()) * scale};
}

Terms mean_variance_norm(NodeReader& node) {
  const Term x = node.input(0);
  std::vector<int> axes = sorted_axes(node.integers("axes", {0, 2, 3}), x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  const Standardized normal = standardize(x, axes, 0);
  return {(x - normal.mean) / (normal.deviation + node.real("epsilon", 1e-9F))};
}

Terms lp_norm(NodeReader& node) {
  const Term x = node.input(0);
  const std::vector<int> axes = {node.axis(x.rank(), -1)};
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) fail("expected p to be 1 or 2, found {}", p);
  const Term norm = p == 1 ? x.unary(UnaryKind::Abs).reduce(Kind::Sum, axes)
                           : (x * x).reduce(Kind::Sum, axes).unary(UnaryKind::Sqrt);
  return {x / equal(norm, x.like(0)).select(x.like(1), norm)};
}

Terms local_response_norm(NodeReader& node) {
  const Term x = node.input(0);
  spatial_rank(x);
  return {x.apply(op::LocalResponseNorm{node.integer("size"), node.real("alpha", 1e-4F),
                                        node.real("beta", 0.75F), node.real("bias", 1)})};
}

}  // namespace

OpTable normalization_ops() {
  return {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization", group_norm},
      {"InstanceNormalization", instance_norm},
      {"LRN", local_response_norm},
      {"LayerNormalization", layer_norm},
      {"LpNormalization", lp_norm},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"RMSNormalization", rms_norm},
  };
}

}  // namespace octavo::onnx
