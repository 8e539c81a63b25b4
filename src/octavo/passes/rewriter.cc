#include "octavo/passes/rewriter.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "octavo/ir/nesting.h"
#include "octavo/tensor/elements.h"

namespace octavo {
namespace {

/// Models settle in a few sweeps. Every sweep's result is right, so stopping early is harmless.
constexpr int kMaxSweeps = 16;

/// Constants of up to this size are compared by content, since readers repeat them freely.
constexpr int64_t kSmallConstant = 64;

const Tensor* small_constant(const Graph& graph, ValueId value) {
  const Tensor* constant = graph.constant(value);
  return constant != nullptr && constant->size() <= kSmallConstant ? constant : nullptr;
}

size_t hash_of(const Graph& graph, const Node& node) {
  constexpr size_t kMultiplier = 1000003;
  size_t hash = node.op.index();
  for (const ValueId input : node.inputs) {
    const Tensor* constant = small_constant(graph, input);
    hash *= kMultiplier;
    hash += constant == nullptr ? static_cast<size_t>(input)
                                : std::hash<std::string_view>()(bytes_of(*constant));
  }
  return hash;
}

bool are_twins(const Graph& graph, const Node& a, const Node& b) {
  return a.op == b.op && std::ranges::equal(a.inputs, b.inputs, [&](ValueId x, ValueId y) {
           const Tensor* constant = small_constant(graph, x);
           return x == y || (constant != nullptr && *constant == graph.fact(y).constant);
         });
}

/// Unlike `Graph::use_counts`, this counts ShapeOf, which would keep an absorbed node alive.
std::vector<int> reference_counts(const Graph& graph) {
  std::vector<int> counts = graph.use_counts();
  for (const Node& node : graph.nodes()) {
    if (node.is<op::ShapeOf>()) ++counts[node.inputs[0]];
  }
  return counts;
}

/// The values that a rule has added in `node`'s place go by its name, which may also be a tensor's.
/// They hold other numbers, unless they are the same op on the same elements in another shape.
void rename_steps(Graph& graph, const Node& node, ValueId first) {
  for (ValueId value = first; value < std::ssize(graph.values()); ++value) {
    const Node* step = graph.producer(value);
    if (step == nullptr || graph.value(value).name != node.name) continue;
    const std::string op = op_name(step->op);
    if (op != op_name(node.op) || step->is<op::Binary>()) graph.rename(value, node.name + "/" + op);
  }
}

}  // namespace

Rewriter::Rewriter(const Graph& source, std::span<const Rule> rules)
    : GraphCopier(source), rules_(rules) {}

Replacement Rewriter::earlier_twin(const Node& node) {
  if (has_effects(node.op)) return {};
  std::vector<const Node*>& candidates = nodes_by_hash_[hash_of(graph(), node)];
  for (const Node* candidate : candidates) {
    if (candidate != &node && are_twins(graph(), *candidate, node)) return candidate->output();
  }
  candidates.push_back(&node);
  return {};
}

void Rewriter::add_uses(ValueId value, int count) {
  uses_.resize(graph().values().size());
  changes_.emplace_back(value, count);
  while (!changes_.empty()) {
    const auto [changed, amount] = changes_.back();
    changes_.pop_back();
    const bool was_used = uses_[changed] > 0;
    uses_[changed] += amount;
    const Node* producer = graph().producer(changed);
    if (producer == nullptr || was_used == (uses_[changed] > 0)) continue;
    for (const ValueId input : producer->inputs) changes_.emplace_back(input, was_used ? -1 : 1);
  }
}

ValueId Rewriter::settle(ValueId value, int count) {
  while (const Node* node = graph().producer(value)) {
    const auto first_new = static_cast<ValueId>(graph().values().size());
    set_scope(node->name);
    Replacement replacement;
    for (size_t i = 0; i < rules_.size() && !replacement; ++i) {
      replacement = rules_[i](*this, *node);
    }
    if (!replacement) break;
    rename_steps(graph(), *node, first_new);
    add_uses(*replacement, count);
    add_uses(value, -count);
    if (*replacement < first_new) return *replacement;
    graph().rename(*replacement, graph().value(value).name);
    value = *replacement;
  }
  return value;
}

void Rewriter::take_leaves(Graph& source, std::span<const int> counts) {
  graph().continue_symbols(source);
  has_new_fact_.resize(counts.size());
  for (ValueId value = 0; value < std::ssize(counts); ++value) {
    if (source.producer(value) != nullptr) continue;
    if (source.constant(value) != nullptr) {
      map(value, graph().take_constant(source, value));
    } else {
      has_new_fact_[value] = !infer_alike(source.fact(value), fact(mapped(value)));
    }
    add_uses(mapped(value), counts[value]);
  }
}

bool Rewriter::sweep(Graph& source) {
  const std::vector<int> counts = reference_counts(source);
  std::vector<bool> stays;
  for (const Node& node : source.nodes()) stays.push_back(would_keep(source, node));
  take_leaves(source, counts);
  bool changed = false;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  for (NodeId id = 0; id < std::ssize(stays); ++id) {
    const Node& node = source.nodes()[id];
    const bool effective = has_effects(node.op);
    inputs = node.inputs;
    for (ValueId& input : inputs) input = mapped(input);
    outputs = node.outputs;
    if (stays[id] &&
        std::ranges::none_of(node.inputs, [&](ValueId x) { return has_new_fact_[x]; })) {
      const Node& moved = graph().take_node(source, id, inputs);
      for (size_t i = 0; i < outputs.size(); ++i) map(outputs[i], moved.outputs[i]);
    } else {
      copy(node, node.op, inputs);
      for (const ValueId x : outputs) {
        has_new_fact_[x] = !infer_alike(source.fact(x), fact(mapped(x)));
      }
    }
    // A node with an effect stays a user of its inputs, though nothing may read its output.
    if (outputs.empty()) continue;
    const ValueId old = outputs.front();
    const ValueId moved = mapped(old);
    if (effective) add_uses(moved, 1);
    // The uses that the old node stood for pass to the new one.
    for (const ValueId output : outputs) add_uses(mapped(output), counts[output]);
    for (const ValueId input : inputs) add_uses(input, -1);
    if (outputs.size() > 1 || counts[old] == 0) continue;
    map(old, settle(moved, counts[old]));
    if (mapped(old) == moved) continue;
    changed = true;
    has_new_fact_[old] = has_new_fact_[old] || !infer_alike(fact(moved), fact(mapped(old)));
  }
  return changed;
}

Graph rewrite(Graph graph, std::span<const Rule> rules) {
  bool changed = true;
  for (int sweep = 0; changed && sweep < kMaxSweeps; ++sweep) {
    const size_t nodes = graph.nodes().size();
    Rewriter rewriter(graph, rules);
    changed = rewriter.sweep(graph);
    graph = rewriter.finish();
    // Nodes that were folded or dead may have been what held a rule back.
    changed = changed || graph.nodes().size() != nodes;
  }
  return graph;
}

}  // namespace octavo
