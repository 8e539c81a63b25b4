#include "octavo/quantize/rewrite.h"

#include <algorithm>
#include <utility>

#include "octavo/passes/barrier.h"
#include "octavo/passes/query.h"
#include "octavo/quantize/rewrite_operators.h"
#include "octavo/quantize/rounding_copier.h"
#include "octavo/quantize/tensorrt/rewrite.h"

namespace octavo::quantizer {
namespace {

/// Whether the value is, but for a Clip, arithmetic with a constant, or a normalization that flips
/// a sign.
bool ends_in_constant_arithmetic(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (node == nullptr) return false;
  if (const auto* unary = node->as<op::Unary>()) {
    if (unary->kind == UnaryKind::Neg) return true;
    return unary->kind == UnaryKind::Clip && ends_in_constant_arithmetic(graph, node->inputs[0]);
  }
  if (node->is<op::LayerNorm, op::GroupNorm>()) {
    const Tensor* scale = graph.constant(node->inputs[1]);
    return scale != nullptr &&
           std::ranges::any_of(scale->values<float>(), [](float x) { return x < 0; });
  }
  return node->is<op::Binary>() && std::ranges::any_of(node->inputs, [&](ValueId input) {
           return graph.constant(input) != nullptr;
         });
}

/// Whether the value is, but for Clips and reshapes, the largest or smallest of some floats.
bool ends_in_float_extreme(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (node == nullptr) return false;
  const auto* unary = node->as<op::Unary>();
  if (node->is<op::Reshape, op::Squeeze, op::Unsqueeze>() ||
      (unary != nullptr && unary->kind == UnaryKind::Clip)) {
    return ends_in_float_extreme(graph, node->inputs[0]);
  }
  const auto* reduce = node->as<op::Reduce>();
  return reduce != nullptr &&
         (reduce->kind == op::Reduce::Kind::Max || reduce->kind == op::Reduce::Kind::Min) &&
         graph.produced_by<op::Dequantize>(node->inputs[0]) == nullptr;
}

/// Whether the value is, but for a Clip, a matrix of fixed size from a MatMul that adds nothing.
/// OpenVINO fuses runs of such layers when it has one thread.
bool ends_in_bare_product(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (as_unary(node, UnaryKind::Clip) != nullptr) {
    return ends_in_bare_product(graph, node->inputs[0]);
  }
  const Fact& fact = graph.fact(value);
  if (node == nullptr || !node->is<op::MatMul>() || fact.rank() != 2 || !all_constant(fact.dims)) {
    return false;
  }
  if (node->inputs.size() < 3) return true;
  const Node* bias = graph.produced_by<op::Dequantize>(node->inputs[2]);
  return bias != nullptr && is_filled_with(graph, bias->inputs[0], 0);
}

class Rewriter {
 public:
  Rewriter(const Graph& graph, const Recipe& recipe, const Target& target)
      : graph_(graph),
        recipe_(recipe),
        is_wide_(target.is_wide()),
        copier_(graph),
        float_readers_(graph.use_counts()) {
    for (size_t id = 0; id < graph.nodes().size(); ++id) {
      const std::vector<bool>& reads = recipe.placement.reads_quantized[id];
      for (size_t i = 0; i < reads.size(); ++i) {
        if (reads[i]) --float_readers_[graph.nodes()[id].inputs[i]];
      }
    }
    for (const Port& output : graph.outputs()) {
      if (recipe.placement.ports.contains(output.value)) --float_readers_[output.value];
    }
  }

  Graph run() {
    for (const Port& input : graph_.inputs()) quantize(input.value);
    round_ports(graph_.inputs());
    for (NodeId id = 0; id < std::ssize(graph_.nodes()); ++id) {
      add_node(id);
      for (const ValueId output : graph_.nodes()[id].outputs) quantize(output);
    }
    round_ports(graph_.outputs());
    return copier_.finish();
  }

 private:
  void round_ports(const std::vector<Port>& ports) {
    for (const Port& port : ports) {
      if (!recipe_.placement.ports.contains(port.value)) continue;
      quantize(port.value);
      copier_.map(port.value, dequantized_.at(port.value));
    }
  }

  /// OpenVINO folds a Quantize into what comes before it, and for these values then crashes or gets
  /// the result wrong.
  bool needs_barrier(ValueId value) {
    const Graph& graph = copier_.graph();
    const ValueId source = copier_.mapped(value);
    const Node* producer = graph.producer(source);
    const bool shared_sums = producer != nullptr && float_readers_[value] > 0 &&
                             producer->is<op::Conv, op::ConvTranspose, op::MatMul>();
    return shared_sums || ends_in_constant_arithmetic(graph, source) ||
           ends_in_float_extreme(graph, source) || ends_in_bare_product(graph, source);
  }

  void quantize(ValueId value) {
    const auto found = recipe_.activations.find(value);
    if (found == recipe_.activations.end() || dequantized_.contains(value)) return;
    const std::string& name = graph_.value(value).name;
    ValueId source = copier_.mapped(value);
    if (needs_barrier(value)) {
      copier_.set_scope(name + "_barrier");
      source = add_barrier(copier_, source);
    }
    dequantized_[value] = copier_.round(source, found->second, name);
  }

