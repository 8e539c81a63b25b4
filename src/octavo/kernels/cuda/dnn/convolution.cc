// Convolution, by cuDNN's graph API.
#include <mutex>
#include <optional>

#include "octavo/base/error.h"
#include "octavo/device/module.h"
#include "octavo/kernels/cuda/dnn/descriptor.h"
#include "octavo/kernels/cuda/dnn/routine.h"
#include "octavo/kernels/cuda/driver/status.h"

namespace octavo::cuda::dnn {
namespace {

using Sizes = std::vector<int64_t>;

/// What cuDNN knows each tensor by. Those from kSums on are never stored.
enum TensorId : uint8_t { kInput = 1, kWeights, kBias, kResidual, kOutput, kSums };

/// One field of each spatial axis. cuDNN takes two axes or three.
Sizes along_axes(const Convolution& problem, int64_t Axis::* field) {
  Sizes sizes;
  for (const Axis& axis : problem.axes) sizes.push_back(axis.*field);
  if (problem.axes[0] == Axis()) sizes.erase(sizes.begin());
  return sizes;
}

/// The problem as cuDNN's operations, in the order for which it has precompiled engines.
class Operations {
 public:
  explicit Operations(const Convolution& problem) : problem_(problem) {
    const Fusion& fusion = problem.fusion;
    left_ = 1 + static_cast<int>(std::ranges::count(
                    std::array{fusion.residual, fusion.bias, fusion.relu}, true));
    Descriptor value = convolve();
    if (fusion.residual) value = apply(CUDNN_POINTWISE_ADD, value, like_output(kResidual));
    if (fusion.bias) {
      const Sizes ones(along_axes(problem, &Axis::output).size(), 1);
      value = apply(CUDNN_POINTWISE_ADD, value, tensor(kBias, 1, problem.outputs, ones));
    }
    if (fusion.relu) apply(CUDNN_POINTWISE_RELU_FWD, value, std::nullopt);
  }

  std::vector<Descriptor> list;

 private:
  Descriptor tensor(int64_t id, int64_t count, int64_t channels, const Sizes& space) const {
    Sizes sizes = {count, channels};
    sizes.insert(sizes.end(), space.begin(), space.end());
    Sizes strides(sizes.size(), 1);
    strides[0] = channels;
    for (size_t axis = sizes.size(); axis-- > 2; strides[0] *= sizes[axis]) {
      strides[axis] = strides[0];
    }
    const bool stored = id < kSums;
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE,
             problem_.half && stored ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{16})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, !stored)
        .finalize();
  }

  Descriptor like_output(int64_t id) const {
    return tensor(id, problem_.batch, problem_.outputs, along_axes(problem_, &Axis::output));
  }

  Descriptor next_result() { return like_output(--left_ == 0 ? int64_t{kOutput} : kSums + left_); }

  Descriptor convolve() {
    const Sizes padding = along_axes(problem_, &Axis::padding);
    const Descriptor window =
        Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(padding))
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, along_axes(problem_, &Axis::dilation))
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, along_axes(problem_, &Axis::stride))
            .finalize();
    Descriptor result = next_result();
    list.push_back(Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                       .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                            tensor(kInput, problem_.batch, problem_.inputs,
                                   along_axes(problem_, &Axis::input)))
                       .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                            tensor(kWeights, problem_.outputs, problem_.inputs / problem_.groups,
                                   along_axes(problem_, &Axis::window)))
                       .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result)
                       .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window)
                       .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0F)
                       .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0F)
                       .finalize());
    return result;
  }

  Descriptor apply(cudnnPointwiseMode_t mode, const Descriptor& value,
                   const std::optional<Descriptor>& operand) {
    Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    function.set(CUDNN_ATTR_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT);
    if (!operand) function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN);
    Descriptor result = next_result();
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize())
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, value)
        .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
    if (operand) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *operand);
    list.push_back(operation.finalize());
    return result;
  }

  const Convolution& problem_;
  int left_;
};

/// Whether the engine keeps the promises of a Routine.
bool is_faithful(const Descriptor& engine, bool half) {
  const auto harms = [&](cudnnBackendNumericalNote_t note) {
    // With float32 operands, tensor cores mean TF32.
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return !half;
    return note != CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
  };
  const auto numerics = engine.read<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                                 CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behaviours = engine.read<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                                  CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::ranges::none_of(numerics, harms) &&
         std::ranges::count(behaviours, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

/// The engine's number and its settings.
std::string name_of(const Descriptor& engine, const Descriptor& configuration) {
  std::string name =
      fmt::format("cuDNN {}", engine.read<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX).at(0));
  for (const Descriptor& knob :
       configuration.read_parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    name += fmt::format(".{}", knob.read<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE).at(0));
  }
  return name;
}

/// Enough to hold every tensor again in another layout, but not every window.
int64_t workspace_limit(const Convolution& problem) {
  int64_t input = problem.batch * problem.inputs;
  int64_t output = problem.batch * problem.outputs;
  int64_t weights = problem.outputs * problem.inputs / problem.groups;
  for (const Axis& axis : problem.axes) {
    input *= axis.input;
    output *= axis.output;
    weights *= axis.window;
  }
  return (int64_t{32} << 20) + (4 * (input + output + weights));
}

class Execution {
 public:
  Execution(Descriptor plan, const Fusion& fusion) : plan_(std::move(plan)), fusion_(fusion) {}

  void run(Stream& stream, const Addresses& at) {
    Sizes ids = {kInput, kWeights, kOutput};
    std::vector<const void*> pointers = {at.input, at.weights, at.output};
    if (fusion_.bias) {
      ids.push_back(kBias);
      pointers.push_back(at.bias);
    }
    if (fusion_.residual) {
      ids.push_back(kResidual);
      pointers.push_back(at.residual);
    }
    const DeviceScope scope;
    check(cudnnSetStream(thread_handle(), native(stream)));
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)
        .set<const void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, at.workspace)
        .finalize();
    const std::scoped_lock lock(mutex_);
    check(cudnnBackendExecute(thread_handle(), plan_.get(), pack.get()));
  }

 private:
  Descriptor plan_;
  Fusion fusion_;
  std::mutex mutex_;  // Some engines keep a kernel's arguments in the plan while they queue it.
};

std::optional<Routine> routine_for(const Convolution& problem, const Descriptor& configuration) {
  const Descriptor engine =
      configuration.read_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
  if (!is_faithful(engine, problem.half)) return std::nullopt;
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, thread_handle())
      .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  if (!plan.try_to_finalize()) return std::nullopt;
  const int64_t workspace = plan.read<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE).at(0);
  if (workspace > workspace_limit(problem)) return std::nullopt;
  return Routine{
      name_of(engine, configuration), static_cast<size_t>(workspace),
      std::bind_front(&Execution::run, std::make_shared<Execution>(plan, problem.fusion))};
}

}  // namespace

OCTAVO_CUDA_EXPORT void octavo_cuda_convolutions(const Convolution& problem, int most,
                                                 std::vector<Routine>& found) {
  const DeviceScope scope;
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, thread_handle())
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, Operations(problem).list);
  if (!graph.try_to_finalize()) return;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
    if (!heuristics.try_to_finalize()) continue;
    for (const Descriptor& configuration :
         heuristics.read_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                               heuristics.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS))) {
      if (auto routine = routine_for(problem, configuration)) found.push_back(std::move(*routine));
      if (std::ssize(found) == most) return;
    }
    if (!found.empty()) return;
  }
}

}  // namespace octavo::cuda::dnn
