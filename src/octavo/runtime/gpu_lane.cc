#include "octavo/runtime/gpu_lane.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"

namespace octavo {
namespace {

using Kind = cuda::Memory::Kind;

/// Large tensors cross in rounds of this size, so that pinned memory stays bounded.
constexpr size_t kMostStaging = size_t{256} << 20;

/// Calls `task(offset, length)` for pieces of a copy, on the pool. One core copies far more slowly
/// than the bus does.
template <class Task>
void for_each_piece(ThreadPool& pool, size_t bytes, const Task& task) {
  constexpr size_t kPiece = size_t{1} << 20;
  pool.parallel_for(ceil_div(bytes, kPiece), [&](int64_t piece, int /*worker*/) {
    task(piece * kPiece, std::min(kPiece, bytes - (piece * kPiece)));
  });
}

[[noreturn]] void throw_fault(const cuda::Fault& fault) {
  if (fault.kind == cuda::Fault::kIndexOutOfRange) op::fail_index(fault.index, fault.size);
  if (fault.kind == cuda::Fault::kHalfOverflow) {
    fail(
        "a value here or in an earlier layer is too large for float16, which ends at 65504, or is "
        "not a number. Check the inputs, or use the precision 'fp32'");
  }
  fail("an integer is divided by zero");
}

}  // namespace

GpuLane::GpuLane(const Plan& plan, ThreadPool& pool)
    : plan_(plan),
      pool_(pool),
      fault_(cuda::gpu().allocate(Kind::Pinned, sizeof(cuda::Fault))),
      stream_(cuda::gpu().make_stream()) {
  *fault() = {};
}

void GpuLane::resize_arena(size_t bytes) {
  arena_bytes_ = 0;
  arena_.reset();
  arena_ = cuda::gpu().allocate(Kind::Lasting, bytes);
  arena_bytes_ = bytes;
}

std::byte* GpuLane::take_staging(size_t bytes) {
  bytes = round_up(bytes, 256);
  if (staging_taken_ + bytes > staging_bytes_) {
    // Room for all of a call's copies, so that the next call need not wait here.
    const size_t wanted = std::min(staging_taken_ + bytes, kMostStaging);
    finish();
    if (wanted > staging_bytes_) {
      staging_ = cuda::gpu().allocate(Kind::Pinned, wanted);
      staging_bytes_ = wanted;
    }
  }
  return staging_->data() + std::exchange(staging_taken_, staging_taken_ + bytes);
}

void GpuLane::upload(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kMostStaging) {
    const size_t round = std::min(bytes - done, kMostStaging);
    std::byte* staged = take_staging(round);
    for_each_piece(pool_, round, [&](size_t offset, size_t length) {
      std::memcpy(staged + offset, from + done + offset, length);
      stream_->copy(to + done + offset, staged + offset, length);
    });
  }
}

void GpuLane::download(std::byte* to, const std::byte* from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kMostStaging) {
    const size_t round = std::min(bytes - done, kMostStaging);
    std::byte* staged = take_staging(round);
    stream_->copy(staged, from + done, round);
    finish();
    for_each_piece(pool_, round, [&](size_t offset, size_t length) {
      std::memcpy(to + done + offset, staged + offset, length);
    });
  }
}

void GpuLane::finish() {
  stream_->synchronize();
  staging_taken_ = 0;
  if (fault()->kind == cuda::Fault::kNone) return;
  const cuda::Fault found = std::exchange(*fault(), {});
  with_context(plan_.entries().at(found.entry).describe(), [&] { throw_fault(found); });
}

void GpuLane::abandon() noexcept {
  try {
    finish();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to report.
  }
}

}  // namespace octavo
