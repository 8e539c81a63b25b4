#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/base/integer.h"
#include "octavo/formats/onnx/format.h"
#include "octavo/formats/onnx/write/model.h"
#include "octavo/passes/axes.h"
#include "octavo/reference/strided.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

using Message = protozero::pbf_writer;

/// Smaller tensors stay in the model, since shape inference reads them.
constexpr size_t kSmallestExternal = 1024;
/// Lets other programs map each external tensor.
constexpr int64_t kExternalAlignment = 4096;

int ir_version(int opset) {
  // The first opset of each version from 5 on. Before version 4, weights had to be inputs.
  constexpr std::array kFirstOpsets = {10, 11, 12, 15, 19, 21, 23, 24, 25, 28};
  return 4 + static_cast<int>(std::ranges::upper_bound(kFirstOpsets, opset) - kFirstOpsets.begin());
}

/// The start of a field whose `size` bytes are written separately.
std::string field_header(uint32_t number, uint64_t size) {
  std::string bytes;
  const auto wire_type = static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited);
  protozero::add_varint_to_buffer(&bytes, (number << 3) | wire_type);
  protozero::add_varint_to_buffer(&bytes, size);
  return bytes;
}

void add_text(Message& message, uint32_t number, std::string_view text) {
  message.add_string(number, text.data(), text.size());
}

void add_entry(Message& parent, uint32_t number, std::string_view key, std::string_view value) {
  Message entry(parent, number);
  add_text(entry, field::entry::kKey, key);
  add_text(entry, field::entry::kValue, value);
}

std::string encode_body(const Model& model, Model::BodyId id);

void add_attribute(Message& node, const Model::Attribute& attribute, const Model& model) {
  namespace f = field::attribute;
  Message message(node, field::node::kAttribute);
  add_text(message, f::kName, attribute.name);
  AttributeType type = AttributeType::Ints;
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    type = AttributeType::Int;
    message.add_int64(f::kInt, *integer);
  } else if (const auto* real = std::get_if<float>(&attribute.value)) {
    type = AttributeType::Float;
    message.add_float(f::kFloat, *real);
  } else if (const auto* text = std::get_if<std::string_view>(&attribute.value)) {
    type = AttributeType::String;
    add_text(message, f::kString, *text);
  } else if (const auto* body = std::get_if<Model::BodyId>(&attribute.value)) {
    type = AttributeType::Graph;
    message.add_message(f::kGraph, encode_body(model, *body));
  } else {
    for (const int64_t item : std::get<Shape>(attribute.value)) message.add_int64(f::kInts, item);
  }
  message.add_enum(f::kType, static_cast<int>(type));
}

void add_node(Message& graph, const Model::Node& node, const Model& model) {
  namespace f = field::node;
  const std::vector<std::string>& names = model.tensor_names;
  Message message(graph, field::graph::kNode);
  for (const Slot slot : node.inputs)
    message.add_string(f::kInput, slot == kOmitted ? "" : names[slot]);
  for (const Slot slot : node.outputs) message.add_string(f::kOutput, names[slot]);
  message.add_string(f::kName, node.name);
  add_text(message, f::kOp, node.op);
  for (const Model::Attribute& attribute : node.attributes)
    add_attribute(message, attribute, model);
}

void add_port(Message& graph, uint32_t number, const Model::Port& port) {
  namespace f = field::value_info;
  // A nested writer drops an empty message, but a scalar's shape and an unnamed size are just that.
  std::string shape;
  for (size_t axis = 0; axis < port.info.shape.size(); ++axis) {
    std::string dim;
    if (port.info.shape[axis] != kOpen) {
      Message(dim).add_int64(f::kDimValue, port.info.shape[axis]);
    } else if (!port.dim_names[axis].empty()) {
      Message(dim).add_string(f::kDimName, port.dim_names[axis]);
    }
    Message(shape).add_message(f::kDim, dim);
  }
  Message message(graph, number);
  message.add_string(f::kName, port.info.name);
  Message type(message, f::kType);
  Message tensor(type, f::kTensorType);
  tensor.add_int32(f::kElementType, type_code(port.info.dtype));
  tensor.add_message(f::kShape, shape);
}

std::string encode_body(const Model& model, Model::BodyId id) {
  namespace f = field::graph;
  const auto index = static_cast<size_t>(id);
  const Model::Body& body = model.bodies[index];
  std::string bytes;
  Message graph(bytes);
  const auto add_ports = [&](uint32_t number, const std::vector<Model::Body::Port>& ports) {
    for (const auto& [slot, dtype, shape] : ports) {
      add_port(graph, number,
               {{model.tensor_names[slot], dtype, shape}, std::vector<std::string>(shape.size())});
    }
  };
  for (const Model::Node& node : body.nodes) add_node(graph, node, model);
  graph.add_string(f::kName, fmt::format("body{}", index));
  add_ports(f::kInput, body.inputs);
  add_ports(f::kOutput, body.outputs);
  return bytes;
}

/// All of the graph but its initializers.
std::string encode_graph(const Model& model) {
  namespace f = field::graph;
  std::string bytes;
  Message graph(bytes);
  for (const Model::Node& node : model.nodes) add_node(graph, node, model);
  graph.add_string(f::kName, "main");
  for (const Model::Port& port : model.inputs) add_port(graph, f::kInput, port);
  for (const Model::Port& port : model.outputs) add_port(graph, f::kOutput, port);
  return bytes;
}

