#include "octavo/quantize/border.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "octavo/base/error.h"
#include "octavo/passes/builder.h"
#include "octavo/passes/movers.h"
#include "octavo/passes/query.h"
#include "octavo/quantize/bodies/flat.h"
#include "octavo/tensor/elements.h"

namespace octavo::quantizer {
namespace {

using Scale = std::optional<Quantization>;

/// Follows a port's elements to the Quantize or Dequantize nodes that say what they stand for.
class Search {
 public:
  explicit Search(ValueId port) { follow(port); }

  std::optional<ValueId> next() {
    if (failed_ || pending_.empty()) return std::nullopt;
    const ValueId value = pending_.back();
    pending_.pop_back();
    return value;
  }
  void follow(ValueId value) {
    if (seen_.insert(value).second) pending_.push_back(value);
  }
  void reach(const Quantization& quantization) {
    failed_ |= !quantization.per_tensor() || (found_ && *found_ != quantization);
    found_ = quantization;
  }
  void give_up() { failed_ = true; }
  /// Nothing unless every path ended in the same parameters.
  Scale result() const { return failed_ ? std::nullopt : found_; }

 private:
  std::set<ValueId> seen_;
  std::vector<ValueId> pending_;
  Scale found_;
  bool failed_ = false;
};

/// The parameters of a Quantize or Dequantize node, else null.
const Quantization* parameters_of(const Node& node) {
  if (const auto* quantize = node.as<op::Quantize>()) return quantize;
  return node.as<op::Dequantize>();
}

bool moves(const Node& node, ValueId value) {
  return std::ranges::any_of(moved_operands(node), [&](int i) { return node.inputs[i] == value; });
}

/// A model's flat graph, and what the searches from all its ports share.
struct Flat {
  explicit Flat(const Graph& model)
      : graph(flattened(model)), consumers(graph.consumers()), bodies(graph) {}

