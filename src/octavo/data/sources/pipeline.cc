#include "octavo/data/sources/pipeline.h"

#include <memory>
#include <set>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/pipeline/batch_job.h"
#include "octavo/data/sources/labels.h"

namespace octavo::data {
namespace {

/// Leaves out the steps that the last output does not need, and the other outputs.
Program last_output_of(Program program, const Definition& definition) {
  std::set<int> needed = {definition.outputs.back().node};
  for (int index = static_cast<int>(definition.nodes.size()) - 1; index >= 0; --index) {
    if (!needed.contains(index)) continue;
    for (const Port port : definition.nodes[index].inputs) needed.insert(port.node);
    for (const auto& [name, argument] : definition.nodes[index].arguments) {
      if (const auto* port = std::get_if<Port>(&argument.value)) needed.insert(port->node);
    }
  }
  for (auto& round : program.rounds) {
    std::erase_if(round, [&](const Program::Step& step) { return !needed.contains(step.node); });
  }
  program.outputs = {program.outputs.back()};
  return program;
}

/// A batch of one for each output.
std::vector<Tensor> make_alone(const Program& program, Draw draw) {
  BatchJob job(program, {draw}, /*skip_errors=*/false);
  do {
    job.run(0);
  } while (job.end_round());
  const BatchJob::Result result = job.take_result();
  if (result.error) std::rethrow_exception(result.error);
  std::vector<Tensor> tensors;
  tensors.reserve(result.batches.size());
  for (const Batch& batch : result.batches) {
    tensors.push_back(std::get<Tensor>(move_to(Device::Cpu, batch.tensor)));
  }
  return tensors;
}

}  // namespace

Source pipeline_samples(const Definition& definition, const Binding& binding,
                        const Options& options) {
  check_options(options, false);
  if (definition.skip_errors) unsupported("skip_errors is for training; save the pipeline without");
  Program program = compile(definition, {});
  if (!program.order) fail("the pipeline has no reader, so its samples never end");
  if (binding.is_stream() &&
      (program.order->random_shuffle || program.order->shuffle_after_epoch)) {
    fail("the pipeline shuffles, and a stream's samples follow one another; save it without");
  }
  const size_t inputs = binding.fed().size();
  if (program.outputs.size() != inputs && program.outputs.size() != inputs + 1) {
    fail(
        "expected the pipeline to give the model's {} inputs and at most a label, found {} outputs",
        inputs, program.outputs.size());
  }
  for (const Input& input : binding.fed()) {
    if (!input.shape.empty()) continue;
    fail("input '{0}' is a scalar, and a pipeline gives batches; fix it with --set {0}=VALUE",
         input.name);
  }
  Position start;
  const auto draws = std::make_shared<const std::vector<Draw>>(
      Schedule(*program.order, program.order->size).take(start, LastBatchPolicy::Partial));

  Source source{.size = std::ssize(*draws), .errors_name_entry = true, .labels_need_reading = true};
  source.name = [draws, name = program.readers.front().reader.name](int64_t index) {
    return name((*draws)[index].entry);
  };
  source.labels = [draws, options, has_label = program.outputs.size() > inputs,
                   labels = last_output_of(program, definition)](int64_t index) {
    if (!has_label) fail("the pipeline has no labels; return them as its last output");
    return labels_of(make_alone(labels, (*draws)[index]).front(), options);
  };
  program.outputs.resize(inputs);
  source.read = [draws, program = std::move(program)](int64_t index) {
    return make_alone(program, (*draws)[index]);
  };
  return source;
}

}  // namespace octavo::data
