#include "octavo/passes/pattern.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "octavo/passes/query.h"

namespace octavo::pattern {
namespace {

bool is_commutative(BinaryKind kind) { return kind == BinaryKind::Add || kind == BinaryKind::Mul; }

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph) {}

  const Bindings& bindings() const { return bindings_; }
  /// The nodes that were matched, some of them more than once.
  const std::vector<const Node*>& nodes() const { return nodes_; }

  bool match(const Pattern& pattern, ValueId value) {
    if (pattern.kind == Pattern::Kind::Variable) {
      if (bindings_[pattern.slot] == kUnbound) bindings_.values[pattern.slot] = value;
      return bindings_[pattern.slot] == value;
    }
    if (pattern.kind == Pattern::Kind::Number) {
      const auto number = scalar_of(graph_, value);
      return number && is_near(*number, pattern.number);
    }
    if (pattern.kind == Pattern::Kind::Either) {
      return std::ranges::any_of(pattern.operands, [&](const Pattern& choice) {
        return attempt([&] { return match(choice, value); });
      });
    }
    if (pattern.kind == Pattern::Kind::Binary && is_commutative(pattern.binary)) {
      return match_terms(pattern, (1U << pattern.operands.size()) - 1, value);
    }
    const Node* node = graph_.producer(value);
    if (node == nullptr || !has_op(pattern, *node)) return false;
    nodes_.push_back(node);
    for (size_t i = 0; i < pattern.operands.size(); ++i) {
      if (!match(pattern.operands[i], node->inputs[i])) return false;
    }
    return true;
  }

 private:
  /// Forgets what `step` matched if it fails.
  template <class Step>
  bool attempt(const Step& step) {
    const Bindings bindings = bindings_;
    const size_t node_count = nodes_.size();
    if (step()) return true;
    bindings_ = bindings;
    nodes_.resize(node_count);
    return false;
  }

  bool has_op(const Pattern& pattern, const Node& node) {
    if (pattern.kind == Pattern::Kind::Binary) return is_binary(node, pattern.binary);
    if (pattern.kind == Pattern::Kind::Unary) {
      const op::Unary* unary = as_unary(&node, pattern.unary.kind);
      return unary != nullptr && is_near(unary->alpha, pattern.unary.alpha) &&
             is_near(unary->beta, pattern.unary.beta);
    }
    const auto* reduce = node.as<op::Reduce>();
    if (reduce == nullptr || reduce->kind != pattern.reduce || !reduce->keep_dims) return false;
    if (bindings_.axes == nullptr) bindings_.axes = &reduce->axes;
    return *bindings_.axes == reduce->axes;
  }

  /// Matches the sum or product of those operands of `pattern` whose bits are set in `terms`.
  bool match_terms(const Pattern& pattern, unsigned terms, ValueId value) {
    if (std::has_single_bit(terms)) return match(pattern.operands[std::countr_zero(terms)], value);
    const Node* node = graph_.producer(value);
    if (node == nullptr) return false;
    const bool sum = pattern.binary == BinaryKind::Add;
    const bool inverted = is_binary(*node, sum ? BinaryKind::Sub : BinaryKind::Div);
    if (!inverted && !is_binary(*node, pattern.binary)) return false;

    nodes_.push_back(node);
    for (unsigned right = (terms - 1) & terms; right != 0; right = (right - 1) & terms) {
      const bool matched = attempt([&] {
        return (inverted ? is_inverse(pattern, right, node->inputs[1])
                         : match_terms(pattern, right, node->inputs[1])) &&
               match_terms(pattern, terms ^ right, node->inputs[0]);
      });
      if (matched) return true;
    }
    return false;
  }

  /// Whether `terms` is one number, and `value` its negative in a sum or reciprocal in a product.
  bool is_inverse(const Pattern& pattern, unsigned terms, ValueId value) {
    const Pattern& term = pattern.operands[std::countr_zero(terms)];
    return std::has_single_bit(terms) && term.kind == Pattern::Kind::Number &&
           match(pattern.binary == BinaryKind::Add ? -term.number : 1 / term.number, value);
  }

  const Graph& graph_;
  Bindings bindings_;
  std::vector<const Node*> nodes_;
};

/// Whether only `nodes` take each other's outputs, but for that of `root`.
bool is_closed(const Rewriter& rewriter, const Node& root, std::vector<const Node*> nodes) {
  std::ranges::sort(nodes, {}, &Node::output);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  return std::ranges::all_of(nodes, [&](const Node* node) {
    int64_t inside = 0;
    for (const Node* user : nodes) inside += std::ranges::count(user->inputs, node->output());
    return node == &root || inside == rewriter.uses(node->output());
  });
}

}  // namespace

Pattern variable(int slot) {
  Pattern pattern(Pattern::Kind::Variable, {});
  pattern.slot = slot;
  return pattern;
}

Pattern apply(UnaryKind kind, const Pattern& x, float alpha, float beta) {
  Pattern pattern(Pattern::Kind::Unary, {x});
  pattern.unary = {kind, alpha, beta};
  return pattern;
}

Pattern apply(BinaryKind kind, const Pattern& a, const Pattern& b) {
  Pattern pattern(Pattern::Kind::Binary, {});
  pattern.binary = kind;
  for (const Pattern* side : {&a, &b}) {
    if (is_commutative(kind) && side->kind == Pattern::Kind::Binary && side->binary == kind) {
      pattern.operands.insert(pattern.operands.end(), side->operands.begin(), side->operands.end());
    } else {
      pattern.operands.push_back(*side);
    }
  }
  return pattern;
}

Pattern apply(op::Reduce::Kind kind, const Pattern& x) {
  Pattern pattern(Pattern::Kind::Reduce, {x});
  pattern.reduce = kind;
  return pattern;
}

Pattern either(std::vector<Pattern> choices) { return {Pattern::Kind::Either, std::move(choices)}; }

std::optional<Bindings> match(const Rewriter& rewriter, const Node& root, const Pattern& formula) {
  const Fact& result = rewriter.fact(root.output());
  Matcher matcher(rewriter.graph());
  if (result.dtype != DType::Float32 || !matcher.match(formula, root.output()) ||
      rewriter.fact(matcher.bindings()[0]).rank() != result.rank() ||
      !is_closed(rewriter, root, matcher.nodes())) {
    return {};
  }
  return matcher.bindings();
}

bool is_near(double found, double wanted) {
  constexpr double kTolerance = 2e-5;
  if (std::isinf(wanted)) return found == wanted;
  return std::abs(found - wanted) <= kTolerance * std::abs(wanted);
}

}  // namespace octavo::pattern
