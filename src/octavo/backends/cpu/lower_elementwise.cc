// Lowers a chain of elementwise nodes to one Program.
#include <limits>
#include <map>

#include "octavo/backends/cpu/chain.h"
#include "octavo/kernels/cpu/operations.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

/// More would not keep their blocks in the first-level cache.
constexpr size_t kMostFusedNodes = 10;

/// The operation that does a node's work or, for Quantize and Dequantize, its change of type.
std::optional<Operation> operation_of(const Lowering& lowering, const Node& node) {
  const DType from = lowering.graph().fact(node.inputs.back()).dtype;
  const Isa isa = lowering.isa();
  if (const auto* unary = node.as<op::Unary>()) return unary_operation(isa, *unary, from);
  if (const auto* binary = node.as<op::Binary>()) return binary_operation(isa, binary->kind, from);
  if (node.is<op::Select>()) return select_operation(isa, from);
  return cast_operation(isa, from, lowering.graph().fact(node.output()).dtype);
}

Step make_step(const Lowering& lowering, std::string name, Program program,
               std::vector<ValueId> inputs) {
  const auto kernel = [isa = lowering.isa(),
                       program = std::move(program)](const Operands& operands) {
    const Fact& output = operands.outputs[0];
    Launch launch;
    std::vector<Shape> shapes;
    for (const Fact& input : operands.inputs) {
      const bool alike = element_count(input.shape()) == element_count(output.shape()) &&
                         size_of(input.dtype) == size_of(output.dtype);
      if (alike && !input.constant && !launch.may_overwrite) {
        launch.may_overwrite = static_cast<int>(shapes.size());
      }
      shapes.push_back(input.shape());
    }
    ProgramLoop loop(isa, program, shapes, output.shape());
    launch.scratch_bytes = loop.scratch_bytes(operands.threads);
    launch.run = [loop = std::move(loop)](const Call& call) {
      loop.run(call.inputs, call.outputs[0], call.scratch, call.pool);
    };
    return launch;
  };
  return {std::move(name), std::move(inputs), kernel};
}

Step lower_table(const Lowering& lowering, const TableChain& chain) {
  // Between int8 and uint8 of one scale, a table flips the top bit, or nothing at all.
  const uint8_t flipped = chain.table[0];
  bool only_flips = true;
  for (size_t i = 0; i < chain.table.size(); ++i) only_flips &= chain.table[i] == (i ^ flipped);
  if (only_flips && flipped == 0) return {"view", {chain.input}};
  Program program;
  const int bytes = program.input(DType::UInt8);
  if (const auto flip = binary_operation(lowering.isa(), BinaryKind::Xor, DType::UInt8);
      flip && only_flips) {
    program.apply(*flip, {bytes, program.constant(Tensor::scalar(flipped))});
  } else {
    program.apply(table_operation(lowering.isa(), chain.table), {bytes});
  }
  return make_step(lowering, "table", std::move(program), {chain.input});
}

Step lower_byte_pair(const Lowering& lowering, const PairChain& chain) {
  Program program;
  program.apply(byte_pair_operation(lowering.isa(), chain.multiply, chain.pair),
                {program.input(DType::UInt8), program.input(DType::UInt8)});
  Step step = make_step(lowering, "elementwise uint8", std::move(program), {chain.a, chain.b});
  step.principal = chain.binary;
  return step;
}

/// Translates nodes, in running order, into terms of a Program.
class ProgramWriter {
 public:
  explicit ProgramWriter(const Lowering& lowering) : lowering_(lowering), isa_(lowering.isa()) {}

  void write(const Node& node) { terms_[node.output()] = translate(node); }

  Step finish() { return make_step(lowering_, "elementwise", program_, inputs_); }

 private:
  int term(ValueId value) {
    if (!terms_.contains(value)) {
      terms_[value] = program_.input(lowering_.graph().fact(value).dtype);
      inputs_.push_back(value);
    }
    return terms_[value];
  }

