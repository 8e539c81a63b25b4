#include "octavo/backends/cpu/lower_dynamic.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "octavo/backends/cpu/layer_weights.h"
#include "octavo/backends/cpu/row_ending.h"
#include "octavo/kernels/cpu/axis_loop.h"
#include "octavo/kernels/cpu/layers/packing.h"
#include "octavo/kernels/cpu/layers/tactics.h"
#include "octavo/passes/query.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

using enum BinaryKind;

/// The zero point that the layer is packed for. The true one is made up for afterwards.
constexpr int32_t kMiddle = 128;
/// More than a byte less its zero point has, in any base.
constexpr int kMostDigits = 16;

/// The value's producer if its op is exactly `op`.
const Node* made_by(const Graph& graph, std::optional<ValueId> value, const Op& op) {
  const Node* node = value ? graph.producer(*value) : nullptr;
  return node != nullptr && node->op == op ? node : nullptr;
}

/// One input of the value's producer, if its op is exactly `op`.
std::optional<ValueId> operand_of(const Graph& graph, std::optional<ValueId> value, const Op& op,
                                  int index = 0) {
  const Node* node = made_by(graph, value, op);
  return node != nullptr ? std::optional(node->inputs[index]) : std::nullopt;
}

/// The uint8 tensor of which the value is a cast to float32.
std::optional<ValueId> bytes_behind(const Graph& graph, std::optional<ValueId> value) {
  const auto bytes = operand_of(graph, value, op::Cast{DType::Float32});
  return bytes && graph.fact(*bytes).dtype == DType::UInt8 ? bytes : std::nullopt;
}

/// Cast(Clip(Round(x / scale) + Cast(zero point)))
std::optional<Step> lower_quantize(const Lowering& lowering, const Node& root) {
  const Graph& graph = lowering.graph();
  const auto sum = operand_of(graph, root.inputs[0], op::Unary::of(UnaryKind::Clip, 0, 255));
  const auto zero_point = bytes_behind(graph, operand_of(graph, sum, op::Binary{Add}, 1));
  const auto rounded = operand_of(graph, sum, op::Binary{Add});
  const Node* quotient =
      made_by(graph, operand_of(graph, rounded, op::Unary::of(UnaryKind::Round)), op::Binary{Div});
  if (!zero_point || quotient == nullptr || graph.fact(*zero_point).rank() != 0 ||
      graph.fact(quotient->inputs[1]).rank() != 0) {
    return std::nullopt;
  }
  const auto kernel = [quantize =
                           quantized_kernels(lowering.isa()).quantize](const Operands& operands) {
    return Launch{[quantize, count = element_count(operands.inputs[0].shape())](const Call& call) {
      const Affine affine{*call.input<float>(1), *call.input<uint8_t>(2)};
      for_each_range(call.pool, count, kVectorCost, [&](int64_t begin, int64_t end, int) {
        quantize(affine, call.input<float>() + begin, call.output<uint8_t>() + begin, end - begin);
      });
    }};
  };
  return Step{"dynamic quantize", {quotient->inputs[0], quotient->inputs[1], *zero_point}, kernel};
}

/// An int32 tensor that equals `left` times the weights of `layer`.
struct Sums {
  const Node* layer;
  ValueId left;
};

/// Cast(Round(MatMul))
std::optional<Sums> match_digit(const Graph& graph, ValueId sums) {
  const auto whole = operand_of(graph, sums, op::Cast{DType::Int32});
  const Node* layer =
      made_by(graph, operand_of(graph, whole, op::Unary::of(UnaryKind::Round)), op::MatMul{});
  if (layer == nullptr || layer->inputs.size() != 2) return std::nullopt;
  return Sums{layer, layer->inputs[0]};
}

