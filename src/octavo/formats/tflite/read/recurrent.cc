// The LSTM and RNN operators.
#include "octavo/formats/common/recipes/recurrent.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "octavo/formats/common/recipes/movement.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/formats/tflite/read/operators.h"
#include "octavo/passes/query.h"

namespace octavo::tflite {
namespace {

using Def = fb::OperatorDef;
using recipes::Capture;

/// In the order of the operators' inputs.
enum Gate : uint8_t { kInput, kForget, kCell, kOutput, kGates };

/// For an input that an operator does not have.
constexpr int kAbsent = 1000;

/// One direction of a layer.
struct Pass {
  int sequence = 0;  ///< This and the next are inputs of the operator.
  int second_sequence = kAbsent;
  bool time_major = true;
  bool reverse = false;
  fb::Activation activation = fb::Activation::TANH;
};

Term activated(Term x, fb::Activation activation) {
  return activation == fb::Activation::TANH ? x.unary(UnaryKind::Tanh) : activate(x, activation);
}

/// A limit of 0 is none.
Term clipped(Term x, float limit) {
  return limit > 0 ? x.unary(UnaryKind::Clip, -limit, limit) : x;
}

/// The parts along their first axis. Quantized constants stay one.
Term stacked(const Terms& parts) {
  const Graph& graph = parts[0].builder().graph();
  Terms integers;
  Quantization scales;
  for (const Term& part : parts) {
    if (!is_quantized_constant(graph, part.id())) return concat(parts);
    const Quantization& own = *recipes::made_by<op::Dequantize>(part);
    if (!own.per_tensor() && own.axis != 0) return concat(parts);
    integers.push_back(recipes::operand_of(part, 0));
    scales.dtype = own.dtype;
    for (int64_t row = 0; row < fixed_size(part, 0); ++row)
      scales.channels.push_back(own.channel(row));
  }
  return parts.size() == 1 ? parts[0] : concat(integers).apply(op::Dequantize{scales});
}

/// x times the transposed weights, plus the bias.
Term dense(Term x, Term weights, const std::optional<Term>& bias = {}) {
  return x.apply(op::MatMul{true}, bias ? Terms{weights, *bias} : Terms{weights});
}

bool is_zeros(Term x) { return is_filled_with(x.builder().graph(), x.id(), 0); }

Term first_state(const OperatorReader& op, int index, int64_t size) {
  return op.folded(index).reshape({-1, size});
}

/// Runs a step over the sequence, or once if it has no axis for time.
Terms run(Term sequence, const Terms& states, const recipes::RecurrentStep& step,
          const Pass& pass) {
  if (sequence.rank() == 2) {
    Terms results = step(sequence, states, std::identity());
    results.insert(results.begin(), results[0]);
    return results;
  }
  Builder& builder = sequence.builder();
  const std::string name = builder.scope();
  Terms results = recipes::recur(sequence, states, step,
                                 {.name = name + (pass.reverse ? "/backward/" : "/"),
                                  .time_axis = pass.time_major ? 0 : 1,
                                  .reverse = pass.reverse});
  builder.set_scope(name);
  return results;
}

/// Where a direction's tensors are among the operator's inputs.
struct LstmInputs {
  int weights = 1;  ///< The first of those from the input's weights to the projection's bias.
  int states = 18;  ///< The output's, then the cell's.
  int norms = 20;
  int second_weights = kAbsent;

  int of_input(int gate) const { return weights + gate; }
  int of_state(int gate) const { return weights + 4 + gate; }
  int peephole(int gate) const { return gate == kCell ? kAbsent : weights + 8 + std::min(gate, 2); }
  int bias(int gate) const { return weights + 11 + gate; }
  int projection() const { return weights + 15; }
};

struct LstmOptions {
  float cell_clip = 0;
  float projection_clip = 0;
  bool is_diagonal = false;  ///< Each recurrent matrix is given as its diagonal.
};

/// The integer kernel keeps gates and the cell in 16 bits. Here they are floats, which stop where
/// those saturate.
class Lstm {
 public:
  Lstm(OperatorReader& op, const LstmInputs& at, const Pass& pass, const LstmOptions& options)
      : op_(op),
        at_(at),
        pass_(pass),
        options_(options),
        first_gate_(op.has_input(at.of_input(kInput)) ? kInput : kForget),
        cells_(fixed_size(op.stored(at.of_input(kOutput)), 0)),
        is_normalized_(op.has_input(at.norms + kForget)) {
    if (cells_ < 1) fail("it has no cells");
    if (op.quantization(pass.sequence)) read_scales();
    for (int gate = first_gate_; gate < kGates; ++gate) read_gate(gate);
    if (op.has_input(at.projection())) read_projection();
  }

