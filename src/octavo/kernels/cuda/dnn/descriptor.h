// Calling cuDNN's backend API, in which everything is a descriptor with attributes.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

namespace octavo::cuda::dnn {

/// Throws an Error unless the call succeeded.
void check(cudnnStatus_t status);

/// The calling thread's handle. A handle has streams of its own, which join any recording that it
/// takes part in, so threads cannot share one.
cudnnHandle_t thread_handle();

template <class T>
extern const cudnnBackendAttributeType_t kTypeOf;
template <>
inline constexpr auto kTypeOf<bool> = CUDNN_TYPE_BOOLEAN;
template <>
inline constexpr auto kTypeOf<int64_t> = CUDNN_TYPE_INT64;
template <>
inline constexpr auto kTypeOf<float> = CUDNN_TYPE_FLOAT;
template <>
inline constexpr auto kTypeOf<const void*> = CUDNN_TYPE_VOID_PTR;
template <>
inline constexpr auto kTypeOf<cudnnHandle_t> = CUDNN_TYPE_HANDLE;
template <>
inline constexpr auto kTypeOf<cudnnDataType_t> = CUDNN_TYPE_DATA_TYPE;
template <>
inline constexpr auto kTypeOf<cudnnConvolutionMode_t> = CUDNN_TYPE_CONVOLUTION_MODE;
template <>
inline constexpr auto kTypeOf<cudnnPointwiseMode_t> = CUDNN_TYPE_POINTWISE_MODE;
template <>
inline constexpr auto kTypeOf<cudnnNanPropagation_t> = CUDNN_TYPE_NAN_PROPOGATION;
template <>
inline constexpr auto kTypeOf<cudnnBackendHeurMode_t> = CUDNN_TYPE_HEUR_MODE;
template <>
inline constexpr auto kTypeOf<cudnnBackendNumericalNote_t> = CUDNN_TYPE_NUMERICAL_NOTE;
template <>
inline constexpr auto kTypeOf<cudnnBackendBehaviorNote_t> = CUDNN_TYPE_BEHAVIOR_NOTE;

/// Copies share the descriptor, and each keeps alive those that it refers to.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return descriptor_.get(); }

  template <class T>
  Descriptor& set(Attribute name, const T& value) {
    check(cudnnBackendSetAttribute(get(), name, kTypeOf<T>, 1, static_cast<const void*>(&value)));
    return *this;
  }
  template <class T>
  Descriptor& set(Attribute name, const std::vector<T>& values) {
    check(cudnnBackendSetAttribute(get(), name, kTypeOf<T>, std::ssize(values),
                                   static_cast<const void*>(values.data())));
    return *this;
  }
  Descriptor& set(Attribute name, const Descriptor& part) { return set(name, std::vector{part}); }
  Descriptor& set(Attribute name, const std::vector<Descriptor>& parts);

  Descriptor& finalize();
  /// For a descriptor that cuDNN may refuse, though nothing is wrong with it.
  bool try_to_finalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

  template <class T>
  std::vector<T> read(Attribute name, int64_t most = 1) const {
    std::vector<T> values(most);
    int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, kTypeOf<T>, most, &count, values.data()));
    values.resize(std::min(count, most));
    return values;
  }
  /// An attribute that holds descriptors of `type`.
  std::vector<Descriptor> read_parts(Attribute name, cudnnBackendDescriptorType_t type,
                                     int64_t most = 1) const;
  int64_t count_parts(Attribute name) const;

 private:
  std::vector<std::shared_ptr<void>> kept_;
  std::shared_ptr<void> descriptor_;
};

}  // namespace octavo::cuda::dnn
