#include "octavo/data/gpu/collector.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "octavo/base/integer.h"
#include "octavo/data/gpu/chain.h"
#include "octavo/device/module.h"

namespace octavo::data {
namespace {

/// Samples whose steps on the way need more than this take turns with it.
constexpr int64_t kScratchBytes = 1 << 30;
/// Few sizes, so that the GPU's pool can hand out the same block again.
constexpr int64_t kScratchStep = 16 << 20;
constexpr int64_t kAlignment = 256;

int64_t room_of(const Task& task) {
  return std::visit([](const auto& each) { return each.room(); }, task);
}

int64_t scratch_for(const Chain& chain) {
  int64_t bytes = 0;
  for (size_t i = 0; i + 1 < chain.tasks.size(); ++i) {
    bytes += round_up(room_of(chain.tasks[i]), kAlignment);
  }
  return bytes;
}

/// Has the last task write to `result`, and the others to `scratch`.
void connect(Chain& chain, std::byte* scratch, std::byte* result) {
  const std::byte* before = nullptr;
  for (Task& task : chain.tasks) {
    std::byte* const into = &task == &chain.tasks.back() ? result : scratch;
    std::visit(
        [&](auto& each) {
          if (before) each.from = before;
          each.into = into;
        },
        task);
    before = into;
    if (into == scratch) scratch += round_up(room_of(task), kAlignment);
  }
}

/// Queues the tasks of one kind that lie `distance` from the ends of their chains.
template <class Kind>
void launch_tasks(std::span<Chain* const> chains, size_t distance, Staging& staging,
                  cuda::Stream& stream) {
  std::vector<Kind> tasks;
  int64_t work = 0;
  for (const Chain* chain : chains) {
    if (chain->tasks.size() < distance) continue;
    if (const auto* task = std::get_if<Kind>(&chain->tasks[chain->tasks.size() - distance])) {
      tasks.push_back(*task);
      work += task->work();
    }
  }
  if (work == 0) return;
  const cuda::Tasks<Kind> job{staging.put(tasks), static_cast<int32_t>(tasks.size()), work};
  staging.send(stream);
  cuda::launch(stream, job);
}

/// Lines the chains up at their ends, where they are most alike.
template <class... Kinds>
void launch_chains(std::type_identity<std::variant<Kinds...>> /*kinds*/,
                   std::span<Chain* const> chains, Staging& staging, cuda::Stream& stream) {
  size_t longest = 0;
  for (const Chain* chain : chains) longest = std::max(longest, chain->tasks.size());
  for (size_t distance = longest; distance > 0; --distance) {
    (launch_tasks<Kinds>(chains, distance, staging, stream), ...);
  }
}

/// Writes the chains' results one after another, and waits for them.
void run_chains(std::span<Chain* const> chains, Staging& staging, std::byte* into) {
  int64_t total = 0;
  int64_t largest = 0;
  for (const Chain* chain : chains) {
    total += scratch_for(*chain);
    largest = std::max(largest, scratch_for(*chain));
  }
  const int64_t room = round_up(std::max(std::min(total, kScratchBytes), largest), kScratchStep);
  const auto scratch = cuda::gpu().allocate(cuda::Memory::Kind::Pooled, room);
  // After the scratch memory, so that it is waited for first if anything throws.
  const std::unique_ptr<cuda::Stream> stream = cuda::gpu().make_stream();
  while (!chains.empty()) {
    size_t count = 0;
    for (int64_t used = 0; count < std::min<size_t>(chains.size(), cuda::kMaxTasks); ++count) {
      Chain& chain = *chains[count];
      if (used + scratch_for(chain) > room) break;
      connect(chain, scratch->data() + used, into);
      used += scratch_for(chain);
      into += room_of(chain.tasks.back());
    }
    launch_chains(std::type_identity<Task>(), chains.first(count), staging, *stream);
    chains = chains.subspan(count);
  }
  stream->synchronize();
}

class GpuCollector final : public Collector {
 public:
  GpuCollector(int64_t size, std::shared_ptr<ChunkPool> pool)
      : staging_(std::move(pool)), samples_(size) {}

  void put(int64_t place, const Value& value) override {
    Sample& sample = samples_[place];
    sample = {form_of(value), make_chain(value, /*decode_on_host=*/false, staging_)};
    if (sample.chain.irregular) sample.value = value;
  }

  void flush(std::span<const int64_t> places) override {
    std::vector<Form> forms;
    std::vector<Chain*> chains;
    for (const int64_t place : places) {
      forms.push_back(samples_[place].form);
      chains.push_back(&samples_[place].chain);
    }
    batch_ = {};
    const Shape shape = describe(forms, batch_);
    CudaTensor tensor(forms.front().dtype, shape);
    run_chains(chains, staging_, tensor.data());
    batch_.tensor = tensor;
    current_samples_ = places.size();
  }

  /// The CPU's decoder has the last word on a file that is out of the ordinary, so that both
  /// devices give the same picture or the same error.
  void confirm(int64_t place) override {
    Sample& sample = samples_[place];
    if (sample.chain.irregular == nullptr || *sample.chain.irregular == 0) return;
    current_samples_ = 0;
    sample.chain = make_chain(*sample.value, /*decode_on_host=*/true, staging_);
  }

  Batch finish(std::span<const int64_t> places) override {
    if (places.size() != current_samples_) flush(places);
    return std::move(batch_);
  }

 private:
  struct Sample {
    Form form;
    Chain chain;
    std::optional<Value> value;  // Kept while its file may have to be decoded again.
  };

  Staging staging_;
  std::vector<Sample> samples_;
  Batch batch_;
  size_t current_samples_ = 0;  // Those in `batch_`, or 0 if one of them is out of date.
};

}  // namespace

Collectors gpu_collectors() {
  return [pool = std::make_shared<ChunkPool>()](int64_t size) {
    return std::make_unique<GpuCollector>(size, pool);
  };
}

}  // namespace octavo::data
