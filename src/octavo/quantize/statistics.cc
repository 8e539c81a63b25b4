#include "octavo/quantize/statistics.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "octavo/backends/choice/compile.h"
#include "octavo/base/error.h"
#include "octavo/quantize/gpu_histograms.h"

namespace octavo::quantizer {
namespace {

/// A Histogram that many threads add to. NaN or infinity leaves nothing of it.
class SharedHistogram {
 public:
  bool add(std::span<const float> values, cpu::Isa isa) {
    // Lanes drift apart after the first few layers, so the lock is nearly always free.
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      if (total_ && !total_->add(values, isa)) total_.reset();
      if (total_) return true;
    }
    std::optional part = Histogram();
    if (!part->add(values, isa)) part.reset();
    merge(part);
    return part.has_value();
  }

  void merge(const std::optional<Histogram>& other) {
    const std::scoped_lock lock(mutex_);
    if (!other) total_.reset();
    if (total_ && other) total_->merge(*other);
  }

  std::optional<Histogram> take() { return std::move(total_); }

 private:
  std::mutex mutex_;
  std::optional<Histogram> total_ = Histogram();
};

[[noreturn]] void fail_not_finite(const std::string& name) {
  fail(
      "tensor '{}' holds NaN or infinity in the float model, so it has no range. Check the "
      "sample and its preprocessing, or keep the layers that read the tensor in float",
      name);
}

/// What a call gives besides the values that its probes saw.
struct CallResult {
  std::vector<Tensor> outputs;
  std::vector<uint64_t> sizes;  ///< By slot.
  int64_t batch = 1;
};

/// Runs a plan, and counts what its probes read on the device where they read it.
class Counter {
 public:
  Counter(const Probes& probes, int lanes)
      : probes_(probes),
        on_cpu_(probes.tensors.size()),
        on_gpu_(lanes),
        padding_(probes.tensors.size()) {}

  /// Lanes may do this at once.
  CallResult run(Context& context, int lane, const data::Sample& sample) {
    CallResult result{.sizes = std::vector<uint64_t>(probes_.tensors.size()),
                      .batch = sample.items + sample.repeats};
    std::optional<GpuHistograms>& on_gpu = on_gpu_[lane];
    RunOptions options;
    options.observer = [&](int slot, std::span<const float> values) {
      result.sizes[slot] += values.size();
      const Probes::Tensor& tensor = probes_.tensors[slot];
      if (!on_cpu_[slot].add(values, isa_) && tensor.must_be_finite) fail_not_finite(tensor.name);
    };
    options.gpu_observer = [&](int slot, std::span<const float> values, cuda::Stream& stream) {
      result.sizes[slot] += values.size();
      if (!on_gpu) on_gpu.emplace(probes_.tensors.size());
      on_gpu->add(slot, values, stream, probes_.tensors[slot].must_be_finite);
    };
    result.outputs = context.run(sample.inputs, options);
    if (const std::optional<int> slot = on_gpu ? on_gpu->spoiled() : std::nullopt) {
      // The lane's next sample, which may be an earlier one, must not be blamed too.
      on_gpu.reset();
      fail_not_finite(probes_.tensors[*slot].name);
    }
    // A result waits for its turn to be added, and the model's own outputs may be large.
    std::fill_n(result.outputs.begin(), probes_.own_outputs, Tensor());
    return result;
  }

  /// One thread does this at a time.
  void add(const CallResult& result) {
    std::map<size_t, std::pair<int64_t, int64_t>> shares;
    const auto real_and_all = [&](std::optional<size_t> output) -> std::pair<int64_t, int64_t> {
      if (!output) return {1, 1};
      const auto mask = result.outputs[*output].values<float>();
      const auto [share, is_new] = shares.try_emplace(*output);
      if (is_new) share->second = {std::ranges::count(mask, 1.0F), std::ssize(mask)};
      return share->second;
    };
    const auto count_in = [&](size_t output) {
      return result.outputs[output].values<int64_t>()[0];
    };
    for (size_t slot = 0; slot < padding_.size(); ++slot) {
      if (const std::optional<size_t> real = probes_.tensors[slot].real) {
        padding_[slot] += result.sizes[slot] - count_in(*real);
      }
      const auto [real, all] = real_and_all(probes_.tensors[slot].mask);
      if (real < all) padding_[slot] += result.sizes[slot] / all * (all - real);
    }
    for (const Probes::Means& probe : probes_.means) {
      const Tensor& means = result.outputs[probe.output];
      if (probe.real) {
        sums_[probe.layer].add_sums(means.values<float>(), count_in(*probe.real), result.batch);
        continue;
      }
      const auto [real, all] = real_and_all(probe.mask);
      sums_[probe.layer].add(means.values<float>(), means.shape()[probe.axis], result.batch, real,
                             all);
    }
  }

