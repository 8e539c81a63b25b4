// What the arrays of both devices share in crossing to and from Python.
#pragma once

#include <nanobind/ndarray.h>

#include <memory>
#include <optional>
#include <vector>

#include "octavo/tensor.h"

namespace octavo::python {

namespace nb = nanobind;

nb::dlpack::dtype to_dlpack(DType dtype);
std::optional<DType> from_dlpack(nb::dlpack::dtype dtype);

/// The memory of `object`, which is on the `Place`, if it can be used as it is.
template <class Result, class... Place>
std::optional<Result> in_place(nb::handle object) {
  const auto array = std::make_shared<nb::ndarray<nb::ro, nb::c_contig, Place...>>();
  if (!nb::try_cast(object, *array, /*convert=*/false) || !array->is_valid()) return std::nullopt;
  const std::optional<DType> dtype = from_dlpack(array->dtype());
  if (!dtype || reinterpret_cast<uintptr_t>(array->data()) % size_of(*dtype) != 0) {
    return std::nullopt;
  }
  const int64_t* sizes = array->shape_ptr();
  return Result::borrow(*dtype, Shape(sizes, sizes + array->ndim()), array->data(), array);
}

/// An object of the framework, or else a DLPack capsule, that keeps the elements alive.
template <class... Framework>
nb::object share(const Tensor& storage, int device_type) {
  auto* held = new Tensor(storage);
  const nb::capsule owner(held, [](void* data) noexcept { delete static_cast<Tensor*>(data); });
  const std::vector<size_t> shape(held->shape().begin(), held->shape().end());
  return nb::cast(nb::ndarray<Framework...>(held->data(), shape.size(), shape.data(), owner,
                                            nullptr, to_dlpack(held->dtype()), device_type));
}

}  // namespace octavo::python
