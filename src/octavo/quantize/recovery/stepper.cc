#include "octavo/quantize/recovery/stepper.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "octavo/backends/choice/compile.h"
#include "octavo/passes/builder.h"

namespace octavo::quantizer {
namespace {

/// Samples that a function makes.
class MadeSamples final : public data::Samples {
 public:
  MadeSamples(int64_t size, std::function<data::Sample(int64_t)> make)
      : size_(size), make_(std::move(make)) {}
  int64_t size() const override { return size_; }
  data::Sample at(int64_t index) const override { return make_(index); }

 private:
  int64_t size_;
  std::function<data::Sample(int64_t)> make_;
};

}  // namespace

Stepper::Stepper(const Graph& graph, const std::vector<std::vector<ValueId>>& stops, size_t memory)
    : graph_(graph), memory_(memory) {
  for (size_t index = 0; index < stops.size(); ++index) {
    segments_.push_back(segment_to(stops[index], index));
  }
  for (const auto& [value, index] : made_in_) {
    if (read_until_.contains(value)) segments_[index].outputs.push_back(value);
  }
}

Stepper::Segment Stepper::segment_to(std::span<const ValueId> stop, size_t index) {
  Segment segment;
  std::set<ValueId> held;
  const auto is_held = [&](ValueId value) {
    const auto made = made_in_.find(value);
    return made == made_in_.end() ? graph_.producer(value) == nullptr : made->second < index;
  };
  std::vector<ValueId> pending;
  for (const ValueId value : stop) {
    read_until_[value] = index + 1;
    if (!is_held(value)) pending.push_back(value);
  }
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (graph_.constant(value) != nullptr) continue;
    if (is_held(value)) {
      held.insert(value);
      continue;
    }
    const Node& node = *graph_.producer(value);
    // A Dequantize is repeated for each reader, so that its integers are what is held.
    if (!node.is<op::Dequantize>() || std::ranges::count(stop, value) > 0) {
      for (const ValueId output : node.outputs) made_in_[output] = index;
    }
    if (!segment.nodes.insert(graph_.value(value).producer).second) continue;
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  for (const ValueId value : held) {
    read_until_[value] = std::max(read_until_[value], index);
    (graph_.fact(value).elements ? segment.sizes : segment.inputs).push_back(value);
  }
  return segment;
}

bool Stepper::add(const data::Sample& sample) {
  State& state = states_.emplace_back(State{sample.name});
  for (size_t i = 0; i < sample.inputs.size(); ++i) {
    state.values[graph_.inputs()[i].value] = sample.inputs[i];
  }
  tidy(state);
  if (!is_overfull()) return true;
  states_.pop_back();
  return false;
}

void Stepper::truncate(int64_t count) { states_.resize(std::min(count, size())); }

bool Stepper::is_overfull() const {
  constexpr int64_t kEnoughSamples = 64;
  size_t total = 0;
  for (const State& state : states_) total += state.bytes;
  return size() > 1 && total > (size() > kEnoughSamples ? memory_ / 256 : memory_);
}

void Stepper::tidy(State& state) const {
  std::erase_if(state.values, [&](const auto& entry) {
    const auto until = read_until_.find(entry.first);
    return until == read_until_.end() || until->second < done_;
  });
  state.bytes = 0;
  for (const auto& [value, tensor] : state.values) state.bytes += tensor.byte_size();
}

const Tensor& Stepper::tensor(int64_t sample, ValueId value) const {
  const Tensor* constant = graph_.constant(value);
  return constant != nullptr ? *constant : states_[sample].values.at(value);
}

Graph Stepper::graph_of(const Segment& segment, const Values& example) const {
  Builder builder;
  std::map<ValueId, ValueId> copies;
  for (const ValueId value : segment.inputs) {
    const auto& [name, fact, producer] = graph_.value(value);
    // Values may share a name, and inputs may not.
    copies[value] =
        builder.graph().add_input(name + "/" + std::to_string(value), fact.dtype, fact.shape());
  }
  for (const ValueId value : segment.sizes) copies[value] = builder.constant(example.at(value));
  const auto copy_of = [&](ValueId value) {
    if (!copies.contains(value)) copies[value] = builder.constant(*graph_.constant(value));
    return copies[value];
  };
  const auto dequantize = [&](const QuantizedTensor& tensor) {
    return builder.add(op::Dequantize{tensor.quantization}, {builder.constant(tensor.integers)});
  };
  for (const NodeId id : segment.nodes) {
    const Node& node = graph_.nodes()[id];
    builder.set_scope(node.name);
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& input : inputs) input = copy_of(input);
    if (const auto found = replaced_.find(id); found != replaced_.end()) {
      inputs = {inputs[0], dequantize(found->second.weights)};
      if (found->second.bias) inputs.push_back(dequantize(*found->second.bias));
    }
    const std::vector<ValueId> outputs = builder.add_all(node.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) copies[node.outputs[i]] = outputs[i];
  }
  for (const ValueId value : segment.outputs) {
    builder.graph().add_output(std::to_string(value), copies.at(value));
  }
  return std::move(builder.graph()).pruned();
}

void Stepper::run(const Segment& segment, const std::vector<int64_t>& members, ThreadPool& pool) {
  const Plan plan = compile_for(graph_of(segment, states_[members.front()].values), {});
  const MadeSamples samples(std::ssize(members), [&](int64_t i) {
    if (members[i] >= size()) return data::Sample();
    const State& state = states_[members[i]];
    data::Sample sample{state.name};
    for (const ValueId value : segment.inputs) sample.inputs.push_back(state.values.at(value));
    return sample;
  });
  const Progress silent;
  run_samples(std::array{&plan}, samples, {pool, silent}, "", [&](const Visit& visit) -> Commit {
    const int64_t index = members[visit.index];
    std::vector<Tensor> outputs;
    if (index < size()) outputs = visit.contexts[0]->run(visit.sample.inputs);
    for (const Tensor& output : outputs) visit.held_bytes += output.byte_size();
    // Commits come in the samples' order, so threads have no say in which samples are let go.
    return [this, &segment, index, outputs] {
      if (index >= size()) return;
      Values& values = states_[index].values;
      for (size_t i = 0; i < outputs.size(); ++i) values[segment.outputs[i]] = outputs[i];
      tidy(states_[index]);
      while (is_overfull()) states_.pop_back();
    };
  });
}

void Stepper::advance(ThreadPool& pool) {
  const Segment& segment = segments_[done_++];
  if (segment.nodes.empty()) return;
  std::vector<int64_t> waiting(states_.size());
  std::iota(waiting.begin(), waiting.end(), 0);
  while (!waiting.empty()) {
    const auto has_same_sizes = [&, first = waiting.front()](int64_t index) {
      return std::ranges::all_of(segment.sizes, [&](ValueId value) {
        return states_[index].values.at(value) == states_[first].values.at(value);
      });
    };
    const auto others = std::ranges::stable_partition(waiting, has_same_sizes).begin();
    const std::vector<int64_t> members(waiting.begin(), others);
    waiting.erase(waiting.begin(), others);
    run(segment, members, pool);
    std::erase_if(waiting, [&](int64_t index) { return index >= size(); });
  }
}

}  // namespace octavo::quantizer
