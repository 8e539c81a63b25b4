#include "pipeline.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "convert.h"
#include "octavo/base/file.h"
#include "octavo/data/pipeline.h"

namespace octavo::python {
namespace {

using data::Batch;
using data::Definition;
using data::Pipeline;
using data::Port;
using ArgumentValue = decltype(data::Argument::value);

void check_signals(std::string_view /*stage*/, int64_t /*done*/, int64_t /*total*/) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// The caller keeps `function` alive.
data::Feed feed_from(nb::handle function) {
  if (function.is_none()) return nullptr;
  return [function](const data::FeedRequest& request) -> data::Feed::result_type {
    const nb::gil_scoped_acquire gil;
    const nb::object given = function(request.epoch, request.first_sample, request.samples);
    if (given.is_none()) return std::nullopt;
    std::vector<std::vector<Tensor>> outputs;
    for (const nb::handle samples : given) outputs.push_back(to_arrays(samples).tensors);
    return outputs;
  };
}

int add_node(Definition& definition, const std::string& op, const std::vector<Port>& inputs,
             const std::map<std::string, ArgumentValue>& arguments, const std::string& device,
             nb::handle feed) {
  data::Node node{op, inputs, {}, data::parse_placement(device), feed_from(feed)};
  for (const auto& [name, value] : arguments) {
    node.arguments.emplace(name, 0).first->second.value = value;
  }
  return definition.add(std::move(node)).node;
}

void bind_definition(nb::module_& module) {
  nb::class_<Port>(module, "Port").def(nb::init<int, int>());
  nb::class_<Definition>(module, "Definition")
      .def(nb::init<>())
      .def_static("parse", [](const std::string& text) { return data::parse_definition(text); })
      .def_rw("batch_size", &Definition::batch_size)
      .def_rw("num_threads", &Definition::num_threads)
      .def_rw("seed", &Definition::seed)
      .def_rw("prefetch_queue_depth", &Definition::prefetch_queue_depth)
      .def_rw("device_id", &Definition::device_id)
      .def_rw("skip_errors", &Definition::skip_errors)
      .def_rw("outputs", &Definition::outputs)
      .def("set_last_batch_policy",
           [](Definition& definition, const std::string& policy) {
             definition.last_batch_policy = data::parse_last_batch_policy(policy);
           })
      .def("add", add_node, nb::arg("op"), nb::arg("inputs"), nb::arg("arguments"),
           nb::arg("device"), nb::arg("feed").none())
      .def("serialize", [](const Definition& definition) { return serialize(definition); });
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  bind_definition(module);
  module.def("write_file", [](const std::filesystem::path& path, const nb::bytes& bytes) {
    OutputFile file(path);
    file.write(std::string_view(bytes.c_str(), bytes.size()));
    file.commit();
  });
  nb::class_<Batch>(module, "Batch")
      .def("array", [](const Batch& batch) { return to_array(batch.tensor); })
      .def(
          "on_host",
          [](Batch batch) {
            batch.tensor = move_to(Device::Cpu, batch.tensor);
            return batch;
          },
          WithoutGil())
      .def_ro("ragged_shapes", &Batch::ragged_shapes)
      .def_ro("layout", &Batch::layout);
  nb::class_<data::Skipped>(module, "Skipped")
      .def_ro("count", &data::Skipped::count)
      .def_ro("reasons", &data::Skipped::reasons);
  // Any call may wait for one on another thread, whose feed needs the GIL.
  nb::class_<Pipeline>(module, "Pipeline")
      .def(
          "__init__",
          [](Pipeline* self, const Definition& definition) {
            new (self) Pipeline(definition, check_signals);
          },
          WithoutGil())
      .def(
          "next", [](Pipeline& pipeline) { return pipeline.next(check_signals); }, WithoutGil())
      .def(
          "run", [](Pipeline& pipeline) { return pipeline.run(check_signals); }, WithoutGil())
      .def("begin_epoch", &Pipeline::begin_epoch, WithoutGil())
      .def(
          "set_last_batch_policy",
          [](Pipeline& pipeline, const std::string& policy) {
            pipeline.set_last_batch_policy(data::parse_last_batch_policy(policy));
          },
          WithoutGil())
      .def("epoch_size", &Pipeline::epoch_size, WithoutGil())
      .def("batches_per_epoch", &Pipeline::batches_per_epoch, WithoutGil())
      .def("skipped", &Pipeline::skipped, WithoutGil())
      .def("checkpoint", &Pipeline::checkpoint, WithoutGil())
      .def(
          "restore", [](Pipeline& pipeline, const std::string& text) { pipeline.restore(text); },
          WithoutGil());
}

}  // namespace octavo::python
