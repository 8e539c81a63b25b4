#include "octavo/quantize/prepare.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "octavo/base/error.h"
#include "octavo/ir/metadata.h"
#include "octavo/passes/barrier.h"
#include "octavo/passes/passes.h"
#include "octavo/passes/query.h"
#include "octavo/passes/rewriter.h"
#include "octavo/passes/scale_shift.h"
#include "octavo/passes/spell_out.h"
#include "octavo/quantize/bodies/flat.h"
#include "octavo/quantize/border.h"
#include "octavo/quantize/integer_forms.h"
#include "octavo/quantize/layers.h"
#include "octavo/quantize/operators.h"
#include "octavo/quantize/trained.h"
#include "octavo/tensor/elements.h"

namespace octavo::quantizer {
namespace {

using U = UnaryKind;
using B = BinaryKind;

/// Dequantize(c) -> its values
Replacement expand_constant(Rewriter& rewriter, const Node& node) {
  if (!is_quantized_constant(rewriter.graph(), node.output())) return {};
  return rewriter.constant(stored_constant(rewriter.graph(), node.output()));
}

/// The graph with float weights wherever there is something to calibrate.
Graph with_float_weights(Graph graph, const Target& target, const Demands& demands) {
  const Node* scaled = first_with_scale(graph);
  if (scaled == nullptr) {
    const bool any = std::ranges::any_of(graph.nodes(), &Node::is<op::Dequantize>);
    return any ? simplify(rewrite(std::move(graph), std::array<Rule, 1>{expand_constant}))
               : std::move(graph);
  }
  const std::vector<bool> trained = trained_nodes(graph);
  const std::vector<bool> sizes = made_of_sizes(graph);
  bool lacks_scales = false;
  for (size_t id = 0; id < trained.size(); ++id) {
    const Node& node = graph.nodes()[id];
    const bool computes = is_float(graph.fact(node.output()).dtype) && !sizes[node.output()];
    lacks_scales |= !trained[id] && (demands.strict ? computes : is_layer(graph, node));
  }
  if (!lacks_scales || !target.integer_operators || target.is_wide()) {
    fail(
        "the model is already quantized: it has {}. Give the float model, or use convert, which "
        "keeps these scales",
        describe(*scaled));
  }
  return with_untrained_weights_in_float(graph);
}

/// A port of 16-bit floats that is to be integers has no use for the Cast beside it.
Graph with_float32_ports(Graph graph, const Demands& demands) {
  bool any = false;
  const auto changes = [&](const Port& port, Io io) {
    const bool is_changed = io != Io::Float && is_half(graph.fact(port.value).dtype);
    any |= is_changed;
    return is_changed;
  };
  std::vector<TensorInfo> inputs = graph.input_infos();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (changes(graph.inputs()[i], demands.inputs)) inputs[i].dtype = DType::Float32;
  }
  std::vector<Port> outputs = graph.outputs();
  for (Port& output : outputs) {
    const Node* cast = graph.produced_by<op::Cast>(output.value);
    if (cast != nullptr && changes(output, demands.outputs)) output.value = cast->inputs[0];
  }
  return any ? simplify(with_ports(graph, inputs, outputs)) : std::move(graph);
}

/// -x -> x * -1, x / c -> x * (1 / c), and x / Sqrt(y) -> x * Reciprocal(Sqrt(y))
Replacement as_product(Rewriter& rewriter, const Node& node) {
  if (!node.is<op::Unary, op::Binary>() || rewriter.fact(node.output()).dtype != DType::Float32)
    return {};
  const ValueId x = node.inputs[0];
  if (as_unary(&node, U::Neg) != nullptr) return rewriter.binary(B::Mul, x, rewriter.scalar(-1));
  if (!is_binary(node, B::Div)) return {};
  // The last bit of a size counts.
  const bool by_constant = ScaleShift::of(rewriter.graph(), &node) && rewriter.fact(x).rank() > 1;
  if (!by_constant && as_unary(rewriter.sole_producer(node.inputs[1]), U::Sqrt) == nullptr)
    return {};
  const ValueId factor = rewriter.unary(U::Reciprocal, node.inputs[1]);
  return rewriter.binary(B::Mul, x, factor);
}

/// Max(Sqrt(y), c) -> Sqrt(Max(y, c * c)), so that dividing by a length takes one RSQRT
Replacement limit_before_root(Rewriter& rewriter, const Node& node) {
  const op::Unary* clip = as_unary(&node, U::Clip);
  const Node* root = clip != nullptr ? rewriter.sole_producer(node.inputs[0]) : nullptr;
  if (as_unary(root, U::Sqrt) == nullptr || clip->beta != HUGE_VALF || clip->alpha <= 0) return {};
  const float least = clip->alpha * clip->alpha;
  if (!std::isnormal(least)) return {};
  return rewriter.unary(U::Sqrt, rewriter.unary(U::Clip, root->inputs[0], least, HUGE_VALF));
}

/// HardSwish and Prelu, in ops that have 16-bit operators.
Replacement for_wide_activations(Rewriter& rewriter, const Node& node) {
  if (as_unary(&node, U::HardSwish) != nullptr) {
    const ValueId x = node.inputs[0];
    return rewriter.binary(B::Mul, x, rewriter.unary(U::HardSigmoid, x, 1.0F / 6, 0.5F));
  }
  if (!is_binary(node, B::Prelu) || rewriter.fact(node.output()).dtype != DType::Float32) return {};
  const ValueId x = node.inputs[0];
  const ValueId below =
      rewriter.binary(B::Mul, rewriter.unary(U::Clip, x, -HUGE_VALF, 0), node.inputs[1]);
  return rewriter.binary(B::Add, rewriter.add(op::Unary::relu(), {x}), below);
}

/// The elements of a constant that has one for each channel of `x`, or one for all; else none.
std::vector<float> by_channel(const Tensor& constant, const Fact& x, Layout layout) {
  const int axis = layout == Layout::ChannelsFirst ? 1 : x.rank() - 1;
  if (constant.rank() > x.rank() || !x.dims[axis].is_constant()) return {};
  const int64_t channels = x.dims[axis].constant();
  const auto values = constant.values<float>();
  if (constant.size() == 1) return std::vector<float>(channels, values[0]);  // NOLINT(*-braced-*)
  const int own_axis = axis - (x.rank() - constant.rank());
  if (own_axis < 0 || constant.shape()[own_axis] != channels || constant.size() != channels)
    return {};
  return {values.begin(), values.end()};
}

/// x * a + b -> a depthwise Conv, for feature maps and an `a` for each channel, as a batch norm
/// that follows no layer leaves. That is one operator, with a scale for each element of `a`.
Graph with_depthwise_scales(const Graph& graph) {
  const auto conv = std::ranges::find_if(graph.nodes(), &Node::is<op::Conv>);
  if (conv == graph.nodes().end()) return graph;
  const Layout layout = conv->as<op::Conv>()->layout;
  const std::vector<bool> inner = leads_to_layer(graph);
  const std::vector<int> uses = graph.use_counts();
  std::vector<bool> after_layer(graph.values().size());
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    const bool after = is_layer(graph, node) ||
                       std::ranges::any_of(node.inputs, [&](ValueId v) { return after_layer[v]; });
    for (const ValueId output : node.outputs) after_layer[output] = after;
    copier.copy(node);
    std::optional<ScaleShift> formula = ScaleShift::of(graph, &node);
    if (!formula || !after || !inner[node.output()] || graph.fact(formula->x).rank() != 4) continue;
    if (!formula->scale && uses[formula->x] == 1) {
      const auto earlier = ScaleShift::of(graph, graph.producer(formula->x));
      formula = earlier ? earlier->then(*formula) : std::nullopt;
    }
    if (!formula || !formula->scale || formula->scale->size() == 1) continue;
    const Fact& x = graph.fact(formula->x);
    const std::vector<float> weights = by_channel(*formula->scale, x, layout);
    const std::vector<float> bias =
        by_channel(formula->shift.value_or(Tensor::scalar(0.0F)), x, layout);
    if (x.rank() != 4 || weights.empty() || bias.empty()) continue;
    const ValueId layer =
        add_channel_layer(copier, copier.mapped(formula->x), weights, bias, layout);
    copier.graph().rename(layer, graph.value(node.output()).name);
    copier.map(node.output(), layer);
  }
  return copier.finish();
}

