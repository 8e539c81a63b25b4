// The parts of TensorFlow's protobuf messages that Octavo reads. They point into the file's bytes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "octavo/formats/common/wire.h"
#include "octavo/tensor.h"

namespace octavo::tensorflow {

using Names = std::vector<std::string_view>;

/// The field of AttrValue that holds each kind of value. Its lists use the same numbers.
enum class AttributeKind : uint8_t {
  List = 1,
  Text = 2,
  Integer = 3,
  Real = 4,
  Flag = 5,
  Type = 6,
  Sizes = 7,
  Constant = 8,
  Function = 10,
};

struct NodeDef {
  std::string_view name;
  std::string_view op;
  Names inputs;  ///< Control inputs start with '^'.
  /// Each is a name and an AttrValue.
  std::vector<std::pair<std::string_view, std::string_view>> attributes;

  bool has(std::string_view attribute) const;
  /// The field that holds the attribute's value, if the node has it and it is of this kind.
  std::optional<Fields> find(std::string_view attribute, AttributeKind kind) const;
  /// The same, but throws InputError if there is none.
  Fields get(std::string_view attribute, AttributeKind kind) const;
  /// The entries of a list. Those that hold numbers may each hold several.
  std::vector<Fields> list(std::string_view attribute, AttributeKind kind) const;

  /// The name of the function in an attribute, or those in a list.
  std::string_view function(std::string_view attribute) const;
  Names functions(std::string_view attribute) const;
};

struct FunctionDef {
  Names arguments;
  Names result_names;
  Names results;  ///< The tensor that each of `result_names` stands for.
  Names effects;  ///< The nodes that run even if no result needs them.
  std::vector<NodeDef> nodes;
};

struct GraphDef {
  std::vector<NodeDef> nodes;
  /// By name. Most are never called, so they stay unparsed.
  std::map<std::string_view, std::string_view> functions;
  int64_t producer = 0;  ///< The version of the format that wrote it.
};

struct SignatureDef {
  struct Port {
    std::string_view key;
    std::string_view tensor;  ///< Empty for a sparse or ragged one.
    int64_t type_code = 0;
    std::optional<Shape> shape;
  };
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

struct MetaGraph {
  Names tags;
  std::string_view graph_def;
  std::map<std::string_view, SignatureDef> signatures;
  std::string_view restore_node;
  Names initializers;  ///< The nodes that a server runs once, after restoring.
};

/// Null if the rank is unknown.
std::optional<Shape> parse_shape(std::string_view message);
FunctionDef parse_function(std::string_view message);
GraphDef parse_graph(std::string_view message);
std::vector<MetaGraph> parse_saved_model(std::string_view message);

}  // namespace octavo::tensorflow
