#include "convert.h"

#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "cuda_array.h"
#include "dlpack.h"
#include "octavo/base/error.h"
#include "octavo/device/gpu.h"
#include "octavo/tensor/elements.h"

namespace octavo::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr auto kTypeCount = static_cast<int>(DType::Bool) + 1;

/// `key` says which of the user's arrays this is: a name, or a position.
Tensor elements_of(nb::handle object, nb::handle key) {
  const auto on_host = in_place<Tensor, nb::device::cpu>;
  if (std::optional<Tensor> tensor = on_host(object)) return *tensor;
  const nb::object dense = nb::module_::import_("octavo._arrays").attr("dense_copy")(object, key);
  if (std::optional<Tensor> tensor = on_host(dense)) return *tensor;
  // What is left is bfloat16, which NumPy can only export as its bits.
  const auto bits = std::make_shared<Tensor>(on_host(dense.attr("view")("uint16")).value());
  return Tensor::borrow(DType::BFloat16, bits->shape(), bits->data(), bits);
}

/// A mask of 0 and 255 may be viewed as bool.
Tensor to_tensor(nb::handle object, nb::handle key) {
  Tensor tensor = elements_of(object, key);
  if (tensor.dtype() != DType::Bool) return tensor;
  const std::span bytes(tensor.data(), tensor.byte_size());
  if (std::reduce(bytes.begin(), bytes.end(), std::byte{0}, std::bit_or()) <= std::byte{1})
    return tensor;
  tensor = tensor.clone();
  normalize_bools(tensor);
  return tensor;
}

}  // namespace

nb::dlpack::dtype to_dlpack(DType dtype) {
  Code code = Code::UInt;
  switch (dtype) {
    case DType::Float16:
    case DType::Float32:
    case DType::Float64: code = Code::Float; break;
    case DType::Int8:
    case DType::Int16:
    case DType::Int32:
    case DType::Int64: code = Code::Int; break;
    case DType::BFloat16: code = Code::Bfloat; break;
    case DType::Bool: code = Code::Bool; break;
    default: break;
  }
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

std::optional<DType> from_dlpack(nb::dlpack::dtype dtype) {
  for (int index = 0; index < kTypeCount; ++index) {
    if (to_dlpack(static_cast<DType>(index)) == dtype) return static_cast<DType>(index);
  }
  return std::nullopt;
}

nb::object to_array(const Tensor& tensor) {
  // NumPy has no bfloat16.
  return share<nb::numpy>(tensor.dtype() == DType::BFloat16 ? cast(tensor, DType::Float32) : tensor,
                          nb::device::cpu::value);
}

nb::object to_array(const CudaTensor& tensor) { return nb::cast(tensor, nb::rv_policy::copy); }

nb::object to_array(const AnyTensor& tensor) {
  return std::visit([](const auto& held) { return to_array(held); }, tensor);
}

Inputs to_inputs(nb::handle object) {
  Inputs inputs;
  const auto add = [&](nb::handle item, nb::handle key) {
    std::optional<CudaTensor> on_gpu = to_cuda_tensor(item, key, inputs.after);
    inputs.tensors.push_back(on_gpu ? AnyTensor(std::move(*on_gpu)) : to_tensor(item, key));
  };
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) {
    for (const nb::handle item : object) add(item, nb::int_(inputs.tensors.size()));
  } else if (nb::isinstance<nb::dict>(object) ||
             (PyObject_CheckBuffer(object.ptr()) == 0 && nb::hasattr(object, "keys"))) {
    for (const nb::handle key : object) {
      std::string& name = inputs.names.emplace_back();
      if (!nb::try_cast(key, name)) {
        fail("expected inputs' names as keys, found {}", nb::repr(key).c_str());
      }
      add(nb::object(object[key]), key);
    }
  } else {
    add(object, nb::int_(0));
  }
  return inputs;
}

data::Arrays to_arrays(nb::handle object) {
  Inputs inputs = to_inputs(object);
  if (inputs.after) {
    const nb::gil_scoped_release no_gil;
    cuda::wait_for(*inputs.after);
  }
  data::Arrays arrays;
  arrays.names = std::move(inputs.names);
  for (const AnyTensor& tensor : inputs.tensors) {
    arrays.tensors.push_back(std::get<Tensor>(move_to(Device::Cpu, tensor)));
  }
  return arrays;
}

std::vector<Tensor> to_destinations(const nb::dict& out, const std::vector<TensorInfo>& outputs) {
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  for (const TensorInfo& output : outputs) {
    const nb::object name = nb::cast(output.name);
    if (!out.contains(name)) fail("out: expected an array for '{}', found none", output.name);
    const nb::object array = out[name];
    nb::ndarray<> writable;
    const std::optional<Tensor> tensor = in_place<Tensor, nb::device::cpu>(array);
    if (!tensor || !nb::try_cast(array, writable, /*convert=*/false)) {
      fail("out['{}']: expected a dense, aligned and writable array on the CPU", output.name);
    }
    tensors.push_back(*tensor);
  }
  if (out.size() > outputs.size()) {
    fail("out: expected only the model's {} outputs, found {} arrays", outputs.size(), out.size());
  }
  return tensors;
}

}  // namespace octavo::python
