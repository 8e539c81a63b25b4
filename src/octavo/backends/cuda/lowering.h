// Choosing a step on the GPU for each node. The graph and the way of matching are those of
// backends/cpu/lowering.h, and a node that no matcher takes runs on the CPU.
//
// One thing is new: Cast to and from float16 is fused as Quantize and Dequantize are.
#pragma once

#include <optional>
#include <vector>

#include "octavo/backends/cpu/layer_group.h"
#include "octavo/device/module.h"
#include "octavo/kernels/cuda/format.h"
#include "octavo/runtime/gpu_constant.h"

namespace octavo::cuda {

inline constexpr Format kHalf = {Format::Type::Float16};

/// Quantized uint8, or float32 without a quantization.
Format format_of(const std::optional<Affine>& quantization);

/// The float16 value that a Cast to float32 reads, if `value` is such a Cast's.
std::optional<ValueId> half_behind(const Graph& graph, ValueId value);

/// Whether the node is a float32 ConvTranspose, MatMul, or Conv that is not depthwise.
bool is_dense_layer(const Graph& graph, const Node& node);

/// A float32 operand as a kernel reads it.
struct Source {
  ValueId value = 0;
  Format format;
};

/// A node's float32 result as a kernel writes it.
struct Sink {
  const Node* node = nullptr;
  Format format;
};

/// The CPU's group, whose activation `activate` can compute, with its two ends in any Format.
struct LayerGroup {
  cpu::LayerGroup shared;
  std::optional<Source> residual;
  Format output;
};

class Lowering {
 public:
  explicit Lowering(const Graph& graph);

  const cpu::Lowering& shared() const { return shared_; }
  const Graph& graph() const { return shared_.graph(); }

  /// Looks through a per-tensor uint8 Dequantize, or a Cast from float16.
  Source source(ValueId value) const;
  /// Looks through `root` to its fusable producer if it is a per-tensor uint8 Quantize, or a Cast
  /// from float32 to float16.
  Sink sink(const Node& root) const;

  /// The group that ends at `root`, if there is one.
  std::optional<LayerGroup> match_layer(const Node& root) const;
  /// Whether a layer's step would take in the value's producer. Other matchers leave it be.
  bool ends_layer(ValueId value) const;

  /// How many Conv and MatMul nodes come before this one in the graph.
  int layers_before(const Node& layer) const {
    return layers_before_[graph().value(layer.output()).producer];
  }
  /// Whether an infinity in the value would reach a later layer that reads halves, and make its
  /// sums infinite or NaN too: one reads it all, or none of it can get to an output past them.
  bool passes_overflow_on(ValueId value) const { return passes_overflow_on_[value]; }

 private:
  cpu::Lowering shared_;
  std::vector<int> layers_before_;
  std::vector<bool> passes_overflow_on_;
};

/// How near a step's outputs must be to the CPU's, from the same inputs.
enum class Agreement : uint8_t {
  Exact,
  /// To the rounding of float32 arithmetic: integers, such as quantized ones, within 1.
  Close,
  /// The same, where float16 is stored or multiplied.
  CloseInHalf,
  /// As Close, but for a few elements, since a rounding inside the step may fall either way.
  Mostly,
};

/// The step's inputs cut off all that it computes from the rest of the graph, but for constants.
/// That part, on the CPU, is what it is checked against.
struct GpuStep {
  Step step;
  Agreement agreement = Agreement::Close;
};

// The matchers, in the order in which they are tried. Each gives nothing for a node that is not its
// own.

/// An integer Conv of an image, with the Quantize and Transpose before it and the MaxPool after it.
std::optional<GpuStep> lower_first_layer(const Lowering& lowering, const Node& root);
/// A Conv with one input and one output channel in each group, in any Format.
std::optional<GpuStep> lower_depthwise(const Lowering& lowering, const Node& root);
/// A Conv or MatMul with 8-bit inputs and weights.
std::optional<GpuStep> lower_integer_layer(const Lowering& lowering, const Node& root);
/// Any other Conv, ConvTranspose or MatMul.
std::optional<GpuStep> lower_float_layer(const Lowering& lowering, const Node& root);
/// Pooling, reductions, softmax, normalizations and resampling.
std::optional<GpuStep> lower_aggregate(const Lowering& lowering, const Node& root);
/// Ops that copy, index or select elements, but not views.
std::optional<GpuStep> lower_movement(const Lowering& lowering, const Node& root);
/// Chains of elementwise ops, Quantize, Dequantize and Cast among them.
std::optional<GpuStep> lower_elementwise(const Lowering& lowering, const Node& root);
std::optional<GpuStep> lower_nms(const Lowering& lowering, const Node& root);

}  // namespace octavo::cuda
