#include "octavo/quantize/recipe.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "octavo/passes/query.h"
#include "octavo/quantize/ranges.h"
#include "octavo/quantize/trained.h"

namespace octavo::quantizer {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Range kEverything = {-kInfinity, kInfinity};

/// The inputs outside which a node's result is flat, or changes by far less than a step.
Range sensitive_range(const Node& node) {
  if (node.is<op::ShapeOf>()) return {};
  const auto* f = node.as<op::Unary>();
  if (f == nullptr) return kEverything;
  switch (f->kind) {
    case UnaryKind::Clip: return {f->alpha, f->beta};
    case UnaryKind::Sigmoid: return {-10, 10};
    case UnaryKind::Tanh: return {-5, 5};
    case UnaryKind::HardSwish: return {-3, kInfinity};
    case UnaryKind::Gelu:
    case UnaryKind::GeluTanh: return {-4.5, kInfinity};
    case UnaryKind::Silu:
    case UnaryKind::Mish: return {-12, kInfinity};
    case UnaryKind::HardSigmoid:
      return f->alpha > 0 ? Range{-f->beta / f->alpha, (1 - f->beta) / f->alpha} : kEverything;
    default: return kEverything;
  }
}

/// The same for an integer operator. A Sigmoid's result has fixed steps, so it is flat sooner, and
/// x times its own Sigmoid is then 0.
Range operator_sensitive_range(const Graph& graph, const Node& node, const Target& target) {
  const float reach = std::log(2 / target.fixed_outputs.at("Sigmoid").scale) + 0.1F;
  if (as_unary(&node, UnaryKind::Sigmoid) != nullptr) return {-reach, reach};
  if (!is_binary(node, BinaryKind::Mul)) return sensitive_range(node);
  const Node* gate = graph.producer(node.inputs[1]);
  const bool gates_itself =
      as_unary(gate, UnaryKind::Sigmoid) != nullptr && gate->inputs[0] == node.inputs[0];
  return gates_itself ? Range{-reach, kInfinity} : kEverything;
}

/// Calls `visit(node id, origin)` for each input that is read quantized, unless it is only passed
/// on.
template <class Visit>
void for_each_reading(const Graph& graph, const Placement& placement, const Visit& visit) {
  const std::vector<bool> quantized = placement.quantized(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    const auto role = placement.operators.find(id);
    const bool blends = role != placement.operators.end() && role->second == Role::Blends;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!placement.reads_quantized[id][i]) continue;
      const ValueId origin = placement.origin[node.inputs[i]];
      if (blends || placement.origin[node.output()] != origin || !quantized[node.output()]) {
        visit(id, origin);
      }
    }
  }
}

/// Gives a Concat's inputs its output's range, which makes it a plain copy, where that costs
/// little. Likewise for any other operator that joins its inputs.
void share_across_concats(const Graph& graph, const Placement& placement,
                          const std::map<ValueId, int>& readings,
                          std::map<ValueId, Range>& ranges) {
  constexpr float kMostWidening = 1.25F;
  std::set<ValueId> settled;
  for (auto id = static_cast<NodeId>(graph.nodes().size()); id-- > 0;) {
    const Node& node = graph.nodes()[id];
    const auto role = placement.operators.find(id);
    const bool joins = role != placement.operators.end() && role->second == Role::Joins;
    if (!(joins || node.is<op::Concat>()) || !ranges.contains(node.output())) continue;
    const Range shared = ranges.at(node.output());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId origin = placement.origin[node.inputs[i]];
      if (!placement.reads_quantized[id][i] || settled.contains(origin)) continue;
      Range& own = ranges.at(origin);
      const bool close = hull(own, shared) == shared &&
                         shared.high - shared.low <= kMostWidening * (own.high - own.low);
      // With no other reader, a finer first rounding would only be rounded again.
      if (readings.at(origin) > 1 && !close) continue;
      own = shared;
      settled.insert(origin);
    }
  }
}

