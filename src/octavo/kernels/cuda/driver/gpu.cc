// The real GPU: finding it, its memory, and starting kernels on it.
#include <algorithm>
#include <limits>
#include <mutex>
#include <set>

#include "octavo/base/error.h"
#include "octavo/device/module.h"
#include "octavo/kernels/cuda/driver/status.h"
#include "octavo/kernels/cuda/driver/stream.h"
#include "octavo/kernels/cuda/start.h"

namespace octavo::cuda {
namespace {

using Kind = Memory::Kind;

/// The pool keeps this much when it is idle.
constexpr uint64_t kPoolBytes = uint64_t{4} << 30;
/// The first with which a kernel can start before the one before it has ended.
constexpr int kOverlappingCapability = 90;

void require_a_gpu() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) {
    unsupported(
        "the device 'cuda' needs NVIDIA's driver (libcuda.so.1), which was not found. Install it, "
        "or use the CPU");
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    unsupported("the device 'cuda' needs a driver for CUDA {} or later; this one is for {}.{}",
                CUDART_VERSION / 1000, driver / 1000, driver % 1000 / 10);
  }
  if (status != cudaSuccess || count == 0) {
    unsupported(
        "the device 'cuda' needs a GPU, and the driver shows none ({}). Check nvidia-smi and "
        "CUDA_VISIBLE_DEVICES, or use the CPU",
        cudaGetErrorString(status));
  }
}

Properties read_properties() {
  require_a_gpu();
  cudaDeviceProp found{};
  check(cudaGetDeviceProperties(&found, 0));
  Properties properties{found.name, (10 * found.major) + found.minor, found.multiProcessorCount,
                        static_cast<int>(found.sharedMemPerBlockOptin)};
  if (properties.capability < OCTAVO_LEAST_CAPABILITY) {
    unsupported(
        "the GPU '{}' has compute capability {}.{}, and this build of Octavo needs {}.{} or later",
        properties.name, found.major, found.minor, OCTAVO_LEAST_CAPABILITY / 10,
        OCTAVO_LEAST_CAPABILITY % 10);
  }
  return properties;
}

/// Memory whose use is ordered by streams. Getting it never waits for a stream that frees.
struct Pool {
  Pool() {
    const DeviceScope scope;
    const cudaMemPoolProps place{.allocType = cudaMemAllocationTypePinned,
                                 .location = {cudaMemLocationTypeDevice, 0}};
    check(cudaMemPoolCreate(&handle, &place));
    uint64_t kept = kPoolBytes;
    int may_wait = 0;
    check(cudaMemPoolSetAttribute(handle, cudaMemPoolAttrReleaseThreshold, &kept));
    check(cudaMemPoolSetAttribute(handle, cudaMemPoolReuseAllowInternalDependencies, &may_wait));
  }

  cudaMemPool_t handle = nullptr;
  std::unique_ptr<Stream> idle = open_stream();     // Allocates, and frees what nobody reads.
  std::unique_ptr<Stream> waiting = open_stream();  // Frees what other streams may still read.
};

class DriverMemory : public Memory {
 public:
  DriverMemory(Pool& pool, Kind kind, size_t bytes) : pool_(pool), kind_(kind) {
    const DeviceScope scope;
    bytes = std::max<size_t>(bytes, 1);
    cudaError_t status = reserve(bytes);
    if (status == cudaErrorMemoryAllocation) {
      pool.waiting->synchronize();
      check(cudaMemPoolTrimTo(pool.handle, 0));
      status = reserve(bytes);
    }
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      fail("there is no room for another {:.1f} MB {}. Use a smaller batch", bytes / 1e6,
           kind == Kind::Pinned ? "of pinned memory" : "on the GPU");
    }
    check(status);
    if (kind == Kind::Pooled) pool.idle->synchronize();
  }

  ~DriverMemory() override {
    const DeviceScope scope;
    if (kind_ == Kind::Lasting) {
      cudaFree(data_);
    } else if (kind_ == Kind::Pinned) {
      cudaFreeHost(data_);
    } else {
      try {
        for (const CudaStream reader : readers_) pool_.waiting->wait_for(reader);
      } catch (const Error&) {
        return;  // The memory may still be read, so it is never used again.
      }
      cudaFreeAsync(data_, native(readers_.empty() ? *pool_.idle : *pool_.waiting));
    }
  }

  std::byte* data() const override { return static_cast<std::byte*>(data_); }

  void keep_for(CudaStream stream) override {
    const std::scoped_lock lock(mutex_);
    readers_.insert(stream);
  }

 private:
  cudaError_t reserve(size_t bytes) {
    if (kind_ == Kind::Lasting) return cudaMalloc(&data_, bytes);
    if (kind_ == Kind::Pinned) return cudaMallocHost(&data_, bytes);
    return cudaMallocFromPoolAsync(&data_, bytes, pool_.handle, native(*pool_.idle));
  }

  Pool& pool_;
  Kind kind_;
  void* data_ = nullptr;
  std::mutex mutex_;
  std::set<CudaStream> readers_;
};

class DriverGpu : public Gpu {
 public:
  const Properties& properties() const override { return properties_; }

  std::shared_ptr<Memory> allocate(Kind kind, size_t bytes) override {
    return std::make_shared<DriverMemory>(pool_, kind, bytes);
  }

  std::unique_ptr<Stream> make_stream() override { return open_stream(); }

 private:
  Properties properties_ = read_properties();
  Pool pool_;
};

Gpu& driver_gpu() {
  static auto* const gpu = new DriverGpu();
  return *gpu;
}

/// A kernel gets more than 48 KB only after it has asked.
void allow_all_shared_memory(const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel));
  const int most = block_shared_bytes() - static_cast<int>(attributes.sharedSizeBytes);
  if (attributes.maxDynamicSharedSizeBytes >= most) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
}

}  // namespace

int multiprocessors() { return driver_gpu().properties().multiprocessors; }

int block_shared_bytes() { return driver_gpu().properties().block_shared_bytes; }

void start_kernel(Stream& stream, const Grid& grid, const void* kernel, void** arguments) {
  if (grid.blocks == 0 || grid.blocks_y == 0) return;
  if (grid.blocks > std::numeric_limits<int32_t>::max()) {
    unsupported("the tensor is too large for the GPU's kernels. Use a smaller batch");
  }
  const DeviceScope scope;
  if (grid.shared_bytes > 32 << 10) allow_all_shared_memory(kernel);
  cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      .gridDim = dim3(grid.blocks, grid.blocks_y),
      .blockDim = dim3(grid.threads),
      .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
      .stream = native(stream),
      .attrs = &overlap,
      .numAttrs = driver_gpu().properties().capability >= kOverlappingCapability ? 1U : 0U};
  check(cudaLaunchKernelExC(&config, kernel, arguments));
}

OCTAVO_CUDA_EXPORT Gpu* octavo_cuda_open() { return &driver_gpu(); }

}  // namespace octavo::cuda
