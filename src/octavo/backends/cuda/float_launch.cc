#include "octavo/backends/cuda/float_launch.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "octavo/backends/cuda/tactics.h"
#include "octavo/base/error.h"
#include "octavo/base/integer.h"
#include "octavo/device/module.h"
#include "octavo/tensor/elements.h"

namespace octavo::cuda {
namespace {

/// One way to compute a layer.
struct LibraryTactic {
  dnn::Routine routine;
  bool complete = false;  ///< Whether it leaves nothing to finish.

  std::string name() const { return routine.name + (complete ? "" : " and finish"); }
};

/// The tactics of all layers that ask the same of the libraries.
class Tactics {
 public:
  explicit Tactics(const FloatLayer& layer) {
    constexpr int kTimed = 5;
    const bool timed = layer.multiplies_halves();
    const auto offer = [&](const std::optional<dnn::Fusion>& fusion, int most) {
      const size_t before = list_.size();
      add(layer.product, fusion, most);
      if (timed || list_.size() == before) add(layer.convolution, fusion, most);
    };
    if (layer.fusion) offer(layer.fusion, timed ? kTimed : 1);
    // The fused routines may all be slower than a second pass, or unfit.
    if (layer.fusion != dnn::Fusion()) offer(std::nullopt, timed && list_.empty() ? kTimed : 1);

    if (!layer.product && !layer.convolution) {
      const auto clear = [bytes = layer.sums_bytes](Stream& stream, const dnn::Addresses& at) {
        stream.fill_with_zeros(at.output, bytes);
      };
      list_.push_back({{"zeros", 0, clear}});
    }
    if (list_.empty()) {
      unsupported(
          "cuDNN and cuBLASLt have no kernel for a layer of these sizes. Use a smaller batch, or "
          "the device 'cpu'");
    }
  }

  const std::vector<LibraryTactic>& list() const { return list_; }
  const LibraryTactic& best() const { return list_[best_]; }

  /// Takes the first of the cheapest. Only the first call has any effect.
  void choose(const std::function<double(const LibraryTactic&)>& cost_of) {
    const std::scoped_lock lock(mutex_);
    if (chosen_ || list_.size() == 1) return;
    std::vector<double> costs(list_.size());
    std::ranges::transform(list_, costs.begin(), cost_of);
    best_ = std::ranges::min_element(costs) - costs.begin();
    chosen_ = true;
  }

 private:
  template <class Problem>
  void add(std::optional<Problem> problem, const std::optional<dnn::Fusion>& fusion, int most) {
    if (!problem) return;
    problem->fusion = fusion.value_or(dnn::Fusion());
    static const auto find =
        reinterpret_cast<dnn::Finder<Problem>>(find_entry(Module::Dnn, Problem::kFinder));
    std::vector<dnn::Routine> found;
    find(*problem, most, found);
    for (dnn::Routine& routine : found) list_.push_back({std::move(routine), fusion.has_value()});
  }

  std::vector<LibraryTactic> list_;
  std::atomic<size_t> best_ = 0;
  std::mutex mutex_;
  bool chosen_ = false;
};

/// Networks repeat their layers, and each Context asks for them all again.
std::shared_ptr<Tactics> tactics_for(const FloatLayer& layer) {
  constexpr size_t kMostKept = 4096;
  const std::tuple key(layer.product, layer.convolution, layer.fusion, layer.sums_bytes);
  static std::mutex mutex;
  // Never destroyed, since the libraries may be gone by then.
  static auto* const kept =
      new std::map<std::remove_const_t<decltype(key)>, std::shared_ptr<Tactics>>();
  const std::scoped_lock lock(mutex);
  if (const auto found = kept->find(key); found != kept->end()) return found->second;
  if (kept->size() == kMostKept) kept->clear();
  return kept->emplace(key, std::make_shared<Tactics>(layer)).first->second;
}

class Runner {
 public:
  explicit Runner(const FloatLayer& layer) : layer_(layer), tactics_(tactics_for(layer)) {
    size_t workspace = 0;
    for (const LibraryTactic& tactic : tactics_->list()) {
      workspace = std::max(workspace, tactic.routine.workspace_bytes);
    }
    reserve(workspace);
    input_offset_ = reserve(bytes_of(layer.input_repack));
    weight_offset_ = reserve(bytes_of(layer.weight_repack));
    sums_offset_ = reserve(layer.sums_fit_output() ? 0 : layer.sums_bytes);
    nan_offset_ = reserve(has_relu() ? bias_bytes() : 0);
  }

  size_t scratch_bytes() const { return scratch_bytes_; }

  void run(const Call& call) const { compute(tactics_->best(), repacked(call), call); }

