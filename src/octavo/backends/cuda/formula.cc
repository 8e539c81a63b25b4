#include "octavo/backends/cuda/formula.h"

#include <algorithm>
#include <bit>
#include <map>

#include "octavo/tensor/elements.h"

namespace octavo::cuda {
namespace {

using Code = Instruction::Code;
using Place = Argument::Place;

constexpr NumberType kFloat;
constexpr NumberType kBool = {NumberType::Kind::Bool, 1};

NumberType type_of(DType dtype) {
  using enum DType;
  using Kind = NumberType::Kind;
  if (dtype == Bool) return kBool;
  const bool has_sign = dtype == Int8 || dtype == Int16 || dtype == Int32 || dtype == Int64;
  const Kind integer = has_sign ? Kind::Signed : Kind::Unsigned;
  return {is_float(dtype) ? Kind::Real : integer, static_cast<uint8_t>(size_of(dtype))};
}

/// How a tensor that is not quantized is read as floats.
Format format_of(NumberType type) {
  if (!type.real()) return {Format::Type::UInt8};
  return {type.bytes == 2 ? Format::Type::Float16 : Format::Type::Float32};
}

/// Whether the CPU approximates it in another way.
bool is_approximate(const Instruction& instruction) {
  using enum UnaryKind;
  if (!instruction.type.real()) return false;
  if (instruction.code == Code::Binary) return instruction.binary == BinaryKind::Pow;
  const UnaryKind kind = instruction.function.kind;
  return instruction.code == Code::Unary && kind >= Exp && kind <= Mish && kind != LeakyRelu &&
         kind != HardSigmoid && kind != HardSwish;
}

/// Whether it is a discontinuous function of floats.
bool jumps(const Instruction& instruction) {
  using enum UnaryKind;
  if (!instruction.type.real()) return false;
  if (!instruction.result.real()) return true;
  if (instruction.code == Code::Binary) {
    return instruction.binary == BinaryKind::Mod || instruction.binary == BinaryKind::Fmod;
  }
  const UnaryKind kind = instruction.function.kind;
  return instruction.code == Code::Unary &&
         (kind == Sign || kind == Floor || kind == Ceil || kind == Round);
}

/// An instruction applied to earlier terms: its accumulator, its argument and its slot. With none,
/// it is the Load of a constant or a tensor.
struct Term {
  Instruction instruction;
  std::vector<int> operands;
  bool approximate = false;
};

/// Turns terms into instructions, and finds slots for those that must wait.
class Assembler {
 public:
  explicit Assembler(const std::vector<Term>& terms) : terms_(terms), readers_(terms.size()) {
    for (const Term& term : terms) {
      places_.push_back(term.instruction.argument);
      for (const int operand : term.operands) ++readers_[operand];
    }
  }

  /// Gives whether the program has room for what computes `result`, which no later term reads.
  bool assemble(int result, Program& program) {
    for (int index = 0; index <= result; ++index) {
      if (!terms_[index].operands.empty()) compute(index);
    }
    load(result);
    program.length = static_cast<int32_t>(code_.size());
    program.slots = static_cast<int32_t>(slots_.size());
    if (program.length > Program::kMostInstructions || program.slots > Program::kMostSlots) {
      return false;
    }
    std::ranges::copy(code_, program.instructions.begin());
    return true;
  }

 private:
  static constexpr int kNothing = -1;

  void compute(int index) {
    Instruction instruction = terms_[index].instruction;
    std::vector<int> operands = terms_[index].operands;
    if (instruction.code == Code::Binary && operands[0] != held_ && operands[1] == held_) {
      std::swap(operands[0], operands[1]);
      instruction.swapped =
          instruction.binary != BinaryKind::Add && instruction.binary != BinaryKind::Mul;
    }
    if (held_ != kNothing && readers_[held_] > (held_ == operands[0] ? 1 : 0) &&
        places_[held_].place == Place::None) {
      keep();
    }
    if (operands.size() > 2 && places_[operands[2]].place != Place::Slot) {
      if (held_ != kNothing && places_[held_].place == Place::None) keep();
      load(operands[2]);
      keep();
    }
    load(operands[0]);
    if (operands.size() > 1) instruction.argument = places_[operands[1]];
    if (operands.size() > 2) instruction.slot = places_[operands[2]].index;
    code_.push_back(instruction);
    for (const int operand : operands) --readers_[operand];
    held_ = index;
  }