/// Whether the values lie on so few levels that the whole range may hold each exactly, as it does
/// an image's pixels.
bool has_few_levels(const Histogram& histogram, const Target& target) {
  return std::ranges::count_if(histogram.bins(), [](uint64_t count) { return count > 0; }) <=
         target.steps() + 1;
}

/// `range` times `factor`, as far as the value can go and its readers tell the difference.
Range with_headroom(const Graph& graph, ValueId value, Range range, Range useful, float factor) {
  Range roomy = {std::max(factor * range.low, std::min(useful.low, range.low)),
                 std::min(factor * range.high, std::max(useful.high, range.high))};
  if (const op::Unary* clip = as_unary(graph.producer(value), UnaryKind::Clip)) {
    roomy = hull(range, {std::max(roomy.low, clip->alpha), std::min(roomy.high, clip->beta)});
  }
  return roomy;
}

/// The range of each value that is the origin of a quantized one.
std::map<ValueId, Range> choose_ranges(const Graph& graph, const Placement& placement,
                                       const Statistics& statistics, Method method,
                                       const Target& target) {
  std::map<ValueId, Range> ranges;
  std::map<ValueId, int> readings;
  const auto read = [&](ValueId origin, Range useful) {
    ranges[origin] = hull(ranges[origin], useful);
    ++readings[origin];
  };
  for_each_reading(graph, placement, [&](NodeId reader, ValueId origin) {
    const Node& node = graph.nodes()[reader];
    read(origin, placement.operators.contains(reader)
                     ? operator_sensitive_range(graph, node, target)
                     : sensitive_range(node));
  });
  for (const ValueId port : placement.ports) read(placement.origin[port], kEverything);

  const std::vector<bool> inner = leads_to_layer(graph);
  for (auto& [value, range] : ranges) {
    const Histogram& histogram = statistics.histogram_of(graph, value);
    const bool may_keep_whole = target.integer_operators || placement.ports.contains(value);
    const bool is_constant = graph.constant(value) != nullptr;
    const bool is_exact = may_keep_whole && (is_constant || has_few_levels(histogram, target));
    const bool is_last = may_keep_whole && !inner[value];
    const Range useful = range;
    range = choose_range(histogram, useful, is_exact || is_last ? Method::MinMax : method, target);
    // Clipping costs far more than rounding with 16 bits, and for logits, whose largest matter
    // most.
    if (target.is_wide() ? !is_constant
                         : is_last && !is_exact && graph.producer(value) != nullptr) {
      range = with_headroom(graph, value, range, useful, target.is_wide() ? 2 : 1.2F);
    }
  }
  share_across_concats(graph, placement, readings, ranges);
  return ranges;
}

/// The parameters that the target prescribes for a value, or null.
const Affine* fixed_affine(const Graph& graph, const Placement& placement, ValueId value,
                           const Target& target) {
  const NodeId producer = graph.value(value).producer;
  if (producer == kNoNode) return nullptr;
  if (!placement.operators.contains(producer) && !placement.ports.contains(value)) return nullptr;
  const auto found = target.fixed_outputs.find(op_name(graph.nodes()[producer].op));
  return found == target.fixed_outputs.end() ? nullptr : &found->second;
}

/// Fills in a recipe, in running order, since each operator limits the scales after it.
class RecipeMaker {
 public:
  RecipeMaker(const Graph& graph, const Placement& placement, const Statistics& statistics,
              const Tuning& tuning, const Target& target)
      : graph_(graph),
        statistics_(statistics),
        tuning_(tuning),
        target_(target),
        recipe_{placement} {
    const auto trained = trained_affines(graph, target.activation_type);
    for (const auto& [value, range] :
         choose_ranges(graph, placement, statistics, tuning.method, target)) {
      const Affine* fixed = fixed_affine(graph, placement, value, target);
      affines_[value] =
          fixed != nullptr ? *fixed : trained[value].value_or(affine_for(range, target));
    }
  }

