// Operators with weights or windows.
#include <cstring>

#include "octavo/formats/common/recipes/arithmetic.h"
#include "octavo/formats/common/recipes/indexing.h"
#include "octavo/formats/common/recipes/products.h"
#include "octavo/formats/common/recipes/spatial.h"
#include "octavo/formats/tflite/read/operators.h"
#include "octavo/formats/tflite/read/tensors.h"

namespace octavo::tflite {
namespace {

using Def = fb::OperatorDef;

bool is_same(fb::PaddingKind padding) {
  if (padding != fb::PaddingKind::SAME && padding != fb::PaddingKind::VALID) {
    fail("the padding must be SAME or VALID, found {}", static_cast<int>(padding));
  }
  return padding == fb::PaddingKind::SAME;
}

template <class Options>
recipes::Sliding sliding_of(const Options& options) {
  recipes::Sliding sliding{.strides = {options.stride_h(), options.stride_w()},
                           .same = is_same(options.padding())};
  if constexpr (requires { options.dilation_h(); }) {
    sliding.dilations = {options.dilation_h(), options.dilation_w()};
  }
  if constexpr (requires { options.stride_d(); }) {
    sliding.strides.insert(sliding.strides.begin(), options.stride_d());
    sliding.dilations.insert(sliding.dilations.begin(), options.dilation_d());
  }
  return sliding;
}

template <class Options>
Terms convolve(OperatorReader& op, const Options& options, const std::vector<int>& permutation) {
  const Term x = op.input(0);
  const Term filter = op.weights(1, permutation);
  const Term y = recipes::convolution(x, filter, op.bias(2, 0, 1), sliding_of(options));
  return {activate(y, options.activation())};
}

Terms conv_2d(OperatorReader& op) {
  return convolve(op, op.options(&Def::options_as_Conv), {0, 3, 1, 2});
}

/// The shapes imply the multiplier, and the one in the options is often wrong.
Terms depthwise_conv_2d(OperatorReader& op) {
  return convolve(op, op.options(&Def::options_as_Depthwise), {3, 0, 1, 2});
}

Terms conv_3d(OperatorReader& op) {
  return convolve(op, op.options(&Def::options_as_Conv3d), {4, 3, 0, 1, 2});
}

template <class Options>
Terms convolve_transposed(OperatorReader& op, const Options& options,
                          const std::vector<int>& permutation) {
  const Term x = op.input(2);
  const Term filter = op.weights(1, permutation);
  const Term y = recipes::transposed_convolution(x, filter, op.bias(3, 2, 1), op.stored(0),
                                                 sliding_of(options));
  return {activate(y, options.activation())};
}

Terms transpose_conv(OperatorReader& op) {
  return convolve_transposed(op, op.options(&Def::options_as_TransposeConv), {3, 0, 1, 2});
}

Terms conv_3d_transpose(OperatorReader& op) {
  return convolve_transposed(op, op.options(&Def::options_as_Conv3d), {4, 3, 0, 1, 2});
}

/// MediaPipe's. Its options are the bytes of a C struct, and only its output tells its size.
Terms transposed_conv_with_bias(OperatorReader& op) {
  struct {
    int32_t padding, stride_w, stride_h;
  } options{};
  constexpr int32_t kSame = 1;
  if (op.custom_options().size() < sizeof(options)) {
    fail("expected {} bytes of options, found {}", sizeof(options), op.custom_options().size());
  }
  std::memcpy(&options, op.custom_options().data(), sizeof(options));
  const Shape shape = declared_shape(op.output());
  if (shape.size() != 4 || shape[1] == kOpen || shape[2] == kOpen) {
    unsupported("its output must have a fixed height and width, found {}", to_string(shape));
  }
  const Term x = op.input(0);
  const Term filter = op.weights(1, {3, 0, 1, 2});
  return {recipes::transposed_convolution(
      x, filter, op.bias(2, 0, 1), x.ints({shape[1], shape[2]}),
      {.strides = {options.stride_h, options.stride_w}, .same = options.padding == kSame})};
}

Terms fully_connected(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_FullyConnected);
  if (options.shuffled_weights()) unsupported("shuffled weights are not supported");
  if (options.custom_quantization()) unsupported("its own kind of quantization is not supported");
  Term x = op.input(0);
  const Term weights = op.weights(1, {0, 1});
  const Term depth = weights.size(1);
  const bool is_matrix = x.rank() == 2 && !differ(x.dim(1), weights.dim(1));
  const bool keeps_rank = options.keep_rank();
  if (keeps_rank ? x.rank() < 2 : !is_matrix) {
    x = op.requantized(x.reshape(concat({x.ints({-1}), depth})), 0);
  }
  Terms operands = {weights};
  if (const auto bias = op.bias(2, 0, 1)) operands.push_back(*bias);
  const Term y = activate(x.apply(op::MatMul{true}, operands), options.activation());
  return {keeps_rank && op.stored(0).rank() == 1 ? y.squeeze({0}) : y};
}

Terms batch_matmul(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_MatMul);
  const Term a = op.input(0);
  return {recipes::batch_matmul(a, op.input(1), options.transpose_a(), options.transpose_b())};
}

