#include "octavo/formats/tensorflow/declarations.h"

#include <algorithm>
#include <set>

#include "octavo/formats/tensorflow/tensors.h"

namespace octavo::tensorflow {
namespace {

constexpr int64_t kFloatCode = 1;

int64_t first_type(const NodeDef& node, std::initializer_list<std::string_view> attributes) {
  for (const std::string_view attribute : attributes) {
    if (const auto type = node.find(attribute, AttributeKind::Type)) return type->integer();
  }
  return 0;
}

bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, op) != ops.end();
}

std::optional<Shape> weights_shape(const FlatGraph& graph, const Step& layer) {
  if (layer.inputs.size() != 2) return std::nullopt;
  return declared_shape(graph, graph.origin(layer.inputs[1]));
}

/// The shape that a layer needs of its first input, if its weights say.
std::optional<Shape> needed_by(const FlatGraph& graph, const Step& layer) {
  const NodeDef& node = *layer.node;
  if (!is_one_of(node.op, {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul"})) return {};
  const std::optional<Shape> weights = weights_shape(graph, layer);
  if (!weights || weights->size() < 2) return {};
  const auto is_set = [&](std::string_view name) {
    const std::optional<Fields> flag = node.find(name, AttributeKind::Flag);
    return flag && flag->integer() != 0;
  };
  if (is_set("transpose_a")) return {};
  const std::optional<Fields> format = node.find("data_format", AttributeKind::Text);
  Shape shape(weights->size(), kOpen);
  shape[format && format->bytes().starts_with("NC") ? 1 : shape.size() - 1] =
      (*weights)[shape.size() - (is_set("transpose_b") ? 1 : 2)];
  return shape;
}

/// Whether the result has the rank and the channels of the first input.
bool keeps_channels(const FlatGraph& graph, const Step& step) {
  const std::string_view op = step.node->op;
  if (is_one_of(op, {"Add", "AddV2", "Sub", "Mul", "RealDiv", "BiasAdd"})) {
    const std::optional<Shape> operand = weights_shape(graph, step);
    return operand && operand->size() <= 1;
  }
  return is_one_of(op, {"Cast", "ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor",
                        "MaxPool", "AvgPool", "MirrorPad", "Pad", "Relu"});
}

}  // namespace

int64_t declared_type(const NodeDef& node) {
  if (is_one_of(node.op, {"ResizeBilinear", "ResizeBicubic", "ResizeArea", "CropAndResize"})) {
    return kFloatCode;
  }
  return first_type(node, {"DstT", "out_type", "output_type", "Tout", "dtype", "T", "Tparams"});
}

std::optional<Shape> declared_shape(const FlatGraph& graph, Edge edge) {
  const Step& step = graph[edge.step];
  const NodeDef& node = *step.node;
  if (step.role == Role::Constant) {
    return shape_of_tensor(node.get("value", AttributeKind::Constant).bytes());
  }
  if (const std::optional<Fields> attribute = node.find("shape", AttributeKind::Sizes)) {
    if (std::optional<Shape> shape = parse_shape(attribute->bytes())) return shape;
  }
  // The steps that a call was lowered to do not have its outputs.
  if (role_of_op(node.op) == Role::Call) return std::nullopt;
  const std::string_view listed = node.has("output_shapes") ? "output_shapes" : "_output_shapes";
  if (!node.has(listed)) return std::nullopt;
  const std::vector<Fields> shapes = node.list(listed, AttributeKind::Sizes);
  if (static_cast<size_t>(edge.output) >= shapes.size()) return std::nullopt;
  return parse_shape(shapes[edge.output].bytes());
}

Implied implied_by_readers(const FlatGraph& graph, Edge edge) {
  std::multimap<Edge, StepId> readers;
  for (StepId id = 0; id < graph.size(); ++id) {
    const Step& step = graph[id];
    if (step.reached && !step.inputs.empty()) readers.emplace(step.inputs.front(), id);
  }
  Implied implied;
  Edges alike = {edge};
  std::set<StepId> seen;
  for (size_t next = 0; next < alike.size() && !implied.shape; ++next) {
    for (auto [entry, end] = readers.equal_range(alike[next]); entry != end; ++entry) {
      const Step& reader = graph[entry->second];
      if (!seen.insert(entry->second).second) continue;
      if (next == 0 && implied.type_code == 0) {
        implied.type_code = first_type(*reader.node, {"SrcT", "Tparams", "T"});
      }
      if (!implied.shape) implied.shape = needed_by(graph, reader);
      if (reader.role == Role::Switch) alike.push_back({entry->second, 1});
      if (reader.role == Role::Switch || reader.role == Role::Forward ||
          keeps_channels(graph, reader)) {
        alike.push_back({entry->second, 0});
      }
    }
  }
  return implied;
}

}  // namespace octavo::tensorflow
