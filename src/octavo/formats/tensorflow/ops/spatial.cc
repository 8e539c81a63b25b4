#include "octavo/formats/common/recipes/spatial.h"

#include "octavo/formats/tensorflow/ops/ops.h"

namespace octavo::tensorflow {
namespace {

using recipes::Sliding;

/// The spatial entries of a list that has one for each axis. The others must be `neutral`.
Shape spatial_part(Shape list, Layout layout, int64_t neutral, std::string_view what) {
  if (list.empty()) return list;
  if (list.size() < 3) fail("expected {} for each axis, found {}", what, to_string(list));
  const auto channel = layout == Layout::ChannelsFirst ? list.begin() + 1 : list.end() - 1;
  if (list.front() != neutral || *channel != neutral) {
    unsupported("{} along the batch or the channels are not supported, found {}", what,
                to_string(list));
  }
  list.erase(channel);
  list.erase(list.begin());
  return list;
}

Sliding read_sliding(NodeReader& node, const Shape& strides) {
  node.ignore("use_cudnn_on_gpu");
  Sliding sliding{.layout = data_layout(node)};
  sliding.strides = spatial_part(strides, sliding.layout, 1, "strides");
  sliding.dilations = spatial_part(node.integers("dilations"), sliding.layout, 1, "dilations");
  const std::string_view padding = node.text("padding");
  const Shape pairs = node.integers("explicit_paddings");
  sliding.same = padding == "SAME";
  if (sliding.same || padding == "VALID") return sliding;
  if (padding != "EXPLICIT") unsupported("padding={} is not supported", padding);
  Shape before;
  Shape after;
  for (size_t i = 0; i < pairs.size(); ++i) (i % 2 == 0 ? before : after).push_back(pairs[i]);
  sliding.pads_before = spatial_part(before, sliding.layout, 0, "pads");
  sliding.pads_after = spatial_part(after, sliding.layout, 0, "pads");
  return sliding;
}

Sliding read_sliding(NodeReader& node) { return read_sliding(node, node.integers("strides")); }

/// From [window..., A, B] to [B, A, window...].
Term channels_in_front(Term filter) {
  std::vector<int> order = axis_range(0, spatial_rank(filter));
  order.insert(order.begin(), {filter.rank() - 1, filter.rank() - 2});
  return filter.transpose(order);
}

Term convolve(NodeReader& node, Term x, Term filter, std::optional<Term> bias = std::nullopt) {
  return recipes::convolution(x, channels_in_front(filter), bias, read_sliding(node));
}

Terms conv(NodeReader& node) { return {convolve(node, node.input(0), node.input(1))}; }

Terms fused_conv(NodeReader& node) {
  if (node.text("filter_format", "HWIO") != "HWIO" || node.integer("num_host_args", 0) != 0) {
    unsupported("it was fused for a GPU; export the model unoptimized");
  }
  return {fused_activation(node, convolve(node, node.input(0), node.input(1), fused_bias(node)))};
}

Terms fused_pad_conv(NodeReader& node) {
  return {convolve(node, mirror_padded(node, node.input(0), node.input(1)), node.input(2))};
}

Terms fused_resize_conv(NodeReader& node) {
  const Term resized = recipes::resize(node.input(0), node.input(1),
                                       {.align_corners = node.flag("resize_align_corners")});
  return {convolve(node, mirror_padded(node, resized, node.input(2)), node.input(3))};
}

/// From [H, W, C, multiplier] to [H, W, 1, C * multiplier]. Scales along either of the last two
/// axes become one for each output channel.
Term depthwise_filter(Term filter) {
  if (filter.rank() != 4) fail("the filter must have 4 axes, found {}", to_string(filter.fact()));
  const int64_t multiplier = fixed_size(filter, 3);
  const int64_t outputs = fixed_size(filter, 2) * multiplier;
  const Shape merged = {fixed_size(filter, 0), fixed_size(filter, 1), 1, outputs};
  const auto* stored = recipes::made_by<op::Dequantize>(filter);
  if (stored == nullptr || stored->axis < 2) return filter.reshape(merged);
  op::Dequantize by_output{{stored->dtype, {}, outputs == 1 ? 0 : 3}};
  for (int64_t i = 0; i < outputs; ++i) {
    by_output.channels.push_back(
        stored->channel(stored->axis == 2 ? i / multiplier : i % multiplier));
  }
  return recipes::operand_of(filter, 0).reshape(merged).apply(by_output);
}

Term convolve_depthwise(NodeReader& node, std::optional<Term> bias) {
  const Term filter = node.input(1);
  return recipes::convolution(node.input(0), channels_in_front(depthwise_filter(filter)), bias,
                              read_sliding(node), fixed_size(filter, 2));
}

Terms depthwise_conv(NodeReader& node) { return {convolve_depthwise(node, std::nullopt)}; }

Terms fused_depthwise_conv(NodeReader& node) {
  return {fused_activation(node, convolve_depthwise(node, fused_bias(node)))};
}

Terms transposed_conv(NodeReader& node) {
  const Term filter = channels_in_front(node.input(1));
  const Sliding sliding = read_sliding(node);
  const Term shape = recipes::as_sizes(node.input(0));
  if (shape.dim(0).is(filter.rank())) {
    const int axis = sliding.layout == Layout::ChannelsFirst ? 1 : filter.rank() - 1;
    if (recipes::known_int(entry(shape, axis) - filter.size(1)).value_or(0) != 0) {
      unsupported("groups are not supported in a transposed convolution");
    }
  }
  return {recipes::transposed_convolution(node.input(2), filter, std::nullopt, shape, sliding)};
}

Term pooled(NodeReader& node, op::Pool::Kind kind, const Shape& size, const Shape& strides) {
  const Sliding sliding = read_sliding(node, strides);
  return recipes::pool(node.input(0), kind, spatial_part(size, sliding.layout, 1, "windows"),
                       sliding);
}

template <op::Pool::Kind Which>
Terms pool(NodeReader& node) {
  return {pooled(node, Which, node.integers("ksize"), node.integers("strides"))};
}

Terms max_pool_v2(NodeReader& node) {
  return {pooled(node, op::Pool::Kind::Max, recipes::constant_ints(node.input(1), "the window"),
                 recipes::constant_ints(node.input(2), "the strides"))};
}

Terms extract_patches(NodeReader& node) {
  Sliding sliding = read_sliding(node);
  sliding.dilations = spatial_part(node.integers("rates"), sliding.layout, 1, "rates");
  const Shape size = spatial_part(node.integers("ksizes"), sliding.layout, 1, "windows");
  return {recipes::patches(node.input(0), size, sliding)};
}

Terms local_response_norm(NodeReader& node) {
  return {recipes::local_response_norm(node.input(0), node.integer("depth_radius", 5),
                                       node.real("bias", 1), node.real("alpha", 1),
                                       node.real("beta", 0.5F))};
}

}  // namespace

OpTable spatial_ops() {
  return {
      {"AvgPool", pool<op::Pool::Kind::Average>},
      {"AvgPool3D", pool<op::Pool::Kind::Average>},
      {"Conv2D", conv},
      {"Conv2DBackpropInput", transposed_conv},
      {"Conv3D", conv},
      {"Conv3DBackpropInputV2", transposed_conv},
      {"DepthwiseConv2dNative", depthwise_conv},
      {"ExtractImagePatches", extract_patches},
      {"FusedPadConv2D", fused_pad_conv},
      {"FusedResizeAndPadConv2D", fused_resize_conv},
      {"LRN", local_response_norm},
      {"MaxPool", pool<op::Pool::Kind::Max>},
      {"MaxPool3D", pool<op::Pool::Kind::Max>},
      {"MaxPoolV2", max_pool_v2},
      {"_FusedConv2D", fused_conv},
      {"_FusedDepthwiseConv2dNative", fused_depthwise_conv},
  };
}

}  // namespace octavo::tensorflow
