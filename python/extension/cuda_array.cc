#include "cuda_array.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <string_view>
#include <utility>

#include "convert.h"
#include "dlpack.h"
#include "exchange.h"
#include "octavo/base/error.h"
#include "octavo/device/gpu.h"

namespace octavo::python {
namespace {

/// DLPack's kind of device, and its number.
using Place = std::pair<int, int>;
constexpr Place kHost = {nb::device::cpu::value, 0};
constexpr Place kGpu = {nb::device::cuda::value, 0};

// The protocol's numbers for streams.
constexpr intptr_t kNoStream = -1;
constexpr intptr_t kDefaultStream = 1;
constexpr intptr_t kThreadDefaultStream = 2;

std::optional<Place> place_of(nb::handle object) {
  const nb::object method = nb::getattr(object, "__dlpack_device__", nb::none());
  if (method.is_none()) return std::nullopt;
  try {
    const nb::object place = method();
    return Place(nb::cast<int>(nb::int_(place[0])), nb::cast<int>(place[1]));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return std::nullopt;  // Reading it as an array on the host will say what is wrong.
  }
}

/// Each thread has its own, so that no call waits for the inputs of another.
cuda::Stream& arrivals() {
  cuda::Gpu& gpu = cuda::gpu();
  thread_local const std::unique_ptr<cuda::Stream> stream = gpu.make_stream();
  return *stream;
}

/// Makes `after` a stream that also comes after `stream`.
void add_stream(std::optional<CudaStream>& after, CudaStream stream) {
  if (after && after != stream) {
    arrivals().wait_for(*after);
    arrivals().wait_for(stream);
    stream = arrivals().handle();
  }
  after = stream;
}

nb::object to_numpy(const CudaTensor& tensor) {
  Tensor copy;
  {
    const nb::gil_scoped_release no_gil;
    copy = tensor.to_host();
  }
  return to_array(copy);
}

nb::object export_capsule(CudaTensor tensor, std::optional<intptr_t> stream,
                          nb::handle /*max_version*/, std::optional<Place> place,
                          std::optional<bool> copy) {
  if (place == kHost && copy != false) return share<>(tensor.to_host(), kHost.first);
  if (place && place != kGpu) {
    throw nb::buffer_error("a CudaArray can be shared only on its own GPU, or copied to the host");
  }
  if (copy == true) {
    const CudaTensor source = std::exchange(tensor, CudaTensor(tensor.dtype(), tensor.shape()));
    cuda::copy_now(tensor.data(), source.data(), source.byte_size());
  }
  if (stream != kNoStream) {
    // Another thread may free the memory, and the default stream waits for each thread's own.
    tensor.keep_for(stream > kThreadDefaultStream ? stream.value_or(0) : kDefaultStream);
  }
  return share<>(tensor.storage(), kGpu.first);
}

nb::object dtype_of(const CudaTensor& tensor) {
  nb::object name = nb::cast(to_string(tensor.dtype()));
  if (tensor.dtype() == DType::BFloat16) return name;
  return nb::module_::import_("numpy").attr("dtype")(name);
}

nb::tuple shape_of(const CudaTensor& tensor) {
  nb::list sizes;
  for (const int64_t size : tensor.shape()) sizes.append(size);
  return nb::tuple(sizes);
}

}  // namespace

void bind_cuda_array(nb::module_& module) {
  nb::class_<CudaTensor>(module, "CudaArray",
                         "A dense array on the GPU. torch.from_dlpack and its like share it.")
      .def_prop_ro("shape", &shape_of)
      .def_prop_ro("dtype", &dtype_of)
      .def("numpy", &to_numpy, "A copy on the host.")
      .def("__dlpack__", &export_capsule, nb::kw_only(), nb::arg("stream") = nb::none(),
           nb::arg("max_version") = nb::none(), nb::arg("dl_device") = nb::none(),
           nb::arg("copy") = nb::none())
      .def("__dlpack_device__", [](const CudaTensor& /*self*/) { return kGpu; })
      // Without this, NumPy would make an array of one object.
      .def("__array__",
           [](const CudaTensor& /*self*/, const nb::args& /*args*/, const nb::kwargs& /*kwargs*/) {
             throw nb::type_error("a CudaArray is on the GPU; its numpy() copies it to the host");
           })
      .def("__repr__",
           [](const CudaTensor& self) {
             return fmt::format("<octavo.CudaArray {}{}>", to_string(self.dtype()),
                                to_string(self.shape()));
           })
      .attr("__module__") = "octavo";
}

std::optional<CudaTensor> to_cuda_tensor(nb::handle object, nb::handle key,
                                         std::optional<CudaStream>& after) {
  if (nb::isinstance<CudaTensor>(object)) return nb::cast<CudaTensor>(object);
  // The commonest input need not be asked. That a class has buffers says nothing: CuPy's has.
  if (std::string_view(Py_TYPE(object.ptr())->tp_name) == "numpy.ndarray") return std::nullopt;
  if (std::optional<Exchanged> exchanged = exchange(object)) {
    add_stream(after, exchanged->stream);
    return std::move(exchanged->tensor);
  }
  const std::optional<Place> place = place_of(object);
  if (!place || (place->first != kGpu.first && place->first != nb::device::cuda_managed::value)) {
    return std::nullopt;
  }
  if (place->second != kGpu.second) {
    fail(
        "input {}: expected an array on GPU 0, found one on GPU {}. Octavo uses the first GPU that "
        "CUDA_VISIBLE_DEVICES leaves visible: move the array there, or set that",
        nb::repr(key).c_str(), place->second);
  }
  const CudaStream stream = arrivals().handle();
  // Never released: the interpreter may end before a static does.
  static const nb::handle helpers = nb::module_::import_("octavo._arrays").release();
  for (const char* helper : {"gpu_capsule", "dense_gpu_capsule"}) {
    if (auto tensor = in_place<CudaTensor>(helpers.attr(helper)(object, key, stream))) {
      add_stream(after, stream);
      return tensor;
    }
  }
  fail("input {}: expected a dense array of real numbers on the GPU, found {} of type {}",
       nb::repr(key).c_str(), nb::inst_name(object).c_str(),
       nb::str(nb::getattr(object, "dtype", nb::str("unknown"))).c_str());
}

}  // namespace octavo::python
