#include "octavo/data/pipeline/collector.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/data/pipeline/render.h"

namespace octavo::data {
namespace {

// A batch is laid out for the first sample's shape before the others' are known. Beyond this size
// that guess is not worth the memory.
constexpr size_t kMaxGuessedBytes = size_t{2} << 30;

/// Keeps the memory of the batches that the user dropped last, which spares the kernel clearing as
/// many fresh pages. It takes no lock, since a batch may be dropped in the child of a fork.
class Recycler : public std::enable_shared_from_this<Recycler> {
 public:
  Recycler() = default;
  Recycler(const Recycler&) = delete;
  Recycler& operator=(const Recycler&) = delete;
  ~Recycler() {
    for (const auto& spare : spares_) delete spare.load();
  }

  std::shared_ptr<Tensor> take(size_t bytes) {
    std::unique_ptr<Tensor> memory;
    for (auto& spare : spares_) {
      if (!memory) memory.reset(spare.exchange(nullptr));
    }
    if (!memory || memory->byte_size() < bytes || memory->byte_size() / 2 > bytes) {
      memory = std::make_unique<Tensor>(DType::UInt8, Shape{static_cast<int64_t>(bytes)});
    }
    return {memory.release(), [owner = weak_from_this()](Tensor* dropped) {
              if (const std::shared_ptr<Recycler> recycler = owner.lock()) {
                for (auto& spare : recycler->spares_) {
                  if (dropped) dropped = spare.exchange(dropped);
                }
              }
              delete dropped;
            }};
  }

 private:
  std::array<std::atomic<Tensor*>, 3> spares_{};
};

class HostCollector final : public Collector {
 public:
  HostCollector(int64_t size, std::shared_ptr<Recycler> recycler)
      : recycler_(std::move(recycler)), samples_(size) {}

  void put(int64_t place, const Value& value) override {
    Array& sample = samples_[place];
    sample.layout = layout_of(value);
    const auto* plan = std::get_if<ImagePlan>(&value);
    std::byte* room = plan ? room_for(place, *plan) : nullptr;
    if (room) render(*plan, room);
    sample.tensor = room ? Tensor::borrow(plan->dtype, plan->shape(), room) : tensor_of(value);
  }

  Batch finish(std::span<const int64_t> places) override {
    std::vector<Form> forms;
    bool in_place = memory_ != nullptr;
    size_t bytes = 0;
    for (const int64_t place : places) {
      const Tensor& sample = samples_[place].tensor;
      forms.push_back({sample.dtype(), sample.shape(), samples_[place].layout});
      in_place = in_place && sample.data() == memory_->data() + bytes;
      bytes += sample.byte_size();
    }
    Batch batch;
    const Shape shape = describe(forms, batch);
    const DType dtype = forms.front().dtype;
    batch.tensor = in_place ? Tensor::borrow(dtype, shape, memory_->data(), memory_)
                            : joined(places, Tensor(dtype, shape));
    return batch;
  }

 private:
  /// Null unless the sample is as large as the first one that came.
  std::byte* room_for(int64_t place, const ImagePlan& plan) {
    const size_t bytes = element_count(plan.shape()) * size_of(plan.dtype);
    if (bytes > kMaxGuessedBytes / samples_.size()) return nullptr;
    const std::scoped_lock lock(mutex_);
    if (!memory_) {
      memory_ = recycler_->take(bytes * samples_.size());
      sample_bytes_ = bytes;
    }
    return bytes == sample_bytes_ ? memory_->data() + (place * bytes) : nullptr;
  }

  Tensor joined(std::span<const int64_t> places, Tensor result) const {
    std::byte* to = result.data();
    for (const int64_t place : places) {
      to = std::copy_n(samples_[place].tensor.data(), samples_[place].tensor.byte_size(), to);
    }
    return result;
  }

  std::shared_ptr<Recycler> recycler_;
  std::vector<Array> samples_;
  std::mutex mutex_;
  std::shared_ptr<Tensor> memory_;
  size_t sample_bytes_ = 0;
};

}  // namespace

Form form_of(const Value& value) { return {dtype_of(value), shape_of(value), layout_of(value)}; }

Shape describe(const std::vector<Form>& samples, Batch& batch) {
  const Form& first = samples.front();
  batch.layout = first.layout;
  bool ragged = false;
  int64_t elements = 0;
  for (const Form& sample : samples) {
    if (sample.dtype != first.dtype) {
      fail("one batch has samples of {} and of {}; give them one type with cast",
           to_string(first.dtype), to_string(sample.dtype));
    }
    ragged = ragged || sample.shape != first.shape;
    elements += element_count(sample.shape);
  }
  for (const Form& sample : samples) {
    if (ragged) batch.ragged_shapes.push_back(sample.shape);
  }
  Shape shape = ragged ? Shape{} : first.shape;
  shape.insert(shape.begin(), ragged ? elements : std::ssize(samples));
  return shape;
}

Collectors host_collectors() {
  return [recycler = std::make_shared<Recycler>()](int64_t size) {
    return std::make_unique<HostCollector>(size, recycler);
  };
}

}  // namespace octavo::data