/// All of the model but its graph. With the graph last, a file that is cut anywhere does not parse.
std::string encode_preamble(const Model& model) {
  namespace f = field::model;
  std::string bytes;
  Message message(bytes);
  message.add_int64(f::kIrVersion, ir_version(model.opset));
  message.add_string(f::kProducer, "octavo");
  for (const auto& [key, value] : model.metadata) add_entry(message, f::kMetadata, key, value);
  Message opset(message, f::kOpset);
  opset.add_string(field::opset::kDomain, "");
  opset.add_int64(field::opset::kVersion, model.opset);
  opset.commit();
  return bytes;
}

/// An initializer's field up to its elements, and where those go.
struct Placement {
  std::string header;
  std::optional<uint64_t> external_offset;
};

struct FileLayout {
  std::string head;  ///< Everything before the initializers.
  std::vector<Placement> placements;
  uint64_t size = 0;
};

Placement place(const Model::Initializer& initializer, const std::string& name,
                std::string_view data_file, std::optional<uint64_t> offset) {
  namespace f = field::tensor;
  const Tensor& tensor = initializer.tensor;
  Shape shape = tensor.shape();
  if (initializer.transposed) std::reverse(shape.end() - 2, shape.end());
  std::string bytes;
  Message message(bytes);
  for (const int64_t size : shape) message.add_int64(f::kDims, size);
  message.add_int32(f::kType, type_code(tensor.dtype()));
  message.add_string(f::kName, name);
  if (offset) {
    add_entry(message, f::kExternal, "location", data_file);
    add_entry(message, f::kExternal, "offset", std::to_string(*offset));
    add_entry(message, f::kExternal, "length", std::to_string(tensor.byte_size()));
    message.add_enum(f::kLocation, kExternalLocation);
  } else {
    bytes += field_header(f::kRaw, tensor.byte_size());
  }
  const uint64_t size = bytes.size() + (offset ? 0 : tensor.byte_size());
  return {field_header(field::graph::kInitializer, size) + bytes, offset};
}

/// Without a `data_file`, everything is in the model.
FileLayout lay_out(const Model& model, std::string_view data_file) {
  FileLayout layout;
  int64_t next_offset = 0;
  for (const Model::Initializer& initializer : model.initializers) {
    const size_t size = initializer.tensor.byte_size();
    std::optional<uint64_t> offset;
    if (!data_file.empty() && size >= kSmallestExternal) {
      offset = next_offset;
      next_offset += round_up(static_cast<int64_t>(size), kExternalAlignment);
    }
    layout.placements.push_back(
        place(initializer, model.tensor_names[initializer.slot], data_file, offset));
    layout.size += layout.placements.back().header.size() + (offset ? 0 : size);
  }
  const std::string graph = encode_graph(model);
  layout.head = encode_preamble(model) +
                field_header(field::model::kGraph, graph.size() + layout.size) + graph;
  layout.size += layout.head.size();
  return layout;
}

std::string data_file_name(const Model& model, const std::filesystem::path& path) {
  const std::hash<std::string_view> hash;
  std::string contents;
  for (const Model::Initializer& initializer : model.initializers) {
    contents += fmt::format("{}{}{};", hash(bytes_of(initializer.tensor)),
                            to_string(initializer.tensor.shape()), initializer.transposed);
  }
  return fmt::format("{}.{:016x}.data", path.filename().string(), hash(contents));
}

Tensor as_stored(const Model::Initializer& initializer) {
  if (!initializer.transposed) return initializer.tensor;
  return reference::transposed(initializer.tensor, last_axes_swapped(initializer.tensor.rank()));
}

}  // namespace

std::vector<int> last_axes_swapped(int rank) {
  std::vector<int> permutation = identity_permutation(rank);
  std::reverse(permutation.end() - 2, permutation.end());
  return permutation;
}

void store(const Model& model, const std::filesystem::path& path, uint64_t limit) {
  OutputFile file(path);
  std::optional<OutputFile> data;
  FileLayout layout = lay_out(model, "");
  if (layout.size > limit) {
    const std::string name = data_file_name(model, path);
    data.emplace(path.parent_path() / name);
    layout = lay_out(model, name);
  }
  if (layout.size > kProtobufLimit) unsupported("even without its weights, the model is over 2 GB");
  file.write(layout.head);
  for (size_t i = 0; i < layout.placements.size(); ++i) {
    const Placement& placement = layout.placements[i];
    file.write(placement.header);
    if (data && placement.external_offset) {
      data->write(std::string(*placement.external_offset - data->size(), '\0'));
      data->write(bytes_of(as_stored(model.initializers[i])));
    } else {
      file.write(bytes_of(as_stored(model.initializers[i])));
    }
  }
  if (data) data->commit();
  file.commit();
}

std::string encode(const Model& model) {
  FileLayout layout = lay_out(model, "");
  if (layout.size > kProtobufLimit) {
    unsupported("the model takes {} bytes, and one in memory must be under 2 GB", layout.size);
  }
  std::string bytes = std::move(layout.head);
  bytes.reserve(layout.size);
  for (size_t i = 0; i < layout.placements.size(); ++i) {
    bytes += layout.placements[i].header;
    bytes += bytes_of(as_stored(model.initializers[i]));
  }
  return bytes;
}

}  // namespace octavo::onnx
