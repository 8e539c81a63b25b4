#include "emulator/threads.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstring>
#include <exception>
#include <list>
#include <vector>

#include "emulator/memory.h"
#include "octavo/base/error.h"

thread_local constinit uint3 threadIdx{}, blockIdx{}, blockDim{}, gridDim{};  // NOLINT

namespace octavo::cuda::emulator {
namespace {

using boost::context::fiber;

constexpr int kLanes = 32;

/// Opens each time that all the threads that still run have come.
struct Barrier {
  int running = 0;
  int waiting = 0;
  int64_t openings = 0;

  void open_if_full() {
    if (waiting < running) return;
    waiting = 0;
    ++openings;
  }
  void leave() {
    --running;
    open_if_full();
  }
  void wait() {
    const int64_t mine = openings;
    ++waiting;
    open_if_full();
    wait_until([&] { return openings != mine; });
  }
};

struct Warp {
  Barrier barrier;
  /// Two, since a lane may come to the next gathering while others still read this one.
  alignas(16) std::array<std::array<std::byte, kLanes * kLaneBytes>, 2> gathered{};
  std::array<uint32_t, 2> lanes{};
};

class Block {
 public:
  Block(const Grid& grid, const std::function<void()>& thread, bool backwards)
      : thread_(thread),
        threads_(grid.threads),
        backwards_(backwards),
        warps_((grid.threads + kLanes - 1) / kLanes) {
    barrier.running = threads_;
    for (int index = 0; index < threads_; ++index) ++warps_[index / kLanes].barrier.running;
  }

  void run() {
    static thread_local const boost::context::pooled_fixedsize_stack stacks(size_t{128} << 10, 64);
    // A fiber runs one thread after another until one waits, so most kernels need just one.
    while (started_ < threads_) {
      Worker& worker = workers_.emplace_back();
      worker.context = fiber(std::allocator_arg, boost::context::pooled_fixedsize_stack(stacks),
                             [this](fiber&& scheduler) { return work(std::move(scheduler)); });
      resume(worker);
    }
    for (bool moved = true; moved;) {
      moved = false;
      for (Worker& worker : workers_) {
        if (!worker.context || !(*worker.ready)()) continue;
        resume(worker);
        moved = true;
      }
    }
    if (barrier.running > 0) internal_error("a kernel's threads wait for each other for ever");
    if (!waited) internal_error("a kernel does not wait for earlier ones");
  }

  void suspend_until(const std::function<bool()>& ready) {
    current_->ready = &ready;
    current_->thread = threadIdx.x;
    scheduler_ = std::move(scheduler_).resume();
  }

  Warp& warp() { return warps_[threadIdx.x / kLanes]; }

  Barrier barrier;
  bool waited = false;

 private:
  struct Worker {
    fiber context;
    const std::function<bool()>* ready = nullptr;
    unsigned thread = 0;
  };

  fiber work(fiber&& scheduler) {
    scheduler_ = std::move(scheduler);
    try {
      while (started_ < threads_) {
        ++started_;
        threadIdx.x = backwards_ ? threads_ - started_ : started_ - 1;
        thread_();
        warp().barrier.leave();
        barrier.leave();
      }
    } catch (const Error&) {
      error_ = std::current_exception();
    }
    return std::move(scheduler_);
  }

  void resume(Worker& worker) {
    current_ = &worker;
    threadIdx.x = worker.thread;
    worker.context = std::move(worker.context).resume();
    if (error_) std::rethrow_exception(error_);
  }

  const std::function<void()>& thread_;
  int threads_;
  bool backwards_;
  int started_ = 0;
  std::vector<Warp> warps_;
  fiber scheduler_;
  std::list<Worker> workers_;
  Worker* current_ = nullptr;
  std::exception_ptr error_;
};

thread_local Block* block = nullptr;
thread_local std::byte* shared = nullptr;

}  // namespace

void run_grid(const Grid& grid, const std::function<void()>& thread) {
  blockDim = {static_cast<unsigned>(grid.threads), 1, 1};
  gridDim = {static_cast<unsigned>(grid.blocks), static_cast<unsigned>(grid.blocks_y), 1};
  const GuardedMemory memory(grid.shared_bytes, 1024);
  shared = memory.data();
  for (int64_t index = 0; index < grid.blocks * grid.blocks_y; ++index) {
    blockIdx = {static_cast<unsigned>(index % gridDim.x), static_cast<unsigned>(index / gridDim.x),
                0};
    std::memset(shared, kGarbage, grid.shared_bytes);
    // Both orders, so that a missing barrier shows.
    Block running(grid, thread, index % 2 == 1);
    block = &running;
    running.run();
  }
}

void wait_until(const std::function<bool()>& ready) {
  if (!ready()) block->suspend_until(ready);
}

void wait_for_block() { block->barrier.wait(); }

const std::byte* gather_from_warp(const void* mine, size_t bytes) {
  Warp& warp = block->warp();
  const int64_t side = warp.barrier.openings % 2;
  const unsigned lane = threadIdx.x % kLanes;
  if (warp.barrier.waiting == 0) warp.lanes[side] = 0;
  warp.lanes[side] |= 1U << lane;
  std::memcpy(&warp.gathered[side][lane * bytes], mine, bytes);
  warp.barrier.wait();
  return warp.gathered[side].data();
}

uint32_t gathered_lanes() { return block->warp().lanes[(block->warp().barrier.openings + 1) % 2]; }

std::byte* shared_memory() { return shared; }

void note_wait_for_earlier_kernels() { block->waited = true; }

}  // namespace octavo::cuda::emulator
