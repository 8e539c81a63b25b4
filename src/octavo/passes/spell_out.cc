#include "octavo/passes/spell_out.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "octavo/passes/query.h"
#include "octavo/passes/rules.h"
#include "octavo/tensor/elements.h"

namespace octavo {
namespace {

using U = UnaryKind;
using B = BinaryKind;

/// Copies a graph, with formulas in place of some nodes.
class Speller : public GraphCopier {
 public:
  using GraphCopier::GraphCopier;

  /// `spell` gives the value that replaces a node's output, or nothing to copy the node.
  template <class Spell>
  Graph run(const Graph& source, const Spell& spell) {
    for (const Node& node : source.nodes()) {
      set_scope(node.name);
      const std::vector<ValueId> inputs = mapped_inputs(node);
      const auto first_new = static_cast<ValueId>(graph().values().size());
      const Replacement result = spell(node, inputs);
      if (!result) {
        copy(node);
        continue;
      }
      // Steps go by the node's name, which may be its result's. They hold other numbers.
      const std::string& name = source.value(node.output()).name;
      for (ValueId step = first_new; step < std::ssize(graph().values()); ++step) {
        const Node* producer = graph().producer(step);
        if (producer != nullptr && graph().value(step).name == name) {
          graph().rename(step, name + "/" + op_name(producer->op));
        }
      }
      if (*result >= first_new) graph().rename(*result, name);
      map(node.output(), *result);
    }
    return finish();
  }

  Replacement function(const UnaryFunction& f, ValueId x) {
    switch (f.kind) {
      case U::Silu: return mul(x, unary(U::Sigmoid, x));
      case U::HardSigmoid: return unary(U::Clip, plus(times(x, f.alpha), f.beta), 0, 1);
      case U::Softplus: return softplus(x);
      case U::Mish: return mul(x, unary(U::Tanh, softplus(x)));
      case U::Elu: return elu(f, x);
      case U::Erf: return erf(x);
      case U::IsNan: return unary(U::Not, binary(B::Equal, x, x));
      case U::Tan: return add(op::Binary{B::Div}, {unary(U::Sin, x), unary(U::Cos, x)});
      case U::Asin: return asin(x);
      case U::Acos: return minus_from(std::numbers::pi / 2, asin(x));
      case U::Sinh: return hyperbolic(B::Sub, x);
      case U::Cosh: return hyperbolic(B::Add, x);
      case U::Asinh: return asinh(x);
      case U::Acosh: return log_of_root_sum(x, -1);
      case U::Atanh: return atanh(x);
      default: return {};
    }
  }

  Replacement clip(const UnaryFunction& f, ValueId x) {
    const bool on_floats = is_float(fact(x).dtype);
    if (on_floats && is_fusable_clip(f)) return {};
    if (on_floats && f.alpha == 0) {
      x = add(op::Unary::relu(), {x});
    } else if (f.alpha > -HUGE_VALF) {
      x = binary(B::Max, x, like(x, f.alpha));
    }
    return f.beta < HUGE_VALF ? binary(B::Min, x, like(x, f.beta)) : x;
  }

  ValueId layer_norm(const op::LayerNorm& op, const std::vector<ValueId>& inputs) {
    const ValueId normal = normalize(inputs[0], {fact(inputs[0]).rank() - 1}, op.epsilon);
    return scale_and_shift(normal, inputs, 0);
  }

  ValueId group_norm(const op::GroupNorm& op, const std::vector<ValueId>& inputs) {
    const ValueId x = inputs[0];
    const int rank = fact(x).rank();
    const bool first = op.layout == Layout::ChannelsFirst;
    const Dim channels = fact(x).dims[first ? 1 : rank - 1];
    ValueId normal = x;
    if (channels.is(op.groups)) {
      std::vector<int> axes(rank - 2);
      std::iota(axes.begin(), axes.end(), first ? 2 : 1);
      normal = normalize(x, axes, op.epsilon);
    } else {
      // Channels and pixels stay apart, so that either can be stored first.
      const int64_t members = fact(inputs[1]).shape()[0] / op.groups;
      const ValueId grouped =
          first ? reshape(x, {0, op.groups, members, -1}) : reshape(x, {0, -1, op.groups, members});
      normal = normalize(grouped, {first ? 2 : 1, 3}, op.epsilon);
      normal = add(op::Reshape{}, {normal, sizes_of(x)});
    }
    return scale_and_shift(normal, inputs, first ? rank - 2 : 0);
  }

 private:
  ValueId like(ValueId x, double number) { return scalar(number, fact(x).dtype); }
  ValueId mul(ValueId a, ValueId b) { return binary(B::Mul, a, b); }
  ValueId times(ValueId x, double number) { return number == 1 ? x : mul(x, like(x, number)); }
  ValueId plus(ValueId x, double number) {
    return number == 0 ? x : binary(B::Add, x, like(x, number));
  }
  ValueId minus_from(double number, ValueId x) { return binary(B::Sub, like(x, number), x); }

  /// relu(x) - log(sigmoid(|x|)). No step has a wider range than x, as exp(x) would.
  ValueId softplus(ValueId x) {
    const ValueId bend = unary(U::Log, unary(U::Sigmoid, unary(U::Abs, x)));
    return binary(B::Sub, add(op::Unary::relu(), {x}), bend);
  }

