#include "octavo/backends/cuda/nms.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"
#include "octavo/device/module.h"
#include "octavo/kernels/cuda/nms/nms.h"

namespace octavo::cuda {
namespace {

/// Memory that later calls use again.
class Buffer {
 public:
  explicit Buffer(Memory::Kind kind) : kind_(kind) {}

  template <class T>
  T* reserve(int64_t count) {
    constexpr int64_t kGrain = 4096;
    const int64_t bytes = round_up(count * static_cast<int64_t>(sizeof(T)), kGrain);
    if (bytes > bytes_) {
      memory_ = gpu().allocate(kind_, bytes);
      bytes_ = bytes;
    }
    return reinterpret_cast<T*>(memory_->data());
  }

  /// Gives a large one back, since the work that fills it costs far more than getting it.
  void trim() {
    constexpr int64_t kMostIdleBytes = 4 << 20;
    if (bytes_ > kMostIdleBytes) *this = Buffer(kind_);
  }

 private:
  Memory::Kind kind_;
  std::shared_ptr<Memory> memory_;
  int64_t bytes_ = 0;
};

/// All that one call needs. Making it takes much longer than a call, so it is kept.
struct Workspace {
  Buffer reports{Memory::Kind::Pinned};
  Buffer lists{Memory::Kind::Pooled};
  Buffer kept{Memory::Kind::Pooled};
  Buffer scores{Memory::Kind::Pooled};
  std::unique_ptr<Stream> stream = gpu().make_stream();  // Last, so that it is waited for first.
};

class Workspaces {
 public:
  std::unique_ptr<Workspace> take() {
    gpu();  // Refuses the child of a fork, in which the mutex may be held for ever.
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::make_unique<Workspace>();
    std::unique_ptr<Workspace> workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }

  void give_back(std::unique_ptr<Workspace> workspace) {
    for (Buffer* buffer :
         {&workspace->reports, &workspace->lists, &workspace->kept, &workspace->scores}) {
      buffer->trim();
    }
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(workspace));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Workspace>> idle_;
};

struct Outcome {
  CudaTensor rows;
  int rounds;
};

Outcome suppress(const NmsProblem& problem, Workspace& workspace) {
  Stream& stream = *workspace.stream;
  NmsWork work{problem, workspace.lists.reserve<NmsList>(problem.lists),
               workspace.reports.reserve<NmsReport>(problem.lists),
               workspace.kept.reserve<int32_t>(problem.lists * problem.capacity())};
  const std::span reports(work.reports, problem.lists);
  int rounds = 1;
  for (;; ++rounds) {
    launch(stream, KeepBestBoxes{work, rounds == 1});
    stream.synchronize();
    if (std::ranges::all_of(reports, &NmsReport::done)) break;
    auto* scores = workspace.scores.reserve<float>(problem.lists * problem.count);
    launch(stream, DropSuppressedBoxes{work, scores});
    work.problem.scores = scores;
  }

  int64_t count = 0;
  for (NmsReport& report : reports) {
    report.first_row = count;
    count += report.kept;
  }
  CudaTensor rows(DType::Int64, cpu::nms_shape(problem, count));
  launch(stream, WriteKeptBoxes{work, reinterpret_cast<int64_t*>(rows.data())});
  stream.synchronize();
  return {std::move(rows), rounds};
}

/// Whether a call that went the same way through the kernels has agreed with the CPU.
std::atomic<bool>& has_passed(const NmsProblem& problem, int rounds) {
  static std::array<std::atomic<bool>, 16> passed;
  size_t way = 0;
  for (const bool turn :
       {problem.count > kNmsRound, rounds > 1, problem.lists > 1, problem.rule.centred()}) {
    way = (2 * way) + (turn ? 1 : 0);
  }
  return passed[way];
}

void compare_with_cpu(const NmsRule& rule, const Tensor& boxes, const Tensor& scores,
                      const Tensor& found, ThreadPool& pool) {
  const Tensor expected = cpu::nms(cpu::default_isa(), cpu::nms_problem(rule, boxes, scores), pool);
  if (found == expected) return;
  throw Error(fmt::format(
      "the GPU's kernel 'nms' keeps other boxes than the CPU ({} against {}). That is a fault in "
      "Octavo, the driver or the GPU; use the device 'cpu'",
      found.shape()[0], expected.shape()[0]));
}

}  // namespace

CudaTensor nms(const NmsRule& rule, const CudaTensor& boxes, const CudaTensor& scores,
               std::optional<CudaStream> after, ThreadPool& pool) {
  const NmsProblem problem = cpu::nms_problem(rule, boxes.storage(), scores.storage());
  if (problem.lists == 0) return {DType::Int64, cpu::nms_shape(problem, 0)};

  // Never destroyed, like the GPU itself.
  static auto* const workspaces = new Workspaces();
  std::unique_ptr<Workspace> workspace = workspaces->take();
  if (after) workspace->stream->wait_for(*after);
  Outcome outcome = suppress(problem, *workspace);
  workspaces->give_back(std::move(workspace));

  if (std::atomic<bool>& passed = has_passed(problem, outcome.rounds); !passed) {
    compare_with_cpu(rule, boxes.to_host(), scores.to_host(), outcome.rows.to_host(), pool);
    // A call that keeps hardly a box proves little.
    if (outcome.rows.shape()[0] > 1) passed = true;
  }
  return std::move(outcome.rows);
}

}  // namespace octavo::cuda
