#include "octavo/runtime/context.h"

#include <algorithm>
#include <chrono>
#include <list>

#include "octavo/base/error.h"
#include "octavo/runtime/stage.h"
#include "octavo/tensor/memory.h"

namespace octavo {
namespace {

using Kind = Stage::Buffer::Kind;

constexpr size_t kRememberedShapes = 16;

void check_input(const TensorInfo& expected, const Tensor& found) {
  const auto fits = [](int64_t wanted, int64_t size) { return wanted == kOpen || wanted == size; };
  if (found.dtype() != expected.dtype || !std::ranges::equal(expected.shape, found.shape(), fits)) {
    fail("input '{}': expected {} {}, found {} {}", expected.name, to_string(expected.dtype),
         to_string(expected.shape), to_string(found.dtype()), to_string(found.shape()));
  }
}

}  // namespace

class Context::State {
 public:
  State(const Plan& plan, ThreadPool& pool) : plan_(plan), pool_(pool) {}

  size_t arena_bytes() const { return arena_bytes_; }

  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options) {
    if (inputs.size() != plan_.inputs().size()) {
      fail("expected {} inputs, found {}", plan_.inputs().size(), inputs.size());
    }
    for (size_t i = 0; i < inputs.size(); ++i) check_input(plan_.inputs()[i], inputs[i]);
    timed_steps_ = 0;

    const Prepared& first = prepared_for(inputs);
    execute(first.stage, inputs, options);
    if (is_last(first.stage)) return take_outputs(first.stage, inputs);

    // Later stages depend on this call's data, so they are not remembered.
    std::vector<Fact> facts = first.facts;
    publish(first.stage, inputs, facts);
    for (int begin = first.stage.end;;) {
      const Stage stage = prepare_stage(plan_, begin, facts, pool_.threads());
      execute(stage, inputs, options);
      if (is_last(stage)) return take_outputs(stage, inputs);
      if (stage.end == begin) internal_error("a shape depends on a value that nothing computes");
      publish(stage, inputs, facts);
      begin = stage.end;
    }
  }

 private:
  struct Prepared {
    std::vector<Shape> input_shapes;
    Stage stage;
    std::vector<Fact> facts;  // Only if there are more stages.
  };

  bool is_last(const Stage& stage) const { return stage.end == std::ssize(plan_.entries()); }

