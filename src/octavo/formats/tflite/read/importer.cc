#include "octavo/formats/tflite/read/importer.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "octavo/formats/common/ports.h"
#include "octavo/formats/common/step_names.h"
#include "octavo/formats/tflite/read/operators.h"
#include "octavo/formats/tflite/read/tensors.h"
#include "octavo/ir/metadata.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite {
namespace {

using fb::OpCode;

constexpr int64_t kLeftOut = -1;
/// Subgraphs that call subgraphs can multiply a few bytes into any number of operators.
constexpr int kMaxNesting = 32;
constexpr int64_t kMaxInlinedOperators = 200'000;

/// The model's subgraph, or one call of another.
struct Scope {
  const fb::Subgraph& subgraph;
  std::map<int64_t, Binding> bindings;
  std::string prefix;  ///< Goes before the names of its nodes and values.
  int depth = 0;

  const fb::TensorDef& tensor(int64_t index) const {
    return table_at(subgraph.tensors(), index, "tensor");
  }
  std::string name(int64_t index) const { return prefix + tensor_name(subgraph, index); }
};

struct Operation {
  const fb::OperatorDef& definition;
  OpCode code;
  std::string kind;  ///< "CONV_2D", or a custom operator's name.
  std::vector<int64_t> inputs;
  std::vector<int64_t> outputs;
};

ReadOperator find_reader(const Operation& operation) {
  if (operation.code == OpCode::CUSTOM) return find_custom_layer(operation.kind);
  for (const auto find : {find_layer, find_arithmetic, find_movement}) {
    if (const ReadOperator read = find(operation.code)) return read;
  }
  return nullptr;
}

std::string why_unsupported(const Operation& operation) {
  using enum OpCode;
  switch (operation.code) {
    case IF:
      return "its condition must be a constant (if it depends on sizes, pin them with --shape)";
    case WHILE:
    case STABLEHLO_WHILE: return "loops are not supported";
    case LSTM:
    case UNIDIRECTIONAL_SEQUENCE_LSTM:
    case BIDIRECTIONAL_SEQUENCE_LSTM:
    case RNN:
    case UNIDIRECTIONAL_SEQUENCE_RNN:
    case BIDIRECTIONAL_SEQUENCE_RNN:
    case SVDF: return "recurrent layers are not supported";
    case VAR_HANDLE:
    case READ_VARIABLE:
    case ASSIGN_VARIABLE: return "variables are not supported";
    case CUSTOM:
      return operation.kind.starts_with("Flex")
                 ? "TensorFlow ops in a .tflite file are not supported; try the SavedModel"
                 : "custom operators are not supported; --outputs can cut the model before them";
    default: return "Octavo does not have this operator";
  }
}

/// As much as the file can tell about the output of an operator that cannot be read.
op::Opaque::Output declared_output(const fb::TensorDef& tensor) {
  try {
    op::Opaque::Output output{widened(dtype_of(tensor)), declared_shape(tensor)};
    check_dims(to_dims(output.shape));
    return output;
  } catch (const Error&) {
    return {};
  }
}

class Importer {
 public:
  Importer(const ModelFile& file, Builder& builder) : file_(file), builder_(builder) {}

  std::vector<Binding> import_subgraph(Scope& scope, const std::vector<int64_t>& outputs) {
    int position = 0;
    for (const fb::OperatorDef* definition : tables_of(scope.subgraph.operators())) {
      const std::string place = fmt::format("operator {}", position++);
      const Operation operation = with_context(place, [&] { return decode(*definition); });
      with_context(fmt::format("{} ({})", place, operation.kind),
                   [&] { import_operation(operation, scope); });
    }
    return look_up_all(outputs, scope);
  }

 private:
  Operation decode(const fb::OperatorDef& definition) const {
    const auto& kind = table_at(file_.model().operator_kinds(), definition.kind(), "operator code");
    const OpCode code = std::max(kind.code(), static_cast<OpCode>(kind.short_code()));
    return {definition, code,
            code == OpCode::CUSTOM ? text_of(kind.custom_name()) : code_name(code),
            integers_of(definition.inputs()), integers_of(definition.outputs())};
  }

