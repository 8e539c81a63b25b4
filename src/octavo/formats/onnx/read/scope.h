// What the names in a file stand for while it is read.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "octavo/formats/onnx/read/control/lists.h"
#include "octavo/formats/onnx/read/node_reader.h"

namespace octavo::onnx {

/// What a name in the file stands for: a tensor, a sequence, or an optional value that is absent.
/// One that is present is just its contents.
struct Binding {
  /// How far its type and shape can be trusted, from best to worst.
  enum class Trust : uint8_t {
    Inferred,
    Declared,  ///< They rest on what the file says about the outputs of an Opaque node.
    Unknown,
  };

  ValueId value = 0;
  DType file_type = DType::Float32;  ///< A 16-bit float where the value has been widened.
  Trust trust = Trust::Inferred;
  std::optional<List> list;
  bool is_absent = false;

  bool is_tensor() const { return !list && !is_absent; }
  /// "a tensor" and so on, for messages.
  std::string_view kind() const;
  /// The values of the graph that it consists of.
  std::span<ValueId> parts();
};

using Bindings = std::map<std::string_view, Binding>;
using Results = std::vector<Binding>;

std::vector<ValueId> parts_of(Results results);
/// `results`, made of the first of `parts` instead of their own.
Results with_parts(Results results, std::span<const ValueId> parts);
bool all_inferred(const Results& results);
/// A binding of the outer graph, as seen from inside a body.
Binding captured(BodyBuilder& body, Binding binding);

/// What all graphs of one file share.
struct Source {
  const ModelMessage& model;
  const std::filesystem::path& path;
  std::map<std::string, std::string>* tensor_names = nullptr;  ///< As in ReadOptions.
  int64_t inlined_nodes = 0;
  int64_t nodes_in_bodies = 0;  ///< Counted each time that they are read.
};

/// The model's graph or one call of a function: what it shares with the graphs inside it.
struct Frame {
  Source& source;
  int opset = 0;
  std::string prefix;  ///< Goes before the names of its nodes and values.
  Attributes arguments;
  std::set<std::string_view> omitted_inputs;
};

/// The names that one graph can see, and where its nodes go.
struct Scope {
  const Frame& frame;
  Builder& builder;
  Bindings bindings;
  Scope* outer = nullptr;
  BodyBuilder* body = nullptr;  ///< `builder`, unless that is also the outer scope's.
  bool is_in_body = false;
  int depth = 0;
  /// How many Ifs around it have taken the rest of their graph into their branches.
  int forks = 0;
  const GraphMessage* graph = nullptr;  ///< Null if it only carries on the outer scope's.
  std::map<std::string_view, const Declaration*> declarations;
  std::map<ValueId, bool> conditions;  ///< Those whose value is known here.

  /// For a graph whose nodes go beside this one's.
  Scope inlined();
  /// For a graph whose nodes go into a body.
  Scope inside(BodyBuilder& new_body);

  /// Initializers are decoded, and outer values captured, when they are first used.
  Binding look_up(std::string_view name);
  bool is_omitted(std::string_view name) const {
    return name.empty() || frame.omitted_inputs.contains(name);
  }
  std::string full_name(std::string_view name) const { return frame.prefix + std::string(name); }
};

}  // namespace octavo::onnx
