#include "octavo/quantize/state_carrier.h"

#include <algorithm>
#include <array>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/reference/reference.h"
#include "octavo/tensor/elements.h"

namespace octavo::quantizer {
namespace {

size_t index_of(const std::vector<TensorInfo>& ports, const std::string& name) {
  const auto found = std::ranges::find(ports, name, &TensorInfo::name);
  if (found == ports.end()) internal_error(fmt::format("the state '{}' was lost", name));
  return found - ports.begin();
}

Tensor quantized(const Tensor& reals, const Quantization& quantization) {
  return reference::evaluate(op::Quantize{quantization}, std::array{reals}).front();
}

/// The state that an output gives, as an input of type `dtype` takes it.
Tensor passed_on(Tensor state, const StateLink& link, DType dtype) {
  if (link.from == link.to) return cast(state, dtype);
  if (link.from) state = reference::evaluate(op::Dequantize{*link.from}, std::array{state}).front();
  return link.to ? quantized(state, *link.to) : state;
}

/// The sizes of the plan's outputs, as far as they follow from those of its inputs.
std::vector<Dims> infer_outputs(const Plan& plan, const std::vector<Dims>& inputs) {
  std::vector<Fact> facts = plan.facts();
  for (size_t i = 0; i < inputs.size(); ++i) facts[plan.input_values()[i]].dims = inputs[i];
  for (const Plan::Entry& entry : plan.entries()) {
    const Node& node = entry.node;
    if (node.outputs.empty() || facts[node.output()].constant) continue;
    std::vector<const Fact*> operands(node.inputs.size());
    std::ranges::transform(node.inputs, operands.begin(), [&](ValueId id) { return &facts[id]; });
    std::vector<Fact> results =
        with_context(describe(node), [&] { return infer(node.op, operands); });
    for (size_t i = 0; i < results.size(); ++i) facts[node.outputs[i]] = std::move(results[i]);
  }
  std::vector<Dims> outputs;
  outputs.reserve(plan.output_values().size());
  for (const ValueId value : plan.output_values()) outputs.push_back(facts[value].dims);
  return outputs;
}

/// Finds the open sizes of the states that a stream's first call lacks.
class FirstSizes {
 public:
  FirstSizes(const Plan& plan, std::span<const StateLink> lacking, std::span<const Tensor> inputs)
      : plan_(plan), lacking_(lacking) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool lacks = std::ranges::count(lacking, i, &StateLink::input) > 0;
      dims_.push_back(lacks ? plan.facts()[plan.input_values()[i]].dims
                            : to_dims(inputs[i].shape()));
      if (!lacks && inputs[i].rank() > 0 && batch_ == 0) batch_ = inputs[i].shape()[0];
    }
  }

  /// For every input of the plan.
  std::vector<Dims> find() && {
    if (first_open() == nullptr) return dims_;
    take_from_outputs();
    const StateLink* open = first_open();
    if (open == nullptr) return dims_;
    // A batch of more than one usually shows in the output, by broadcasting.
    for (const int64_t batch : {int64_t{1}, batch_}) {
      if (std::optional<std::vector<Dims>> dims = with_batch(batch)) return *std::move(dims);
    }
    const TensorInfo& input = plan_.inputs()[open->input];
    fail(
        "the state '{0}' is {1}, and the model does not tell its size in the first call; pin that "
        "with --shape {0}=..., or give the first state with the data",
        input.name, to_string(input.shape));
  }

 private:
  const StateLink* first_open() const {
    const auto found = std::ranges::find_if(
        lacking_, [&](const StateLink& link) { return !all_constant(dims_[link.input]); });
    return found == lacking_.end() ? nullptr : &*found;
  }

  /// An output's fixed size is its input's too, and a cache that each call adds to starts empty.
  void take_from_outputs() {
    const std::vector<Dims> outputs = infer_outputs(plan_, dims_);
    for (const StateLink& link : lacking_) {
      Dims& dims = dims_[link.input];
      for (size_t axis = 0; axis < dims.size(); ++axis) {
        const Dim& next = outputs[link.output][axis];
        if (dims[axis].is_constant()) continue;
        if (next.is_constant()) {
          dims[axis] = next;
        } else if (differ(next, dims[axis])) {
          dims[axis] = 0;
        }
      }
    }
  }

