#include "octavo/runtime/stage.h"

#include <algorithm>
#include <unordered_map>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"
#include "octavo/ir/nesting.h"
#include "octavo/reference/reference.h"
#include "octavo/runtime/arena_layout.h"

namespace octavo {
namespace {

using Kind = Stage::Buffer::Kind;
using Role = Plan::Entry::Role;

/// Two lines of the GPU's cache, and what its own allocator gives.
constexpr int64_t kGpuAlignment = 256;

int entry_count(const Plan& plan) { return static_cast<int>(plan.entries().size()); }

bool is_sized_by_running(const Plan::Entry& entry) {
  return entry.step.evaluate ||
         entry.node.is<op::NonZero, op::NonMaxSuppression, op::SoftNms, op::If, op::Loop>();
}

class StageBuilder {
 public:
  StageBuilder(const Plan& plan, std::vector<Fact>& facts, const Ends& ends, ThreadPool& pool)
      : plan_(plan), facts_(facts), ends_(ends), pool_(pool) {}

  /// Fills in the facts of the entries from `begin`, at most up to `limit`, and gives their end.
  int infer_entries(int begin, int limit) {
    for (int index = begin; index < limit; ++index) {
      try {
        if (!infer_entry(plan_.entries()[index])) return index;
      } catch (const Error&) {
        rethrow_in(describe(plan_.entries()[index].node));
      }
    }
    return limit;
  }

  Stage build(int begin, int limit, std::unique_ptr<Stage::Head> head) {
    for (size_t index = 0; index < plan_.input_values().size(); ++index) {
      const ValueId input = plan_.input_values()[index];
      stage_.buffers[add_buffer(input, Kind::Input, ends_.inputs[index])].offset = index;
    }
    is_first_ = begin == 0;
    stage_.end = infer_entries(begin, limit);
    if (stage_.end < limit) stage_.gate = gate_at(plan_.entries()[stage_.end]);
    if (head) {
      begin = head->stage.end;
      take_over_from(*head);
      stage_.head = std::move(head);
    }
    for (int index = begin; index < stage_.end; ++index) {
      const Plan::Entry& entry = plan_.entries()[index];
      if (entry.role != Role::Step || is_known(entry.node)) continue;
      try {
        add_step(index);
      } catch (const Error&) {
        rethrow_in(describe(entry.node));
      }
    }
    export_values();
    stage_.arena_bytes = lay_out_arena(Device::Cpu);
    stage_.gpu_arena_bytes = lay_out_arena(Device::Cuda);
    return std::move(stage_);
  }

 private:
  bool is_known(const Node& node) const {
    return !node.outputs.empty() && facts_[node.output()].constant;
  }

