#include "octavo/data/gpu/placement.h"

#include <utility>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/device/gpu.h"

namespace octavo::data {
namespace {

Value marked(Value value) {
  std::visit([](auto& each) { each.on_gpu = true; }, value);
  return value;
}

Value uploaded(const Value& value) {
  const auto* plan = std::get_if<ImagePlan>(&value);
  return marked(plan ? settled(*plan) : value);
}

void check_device(const Node& node) {
  const std::string device = to_string(node.device);
  if (node.op.starts_with("decoders.")) {
    if (node.device == Placement::Gpu) fail("a decoder takes device='mixed' or 'cpu', not 'gpu'");
  } else if (node.op.starts_with("readers.") || node.op.starts_with("random.") ||
             node.op.starts_with("tfrecord.")) {
    unsupported("it runs on the host, not with device='{}'; move its result with .gpu()", device);
  } else if (node.device == Placement::Mixed) {
    fail("only a decoder takes device='mixed'; use 'gpu'");
  }
}

}  // namespace

bool is_on_gpu(const Definition& definition, Port port) {
  return definition.nodes[port.node].device != Placement::Cpu;
}

void check_placement(const Definition& definition, const Node& node) {
  for (const Port port : node.inputs) {
    if (!is_on_gpu(definition, port) || node.device == Placement::Gpu) continue;
    unsupported(
        "with device='{}' it needs its input on the host, and {} leaves it on the GPU. Values do "
        "not come back within a pipeline: keep both on one device, or call as_cpu() on the batch",
        to_string(node.device), definition.nodes[port.node].op);
  }
  for (const auto& [name, argument] : node.arguments) {
    const auto* port = std::get_if<Port>(&argument.value);
    if (port && is_on_gpu(definition, *port)) {
      fail("an argument is read on the host, and '{}' is on the GPU; leave out its .gpu()", name);
    }
  }
  if (node.device == Placement::Cpu) return;
  check_device(node);
  if (definition.device_id != 0) {
    unsupported(
        "Octavo uses GPU 0, and device_id is {}. Leave it out, and choose each process's GPU with "
        "CUDA_VISIBLE_DEVICES",
        definition.device_id);
  }
  with_context(fmt::format("device='{}' needs a GPU", to_string(node.device)), cuda::gpu);
}

Operator placed_on_gpu(Operator op, Placement device, Slot input) {
  op.run = [run = std::move(op.run), device, input](const Call& call) {
    if (device == Placement::Mixed ||
        std::visit([](const auto& each) { return each.on_gpu; }, call.values[input])) {
      return marked(run(call));
    }
    std::vector<Value> values(call.values.begin(), call.values.end());
    values[input] = uploaded(values[input]);
    Call moved = call;
    moved.values = values;
    return marked(run(moved));
  };
  return op;
}

}  // namespace octavo::data