  int apply(const std::optional<Operation>& operation, std::vector<int> arguments) {
    if (!operation) internal_error("an elementwise operation is missing");
    return program_.apply(*operation, std::move(arguments));
  }
  int apply(UnaryKind kind, int x) {
    return apply(unary_operation(isa_, {kind}, DType::Float32), {x});
  }
  int apply(BinaryKind kind, int a, int b) {
    return apply(binary_operation(isa_, kind, DType::Float32), {a, b});
  }

  int parameters(const Node& node, Parameter which) {
    return program_.constant(parameters_of(lowering_.graph(), node, which));
  }

  static bool is_plain(const Quantization& quantization, DType dtype) {
    return quantization.per_tensor() && quantization.dtype == dtype;
  }

  int quantize(const Node& node, const Quantization& to, int x) {
    if (is_plain(to, DType::UInt8)) return apply(quantize_operation(isa_, to.channel(0)), {x});
    if (is_plain(to, DType::Int16))
      return apply(quantize_words_operation(isa_, to.channel(0)), {x});
    // NaN becomes the lowest integer, where a Cast would make it 0.
    const int lowest = program_.constant(Tensor::scalar(-std::numeric_limits<float>::infinity()));
    x = apply(select_operation(isa_, DType::Float32),
              {apply(BinaryKind::Less, lowest, x), x, lowest});
    x = apply(UnaryKind::Round, apply(BinaryKind::Div, x, parameters(node, Parameter::Scale)));
    x = apply(BinaryKind::Add, x, parameters(node, Parameter::ZeroPoint));
    return apply(operation_of(lowering_, node), {x});
  }

  int dequantize(const Node& node, const Quantization& from, int x) {
    if (is_plain(from, DType::UInt8))
      return apply(dequantize_operation(isa_, from.channel(0)), {x});
    if (is_plain(from, DType::Int16))
      return apply(dequantize_words_operation(isa_, from.channel(0)), {x});
    x = apply(operation_of(lowering_, node), {x});
    x = apply(BinaryKind::Sub, x, parameters(node, Parameter::ZeroPoint));
    return apply(BinaryKind::Mul, x, parameters(node, Parameter::Scale));
  }

  int translate(const Node& node) {
    const int x = term(node.inputs[0]);
    if (const auto* to = node.as<op::Quantize>()) return quantize(node, *to, x);
    if (const auto* from = node.as<op::Dequantize>()) return dequantize(node, *from, x);
    const auto add = [&](auto kind, auto... terms) { return apply(kind, terms...); };
    if (const auto power = simple_power(lowering_.graph(), node, x, add)) return *power;
    std::vector<int> arguments;
    arguments.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) arguments.push_back(term(input));
    return apply(operation_of(lowering_, node), std::move(arguments));
  }

  const Lowering& lowering_;
  Isa isa_;
  Program program_;
  std::vector<ValueId> inputs_;
  std::map<ValueId, int> terms_;
};

std::optional<Step> lower_program(const Lowering& lowering, const ChainRules& rules,
                                  const Node& root) {
  if (!operation_of(lowering, root)) return std::nullopt;
  // A Quantize to bytes is better left to the step that feeds it.
  const auto accepts = [&](const Node& node) {
    const auto* quantize = node.as<op::Quantize>();
    return (quantize == nullptr || size_of(quantize->dtype) > 1) &&
           operation_of(lowering, node).has_value();
  };
  Chain chain(rules, root);
  while (chain.nodes().size() < kMostFusedNodes && chain.grow(accepts)) {
  }
  ProgramWriter writer(lowering);
  for (const auto& [output, node] : chain.nodes()) writer.write(*node);
  Step step = writer.finish();
  step.principal = lowering.sink(root).node;
  return step;
}

}  // namespace

std::optional<Step> lower_elementwise(const Lowering& lowering, const Node& root) {
  if (!is_elementwise(root)) return std::nullopt;
  const ChainRules rules = {
      &lowering, [&](ValueId value) { return lowering.ends_layer(value); },
      [&](ValueId value) { return lowering.source(value).quantization.has_value(); }};
  if (const auto table = match_table(rules, root)) return lower_table(lowering, *table);
  if (const auto pair = match_byte_pair(rules, root)) return lower_byte_pair(lowering, *pair);
  return lower_program(lowering, rules, root);
}

}  // namespace octavo::cpu
