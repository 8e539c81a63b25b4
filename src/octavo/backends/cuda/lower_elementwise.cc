#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "octavo/backends/cuda/axes.h"
#include "octavo/backends/cuda/formula.h"
#include "octavo/kernels/cuda/elementwise/bytes.h"

namespace octavo::cuda {
namespace {

int32_t output_count(const Operands& operands) {
  require_short_indices(operands);
  return static_cast<int32_t>(element_count(operands.outputs[0].shape()));
}

GpuStep lower_table(const cpu::TableChain& chain) {
  const auto table = std::make_shared<GpuConstant>(
      Tensor::vector(std::vector<uint8_t>(chain.table.begin(), chain.table.end())));
  const auto kernel = [table](const Operands& operands) {
    return Launch{
        [entries = table->data<uint8_t>(), count = output_count(operands)](const Call& call) {
          launch(*call.stream,
                 LookUpBytes{entries, call.input<uint8_t>(), call.output<uint8_t>(), count});
        }};
  };
  return {{"table", {chain.input}, kernel}, Agreement::Exact};
}

GpuStep lower_byte_pair(const cpu::PairChain& chain) {
  const auto kernel = [pair = chain.pair, multiply = chain.multiply](const Operands& operands) {
    CombineBytes job = {.count = output_count(operands),
                        .multiply = multiply,
                        .a_factor = pair.a_factor(multiply),
                        .b_factor = pair.b_factor(),
                        .low = pair.steps_to(pair.low),
                        .high = pair.steps_to(pair.high),
                        .zero_point = pair.result.zero_point};
    const Shape shape = operands.outputs[0].shape();
    for (const int32_t pack : {16, 8, 4, 1}) {
      job.pack = pack;
      job.a = broadcast_of(operands.inputs[0].shape(), shape, pack);
      job.b = broadcast_of(operands.inputs[1].shape(), shape, pack);
      constexpr auto kScattered = Broadcast::Access::Scattered;
      if (job.count % pack == 0 && job.a.access != kScattered && job.b.access != kScattered) break;
    }
    job.a.format.zero_point = pair.a.zero_point;
    job.b.format.zero_point = pair.b.zero_point;
    const auto run = [job](const Call& call) {
      CombineBytes bound = job;
      bound.a.data = call.inputs[0];
      bound.b.data = call.inputs[1];
      bound.to = call.outputs[0];
      launch(*call.stream, bound);
    };
    return Launch{.run = run, .tactic = fmt::format("packs of {}", job.pack)};
  };
  return {{"elementwise uint8", {chain.a, chain.b}, kernel, chain.binary}, Agreement::Exact};
}

/// The same work, if the program scales and shifts the channels of a quantized tensor.
std::optional<ScaleBytes> as_scaling(const Program& program) {
  std::span code(program.instructions.data(), program.length);
  const auto take = [&](Instruction::Code wanted, BinaryKind kind) -> const Broadcast* {
    if (code.empty() || code[0].code != wanted || code[0].binary != kind ||
        code[0].argument.place != Argument::Place::Tensor || !code[0].type.real()) {
      return nullptr;
    }
    return &program.tensors[std::exchange(code, code.subspan(1))[0].argument.index];
  };
  const Broadcast* x = take(Instruction::Code::Load, {});
  const Broadcast* scale = take(Instruction::Code::Binary, BinaryKind::Mul);
  const Broadcast* shift = take(Instruction::Code::Binary, BinaryKind::Add);
  const Broadcast*& second = scale != nullptr ? scale : shift;
  if (x == nullptr || second == nullptr) return std::nullopt;
  if (x->indexer.rank > 1) std::swap(x, second);

  const int32_t channels = second->indexer.sizes[0].value();
  const auto is_row = [&](const Broadcast* tensor) {
    return tensor == nullptr || (tensor->indexer.rank == 2 && tensor->indexer.strides[1] == 0 &&
                                 tensor->indexer.sizes[0].value() == channels);
  };
  const bool clips = code.size() == 1 && code[0].code == Instruction::Code::Unary &&
                     code[0].function.kind == UnaryKind::Clip;
  if (x->indexer.rank > 1 || x->indexer.strides[0] != 1 || !x->format.quantized() ||
      !program.format.quantized() || !is_row(scale) || !is_row(shift) ||
      channels % ScaleBytes::kPack != 0 || !(code.empty() || clips)) {
    return std::nullopt;
  }
  const auto operand = [](const Broadcast* tensor) {
    return tensor != nullptr ? ScaleBytes::Operand{tensor->data, tensor->format}
                             : ScaleBytes::Operand();
  };
  const UnaryFunction clip = clips ? code[0].function : UnaryFunction();
  return ScaleBytes{.x = operand(x),
                    .scale = operand(scale),
                    .shift = operand(shift),
                    .to = program.to,
                    .format = program.format,
                    .rows = program.count / channels,
                    .row_packs = Divisor(channels / ScaleBytes::kPack),
                    .clips = clips,
                    .low = clip.alpha,
                    .high = clip.beta};
}

Launch launch_formula(const Formula& formula, const Operands& operands) {
  Program program = formula.program;
  program.count = output_count(operands);
  std::string tactic;
  for (size_t i = 0; i < formula.operands.size(); ++i) {
    const Formula::Operand& operand = formula.operands[i];
    Broadcast tensor = broadcast_of(
        operand.constant ? operand.constant_shape : operands.inputs[operand.input].shape(),
        operands.outputs[0].shape(), Program::kPack);
    tensor.format = program.tensors[i].format;
    if (operand.constant) tensor.data = operand.constant->data();
    program.tensors[i] = tensor;
    constexpr std::array kAccesses = {"adjacent", "repeated", "scattered"};
    tactic += fmt::format("{}{}", i > 0 ? " " : "", kAccesses[static_cast<size_t>(tensor.access)]);
  }
  const auto run = [program, &formula](const Call& call) {
    Program bound = program;
    bound.to = call.outputs[0];
    for (size_t i = 0; i < formula.operands.size(); ++i) {
      const Formula::Operand& operand = formula.operands[i];
      if (!operand.constant) bound.tensors[i].data = call.inputs[operand.input];
    }
    if (const std::optional<ScaleBytes> scaling = as_scaling(bound)) {
      launch(*call.stream, *scaling);
    } else if (formula.in_floats) {
      launch(*call.stream, RunInFloats{bound});
    } else {
      launch(*call.stream, RunInAnyType{bound, call.faults});
    }
  };
  return {.run = run, .tactic = as_scaling(program) ? "scaled rows" : tactic};
}

/// The longest chain that has a formula.
GpuStep lower_formula(const Lowering& lowering, const cpu::ChainRules& rules, const Node& root) {
  const Graph& graph = lowering.graph();
  cpu::Chain chain(rules, root);
  Formula formula = formula_of(lowering, chain).value();
  std::vector<const Node*> refused;
  const Node* latest = nullptr;
  const auto accepts = [&](const Node& node) {
    latest = &node;
    // Narrowing is better left to the step that feeds it.
    return !node.is<op::Quantize>() && node.op != Op(op::Cast{DType::Float16}) &&
           has_program_types(graph, node) && std::ranges::find(refused, &node) == refused.end();
  };
  for (cpu::Chain longer = chain; longer.grow(accepts); longer = chain) {
    if (std::optional<Formula> found = formula_of(lowering, longer)) {
      chain = longer;
      formula = std::move(*found);
    } else {
      refused.push_back(latest);
    }
  }
  // A difference in a function's last bit grows wherever later operations cancel.
  const Agreement agreement = formula.exact ? Agreement::Exact : Agreement::Mostly;
  const auto kernel = [formula](const Operands& operands) {
    return launch_formula(formula, operands);
  };
  return {{formula.in_floats ? "elementwise" : "elementwise any type", formula.inputs, kernel,
           lowering.sink(root).node},
          agreement};
}

}  // namespace

std::optional<GpuStep> lower_elementwise(const Lowering& lowering, const Node& root) {
  const Graph& graph = lowering.graph();
  if (!cpu::is_elementwise(root) || !has_few_axes(graph, root)) return std::nullopt;
  const cpu::ChainRules rules = {
      &lowering.shared(), [&](ValueId value) { return lowering.ends_layer(value); },
      [&](ValueId value) { return lowering.source(value).value != value; }};
  if (const auto table = cpu::match_table(rules, root)) return lower_table(*table);
  if (const auto pair = cpu::match_byte_pair(rules, root)) return lower_byte_pair(*pair);
  if (!has_program_types(graph, root)) return std::nullopt;
  return lower_formula(lowering, rules, root);
}

}  // namespace octavo::cuda
