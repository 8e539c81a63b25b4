// Loops as WHILE has them, and integers at the ports of bodies.
#include <algorithm>

#include "octavo/base/error.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/formats/tflite/stand_ins.h"
#include "octavo/formats/tflite/write/legal/legal.h"
#include "octavo/formats/tflite/write/legal/rules.h"
#include "octavo/ir/nesting.h"
#include "octavo/passes/bodies.h"
#include "octavo/passes/passes.h"
#include "octavo/passes/query.h"

namespace octavo::tflite::writing {
namespace {

using Ids = std::vector<ValueId>;
using Scales = std::optional<Quantization>;

/// The scales of a value that is dequantized with one scale.
Scales scales_of(const Graph& graph, ValueId value) {
  const Node* source = graph.produced_by<op::Dequantize>(value);
  if (source == nullptr) return {};
  const Quantization& scales = *source->as<op::Dequantize>();
  return scales.per_tensor() && size_of(scales.dtype) <= 2 ? Scales(scales) : std::nullopt;
}

/// The scales to which a body rounds an input before anything else looks at its elements.
Scales scales_on_entry(const Graph& body, size_t port) {
  const ValueId input = body.inputs()[port].value;
  Scales found;
  for (const Node& node : body.nodes()) {
    if (node.is<op::ShapeOf>() || std::ranges::count(node.inputs, input) == 0) continue;
    const auto* quantize = node.as<op::Quantize>();
    if (quantize == nullptr || !quantize->per_tensor() || (found && *found != *quantize)) return {};
    found = *quantize;
  }
  return std::ranges::count(body.outputs(), input, &Port::value) == 0 ? found : std::nullopt;
}

bool is_zeros(const Graph& graph, ValueId value) {
  const Node* spread = graph.produced_by<op::Expand>(value);
  return is_filled_with(graph, spread != nullptr ? spread->inputs[0] : value, 0);
}

Term stored_as(Term x, const Scales& scales) {
  if (!scales) return x;
  if (scales_of(x.builder().graph(), x.id()) == scales) return recipes::operand_of(x, 0);
  return x.apply(op::Quantize{*scales});
}

Term real(Term x, const Scales& scales) { return scales ? x.apply(op::Dequantize{*scales}) : x; }

/// An operand that a body only reads. It goes in as integers if either side has it so.
struct Captured {
  Scales scales;
  Term stored;

  Captured(Term outer, const Graph& body, size_t port)
      : scales(entry_scales(outer, body, port)), stored(stored_as(outer, scales)) {}
  ValueId inside(BodyBuilder& body) const {
    return real(Term(body, body.capture(stored.id())), scales).id();
  }

 private:
  static Scales entry_scales(Term outer, const Graph& body, size_t port) {
    const Scales wanted = scales_on_entry(body, port);
    return wanted ? wanted : scales_of(outer.builder().graph(), outer.id());
  }
};

Terms fit_if(const op::If& op, const Terms& operands) {
  Builder& outer = operands[0].builder();
  const Graph then = move_data_as_integers(*op.then);
  const Graph otherwise = move_data_as_integers(*op.otherwise);
  std::vector<Scales> scales;
  for (size_t i = 0; i < then.outputs().size(); ++i) {
    const Scales first = scales_of(then, then.outputs()[i].value);
    const bool agree = first == scales_of(otherwise, otherwise.outputs()[i].value);
    scales.push_back(agree ? first : std::nullopt);
  }
  const auto writer = [&](const Graph& branch, size_t first) -> BranchWriter {
    std::vector<Captured> captured;
    captured.reserve(branch.inputs().size());
    for (size_t port = 0; port < branch.inputs().size(); ++port) {
      captured.emplace_back(operands[first + port], branch, port);
    }
    return [&branch, &scales, captured](BodyBuilder& body) {
      Ids inputs;
      for (const Captured& operand : captured) inputs.push_back(operand.inside(body));
      Ids results = inline_graph(body, branch, inputs);
      for (size_t i = 0; i < results.size(); ++i) {
        results[i] = stored_as(Term(body, results[i]), scales[i]).id();
      }
      return results;
    };
  };
  const BranchWriter first = writer(then, 1);
  const BranchWriter second = writer(otherwise, 1 + then.inputs().size());
  Terms results;
  for (const ValueId result : add_if(outer, operands[0].id(), first, second)) {
    results.push_back(real(Term(outer, result), scales[results.size()]));
  }
  return results;
}

/// Builds a loop again without joined rows. Its *results* are the carried values, then the rows.
class LoopFitter {
 public:
  LoopFitter(const op::Loop& op, const Terms& operands)
      : outer_(operands[0].builder()),
        body_(move_data_as_integers(*op.body)),
        carried_(op.carried),
        limit_(operands[0]),
        go_(operands[1]),
        operands_(operands.begin() + op::Loop::kControls, operands.end()),
        is_counted_(is_filled_with(body_, body_.outputs()[0].value, 1)) {}