  ValueId next_value() const { return static_cast<ValueId>(builder_.graph().values().size()); }

  /// Constants are decoded when they are first used.
  Binding look_up(int64_t index, Scope& scope) {
    if (const auto bound = scope.bindings.find(index); bound != scope.bindings.end()) {
      return bound->second;
    }
    const fb::TensorDef& tensor = scope.tensor(index);
    if (tensor.is_variable()) unsupported("variables are not supported");
    const std::string name = scope.name(index);
    const std::optional<Tensor> constant = with_context(fmt::format("tensor '{}'", name), [&] {
      return read_constant(file_, scope.subgraph, tensor);
    });
    if (!constant) fail("tensor '{}' has no data, and no earlier operator makes it", name);
    if (tensor.type() == fb::ElementType::FLOAT16) builder_.graph().metadata[kWeightsKey] = "fp16";
    return scope.bindings[index] = {builder_.constant(*constant, name)};
  }

  std::vector<Binding> look_up_all(const std::vector<int64_t>& indices, Scope& scope) {
    std::vector<Binding> bindings;
    bindings.reserve(indices.size());
    for (const int64_t index : indices) bindings.push_back(look_up(index, scope));
    return bindings;
  }

  void import_operation(const Operation& operation, Scope& scope) {
    // It could only assert, or set what an operator that is refused reads.
    if (operation.outputs.empty()) return;
    std::vector<Binding> outputs;
    try {
      outputs = translate(operation, scope);
    } catch (const UnsupportedError& error) {
      outputs = add_opaque(operation, error.what(), scope);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!scope.bindings.emplace(operation.outputs[i], outputs[i]).second) {
        fail("tensor '{}' is made twice", scope.name(operation.outputs[i]));
      }
    }
  }

  std::vector<Binding> translate(const Operation& operation, Scope& scope) {
    if (const auto* composite = operation.definition.later_options_as_Composite()) {
      if (operation.code == OpCode::STABLEHLO_COMPOSITE) {
        return call(composite->subgraph(), operation.inputs, operation, scope);
      }
    }
    if (const auto branch = branch_taken(operation, scope)) {
      return call(*branch, {operation.inputs.begin() + 1, operation.inputs.end()}, operation,
                  scope);
    }
    const ReadOperator read = find_reader(operation);
    if (read == nullptr) throw UnsupportedError(why_unsupported(operation));
    const bool is_guessed = std::ranges::any_of(operation.inputs, [&](int64_t index) {
      return index != kLeftOut && look_up(index, scope).is_guessed;
    });
    if (!is_guessed) return run_reader(read, operation, scope);

    // Declared shapes may be stale or missing, so neither an error nor a constant may rest on them.
    try {
      std::vector<Binding> outputs = run_reader(read, operation, scope);
      for (Binding& output : outputs) output.is_guessed = true;
      const auto is_folded = [&](const Binding& output) {
        return builder_.graph().constant(output.value) != nullptr;
      };
      return std::ranges::any_of(outputs, is_folded) ? add_opaque(operation, "", scope) : outputs;
    } catch (const InputError&) {
      return add_opaque(operation, "", scope);
    }
  }

  std::vector<Binding> run_reader(ReadOperator read, const Operation& operation, Scope& scope) {
    std::vector<std::optional<OperatorReader::Input>> inputs(operation.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int64_t index = operation.inputs[i];
      if (index == kLeftOut) continue;
      inputs[i] = {Term(builder_, look_up(index, scope).value), &scope.tensor(index)};
    }
    std::vector<const fb::TensorDef*> tensors;
    tensors.reserve(operation.outputs.size());
    for (const int64_t index : operation.outputs) tensors.push_back(&scope.tensor(index));

    const ValueId first_new = next_value();
    builder_.set_scope(scope.name(operation.outputs.front()));
    OperatorReader reader(operation.definition, std::move(inputs), std::move(tensors));
    const Terms results = reader.store(read(reader));
    name_steps(builder_.graph(), first_new);
    std::vector<Binding> outputs;
    for (const Term& result : results) {
      const int64_t index = operation.outputs[outputs.size()];
      if (result.id() >= first_new) builder_.graph().rename(result.id(), scope.name(index));
      outputs.push_back({result.id()});
    }
    return outputs;
  }

