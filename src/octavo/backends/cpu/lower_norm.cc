#include "octavo/backends/cpu/lowering.h"
#include "octavo/backends/cpu/row_ending.h"
#include "octavo/kernels/cpu/axis_loop.h"
#include "octavo/passes/query.h"

namespace octavo::cpu {
namespace {

/// For an element. Beside the arithmetic, half of the input lies in another core's cache when the
/// layer before was shared.
constexpr double kNormCost = 8 * kVectorCost;

struct Norm {
  RowNorm::Kind kind = RowNorm::Kind::None;
  ValueId input = 0;
  int reads = 1;  ///< How often the norm's nodes take their input.
  float epsilon = 0;
  std::vector<float> scale = {1};
  std::vector<float> bias = {0};
};

std::optional<Norm> match_layer_norm(const Graph& graph, const Node& node) {
  if (!node.is<op::LayerNorm>()) return std::nullopt;
  const Dims& dims = graph.fact(node.output()).dims;
  const auto scale = channel_constant(graph, node.inputs[1], dims);
  const auto bias = channel_constant(graph, node.inputs[2], dims);
  if (!scale || !bias) return std::nullopt;
  return Norm{
      RowNorm::Kind::Layer, node.inputs[0], 1, node.as<op::LayerNorm>()->epsilon, *scale, *bias};
}

/// Whether `divisor` is Sqrt(Mean(x * x) + epsilon), over the last axis.
std::optional<Norm> match_root_mean_square(const Lowering& lowering, ValueId x, ValueId divisor) {
  const Graph& graph = lowering.graph();
  const Node* root = lowering.fusable_producer(divisor);
  const Node* sum =
      as_unary(root, UnaryKind::Sqrt) ? lowering.fusable_producer(root->inputs[0]) : nullptr;
  if (sum == nullptr || !is_binary(*sum, BinaryKind::Add)) return std::nullopt;
  const int side = graph.constant(sum->inputs[0]) != nullptr ? 0 : 1;
  const std::optional<float> epsilon = scalar_of(graph, sum->inputs[side]);
  const Node* mean = lowering.fusable_producer(sum->inputs[1 - side]);
  const int rank = graph.fact(x).rank();
  if (!epsilon || mean == nullptr || mean->op != Op(op::Reduce{op::Reduce::Kind::Mean, {rank - 1}}))
    return std::nullopt;
  const Node* square = lowering.fusable_producer(mean->inputs[0]);
  if (square == nullptr || square->inputs[0] != x) return std::nullopt;
  if (is_binary(*square, BinaryKind::Mul) && square->inputs[1] == x)
    return Norm{RowNorm::Kind::Rms, x, 3, *epsilon};
  if (is_binary(*square, BinaryKind::Pow) && scalar_of(graph, square->inputs[1]) == 2.0F)
    return Norm{RowNorm::Kind::Rms, x, 2, *epsilon};
  return std::nullopt;
}

std::optional<Norm> match_rms_norm(const Lowering& lowering, const Node& node) {
  if (is_binary(node, BinaryKind::Div))
    return match_root_mean_square(lowering, node.inputs[0], node.inputs[1]);
  if (!is_binary(node, BinaryKind::Mul)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Node* inverse = lowering.fusable_producer(node.inputs[1 - side]);
    const bool inverts = as_unary(inverse, UnaryKind::Reciprocal) != nullptr ||
                         (inverse != nullptr && is_binary(*inverse, BinaryKind::Div) &&
                          scalar_of(lowering.graph(), inverse->inputs[0]) == 1.0F);
    if (!inverts) continue;
    if (auto norm = match_root_mean_square(lowering, node.inputs[side], inverse->inputs.back()))
      return norm;
  }
  return std::nullopt;
}

std::optional<Norm> match_norm(const Lowering& lowering, const Node& node) {
  const Graph& graph = lowering.graph();
  std::optional<Norm> norm = match_layer_norm(graph, node);
  if (!norm) norm = match_rms_norm(lowering, node);
  if (!norm) return std::nullopt;
  const Fact& input = graph.fact(norm->input);
  const bool fits = input.dtype == DType::Float32 && input.dims.back().is_constant() &&
                    input.rank() == graph.fact(node.output()).rank();
  return fits ? norm : std::nullopt;
}

/// The norm's input, or the two terms of which it is the sum.
std::vector<Source> terms_of(const Lowering& lowering, const Norm& norm) {
  const Graph& graph = lowering.graph();
  const Node* sum = graph.producer(norm.input);
  if (sum == nullptr || !is_binary(*sum, BinaryKind::Add) ||
      lowering.uses(norm.input) != norm.reads ||
      !same(graph.fact(sum->inputs[0]).dims, graph.fact(sum->inputs[1]).dims) ||
      lowering.ends_layer(norm.input)) {
    return {lowering.source(norm.input)};
  }
  return {lowering.source(sum->inputs[0]), lowering.source(sum->inputs[1])};
}

Launch launch_norm(Isa isa, const std::vector<Codec>& terms, const RowNorm& norm,
                   const Operands& operands) {
  const Shape shape = operands.outputs[0].shape();
  const AxisLoop loop(shape, shape.size() - 1);
  WorkerScratch scratch;
  const auto first = scratch.add<float>(loop.patch_size());
  const auto second = scratch.add<float>(terms.size() > 1 ? loop.patch_size() : 0);
  const auto size = static_cast<int64_t>(size_of(operands.outputs[0].dtype));
  const auto run = [=, &terms, kernels = line_kernels(isa)](const Call& call) {
    loop.for_each_patch(call.pool, kNormCost, [&](const Patch& patch, int64_t, int worker) {
      float* buffer = scratch.get(first, call.scratch, worker);
      Lines<const float> rows = terms[0].read(call.inputs[0], patch, buffer);
      if (terms.size() > 1) {
        const float* other =
            terms[1].read(call.inputs[1], patch, scratch.get(second, call.scratch, worker)).data;
        kernels.add(rows.data, other, buffer, rows.count * rows.length);
        rows.data = buffer;
      }
      kernels.normalize(rows, norm, call.outputs[0] + (patch.offset * size));
    });
  };
  return {run, scratch.bytes(operands.threads)};
}

std::string name_of(RowNorm::Kind kind) {
  if (kind == RowNorm::Kind::None) return "elementwise";
  return kind == RowNorm::Kind::Layer ? "layer norm" : "rms norm";
}

}  // namespace

std::optional<Step> lower_norm(const Lowering& lowering, const Node& root) {
  if (!root.is<op::LayerNorm, op::Binary, op::Quantize>()) return std::nullopt;
  const auto [ending, start] = match_ending(lowering, root);
  const Node* node = lowering.graph().producer(start);
  std::optional<Norm> norm = node != nullptr ? match_norm(lowering, *node) : std::nullopt;
  if (!norm) return std::nullopt;
  const bool shared = node != &root && lowering.uses(start) > 1;
  if (shared && !ending.quantization) return std::nullopt;
  if (shared) norm = Norm{.input = start};

  const int64_t channels = lowering.graph().fact(start).dims.back().constant();
  norm->scale.resize(std::max<int64_t>(channels, 1), float{norm->scale[0]});
  Step step{name_of(norm->kind)};
  step.principal = shared ? lowering.sink(root).node : node;
  std::vector<Codec> terms;
  for (const Source& term : terms_of(lowering, *norm)) {
    step.inputs.push_back(term.value);
    terms.emplace_back(lowering.isa(), term.quantization);
  }
  const RowEnding last = ending.after(norm->scale, norm->bias).in_steps();
  // Tensors are aligned, which the kernel's loads need to be fast.
  step.kernel = [isa = lowering.isa(), terms, kind = norm->kind, epsilon = norm->epsilon,
                 factors = Tensor::vector(last.factors), shifts = Tensor::vector(last.shifts),
                 to = last.quantization](const Operands& operands) {
    return launch_norm(
        isa, terms,
        {kind, epsilon, factors.values<float>().data(), shifts.values<float>().data(), to},
        operands);
  };
  return step;
}

}  // namespace octavo::cpu