  Recipe make(ThreadPool& pool) && {
    const Placement& placement = recipe_.placement;
    const std::vector<bool> quantized = placement.quantized(graph_);
    const std::vector<std::vector<NodeId>> consumers = graph_.consumers();
    for (NodeId id = 0; id < std::ssize(graph_.nodes()); ++id) {
      const Node& node = graph_.nodes()[id];
      const auto role = placement.operators.find(id);
      Affine* output = nullptr;
      if (role != placement.operators.end() && role->second == Role::Computes) {
        ValueId result = node.output();
        while (!quantized[result]) result = graph_.nodes()[consumers[result].front()].output();
        if (fixed_affine(graph_, placement, result, target_) == nullptr) output = &affine(result);
      }
      if (placement.weighted.contains(id)) add_weights(id, output, pool);
      if (output != nullptr) output->scale = std::max(output->scale, least_output_scale(id));
    }
    for (ValueId value = 0; value < std::ssize(quantized); ++value) {
      if (quantized[value]) recipe_.activations[value] = {target_.activation_type, {affine(value)}};
    }
    return std::move(recipe_);
  }

 private:
  Affine& affine(ValueId value) { return affines_.at(recipe_.placement.origin[value]); }

  void add_weights(NodeId id, const Affine* output, ThreadPool& pool) {
    const Node& node = graph_.nodes()[id];
    if (node.is<op::Gather>()) {
      recipe_.weights[id] = quantize_alone(graph_, node, target_, pool);
      return;
    }
    LayerContext context{affine(node.inputs[0]).scale};
    if (tuning_.correct_biases && statistics_.input_means.contains(id)) {
      context.input_means = statistics_.input_means.at(id);
    }
    // A kernel cannot shift its sums right by more than 31 bits.
    if (output != nullptr) context.least_scale = 0x1p-30 * output->scale / context.input_scale;
    recipe_.weights[id] = quantize_layer(graph_, node, context, target_, pool);
  }

  /// The greatest magnitude that the value's integers can stand for.
  float reach(ValueId value) {
    const auto [scale, zero_point] = affine(value);
    return scale * static_cast<float>(std::max(zero_point - target_.activation_min,
                                               target_.activation_max - zero_point));
  }

  /// With a finer one, the operator's kernels would overflow or refuse to run.
  float least_output_scale(NodeId id) {
    // Kernels multiply by less than 128, and hold a result in 16 or 30 bits before they saturate
    // it.
    constexpr float kMostRatio = 120;
    const float most_steps = target_.is_wide() ? 5e8F : 32000;
    const Node& node = graph_.nodes()[id];
    if (!recipe_.placement.reads_quantized[id][0]) return 0;
    const ValueId x = node.inputs[0];
    if (is_binary(node, BinaryKind::Mul)) return reach(x) * reach(node.inputs[1]) / most_steps;
    if (is_binary(node, BinaryKind::Add) || is_binary(node, BinaryKind::Sub)) {
      return (reach(x) + reach(node.inputs[1])) / most_steps;
    }
    float step = affine(x).scale;
    if (const auto found = recipe_.weights.find(id); found != recipe_.weights.end()) {
      step *=
          std::ranges::max(found->second.weights.quantization.channels, {}, &Affine::scale).scale;
    } else if (node.is<op::MatMul>()) {
      step *= affine(node.inputs[1]).scale;
    }
    const bool has_no_limit = as_unary(&node, UnaryKind::Sqrt) != nullptr ||
                              as_unary(&node, UnaryKind::Exp) != nullptr ||
                              as_unary(&node, UnaryKind::Log) != nullptr;
    return has_no_limit ? 0 : step / kMostRatio;
  }

  const Graph& graph_;
  const Statistics& statistics_;
  const Tuning& tuning_;
  const Target& target_;
  Recipe recipe_;
  std::map<ValueId, Affine> affines_;  // By origin.
};

}  // namespace

Recipe make_recipe(const Graph& graph, const Placement& placement, const Statistics& statistics,
                   const Tuning& tuning, const Target& target, ThreadPool& pool) {
  return RecipeMaker(graph, placement, statistics, tuning, target).make(pool);
}

}  // namespace octavo::quantizer
