#include "octavo/api/run_data.h"

#include <algorithm>
#include <array>
#include <utility>

#include "octavo/api/engine_state.h"
#include "octavo/api/files.h"
#include "octavo/api/open_data.h"
#include "octavo/api/quantized_inputs.h"
#include "octavo/api/streams.h"
#include "octavo/base/error.h"
#include "octavo/formats/numpy/npz_writer.h"
#include "octavo/quantize/runner.h"
#include "octavo/quantize/state_carrier.h"
#include "octavo/tensor/elements.h"

namespace octavo {
namespace {

/// `output` without the rows that come from the repeats that filled up the sample's batch.
Tensor real_rows(const Tensor& output, const data::Sample& sample) {
  const bool has_rows = output.rank() > 0 && output.shape()[0] == sample.items + sample.repeats;
  return has_rows ? rows_of(output, 0, sample.items) : output;
}

/// Makes `total` the shape of an array of that shape with `rows` added.
void add_rows(Shape& total, Shape rows) {
  if (rows.empty()) rows = {1};
  if (total.empty()) {
    total = std::move(rows);
    return;
  }
  total.front() += rows.front();
  for (size_t axis = 1; axis < total.size(); ++axis) {
    if (total[axis] != rows[axis]) total[axis] = kOpen;
  }
}

using Consume = std::function<void(const data::Sample&, const std::vector<Tensor>& outputs)>;

/// A port that only hands a state's integers on shows no scale, and has that of the other.
std::vector<quantizer::StateLink> links_of(const Engine::State& engine,
                                           const data::StatePairs& pairs) {
  const auto scale_of = [](const data::Input& port) -> std::optional<Quantization> {
    if (!port.integers) return std::nullopt;
    return Quantization{port.integers->dtype, {port.integers->affine}};
  };
  std::vector<quantizer::StateLink> links = quantizer::link_state(engine.plan, pairs);
  for (quantizer::StateLink& link : links) {
    link.from = scale_of(engine.sample_outputs[link.output]);
    link.to = scale_of(engine.sample_inputs[link.input]);
    if (engine.plan.outputs()[link.output].dtype != engine.plan.inputs()[link.input].dtype)
      continue;
    if (!link.from) link.from = link.to;
    if (!link.to) link.to = link.from;
  }
  return links;
}

void run_one_by_one(const Engine& engine, const data::Samples& samples, const quantizer::Job& job,
                    const Consume& consume) {
  quantizer::StateCarrier state(engine.state().plan,
                                links_of(engine.state(), samples.description().state));
  data::for_each_sample(samples, job.pool, [&](int64_t index, const data::Sample& sample) {
    job.report("running", index, samples.size());
    consume(sample, with_context(sample.name, [&] {
              std::vector<Tensor> outputs =
                  engine.run(state.complete(sample.inputs, sample.continues));
              state.keep(outputs);
              return outputs;
            }));
  });
  job.report("running", samples.size(), samples.size());
}

/// One sample at a time would leave the GPU idle for most of it.
void run_side_by_side(const Engine& engine, const data::Samples& samples, const quantizer::Job& job,
                      const Consume& consume) {
  const auto run = [&](const quantizer::Visit& visit) -> quantizer::Commit {
    std::vector<Tensor> outputs = visit.contexts[0]->run(visit.sample.inputs);
    visit.held_bytes = 0;
    for (const Tensor& output : outputs) visit.held_bytes += output.byte_size();
    data::Sample sample = visit.sample;
    sample.inputs.clear();
    return [&consume, sample, outputs] { consume(sample, outputs); };
  };
  quantizer::run_samples(std::array{&engine.state().plan}, samples, job, "running", run);
}

std::unique_ptr<data::Samples> open_for(const Engine::State& engine, const Data& data,
                                        const Progress& progress) {
  data::Options options = data.options;
  use_stored_preprocessing(engine.metadata, options);
  const std::vector<data::Input> inputs =
      stream_inputs(engine.sample_inputs, engine.sample_outputs, engine.metadata, options);
  return with_integer_inputs(open_data(data.source, inputs, options, progress), inputs);
}

/// Shows `consume` the samples in order.
void run_all(const Engine& engine, const data::Samples& samples, const Progress& progress,
             const Consume& consume) {
  const quantizer::Job job{engine.state().pool, progress, engine.device()};
  const bool in_turn = engine.device() == Device::Cpu || !samples.description().state.empty();
  (in_turn ? run_one_by_one : run_side_by_side)(engine, samples, job, consume);
}

/// For each output: whether its first size must be the batch's, and is not so by chance, as the
/// number of boxes that were found may be.
std::vector<bool> batched_outputs(const Graph& graph, const data::Sample& sample) {
  std::vector<Fact> facts;
  for (const Value& value : graph.values()) facts.push_back(value.fact);
  const int64_t batch = sample.items + sample.repeats;
  for (const Port& input : graph.inputs()) {
    Dims& dims = facts[input.value].dims;
    if (!dims.empty() && !dims.front().is_constant()) dims.front() = batch;
  }
  for (const Node& node : graph.nodes()) {
    std::vector<const Fact*> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.push_back(&facts[input]);
    try {
      std::ranges::move(infer(node.op, inputs), facts.begin() + node.output());
    } catch (const InputError&) {
      break;  // An input's first axis is no batch.
    }
  }
  std::vector<bool> batched;
  for (const Port& output : graph.outputs()) {
    const Dims& dims = facts[output.value].dims;
    batched.push_back(!dims.empty() && dims.front().is(batch));
  }
  return batched;
}

/// It shares `batch`.
Tensor row_of(const Tensor& batch, int64_t row) {
  return rows_of(batch, row, 1).reshaped({batch.shape().begin() + 1, batch.shape().end()});
}

}  // namespace

std::vector<std::vector<Tensor>> run_items(const Model& model, const Engine& engine,
                                           const Data& data, bool whole_calls) {
  const auto samples = open_for(engine.state(), data, {});
  if (const data::StatePairs state = samples->description().state; !state.empty()) {
    fail(
        "the model carries '{}' from call to call, so its samples cannot be run apart; give that "
        "input with each sample, or run the stream in one process",
        state.begin()->second);
  }
  std::vector<std::vector<Tensor>> items(engine.outputs().size());
  std::vector<bool> batched;
  const auto split = [&](const data::Sample& sample, const std::vector<Tensor>& outputs) {
    if (whole_calls) {
      for (size_t i = 0; i < outputs.size(); ++i) items[i].push_back(outputs[i]);
      return;
    }
    if (batched.empty()) batched = batched_outputs(model.graph(), sample);
    const int64_t batch = sample.items + sample.repeats;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!batched[i] && batch > 1) {
        fail(
            "the model takes {} samples in a call, and its output '{}' is {}, with no row for "
            "each; use a batch size of 1, or cut that output off",
            batch, engine.outputs()[i].name, to_string(outputs[i].shape()));
      }
      for (int64_t row = 0; row < sample.items; ++row) {
        items[i].push_back(batched[i] ? row_of(outputs[i], row) : outputs[i]);
      }
    }
  };
  run_all(engine, *samples, {}, split);
  return items;
}

RunResult run_to_file(const Engine& engine, const Data& data, const std::filesystem::path& path,
                      const Progress& progress) {
  if (suffix_of(path) != ".npz") {
    fail("cannot write '{}': the name of a file of outputs must end in .npz", path.string());
  }
  numpy::NpzWriter writer(path);
  const auto samples = open_for(engine.state(), data, progress);

  RunResult result{.outputs = engine.outputs()};
  for (TensorInfo& output : result.outputs) output.shape.clear();
  const auto write = [&](const data::Sample& sample, const std::vector<Tensor>& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor rows = real_rows(outputs[i], sample);
      writer.append(result.outputs[i].name, rows);
      add_rows(result.outputs[i].shape, rows.shape());
    }
    result.items += sample.items;
  };
  const auto calls = quantizer::in_best_calls(std::array{&engine.state().plan}, *samples,
                                              {engine.state().pool, progress, engine.device()});
  run_all(engine, *calls, progress, write);
  writer.commit();
  return result;
}

}  // namespace octavo
