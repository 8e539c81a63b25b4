#include "octavo/device/module.h"

#include <dlfcn.h>

#include <array>

#include "octavo/base/error.h"

namespace octavo::cuda {
namespace {

struct ModuleRow {
  const char* file;
  std::string_view purpose;
  std::string_view needs_to_build;
  std::string_view advice;  ///< For when a library that the module uses is missing.
};

constexpr std::array<ModuleRow, 2> kModules = {{
    {"liboctavo_cuda.so", "the device 'cuda'", "the CUDA toolkit (nvcc)", "Install that library"},
    {"liboctavo_cudnn.so", "a float layer on the GPU", "cuDNN 9 and cuBLAS",
     "Install cuDNN 9 and cuBLAS, as with: pip install nvidia-cudnn-cu13 nvidia-cublas"},
}};

}  // namespace

void* find_entry(Module module, std::string_view name) {
  const ModuleRow& row = kModules.at(static_cast<size_t>(module));
  void* library = dlopen(row.file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const std::string_view reason = dlerror();
    if (reason.starts_with(row.file)) {
      unsupported(
          "{} needs Octavo's module {}, which was not found. It is built only where {} is "
          "installed: build Octavo again there, or use the CPU",
          row.purpose, row.file, row.needs_to_build);
    }
    unsupported("{} needs a library that did not load ({}). {}", row.purpose, reason, row.advice);
  }
  void* entry = dlsym(library, fmt::format("octavo_cuda_{}", name).c_str());
  if (entry == nullptr) {
    unsupported("{} is from another build of Octavo: it lacks '{}'. Install Octavo again", row.file,
                name);
  }
  return entry;
}

}  // namespace octavo::cuda
