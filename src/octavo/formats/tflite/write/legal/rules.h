// The rules of `legalize`, as before -> after.
#pragma once

#include "octavo/formats/common/term.h"
#include "octavo/passes/rewriter.h"

namespace octavo::tflite::writing {

// windows.cc

/// A Conv, ConvTranspose or Pool over one axis -> the same over two
Replacement add_height(Rewriter& rewriter, const Node& node);
/// Conv -> Conv with SAME padding, or Conv(Pad(x)) with none, over two axes
Replacement fit_conv(Rewriter& rewriter, const Node& node);
/// ConvTranspose -> Slice(ConvTranspose), or a Conv of x with zeros between its pixels
Replacement fit_conv_transpose(Rewriter& rewriter, const Node& node);
/// Pool -> Pools over two axes with SAME padding or none, and no dilation
Replacement fit_pool(Rewriter& rewriter, const Node& node);

// sampling.cc

/// Resize -> Resize of [N, H, W, C], or weighted sums of Gathers
Replacement fit_resize(Rewriter& rewriter, const Node& node);
/// GridSample -> weighted sums of GatherNds
Replacement spell_grid_sample(Rewriter& rewriter, const Node& node);

// movement.cc

/// Reshape in which 0 copies an open size -> Reshape with every size given
Replacement spell_sizes(Rewriter& rewriter, const Node& node);
/// Softmax, Reduce, Concat or a dense layer of too many axes -> the same on a reshaped input
Replacement merge_other_axes(Rewriter& rewriter, const Node& node);
/// Transpose of too many axes -> one without its axes of size 1, or one for each axis that moves
Replacement fit_transpose(Rewriter& rewriter, const Node& node);
/// Concat of many parts -> Concat of Concats, each short enough for XNNPACK and TFLite Micro
Replacement fit_concat(Rewriter& rewriter, const Node& node);
/// Slice -> Slices of few axes, with computed bounds given for all of them
Replacement fit_slice(Rewriter& rewriter, const Node& node);
/// Pad -> Slice(Pad) if it crops, Gather if it neither fills nor mirrors
Replacement fit_pad(Rewriter& rewriter, const Node& node);
/// DepthToSpace in PixelShuffle's order -> DepthToSpace(Gather(x))
Replacement fit_depth_to_space(Rewriter& rewriter, const Node& node);
/// Gather of one index, or that shuffles or deals out channels -> Slice or Transpose, which XNNPACK
/// has
Replacement avoid_gather(Rewriter& rewriter, const Node& node);
/// GatherElements, ScatterElements, GatherNd with batch axes -> GatherNd, ScatterNd without
Replacement index_by_coordinates(Rewriter& rewriter, const Node& node);

// arithmetic.cc

/// Clip(Reshape(Layer(x))) -> Reshape(Clip(Layer(x))), and likewise for Slice and Transpose
Replacement clip_before_moving(Rewriter& rewriter, const Node& node);
/// An elementwise op of too many axes -> the same on vectors
Replacement flatten_elementwise(Rewriter& rewriter, const Node& node);
/// Fmod, and Prelu, Abs and Sign where their kernels fall short -> formulas
Replacement spell_arithmetic(Rewriter& rewriter, const Node& node);
/// Quantize and Dequantize with parameters that the kernels lack -> formulas
Replacement spell_quantization(Rewriter& rewriter, const Node& node);
/// MatMul -> MatMul of floats and few axes, with a bias only if it is a dense layer
Replacement fit_mat_mul(Rewriter& rewriter, const Node& node);
/// A sum or mean of very many floats -> one for each axis, since the kernels add in float32
Replacement reduce_by_axes(Rewriter& rewriter, const Node& node);
/// Softmax -> Softmax along the last axis
Replacement fit_softmax(Rewriter& rewriter, const Node& node);
/// ArgReduce -> ArgReduce that takes the first of ties and drops its axis
Replacement fit_arg_reduce(Rewriter& rewriter, const Node& node);
/// LocalResponseNorm -> a formula. LiteRT's reference kernel leaves out the window's last channel.
Replacement spell_local_response_norm(Rewriter& rewriter, const Node& node);

// integers.cc

/// Dequantize(Clip(q)), which is PyTorch's range of seven bits -> a saturating Quantize
Replacement clip_real_values(Rewriter& rewriter, const Node& node);
/// Quantize(HardSigmoid(Dequantize(q))) -> an integer product and an integer sum
Replacement scale_hard_sigmoid(Rewriter& rewriter, const Node& node);

// channels.cc

/// Takes pixel shuffles and channel shuffles into the weights of the convolutions around them.
Graph absorb_channel_orders(Graph graph);

// control.cc

/// Loop -> Loop that carries its rows. Quantized values cross the ports of bodies as integers.
Graph fit_control_flow(Graph graph);

// suppression.cc

/// NonMaxSuppression, SoftNms -> formulas and loops. The SoftNms nodes in them stand for
/// NON_MAX_SUPPRESSION_V4, and have its rules.
Graph fit_suppression(Graph graph);

// What they share.

/// The graph with each node for which `replace` gives results replaced by them, once.
Graph replace_nodes(const Graph& graph,
                    std::optional<Terms> (*replace)(const Node& node, const Terms& operands));
Terms operands(Rewriter& rewriter, const Node& node);
/// Python's x[begin:end:step] along one axis, except that an `end` of 0 is the axis's end.
Term every(Term x, int axis, int64_t begin, int64_t end, int64_t step = 1);
Term reversed(Term x, int axis);
/// x with `fill` put before and after it along one axis. Negative counts crop.
Term padded(Term x, int axis, int64_t before, int64_t after, double fill = 0);

}  // namespace octavo::tflite::writing
