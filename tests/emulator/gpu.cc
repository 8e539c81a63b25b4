// A GPU made of the CPU's memory and time, behind the CUDA module's interface.
#include <mutex>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "emulator/memory.h"
#include "emulator/stream.h"
#include "emulator/threads.h"
#include "octavo/device/module.h"

namespace octavo::cuda {
namespace emulator {
namespace {

using Work = std::vector<std::function<void()>>;

/// Few multiprocessors, so that small tests take kernels through their loops over tiles.
const Properties kProperties = {"Emulator", 90, 2, 227 << 10};

class Queue : public EmulatedStream {
 public:
  ~Queue() override { run_pending(); }

  CudaStream handle() const override { return reinterpret_cast<CudaStream>(this); }

  void queue(std::function<void()> work) override {
    const std::scoped_lock lock(mutex_);
    (recording_ ? *recording_ : pending_).push_back(std::move(work));
  }

  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) queue([=] { std::memcpy(to, from, bytes); });
  }

  void fill_with_zeros(void* to, size_t bytes) override {
    if (bytes > 0) queue([=] { std::memset(to, 0, bytes); });
  }

  void wait_for(CudaStream other) override {
    // The numbers up to 2 are CUDA's default streams.
    if (other > 2)
      reinterpret_cast<Queue*>(other)->synchronize();  // NOLINT(performance-no-int-to-ptr)
  }

  void synchronize() override {
    if (recording_) internal_error("a stream is waited for while it records");
    run_pending();
  }

  Replay record(const std::function<void()>& work) override {
    recording_.emplace();
    const auto stop = [](Queue* self) { self->recording_.reset(); };
    const std::unique_ptr<Queue, decltype(stop)> guard(this, stop);
    work();
    return [this, recorded = *recording_] {
      if (timing_) return;
      for (const auto& item : recorded) queue(item);
    };
  }

  /// The time is made up, so each tactic has its turn. Only tuning times a replay, and it drops the
  /// results, so that is left out.
  double time(const std::function<void()>& work) override {
    synchronize();
    timing_ = true;
    work();
    timing_ = false;
    synchronize();
    static thread_local std::minstd_rand random;
    return std::uniform_real_distribution(1e-6, 1e-5)(random);
  }

 private:
  void run_pending() {
    const std::scoped_lock lock(mutex_);
    for (const auto& work : std::exchange(pending_, {})) work();
  }

  std::mutex mutex_;
  Work pending_;
  std::optional<Work> recording_;
  bool timing_ = false;
};

class EmulatedGpu : public Gpu {
 public:
  const Properties& properties() const override { return kProperties; }
  std::shared_ptr<Memory> allocate(Memory::Kind /*kind*/, size_t bytes) override {
    return std::make_shared<GuardedMemory>(bytes, 256);
  }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<Queue>(); }
};

}  // namespace

void start(Stream& stream, const Grid& grid, std::function<void()> thread) {
  if (grid.threads < 1 || grid.threads > 1024 || grid.blocks_y > 65535 ||
      grid.shared_bytes > block_shared_bytes()) {
    internal_error("no GPU can run this grid");
  }
  queue(stream, [grid, thread = std::move(thread)] { run_grid(grid, thread); });
}

}  // namespace emulator

int multiprocessors() { return emulator::kProperties.multiprocessors; }

int block_shared_bytes() { return emulator::kProperties.block_shared_bytes; }

OCTAVO_CUDA_EXPORT Gpu* octavo_cuda_open() { return new emulator::EmulatedGpu(); }

}  // namespace octavo::cuda