/// Such sums of at most so many digits of the left side, put together again.
std::optional<Sums> match_sums(const Graph& graph, ValueId total, int digits = kMostDigits) {
  if (const auto only = match_digit(graph, total)) return only;
  // sums(floor(x / base)) * base + sums(x - floor(x / base) * base)
  const Node* shifted = made_by(graph, operand_of(graph, total, op::Binary{Add}), op::Binary{Mul});
  if (shifted == nullptr || digits == 1) return std::nullopt;
  const auto high = match_sums(graph, shifted->inputs[0], digits - 1);
  const auto low = match_digit(graph, graph.producer(total)->inputs[1]);
  if (!high || !low || high->layer->inputs[1] != low->layer->inputs[1]) return std::nullopt;
  const Node* rest = made_by(graph, low->left, op::Binary{Sub});
  const Node* taken =
      made_by(graph, operand_of(graph, low->left, op::Binary{Sub}, 1), op::Binary{Mul});
  if (taken == nullptr || taken->inputs[0] != high->left ||
      operand_of(graph, high->left, op::Unary::of(UnaryKind::Floor)) == std::nullopt) {
    return std::nullopt;
  }
  const std::optional<float> base = scalar_of(graph, taken->inputs[1]);
  if (!base || !is_filled_with(graph, shifted->inputs[1], *base)) return std::nullopt;
  return Sums{low->layer, rest->inputs[0]};
}

/// A layer whose input's zero point, and a factor for its results, are known only in the call.
class DynamicLayer {
 public:
  DynamicLayer(const Lowering& lowering, const Filters& filters, std::vector<float> totals,
               const RowEnding& ending)
      : tactics_(
            lowering.isa(), filters,
            {.input = Affine{1, kMiddle}, .weight_scales = std::vector<float>(totals.size(), 1)}),
        wanted_(lowering.tactic()),
        kernels_(line_kernels(lowering.isa())),
        weights_(filters.weights()),
        ending_(ending.after(std::vector<float>(totals.size(), 1), {0})),
        totals_(std::move(totals)) {}

  /// The inputs are the bytes, their zero point, and perhaps the factors.
  Launch launch(const Operands& operands) const {
    const Geometry geometry = geometry_of(op::MatMul{}, operands);
    const std::vector<Tactic> tactics = tactics_.at(geometry, operands.threads);
    const Tactic& tactic = choose(tactics, wanted_);
    const LayerRun layer = tactic.prepare();
    const int64_t channels = std::ssize(totals_);
    const size_t own_bytes = round_up(2 * channels * int64_t{sizeof(float)}, kAlignment);
    const bool one_factor = element_count(operands.inputs.back().shape()) == 1;
    const auto run = [=, this, loop = AxisLoop(Shape{geometry.output_pixels(), channels}, 1)](
                         const Call& call) {
      layer.run({call.inputs[0], nullptr, call.outputs[0], call.scratch + own_bytes}, call.pool);
      const Numbers numbers = numbers_for(call, one_factor);
      loop.for_each_patch(call.pool, kVectorCost, [&](const Patch& patch, int64_t, int) {
        float* rows = call.output<float>() + patch.offset;
        // Before any scaling, or the rounding of two large terms would swamp a small result.
        for (float* row = rows; row < rows + (patch.count * channels); row += channels)
          kernels_.add(row, numbers.corrections, row, channels);
        kernels_.normalize({rows, patch.count, channels, channels}, numbers.ending,
                           reinterpret_cast<std::byte*>(rows));
      });
    };
    return {.run = run,
            .scratch_bytes = own_bytes + layer.scratch_bytes,
            .tactic = tactic.name,
            .work = {weights_ * geometry.output_pixels(), 0}};
  }

 private:
  /// What a call does to each channel's sum. The arrays lie at the start of the scratch.
  struct Numbers {
    const float* corrections;  ///< For the true zero point.
    RowNorm ending;
  };

  Numbers numbers_for(const Call& call, bool one_factor) const {
    const size_t channels = totals_.size();
    auto* factors = reinterpret_cast<float*>(call.scratch);
    float* corrections = factors + channels;
    if (one_factor) {
      std::fill_n(factors, channels, call.inputs.size() > 2 ? *call.input<float>(2) : 1);
    } else {
      std::copy_n(call.input<float>(2), channels, factors);
    }
    const auto offset = static_cast<float>(kMiddle - *call.input<uint8_t>(1));
    for (size_t i = 0; i < channels; ++i) factors[i] *= ending_.factors[i];
    for (size_t i = 0; i < channels; ++i) corrections[i] = offset * totals_[i];
    return {corrections, {.factors = factors, .shifts = ending_.shifts.data()}};
  }

