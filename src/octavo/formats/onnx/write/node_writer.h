#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/formats/onnx/format.h"
#include "octavo/formats/onnx/write/model.h"

namespace octavo::onnx {

using Slots = std::vector<Slot>;
using AttributeList = std::vector<Model::Attribute>;

/// Turns a graph into ONNX nodes for one opset. The `write_op` functions below see it as standing
/// at one canonical node.
class NodeWriter {
 public:
  NodeWriter(const Graph& graph, int opset, bool half_weights);

  /// Call once. The model is valid only if `needed_opset()` is then no higher than its opset.
  Model write_graph();
  int needed_opset() const { return needed_opset_; }
  /// The first node that needs it.
  const std::string& neediest_node() const { return neediest_node_; }

  int opset() const { return model_.opset; }
  /// Notes that what is being written exists only from `opset` on.
  void need(int opset, bool condition = true);

  int input_count() const { return static_cast<int>(node_->inputs.size()); }
  const Fact& fact(int input) const { return level_.graph->fact(node_->inputs[input]); }
  const Fact& result() const { return level_.graph->fact(node_->output()); }
  Slot input(int index) { return slot_of(node_->inputs[index]); }
  Slots inputs();
  /// An input with its last two axes swapped. Weights, quantized or not, are stored that way.
  Slot transposed_input(int index);

  /// A small constant. Equal ones are stored once.
  Slot constant(const Tensor& tensor, std::string_view role = "constant");
  Slot ints(const Shape& values) { return constant(Tensor::vector(values)); }
  /// A scalar of the first input's type.
  Slot scalar(double value);

  Slot add(std::string_view op, Slots inputs, AttributeList attributes = {});
  /// Gives the node that was added last one more output.
  Slot add_output();
  bool has_written(std::string_view op) const;

  /// A tensor that no node makes, for a body to take.
  Slot add_slot(std::string name);
  /// Writes what `results` need of a graph whose inputs are `inputs`. Those are tensors of the
  /// graph around it, or among the `ports` that the body takes.
  Model::BodyId add_body(const Graph& graph, const Slots& inputs,
                         std::vector<Model::Body::Port> ports, const std::vector<ValueId>& results);

 private:
  /// The graph that is being written: the model's own, or a body.
  struct Level {
    const Graph* graph = nullptr;
    int number = 0;
    std::vector<Model::Node> nodes;
    std::map<std::pair<ValueId, bool>, Slot> slots;  ///< By value, and whether it is transposed.
    std::set<Slot> spare;  ///< What its nodes make, and no output has taken.
  };

  Slot add_initializer(ValueId value, bool transposed);
  Slot slot_of(ValueId value);
  void write_node(const Node& node);
  void write_nodes(const std::vector<ValueId>& results);
  /// A tensor that holds the value, and can be an output.
  Slot result_slot(ValueId value);
  void write_output(const Port& port);
  void make_names_unique();

  Level level_;
  int levels_ = 1;
  bool half_weights_;
  Model model_;
  const Node* node_ = nullptr;
  std::string scope_;
  int needed_opset_ = kOldestOpset;
  std::string neediest_node_;
  /// By elements, type, shape and whether they are transposed: the level that stored them.
  std::map<std::tuple<const std::byte*, DType, Shape, bool>, std::pair<int, Slot>> weights_;
  std::map<std::tuple<DType, Shape, std::vector<std::byte>>, Slot> constants_;
  std::map<Slot, std::string> port_names_;
};

inline Model::Attribute flag(std::string_view name, bool value) { return {name, int64_t{value}}; }
inline Model::Attribute axis_attribute(int axis) { return {"axis", int64_t{axis}}; }
template <class Enum>
Model::Attribute word(std::string_view name, Words words, Enum member) {
  return {name, words[static_cast<size_t>(member)]};
}

// Pieces that several families use.

Slot transpose(NodeWriter& out, Slot x, const std::vector<int>& permutation);
Slot convert(NodeWriter& out, Slot x, DType from, DType to);
/// An op whose axes are an attribute before `input_opset`, and an input from then on.
Slot with_axes(NodeWriter& out, std::string_view op, Slot x, const std::vector<int>& axes,
               int input_opset, AttributeList attributes = {});
/// QuantizeLinear or DequantizeLinear.
Slot linear_quantization(NodeWriter& out, std::string_view op, Slot x,
                         const Quantization& parameters);

// Each adds the ONNX nodes for one canonical op, and gives its first output. Any others are further
// outputs of the same node.
Slot write_op(const op::Unary& op, NodeWriter& out);
Slot write_op(const op::Binary& op, NodeWriter& out);
Slot write_op(const op::Select& op, NodeWriter& out);
Slot write_op(const op::Cast& op, NodeWriter& out);
Slot write_op(const op::Quantize& op, NodeWriter& out);
Slot write_op(const op::Dequantize& op, NodeWriter& out);
Slot write_op(const op::Conv& op, NodeWriter& out);
Slot write_op(const op::ConvTranspose& op, NodeWriter& out);
Slot write_op(const op::Pool& op, NodeWriter& out);
Slot write_op(const op::GroupNorm& op, NodeWriter& out);
Slot write_op(const op::LocalResponseNorm& op, NodeWriter& out);
Slot write_op(const op::DepthToSpace& op, NodeWriter& out);
Slot write_op(const op::SpaceToDepth& op, NodeWriter& out);
Slot write_op(const op::Resize& op, NodeWriter& out);
Slot write_op(const op::GridSample& op, NodeWriter& out);
Slot write_op(const op::MatMul& op, NodeWriter& out);
Slot write_op(const op::Reduce& op, NodeWriter& out);
Slot write_op(const op::ArgReduce& op, NodeWriter& out);
Slot write_op(const op::CumSum& op, NodeWriter& out);
Slot write_op(const op::Softmax& op, NodeWriter& out);
Slot write_op(const op::LayerNorm& op, NodeWriter& out);
Slot write_op(const op::Reshape& op, NodeWriter& out);
Slot write_op(const op::Squeeze& op, NodeWriter& out);
Slot write_op(const op::Unsqueeze& op, NodeWriter& out);
Slot write_op(const op::Transpose& op, NodeWriter& out);
Slot write_op(const op::Concat& op, NodeWriter& out);
Slot write_op(const op::Slice& op, NodeWriter& out);
Slot write_op(const op::Pad& op, NodeWriter& out);
Slot write_op(const op::Expand& op, NodeWriter& out);
Slot write_op(const op::Tile& op, NodeWriter& out);
Slot write_op(const op::ShapeOf& op, NodeWriter& out);
Slot write_op(const op::Range& op, NodeWriter& out);
Slot write_op(const op::Gather& op, NodeWriter& out);
Slot write_op(const op::GatherElements& op, NodeWriter& out);
Slot write_op(const op::GatherNd& op, NodeWriter& out);
Slot write_op(const op::ScatterElements& op, NodeWriter& out);
Slot write_op(const op::ScatterNd& op, NodeWriter& out);
Slot write_op(const op::TopK& op, NodeWriter& out);
Slot write_op(const op::NonZero& op, NodeWriter& out);
Slot write_op(const op::NonMaxSuppression& op, NodeWriter& out);
Slot write_op(const op::RoiAlign& op, NodeWriter& out);
Slot write_op(const op::If& op, NodeWriter& out);
/// The loop must join one row of each iteration. See `with_scan_outputs`.
Slot write_op(const op::Loop& op, NodeWriter& out);

}  // namespace octavo::onnx