  void add_node(NodeId id) {
    const Node& node = graph_.nodes()[id];
    std::vector<ValueId> inputs = copier_.mapped_inputs(node);
    for (size_t i = 0; i < inputs.size(); ++i) {
      // A second reader of the float value, even of its shape alone, would keep runtimes from
      // fusing its producer.
      if (recipe_.placement.reads_quantized[id][i] ||
          (node.is<op::ShapeOf>() && is_read_only_quantized(node.inputs[i]))) {
        inputs[i] = dequantized_.at(node.inputs[i]);
      }
    }
    const bool reads_quantized = !inputs.empty() && recipe_.placement.reads_quantized[id][0];
    // ONNX Runtime has no Pad of 16-bit integers, and their zero point, 0, needs none.
    const bool pads_integers = reads_quantized && !is_wide_;
    const auto* pad = node.as<op::Pad>();
    if (recipe_.weights.contains(id) && node.is<op::Gather>()) {
      copier_.add_embedding(node, recipe_.weights.at(id).weights);
    } else if (recipe_.weights.contains(id)) {
      add_layer(node, recipe_.weights.at(id), inputs[0]);
    } else if (!reads_quantized && is_redundant_clip(node)) {
      copier_.map(node.output(), inputs[0]);
    } else if (pads_integers && averages_in_padding(node)) {
      add_padded_average(node, inputs[0]);
    } else if (pads_integers && pad != nullptr && pad->mode == op::Pad::Mode::Constant) {
      const ValueId padded = pad_with_zeros(inputs[0], inputs[1], node.name);
      copier_.graph().rename(padded, graph_.value(node.output()).name);
      copier_.map(node.output(), padded);
      dequantized_[node.output()] = padded;
    } else {
      copier_.copy(node, node.op, std::move(inputs));
    }
  }

  /// Pads the integers behind a dequantized value with their zero point. Left to do that itself,
  /// OpenVINO gives wrong results when only one axis is padded.
  ValueId pad_with_zeros(ValueId dequantized, ValueId pads, const std::string& name) {
    const Node& dequantize = *copier_.graph().producer(dequantized);
    const Quantization& quantization = *dequantize.as<op::Dequantize>();
    copier_.set_scope(name);
    const ValueId zero = copier_.scalar(quantization.channel(0).zero_point, quantization.dtype);
    const ValueId padded = copier_.add(op::Pad{}, {dequantize.inputs[0], pads, zero});
    copier_.graph().rename(padded, name + "_quantized");
    return copier_.add(dequantize.op, {padded}, name + "_dequantized");
  }

  bool is_read_only_quantized(ValueId value) const {
    return recipe_.activations.contains(value) && float_readers_[value] == 0;
  }

  bool is_redundant_clip(const Node& node) const {
    const auto* unary = node.as<op::Unary>();
    return unary != nullptr && unary->kind == UnaryKind::Clip &&
           is_read_only_quantized(node.output()) &&
           left_to_clip(*unary, recipe_.activations.at(node.output())) == kNoClip;
  }

  /// Spells the padding out where runtimes' integer pooling goes wrong: OpenVINO pads with 0 and
  /// not the zero point, and ONNX Runtime counts an overhang as padding.
  void add_padded_average(const Node& node, ValueId input) {
    op::Pool pool = *node.as<op::Pool>();
    const Quantization& quantization = recipe_.activations.at(node.inputs[0]);
    if (pool.ceil_mode || quantization.channel(0).zero_point != 0) {
      const int rank = copier_.fact(input).rank();
      const int first_axis = pool.layout == Layout::ChannelsFirst ? 2 : 1;
      std::vector<int64_t> pads(static_cast<size_t>(rank) * 2);
      for (int axis = 0; axis < pool.window.rank(); ++axis) {
        pads[first_axis + axis] = std::exchange(pool.window.pads_before[axis], 0);
        pads[rank + first_axis + axis] = std::exchange(pool.window.pads_after[axis], 0);
      }
      pool.count_padding = false;
      if (std::ranges::max(pads) > 0) {
        const ValueId amounts = copier_.constant(Tensor::vector(pads), node.name + "_pads");
        input = pad_with_zeros(input, amounts, node.name + "_padded");
      }
    }
    copier_.copy(node, pool, {input});
  }

  void add_layer(const Node& layer, const QuantizedWeights& rounded, ValueId input) {
    std::vector<ValueId> inputs = copier_.layer_inputs(layer, rounded, input);
    if (!layer.is<op::MatMul>() || !has_joined_rows(input)) {
      copier_.copy(layer, layer.op, std::move(inputs));
      return;
    }
    // OpenVINO fails to load such a MatMul, unless the shape changes on the way to it.
    const std::string name = layer.name + "_unsqueezed";
    inputs[0] = copier_.round(copier_.add(op::Unsqueeze{{0}}, {input}, name),
                              recipe_.activations.at(layer.inputs[0]), name);
    const ValueId product = copier_.add(layer.op, std::move(inputs), layer.name);
    copier_.graph().rename(product, layer.name + "_product");
    const ValueId result = copier_.add(op::Squeeze{{0}}, {product}, layer.name + "_squeezed");
    copier_.graph().rename(result, graph_.value(layer.output()).name);
    copier_.map(layer.output(), result);
  }

  /// Whether a dequantized value comes straight from a Concat along another axis than the last.
  bool has_joined_rows(ValueId dequantized) const {
    const Graph& graph = copier_.graph();
    const Node* quantize = graph.producer(graph.producer(dequantized)->inputs[0]);
    const Node* concat = graph.produced_by<op::Concat>(quantize->inputs[0]);
    return concat != nullptr && concat->as<op::Concat>()->axis < graph.fact(dequantized).rank() - 1;
  }

  const Graph& graph_;
  const Recipe& recipe_;
  bool is_wide_;
  RoundingCopier copier_;
  std::vector<int> float_readers_;
  std::map<ValueId, ValueId> dequantized_;
};

}  // namespace

Graph rewrite(const Graph& graph, const Recipe& recipe, const Target& target) {
  if (target.marks_inputs) return rewrite_for_tensorrt(graph, recipe);
  return target.integer_operators ? rewrite_operators(graph, recipe)
                                  : Rewriter(graph, recipe, target).run();
}

}  // namespace octavo::quantizer
