// LSTM, GRU and RNN. One MatMul projects the whole sequence, and the MatMuls of the steps share one
// constant.
#include <algorithm>
#include <functional>

#include "octavo/base/text.h"
#include "octavo/formats/common/recipes/arithmetic.h"
#include "octavo/formats/common/recipes/products.h"
#include "octavo/formats/common/recipes/recurrent.h"
#include "octavo/formats/onnx/read/ops/ops.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

using U = UnaryKind;
using Activation = std::function<Term(Term)>;
using Step = recipes::RecurrentStep;
using recipes::Capture;
using recipes::gated;

/// A list of which each activation that needs a number takes the next.
class Parameters {
 public:
  Parameters(NodeReader& node, std::string_view name) : name_(name) {
    if (node.has(name)) values_ = node.reals(name);
  }

  float take(std::optional<float> fallback = std::nullopt) {
    if (next_ < values_.size()) return values_[next_++];
    if (!fallback) fail("the attribute '{}' has too few values", name_);
    return *fallback;
  }

 private:
  std::string_view name_;
  std::vector<float> values_;
  size_t next_ = 0;
};

Activation activation(std::string_view word, Parameters& alphas, Parameters& betas) {
  const auto unary = [](U kind, float alpha = 0, float beta = 0) {
    return [=](Term x) { return x.unary(kind, alpha, beta); };
  };
  const std::string name = lower_case(std::string(word));
  if (name == "sigmoid") return unary(U::Sigmoid);
  if (name == "tanh") return unary(U::Tanh);
  if (name == "relu") return [](Term x) { return x.apply(op::Unary::relu()); };
  if (name == "softplus") return unary(U::Softplus);
  if (name == "softsign") return recipes::softsign;
  if (name == "leakyrelu") return unary(U::LeakyRelu, alphas.take(0.01F));
  if (name == "elu") return unary(U::Elu, alphas.take(1), 1);
  if (name == "hardsigmoid") return unary(U::HardSigmoid, alphas.take(0.2F), betas.take(0.5F));
  if (name == "affine")
    return [a = alphas.take(), b = betas.take()](Term x) { return (x * a) + b; };
  if (name == "scaledtanh") {
    return [a = alphas.take(), b = betas.take()](Term x) { return (x * b).unary(U::Tanh) * a; };
  }
  if (name == "thresholdedrelu") {
    return [a = alphas.take(1)](Term x) { return less(x.like(a), x).select(x, x.like(0)); };
  }
  unsupported("the activation '{}' is not supported", word);
}

/// One direction of a layer.
struct Direction {
  int64_t index;
  int64_t hidden;
  Term recurrence;  ///< [gates * hidden, hidden]
  Term input_bias;  ///< [gates * hidden], like the next.
  Term recurrent_bias;
  std::span<const Activation> activations;
  std::optional<float> clip;

  /// `count` gates from `first` on, along `axis`.
  Term gates(Term all, int64_t first, int64_t count = 1, int axis = 1) const {
    return all.slice(axis, first * hidden, (first + count) * hidden);
  }
  Term activate(size_t which, Term x) const {
    return activations[which](clip ? x.unary(U::Clip, -*clip, *clip) : x);
  }
  /// Moves the recurrent bias to the input's projection, where it is added once.
  void merge_biases() { input_bias = input_bias + recurrent_bias; }
};

Term project(Term x, Term weights, std::optional<Term> bias = std::nullopt) {
  return recipes::multiply(x, weights, {.transpose_b = true}, bias);
}

Term row(Term x, int axis, int64_t index) {
  return x.slice(axis, index, index + 1).squeeze({axis});
}

void require_shape(Term x, std::string_view what, const Dims& expected) {
  const Dims& found = x.fact().dims;
  if (may_be_same(found, expected)) return;
  fail("expected the shape {} for {}, found {}", to_string(expected), what, to_string(found));
}

Step rnn_step(NodeReader& /*node*/, Direction& direction) {
  direction.merge_biases();
  return [d = direction](Term projected, const Terms& states, const Capture& capture) -> Terms {
    return {d.activate(0, projected + project(states[0], capture(d.recurrence)))};
  };
}