  /// False if the entry must wait for the next stage.
  bool infer_entry(const Plan::Entry& entry) {
    const Node& node = entry.node;
    if (entry.role == Role::Shapes) return evaluate_now(node);
    if (!node.outputs.empty() && plan_.facts()[node.output()].constant) return true;
    if (is_sized_by_running(entry)) return false;
    if (node.is<op::Assert>() && facts_[node.inputs[0]].constant) {
      // It must fail before later entries are planned for the sizes that it guards them from.
      if (!always_holds(facts_[node.inputs[0]])) return false;
      facts_[node.output()] = Fact::of(Tensor::scalar(true));
      return true;
    }
    // The graph has inferred this already, and doing so again would check every channel's scale.
    if (entry.role == Role::Fused && node.is<op::Dequantize>() &&
        all_constant(plan_.facts()[node.inputs[0]].dims)) {
      return true;
    }

    std::vector<const Fact*> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.push_back(&facts_[input]);
    std::vector<Fact> outputs = infer(node.op, inputs);
    for (Fact& output : outputs) {
      if (!all_constant(output.dims)) return false;
      // A kernel needs the operands that decide its shapes as constants, not just inferred.
      if (output.elements && evaluate_now(node)) return true;
      output.elements.reset();
    }
    for (size_t i = 0; i < outputs.size(); ++i) facts_[node.outputs[i]] = std::move(outputs[i]);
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

  Stage::Gate gate_at(const Plan::Entry& entry) const {
    const Node& node = entry.node;
    Stage::Gate gate;
    // An op that takes sizes has them after its data.
    for (size_t i = node.is<op::Range>() ? 0 : 1; i < node.inputs.size(); ++i) {
      if (!facts_[node.inputs[i]].constant) gate.operands.push_back(node.inputs[i]);
    }
    gate.computes = is_sized_by_running(entry) || gate.operands.empty();
    if (gate.computes) gate.operands = node.inputs;
    for (const ValueId operand : gate.operands) gate.constants.push_back(facts_[operand].constant);
    return gate;
  }

  /// Gives each value that the head leaves a place for the whole batch.
  void take_over_from(Stage::Head& head) {
    for (const Stage::Export& exported : head.stage.exports) {
      const Stage::Buffer& buffer = head.stage.buffers[exported.buffer];
      const auto earlier =
          std::ranges::find(head.crossings, exported.buffer, &Stage::Head::Crossing::piece);
      if (buffer.kind == Kind::Input) {
        place(exported.value, buffer_of(plan_.input_values()[buffer.offset]));
      } else if (earlier != head.crossings.end()) {
        place(exported.value, earlier->whole);
      } else if (buffer.kind == Kind::Result) {
        head.crossings.push_back(
            {exported.buffer, add_buffer(exported.value, Kind::Arena, Device::Cpu)});
      }
    }
  }

  void add_step(int index) {
    const Plan::Entry& entry = plan_.entries()[index];
    const Step& step = entry.step;
    const bool probe = entry.node.is<op::Probe>();
    if (!step.kernel && !probe) {
      place(entry.node.output(), buffer_of(step.inputs.front()));
      return;
    }
    Stage::Task task{index};
    Operands operands{.threads = pool_.threads()};
    size_t output_bytes = 0;
    for (const ValueId output : entry.node.outputs) {
      task.outputs.push_back(add_buffer(output, Kind::Arena, step.device));
      operands.outputs.push_back(facts_[output]);
      output_bytes += stage_.buffers.back().bytes();
    }
    if (!probe && output_bytes == 0) return;
    for (const ValueId input : step.inputs) {
      task.inputs.push_back(buffer_on(step.device, input, index));
      operands.inputs.push_back(facts_[input]);
      if (step.check) task.input_shapes.push_back(facts_[input].shape());
    }
    if (!probe) task.launch = step.kernel(operands);
    stage_.tasks.push_back(std::move(task));
  }

  int add_buffer(const Stage::Buffer& buffer) {
    stage_.buffers.push_back(buffer);
    last_readers_.push_back(-1);
    return static_cast<int>(stage_.buffers.size()) - 1;
  }

  int add_buffer(ValueId value, Kind kind, Device device) {
    const Fact& fact = facts_[value];
    const int buffer = add_buffer({kind, 0, fact.dtype, fact.shape(), std::nullopt, device});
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
    const std::optional<Tensor>& constant = facts_[value].constant;
    if (!constant && is_first_) internal_error("a step reads a value that nothing computes");
    const int index = add_buffer(value, constant ? Kind::Known : Kind::Input, Device::Cpu);
    Stage::Buffer& buffer = stage_.buffers[index];
    if (constant) {
      buffer.tensor = *constant;
      if (!plan_.facts()[value].constant) stage_.constant_bytes += constant->byte_size();
    } else {
      buffer.offset = plan_.inputs().size() + stage_.imports.size();
      stage_.imports.push_back(value);
    }
    return index;
  }

  /// The value's own buffer, or its twin on the other device, which is filled once, just before its
  /// first reader.
  int buffer_on(Device device, ValueId value, int reader) {
    const int source = buffer_of(value);
    if (stage_.buffers[source].device == device) return source;
    if (!twins_.contains(source)) {
      Stage::Buffer twin = stage_.buffers[source];
      twin.device = device;
      if (twin.kind == Kind::Known) {
        twin.tensor = known_on_gpu(value, std::get<Tensor>(twin.tensor.value()));
        twins_[source] = add_buffer(twin);
      } else {
        twin.kind = Kind::Arena;
        twins_[source] = add_buffer(twin);
        Stage::Task& copy = stage_.tasks.emplace_back();
        copy.entry = reader;
        copy.inputs = {source};
        copy.outputs = {twins_[source]};
        copy.transfer = true;
      }
    }
    last_readers_[twins_[source]] = reader;
    return twins_[source];
  }

  CudaTensor known_on_gpu(ValueId value, const Tensor& tensor) const {
    const std::shared_ptr<GpuConstant>& shared = plan_.gpu_constant(value);
    if (!shared) return CudaTensor(tensor);
    return CudaTensor::borrow(tensor.dtype(), tensor.shape(), shared->data());
  }

  /// Whether later stages have the value without this one's help.
  bool is_at_hand(ValueId value) const {
    return !is_first_ && (facts_[value].constant || std::ranges::count(stage_.imports, value) > 0 ||
                          std::ranges::count(plan_.input_values(), value) > 0);
  }

  void export_values() {
    const bool last = stage_.end == entry_count(plan_);
    if (last) {
      for (const ValueId output : plan_.output_values()) buffer_of(output);
    }
    for (const ValueId value : placed_) {
      if (plan_.last_reader(value) < stage_.end || (!last && is_at_hand(value))) continue;
      const int buffer = buffer_on(last ? ends_.outputs : Device::Cpu, value, stage_.end);
      Kind& kind = stage_.buffers[buffer].kind;
      if (kind == Kind::Arena) kind = Kind::Result;
      stage_.exports.push_back({value, buffer, facts_[value].shape()});
    }
    if (last) std::ranges::sort(stage_.exports, {}, &Stage::Export::value);
  }

  size_t buffer_bytes(int buffer) const { return stage_.buffers[buffer].bytes(); }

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

  /// Gives the arena's size.
  size_t lay_out_arena(Device device) {
    const bool is_shared = device == Device::Cpu && pool_.threads() > 1;
    ArenaLayout layout(is_shared ? ArenaLayout::Style::Centred : ArenaLayout::Style::Packed);
    std::vector<size_t*> tickets;  // Each becomes an offset in the end.
    const auto take = [&](size_t bytes) {
      return layout.take(
          device == Device::Cpu ? bytes : round_up(std::max<int64_t>(bytes, 1), kGpuAlignment));
    };
    std::vector<int> live;
    if (stage_.head && device == Device::Cpu) {
      for (const auto [piece, whole] : stage_.head->crossings) {
        if (stage_.buffers[whole].kind != Kind::Arena) continue;
        stage_.buffers[whole].offset = take(buffer_bytes(whole));
        live.push_back(whole);
        tickets.push_back(&stage_.buffers[whole].offset);
      }
    }
    for (Stage::Task& task : stage_.tasks) {
      std::erase_if(live, [&](int buffer) {
        if (last_readers_[buffer] >= task.entry) return false;
        layout.give_back(stage_.buffers[buffer].offset);
        return true;
      });
      for (const int output : task.outputs) {
        Stage::Buffer& buffer = stage_.buffers[output];
        if (buffer.kind != Kind::Arena || buffer.device != device) continue;
        if (const auto donor = donor_of(task); donor && output == task.outputs.front()) {
          buffer.offset = stage_.buffers[*donor].offset;
          std::erase(live, *donor);
        } else {
          buffer.offset = take(buffer_bytes(output));
        }
        live.push_back(output);
        tickets.push_back(&buffer.offset);
      }
      if (task.transfer || plan_.entries()[task.entry].step.device != device) continue;
      task.scratch_offset = take(task.launch.scratch_bytes);
      layout.give_back(task.scratch_offset);
      tickets.push_back(&task.scratch_offset);
    }
    const std::vector<size_t> offsets = layout.offsets();
    for (size_t* ticket : tickets) *ticket = offsets[*ticket];
    return layout.peak();
  }

  const Plan& plan_;
  std::vector<Fact>& facts_;
  const Ends& ends_;
  ThreadPool& pool_;
  Stage stage_;
  bool is_first_ = true;
  std::vector<ValueId> placed_;
  std::unordered_map<ValueId, int> buffer_indices_;
  std::vector<int> last_readers_;  // By buffer, over all the values in it.
  std::unordered_map<int, int> twins_;
};

}  // namespace

Stage prepare_stage(const Plan& plan, int begin, std::vector<Fact>& facts, const Ends& ends,
                    ThreadPool& pool, std::unique_ptr<Stage::Head> head) {
  return StageBuilder(plan, facts, ends, pool).build(begin, entry_count(plan), std::move(head));
}

Stage prepare_piece(const Plan& plan, int end, std::vector<Fact>& facts, const Ends& ends) {
  ThreadPool alone(1);
  return StageBuilder(plan, facts, ends, alone).build(0, end, nullptr);
}

int infer_stage(const Plan& plan, std::vector<Fact>& facts, ThreadPool& pool) {
  return StageBuilder(plan, facts, {}, pool).infer_entries(0, entry_count(plan));
}

}  // namespace octavo
