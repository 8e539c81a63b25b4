// The shared libraries that hold all code that needs NVIDIA's. Each is loaded when it is first
// needed, so a missing library stops only the work that uses it.
#pragma once

#include <cstdint>
#include <string_view>

#include "octavo/device/gpu.h"

namespace octavo::cuda {

enum class Module : uint8_t {
  Kernels,  ///< Needs only the driver.
  Dnn,      ///< Needs cuDNN and cuBLASLt.
};

/// The address of the module's function `octavo_cuda_NAME`. Throws an UnsupportedError that says
/// what to install if the module cannot be loaded.
void* find_entry(Module module, std::string_view name);

/// Queues a job: a plain struct of addresses and sizes, declared in a header of kernels/cuda. Its
/// `kName` is that of its type, which a .cu file exports with OCTAVO_CUDA_JOB.
template <class Job>
void launch(Stream& stream, const Job& job) {
  using Entry = void (*)(Stream&, const Job&);
  static const auto entry = reinterpret_cast<Entry>(find_entry(Module::Kernels, Job::kName));
  entry(stream, job);
}

}  // namespace octavo::cuda

/// Begins the definition of a module's function `octavo_cuda_NAME`.
#define OCTAVO_CUDA_EXPORT extern "C" __attribute__((visibility("default")))
