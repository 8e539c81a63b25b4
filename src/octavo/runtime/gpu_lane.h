#pragma once

#include <memory>

#include "octavo/runtime/stage.h"

namespace octavo {

/// A Context's share of the GPU: a stream, an arena, and the memory through which copies pass.
class GpuLane {
 public:
  /// Both must outlive the lane.
  GpuLane(const Plan& plan, ThreadPool& pool);

  cuda::Stream& stream() const { return *stream_; }
  cuda::FaultSink faults(int entry) const { return {fault(), entry}; }

  std::byte* arena() const { return arena_ ? arena_->data() : nullptr; }
  size_t arena_bytes() const { return arena_bytes_; }
  /// Moves the arena, and drops what was in it.
  void resize_arena(size_t bytes);

  /// `from` may be overwritten as soon as it returns.
  void upload(std::byte* to, const std::byte* from, size_t bytes);
  /// Waits for all earlier work, as `finish` does.
  void download(std::byte* to, const std::byte* from, size_t bytes);

  /// Waits for the stream. Throws InputError if a kernel met bad data.
  void finish();
  /// Waits for the stream after an error, so that no work outlives the call's memory.
  void abandon() noexcept;

 private:
  cuda::Fault* fault() const { return reinterpret_cast<cuda::Fault*>(fault_->data()); }
  std::byte* take_staging(size_t bytes);

  const Plan& plan_;
  ThreadPool& pool_;
  std::shared_ptr<cuda::Memory> fault_;
  std::shared_ptr<cuda::Memory> arena_;
  size_t arena_bytes_ = 0;
  std::shared_ptr<cuda::Memory> staging_;
  size_t staging_bytes_ = 0;
  size_t staging_taken_ = 0;              // By copies that may not have ended.
  std::unique_ptr<cuda::Stream> stream_;  // Last, so that it ends before the memory goes.
};

}  // namespace octavo