  const Prepared& prepared_for(std::span<const Tensor> inputs) {
    const auto found = std::ranges::find_if(recent_, [&](const Prepared& prepared) {
      return std::ranges::equal(prepared.input_shapes, inputs, {}, {}, &Tensor::shape);
    });
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      return recent_.front();
    }
    Prepared prepared{.facts = plan_.facts()};
    std::string described;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape& shape = inputs[i].shape();
      prepared.input_shapes.push_back(shape);
      prepared.facts[plan_.input_values()[i]].dims = to_dims(shape);
      described +=
          fmt::format("{}'{}' {}", i == 0 ? "" : ", ", plan_.inputs()[i].name, to_string(shape));
    }
    prepared.stage = with_context("the model cannot take " + described, [&] {
      return prepare_stage(plan_, 0, prepared.facts, pool_.threads());
    });
    if (is_last(prepared.stage)) prepared.facts = std::vector<Fact>();
    if (recent_.size() == kRememberedShapes) recent_.pop_back();
    return recent_.emplace_front(std::move(prepared));
  }

  void bind_buffers(const Stage& stage, std::span<const Tensor> inputs) {
    if (stage.arena_bytes > arena_bytes_) {
      arena_bytes_ = 0;
      arena_.reset();
      arena_ = allocate(stage.arena_bytes);
      arena_bytes_ = stage.arena_bytes;
    }
    results_.clear();
    results_.resize(stage.buffers.size());
    addresses_.resize(stage.buffers.size());
    for (size_t index = 0; index < stage.buffers.size(); ++index) {
      const Stage::Buffer& buffer = stage.buffers[index];
      if (buffer.kind == Kind::Result) results_[index].emplace(buffer.dtype, buffer.shape);
      addresses_[index] = buffer.kind == Kind::Arena
                              ? arena_.get() + buffer.offset
                              : const_cast<std::byte*>(tensor_of(stage, index, inputs).data());
    }
  }

  /// For any buffer outside the arena.
  const Tensor& tensor_of(const Stage& stage, size_t index, std::span<const Tensor> inputs) const {
    const Stage::Buffer& buffer = stage.buffers[index];
    if (buffer.kind == Kind::Input) return inputs[buffer.offset];
    return (buffer.kind == Kind::Known ? buffer.tensor : results_[index]).value();
  }

  void execute(const Stage& stage, std::span<const Tensor> inputs, const RunOptions& options) {
    using Clock = std::chrono::steady_clock;
    bind_buffers(stage, inputs);
    for (const Stage::Task& task : stage.tasks) {
      const Plan::Entry& entry = plan_.entries()[task.entry];
      if (const auto* probe = entry.node.as<op::Probe>()) {
        const int buffer = task.inputs.front();
        const auto count = static_cast<size_t>(element_count(stage.buffers[buffer].shape));
        const auto* values = reinterpret_cast<const float*>(addresses_[buffer]);
        if (options.observer) options.observer(probe->slot, {values, count});
      } else if (options.profile == nullptr) {
        launch(task, entry);
      } else {
        const auto start = Clock::now();
        launch(task, entry);
        record(*options.profile, entry,
               std::chrono::duration<double>(Clock::now() - start).count());
      }
    }
  }

  void launch(const Stage::Task& task, const Plan::Entry& entry) {
    task_inputs_.clear();
    task_outputs_.clear();
    for (const int buffer : task.inputs) task_inputs_.push_back(addresses_[buffer]);
    for (const int buffer : task.outputs) task_outputs_.push_back(addresses_[buffer]);
    try {
      task.launch.run({task_inputs_, task_outputs_, arena_.get() + task.scratch_offset, pool_});
    } catch (const Error&) {
      rethrow_in(fmt::format("{} '{}'", entry.op, entry.name));
    }
  }

  void record(std::vector<StepTime>& profile, const Plan::Entry& entry, double seconds) {
    // Data decides which steps have anything to do, so a call may have steps that earlier ones
    // lack.
    auto row = std::find_if(
        profile.begin() + timed_steps_, profile.end(),
        [&](const StepTime& step) { return step.name == entry.name && step.op == entry.op; });
    if (row == profile.end()) {
      row = profile.insert(profile.begin() + timed_steps_,
                           {entry.name, entry.op, entry.step.kernel_name});
    }
    row->seconds += seconds;
    timed_steps_ = row - profile.begin() + 1;
  }

  void publish(const Stage& stage, std::span<const Tensor> inputs, std::vector<Fact>& facts) const {
    for (const Stage::Export& exported : stage.exports) {
      facts[exported.value] =
          Fact::of(tensor_of(stage, exported.buffer, inputs).reshaped(exported.shape));
    }
  }

  std::vector<Tensor> take_outputs(const Stage& stage, std::span<const Tensor> inputs) {
    std::vector<Tensor> outputs;
    outputs.reserve(plan_.output_values().size());
    for (const ValueId value : plan_.output_values()) {
      const auto exported = std::ranges::find(stage.exports, value, &Stage::Export::value);
      const Tensor tensor = tensor_of(stage, exported->buffer, inputs).reshaped(exported->shape);
      // The caller may write to an output, so it shares nothing with an input, weight or other one.
      const bool own = stage.buffers[exported->buffer].kind == Kind::Result &&
                       std::ranges::none_of(outputs, [&](const Tensor& earlier) {
                         return earlier.data() == tensor.data();
                       });
      outputs.push_back(own ? tensor : tensor.clone());
    }
    results_.clear();
    return outputs;
  }

  const Plan& plan_;
  ThreadPool& pool_;
  std::list<Prepared> recent_;  // The latest first.
  std::shared_ptr<std::byte> arena_;
  size_t arena_bytes_ = 0;

  // Members only so that a warm call does not allocate them.
  std::vector<std::byte*> addresses_;
  std::vector<std::optional<Tensor>> results_;
  std::vector<const std::byte*> task_inputs_;
  std::vector<std::byte*> task_outputs_;
  int64_t timed_steps_ = 0;
};

Context::Context(const Plan& plan, ThreadPool& pool)
    : state_(std::make_unique<State>(plan, pool)) {}

Context::~Context() = default;

std::vector<Tensor> Context::run(std::span<const Tensor> inputs, const RunOptions& options) {
  return state_->run(inputs, options);
}

size_t Context::arena_bytes() const { return state_->arena_bytes(); }

}  // namespace octavo