Terms embedding_lookup(OperatorReader& op) {
  const bool keeps_type = op.stored(1).dtype() == dtype_of(op.output());
  const Term table = keeps_type ? op.moved(1) : op.weights(1, axis_range(0, op.stored(1).rank()));
  return {recipes::gather(table, op.stored(0), 0)};
}

Term pool(const OperatorReader& op, Term x, op::Pool::Kind kind) {
  const auto& options = op.options(&Def::options_as_Pool);
  return recipes::pool(x, kind, {options.size_h(), options.size_w()}, sliding_of(options));
}

Terms after_pool(const OperatorReader& op, Term y) {
  return {activate(y, op.options(&Def::options_as_Pool).activation())};
}

template <op::Pool::Kind kKind>
Terms pool_2d(OperatorReader& op) {
  return after_pool(op, pool(op, op.input(0), kKind));
}

Terms l2_pool_2d(OperatorReader& op) {
  const Term mean_square = pool(op, recipes::square(op.input(0)), op::Pool::Kind::Average);
  return after_pool(op, mean_square.unary(UnaryKind::Sqrt));
}

Terms local_response_normalization(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_LocalResponse);
  return {recipes::local_response_norm(op.input(0), options.radius(), options.bias(),
                                       options.alpha(), options.beta())};
}

Terms resize_bilinear(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_Bilinear);
  return {recipes::resize(
      op.input(0), op.stored(1),
      {op::Interpolation::Linear, options.align_corners(), options.half_pixel_centers()})};
}

Terms resize_nearest_neighbor(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_Nearest);
  return {recipes::resize(
      op.moved(0), op.stored(1),
      {op::Interpolation::Nearest, options.align_corners(), options.half_pixel_centers()})};
}

}  // namespace

ReadOperator find_layer(fb::OpCode code) {
  using enum fb::OpCode;
  switch (code) {
    case CONV_2D: return conv_2d;
    case DEPTHWISE_CONV_2D: return depthwise_conv_2d;
    case CONV_3D: return conv_3d;
    case TRANSPOSE_CONV: return transpose_conv;
    case CONV_3D_TRANSPOSE: return conv_3d_transpose;
    case FULLY_CONNECTED: return fully_connected;
    case BATCH_MATMUL: return batch_matmul;
    case EMBEDDING_LOOKUP: return embedding_lookup;
    case AVERAGE_POOL_2D: return pool_2d<op::Pool::Kind::Average>;
    case MAX_POOL_2D: return pool_2d<op::Pool::Kind::Max>;
    case L2_POOL_2D: return l2_pool_2d;
    case LOCAL_RESPONSE_NORMALIZATION: return local_response_normalization;
    case RESIZE_BILINEAR: return resize_bilinear;
    case RESIZE_NEAREST_NEIGHBOR: return resize_nearest_neighbor;
    default: return nullptr;
  }
}

ReadOperator find_custom_layer(std::string_view name) {
  return name == "Convolution2DTransposeBias" ? transposed_conv_with_bias : nullptr;
}

}  // namespace octavo::tflite
