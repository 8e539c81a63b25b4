// Reductions, products and normalization.
#include <algorithm>
#include <string>

#include "octavo/formats/common/ports.h"
#include "octavo/formats/common/recipes/arithmetic.h"
#include "octavo/formats/common/recipes/products.h"
#include "octavo/formats/tensorflow/ops/ops.h"

namespace octavo::tensorflow {
namespace {

using Kind = op::Reduce::Kind;

Term reduced(NodeReader& node, Term x, Kind kind) {
  return recipes::reduce(x, kind, node.input(1), node.flag("keep_dims"));
}

template <Kind Which>
Terms reduce(NodeReader& node) {
  return {reduced(node, node.input(0), Which)};
}

Terms euclidean_norm(NodeReader& node) {
  return {reduced(node, recipes::square(node.input(0)), Kind::Sum).unary(UnaryKind::Sqrt)};
}

Term l2_loss(Term x) {
  return recipes::square(x).reduce(Kind::Sum, axis_range(0, x.rank()), false) / 2;
}

Terms cumsum(NodeReader& node) {
  return {
      recipes::cumsum(node.input(0), node.input(1), node.flag("exclusive"), node.flag("reverse"))};
}

template <bool Log>
Term softmax(Term x) {
  return x.apply(op::Softmax{resolve_axis(-1, x.rank()), Log});
}

Terms matmul(NodeReader& node) {
  // These only say that the product is part of a gradient, or that many elements are 0.
  for (const char* hint : {"grad_a", "grad_b", "a_is_sparse", "b_is_sparse"}) node.ignore(hint);
  return {recipes::batch_matmul(node.input(0), node.input(1), node.flag("transpose_a"),
                                node.flag("transpose_b"))};
}

Terms fused_matmul(NodeReader& node) {
  const Term bias = fused_bias(node);
  return {fused_activation(node, matmul(node).front() + bias)};
}

Terms batch_matmul(NodeReader& node) {
  node.ignore("grad_x");
  node.ignore("grad_y");
  const DType dtype = widened(node.type("Tout", node.input(0).dtype()));
  return {recipes::batch_matmul(node.input(0).cast(dtype), node.input(1).cast(dtype),
                                node.flag("adj_x"), node.flag("adj_y"))};
}

Terms einsum(NodeReader& node) {
  return {recipes::einsum(std::string(node.text("equation")), node.inputs())};
}

/// The one value with which `x` was filled, or else `x`.
Term unfilled(Term x) {
  if (recipes::made_by<op::Expand>(x) == nullptr) return x;
  return recipes::operand_of(x, 0).rank() == 0 ? recipes::operand_of(x, 0) : x;
}

/// Keras 2 spells layer normalization as that of a batch [1, rows, C, 1] with the rows as channels.
/// It is done on the value from before that reshape, so that the reshapes around it cancel.
std::optional<Term> as_layer_norm(Term x, int channel_axis, float epsilon) {
  if (x.rank() != 4 || channel_axis != 1 || !x.dim(0).is(1) || !x.dim(3).is(1) ||
      recipes::made_by<op::Reshape>(x) == nullptr) {
    return {};
  }
  const Term rows = recipes::operand_of(x, 0);
  if (rows.rank() == 0 || !same(rows.fact().dims.back(), x.dim(2))) return {};
  const Term ones = x.like(1).expand(x.size(2));
  const Term normal = rows.apply(op::LayerNorm{epsilon}, {ones, x.like(0).expand(x.size(2))});
  return with_sizes(normal, {x.shape()});
}

/// `x` normalized by the statistics of the batch itself.
Term batch_standardized(Term x, int channel_axis, float epsilon) {
  if (const std::optional<Term> normal = as_layer_norm(x, channel_axis, epsilon)) return *normal;
  std::vector<int> axes = axis_range(0, x.rank());
  std::erase(axes, channel_axis);
  return standardize(x, axes, epsilon).value;
}

Terms fused_batch_norm(NodeReader& node) {
  node.ignore("U");                       // The type of the parameters.
  node.ignore("exponential_avg_factor");  // Only bears on the statistics that it gives back.
  const Term x = node.input(0);
  const int axis = resolve_axis(data_layout(node) == Layout::ChannelsFirst ? 1 : -1, x.rank());
  const float epsilon = node.real("epsilon", 1e-4F);
  if (!node.flag("is_training", true)) {
    return {recipes::batch_norm(
        x, axis, {node.input(1), node.input(2), node.input(3), node.input(4), epsilon})};
  }
  const auto parameter = [&](int index) {
    const Term values = unfilled(node.input(index));
    return values.rank() == 0 ? values : values.along(axis, x.rank());
  };
  return {(batch_standardized(x, axis, epsilon) * parameter(1)) + parameter(2)};
}

Terms global_batch_norm(NodeReader& node) {
  const Term x = node.input(0);
  const Term scale = node.flag("scale_after_normalization") ? node.input(4) : x.like(1);
  return {recipes::batch_norm(
      x, resolve_axis(-1, x.rank()),
      {scale, node.input(3), node.input(1), node.input(2), node.real("variance_epsilon")})};
}

}  // namespace

OpTable reduction_ops() {
  return {
      {"All", reduce<Kind::Min>},
      {"Any", reduce<Kind::Max>},
      {"BatchMatMul", batch_matmul},
      {"BatchMatMulV2", batch_matmul},
      {"BatchMatMulV3", batch_matmul},
      {"BatchNormWithGlobalNormalization", global_batch_norm},
      {"Cumsum", cumsum},
      {"Einsum", einsum},
      {"EuclideanNorm", euclidean_norm},
      {"FusedBatchNorm", fused_batch_norm},
      {"FusedBatchNormV2", fused_batch_norm},
      {"FusedBatchNormV3", fused_batch_norm},
      {"L2Loss", of_one<l2_loss>},
      {"LogSoftmax", of_one<softmax<true>>},
      {"MatMul", matmul},
      {"Max", reduce<Kind::Max>},
      {"Mean", reduce<Kind::Mean>},
      {"Min", reduce<Kind::Min>},
      {"Prod", reduce<Kind::Product>},
      {"Softmax", of_one<softmax<false>>},
      {"SparseMatMul", matmul},
      {"Sum", reduce<Kind::Sum>},
      {"_FusedMatMul", fused_matmul},
  };
}

}  // namespace octavo::tensorflow
