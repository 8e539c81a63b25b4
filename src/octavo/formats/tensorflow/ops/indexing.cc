#include "octavo/formats/common/recipes/indexing.h"

#include "octavo/formats/common/recipes/movement.h"
#include "octavo/formats/tensorflow/ops/ops.h"

namespace octavo::tensorflow {
namespace {

/// An index that is out of range is an error here, as on TensorFlow's CPU.
void expect_checked_indices(NodeReader& node) {
  node.ignore("validate_indices");
  if (node.text("bad_indices_policy", "") == "IGNORE") {
    unsupported("bad_indices_policy=IGNORE is not supported");
  }
}

Terms gather_rows(NodeReader& node) {
  expect_checked_indices(node);
  return {recipes::gather(node.input(0), node.input(1), 0)};
}

Terms gather(NodeReader& node) {
  return {recipes::gather(node.input(0), node.input(1), axis_input(node, 2),
                          node.integer("batch_dims", 0))};
}

template <ReadOp Read>
Terms checked(NodeReader& node) {
  expect_checked_indices(node);
  return Read(node);
}

template <op::Combine How>
Term scatter(Term x, Term indices, Term updates) {
  return recipes::scatter_into(x, indices, updates, How);
}

Term scatter_sub(Term x, Term indices, Term updates) {
  return scatter<op::Combine::Add>(x, indices, updates.unary(UnaryKind::Neg));
}

Terms sparse_to_dense(NodeReader& node) {
  return {recipes::sparse_to_dense(node.input(0), node.input(1), node.input(2), node.input(3))};
}

Terms one_hot(NodeReader& node) {
  return {recipes::one_hot(node.input(0), node.input(1), node.input(2), node.input(3),
                           node.integer("axis", -1))};
}

template <bool Largest>
Terms arg_extreme(NodeReader& node) {
  return {recipes::arg_extreme(node.input(0), axis_input(node, 1), Largest,
                               node.type("output_type", DType::Int64))};
}

Terms top_k(NodeReader& node) {
  node.ignore("sorted");  // Sorted results satisfy both settings.
  const Term x = node.input(0);
  return recipes::top_k(x, node.has("k") ? x.ints({node.integer("k")}) : node.input(1),
                        node.type("index_type", DType::Int32));
}

Terms reverse_sequence(NodeReader& node) {
  return {recipes::reverse_sequence(node.input(0), node.input(1), node.integer("seq_dim"),
                                    node.integer("batch_dim", 0))};
}

Term band_part(Term x, Term below, Term above) {
  const Term diagonal = recipes::diagonal_numbers(x);
  const auto within = [](Term distance, Term limit) {
    limit = limit.cast(DType::Int64);
    return less(limit, limit.like(0)).binary(BinaryKind::Or, less_equal(distance, limit));
  };
  return within(diagonal.unary(UnaryKind::Neg), below)
      .binary(BinaryKind::And, within(diagonal, above))
      .select(x, x.like(0));
}

Terms matrix_diag(NodeReader& node) {
  node.ignore("align");  // Only bears on several diagonals.
  const Term x = node.input(0);
  const bool general = node.inputs().size() > 1;
  const auto holds = [&](int index, int64_t value) {
    return recipes::known_int(node.input(index)) == value;
  };
  if (general && (!holds(1, 0) || !holds(2, -1) || !holds(3, -1))) {
    unsupported("only the main diagonal of a square matrix is supported");
  }
  return {recipes::diagonal_matrix(x, general ? node.input(4) : x.like(0))};
}

/// Along the last axis.
Term count_true(Term holds, DType dtype) {
  return holds.cast(dtype).reduce(op::Reduce::Kind::Sum, {holds.rank() - 1}, false);
}

/// How many of the `sorted` values along the last axis come before each of `values`.
Term count_before(Term sorted, Term values, BinaryKind before, DType dtype) {
  return count_true(sorted.binary(before, values.unsqueeze({values.rank()})), dtype);
}

template <BinaryKind Before>
Terms search_sorted(NodeReader& node) {
  return {count_before(node.input(0).unsqueeze({1}), node.input(1), Before,
                       node.type("out_type", DType::Int32))};
}

/// NaN is below no boundary, so it goes to the last bucket.
Terms bucketize(NodeReader& node) {
  const Term x = node.input(0);
  const Term boundaries = x.tensor(Tensor::vector(node.reals("boundaries")));
  const DType common = x.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  const Term values = x.cast(common).unsqueeze({x.rank()});
  return {count_true(less(values, boundaries.cast(common)).unary(UnaryKind::Not), DType::Int32)};
}

/// Over a vector, or over each row of a matrix. Empty weights count as ones.
Term count_bins(Term x, Term size, Term weights, bool binary) {
  const int last = resolve_axis(-1, x.rank());
  Term hits = recipes::one_hot(x, size, weights.like(1), weights.like(0), -1);
  if (!binary && !weights.dim(0).is(0)) {
    // A product would carry a weight that is not finite into every bin.
    const Term zero = hits.like(0);
    hits = equal(hits, zero).select(zero, weights.unsqueeze({x.rank()}));
  }
  const Term counts = hits.reduce(op::Reduce::Kind::Sum, {last}, false);
  return binary ? counts.binary(BinaryKind::Min, counts.like(1)) : counts;
}

Terms dense_bincount(NodeReader& node) {
  return {count_bins(node.input(0), node.input(1), node.input(2), node.flag("binary_output"))};
}

Term bincount(Term x, Term size, Term weights) {
  const auto flat = [](Term all) { return recipes::reshape(all, all.count(0, all.rank())); };
  return count_bins(flat(x), size, flat(weights), false);
}

Term invert_permutation(Term permutation) {
  const Term index = permutation.indices(0).cast(permutation.dtype());
  return scatter<op::Combine::Replace>(index, permutation.unsqueeze({1}), index);
}

Terms list_diff(NodeReader& node) {
  const Term x = node.input(0);
  const Term hits = count_before(node.input(1), x, BinaryKind::Equal, DType::Int32);
  const Term kept = recipes::true_positions(equal(hits, hits.like(0)));
  return {x.gather(0, kept), kept.cast(node.type("out_idx", DType::Int32))};
}

}  // namespace

OpTable indexing_ops() {
  using enum op::Combine;
  return {
      {"ArgMax", arg_extreme<true>},
      {"ArgMin", arg_extreme<false>},
      {"Bincount", of_three<bincount>},
      {"Bucketize", bucketize},
      {"DenseBincount", dense_bincount},
      {"Gather", gather_rows},
      {"GatherNd", checked<of_two<recipes::gather_nd>>},
      {"GatherV2", gather},
      {"InvertPermutation", of_one<invert_permutation>},
      {"ListDiff", list_diff},
      {"LowerBound", search_sorted<BinaryKind::Less>},
      {"MatrixBandPart", of_three<band_part>},
      {"MatrixDiag", matrix_diag},
      {"MatrixDiagV2", matrix_diag},
      {"MatrixDiagV3", matrix_diag},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"ScatterNd", checked<of_three<recipes::scatter_nd>>},
      {"SparseToDense", checked<sparse_to_dense>},
      {"TensorScatterAdd", checked<of_three<scatter<Add>>>},
      {"TensorScatterMax", checked<of_three<scatter<Max>>>},
      {"TensorScatterMin", checked<of_three<scatter<Min>>>},
      {"TensorScatterSub", checked<of_three<scatter_sub>>},
      {"TensorScatterUpdate", checked<of_three<scatter<Replace>>>},
      {"TopK", top_k},
      {"TopKV2", top_k},
      {"UpperBound", search_sorted<BinaryKind::LessEqual>},
      {"Where", of_one<recipes::where>},
  };
}

}  // namespace octavo::tensorflow
