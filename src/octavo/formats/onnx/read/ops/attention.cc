#include <limits>

#include "octavo/formats/onnx/read/ops/ops.h"

namespace octavo::onnx {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// [batch, length, heads * size] as [batch, heads, length, size], which it may be already.
Term split_heads(NodeReader& node, int input, std::string_view heads) {
  const Term x = node.input(input);
  node.ignore(heads);
  if (x.rank() != 3) return x;
  return x.reshape(Shape{0, 0, node.integer(heads), -1}).transpose({0, 2, 1, 3});
}

/// The inverse, if the node's first input had its heads joined.
Term join_heads(NodeReader& node, Term x) {
  return node.input(0).rank() == 3 ? x.transpose({0, 2, 1, 3}).reshape(Shape{0, 0, -1}) : x;
}

/// Keys or values with a head for each head of the queries.
Term share_heads(Term x, Term queries) {
  if (fixed_size(x, 1) == fixed_size(queries, 1)) return x;
  return x.gather(1, queries.indices(1) / (queries.size(1) / x.size(1)));
}

/// What is added to the scores: the mask, and minus infinity where a key may not be seen.
std::optional<Term> attention_bias(NodeReader& node, Term queries, Term keys) {
  std::optional<Term> bias;
  const auto allow = [&](Term allowed) {
    bias = allowed.select(bias.value_or(queries.like(0)), queries.like(kMinusInfinity));
  };
  if (const std::optional<Term> mask = node.optional_input(3)) {
    if (mask->dtype() == DType::Bool) allow(*mask);
    const Term full = bias.value_or(*mask).cast(queries.dtype());
    const int last = full.rank() - 1;
    const Term missing = keys.size(2) - full.size(last);
    const Term pads = concat({full.ints(Shape((2 * last) + 1, 0)), missing});
    bias = full.apply(op::Pad{}, {pads, full.like(kMinusInfinity)});
  }
  const Term key = keys.indices(2);
  Term query = queries.indices(2).unsqueeze({1});
  if (const std::optional<Term> past = node.optional_input(4)) query = query + past->size(2);
  if (const std::optional<Term> lengths = node.optional_input(6)) {
    const Term length = lengths->along(0, 4);
    query = query + (length - queries.size(2));
    allow(less(key, length));
  }
  if (node.flag("is_causal")) allow(less_equal(key, query));
  if (const int64_t left = node.integer("left_window_size", -1); left >= 0) {
    allow(less_equal(query - key, key.ints({left})));
  }
  if (const int64_t right = node.integer("right_window_size", -1); right >= 0) {
    allow(less_equal(key - query, key.ints({right})));
  }
  return bias;
}

Terms attention(NodeReader& node) {
  node.ignore("softmax_precision");  // It is never narrower than float32.
  const Term queries = split_heads(node, 0, "q_num_heads");
  Term keys = split_heads(node, 1, "kv_num_heads");
  Term values = split_heads(node, 2, "kv_num_heads");
  if (const std::optional<Term> past = node.optional_input(4)) keys = concat({*past, keys}, 2);
  if (const std::optional<Term> past = node.optional_input(5)) values = concat({*past, values}, 2);
  node.set_float_type(2, node.file_type(2));

  const Term products =
      queries.apply(op::MatMul{.transpose_b = true}, {share_heads(keys, queries)});
  const Term scores =
      node.has("scale")
          ? products * node.real("scale")
          : products / queries.size(3).cast(queries.dtype()).unary(UnaryKind::Sqrt).scalar();
  const float cap = node.real("softcap", 0);
  const Term capped = cap > 0 ? (scores / cap).unary(UnaryKind::Tanh) * cap : scores;
  const std::optional<Term> bias = attention_bias(node, queries, keys);
  const Term biased = bias ? capped + *bias : capped;
  Term weights = biased.apply(op::Softmax{3});
  if (bias) {
    const Term best = bias->reduce(op::Reduce::Kind::Max, {bias->rank() - 1});
    weights = equal(best, best.like(kMinusInfinity)).select(weights.like(0), weights);
  }
  const Term mixed =
      weights.apply(op::MatMul{}, {share_heads(values, queries).cast(weights.dtype())});

  const Terms stages = {scores, capped, biased, weights};
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages))
    unsupported("qk_matmul_output_mode={} is not supported", stage);
  return {join_heads(node, mixed), keys, values, stages[stage]};
}

Terms rotary_embedding(NodeReader& node) {
  const Term x = split_heads(node, 0, "num_heads");
  const int64_t size = fixed_size(x, 3);
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  const int64_t rotated = given == 0 ? size : given;
  const std::optional<Term> positions = node.optional_input(3);
  const auto table = [&](int input) {
    return (positions ? node.input(input).gather(0, *positions) : node.input(input)).unsqueeze({1});
  };
  const Term cosine = table(1);
  const Term sine = table(2);
  const bool interleaved = node.flag("interleaved");
  const auto half = [&](int64_t which) {
    if (!interleaved) return x.slice(3, which * (rotated / 2), (which + 1) * (rotated / 2));
    return x.apply(op::Slice{{3}}, {x.ints({which}), x.ints({rotated}), x.ints({2})});
  };
  const Term first = half(0);
  const Term second = half(1);
  const Term real = (cosine * first) - (sine * second);
  const Term imaginary = (sine * first) + (cosine * second);
  Term y =
      interleaved
          ? concat({real.unsqueeze({4}), imaginary.unsqueeze({4})}, 4).reshape(Shape{0, 0, 0, -1})
          : concat({real, imaginary}, 3);
  if (rotated != size) y = concat({y, x.slice(3, rotated, size)}, 3);
  return {join_heads(node, y)};
}

}  // namespace

OpTable attention_ops() {
  return {{"Attention", attention}, {"RotaryEmbedding", rotary_embedding}};
}

}  // namespace octavo::onnx
