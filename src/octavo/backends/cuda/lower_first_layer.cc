#include <algorithm>

#include "octavo/backends/cuda/integer_shapes.h"
#include "octavo/backends/cuda/integer_weights.h"
#include "octavo/backends/cuda/tactics.h"
#include "octavo/base/error.h"
#include "octavo/tensor/elements.h"

namespace octavo::cuda {
namespace {

/// Every GPU has this much for a block.
constexpr int64_t kMostSharedBytes = 60 << 10;
/// So that a tile of one pixel always fits in that.
constexpr int64_t kMostExtent = 24;
constexpr int64_t kMostPoolSize = FirstLayer::kMostPoolSize;

/// The image as the model has it.
struct Image {
  ValueId value;
  Format format;
  std::vector<int> axes = {0, 1, 2, 3};  ///< Where its batch, y, x and channels are.
};

/// Looks back from the bytes that the convolution reads.
Image find_image(const Lowering& lowering, ValueId bytes, const Format& quantized) {
  Image image{bytes, quantized};
  const Node* node = lowering.shared().fusable_producer(bytes);
  const auto* transpose = node != nullptr ? node->as<op::Transpose>() : nullptr;
  if (transpose != nullptr && transpose->permutation[0] == 0) {
    image = {node->inputs[0], quantized, transpose->permutation};
    node = lowering.shared().fusable_producer(image.value);
  }
  const op::Quantize same{{DType::UInt8, {{quantized.scale, quantized.zero_point}}}};
  if (node != nullptr && node->op == Op(same) && !lowering.ends_layer(node->inputs[0])) {
    image = {node->inputs[0], Format(), image.axes};
  }
  return image;
}

const op::Pool* fusable_pool(const Node& node) {
  const auto* pool = node.as<op::Pool>();
  if (pool == nullptr || pool->kind != op::Pool::Kind::Max) return nullptr;
  const Window& window = pool->window;
  const bool small = std::ranges::max(window.size) <= kMostPoolSize &&
                     std::ranges::max(window.dilations) == 1 &&
                     std::ranges::max(window.strides) <= kMostPoolSize;
  return small ? pool : nullptr;
}

bool is_first_layer(const Lowering& lowering, const Node& end) {
  const std::optional<LayerGroup> group = lowering.match_layer(end);
  if (!group || group->residual || !group->output.quantized()) return false;
  const auto& activation = group->shared.activation;
  const auto* conv = group->shared.layer->as<op::Conv>();
  if (conv == nullptr || (activation && activation->kind != UnaryKind::Clip)) return false;
  const Window& window = conv->window;
  const Shape weights = lowering.graph().fact(group->shared.layer->inputs[1]).shape();
  return window.rank() == 2 && conv->groups == 1 && weights[1] <= 4 && weights[0] % 8 == 0 &&
         std::max({window.extent(0), window.extent(1), window.strides[0], window.strides[1]}) <=
             kMostExtent;
}

struct Shapes {
  op::Conv conv;
  std::optional<op::Pool> pool;
  std::vector<int> axes;
};

void set_sizes(const Shapes& shapes, const Operands& operands, FirstLayer& layer) {
  const Shape stored = operands.inputs[0].shape();
  const Shape strides = strides_of(stored);
  Shape input;
  for (const int axis : shapes.axes) input.push_back(stored[axis]);
  checked_count(strides[0]);
  layer.batch = checked_count(input[0]);
  layer.y_stride = static_cast<int32_t>(strides[shapes.axes[1]]);
  layer.x_stride = static_cast<int32_t>(strides[shapes.axes[2]]);
  layer.channel_stride = static_cast<int32_t>(strides[shapes.axes[3]]);

  const Window& window = shapes.conv.window;
  const Fact image{DType::Float32, to_dims(input)};
  const Fact weights{DType::Float32,
                     to_dims({layer.outputs, layer.channels, window.size[0], window.size[1]})};
  const Shape convolved = infer(shapes.conv, std::array{&image, &weights}).front().shape();
  const Slides conv = Slides::of(window, input, convolved);
  const Slides pool = Slides::of(shapes.pool ? shapes.pool->window : Window::dense({1, 1}),
                                 convolved, operands.outputs[0].shape());
  layer.y = conv.y;
  layer.x = conv.x;
  layer.pool_y = pool.y;
  layer.pool_x = pool.x;
}

Launch prepare(FirstLayer layer) {
  std::vector<Tactic> tactics;
  // From large to small. Most sizes of images are multiples of 7 or of 8.
  constexpr std::array<std::array<int32_t, 2>, 12> kTiles = {{{16, 32},
                                                              {16, 28},
                                                              {16, 16},
                                                              {8, 16},
                                                              {7, 14},
                                                              {8, 8},
                                                              {7, 8},
                                                              {4, 14},
                                                              {4, 7},
                                                              {4, 4},
                                                              {2, 4},
                                                              {1, 1}}};
  for (const auto& [height, width] : kTiles) {
    layer.tile_height = height;
    layer.tile_width = width;
    const bool fits = layer.shared_bytes() <= kMostSharedBytes &&
                      layer.x.span(layer.pool_x.span(width)) <= FirstLayer::kThreads;
    if (!fits || (height < 4 && !tactics.empty())) continue;
    const auto run = [layer](const Call& call) {
      FirstLayer job = layer;
      job.input = call.inputs[0];
      job.output = call.outputs[0];
      launch(*call.stream, job);
    };
    tactics.push_back({fmt::format("patches {}x{}", height, width), run});
  }
  std::vector<int64_t> problem = Slides{layer.y, layer.x}.describe();
  problem.insert(problem.end(), {size_class(layer.batch), size_class(layer.y.output),
                                 size_class(layer.x.output), layer.outputs, layer.pool_x.stride});
  return fastest_of(std::move(tactics), problem);
}

}  // namespace

std::optional<GpuStep> lower_first_layer(const Lowering& lowering, const Node& root) {
  const op::Pool* pool = fusable_pool(root);
  const Node* end = pool != nullptr ? lowering.shared().fusable_producer(root.inputs[0]) : &root;
  if (end == nullptr || !is_first_layer(lowering, *end)) return std::nullopt;
  const std::optional<IntegerGroup> found = match_integer_layer(lowering, *end);
  if (!found) return std::nullopt;
  const auto& [group, described] = *found;
  const Node& node = *group.shared.layer;
  const Format quantized = lowering.source(node.inputs[0]).format;
  const Image image = find_image(lowering, described.input, quantized);

  const IntegerWeights weights(described.filters);
  const IntegerEpilogue epilogue(group, described.arithmetic, weights.totals());
  FirstLayer layer{.source = image.format, .quantized = quantized};
  const auto packed = std::make_shared<GpuConstant>(weights.pack(layer));
  const Shapes shapes{*node.as<op::Conv>(), pool != nullptr ? std::optional(*pool) : std::nullopt,
                      image.axes};
  const auto kernel = [layer, packed, epilogue, shapes](const Operands& operands) {
    FirstLayer ready = layer;
    ready.weights = packed->data<int8_t>();
    ready.epilogue = epilogue.on_gpu();
    set_sizes(shapes, operands, ready);
    return prepare(ready);
  };
  return GpuStep{{"first conv int8", {image.value}, kernel, &node}, Agreement::Exact};
}

}  // namespace octavo::cuda
