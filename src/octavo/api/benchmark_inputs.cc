#include "octavo/api/benchmark_inputs.h"

#include <algorithm>
#include <random>

#include "octavo/tensor/elements.h"

namespace octavo {
namespace {

constexpr int64_t kImageSize = 224;
constexpr int64_t kSequenceLength = 128;

Shape with_usual_sizes(Shape shape) {
  const int64_t usual = shape.size() >= 4 ? kImageSize : kSequenceLength;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == kOpen) shape[axis] = axis == 0 ? 1 : usual;
  }
  return shape;
}

/// The rows of the smallest table that `input` picks from, or 0 if it picks from none.
int64_t table_rows(const Plan& plan, ValueId input) {
  std::vector<bool> holds_input(plan.facts().size());
  holds_input[input] = true;
  int64_t rows = 0;
  for (const Plan::Entry& entry : plan.entries()) {
    const Node& node = entry.node;
    if (node.is<op::Cast, op::Reshape, op::Squeeze, op::Unsqueeze, op::Transpose, op::Slice>()) {
      holds_input[node.output()] = holds_input[node.inputs[0]];
    }
    const auto* gather = node.as<op::Gather>();
    if (gather == nullptr || !holds_input[node.inputs[1]]) continue;
    const Dim& size = plan.facts()[node.inputs[0]].dims[gather->axis];
    const int64_t known = size.is_constant() ? size.constant() : 1;
    rows = rows == 0 ? known : std::min(rows, known);
  }
  return rows;
}

}  // namespace

std::vector<Tensor> make_benchmark_inputs(const Plan& plan) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < plan.inputs().size(); ++i) {
    const TensorInfo& info = plan.inputs()[i];
    // Values are drawn from `low` up to `high`, and truncated for an integer input.
    double low = 0;
    double high = 1;
    const bool is_mask = info.name.find("mask") != std::string::npos;
    if (const int64_t rows = table_rows(plan, plan.input_values()[i]); rows > 0) {
      high = static_cast<double>(rows);
    } else if (!is_mask && (info.dtype == DType::UInt8 || info.dtype == DType::Int8)) {
      high = 128;
    } else if (is_mask || !is_float(info.dtype)) {
      low = 1;
    }
    Tensor values(DType::Float64, with_usual_sizes(info.shape));
    std::uniform_real_distribution<double> uniform;
    for (double& value : values.values<double>()) value = low + ((high - low) * uniform(random));
    inputs.push_back(cast(values, info.dtype));
  }
  return inputs;
}

}  // namespace octavo
