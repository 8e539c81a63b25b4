#include "octavo/tensorflow_op/op.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

#include "octavo/base/spinning.h"
#include "octavo/formats/common/wire.h"
#include "octavo/formats/tensorflow/tensors.h"
#include "octavo/tensorflow_op/c_api.h"
#include "octavo/tensorflow_op/engines.h"

namespace octavo::tensorflow_op {
namespace {

constexpr auto kOpName = "OctavoEngine";
/// The newest meaning of the node's attributes that this release knows.
constexpr int64_t kVersion = 1;

struct AttributeSize {
  int32_t items = 0;
  int32_t bytes = 0;
};

AttributeSize attribute_size(Construction* node, const char* name) {
  AttributeSize size;
  checked(tf().attribute_size, node, name, &size.items, &size.bytes);
  return size;
}

std::string string_attribute(Construction* node, const char* name) {
  std::string text(attribute_size(node, name).bytes, '\0');
  checked(tf().string_attribute, node, name, text.data(), text.size());
  return text;
}

std::vector<TypeCode> types_attribute(Construction* node, const char* name) {
  const int32_t count = attribute_size(node, name).items;
  std::vector<TypeCode> codes(std::max(count, 0));
  if (count > 0) checked(tf().types_attribute, node, name, codes.data(), count);
  return codes;
}

void require_known_version(Construction* node) {
  int64_t version = 0;
  checked(tf().integer_attribute, node, "version", &version);
  if (version < 1) fail("the node's version must be at least 1; found {}", version);
  if (version > kVersion) {
    unsupported(
        "this model was accelerated by a newer Octavo: the node has version {}, and this "
        "release runs up to {}. Upgrade Octavo, or accelerate the original model again",
        version, kVersion);
  }
}

void require_types(std::string_view kind, const std::vector<TypeCode>& codes,
                   const std::vector<TensorInfo>& ports) {
  if (codes.size() != ports.size()) {
    fail("the node has {} {}s, but its model has {}", codes.size(), kind, ports.size());
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    const DType dtype = tensorflow::dtype_of_code(codes[i]);
    if (dtype != ports[i].dtype) {
      fail("the node's {} {} is {}, but its model's '{}' is {}", kind, i, to_string(dtype),
           ports[i].name, to_string(ports[i].dtype));
    }
  }
}

/// As TensorFlow chooses them: by the session's or the context's setting, else by its variable.
int intra_op_threads(Call* call) {
  constexpr uint32_t kIntraOpField = 2;  // Of ConfigProto.
  const Owned<TfBuffer> config(tf().new_buffer(), tf().delete_buffer);
  checked(tf().get_config, call, config.get());
  int64_t threads = integer_field({config->data, config->size}, kIntraOpField);
  const char* variable = std::getenv("TF_NUM_INTRAOP_THREADS");
  if (threads == 0 && variable != nullptr) threads = std::strtoll(variable, nullptr, 10);
  // Workers spin, so more of them than CPUs would only take time from the others.
  const int64_t cpus = available_cpus();
  return static_cast<int>(threads > 0 ? std::min(threads, cpus) : cpus);
}

/// The call keeps the elements alive.
Tensor borrow_input(Call* call, int index) {
  TfTensor* handle = nullptr;
  checked(tf().get_input, call, index, &handle);
  const Owned<TfTensor> input(handle, tf().delete_tensor);
  Shape shape(tf().rank(handle));
  for (int axis = 0; axis < std::ssize(shape); ++axis) shape[axis] = tf().dim(handle, axis);
  return Tensor::borrow(tensorflow::dtype_of_code(tf().type(handle)), std::move(shape),
                        tf().data(handle));
}

/// TensorFlow takes the elements where they are.
void give_output(Call* call, int index, TypeCode code, Tensor tensor) {
  constexpr int kMaxRank = 254;  // TensorFlow ends the process on a higher one.
  if (tensor.rank() > kMaxRank) {
    fail("output {} has {} axes, and TensorFlow takes up to {}", index, tensor.rank(), kMaxRank);
  }
  const Shape shape = tensor.shape();
  auto* owner = new Tensor(std::move(tensor));
  const auto release = [](void*, size_t, void* held) { delete static_cast<Tensor*>(held); };
  const Owned<TfTensor> output(tf().new_tensor(code, shape.data(), owner->rank(), owner->data(),
                                               owner->byte_size(), release, owner),
                               tf().delete_tensor);
  checked(tf().set_output, call, index, output.get());
}

/// One node. TensorFlow calls it from many threads at once.
class Kernel {
 public:
  explicit Kernel(Construction* node)
      : input_types_(types_attribute(node, "Tin")),
        output_types_(types_attribute(node, "Tout")),
        resources_{.device = parse_device(string_attribute(node, "engine_device")),
                   .precision = parse_precision(string_attribute(node, "precision"))},
        model_(string_attribute(node, "model")) {}