/// Whether the steps of the node's formula are accurate enough in integers. The others are better
/// left whole, in float.
bool has_fine_steps(const Node& node) {
  const auto* f = node.as<op::Unary>();
  return f != nullptr && (f->kind == U::Silu || f->kind == U::HardSigmoid || f->kind == U::Elu);
}

}  // namespace

Graph prepare(const Graph& graph, const Target& target, const Demands& demands) {
  Graph result = flattened_source(graph);
  if (target.integer_operators) result = without_barriers(std::move(result));
  result = with_float32_ports(with_float_weights(std::move(result), target, demands), demands);
  // Weights that stay float may have had others folded into them, so 16 bits no longer hold them.
  result.metadata.erase(kWeightsKey);
  if (!target.integer_operators) {
    // ONNX is channels-first, and a writer's transposes would part layers from their Dequantize.
    const auto is_last = [](const Node& node) {
      return layout_of(node.op) == Layout::ChannelsLast;
    };
    return std::ranges::any_of(result.nodes(), is_last)
               ? convert_layout(std::move(result), Layout::ChannelsFirst)
               : std::move(result);
  }
  if (demands.strict) result = with_integer_forms(result, target);
  std::vector<Rule> rules = {limit_before_root, as_product};
  if (target.is_wide()) rules.push_back(for_wide_activations);
  result = spell_out_functions(rewrite(std::move(result), rules), [&](const Node& node) {
    return !demands.strict && !has_fine_steps(node);
  });
  return with_depthwise_scales(result);
}

data::Sample PreparedSamples::at(int64_t index) const {
  data::Sample sample = samples_.at(index);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Tensor& input = sample.inputs[i];
    if (is_half(input.dtype())) input = cast(input, inputs_[i].dtype);
  }
  return sample;
}

}  // namespace octavo::quantizer