  Terms run() {
    if (is_counted_) settle_count();
    try_out();
    for (size_t i = carried_; i < operands_.size(); ++i) {
      captured_.emplace_back(operands_[i], body_, 1 + i);
    }
    Ids initial;
    for (size_t i = 0; i + 1 < body_.outputs().size(); ++i) {
      results_.push_back(plan(i));
      initial.push_back(first_value(i).id());
    }
    // LiteRT takes a value that goes from no rows to one for a scalar, and then fails to resize it.
    // It resizes all of them if any other changes its size.
    if (may_grow()) initial.push_back(outer_.constant(Tensor::vector(std::vector<int32_t>(1))));
    const auto write = [&](BodyBuilder& body, ValueId iteration, const Ids& given) {
      return iterate(Term(body, iteration), body, given);
    };
    const Ids last = add_loop(outer_, limit_.id(), go_.id(), initial, write);
    Terms outputs;
    for (size_t i = 0; i < results_.size(); ++i) {
      outputs.push_back(real(joined(Term(outer_, last[i]), results_[i]), results_[i].scales));
    }
    return outputs;
  }

 private:
  enum class Keeping : uint8_t {
    Carried,
    InPlace,  ///< Each iteration writes its part of a tensor that is made before the loop.
    Appended,
  };
  struct Result {
    Keeping keeping = Keeping::Carried;
    Scales scales;
    /// For rows, each of their sizes that is known before the loop.
    std::vector<std::optional<Term>> sizes;

    bool has_sizes_from(int axis) const {
      return std::count(sizes.begin() + axis, sizes.end(), std::nullopt) == 0;
    }
    bool is_one_row() const { return sizes[0] && recipes::known_int(*sizes[0]) == 1; }
  };

  ValueId result(size_t index) const { return body_.outputs()[1 + index].value; }

  /// Makes the limit the number of iterations.
  void settle_count() {
    if (recipes::known_int(limit_).value_or(-1) < 0) limit_ = limit_.apply(op::Unary::relu());
    if (!is_filled_with(outer_.graph(), go_.id(), 1)) limit_ = go_.select(limit_, limit_.like(0));
    go_ = go_.tensor(Tensor::scalar(true));
  }

  /// Finds the sizes of the body's results as outer ones, if no iteration changes any.
  void try_out() {
    StandIns trial;
    Ids inputs = {trial.like({DType::Int64, {}}).id()};
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Fact& fact = operands_[i].fact();
      inputs.push_back((i < carried_ ? trial.like(fact) : trial.unchanged(fact)).id());
    }
    Ids outputs;
    try {
      outputs = inline_graph(trial, body_, inputs);
    } catch (const Error&) {
      return;  // Such a body is at fault only if it is run.
    }
    for (size_t port = 1; port <= carried_; ++port) {
      if (!same(trial.fact(inputs[port]).dims, trial.fact(outputs[port]).dims)) return;
    }
    for (size_t port = 1; port < outputs.size(); ++port) {
      auto& sizes = steady_sizes_.emplace_back();
      for (const Dim& size : trial.fact(outputs[port]).dims) sizes.push_back(trial.original(size));
    }
  }

  std::optional<Term> outer_size(const Dim& size) const {
    if (size.is_constant()) return limit_.ints({size.constant()});
    for (const Term& operand : operands_) {
      for (int axis = 0; axis < operand.rank(); ++axis) {
        if (same(operand.dim(axis), size)) return operand.size(axis);
      }
    }
    return std::nullopt;
  }

  Result plan(size_t index) const {
    Result plan{Keeping::Carried, scales_of(body_, result(index))};
    if (index < carried_) {
      const ValueId first = operands_[index].id();
      const bool keeps_first = scales_of(outer_.graph(), first) == plan.scales ||
                               scales_on_entry(body_, 1 + index) == plan.scales ||
                               is_zeros(outer_.graph(), first);
      if (!keeps_first) plan.scales.reset();
      return plan;
    }
    const Fact& rows = body_.fact(result(index));
    for (int axis = 0; axis < rows.rank(); ++axis) {
      const bool is_found = !steady_sizes_.empty() && steady_sizes_[index][axis];
      const Dim& size = is_found ? *steady_sizes_[index][axis] : rows.dims[axis];
      plan.sizes.push_back(is_found || size.is_constant() ? outer_size(size) : std::nullopt);
    }
    const bool fits = is_counted_ && plan.has_sizes_from(0) &&
                      recipes::known_int(limit_).value_or(0) < kFarBound &&
                      is_updatable(plan.scales ? plan.scales->dtype : rows.dtype);
    plan.keeping = fits ? Keeping::InPlace : Keeping::Appended;
    // Appending starts from a constant, since LiteRT cannot compute a tensor without rows.
    for (std::optional<Term>& size : plan.sizes) {
      if (!fits && size && !recipes::known_int(*size)) size.reset();
    }
    return plan;
  }

