#include <string>

#include "octavo/formats/common/recipes/products.h"
#include "octavo/formats/onnx/read/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

using recipes::multiply;

Terms mat_mul(NodeReader& node) { return {multiply(node.input(0), node.input(1))}; }

Terms gemm(NodeReader& node) {
  const Term a = node.flag("transA") ? node.input(0).swap_last_axes() : node.input(0);
  const Term b = node.input(1);
  if (b.rank() != 2) fail("expected a matrix as input 2, found {}", to_string(b.fact().shape()));
  const op::MatMul op{node.flag("transB")};
  const float alpha = node.real("alpha", 1);
  const float beta = node.real("beta", 1);
  if (!is_float(a.dtype()) && (alpha != 1 || beta != 1)) {
    unsupported("alpha and beta are not supported on integers");
  }
  const std::optional<Term> given = node.optional_input(2);
  if (!given || beta == 0) return {multiply(a, b, op) * alpha};
  const Term c = *given * beta;
  const Dim columns = b.dim(op.transpose_b ? 0 : 1);
  if (alpha == 1 && same(c.fact().dims, Dims{columns})) return {multiply(a, b, op, c)};
  if (alpha == 1 && same(c.fact().dims, Dims{1, columns}))
    return {multiply(a, b, op, c.squeeze({0}))};
  return {(multiply(a, b, op) * alpha) + c};
}

Terms einsum(NodeReader& node) {
  return {recipes::einsum(std::string(node.text("equation")), node.inputs())};
}

}  // namespace

OpTable product_ops() { return {{"Einsum", einsum}, {"Gemm", gemm}, {"MatMul", mat_mul}}; }

}  // namespace octavo::onnx
