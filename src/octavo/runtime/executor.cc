#include "octavo/runtime/executor.h"

#include <algorithm>
#include <numeric>

#include "octavo/base/error.h"
#include "octavo/tensor/memory.h"

namespace octavo {
namespace {

using Kind = Stage::Buffer::Kind;

std::byte* address_of(const AnyTensor& tensor) {
  return const_cast<std::byte*>(std::visit([](const auto& held) { return held.data(); }, tensor));
}

bool is_callers(const Stage::Buffer& buffer) {
  return buffer.kind == Kind::Input || buffer.kind == Kind::Result;
}

}  // namespace

/// Runs pieces of a batch on one thread, in memory of its own.
struct Executor::Worker {
  explicit Worker(const Plan& plan) : executor(plan, alone) {}

  ThreadPool alone{1};
  Executor executor;
  std::vector<Input> inputs;
  std::vector<Destination> destinations;
  std::vector<StepTime> profile;  ///< A row for each of the head's tasks, or none.
};

Executor::Executor(const Plan& plan, ThreadPool& pool) : plan_(plan), pool_(pool) {}

Executor::~Executor() = default;

size_t Executor::arena_bytes() const {
  size_t bytes = arena_bytes_ + recycler_.bytes() + (lane_ ? lane_->arena_bytes() : 0);
  for (const auto& worker : workers_) bytes += worker->executor.arena_bytes_;
  return bytes;
}

GpuLane& Executor::lane() {
  if (!lane_) lane_ = std::make_unique<GpuLane>(plan_, pool_);
  return *lane_;
}

void Executor::execute(const Stage& stage, Experience& experience, std::span<const Input> inputs,
                       std::span<const Destination> destinations, const RunOptions& options) {
  if (lane_) cuda::gpu();  // Refuses the child of a fork.
  if (!experience.tried) reserve(stage);
  bind_buffers(stage, inputs, destinations);
  if (stage.head) {
    if (!experience.of_head) experience.of_head = std::make_unique<Experience>();
    run_head(*stage.head, *experience.of_head, inputs, options);
  }
  try {
    run_tasks(stage, experience, options);
  } catch (...) {
    if (lane_) lane_->abandon();
    throw;
  }
  if (lane_) lane_->finish();
  if (!experience.tried) experience.tried = true;  // The workers of a head share theirs.
}

AnyTensor Executor::tensor_of(const Stage& stage, int buffer, std::span<const Input> inputs) const {
  const Stage::Buffer& described = stage.buffers[buffer];
  if (described.kind == Kind::Known) return described.tensor.value();
  if (described.kind == Kind::Result) return results_[buffer].value();
  const Tensor& storage = *inputs[described.offset].storage;
  if (described.device == Device::Cpu) return storage;
  return CudaTensor::borrow(storage.dtype(), storage.shape(), storage.data());
}

void Executor::reserve(const Stage& stage) {
  grow_arena(stage);
  results_.reserve(stage.buffers.size());
  addresses_.reserve(stage.buffers.size());
  for (const Stage::Task& task : stage.tasks) {
    task_inputs_.reserve(task.inputs.size());
    task_outputs_.reserve(task.outputs.size());
  }
  if (!stage.head) return;
  while (std::ssize(workers_) < pool_.threads()) {
    workers_.push_back(std::make_unique<Worker>(plan_));
  }
  for (const auto& worker : workers_) {
    worker->executor.reserve(stage.head->stage);
    worker->inputs.reserve(plan_.inputs().size());
    worker->destinations.reserve(stage.head->crossings.size());
  }
}

void Executor::grow_arena(const Stage& stage) {
  if (stage.arena_bytes <= arena_bytes_) return;
  arena_bytes_ = 0;
  arena_.reset();
  arena_ = allocate(stage.arena_bytes);
  arena_bytes_ = stage.arena_bytes;
}

void Executor::bind_buffers(const Stage& stage, std::span<const Input> inputs,
                            std::span<const Destination> destinations) {
  grow_arena(stage);  // A call that failed to get a larger one has left none.
  if (stage.gpu_arena_bytes > 0 && stage.gpu_arena_bytes > lane().arena_bytes()) {
    ++arena_generation_;
    lane_->resize_arena(stage.gpu_arena_bytes);
  }
  results_.clear();
  results_.resize(stage.buffers.size());
  addresses_.resize(stage.buffers.size());
  callers_addresses_.clear();
  for (size_t index = 0; index < stage.buffers.size(); ++index) {
    const Stage::Buffer& buffer = stage.buffers[index];
    const bool on_host = buffer.device == Device::Cpu;
    std::byte*& address = addresses_[index];
    switch (buffer.kind) {
      case Kind::Known: address = address_of(buffer.tensor.value()); break;
      case Kind::Input: {
        const Input& input = inputs[buffer.offset];
        address = const_cast<std::byte*>(input.storage->data()) + input.offset;
        break;
      }
      case Kind::Arena: address = (on_host ? arena_.get() : lane().arena()) + buffer.offset; break;
      case Kind::Result:
        if (const auto given =
                std::ranges::find(destinations, static_cast<int>(index), &Destination::buffer);
            given != destinations.end()) {
          address = given->address;
          break;
        }
        if (!on_host) {
          results_[index] = CudaTensor(buffer.dtype, buffer.shape);
        } else if (stage.gate) {
          results_[index] = recycler_.make(buffer.dtype, buffer.shape);
        } else {
          results_[index] = Tensor(buffer.dtype, buffer.shape);
        }
        address = address_of(*results_[index]);
        break;
    }
    if (!on_host && is_callers(buffer)) callers_addresses_.push_back(address);
  }
}

void Executor::run_head(const Stage::Head& head, Experience& experience,
                        std::span<const Input> inputs, const RunOptions& options) {
  const auto run_piece = [&](int64_t piece, Worker& worker) {
    worker.inputs.assign(inputs.begin(), inputs.end());
    for (size_t i = 0; i < inputs.size(); ++i) {
      worker.inputs[i].offset = piece * head.input_strides[i];
    }
    worker.destinations.clear();
    for (const auto [part, whole] : head.crossings) {
      const size_t offset = piece * head.stage.buffers[part].bytes();
      worker.destinations.push_back({part, addresses_[whole] + offset});
    }
    worker.executor.begin_call();
    worker.executor.execute(head.stage, experience, worker.inputs, worker.destinations,
                            {.profile = options.profile != nullptr ? &worker.profile : nullptr});
  };
  for (const auto& worker : workers_) worker->profile.clear();
  const double seconds = seconds_on_host([&] {
    // The trial changes the launches and the experience, so it runs alone.
    const int64_t first = experience.tried ? 0 : 1;
    if (first == 1) run_piece(0, *workers_.front());
    pool_.parallel_for(head.pieces - first, [&](int64_t index, int worker) {
      run_piece(first + index, *workers_[worker]);
    });
  });
  if (options.profile != nullptr) add_head_times(head, experience, seconds, *options.profile);
}

/// Threads are in different steps at any moment, so each step gets its share of the head's time.
void Executor::add_head_times(const Stage::Head& head, const Experience& experience, double seconds,
                              std::vector<StepTime>& profile) {
  std::vector<double> busy(head.stage.tasks.size());
  for (const auto& worker : workers_) {
    for (size_t task = 0; task < worker->profile.size(); ++task) {
      const std::vector<double>& times = worker->profile[task].seconds;
      busy[task] += std::reduce(times.begin(), times.end());
    }
  }
  const double total = std::reduce(busy.begin(), busy.end());
  for (size_t task = 0; task < busy.size(); ++task) {
    add_time(profile, row_of(head.stage.tasks[task], experience, head.pieces),
             total > 0 ? seconds * busy[task] / total : 0);
  }
}

void Executor::run_tasks(const Stage& stage, Experience& experience, const RunOptions& options) {
  const bool replays =
      lane_ && experience.tried && options.profile == nullptr && !options.gpu_observer;
  Recordings::Set* set =
      replays ? &experience.recordings.for_call(callers_addresses_, arena_generation_) : nullptr;
  for (size_t next = 0; next < stage.tasks.size();) {
    if (set == nullptr || !is_recordable(stage, next, *set)) {
      run_task(stage, stage.tasks[next++], experience, options);
    } else if (set->runs.contains(next) || record(stage, experience, next, *set)) {
      const Recordings::Run& run = set->runs.at(next);
      run.replay();
      next = run.end;
    } else {
      set = nullptr;
    }
  }
}

bool Executor::is_recordable(const Stage& stage, size_t task, const Recordings::Set& set) const {
  const Stage::Task& described = stage.tasks[task];
  const auto may_move = [&](int buffer) {
    return set.addresses.empty() && is_callers(stage.buffers[buffer]);
  };
  return !described.transfer && plan_.entries()[described.entry].step.device == Device::Cuda &&
         std::ranges::none_of(described.inputs, may_move) &&
         std::ranges::none_of(described.outputs, may_move);
}

bool Executor::record(const Stage& stage, Experience& experience, size_t first,
                      Recordings::Set& set) {
  Recordings::Run run{first};
  try {
    run.replay = lane_->stream().record([&] {
      while (run.end < stage.tasks.size() && is_recordable(stage, run.end, set)) {
        run_task(stage, stage.tasks[run.end++], experience, {});
      }
    });
  } catch (const Error&) {
    // Another thread can spoil a recording. Any other error comes again when the steps run.
    return false;
  }
  set.runs[first] = std::move(run);
  return true;
}

void Executor::run_task(const Stage& stage, const Stage::Task& task, Experience& experience,
                        const RunOptions& options) {
  if (task.transfer) return transfer(stage, task);
  const Plan::Entry& entry = plan_.entries()[task.entry];
  if (entry.node.is<op::Probe>()) return observe(stage, task, options);
  const Device device = entry.step.device;
  const bool trial = device == Device::Cuda && !experience.tried;
  if (trial) experience.tactics[task.entry] = try_out(stage, task);
  if (device == Device::Cpu && task.launch.tune && !experience.tried) {
    experience.tactics[task.entry] = tune_on_cpu(stage, task);
  }
  const auto work = [&] { launch(task); };
  if (options.profile == nullptr) {
    if (!trial) work();
    return;
  }
  const double seconds = device == Device::Cpu ? seconds_on_host(work) : lane_->stream().time(work);
  add_time(*options.profile, row_of(task, experience), seconds);
}

void Executor::transfer(const Stage& stage, const Stage::Task& task) {
  const Stage::Buffer& target = stage.buffers[task.outputs.front()];
  std::byte* to = addresses_[task.outputs.front()];
  const std::byte* from = addresses_[task.inputs.front()];
  if (target.device == Device::Cuda) {
    lane().upload(to, from, target.bytes());
  } else {
    lane().download(to, from, target.bytes());
  }
}

void Executor::observe(const Stage& stage, const Stage::Task& task, const RunOptions& options) {
  const int slot = plan_.entries()[task.entry].node.as<op::Probe>()->slot;
  const Stage::Buffer& buffer = stage.buffers[task.inputs.front()];
  const std::span values(reinterpret_cast<const float*>(addresses_[task.inputs.front()]),
                         element_count(buffer.shape));
  if (buffer.device == Device::Cpu) {
    if (options.observer) options.observer(slot, values);
  } else if (options.gpu_observer) {
    options.gpu_observer(slot, values, lane().stream());
  }
}

std::string Executor::try_out(const Stage& stage, const Stage::Task& task) {
  const Plan::Entry& entry = plan_.entries()[task.entry];
  std::string tactic = with_context(entry.describe(), [&] {
    return task.launch.tune ? task.launch.tune(call_of(task)) : task.launch.tactic;
  });
  const std::shared_ptr<StepCheck>& check = entry.step.check;
  if (!check || check->has_passed(tactic)) {
    launch(task);
    return tactic;
  }

  // Tuning has left right answers there, which would hide any that the step fails to write.
  for (const int buffer : task.outputs) {
    lane_->stream().fill_with_zeros(addresses_[buffer], stage.buffers[buffer].bytes());
  }
  launch(task);
  const auto on_host = [&](const std::vector<int>& buffers) {
    std::vector<Tensor> tensors;
    for (const int buffer : buffers) {
      Tensor& tensor =
          tensors.emplace_back(stage.buffers[buffer].dtype, stage.buffers[buffer].shape);
      lane_->download(tensor.data(), addresses_[buffer], tensor.byte_size());
    }
    return tensors;
  };
  std::vector<Tensor> inputs = on_host(task.inputs);
  const std::vector<Tensor> outputs = on_host(task.outputs);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = inputs[i].reshaped(task.input_shapes[i]);
  with_context(entry.describe(), [&] { check->verify(tactic, inputs, outputs, pool_); });
  return tactic;
}

std::string Executor::tune_on_cpu(const Stage& stage, const Stage::Task& task) {
  // The output may lie over an input, which the run that counts needs as it was.
  const int output = task.outputs.front();
  const size_t shared_bytes = task.launch.may_overwrite ? stage.buffers[output].bytes() : 0;
  const std::vector<std::byte> saved(addresses_[output], addresses_[output] + shared_bytes);
  std::string tactic = with_context(plan_.entries()[task.entry].describe(),
                                    [&] { return task.launch.tune(call_of(task)); });
  std::ranges::copy(saved, addresses_[output]);
  return tactic;
}

Call Executor::call_of(const Stage::Task& task) {
  task_inputs_.clear();
  task_outputs_.clear();
  for (const int buffer : task.inputs) task_inputs_.push_back(addresses_[buffer]);
  for (const int buffer : task.outputs) task_outputs_.push_back(addresses_[buffer]);
  if (plan_.entries()[task.entry].step.device == Device::Cpu) {
    return {task_inputs_, task_outputs_, arena_.get() + task.scratch_offset, pool_};
  }
  return {task_inputs_, task_outputs_,    lane_->arena() + task.scratch_offset,
          pool_,        &lane_->stream(), lane_->faults(task.entry)};
}

void Executor::launch(const Stage::Task& task) {
  try {
    task.launch.run(call_of(task));
  } catch (const Error&) {
    rethrow_in(plan_.entries()[task.entry].describe());
  }
}

StepTime Executor::row_of(const Stage::Task& task, const Experience& experience,
                          int64_t pieces) const {
  const Plan::Entry& entry = plan_.entries()[task.entry];
  const auto tuned = experience.tactics.find(task.entry);
  const std::string& tactic =
      tuned != experience.tactics.end() ? tuned->second : task.launch.tactic;
  const Work work{task.launch.work.integer_products * pieces,
                  task.launch.work.float_products * pieces};
  return {entry.name, entry.op, entry.step.kernel_name, tactic, entry.step.device, work};
}

void Executor::add_time(std::vector<StepTime>& profile, StepTime row, double seconds) {
  // Data decides which steps have anything to do, so a call may have steps that earlier ones lack.
  auto found = std::find_if(profile.begin() + timed_steps_, profile.end(), [&](const auto& other) {
    return other.name == row.name && other.op == row.op;
  });
  if (found == profile.end())
    found = profile.insert(profile.begin() + timed_steps_, std::move(row));
  timed_steps_ = found - profile.begin() + 1;
  found->seconds.push_back(seconds);
}

}  // namespace octavo