  void compute(Call* call) {
    Engine::State& engine = engine_for(call);
    std::vector<Tensor> inputs;
    inputs.reserve(input_types_.size());
    for (int i = 0; i < std::ssize(input_types_); ++i) inputs.push_back(borrow_input(call, i));
    std::vector<Tensor> outputs = engine.run(inputs);
    stop_spinning();  // The next op is TensorFlow's, or it would be in this segment.
    for (int i = 0; i < std::ssize(outputs); ++i) {
      give_output(call, i, output_types_[i], std::move(outputs[i]));
    }
  }

 private:
  /// The first call compiles, since only a call shows TensorFlow's settings.
  Engine::State& engine_for(Call* call) {
    const std::scoped_lock lock(mutex_);
    if (engine_) return *engine_;
    resources_.threads = intra_op_threads(call);
    std::shared_ptr<Engine::State> engine = shared_engine(model_, resources_);
    require_types("input", input_types_, engine->plan.inputs());
    require_types("output", output_types_, engine->plan.outputs());
    engine_ = std::move(engine);
    std::string().swap(model_);
    return *engine_;
  }

  const std::vector<TypeCode> input_types_;
  const std::vector<TypeCode> output_types_;
  std::mutex mutex_;  // For all below.
  Resources resources_;
  std::string model_;
  std::shared_ptr<Engine::State> engine_;
};

void* create(Construction* node) {
  try {
    require_known_version(node);  // First, since a later one may give the others new values.
    return new Kernel(node);
  } catch (const std::exception&) {
    tf().fail_construction(node, status_of_exception().get());
    return nullptr;
  }
}

void compute(void* kernel, Call* call) {
  try {
    static_cast<Kernel*>(kernel)->compute(call);
  } catch (const std::exception&) {
    tf().fail_call(call, status_of_exception().get());
  }
}

void destroy(void* kernel) { delete static_cast<Kernel*>(kernel); }

}  // namespace

void register_op(int priority) {
  OpBuilder* op = tf().new_op(kOpName);
  tf().add_input(op, "inputs: Tin");
  tf().add_output(op, "outputs: Tout");
  for (const char* attribute : {"Tin: list(type) >= 0", "Tout: list(type) >= 1", "model: string",
                                "version: int", "engine_device: string", "precision: string"}) {
    tf().add_attribute(op, attribute);
  }
  // A model may print or assert, so the node must not be folded, merged or dropped. Folding would
  // also run the kernel with no session, whose settings TensorFlow reads without a check.
  tf().set_stateful(op, true);
  tf().set_shape_function(op, tf().unknown_shapes);
  checked(tf().register_op, op);

  KernelBuilder* kernel = tf().new_kernel(kOpName, "CPU", create, compute, destroy);
  tf().set_priority(kernel, priority);
  checked(tf().register_kernel, kOpName, kernel);
}

}  // namespace octavo::tensorflow_op