  Graph graph;
  std::vector<std::vector<NodeId>> consumers;
  Bodies bodies;
};

/// The parameters with which a float input is quantized, or an integer one dequantized.
Scale scale_of_input(const Flat& flat, ValueId input) {
  const auto& [graph, consumers, bodies] = flat;
  Search search(input);
  while (const std::optional<ValueId> value = search.next()) {
    for (const NodeId id : consumers[*value]) {
      const Node& node = graph.nodes()[id];
      if (const Quantization* parameters = parameters_of(node)) {
        search.reach(*parameters);
      } else if (moves(node, *value)) {
        search.follow(node.output());
      } else if (border_of(&node)) {
        for (const ValueId output : node.outputs) {
          if (std::ranges::count(bodies.sources(output), *value) > 0) search.follow(output);
        }
      } else if (!node.is<op::ShapeOf>()) {
        search.give_up();
      }
    }
  }
  const Scale scale = search.result();
  // Sums of 32 bits can be dequantized, but nothing quantizes to them.
  return scale && size_of(scale->dtype) <= 2 ? scale : std::nullopt;
}

/// The parameters with which a float output was dequantized, or an integer one quantized.
Scale scale_of_output(const Flat& flat, ValueId output) {
  const Graph& graph = flat.graph;
  const bool integers = !is_float(graph.fact(output).dtype);
  Search search(output);
  while (const std::optional<ValueId> value = search.next()) {
    const Node* node = graph.producer(*value);
    if (graph.constant(*value) != nullptr) {
      if (!integers && !is_filled_with(graph, *value, 0)) search.give_up();
    } else if (node == nullptr) {
      const Scale scale = integers ? scale_of_input(flat, *value) : std::nullopt;
      scale ? search.reach(*scale) : search.give_up();
    } else if (const Quantization* parameters = parameters_of(*node)) {
      search.reach(*parameters);
    } else if (border_of(node)) {
      for (const ValueId source : flat.bodies.sources(*value)) search.follow(source);
    } else if (const std::vector<int> operands = moved_operands(*node); !operands.empty()) {
      for (const int operand : operands) search.follow(node->inputs[operand]);
    } else {
      search.give_up();
    }
  }
  return search.result();
}

using FindScale = Scale (*)(const Flat&, ValueId);

/// Float ports have no scales, and for them the graph need not be flattened, which copies it.
bool any_holds_integers(const Graph& graph, std::span<const Port> ports) {
  return std::ranges::any_of(
      ports, [&](const Port& port) { return is_integer(graph.fact(port.value).dtype); });
}

std::map<std::string, Affine> scales_of(const Flat& flat, std::span<const Port> ports,
                                        FindScale find) {
  std::map<std::string, Affine> scales;
  for (const Port& port : ports) {
    if (!is_integer(flat.graph.fact(port.value).dtype)) continue;
    if (const Scale scale = find(flat, port.value)) scales[port.name] = scale->channel(0);
  }
  return scales;
}

/// What becomes of one port.
struct Face {
  DType dtype = DType::Float32;
  Scale before;  ///< If it was quantized.
  Scale after;   ///< If it will be.
};

/// The same real numbers, as integers of the other signedness if need be.
Quantization in_type(Quantization quantization, DType dtype) {
  const auto middle = [](DType type) {
    return type == DType::UInt8 ? 1 << 7 : type == DType::UInt16 ? 1 << 15 : 0;
  };
  quantization.channels[0].zero_point += middle(dtype) - middle(quantization.dtype);
  quantization.dtype = dtype;
  return quantization;
}

Face face_of(const Flat& flat, const Port& port, Io io, std::string_view kind, FindScale find) {
  const DType dtype = flat.graph.fact(port.value).dtype;
  const DType wanted = type_of(io);
  if (dtype == wanted || (is_float(dtype) && io == Io::Float)) return {dtype};
  const Scale scale = find(flat, port.value);
  if (!scale && !is_float(dtype)) return {dtype};
  if (!scale) {
    fail(
        "{} '{}' cannot be {}, since the model does not quantize all of it with one scale; keep it "
        "float, or quantize the float model with that type",
        kind, port.name, to_string(wanted));
  }
  const Scale before = is_float(dtype) ? std::nullopt : scale;
  if (io == Io::Float) return {wanted, before};
  if (size_of(wanted) != size_of(scale->dtype)) {
    fail("{} '{}' cannot be {}, since the model has {} there", kind, port.name, to_string(wanted),
         to_string(scale->dtype));
  }
  return {wanted, before, in_type(*scale, wanted)};
}

/// The graph of a new copier, for a caller who adds and maps the inputs.
Graph& without_inputs(GraphCopier& copier) {
  Graph empty;
  empty.metadata = copier.graph().metadata;
  return copier.graph() = std::move(empty);
}

/// Adds `quantize`, unless that would only undo a Dequantize.
ValueId add_quantize(Graph& graph, const Quantization& quantize, ValueId x,
                     const std::string& name) {
  const Node* source = graph.produced_by<op::Dequantize>(x);
  if (source != nullptr && *parameters_of(*source) == quantize) return source->inputs[0];
  return graph.add(op::Quantize{quantize}, {x}, name);
}

/// `value`, which is quantized by `from`, as `to` quantizes it. Neither means floats.
ValueId convert(Graph& graph, ValueId value, const Scale& from, const Scale& to,
                const std::string& name) {
  if (from) value = graph.add(op::Dequantize{*from}, {value}, name + "_dequantized");
  return to ? add_quantize(graph, *to, value, name + "_quantized") : value;
}

enum class Change : uint8_t { FloatPorts, AllPorts };

Graph with_faces(const Graph& graph, Io inputs, Io outputs, Change change) {
  const Flat flat(graph);
  const auto face_for = [&](const Port& port, Io io, std::string_view kind, FindScale find) {
    const DType dtype = flat.graph.fact(port.value).dtype;
    return change == Change::AllPorts || is_float(dtype) ? face_of(flat, port, io, kind, find)
                                                         : Face{dtype};
  };
  GraphCopier copier(graph);
  Graph& result = without_inputs(copier);
  for (const Port& port : graph.inputs()) {
    const Face face =
        face_for(flat.graph.inputs()[result.inputs().size()], inputs, "input", scale_of_input);
    const ValueId input =
        result.add_input(port.name, face.dtype, graph.fact(port.value).shape(), port.dim_names);
    copier.map(port.value, convert(result, input, face.after, face.before, port.name));
  }
  for (const Node& node : graph.nodes()) {
    const auto* quantize = node.as<op::Quantize>();
    if (quantize != nullptr && graph.producer(node.inputs[0]) == nullptr) {
      copier.map(node.output(),
                 add_quantize(result, *quantize, copier.mapped(node.inputs[0]), node.name));
    } else {
      copier.copy(node);
    }
  }
  for (const Port& port : graph.outputs()) {
    const Face face =
        face_for(flat.graph.outputs()[result.outputs().size()], outputs, "output", scale_of_output);
    result.add_output(
        port.name, convert(result, copier.mapped(port.value), face.before, face.after, port.name),
        port.dim_names);
  }
  return std::move(result).pruned();
}

}  // namespace

std::map<std::string, Affine> input_scales(const Graph& graph) {
  if (!any_holds_integers(graph, graph.inputs())) return {};
  const Flat flat(graph);
  return scales_of(flat, flat.graph.inputs(), scale_of_input);
}

std::map<std::string, Affine> output_scales(const Graph& graph) {
  if (!any_holds_integers(graph, graph.outputs())) return {};
  const Flat flat(graph);
  return scales_of(flat, flat.graph.outputs(), scale_of_output);
}

Graph with_float_io(const Graph& graph) { return with_io(graph, Io::Float, Io::Float); }

Graph with_io(const Graph& graph, Io inputs, Io outputs) {
  return with_faces(graph, inputs, outputs, Change::AllPorts);
}

Graph with_integer_io(const Graph& graph, Io inputs, Io outputs) {
  return with_faces(graph, inputs, outputs, Change::FloatPorts);
}

Graph with_ports(const Graph& graph, std::span<const TensorInfo> inputs,
                 std::span<const Port> outputs) {
  GraphCopier copier(graph);
  Graph& result = without_inputs(copier);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs()[i];
    copier.map(port.value,
               result.add_input(port.name, inputs[i].dtype, inputs[i].shape, port.dim_names));
  }
  for (const Node& node : graph.nodes()) copier.copy(node);
  for (const Port& port : outputs)
    result.add_output(port.name, copier.mapped(port.value), port.dim_names);
  return std::move(result).pruned();
}

DType type_of(Io io) {
  constexpr std::array kTypes = {DType::Float32, DType::Int8, DType::UInt8, DType::Int16};
  return kTypes.at(static_cast<size_t>(io));
}

}  // namespace octavo::quantizer