  Term run_pass() {
    Term sequence = dense(op_.input(pass_.sequence), all_gates(at_.of_input(0), 2),
                          is_normalized_ ? std::nullopt : std::optional(stacked(biases_)));
    if (op_.has_input(pass_.second_sequence)) {
      sequence =
          sequence + dense(op_.input(pass_.second_sequence), all_gates(at_.second_weights, 2));
    }
    if (!is_normalized_) sequence = clipped(sequence, gate_limit_);
    const Term recurrence = all_gates(at_.of_state(0), options_.is_diagonal ? 1 : 2);
    const int64_t size = projection_ ? fixed_size(*projection_, 0) : cells_;
    const Terms results = run(
        sequence, {first_state(op_, at_.states, size), first_state(op_, at_.states + 1, cells_)},
        [&](Term x, const Terms& states, const Capture& capture) {
          return step(with_recurrence(x, states[0], capture(recurrence)), states[1], capture);
        },
        pass_);
    op_.set_state(at_.states, results[1]);
    op_.set_state(at_.states + 1, results[2]);
    return state_scales_ ? results[0].apply(op::Quantize{*state_scales_}) : results[0];
  }

 private:
  /// The most that a 16-bit integer with this scale can stand for.
  static float reach(const Quantization& scales) { return 32767 * scales.channel(0).scale; }

  Quantization scales_of(int input) const {
    const std::optional<Quantization> scales = op_.quantization(input);
    if (!scales) fail("input {} has no scale, though the layer's input has", input + 1);
    return *scales;
  }

  void read_scales() {
    constexpr size_t kInnerSteps = 5;
    inner_scales_ = op_.inner_quantizations();
    if (inner_scales_.size() != kInnerSteps || !inner_scales_.back()) {
      unsupported("of integer LSTMs, only that with 16-bit gates and {} intermediates is supported",
                  kInnerSteps);
    }
    gate_limit_ = 8;
    state_scales_ = scales_of(at_.states);
    const float most = reach(scales_of(at_.states + 1));
    options_.cell_clip = options_.cell_clip > 0 ? std::min(options_.cell_clip, most) : most;
    pass_.activation = fb::Activation::TANH;
  }

  Term per_gate(int input, int rank) const {
    const Term stored = op_.stored(input);
    if (stored.rank() != rank || !stored.dim(0).is(cells_)) {
      fail("input {} must have {} axes, with {} along the first; found {}", input + 1, rank, cells_,
           to_string(stored.fact()));
    }
    return op_.weights(input, axis_range(0, rank));
  }

  /// Floats, since no product of integers takes them, and their 16 bits would need ONNX's opset 21.
  Term factors(int input) const {
    per_gate(input, 1);
    return op_.folded(input);
  }

  Term all_gates(int first_input, int rank) const {
    Terms parts;
    for (int gate = first_gate_; gate < kGates; ++gate)
      parts.push_back(per_gate(first_input + gate, rank));
    return stacked(parts);
  }

  /// An integer bias, whose scale the kernel works out from others.
  Term bias_with_scale(int input, float scale) const {
    return op_.stored(input).cast(DType::Float32) * scale;
  }

  void read_gate(int gate) {
    if (op_.has_input(at_.peephole(gate))) peepholes_[gate] = factors(at_.peephole(gate));
    const int bias = at_.bias(gate);
    per_gate(bias, 1);
    if (is_normalized_) norms_[gate] = factors(at_.norms + gate);
    if (is_normalized_ && state_scales_) {
      biases_.push_back(bias_with_scale(bias, scales_of(at_.norms + gate).channel(0).scale / 1024));
    } else {
      biases_.push_back(
          op_.bias(bias, pass_.sequence, at_.of_input(gate)).value_or(op_.stored(bias)));
    }
  }