  void load(int index) {
    if (held_ == index) return;
    const NumberType type = terms_[index].instruction.result;
    code_.push_back({.code = Code::Load, .type = type, .result = type, .argument = places_[index]});
    held_ = index;
  }

  void keep() {
    auto slot = std::ranges::find_if(slots_, [&](int term) { return readers_[term] == 0; });
    if (slot == slots_.end()) slot = slots_.insert(slot, held_);
    *slot = held_;
    places_[held_] = {Place::Slot, static_cast<uint8_t>(slot - slots_.begin())};
    code_.push_back({.code = Code::Keep, .slot = places_[held_].index});
  }

  const std::vector<Term>& terms_;
  std::vector<int> readers_;      // Of each term, still to come.
  std::vector<Argument> places_;  // Where each term is, besides the accumulator.
  std::vector<int> slots_;        // The term that each last held.
  int held_ = kNothing;
  std::vector<Instruction> code_;
};

/// Translates nodes, in running order, into terms.
class FormulaWriter {
 public:
  FormulaWriter(const Lowering& lowering, const cpu::Chain& chain)
      : lowering_(lowering), graph_(lowering.graph()), chain_(chain) {}

  std::optional<Formula> write() {
    Program& program = formula_.program;
    program.type = type_of(graph_.fact(chain_.root().output()).dtype);
    program.format = format_of(program.type);
    const int result = term(chain_.root().output());
    if (refused_ || !Assembler(terms_).assemble(result, program)) return std::nullopt;
    formula_.exact = !terms_[result].approximate;
    formula_.in_floats = std::ranges::all_of(
        terms_, [](const Term& term) { return runs_in_floats(term.instruction); });
    return std::move(formula_);
  }

 private:
  NumberType type(int term) const { return terms_[term].instruction.result; }

  int add(Instruction instruction, std::vector<int> operands) {
    if (!operands.empty()) instruction.type = type(operands[0]);
    const bool inherited =
        std::ranges::any_of(operands, [&](int operand) { return terms_[operand].approximate; });
    // A Quantize is the last of a chain, and may be a step off.
    refused_ = refused_ || (inherited && jumps(instruction) && !quantizing_);
    terms_.push_back({instruction, std::move(operands), inherited || is_approximate(instruction)});
    return static_cast<int>(terms_.size()) - 1;
  }

  int leaf(NumberType type, const Argument& argument) {
    return add({.type = type, .result = type, .argument = argument}, {});
  }

  int tensor(NumberType type, const Format& format, Formula::Operand operand) {
    const size_t index = std::min<size_t>(formula_.operands.size(), Program::kMostTensors - 1);
    refused_ = refused_ || formula_.operands.size() > index;
    formula_.operands.push_back(std::move(operand));
    formula_.program.tensor_types[index] = type;
    formula_.program.tensors[index].format = format;
    return leaf(type, {Place::Tensor, static_cast<uint8_t>(index)});
  }

  int input(ValueId value, NumberType type, const Format& format) {
    formula_.inputs.push_back(value);
    return tensor(type, format, {static_cast<int>(formula_.inputs.size()) - 1});
  }

  int constant(const Tensor& values) {
    const NumberType type = type_of(values.dtype());
    if (values.size() != 1) {
      return tensor(type, format_of(type),
                    {0, std::make_shared<GpuConstant>(values), values.shape()});
    }
    const float real = to_vector<float>(values)[0];
    const int64_t bits = type.real() ? std::bit_cast<int32_t>(real) : to_vector<int64_t>(values)[0];
    return leaf(type, {Place::Constant, 0, real, bits});
  }

  int term(ValueId value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    return known_[value] = translate(value);
  }

  int translate(ValueId value) {
    if (const auto scalar = cpu::scalar_constant(graph_, value)) return constant(*scalar);
    const auto node = chain_.nodes().find(value);
    if (node == chain_.nodes().end()) {
      const NumberType stored = type_of(graph_.fact(value).dtype);
      return input(value, stored, format_of(stored));
    }
    const Source source = lowering_.source(value);
    if (source.value != value && !chain_.nodes().contains(source.value)) {
      return input(source.value, kFloat, source.format);
    }
    return translate(*node->second);
  }