  std::string tune(const Call& call) const {
    std::optional<dnn::Addresses> operands;
    tactics_->choose([&](const LibraryTactic& tactic) {
      if (!operands) operands = repacked(call);
      if (tactic.complete && has_relu() && !keeps_nan(tactic, *operands, call)) {
        return std::numeric_limits<double>::infinity();
      }
      return layer_.multiplies_halves() ? seconds_of(tactic, *operands, call) : 0;
    });
    return tactics_->best().name();
  }

 private:
  static size_t bytes_of(const std::optional<Repack>& job) {
    return job ? job->vectors * job->vector * job->output_format.size() : 0;
  }

  bool has_relu() const { return layer_.fusion && layer_.fusion->relu; }
  size_t bias_bytes() const { return layer_.finish.sums_channels * sizeof(float); }

  size_t reserve(size_t bytes) {
    constexpr int64_t kAlignment = 256;
    return std::exchange(scratch_bytes_, scratch_bytes_ + round_up(bytes, kAlignment));
  }

  /// Queues the repacking, and gives the addresses of the operands after it.
  dnn::Addresses repacked(const Call& call) const {
    const auto ready = [&](std::optional<Repack> job, int input,
                           size_t offset) -> const std::byte* {
      if (!job) return call.inputs[input];
      job->input = call.inputs[input];
      job->output = call.scratch + offset;
      launch(*call.stream, *job);
      return job->output;
    };
    return {
        .input = ready(layer_.input_repack, 0, input_offset_),
        .weights = layer_.weights ? layer_.weights : ready(layer_.weight_repack, 1, weight_offset_),
        .bias = layer_.fused_bias,
        .residual = layer_.has_residual ? call.inputs.back() : nullptr,
        .output = layer_.sums_fit_output() ? call.outputs[0] : call.scratch + sums_offset_,
        .workspace = call.scratch};
  }

  void compute(const LibraryTactic& tactic, const dnn::Addresses& operands,
               const Call& call) const {
    const int64_t operand_size = layer_.multiplies_halves() ? 2 : 4;
    const int64_t sum_size = layer_.finish.sums_format.size();
    for (const FloatLayer::Offsets& offsets : layer_.calls) {
      dnn::Addresses at = operands;
      at.input += offsets.input * operand_size;
      at.weights += offsets.weights * operand_size;
      at.output += offsets.output * sum_size;
      if (at.residual != nullptr && tactic.complete) at.residual += offsets.output * sum_size;
      tactic.routine.run(*call.stream, at);
    }
    if (tactic.complete) return;
    Finish job = layer_.finish;
    job.sums = operands.output;
    job.residual = operands.residual;
    job.output = call.outputs[0];
    if (layer_.checks_overflow) job.overflows = call.faults;
    launch(*call.stream, job);
  }

  /// The libraries do not promise it, and a ReLU that made NaN zero would hide an overflow.
  bool keeps_nan(const LibraryTactic& tactic, dnn::Addresses operands, const Call& call) const {
    // A NaN in either type.
    const std::vector<uint8_t> bias(bias_bytes(), 0xFF);
    call.stream->copy(call.scratch + nan_offset_, bias.data(), bias.size());
    call.stream->synchronize();
    operands.bias = call.scratch + nan_offset_;
    compute(tactic, operands, call);
    const Format& format = layer_.finish.output_format;
    Tensor first(format == Format() ? DType::Float32 : DType::Float16, {1});
    call.stream->copy(first.data(), call.outputs[0], first.byte_size());
    call.stream->synchronize();
    return std::isnan(to_vector<float>(first)[0]);
  }

  double seconds_of(const LibraryTactic& tactic, const dnn::Addresses& operands,
                    const Call& call) const {
    constexpr size_t kLongEnough = size_t{16} << 20;
    const int repeats = layer_.sums_bytes < kLongEnough ? 8 : 1;
    compute(tactic, operands, call);  // Loads the kernel.
    return seconds_when_replayed(*call.stream, repeats, [&] { compute(tactic, operands, call); });
  }

  FloatLayer layer_;
  std::shared_ptr<Tactics> tactics_;
  size_t scratch_bytes_ = 0;
  size_t input_offset_ = 0;
  size_t weight_offset_ = 0;
  size_t sums_offset_ = 0;
  size_t nan_offset_ = 0;
};

}  // namespace

Launch launch_of(const FloatLayer& layer) {
  const auto runner = std::make_shared<const Runner>(layer);
  return {.run = std::bind_front(&Runner::run, runner),
          .scratch_bytes = runner->scratch_bytes(),
          .tune = std::bind_front(&Runner::tune, runner)};
}

}  // namespace octavo::cuda