  void read_projection() {
    const int bias = at_.projection() + 1;
    projection_ = op_.weights(at_.projection(), {0, 1});
    if (!op_.has_input(bias)) return;
    projection_bias_ = state_scales_
                           ? bias_with_scale(bias, hidden_scales().channel(0).scale *
                                                       scales_of(bias - 1).channel(0).scale)
                           : op_.input(bias);
  }

  Quantization hidden_scales() const { return inner_scales_.back().value_or(Quantization()); }

  Term with_recurrence(Term x, Term output, Term weights) const {
    if (is_zeros(output)) return x;
    if (!options_.is_diagonal) return x + dense(output, weights);
    return x + (concat(Terms(kGates - first_gate_, output), 1) * weights);
  }

  /// A gate before its activation.
  Term gate_sum(Term sums, int gate, Term cell, const Capture& capture) const {
    constexpr float kEpsilon = 1e-8F;
    const int position = gate - first_gate_;
    Term sum = sums.slice(1, position * cells_, (position + 1) * cells_);
    if (const auto& weights = peepholes_[gate]; weights && !is_zeros(cell)) {
      sum = clipped(sum + (cell * capture(*weights)), is_normalized_ ? 0 : gate_limit_);
    }
    const std::optional<Term>& norm = norms_[gate];
    if (!norm) return sum;
    if (const auto scales = state_scales_ ? inner_scales_[gate] : std::nullopt) {
      sum = clipped(sum, reach(*scales));
    }
    const Term normalized = standardize(sum, {1}, kEpsilon).value;
    return clipped((normalized * capture(*norm)) + capture(biases_[position]), gate_limit_);
  }

  Terms step(Term sums, Term cell, const Capture& capture) const {
    if (!is_normalized_) sums = clipped(sums, gate_limit_);
    const auto opening = [&](int gate, Term seen) {
      return gate_sum(sums, gate, seen, capture).unary(UnaryKind::Sigmoid);
    };
    const Term forget = opening(kForget, cell);
    const Term input = first_gate_ == kInput ? opening(kInput, cell) : forget.like(1) - forget;
    const Term added = input * activated(gate_sum(sums, kCell, cell, capture), pass_.activation);
    cell = clipped(is_zeros(cell) ? added : (forget * cell) + added, options_.cell_clip);
    return {output_of(opening(kOutput, cell) * activated(cell, pass_.activation), capture), cell};
  }

  Term output_of(Term hidden, const Capture& capture) const {
    if (state_scales_) {
      // Without a projection, the kernel copies these integers to the state.
      hidden = hidden.apply(op::Quantize{hidden_scales()})
                   .apply(op::Dequantize{projection_ ? hidden_scales() : *state_scales_});
    }
    if (!projection_) return hidden;
    Term output =
        dense(hidden, capture(*projection_),
              projection_bias_ ? std::optional(capture(*projection_bias_)) : std::nullopt);
    if (!state_scales_) return clipped(output, options_.projection_clip);
    // The integer kernel clips what it stores, with no regard to the zero point.
    const auto [scale, zero_point] = state_scales_->channel(0);
    if (const float steps = std::trunc(options_.projection_clip / scale); steps > 0) {
      const float most = std::min(steps, 127.0F);
      const auto shift = static_cast<float>(zero_point);
      output = output.unary(UnaryKind::Clip, (-most - shift) * scale, (most - shift) * scale);
    }
    return output.apply(op::Quantize{*state_scales_}).apply(op::Dequantize{*state_scales_});
  }

