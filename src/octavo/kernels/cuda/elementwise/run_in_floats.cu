#include "octavo/kernels/cuda/elementwise/functions.cuh"
#include "octavo/kernels/cuda/elementwise/program.h"
#include "octavo/kernels/cuda/movement/indexer.cuh"

namespace octavo::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kPack = Program::kPack;
constexpr int kPacks = 4;
constexpr int kValues = kPacks * kPack;
using Packs = Share<kPacks, kThreads>;
using Values = Floats<kValues>;
using Slot = Pack<float, kPack>[kPacks][kThreads];

/// The elements that a thread computes.
struct Portion {
  Positions<kPacks> firsts;
  int32_t last;  ///< Of the whole result.
  bool ragged;   ///< Whether one of the packs is cut short there.
};

/// Calls `visitor(format)` in a branch for its type, so that no branch comes between its accesses.
template <class Visitor>
__device__ __forceinline__ void visit_format(const Format& format, const Visitor& visitor) {
  if (format.type == Format::Type::Float32) {
    visitor(Format{Format::Type::Float32});
  } else if (format.type == Format::Type::Float16) {
    visitor(Format{Format::Type::Float16});
  } else {
    visitor(Format{Format::Type::UInt8, format.scale, format.zero_point});
  }
}

__device__ __forceinline__ void fetch_each(const Broadcast& tensor, const Portion& portion,
                                           Values& values) {
#pragma unroll
  for (int pack = 0; pack < kPacks; ++pack) {
    Positions<kPack> positions;
#pragma unroll
    for (int i = 0; i < kPack; ++i) positions[i] = min(portion.firsts[pack] + i, portion.last);
    const Positions<kPack> offsets = locate(tensor.indexer, positions);
    visit_format(tensor.format, [&](const Format& format) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        values[(pack * kPack) + i] = load<1>(format, tensor.data, offsets[i])[0];
      }
    });
  }
}

/// Reads `kRead` elements for each pack: all of it, or one that it repeats.
template <int kRead>
__device__ __forceinline__ void fetch_packs(const Broadcast& tensor,
                                            const Positions<kPacks>& offsets, Values& values) {
  visit_format(tensor.format, [&](const Format& format) {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      const Floats<kRead> read = load<kRead>(format, tensor.data, offsets[pack]);
#pragma unroll
      for (int i = 0; i < kPack; ++i) values[(pack * kPack) + i] = read[i % kRead];
    }
  });
}

__device__ __forceinline__ void fetch(const Broadcast& tensor, const Portion& portion,
                                      Values& values) {
  if (portion.ragged || tensor.access == Broadcast::Access::Scattered) {
    return fetch_each(tensor, portion, values);
  }
  const Positions<kPacks> offsets = locate(tensor.indexer, portion.firsts);
  if (tensor.access == Broadcast::Access::Repeated) return fetch_packs<1>(tensor, offsets, values);
  fetch_packs<kPack>(tensor, offsets, values);
}

__device__ __forceinline__ float& kept(int slot, int index) {
  return dynamic_shared<Slot>()[slot][index / kPack][threadIdx.x].at[index % kPack];
}

/// Every byte is a float already, and so is every truth.
__device__ __forceinline__ void convert(NumberType to, Values& values) {
  if (to.kind == NumberType::Kind::Bool) {
    for_each_value(values, [](float x) { return x != 0 ? 1.0F : 0.0F; });
  } else if (!to.real()) {
    for_each_value(values, [](float x) { return truncf(fminf(fmaxf(x, 0), 255)); });
  } else if (to.bytes == 2) {
    for_each_value(values, [](float x) { return from_half(to_half(x)); });
  }
}

__device__ __forceinline__ Values fetch(const Program& program, const Argument& argument,
                                        const Portion& portion) {
  Values values;
  if (argument.place == Argument::Place::Tensor) {
    fetch(program.tensors[argument.index], portion, values);
  } else if (argument.place == Argument::Place::Slot) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) values[i] = kept(argument.index, i);
  } else {
#pragma unroll
    for (float& value : values) value = argument.real;
  }
  return values;
}

/// An instruction that has no argument.
__device__ __forceinline__ void execute(const Instruction& instruction, Values& x) {
  if (instruction.code == Instruction::Code::Unary) return apply(instruction.function, x);
  if (instruction.code != Instruction::Code::Keep) return convert(instruction.result, x);
#pragma unroll
  for (int i = 0; i < kValues; ++i) kept(instruction.slot, i) = x[i];
}

__device__ __forceinline__ void execute(const Instruction& instruction, Values& x, Values y) {
  if (instruction.code == Instruction::Code::Load) {
    x = y;
  } else if (instruction.code == Instruction::Code::Choose) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const float otherwise = kept(instruction.slot, i);
      x[i] = x[i] != 0 ? y[i] : otherwise;
    }
  } else {
    if (instruction.swapped) {
      const Values left = y;
      y = x;
      x = left;
    }
    apply(instruction.binary, x, y);
  }
}

/// Registers cannot be indexed, so the values move up in turn.
__device__ __forceinline__ void write_each(const Program& program, const Packs& share,
                                           Values values) {
#pragma unroll 1
  for (int index = 0; index < kValues; ++index) {
    const int64_t position = (int64_t{share.at(index / kPack)} * kPack) + (index % kPack);
    if (position >= program.count) return;
    store<1>(program.format, program.to, position, {values[0]});
#pragma unroll
    for (int i = 1; i < kValues; ++i) values[i - 1] = values[i];
  }
}

__device__ __forceinline__ void write(const Program& program, const Packs& share,
                                      const Portion& portion, const Values& values) {
  if (portion.ragged) return write_each(program, share, values);
  visit_format(program.format, [&](const Format& format) {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      if (pack > 0 && !share.has(pack)) return;
      Floats<kPack> part;
#pragma unroll
      for (int i = 0; i < kPack; ++i) part[i] = values[(pack * kPack) + i];
      store<kPack>(format, program.to, portion.firsts[pack], part);
    }
  });
}

__global__ void __launch_bounds__(kThreads, 8)
    run_in_floats(const __grid_constant__ RunInFloats job) {
  const Packs share(blockIdx.x, ((job.count - 1) / kPack) + 1);
  Portion portion = {share.positions(), job.count - 1, false};
#pragma unroll
  for (int32_t& first : portion.firsts) first *= kPack;
  portion.ragged = job.count - portion.firsts[kPacks - 1] < kPack;
  begin_kernel();
  if (!share.has(0)) return;

  Values x{};
#pragma unroll 1
  for (int next = 0; next < job.length; ++next) {
    const Instruction& instruction = job.instructions[next];
    if (instruction.argument.place == Argument::Place::None) {
      execute(instruction, x);
    } else {
      execute(instruction, x, fetch(job, instruction.argument, portion));
    }
  }
  write(job, share, portion, x);
}

}  // namespace

OCTAVO_CUDA_JOB(RunInFloats) {
  Grid grid = Packs::grid(ceil_div(job.count, kPack));
  grid.shared_bytes = job.slots * static_cast<int>(sizeof(Slot));
  start(stream, grid, run_in_floats, job);
}

}  // namespace octavo::cuda