/// The gates are update, reset and candidate.
Step gru_step(NodeReader& node, Direction& direction) {
  const auto blend = [d = direction](Term gates, Term candidate, Term h) -> Terms {
    const Term fresh = d.activate(1, candidate);
    return {fresh + (d.gates(gates, 0) * (h - fresh))};
  };
  if (node.flag("linear_before_reset")) {
    return [d = direction, blend](Term projected, const Terms& states, const Capture& capture) {
      const Term past = project(states[0], capture(d.recurrence), capture(d.recurrent_bias));
      const Term gates = d.activate(0, d.gates(projected, 0, 2) + d.gates(past, 0, 2));
      return blend(gates, d.gates(projected, 2) + (d.gates(gates, 1) * d.gates(past, 2)),
                   states[0]);
    };
  }
  direction.merge_biases();
  const Term for_gates = direction.gates(direction.recurrence, 0, 2, 0);
  const Term for_candidate = direction.gates(direction.recurrence, 2, 1, 0);
  return [=, d = direction](Term projected, const Terms& states, const Capture& capture) {
    const Term h = states[0];
    const Term gates = d.activate(0, d.gates(projected, 0, 2) + project(h, capture(for_gates)));
    const Term past = project(gated(d.gates(gates, 1), h), capture(for_candidate));
    return blend(gates, d.gates(projected, 2) + past, h);
  };
}

/// The gates are input, output, forget and candidate. The first three may have peepholes.
Step lstm_step(NodeReader& node, Direction& direction) {
  direction.merge_biases();
  const bool coupled = node.flag("input_forget");
  std::optional<Term> peepholes = node.optional_input(7);
  if (peepholes) {
    require_shape(*peepholes, "the peepholes", {node.input(2).dim(0), 3 * direction.hidden});
    peepholes = peepholes->slice(0, direction.index, direction.index + 1);
  }
  return [=, d = direction](Term projected, const Terms& states, const Capture& capture) -> Terms {
    const Term sums = projected + project(states[0], capture(d.recurrence));
    const auto gate = [&](int64_t which, Term cell) {
      const Term sum = d.gates(sums, which);
      return d.activate(0, peepholes ? sum + (d.gates(capture(*peepholes), which) * cell) : sum);
    };
    const Term input = gate(0, states[1]);
    const Term forget = coupled ? input.like(1) - input : gate(2, states[1]);
    const Term kept = gated(forget, states[1]);
    const Term cell = kept + (input * d.activate(1, d.gates(sums, 3)));
    const Term output = gate(1, cell);
    return {output * d.activations[2](cell), cell};
  };
}

struct Cell {
  int64_t gates;
  int states;
  Names activations;
  Step (*make_step)(NodeReader&, Direction&);
};

class Layer {
 public:
  Layer(NodeReader& node, Cell cell)
      : node_(node),
        cell_(std::move(cell)),
        x_(node.input(0)),
        time_axis_(node.flag("layout") ? 1 : 0),
        order_(node.choice("direction", kOrders, Order::Forward)),
        directions_(order_ == Order::Bidirectional ? 2 : 1) {
    if (x_.rank() != 3) fail("expected a sequence of rank 3, found {}", to_string(x_.fact().dims));
    read_weights();
    read_activations();
    read_lengths();
  }

  /// Every step's h, and the last value of each state.
  Terms outputs() {
    std::vector<Terms> parts(1 + cell_.states);
    for (int64_t index = 0; index < directions_; ++index) {
      const Terms results = run(index);
      parts[0].push_back(results[0].unsqueeze({time_axis_ + 1}));
      for (size_t i = 1; i < parts.size(); ++i)
        parts[i].push_back(results[i].unsqueeze({time_axis_}));
    }
    node_.begin_part("outputs");
    Terms joined = {concat(parts[0], time_axis_ + 1)};
    for (size_t i = 1; i < parts.size(); ++i) joined.push_back(concat(parts[i], time_axis_));
    return joined;
  }

 private:
  enum class Order : uint8_t { Forward, Reverse, Bidirectional };
  static constexpr auto kOrders =
      std::to_array<std::string_view>({"forward", "reverse", "bidirectional"});

  Dim batch() const { return x_.dim(1 - time_axis_); }

  void read_weights() {
    const Dim size = node_.input(2).dim(2);
    if (!size.is_constant()) unsupported("the size of its state must be known");
    hidden_ = size.constant();
    if (const int64_t stated = node_.integer("hidden_size", hidden_); stated != hidden_) {
      fail("hidden_size is {}, but the weights are for {}", stated, hidden_);
    }
    const Dim rows = size * cell_.gates;
    require_shape(node_.input(1), "the weights", {directions_, rows, x_.dim(2)});
    require_shape(node_.input(2), "the recurrent weights", {directions_, rows, hidden_});
    if (const auto bias = node_.optional_input(3)) {
      require_shape(*bias, "the biases", {directions_, rows * 2});
    }
  }