  Measurement take() {
    Measurement measurement{.sums = std::move(sums_)};
    for (size_t slot = 0; slot < on_cpu_.size(); ++slot) {
      for (const std::optional<GpuHistograms>& lane : on_gpu_) {
        if (lane) on_cpu_[slot].merge(lane->read(slot));
      }
      std::optional<Histogram> histogram = on_cpu_[slot].take();
      if (!histogram) continue;
      histogram->remove_zeros(padding_[slot]);
      measurement.histograms.emplace(probes_.tensors[slot].value, *std::move(histogram));
    }
    return measurement;
  }

 private:
  const Probes& probes_;
  const cpu::Isa isa_ = cpu::default_isa();
  std::vector<SharedHistogram> on_cpu_;
  std::vector<std::optional<GpuHistograms>> on_gpu_;
  std::vector<uint64_t> padding_;  // By slot: the zeros that stood for padding.
  std::map<NodeId, ChannelSums> sums_;
};

/// What the repeats of a sample's last item added. No probe knows where a tensor has them, but a
/// batch of that item alone adds the same for each of its rows.
class Repeats {
 public:
  Repeats(const Probes& probes, const Visit& visit)
      : count_(visit.sample.repeats), batch_(visit.sample.items + count_) {
    data::Sample filled = visit.sample;
    for (size_t i = 0; i < filled.inputs.size(); ++i) {
      const std::span<const std::byte> last = item_of(visit.sample, i, batch_ - 1);
      Tensor& input = filled.inputs[i] = filled.inputs[i].clone();
      for (size_t at = 0; at < input.byte_size(); at += last.size()) {
        std::ranges::copy(last, input.data() + at);
      }
    }
    Counter counter(probes, 1);
    counter.add(counter.run(*visit.contexts[0], 0, filled));
    filled_ = counter.take();
  }

  void remove_from(Measurement& total) const {
    for (const auto& [value, histogram] : filled_.histograms) {
      const auto found = total.histograms.find(value);
      if (found != total.histograms.end()) found->second.remove(histogram, count_, batch_);
    }
    for (const auto& [layer, sums] : filled_.sums) total.sums[layer].merge(sums, -count_, batch_);
  }

 private:
  int64_t count_;
  int64_t batch_;
  Measurement filled_;
};

}  // namespace

const Histogram& Statistics::histogram_of(const Graph& graph, ValueId value) const {
  while (!histograms.contains(value)) value = graph.producer(value)->inputs.front();
  return histograms.at(value);
}

void Measurement::merge(const Measurement& other) {
  samples.merge(other.samples);
  for (const auto& [value, histogram] : other.histograms) histograms[value].merge(histogram);
  for (const auto& [layer, channels] : other.sums) sums[layer].merge(channels);
}

Statistics Measurement::finish() && {
  Statistics statistics{std::ssize(samples.items), std::move(histograms)};
  for (const auto& [layer, channels] : sums) statistics.input_means[layer] = channels.means();
  return statistics;
}

Measurement measure(const Graph& graph, const Wanted& wanted, const data::Samples& samples,
                    const Job& job) {
  Probes probes = add_probes(graph, wanted);
  const Plan plan = compile_for(std::exchange(probes.graph, {}), {.device = job.device});
  Counter counter(probes, job.pool.threads());
  SeenSamples seen;
  std::vector<Repeats> all_repeats;

  run_samples(std::array{&plan}, samples, job, "calibrating", [&](const Visit& visit) -> Commit {
    const CallResult result = counter.run(*visit.contexts[0], visit.lane, visit.sample);
    const SeenSamples own = SeenSamples::of(visit.sample, plan.inputs());
    const auto repeats =
        visit.sample.repeats > 0 ? std::make_shared<Repeats>(probes, visit) : nullptr;
    return [&, result, own, repeats] {
      counter.add(result);
      seen.merge(own);
      if (repeats) all_repeats.push_back(std::move(*repeats));
    };
  });

  Measurement measurement = counter.take();
  measurement.samples = std::move(seen);
  for (const Repeats& repeats : all_repeats) repeats.remove_from(measurement);
  return measurement;
}

Statistics collect(const Graph& graph, const Wanted& wanted, const data::Samples& samples,
                   const Job& job) {
  Measurement measured = measure(graph, wanted, samples, job);
  if (!measured.samples.varies()) measured.samples.require_variety(samples.at(0).name);
  return std::move(measured).finish();
}

void count_constants(const Graph& graph, const Placement& placement, Statistics& statistics) {
  const std::vector<bool> quantized = placement.quantized(graph);
  for (ValueId value = 0; value < std::ssize(quantized); ++value) {
    const Tensor* constant = graph.constant(value);
    if (!quantized[value] || constant == nullptr) continue;
    if (!statistics.histograms[value].add(constant->values<float>())) {
      fail_not_finite(graph.value(value).name);
    }
  }
}

}  // namespace octavo::quantizer