  /// Nothing unless each state's one open size can be a batch, and the call then keeps it.
  std::optional<std::vector<Dims>> with_batch(int64_t batch) const {
    std::vector<Dims> dims = dims_;
    std::vector<std::pair<size_t, size_t>> kept;  // An output, and its axis.
    for (const StateLink& link : lacking_) {
      const Shape shape = to_shape(dims[link.input]);
      const size_t axis = std::ranges::find(shape, kOpen) - shape.begin();
      if (axis == shape.size()) continue;
      if (std::ranges::count(shape, kOpen) > 1 || (axis > 0 && axis + 1 == shape.size())) {
        return std::nullopt;
      }
      dims[link.input][axis] = batch;
      kept.emplace_back(link.output, axis);
    }
    try {
      const std::vector<Dims> outputs = infer_outputs(plan_, dims);
      const auto changes = [&](auto at) { return differ(outputs[at.first][at.second], batch); };
      if (std::ranges::any_of(kept, changes)) return std::nullopt;
    } catch (const InputError&) {
      return std::nullopt;
    }
    return dims;
  }

  const Plan& plan_;
  std::span<const StateLink> lacking_;
  std::vector<Dims> dims_;
  int64_t batch_ = 0;
};

}  // namespace

std::vector<StateLink> link_state(const Plan& plan, const data::StatePairs& pairs) {
  std::vector<StateLink> links;
  links.reserve(pairs.size());
  for (const auto& [output, input] : pairs) {
    links.push_back({index_of(plan.outputs(), output), index_of(plan.inputs(), input)});
  }
  return links;
}

StateCarrier::StateCarrier(const Plan& plan, std::vector<StateLink> links)
    : plan_(plan), links_(std::move(links)), state_(links_.size()) {
  for (const StateLink& link : links_) {
    const TensorInfo& output = plan.outputs()[link.output];
    const TensorInfo& input = plan.inputs()[link.input];
    if ((link.from || is_float(output.dtype)) == (link.to || is_float(input.dtype))) continue;
    fail(
        "only one of output '{}' and input '{}' stands for real numbers, so the state cannot pass "
        "between them",
        output.name, input.name);
  }
}

std::vector<Tensor> StateCarrier::complete(std::vector<Tensor> inputs, bool continues) const {
  std::vector<StateLink> lacking;
  for (size_t i = 0; i < links_.size(); ++i) {
    Tensor& input = inputs[links_[i].input];
    if (continues) {
      input = state_[i];
    } else if (input.shape() == Shape{0}) {
      lacking.push_back(links_[i]);
    }
  }
  if (lacking.empty()) return inputs;
  const std::vector<Dims> dims = FirstSizes(plan_, lacking, inputs).find();
  for (const StateLink& link : lacking) {
    const DType dtype = link.to ? DType::Float32 : plan_.inputs()[link.input].dtype;
    const Tensor zeros = Tensor::zeros(dtype, to_shape(dims[link.input]));
    inputs[link.input] = link.to ? quantized(zeros, *link.to) : zeros;
  }
  return inputs;
}

void StateCarrier::keep(std::span<const Tensor> outputs) {
  for (size_t i = 0; i < links_.size(); ++i) {
    const StateLink& link = links_[i];
    const Tensor& state = outputs[link.output];
    const TensorInfo& input = plan_.inputs()[link.input];
    require_fitting_state({plan_.outputs()[link.output].name, state.dtype(), state.shape()}, input);
    state_[i] = passed_on(state, link, input.dtype);
  }
}

void require_fitting_state(const TensorInfo& output, const TensorInfo& input) {
  if (may_be_same(to_dims(output.shape), to_dims(input.shape))) return;
  fail(
      "output '{0}' is {2}, and input '{1}', which takes it as the state, is {3}; check the pair. "
      "A state may grow only where its input's size is open",
      output.name, input.name, to_string(output.shape), to_string(input.shape));
}

}  // namespace octavo::quantizer
