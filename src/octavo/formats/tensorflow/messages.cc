#include "octavo/formats/tensorflow/messages.h"

#include <algorithm>

#include "octavo/base/error.h"

namespace octavo::tensorflow {
namespace {

/// Nodes, functions, arguments and references to functions all keep it in their first field.
std::string_view name_of(std::string_view message) { return bytes_field(message, 1); }

NodeDef parse_node(std::string_view message) {
  enum : uint8_t { kName = 1, kOp = 2, kInput = 3, kAttribute = 5 };
  NodeDef node;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kName: node.name = fields.bytes(); break;
      case kOp: node.op = fields.bytes(); break;
      case kInput: node.inputs.push_back(fields.bytes()); break;
      case kAttribute: node.attributes.push_back(fields.entry()); break;
      default: break;
    }
  }
  if (node.name.empty() || node.op.empty()) fail("a node has no name or no op");
  // Maps are written in any order.
  std::ranges::sort(node.attributes);
  return node;
}

constexpr uint32_t kFunctionSignature = 1;

void add_functions(std::string_view library, GraphDef& graph) {
  constexpr uint32_t kFunction = 1;
  for (const std::string_view function : bytes_fields(library, kFunction)) {
    graph.functions[name_of(bytes_field(function, kFunctionSignature))] = function;
  }
}

SignatureDef::Port parse_port(const Fields& entry) {
  enum : uint8_t { kType = 2, kShape = 3 };
  const auto [key, info] = entry.entry();
  const Names shape = bytes_fields(info, kShape);
  return {key, name_of(info), integer_field(info, kType),
          shape.empty() ? std::nullopt : parse_shape(shape.back())};
}

SignatureDef parse_signature(std::string_view message) {
  enum : uint8_t { kInput = 1, kOutput = 2 };
  SignatureDef signature;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == kInput) signature.inputs.push_back(parse_port(fields));
    if (fields.number() == kOutput) signature.outputs.push_back(parse_port(fields));
  }
  return signature;
}

/// Two entries among the signatures only point at nodes that are not for callers.
void add_signature(const Fields& entry, MetaGraph& graph) {
  const auto [key, message] = entry.entry();
  SignatureDef signature = parse_signature(message);
  if (key == "__saved_model_init_op") {
    for (const SignatureDef::Port& port : signature.outputs) {
      graph.initializers.push_back(port.tensor);
    }
  } else if (key != "__saved_model_train_op") {
    graph.signatures[key] = std::move(signature);
  }
}

void add_collection(const Fields& entry, MetaGraph& graph) {
  enum : uint8_t { kNodeList = 1, kValue = 1 };
  const auto [key, message] = entry.entry();
  if (key != "saved_model_main_op" && key != "legacy_init_op") return;
  for (const std::string_view node : bytes_fields(bytes_field(message, kNodeList), kValue)) {
    graph.initializers.push_back(node);
  }
}

MetaGraph parse_meta_graph(std::string_view message) {
  enum : uint8_t { kInfo = 1, kGraph = 2, kSaver = 3, kCollection = 4, kSignature = 5 };
  enum : uint8_t { kRestoreNode = 3, kTags = 4 };
  MetaGraph graph;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kInfo: graph.tags = bytes_fields(fields.bytes(), kTags); break;
      case kGraph: graph.graph_def = fields.bytes(); break;
      case kSaver: graph.restore_node = bytes_field(fields.bytes(), kRestoreNode); break;
      case kCollection: add_collection(fields, graph); break;
      case kSignature: add_signature(fields, graph); break;
      default: break;
    }
  }
  return graph;
}

}  // namespace

bool NodeDef::has(std::string_view attribute) const {
  return std::ranges::any_of(attributes,
                             [&](const auto& entry) { return entry.first == attribute; });
}

std::optional<Fields> NodeDef::find(std::string_view attribute, AttributeKind kind) const {
  for (const auto& [key, value] : attributes) {
    if (key != attribute) continue;
    for (Fields fields(value); fields.next();) {
      if (fields.number() == static_cast<uint32_t>(kind)) return fields;
    }
  }
  return std::nullopt;
}

Fields NodeDef::get(std::string_view attribute, AttributeKind kind) const {
  if (const std::optional<Fields> value = find(attribute, kind)) return *value;
  fail("the attribute '{}' {}", attribute, has(attribute) ? "has the wrong type" : "is missing");
}

std::vector<Fields> NodeDef::list(std::string_view attribute, AttributeKind kind) const {
  constexpr uint32_t kFunctionInList = 9;
  const auto number =
      kind == AttributeKind::Function ? kFunctionInList : static_cast<uint32_t>(kind);
  std::vector<Fields> entries;
  for (Fields fields(get(attribute, AttributeKind::List).bytes()); fields.next();) {
    if (fields.number() != number) fail("the attribute '{}' has the wrong type", attribute);
    entries.push_back(fields);
  }
  return entries;
}

std::string_view NodeDef::function(std::string_view attribute) const {
  return name_of(get(attribute, AttributeKind::Function).bytes());
}

Names NodeDef::functions(std::string_view attribute) const {
  Names names;
  for (const Fields& entry : list(attribute, AttributeKind::Function)) {
    names.push_back(name_of(entry.bytes()));
  }
  return names;
}

std::optional<Shape> parse_shape(std::string_view message) {
  enum : uint8_t { kSize = 1, kDim = 2, kUnknownRank = 3 };
  if (integer_field(message, kUnknownRank) != 0) return std::nullopt;
  Shape shape;
  for (const std::string_view dim : bytes_fields(message, kDim)) {
    shape.push_back(std::max(integer_field(dim, kSize), kOpen));
  }
  return shape;
}

FunctionDef parse_function(std::string_view message) {
  enum : uint8_t { kNode = 3, kResult = 4, kEffect = 6 };
  enum : uint8_t { kInputArgument = 2, kOutputArgument = 3 };
  FunctionDef function;
  std::map<std::string_view, std::string_view> results;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kNode: function.nodes.push_back(parse_node(fields.bytes())); break;
      case kResult: results.insert(fields.entry()); break;
      case kEffect: function.effects.push_back(fields.entry().second); break;
      default: break;
    }
  }
  std::ranges::sort(function.effects);
  const std::string_view signature = bytes_field(message, kFunctionSignature);
  for (const std::string_view argument : bytes_fields(signature, kInputArgument)) {
    function.arguments.push_back(name_of(argument));
  }
  for (const std::string_view result : bytes_fields(signature, kOutputArgument)) {
    function.result_names.push_back(name_of(result));
    function.results.push_back(results[name_of(result)]);
  }
  return function;
}

GraphDef parse_graph(std::string_view message) {
  enum : uint8_t { kNode = 1, kLibrary = 2, kVersions = 4 };
  constexpr uint32_t kProducer = 1;
  GraphDef graph;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kNode: graph.nodes.push_back(parse_node(fields.bytes())); break;
      case kLibrary: add_functions(fields.bytes(), graph); break;
      case kVersions: graph.producer = integer_field(fields.bytes(), kProducer); break;
      default: break;
    }
  }
  if (graph.nodes.empty()) fail("it has no nodes");
  return graph;
}

std::vector<MetaGraph> parse_saved_model(std::string_view message) {
  constexpr uint32_t kMetaGraph = 2;
  std::vector<MetaGraph> graphs;
  for (const std::string_view graph : bytes_fields(message, kMetaGraph)) {
    graphs.push_back(parse_meta_graph(graph));
  }
  if (graphs.empty()) fail("it has no graph");
  return graphs;
}

}  // namespace octavo::tensorflow