  int translate(const Node& node) {
    const int x = term(node.inputs[0]);
    const DType dtype = graph_.fact(node.output()).dtype;
    if (node.is<op::Quantize>()) return quantize(node, x);
    if (node.is<op::Dequantize>()) {
      const int real = convert(Code::Cast, x, kFloat);
      const int centred = apply(BinaryKind::Sub, real, parameters(node, cpu::Parameter::ZeroPoint));
      return apply(BinaryKind::Mul, centred, parameters(node, cpu::Parameter::Scale));
    }
    if (node.is<op::Cast>()) {
      // Storing rounds a float just the same.
      const bool stores = &node == &chain_.root() && is_float(dtype) && type(x).real();
      return stores ? x : convert(Code::Cast, x, type_of(dtype));
    }
    if (const auto* unary = node.as<op::Unary>()) return apply(*unary, x, dtype);
    const auto make = [&](auto kind, auto... terms) { return apply(kind, terms...); };
    if (const auto power = cpu::simple_power(graph_, node, x, make)) return *power;
    const int y = term(node.inputs[1]);
    if (const auto* binary = node.as<op::Binary>()) return apply(binary->kind, x, y);
    return add({.code = Code::Choose, .result = type(y)}, {x, y, term(node.inputs[2])});
  }

  int parameters(const Node& node, cpu::Parameter which) {
    return constant(cpu::parameters_of(graph_, node, which));
  }

  int quantize(const Node& node, int x) {
    const Quantization& to = *node.as<op::Quantize>();
    if (to.per_tensor() && to.dtype == DType::UInt8) {
      formula_.program.type = kFloat;
      formula_.program.format = cuda::format_of(to.channel(0));
      return x;
    }
    quantizing_ = true;
    x = apply(UnaryKind::Round, apply(BinaryKind::Div, x, parameters(node, cpu::Parameter::Scale)));
    x = apply(BinaryKind::Add, x, parameters(node, cpu::Parameter::ZeroPoint));
    return convert(Code::Saturate, x, type_of(to.dtype));
  }

  int convert(Code code, int x, NumberType to) { return add({.code = code, .result = to}, {x}); }

  int apply(UnaryKind kind, int x) { return apply({kind}, x, DType::Float32); }

  int apply(const UnaryFunction& function, int x, DType dtype) {
    const auto bound = [&](float value) { return constant(cast(Tensor::scalar(value), dtype)); };
    if (function.kind == UnaryKind::Not) return apply(BinaryKind::Equal, x, bound(0));
    if (function.kind == UnaryKind::Clip && !is_float(dtype)) {
      const int raised = apply(BinaryKind::Max, x, bound(function.alpha));
      return apply(BinaryKind::Min, raised, bound(function.beta));
    }
    return add({.code = Code::Unary, .result = type_of(dtype), .function = function}, {x});
  }

  int apply(BinaryKind kind, int a, int b) {
    using enum BinaryKind;
    // Floats can do these.
    if (type(a) == kBool && kind == And) kind = Min;
    if (type(a) == kBool && kind == Or) kind = Max;
    const bool compares = kind == Equal || kind == Less || kind == LessEqual;
    return add({.code = Code::Binary, .binary = kind, .result = compares ? kBool : type(a)},
               {a, b});
  }

  const Lowering& lowering_;
  const Graph& graph_;
  const cpu::Chain& chain_;
  Formula formula_;
  std::vector<Term> terms_;
  std::map<ValueId, int> known_;
  bool quantizing_ = false;
  bool refused_ = false;
};

}  // namespace

bool has_program_types(const Graph& graph, const Node& node) {
  const auto fits = [&](ValueId value) {
    const DType dtype = graph.fact(value).dtype;
    return dtype != DType::Float64 && dtype != DType::BFloat16 && dtype != DType::UInt64;
  };
  return fits(node.output()) && std::ranges::all_of(node.inputs, fits);
}

std::optional<Formula> formula_of(const Lowering& lowering, const cpu::Chain& chain) {
  return FormulaWriter(lowering, chain).write();
}

}  // namespace octavo::cuda
