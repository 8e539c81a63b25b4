#include <map>
#include <utility>

#include "octavo/backends/choice/compile.h"
#include "octavo/model.h"

namespace octavo {
namespace {

using Role = Plan::Entry::Role;

bool is_view(const Plan::Entry& entry) { return !entry.step.kernel && !entry.step.evaluate; }

/// The device of each of the plan's entries. What costs nothing counts as on `home`.
std::vector<Device> find_devices(const Plan& plan, Device home) {
  const std::vector<Plan::Entry>& entries = plan.entries();
  std::vector<Device> devices(entries.size(), home);

  std::vector<Device> held_on(plan.facts().size(), home);
  for (size_t index = 0; index < entries.size(); ++index) {
    const Plan::Entry& entry = entries[index];
    if (entry.role == Role::Shapes) devices[index] = Device::Cpu;
    if (entry.role == Role::Step) {
      devices[index] = is_view(entry) ? held_on[entry.step.inputs.front()] : entry.step.device;
    }
    for (const ValueId output : entry.node.outputs) held_on[output] = devices[index];
  }

  std::vector<Device> read_on(plan.facts().size(), home);
  for (size_t index = entries.size(); index-- > 0;) {
    const Plan::Entry& entry = entries[index];
    if (entry.role == Role::Fused) devices[index] = read_on[entry.node.output()];
    if (entry.role == Role::Shapes) continue;
    for (const ValueId input : entry.node.inputs) read_on[input] = devices[index];
  }
  return devices;
}

}  // namespace

DeviceMap Model::device_map(const Resources& resources) const {
  const Plan plan = compile_for(*graph_, with_default_precision(*graph_, resources));
  const std::vector<Device> devices = find_devices(plan, resources.device);
  DeviceMap map;
  // A back end adds and drops nodes, but those that it keeps have their names.
  std::map<std::pair<std::string, std::string>, Device> by_name;
  for (size_t index = 0; index < devices.size(); ++index) {
    const Plan::Entry& entry = plan.entries()[index];
    by_name[{entry.node.name, std::string(op_name(entry.node.op))}] = devices[index];
    if (entry.role == Role::Step && devices[index] == Device::Cpu && !is_view(entry)) {
      map.cpu_steps.push_back({entry.name, entry.op});
    }
  }
  for (const Layer& layer : layers()) {
    const auto found = by_name.find({layer.name, layer.op});
    map.layers.push_back(found == by_name.end() ? resources.device : found->second);
  }
  return map;
}

}  // namespace octavo