  Term first_value(size_t index) const {
    const Result& plan = results_[index];
    if (plan.keeping == Keeping::Carried) return stored_as(operands_[index], plan.scales);
    const Term none = limit_.ints({0});
    Terms sizes;
    for (const std::optional<Term>& size : plan.sizes) sizes.push_back(size.value_or(none));
    if (plan.keeping == Keeping::Appended) {
      sizes[0] = none;
    } else {
      if (plan.is_one_row()) sizes.erase(sizes.begin());
      // LiteRT checks that a part fits even if there is no iteration.
      sizes.insert(sizes.begin(), limit_.binary(BinaryKind::Max, limit_.like(1)).unsqueeze({0}));
    }
    const DType dtype = plan.scales ? plan.scales->dtype : body_.fact(result(index)).dtype;
    return Term(outer_, outer_.scalar(0, dtype)).expand(concat(sizes));
  }

  bool may_grow() const {
    return (carried_ > 0 && steady_sizes_.empty()) ||
           std::ranges::count(results_, Keeping::Appended, &Result::keeping) > 0;
  }

  Iteration iterate(Term iteration, BodyBuilder& body, const Ids& given) const {
    Ids inputs = {iteration.id()};
    for (size_t i = 0; i < carried_; ++i) {
      inputs.push_back(real(Term(body, given[i]), results_[i].scales).id());
    }
    for (const Captured& operand : captured_) inputs.push_back(operand.inside(body));
    const Ids outputs = inline_graph(body, body_, inputs);
    Iteration next{outputs[0]};
    for (size_t i = 0; i < results_.size(); ++i) {
      const Term value = stored_as(Term(body, outputs[1 + i]), results_[i].scales);
      next.carried.push_back(kept(Term(body, given[i]), value, iteration, results_[i]).id());
    }
    if (may_grow()) next.carried.push_back(body.constant(Tensor::vector(std::vector<int32_t>(2))));
    return next;
  }

  static Term kept(Term before, Term value, Term iteration, const Result& plan) {
    if (plan.keeping == Keeping::Carried) return value;
    if (plan.keeping == Keeping::InPlace) {
      return before.apply(op::ScatterNd{}, {iteration.unsqueeze({0, 1}),
                                            plan.is_one_row() ? value : value.unsqueeze({0})});
    }
    // No rows fit any sizes.
    if (!plan.has_sizes_from(1)) {
      before = with_sizes(before, {before.size(0), value.sizes(1, value.rank())});
    }
    return concat({before, value});
  }

  Term joined(Term last, const Result& plan) const {
    if (plan.keeping != Keeping::InPlace) return last;
    if (recipes::known_int(limit_).value_or(0) < 1) {
      last = last.slice(0, last.ints({0}), limit_.unsqueeze({0}));
    }
    return plan.is_one_row() ? last
                             : with_sizes(last, {last.count(0, 2), last.sizes(2, last.rank())});
  }

  Builder& outer_;
  Graph body_;
  size_t carried_;
  Term limit_;
  Term go_;
  Terms operands_;  ///< The carried ones, then the captured.
  /// Whether only the limit ends the loop, once it has begun.
  bool is_counted_;
  std::vector<std::vector<std::optional<Dim>>> steady_sizes_;
  std::vector<Captured> captured_;
  std::vector<Result> results_;
};

std::optional<Terms> fit_body(const Node& node, const Terms& operands) {
  if (const auto* choice = node.as<op::If>()) return fit_if(*choice, operands);
  if (const auto* loop = node.as<op::Loop>()) return LoopFitter(*loop, operands).run();
  return std::nullopt;
}

}  // namespace

bool is_updatable(DType dtype) {
  const auto types = {DType::Float32, DType::Int8,  DType::Int16,
                      DType::Int32,   DType::Int64, DType::Bool};
  return std::ranges::count(types, dtype) > 0;
}

Graph fit_control_flow(Graph graph) {
  if (!has_bodies(graph)) return graph;
  return replace_nodes(move_data_as_integers(std::move(graph)), fit_body);
}

}  // namespace octavo::tflite::writing
