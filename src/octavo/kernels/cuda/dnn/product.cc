// Matrix products, by cuBLASLt. Its matrices are column-major, so it is asked for the transpose:
// the weights times the input.
#include <cublasLt.h>

#include "octavo/base/error.h"
#include "octavo/device/module.h"
#include "octavo/kernels/cuda/dnn/routine.h"
#include "octavo/kernels/cuda/driver/status.h"

namespace octavo::cuda::dnn {
namespace {

/// What NVIDIA recommends for Hopper.
constexpr uint64_t kWorkspaceLimit = uint64_t{32} << 20;

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(fmt::format("cuBLASLt reported an error: {} ({})", cublasLtGetStatusString(status),
                          cublasLtGetStatusName(status)));
}

/// It belongs to no stream, and threads may share it.
cublasLtHandle_t handle() {
  static auto* const shared = [] {
    cublasLtHandle_t created = nullptr;
    check(cublasLtCreate(&created));
    return created;
  }();
  return shared;
}

/// `count` row-major matrices.
cublasLtMatrixLayoutOpaque_t matrices(bool half, int64_t lines, int64_t length, int64_t count,
                                      int64_t stride) {
  cublasLtMatrixLayoutOpaque_t layout{};
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    check(cublasLtMatrixLayoutSetAttribute(&layout, name, &value, sizeof(value)));
  };
  check(cublasLtMatrixLayoutInit(&layout, half ? CUDA_R_16F : CUDA_R_32F, length, lines, length));
  if (count > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(count));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
  }
  return layout;
}

cublasLtEpilogue_t epilogue_of(const Fusion& fusion) {
  if (fusion.bias) return fusion.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
  return fusion.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
}

/// It holds the address of the bias, so each call makes its own.
struct Description {
  Description(const Product& problem, const void* bias)
      : weights(matrices(problem.half, problem.weights_transposed ? problem.columns : problem.depth,
                         problem.weights_transposed ? problem.depth : problem.columns,
                         problem.count, problem.weight_stride)),
        input(matrices(problem.half, problem.rows, problem.depth, problem.count,
                       problem.input_stride)),
        output(matrices(problem.half_output, problem.rows, problem.columns, problem.count,
                        problem.output_stride)) {
    const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
      check(cublasLtMatmulDescSetAttribute(&operation, name, static_cast<const void*>(&value),
                                           sizeof(value)));
    };
    check(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, problem.weights_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(problem.fusion));
    if (problem.fusion.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t weights;
  cublasLtMatrixLayoutOpaque_t input;
  cublasLtMatrixLayoutOpaque_t output;
};

cublasLtMatmulPreferenceOpaque_t preferences_for(const Product& problem) {
  cublasLtMatmulPreferenceOpaque_t preferences{};
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preferences, name, &value, sizeof(value)));
  };
  check(cublasLtMatmulPreferenceInit(&preferences));
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceLimit);
  // The other schemes keep partial sums in the output's type.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(name, problem.alignment);
  }
  return preferences;
}

/// The algorithm's number and its settings.
std::string name_of(const cublasLtMatmulAlgo_t& algorithm) {
  const auto read = [&](cublasLtMatmulAlgoConfigAttributes_t name) {
    uint32_t value = 0;
    size_t written = 0;
    check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, name, &value, sizeof(value), &written));
    return value;
  };
  return fmt::format("cuBLASLt {}.{}.{}.{}", read(CUBLASLT_ALGO_CONFIG_ID),
                     read(CUBLASLT_ALGO_CONFIG_TILE_ID), read(CUBLASLT_ALGO_CONFIG_STAGES_ID),
                     read(CUBLASLT_ALGO_CONFIG_SPLITK_NUM));
}

void multiply(const Product& problem, const cublasLtMatmulHeuristicResult_t& choice, Stream& stream,
              const Addresses& at) {
  const DeviceScope scope;
  Description described(problem, at.bias);
  const float one = 1;
  const float residual_factor = problem.fusion.residual ? 1 : 0;
  check(cublasLtMatmul(handle(), &described.operation, &one, at.weights, &described.weights,
                       at.input, &described.input, &residual_factor,
                       problem.fusion.residual ? at.residual : at.output, &described.output,
                       at.output, &described.output, &choice.algo, at.workspace,
                       choice.workspaceSize, native(stream)));
}

}  // namespace

OCTAVO_CUDA_EXPORT void octavo_cuda_products(const Product& problem, int most,
                                             std::vector<Routine>& found) {
  const DeviceScope scope;
  // Only the alignment of this address is looked at.
  alignas(16) static constexpr std::byte kSomeBias{};
  Description described(problem, &kSomeBias);
  cublasLtMatmulPreferenceOpaque_t preferences = preferences_for(problem);
  std::vector<cublasLtMatmulHeuristicResult_t> choices(most);
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle(), &described.operation, &described.weights, &described.input, &described.output,
      &described.output, &preferences, most, choices.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return;
  check(status);
  choices.resize(count);
  for (const cublasLtMatmulHeuristicResult_t& choice : choices) {
    found.push_back(
        {name_of(choice.algo), choice.workspaceSize, std::bind_front(multiply, problem, choice)});
  }
}

}  // namespace octavo::cuda::dnn