  LayerTactics tactics_;
  std::string wanted_;
  LineKernels kernels_;
  int64_t weights_;
  RowEnding ending_;
  std::vector<float> totals_;  // Of each channel's weights.
};

/// The sum of each channel's weights, if all are whole numbers that 8 bits and a zero point give.
std::optional<std::vector<float>> whole_totals(const Filters& filters) {
  std::vector<float> totals;
  std::vector<float> weights(filters.group_inputs);
  for (int64_t output = 0; output < filters.outputs(); ++output) {
    filters.read(output, weights.data());
    const auto is_whole = [](float weight) {
      return std::abs(weight) <= 255 && static_cast<float>(static_cast<int>(weight)) == weight;
    };
    if (!std::ranges::all_of(weights, is_whole)) return std::nullopt;
    const auto [low, high] = std::ranges::minmax(weights);
    if (high - low > 255) return std::nullopt;
    totals.push_back(std::reduce(weights.begin(), weights.end()));
  }
  return totals;
}

/// ending(Cast(sums of (Cast(bytes) - Cast(zero point))) * factors)
struct Product {
  const Node* layer;
  std::vector<ValueId> inputs;  ///< As DynamicLayer takes them.
  RowEnding ending;
};

std::optional<Product> match_product(const Lowering& lowering, const Node& root) {
  if (!root.is<op::Binary, op::Cast>()) return std::nullopt;
  const Graph& graph = lowering.graph();
  auto [ending, real] = match_ending(lowering, root);
  if (real != root.output() && lowering.uses(real) != 1) return std::nullopt;
  std::optional<ValueId> factors;
  if (const Node* scaled = made_by(graph, real, op::Binary{Mul})) {
    real = scaled->inputs[0];
    factors = scaled->inputs[1];
    if (lowering.uses(real) != 1) return std::nullopt;
  }
  const auto total = operand_of(graph, real, op::Cast{DType::Float32});
  const std::optional<Sums> sums = total ? match_sums(graph, *total) : std::nullopt;
  if (!sums || !has_weights(graph, *sums->layer)) return std::nullopt;
  const auto bytes = bytes_behind(graph, operand_of(graph, sums->left, op::Binary{Sub}));
  const auto zero_point = bytes_behind(graph, operand_of(graph, sums->left, op::Binary{Sub}, 1));
  if (!bytes || !zero_point || graph.fact(*zero_point).rank() != 0 ||
      graph.fact(root.output()).rank() != graph.fact(*bytes).rank()) {
    return std::nullopt;
  }
  Product product{sums->layer, {*bytes, *zero_point}, ending};
  if (!factors) return product;
  const Dims& dims = graph.fact(*factors).dims;
  product.inputs.push_back(*factors);
  const bool fits =
      dims.empty() || same(dims, Dims{1}) || same(dims, Dims{graph.fact(real).dims.back()});
  return fits ? std::optional(product) : std::nullopt;
}

std::optional<Step> lower_product(const Lowering& lowering, const Product& product) {
  const Filters filters = describe_layer(lowering, {.layer = product.layer}).filters;
  std::optional<std::vector<float>> totals = whole_totals(filters);
  if (!totals || !sums_fit_int32(filters)) return std::nullopt;
  const auto layer =
      std::make_shared<const DynamicLayer>(lowering, filters, std::move(*totals), product.ending);
  return Step{"dynamic matmul int8", product.inputs,
              [layer](const Operands& operands) { return layer->launch(operands); }, product.layer};
}

}  // namespace

std::optional<Step> lower_dynamic(const Lowering& lowering, const Node& root) {
  if (root.op == Op(op::Cast{DType::UInt8})) return lower_quantize(lowering, root);
  const std::optional<Product> product = match_product(lowering, root);
  return product ? lower_product(lowering, *product) : std::nullopt;
}

bool ends_dynamic_layer(const Lowering& lowering, const Node& node) {
  return match_product(lowering, node).has_value();
}

}  // namespace octavo::cpu
