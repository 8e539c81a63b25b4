#include "octavo/runtime/stage.h"

#include <algorithm>
#include <unordered_map>

#include "octavo/base/error.h"
#include "octavo/reference/reference.h"
#include "octavo/runtime/arena_layout.h"

namespace octavo {
namespace {

using Kind = Stage::Buffer::Kind;
using Role = Plan::Entry::Role;

size_t bytes_of(DType dtype, const Shape& shape) { return element_count(shape) * size_of(dtype); }

class StageBuilder {
 public:
  StageBuilder(const Plan& plan, std::vector<Fact>& facts, int threads)
      : plan_(plan), facts_(facts), threads_(threads) {}

  Stage build(int begin) {
    for (size_t index = 0; index < plan_.input_values().size(); ++index) {
      const ValueId input = plan_.input_values()[index];
      stage_.buffers[add_buffer(input, Kind::Input)].offset = index;
    }
    const auto entry_count = std::ssize(plan_.entries());
    for (stage_.end = begin; stage_.end < entry_count; ++stage_.end) {
      const Node& node = plan_.entries()[stage_.end].node;
      if (!with_context(describe(node), [&] { return add_entry(stage_.end); })) break;
    }
    export_values();
    lay_out_arena();
    return std::move(stage_);
  }

 private:
  /// False if the entry must wait for the next stage.
  bool add_entry(int index) {
    const Plan::Entry& entry = plan_.entries()[index];
    const Node& node = entry.node;
    if (entry.role == Role::Shapes) return evaluate_now(node);
    if (!node.outputs.empty() && facts_[node.output()].constant) return true;

    std::vector<const Fact*> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.push_back(&facts_[input]);
    std::vector<Fact> outputs = infer(node.op, inputs);
    for (Fact& output : outputs) {
      if (!all_constant(output.dims)) return evaluate_now(node);
      // A kernel needs the operands that decide its shapes as constants, not just inferred.
      if (output.elements && evaluate_now(node)) return true;
      output.elements.reset();
    }
    for (size_t i = 0; i < outputs.size(); ++i) facts_[node.outputs[i]] = std::move(outputs[i]);
    if (entry.role == Role::Step) add_step(index);
    return true;
  }

  /// False if an input's elements are not known yet.
  bool evaluate_now(const Node& node) {
    if (node.is<op::ShapeOf>()) {
      facts_[node.output()] = Fact::of(Tensor::vector(facts_[node.inputs[0]].shape()));
      return true;
    }
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) {
      const std::optional<Tensor>& constant = facts_[input].constant;
      if (!constant) return false;
      inputs.push_back(*constant);
    }
    const std::vector<Tensor> outputs = reference::evaluate(node.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) facts_[node.outputs[i]] = Fact::of(outputs[i]);
    return true;
  }

  void add_step(int index) {
    const Plan::Entry& entry = plan_.entries()[index];
    Stage::Task task{index};
    Operands operands{.threads = threads_};
    for (const ValueId input : entry.step.inputs) {
      task.inputs.push_back(buffer_of(input));
      operands.inputs.push_back(facts_[input]);
    }
    const bool probe = entry.node.is<op::Probe>();
    if (!entry.step.kernel && !probe) {
      place(entry.node.output(), task.inputs.front());
      return;
    }
    size_t output_bytes = 0;
    for (const ValueId output : entry.node.outputs) {
      task.outputs.push_back(add_buffer(output, Kind::Arena));
      operands.outputs.push_back(facts_[output]);
      output_bytes += bytes_of(facts_[output].dtype, facts_[output].shape());
    }
    if (!probe) {
      if (output_bytes == 0) return;
      task.launch = entry.step.kernel(operands);
    }
    stage_.tasks.push_back(std::move(task));
  }

  int add_buffer(ValueId value, Kind kind) {
    const Fact& fact = facts_[value];
    stage_.buffers.push_back({kind, 0, fact.dtype, fact.shape()});
    last_readers_.push_back(-1);
    const auto buffer = static_cast<int>(stage_.buffers.size()) - 1;
    place(value, buffer);
    return buffer;
  }

  void place(ValueId value, int buffer) {
    placed_.push_back(value);
    buffer_indices_[value] = buffer;
    last_readers_[buffer] = std::max(last_readers_[buffer], plan_.last_reader(value));
  }

  int buffer_of(ValueId value) {
    if (const auto found = buffer_indices_.find(value); found != buffer_indices_.end()) {
      return found->second;
    }
    if (!facts_[value].constant) internal_error("a step reads a value that nothing computes");
    const int buffer = add_buffer(value, Kind::Known);
    stage_.buffers[buffer].tensor = facts_[value].constant;
    return buffer;
  }

  void export_values() {
    const bool last = stage_.end == std::ssize(plan_.entries());
    if (last) {
      for (const ValueId output : plan_.output_values()) buffer_of(output);
    }
    for (const ValueId value : placed_) {
      const int buffer = buffer_indices_.at(value);
      Kind& kind = stage_.buffers[buffer].kind;
      if (plan_.last_reader(value) < stage_.end) continue;
      if (kind == Kind::Arena) kind = Kind::Result;
      stage_.exports.push_back({value, buffer, facts_[value].shape()});
    }
  }

  size_t buffer_bytes(int buffer) const {
    return bytes_of(stage_.buffers[buffer].dtype, stage_.buffers[buffer].shape);
  }

  /// The buffer that the task's first output can take over.
  std::optional<int> donor_of(const Stage::Task& task) const {
    if (!task.launch.may_overwrite) return std::nullopt;
    const int donor = task.inputs[*task.launch.may_overwrite];
    const bool fits = stage_.buffers[donor].kind == Kind::Arena &&
                      last_readers_[donor] == task.entry &&
                      std::ranges::count(task.inputs, donor) == 1 &&
                      buffer_bytes(donor) == buffer_bytes(task.outputs.front());
    return fits ? std::optional(donor) : std::nullopt;
  }

  void lay_out_arena() {
    ArenaLayout layout;
    std::vector<int> live;
    for (Stage::Task& task : stage_.tasks) {
      std::erase_if(live, [&](int buffer) {
        if (last_readers_[buffer] >= task.entry) return false;
        layout.give_back(stage_.buffers[buffer].offset);
        return true;
      });
      for (const int output : task.outputs) {
        Stage::Buffer& buffer = stage_.buffers[output];
        if (buffer.kind != Kind::Arena) continue;
        if (const auto donor = donor_of(task); donor && output == task.outputs.front()) {
          buffer.offset = stage_.buffers[*donor].offset;
          std::erase(live, *donor);
        } else {
          buffer.offset = layout.take(buffer_bytes(output));
        }
        live.push_back(output);
      }
      task.scratch_offset = layout.take(task.launch.scratch_bytes);
      layout.give_back(task.scratch_offset);
    }
    stage_.arena_bytes = layout.peak();
  }

  const Plan& plan_;
  std::vector<Fact>& facts_;
  int threads_;
  Stage stage_;
  std::vector<ValueId> placed_;
  std::unordered_map<ValueId, int> buffer_indices_;
  std::vector<int> last_readers_;  // By buffer, over all the values in it.
};

}  // namespace

Stage prepare_stage(const Plan& plan, int begin, std::vector<Fact>& facts, int threads) {
  return StageBuilder(plan, facts, threads).build(begin);
}

}  // namespace octavo
