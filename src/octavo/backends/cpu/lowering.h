// Choosing a step for each node.
//
// A matcher is given a node whose output is needed, and looks backwards from it for what it can
// fuse. Whatever it leaves out of `Step::inputs` is not computed on its account. By then the graph
// is channels-last, data moves as integers, and quantized activations are uint8.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "octavo/kernels/cpu/isa.h"
#include "octavo/runtime/step.h"

namespace octavo::cpu {

/// A float32 operand as a kernel reads it: float32, or uint8 that it dequantizes as it loads.
struct Source {
  ValueId value = 0;
  std::optional<Affine> quantization;
};

/// A node's float32 result as a kernel writes it: float32, or uint8 that it quantizes as it stores.
struct Sink {
  const Node* node = nullptr;
  std::optional<Affine> quantization;
};

class Lowering {
 public:
  Lowering(const Graph& graph, Isa isa, std::string tactic = {})
      : graph_(graph), isa_(isa), tactic_(std::move(tactic)), uses_(graph.use_counts()) {}

  const Graph& graph() const { return graph_; }
  Isa isa() const { return isa_; }
  /// See `compile`.
  const std::string& tactic() const { return tactic_; }
  int uses(ValueId value) const { return uses_[value]; }

  /// The value's producer if nothing else reads the value, so that fusing it repeats no work.
  const Node* fusable_producer(ValueId value) const {
    return uses(value) == 1 ? graph_.producer(value) : nullptr;
  }

  /// Looks through a per-tensor uint8 Dequantize with a positive scale.
  Source source(ValueId value) const;
  /// Looks through `root` to its fusable producer if it is a Quantize of that kind.
  Sink sink(const Node& root) const;

  /// Whether a Conv or MatMul step would take in the value's producer. Other matchers leave it be.
  bool ends_layer(ValueId value) const;

 private:
  const Graph& graph_;
  Isa isa_;
  std::string tactic_;
  std::vector<int> uses_;
};

/// The graph in the form that the matchers take. Throws as `compile` does.
Graph prepare(Graph graph);

/// The step of the first matcher that takes the node.
std::optional<Step> lower(const Lowering& lowering, const Node& root);

// The matchers, in the order in which they are tried, but for those of lower_dynamic.h and
// lower_nms.h. Each gives nothing for a node that is not its own.

/// An attention, from the splitting of its heads to their merging, or a MatMul of two uint8
/// activations.
std::optional<Step> lower_attention(const Lowering& lowering, const Node& root);
/// A layer norm or an RMS norm, with the residual's Add before it and a RowEnding after it. Where
/// others read the norm too, it is the ending alone.
std::optional<Step> lower_norm(const Lowering& lowering, const Node& root);
/// A depthwise Conv with the Conv before it, the one after it, or both.
std::optional<Step> lower_block(const Lowering& lowering, const Node& root);
/// Conv, ConvTranspose and MatMul, with bias, residual, activation and quantization.
std::optional<Step> lower_layer(const Lowering& lowering, const Node& root);
/// Quantize(x * gate), where x is uint8, and layers and elementwise ops make the gate from the mean
/// of each of x's channels.
std::optional<Step> lower_squeeze_excite(const Lowering& lowering, const Node& root);
/// Pooling, reductions, softmax, normalizations and resampling.
std::optional<Step> lower_aggregate(const Lowering& lowering, const Node& root);
/// Views, and ops that copy, index or select elements.
std::optional<Step> lower_movement(const Lowering& lowering, const Node& root);
/// Chains of elementwise ops, Quantize, Dequantize and Cast among them.
std::optional<Step> lower_elementwise(const Lowering& lowering, const Node& root);
/// CropAndResize and RoiAlign.
std::optional<Step> lower_regions(const Lowering& lowering, const Node& root);

}  // namespace octavo::cpu