  OperatorReader& op_;
  LstmInputs at_;
  Pass pass_;
  LstmOptions options_;
  int first_gate_;  ///< The input gate may be left out, and is then 1 less the forget gate.
  int64_t cells_;
  bool is_normalized_;
  Terms biases_;  ///< From the first gate on.
  std::array<std::optional<Term>, kGates> peepholes_;
  std::array<std::optional<Term>, kGates> norms_;
  std::optional<Term> projection_;
  std::optional<Term> projection_bias_;
  // Of the integer kernel.
  std::optional<Quantization> state_scales_;
  /// Each gate's, then the hidden state's.
  std::vector<std::optional<Quantization>> inner_scales_;
  float gate_limit_ = 0;
};

/// `first` is the input's weights. The recurrent ones, the bias and the state follow.
Term rnn_pass(OperatorReader& op, int first, int second_weights, const Pass& pass) {
  Term sequence = dense(op.input(pass.sequence), op.weights(first, {0, 1}), op.input(first + 2));
  if (op.has_input(pass.second_sequence)) {
    sequence = sequence + dense(op.input(pass.second_sequence), op.weights(second_weights, {0, 1}));
  }
  const Term recurrence = op.weights(first + 1, {0, 1});
  const auto step = [&](Term x, const Terms& states, const Capture& capture) -> Terms {
    return {activated(is_zeros(states[0]) ? x : x + dense(states[0], capture(recurrence)),
                      pass.activation)};
  };
  const Terms results =
      run(sequence, {first_state(op, first + 3, fixed_size(recurrence, 0))}, step, pass);
  op.set_state(first + 3, results[1]);
  return results[0];
}

void expect_rank(const OperatorReader& op, int rank) {
  if (op.stored(0).rank() != rank) {
    fail("expected an input of {} axes, found {}", rank, to_string(op.stored(0).fact()));
  }
}

/// Both read a second sequence that has weights. One without them is the backward pass's input.
template <class Options>
std::array<Pass, 2> both_passes(const OperatorReader& op, const Options& options, int second) {
  expect_rank(op, 3);
  const bool is_weighed = op.has_input(second + 2) && op.stored(second + 2).rank() == 2;
  Pass forward{0, is_weighed ? second : kAbsent, options.time_major(), false, options.activation()};
  Pass backward = forward;
  backward.reverse = true;
  if (op.has_input(second) && !is_weighed) backward.sequence = second;
  return {forward, backward};
}

Terms merged_if(bool merges, const Terms& outputs) {
  return merges ? Terms{concat(outputs, 2)} : outputs;
}

Terms lstm(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_Lstm);
  if (options.basic()) unsupported("its basic kernel is not supported");
  expect_rank(op, 2);
  return {Lstm(op, {}, {.activation = options.activation()},
               {options.cell_clip(), options.projection_clip()})
              .run_pass()};
}

Terms sequence_lstm(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_SequenceLstm);
  expect_rank(op, 3);
  return {Lstm(op, {}, {.time_major = options.time_major(), .activation = options.activation()},
               {options.cell_clip(), options.projection_clip(), options.diagonal_recurrence()})
              .run_pass()};
}

Terms bidirectional_lstm(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_BidirectionalLstm);
  const auto [forward, backward] = both_passes(op, options, 39);
  const LstmOptions clips{options.cell_clip(), options.projection_clip()};
  return merged_if(options.merge_outputs(),
                   {Lstm(op, {1, 35, kAbsent, 40}, forward, clips).run_pass(),
                    Lstm(op, {18, 37, kAbsent, 44}, backward, clips).run_pass()});
}

Terms rnn(OperatorReader& op) {
  expect_rank(op, 2);
  return {rnn_pass(op, 1, kAbsent, {.activation = op.options(&Def::options_as_Rnn).activation()})};
}

Terms sequence_rnn(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_SequenceRnn);
  expect_rank(op, 3);
  return {rnn_pass(op, 1, kAbsent,
                   {.time_major = options.time_major(), .activation = options.activation()})};
}

Terms bidirectional_rnn(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_BidirectionalRnn);
  const auto [forward, backward] = both_passes(op, options, 9);
  return merged_if(options.merge_outputs(),
                   {rnn_pass(op, 1, 10, forward), rnn_pass(op, 5, 11, backward)});
}

}  // namespace

ReadOperator find_recurrent(fb::OpCode code) {
  using enum fb::OpCode;
  switch (code) {
    case LSTM: return lstm;
    case UNIDIRECTIONAL_SEQUENCE_LSTM: return sequence_lstm;
    case BIDIRECTIONAL_SEQUENCE_LSTM: return bidirectional_lstm;
    case RNN: return rnn;
    case UNIDIRECTIONAL_SEQUENCE_RNN: return sequence_rnn;
    case BIDIRECTIONAL_SEQUENCE_RNN: return bidirectional_rnn;
    default: return nullptr;
  }
}

}  // namespace octavo::tflite
