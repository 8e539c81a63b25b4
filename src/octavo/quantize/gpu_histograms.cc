#include "octavo/quantize/gpu_histograms.h"

#include <bit>

#include "octavo/device/module.h"
#include "octavo/kernels/cuda/statistics/histogram.h"

namespace octavo::quantizer {
namespace {

static_assert(cuda::Histogram::kBins == Histogram::kBins);
static_assert(cuda::Histogram::kLeastExponent == Histogram::kLeastExponent);

template <class T>
T* as(const std::shared_ptr<cuda::Memory>& memory) {
  return reinterpret_cast<T*>(memory->data());
}

}  // namespace

GpuHistograms::GpuHistograms(size_t slots)
    : histograms_(
          cuda::gpu().allocate(cuda::Memory::Kind::Pooled, slots * sizeof(cuda::Histogram))),
      spoiled_(cuda::gpu().allocate(cuda::Memory::Kind::Pinned, sizeof(int32_t))),
      counts_(slots) {
  *as<int32_t>(spoiled_) = -1;
}

void GpuHistograms::add(int slot, std::span<const float> values, cuda::Stream& stream) {
  cuda::Histogram* histogram = as<cuda::Histogram>(histograms_) + slot;
  if (counts_.at(slot) == 0) stream.fill_with_zeros(histogram, sizeof(cuda::Histogram));
  counts_[slot] += values.size();
  cuda::launch(stream, cuda::CountValues{values.data(), std::ssize(values), histogram,
                                         as<int32_t>(spoiled_), slot});
}

std::optional<int> GpuHistograms::spoiled() const {
  const int32_t slot = *as<int32_t>(spoiled_);
  return slot < 0 ? std::nullopt : std::optional(slot);
}

Histogram GpuHistograms::read(size_t slot) const {
  if (counts_.at(slot) == 0) return {};
  const auto found = std::make_unique<cuda::Histogram>();
  cuda::copy_now(found.get(), as<cuda::Histogram>(histograms_) + slot, sizeof(cuda::Histogram));
  return {{0 - std::bit_cast<float>(found->negative), std::bit_cast<float>(found->positive)},
          counts_[slot],
          Histogram::kLeastExponent + found->doublings,
          {found->bins.begin(), found->bins.end()}};
}

}  // namespace octavo::quantizer
