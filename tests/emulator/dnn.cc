// Plain loops in place of cuDNN and cuBLASLt. Like them, they refuse some fusions and misaligned
// addresses, and write to their workspace. Their ReLU loses NaN in rows of a multiple of 3 sums.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "emulator/memory.h"
#include "emulator/stream.h"
#include "octavo/device/module.h"
#include "octavo/kernels/cuda/dnn/routine.h"
#include "octavo/kernels/cuda/platform.cuh"

namespace octavo::cuda::dnn {
namespace {

constexpr size_t kWorkspaceBytes = 1000;

std::vector<float> floats_at(const std::byte* tensor, bool half, int64_t first, int64_t count) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = half ? from_half(reinterpret_cast<const uint16_t*>(tensor)[first + i])
                     : reinterpret_cast<const float*>(tensor)[first + i];
  }
  return values;
}

/// Completes and stores a row of sums, which starts at element `first` of the output.
void store_row(std::vector<float> sums, const Fusion& fusion, bool half, const Addresses& at,
               int64_t first) {
  const auto add = [&](const std::byte* tensor, int64_t from) {
    std::ranges::transform(sums, floats_at(tensor, half, from, std::ssize(sums)), sums.begin(),
                           std::plus());
  };
  if (fusion.bias) add(at.bias, 0);
  if (fusion.residual) add(at.residual, first);
  for (float sum : sums) {
    if (fusion.relu && (sum < 0 || (std::isnan(sum) && sums.size() % 3 == 0))) sum = 0;
    if (half) {
      reinterpret_cast<uint16_t*>(at.output)[first++] = to_half(sum);
    } else {
      reinterpret_cast<float*>(at.output)[first++] = sum;
    }
  }
}

int64_t volume(const Convolution& problem, int64_t Axis::* field) {
  return problem.axes[0].*field * problem.axes[1].*field * problem.axes[2].*field;
}

/// The input pixel under a tap of an output pixel's window, or -1 in the padding.
int64_t pixel_under(const Convolution& problem, int64_t output, int64_t tap) {
  int64_t pixel = 0;
  int64_t pitch = 1;
  for (int index = 2; index >= 0; --index) {
    const Axis& axis = problem.axes[index];
    const int64_t position =
        (output % axis.output * axis.stride) + (tap % axis.window * axis.dilation) - axis.padding;
    if (position < 0 || position >= axis.input) return -1;
    pixel += position * pitch;
    pitch *= axis.input;
    output /= axis.output;
    tap /= axis.window;
  }
  return pixel + (output * pitch);
}

void compute(const Convolution& problem, const Addresses& at) {
  const int64_t taps = volume(problem, &Axis::window);
  const int64_t depth = problem.inputs / problem.groups;
  const auto input = floats_at(at.input, problem.half, 0,
                               problem.batch * volume(problem, &Axis::input) * problem.inputs);
  const auto weights = floats_at(at.weights, problem.half, 0, problem.outputs * taps * depth);
  for (int64_t output = 0; output < problem.batch * volume(problem, &Axis::output); ++output) {
    std::vector<float> sums(problem.outputs);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t pixel = pixel_under(problem, output, tap);
      for (int64_t channel = 0; pixel >= 0 && channel < problem.outputs; ++channel) {
        const int64_t group = channel / (problem.outputs / problem.groups);
        const float* x = &input[(pixel * problem.inputs) + (group * depth)];
        sums[channel] = std::inner_product(x, x + depth, &weights[((channel * taps) + tap) * depth],
                                           sums[channel]);
      }
    }
    store_row(sums, problem.fusion, problem.half, at, output * problem.outputs);
  }
}

void compute(const Product& problem, const Addresses& at) {
  const int64_t depth = problem.depth;
  for (int64_t index = 0; index < problem.count; ++index) {
    const auto input =
        floats_at(at.input, problem.half, index * problem.input_stride, problem.rows * depth);
    const auto weights =
        floats_at(at.weights, problem.half, index * problem.weight_stride, depth * problem.columns);
    for (int64_t row = 0; row < problem.rows; ++row) {
      std::vector<float> sums(problem.columns);
      for (int64_t column = 0; column < problem.columns; ++column) {
        for (int64_t k = 0; k < depth; ++k) {
          sums[column] += input[(row * depth) + k] *
                          weights[problem.weights_transposed ? (column * depth) + k
                                                             : (k * problem.columns) + column];
        }
      }
      store_row(sums, problem.fusion, problem.half_output, at,
                (index * problem.output_stride) + (row * problem.columns));
    }
  }
}

template <class Problem>
Routine loops_for(const Problem& problem, uintptr_t alignment) {
  const auto run = [=](Stream& stream, const Addresses& at) {
    for (const std::byte* tensor :
         std::array<const std::byte*, 3>{at.input, at.weights, at.output}) {
      if (reinterpret_cast<uintptr_t>(tensor) % alignment != 0) {
        internal_error("a library is given a misaligned address");
      }
    }
    emulator::queue(stream, [=] {
      std::memset(at.workspace, emulator::kGarbage, kWorkspaceBytes);
      compute(problem, at);
    });
  };
  return {"loops", kWorkspaceBytes, run};
}

}  // namespace

OCTAVO_CUDA_EXPORT void octavo_cuda_convolutions(const Convolution& problem, int /*most*/,
                                                 std::vector<Routine>& found) {
  for (const Axis& axis : problem.axes) {
    const int64_t room = axis.input + (2 * axis.padding) - ((axis.window - 1) * axis.dilation) - 1;
    if (axis.padding < 0 || room < 0 || (room / axis.stride) + 1 != axis.output) {
      internal_error("a convolution's sizes do not agree");
    }
  }
  if (problem.fusion == Fusion() || problem.groups == 1) found.push_back(loops_for(problem, 16));
}

OCTAVO_CUDA_EXPORT void octavo_cuda_products(const Product& problem, int /*most*/,
                                             std::vector<Routine>& found) {
  found.push_back(loops_for(problem, problem.alignment));
}

}  // namespace octavo::cuda::dnn