  void read_activations() {
    Names names = cell_.activations;
    if (directions_ == 2)
      names.insert(names.end(), cell_.activations.begin(), cell_.activations.end());
    const size_t needed = names.size();
    if (node_.has("activations")) names = node_.texts("activations");
    // Some exporters write them for both directions, even where there is one.
    if (names.size() != needed && names.size() != 2 * cell_.activations.size()) {
      fail("expected {} activations, found {}", needed, names.size());
    }
    Parameters alphas(node_, "activation_alpha");
    Parameters betas(node_, "activation_beta");
    for (const std::string_view name : names)
      activations_.push_back(activation(name, alphas, betas));
    if (node_.has("clip")) clip_ = node_.real("clip");
    if (clip_ && !(*clip_ > 0)) fail("clip must be above 0, found {}", *clip_);
  }

  void read_lengths() {
    const std::optional<Term> lengths = node_.optional_input(4);
    if (!lengths) return;
    require_shape(*lengths, "the lengths", {batch()});
    const auto is_whole = [&](int64_t length) { return x_.dim(time_axis_).is(length); };
    const Tensor* known = lengths->constant();
    if (known != nullptr && std::ranges::all_of(to_vector<int64_t>(*known), is_whole)) return;
    lengths_ = lengths;
  }

  Term zeros(Shape shape) const { return x_.tensor(Tensor::zeros(x_.dtype(), std::move(shape))); }

  /// Zeros are one row that is broadcast, so the first step's product with them is folded.
  Terms first_states(int64_t index) {
    Dims expected = {directions_, batch(), hidden_};
    std::swap(expected[0], expected[time_axis_]);
    Terms states;
    for (int i = 0; i < cell_.states; ++i) {
      const std::optional<Term> given = node_.optional_input(5 + i);
      if (given) require_shape(*given, "the first state", expected);
      states.push_back(given ? row(*given, time_axis_, index) : zeros({1, hidden_}));
    }
    return states;
  }

  Direction direction_at(int64_t index) {
    const int64_t rows = cell_.gates * hidden_;
    const std::optional<Term> given = node_.optional_input(3);
    const Term biases = given ? row(*given, 0, index) : zeros({2 * rows});
    const size_t count = cell_.activations.size();
    return {index,
            hidden_,
            row(node_.input(2), 0, index),
            biases.slice(0, 0, rows),
            biases.slice(0, rows, 2 * rows),
            std::span(activations_).subspan(index * count, count),
            clip_};
  }

  /// The outputs of one direction, without their axis for it.
  Terms run(int64_t index) {
    const bool reverse = order_ == Order::Reverse || index == 1;
    const std::string prefix = reverse ? "reverse/" : "";
    node_.begin_part(prefix + "recurrence");
    Direction direction = direction_at(index);
    const Step step = cell_.make_step(node_, direction);
    const Terms states = first_states(index);
    node_.begin_part(prefix + "input");
    const Term projected = project(x_, row(node_.input(1), 0, index), direction.input_bias);
    Terms results = recipes::recur(projected, states, step,
                                   {node_.name() + "/" + prefix, time_axis_, reverse, lengths_});
    if (!lengths_) return results;
    // A sequence without steps ends in zeros, and not in its first state.
    const Term has_steps = less(lengths_->like(0), lengths_->unsqueeze({1}));
    for (Term& state : std::span(results).subspan(1)) state = has_steps.select(state, x_.like(0));
    return results;
  }

  NodeReader& node_;
  Cell cell_;
  Term x_;
  int time_axis_;  // Of the input. The states have their axis for the direction there.
  Order order_;
  int64_t directions_;
  int64_t hidden_ = 0;
  std::vector<Activation> activations_;
  std::optional<float> clip_;
  std::optional<Term> lengths_;  // Unless every sequence has all the steps.
};

Terms rnn(NodeReader& node) { return Layer(node, {1, 1, {"Tanh"}, rnn_step}).outputs(); }

Terms gru(NodeReader& node) { return Layer(node, {3, 1, {"Sigmoid", "Tanh"}, gru_step}).outputs(); }

Terms lstm(NodeReader& node) {
  return Layer(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}).outputs();
}

}  // namespace

OpTable recurrent_ops() { return {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}}; }

}  // namespace octavo::onnx
