#include "exchange.h"

#include "dlpack.h"

namespace octavo::python {
namespace {

// The layouts of DLPack's major version 1.
constexpr uint32_t kMajorVersion = 1;

struct Managed {
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*release)(Managed*);
  uint64_t flags;
  nb::dlpack::dltensor view;
};

struct Table {
  uint32_t major;
  uint32_t minor;
  const void* older;
  const void* allocate;
  int (*export_array)(void* object, Managed** result);
  const void* import_array;
  const void* view_array;
  int (*current_stream)(int32_t device_type, int32_t device, void** result);
};

const Table* table_of(nb::handle object) {
  constexpr auto kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(object.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* table = static_cast<const Table*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return table->major == kMajorVersion ? table : nullptr;
}

bool is_dense(const nb::dlpack::dltensor& view) {
  if (view.strides == nullptr) return true;
  int64_t stride = 1;
  for (int axis = view.ndim - 1; axis >= 0; --axis) {
    if (view.shape[axis] != 1 && view.strides[axis] != stride) return false;
    stride *= view.shape[axis];
  }
  return true;
}

/// `__dlpack__` will meet the same trouble, and report it.
std::nullopt_t decline() {
  PyErr_Clear();
  return std::nullopt;
}

}  // namespace

std::optional<Exchanged> exchange(nb::handle object) {
  const Table* table = table_of(object);
  Managed* managed = nullptr;
  if (table == nullptr || table->export_array(object.ptr(), &managed) != 0) return decline();
  const std::shared_ptr<Managed> owner(managed, [](Managed* held) {
    if (held->release != nullptr) held->release(held);
  });
  const nb::dlpack::dltensor& view = managed->view;
  const std::optional<DType> dtype = from_dlpack(view.dtype);
  const bool on_gpu =
      view.device.device_type == nb::device::cuda::value && view.device.device_id == 0;
  void* stream = nullptr;
  if (!on_gpu || !dtype || view.data == nullptr || !is_dense(view) ||
      table->current_stream(view.device.device_type, 0, &stream) != 0) {
    return decline();
  }
  return Exchanged{CudaTensor::borrow(*dtype, Shape(view.shape, view.shape + view.ndim),
                                      static_cast<std::byte*>(view.data) + view.byte_offset, owner),
                   reinterpret_cast<CudaStream>(stream)};
}

}  // namespace octavo::python
