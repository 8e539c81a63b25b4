// TensorFlow's fused LSTM and GRU kernels.
#include "octavo/formats/common/recipes/movement.h"
#include "octavo/formats/common/recipes/products.h"
#include "octavo/formats/tensorflow/ops/ops.h"
#include "octavo/formats/tensorflow/site.h"

namespace octavo::tensorflow {
namespace {

Term sigmoid(Term x) { return x.unary(UnaryKind::Sigmoid); }
Term tanh(Term x) { return x.unary(UnaryKind::Tanh); }

/// [x, h] times the weights, plus the bias.
Term layer(Term x, Term h, Term weights, Term bias) {
  return recipes::multiply(concat({x, h}, 1), weights) + bias;
}

struct LstmCell {
  LstmCell(NodeReader& node, bool is_v2)
      : forget_bias(is_v2 ? 0 : node.real("forget_bias", 1)),
        clip(node.real("cell_clip", is_v2 ? 0 : 3)),
        peeps(node.flag("use_peephole")),
        forget_gate(is_v2 ? 1 : 2) {}

  // Among the outputs.
  static constexpr int kState = 1;
  static constexpr int kOutput = 6;

  /// `weights` are w, wci, wcf, wco and b. Gives i, cs, f, o, ci, co and h.
  Terms step(Term x, Term state, Term h, const Terms& weights) const {
    const Terms gates = recipes::split(layer(x, h, weights[0], weights[4]), 1, 4);
    const auto gate = [&](Term sum, Term seen, Term peephole) {
      return sigmoid(peeps ? sum + (seen * peephole) : sum);
    };
    const Term input = gate(gates[0], state, weights[1]);
    const Term forget = gate(gates[forget_gate] + forget_bias, state, weights[2]);
    const Term candidate = tanh(gates[3 - forget_gate]);
    Term next = (candidate * input) + (state * forget);
    if (clip > 0) next = next.unary(UnaryKind::Clip, -clip, clip);
    const Term output = gate(gates[3], next, weights[3]);
    const Term squashed = tanh(next);
    return {input, next, forget, output, candidate, squashed, squashed * output};
  }

  float forget_bias;
  float clip;
  bool peeps;
  int forget_gate;  ///< The candidate is the other of the two middle gates.
};

Terms lstm_weights(const NodeReader& node, int first) {
  Terms weights;
  for (int index = first; index < first + 5; ++index) weights.push_back(node.input(index));
  return weights;
}

Terms lstm_block_cell(NodeReader& node) {
  return LstmCell(node, false)
      .step(node.input(0), node.input(1), node.input(2), lstm_weights(node, 3));
}

/// Steps past the first input's number are zeros.
template <bool kIsV2>
Terms block_lstm(NodeReader& node) {
  const LstmCell cell(node, kIsV2);
  const Term x = node.input(1);
  const Term state = node.input(2);
  const Site outside(x.builder());
  const auto write = [&](BodyBuilder& body, ValueId step, const std::vector<ValueId>& carried) {
    const Site site(outside, body);
    Terms weights = lstm_weights(node, 4);
    for (Term& weight : weights) weight = site.here(weight);
    const Terms outputs = cell.step(site.here(x).gather(0, {body, step}), {body, carried[0]},
                                    {body, carried[1]}, weights);
    Iteration next{body.truth(), {outputs[LstmCell::kState].id(), outputs[LstmCell::kOutput].id()}};
    for (const Term& output : outputs) next.rows.push_back(output.unsqueeze({0}).id());
    return next;
  };
  const Term steps = node.input(0).scalar().cast(DType::Int64);
  const std::vector<ValueId> results =
      add_loop(x.builder(), steps.id(), outside.constant(Tensor::scalar(true)).id(),
               {state.id(), node.input(3).id()}, write);
  Terms outputs;
  for (size_t i = 2; i < results.size(); ++i) {
    Term rows(x.builder(), results[i]);
    rows = with_sizes(rows, {rows.size(0), state.shape()});
    if (!same(rows.dim(0), x.dim(0))) {
      const Term pads = concat({x.ints({0, 0, 0}), x.size(0) - rows.size(0), x.ints({0, 0})});
      rows = rows.apply(op::Pad{}, {pads, rows.like(0)});
    }
    outputs.push_back(rows);
  }
  return outputs;
}

Terms gru_block_cell(NodeReader& node) {
  const Term x = node.input(0);
  const Term h = node.input(1);
  const Terms gates = recipes::split(sigmoid(layer(x, h, node.input(2), node.input(4))), 1, 2);
  const Term candidate = tanh(layer(x, h * gates[0], node.input(3), node.input(5)));
  return {gates[0], gates[1], candidate, (gates[1] * (h - candidate)) + candidate};
}

}  // namespace

OpTable recurrent_ops() {
  return {
      {"LSTMBlockCell", lstm_block_cell},
      {"BlockLSTM", block_lstm<false>},
      {"BlockLSTMV2", block_lstm<true>},
      {"GRUBlockCell", gru_block_cell},
  };
}

}  // namespace octavo::tensorflow