  std::vector<Binding> add_opaque(const Operation& operation, std::string reason,
                                  const Scope& scope) {
    op::Opaque opaque{operation.kind, std::move(reason), {}};
    for (const int64_t index : operation.outputs) {
      opaque.outputs.push_back(declared_output(scope.tensor(index)));
    }
    std::vector<ValueId> inputs;
    for (const int64_t index : operation.inputs) {
      if (scope.bindings.contains(index)) inputs.push_back(scope.bindings.at(index).value);
    }
    Graph& graph = builder_.graph();
    const Node& node =
        graph.add_node(std::move(opaque), std::move(inputs), scope.name(operation.outputs.front()));
    std::vector<Binding> outputs;
    for (const ValueId value : node.outputs) {
      graph.rename(value, scope.name(operation.outputs[outputs.size()]));
      outputs.push_back({value, true});
    }
    return outputs;
  }

  /// The subgraph that runs, if the operation is an IF on a constant.
  std::optional<int64_t> branch_taken(const Operation& operation, Scope& scope) {
    const fb::IfOptions* options = operation.definition.options_as_If();
    if (operation.code != OpCode::IF || options == nullptr || operation.inputs.empty()) return {};
    const Tensor* condition = builder_.graph().constant(look_up(operation.inputs[0], scope).value);
    if (condition == nullptr || condition->size() != 1) return {};
    return to_vector<bool>(*condition)[0] ? options->then_subgraph() : options->else_subgraph();
  }

  std::vector<Binding> call(int64_t subgraph, const std::vector<int64_t>& arguments,
                            const Operation& operation, Scope& caller) {
    Scope scope{file_.subgraph(subgraph),
                {},
                caller.name(operation.outputs.front()) + "/",
                caller.depth + 1};
    inlined_ += count_of(scope.subgraph.operators());
    if (scope.depth > kMaxNesting || inlined_ > kMaxInlinedOperators) {
      fail("subgraphs may nest {} deep and expand to {} operators", kMaxNesting,
           kMaxInlinedOperators);
    }
    const std::vector<int64_t> inputs = integers_of(scope.subgraph.inputs());
    const std::vector<int64_t> outputs = integers_of(scope.subgraph.outputs());
    if (inputs.size() != arguments.size() || outputs.size() != operation.outputs.size()) {
      fail("it has {} inputs and {} outputs, but subgraph {} has {} and {}", arguments.size(),
           operation.outputs.size(), subgraph, inputs.size(), outputs.size());
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      scope.bindings[inputs[i]] = look_up(arguments[i], caller);
    }
    const ValueId first_new = next_value();
    const std::vector<Binding> results = import_subgraph(scope, outputs);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].value < first_new) continue;
      builder_.graph().rename(results[i].value, caller.name(operation.outputs[i]));
    }
    return results;
  }

  const ModelFile& file_;
  Builder& builder_;
  int64_t inlined_ = 0;
};

}  // namespace

std::vector<Binding> import_operators(const ModelFile& file, const fb::Subgraph& subgraph,
                                      std::map<int64_t, Binding> inputs,
                                      const std::vector<int64_t>& outputs, Builder& builder) {
  Scope scope{subgraph, std::move(inputs)};
  return Importer(file, builder).import_subgraph(scope, outputs);
}

std::string tensor_name(const fb::Subgraph& subgraph, int64_t index) {
  const std::string name = text_of(table_at(subgraph.tensors(), index, "tensor").name());
  return name.empty() ? fmt::format("tensor_{}", index) : name;
}

}  // namespace octavo::tflite