  Replacement elu(const UnaryFunction& f, ValueId x) {
    if (f.alpha == 1 && f.beta == 1) return {};
    x = unary(U::Elu, x, 1, 1);
    return times(f.alpha == 1 ? x : unary(U::LeakyRelu, x, f.alpha), f.beta);
  }

  /// The tanh of an odd polynomial, fitted for the least greatest error, which is 3e-6.
  ValueId erf(ValueId x) {
    constexpr std::array kCoefficients = {3.2244216e-5, -4.1513908e-4, -4.9682169e-4, 0.10293293,
                                          1.1283582};
    const ValueId square = mul(x, x);
    ValueId sum = plus(times(square, kCoefficients[0]), kCoefficients[1]);
    for (const double next : std::span(kCoefficients).subspan(2))
      sum = plus(mul(sum, square), next);
    return unary(U::Tanh, mul(sum, x));
  }

  ValueId asin(ValueId x) {
    const ValueId cosine = unary(U::Sqrt, add(op::Binary{B::Mul}, {minus_from(1, x), plus(x, 1)}));
    return times(unary(U::Atan, binary(B::Div, x, plus(cosine, 1))), 2);
  }

  ValueId asinh(ValueId x) {
    const ValueId magnitude = log_of_root_sum(unary(U::Abs, x), 1);
    return mul(unary(U::Sign, x), magnitude);
  }

  ValueId atanh(ValueId x) {
    return times(unary(U::Log, add(op::Binary{B::Div}, {plus(x, 1), minus_from(1, x)})), 0.5);
  }

  ValueId hyperbolic(B join, ValueId x) {
    const ValueId rising = unary(U::Exp, x);
    return times(binary(join, rising, unary(U::Exp, unary(U::Neg, x))), 0.5);
  }

  /// log(x + sqrt(x * x + offset))
  ValueId log_of_root_sum(ValueId x, double offset) {
    return unary(U::Log, binary(B::Add, x, unary(U::Sqrt, plus(mul(x, x), offset))));
  }

  ValueId normalize(ValueId x, const std::vector<int>& axes, float epsilon) {
    const op::Reduce mean{op::Reduce::Kind::Mean, axes};
    const ValueId centred = binary(B::Sub, x, add(mean, {x}));
    const ValueId variance = plus(add(mean, {mul(centred, centred)}), epsilon);
    return mul(centred, unary(U::Reciprocal, unary(U::Sqrt, variance)));
  }

  /// Applies a normalization's second and third inputs, whose axis has `later_axes` after it.
  ValueId scale_and_shift(ValueId x, const std::vector<ValueId>& inputs, int later_axes) {
    std::vector<int> axes(later_axes);
    std::iota(axes.begin(), axes.end(), 1);
    if (!is_filled_with(graph(), inputs[1], 1)) x = mul(x, unsqueeze(inputs[1], axes));
    return is_filled_with(graph(), inputs[2], 0) ? x
                                                 : binary(B::Add, x, unsqueeze(inputs[2], axes));
  }

  /// A Reshape's operand that restores x's sizes, constant if only the batch is open.
  ValueId sizes_of(ValueId x) {
    Shape shape = fact(x).shape();
    shape[0] = 0;
    return std::ranges::count(shape, kOpen) == 0 ? ints(shape) : add(op::ShapeOf{}, {x});
  }
};

}  // namespace

Graph spell_out_functions(const Graph& graph, const std::function<bool(const Node&)>& keep) {
  Speller speller(graph);
  bool has_new_gates = false;
  const auto spell = [&](const Node& node, const std::vector<ValueId>& inputs) -> Replacement {
    if (keep && keep(node)) return {};
    has_new_gates |= as_unary(&node, U::HardSigmoid) != nullptr;
    if (const auto* f = node.as<op::Unary>()) return speller.function(*f, inputs[0]);
    if (const auto* norm = node.as<op::LayerNorm>()) return speller.layer_norm(*norm, inputs);
    if (const auto* norm = node.as<op::GroupNorm>()) return speller.group_norm(*norm, inputs);
    return {};
  };
  Graph result = speller.run(graph, spell);
  // A layer before a HardSigmoid takes over its slope and offset, which leaves only the Clip.
  constexpr auto kRules = std::to_array<Rule>({rules::absorb_scale_and_shift});
  return has_new_gates ? rewrite(std::move(result), kRules) : std::move(result);
}

bool is_fusable_clip(const UnaryFunction& function) {
  const auto is = [&](float low, float high) {
    return function == UnaryFunction{U::Clip, low, high};
  };
  return is(0, HUGE_VALF) || is(0, 6) || is(-1, 1);
}

Graph spell_out(const Graph& graph) {
  const Graph with_clips = spell_out_functions(graph);
  Speller speller(with_clips);
  return speller.run(with_clips, [&](const Node& node, const std::vector<ValueId>& inputs) {
    const op::Unary* clip = as_unary(&node, U::Clip);
    return clip != nullptr ? speller.clip(*clip, inputs[0]) : std::nullopt;
  });
}

}  // namespace octavo
