#include "octavo/formats/tensorflow/ops/ops.h"

namespace octavo::tensorflow {

ReadOp find_op(std::string_view name) {
  static const OpTable kAll = [] {
    OpTable all = elementwise_ops();
    for (OpTable family :
         {detection_ops(), group_ops(), indexing_ops(), movement_ops(), quantized_ops(),
          recurrent_ops(), reduction_ops(), resizing_ops(), spatial_ops(), spectrum_ops()}) {
      all.merge(family);
    }
    return all;
  }();
  const auto row = kAll.find(name);
  return row != kAll.end() ? row->second : nullptr;
}

Layout data_layout(NodeReader& node) {
  const std::string_view format = node.text("data_format", "NHWC");
  if (format == "NHWC" || format == "NDHWC") return Layout::ChannelsLast;
  if (format == "NCHW" || format == "NCDHW") return Layout::ChannelsFirst;
  unsupported("data_format={} is not supported", format);
}

int64_t axis_input(const NodeReader& node, int index) {
  return recipes::constant_int(node.input(index), "the axis");
}

Term fused_bias(NodeReader& node) {
  const std::vector<std::string_view> fused = node.texts("fused_ops");
  if (fused.empty() || fused.size() > 2 || fused[0] != "BiasAdd" || node.integer("num_args") != 1) {
    unsupported("only a bias and an activation may be fused; export the model unoptimized");
  }
  node.ignore("epsilon");  // Only bears on a fused batch norm.
  return node.input(2);
}

Term fused_activation(NodeReader& node, Term x) {
  const std::string_view name = node.texts("fused_ops").back();
  const float alpha = node.real("leakyrelu_alpha", 0.2F);
  if (name == "BiasAdd") return x;
  if (name == "Relu") return x.apply(op::Unary::relu());
  if (name == "Relu6") return x.unary(UnaryKind::Clip, 0, 6);
  if (name == "Elu") return x.unary(UnaryKind::Elu, 1, 1);
  if (name == "LeakyRelu") return x.unary(UnaryKind::LeakyRelu, alpha);
  if (name == "Sigmoid") return x.unary(UnaryKind::Sigmoid);
  if (name == "Tanh") return x.unary(UnaryKind::Tanh);
  if (name == "GeluExact") return x.unary(UnaryKind::Gelu);
  if (name == "GeluApproximate") return x.unary(UnaryKind::GeluTanh);
  unsupported("a fused {} is not supported; export the model unoptimized", name);
}

}  // namespace octavo::tensorflow
