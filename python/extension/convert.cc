#include "convert.h"

#include <nanobind/ndarray.h>

#include <memory>
#include <optional>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/tensor/elements.h"

namespace octavo::python {
namespace {

using Array = nb::ndarray<nb::ro, nb::device::cpu, nb::c_contig>;
using Code = nb::dlpack::dtype_code;

constexpr auto kTypeCount = static_cast<int>(DType::Bool) + 1;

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

/// The object's own memory, if it can be used as it is.
std::optional<Tensor> in_place(nb::handle object) {
  const auto array = std::make_shared<Array>();
  if (!nb::try_cast(object, *array, /*convert=*/false) || !array->is_valid()) return std::nullopt;
  for (int index = 0; index < kTypeCount; ++index) {
    const auto dtype = static_cast<DType>(index);
    if (to_dlpack(dtype) != array->dtype()) continue;
    if (reinterpret_cast<uintptr_t>(array->data()) % size_of(dtype) != 0) break;
    const int64_t* sizes = array->shape_ptr();
    return Tensor::borrow(dtype, Shape(sizes, sizes + array->ndim()), array->data(), array);
  }
  return std::nullopt;
}

/// `key` says which of the user's arrays this is: a name, or a position.
Tensor to_tensor(nb::handle object, nb::handle key) {
  if (std::optional<Tensor> tensor = in_place(object)) return *tensor;
  const nb::object dense = nb::module_::import_("octavo._arrays").attr("dense_copy")(object, key);
  if (std::optional<Tensor> tensor = in_place(dense)) return *tensor;
  // What is left is bfloat16, which NumPy can only export as its bits.
  const auto bits = std::make_shared<Tensor>(in_place(dense.attr("view")("uint16")).value());
  return Tensor::borrow(DType::BFloat16, bits->shape(), bits->data(), bits);
}

}  // namespace

nb::object to_array(const Tensor& tensor) {
  // NumPy has no bfloat16.
  auto* held =
      new Tensor(tensor.dtype() == DType::BFloat16 ? cast(tensor, DType::Float32) : tensor);
  const nb::capsule owner(held, [](void* data) noexcept { delete static_cast<Tensor*>(data); });
  const std::vector<size_t> shape(held->shape().begin(), held->shape().end());
  return nb::cast(nb::ndarray<nb::numpy>(held->data(), shape.size(), shape.data(), owner, nullptr,
                                         to_dlpack(held->dtype())));
}

data::Arrays to_arrays(nb::handle object) {
  data::Arrays arrays;
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) {
    for (const nb::handle item : object) {
      arrays.tensors.push_back(to_tensor(item, nb::int_(arrays.tensors.size())));
    }
  } else if (nb::isinstance<nb::dict>(object) ||
             (PyObject_CheckBuffer(object.ptr()) == 0 && nb::hasattr(object, "keys"))) {
    for (const nb::handle key : object) {
      std::string& name = arrays.names.emplace_back();
      if (!nb::try_cast(key, name)) {
        fail("expected inputs' names as keys, found {}", nb::repr(key).c_str());
      }
      arrays.tensors.push_back(to_tensor(nb::object(object[key]), key));
    }
  } else {
    arrays.tensors.push_back(to_tensor(object, nb::int_(0)));
  }
  return arrays;
}

}  // namespace octavo::python
