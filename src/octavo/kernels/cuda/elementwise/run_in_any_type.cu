#include "octavo/kernels/cuda/elementwise/functions.cuh"
#include "octavo/kernels/cuda/elementwise/program.h"
#include "octavo/kernels/cuda/movement/indexer.cuh"

namespace octavo::cuda {
namespace {

using Kind = NumberType::Kind;

/// An integer of any type, or the bits of a float.
using Number = int64_t;

__device__ __forceinline__ float as_real(Number x) {
  return __int_as_float(static_cast<int32_t>(x));
}
__device__ __forceinline__ Number from_real(float x) { return __float_as_int(x); }

/// The integer that has these low bits.
__device__ __forceinline__ Number wrap(uint64_t bits, NumberType type) {
  const int spare = 64 - (8 * type.bytes);
  return type.kind == Kind::Signed ? static_cast<int64_t>(bits << spare) >> spare
                                   : static_cast<int64_t>((bits << spare) >> spare);
}

__device__ __forceinline__ Number saturate(float x, NumberType type) {
  const int bits = (8 * type.bytes) - (type.kind == Kind::Signed ? 1 : 0);
  const uint64_t end = uint64_t{1} << bits;
  const auto lowest = static_cast<int64_t>(type.kind == Kind::Signed ? 0 - end : 0);
  if (x >= static_cast<float>(end)) return static_cast<int64_t>(end - 1);
  return x > static_cast<float>(lowest) ? static_cast<int64_t>(x) : lowest;
}

__device__ __forceinline__ Number convert(Number x, NumberType from, NumberType to) {
  const float real = from.real() ? as_real(x) : static_cast<float>(x);
  if (to.real()) return from_real(to.bytes == 2 ? from_half(to_half(real)) : real);
  if (to.kind == Kind::Bool) return real != 0 ? 1 : 0;
  if (!from.real()) return wrap(x, to);
  return isnan(real) ? 0 : saturate(real, to);
}

__device__ __forceinline__ float real_function(const UnaryFunction& function, float x) {
  switch (function.kind) {
    case UnaryKind::Sin: return sinf(x);
    case UnaryKind::Cos: return cosf(x);
    case UnaryKind::Tan: return tanf(x);
    case UnaryKind::Asin: return asinf(x);
    case UnaryKind::Acos: return acosf(x);
    case UnaryKind::Atan: return atanf(x);
    case UnaryKind::Sinh: return sinhf(x);
    case UnaryKind::Cosh: return coshf(x);
    case UnaryKind::Asinh: return asinhf(x);
    case UnaryKind::Acosh: return acoshf(x);
    case UnaryKind::Atanh: return atanhf(x);
    default: break;
  }
  Floats<1> values = {x};
  apply(function, values);
  return values[0];
}

/// Turns a remainder with the sign of the dividend into one with the sign of the divisor.
template <class T>
__device__ __forceinline__ T floored(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

__device__ __forceinline__ float real_function(BinaryKind kind, float a, float b) {
  if (kind == BinaryKind::Pow) return powf(a, b);
  if (kind == BinaryKind::Mod || kind == BinaryKind::Fmod) {
    const float remainder = fmodf(a, b);
    return kind == BinaryKind::Mod ? floored(remainder, b) : remainder;
  }
  Floats<1> values = {a};
  apply(kind, values, {b});
  return values[0];
}

// Integer results are unsigned, which wraps.

__device__ __forceinline__ uint64_t integer_function(UnaryKind kind, int64_t x) {
  if (kind == UnaryKind::Sign) return x < 0 ? -1 : min(x, int64_t{1});
  return kind == UnaryKind::Abs && x > 0 ? x : 0 - static_cast<uint64_t>(x);
}

__device__ __forceinline__ uint64_t divide(BinaryKind kind, int64_t a, int64_t b,
                                           const FaultSink& faults) {
  if (b == 0) {
    report(faults, Fault::kDivisionByZero);
    return 0;
  }
  if (b == -1) return kind == BinaryKind::Div ? 0 - static_cast<uint64_t>(a) : 0;
  const int64_t quotient = a / b;
  if (kind == BinaryKind::Div) return quotient;
  const int64_t remainder = a - (quotient * b);
  return kind == BinaryKind::Mod ? floored(remainder, b) : remainder;
}

__device__ __forceinline__ uint64_t power(int64_t base, int64_t exponent, const FaultSink& faults) {
  if (exponent < 0) {
    if (base == 0) report(faults, Fault::kDivisionByZero);
    if (base != 1 && base != -1) return 0;
    return exponent % 2 == 0 ? 1 : base;
  }
  uint64_t result = 1;
  for (uint64_t square = base; exponent != 0; exponent >>= 1, square *= square) {
    if ((exponent & 1) != 0) result *= square;
  }
  return result;
}

__device__ __forceinline__ uint64_t integer_function(BinaryKind kind, int64_t a, int64_t b,
                                                     const FaultSink& faults) {
  const uint64_t x = a;
  const uint64_t y = b;
  switch (kind) {
    case BinaryKind::Add: return x + y;
    case BinaryKind::Sub: return x - y;
    case BinaryKind::Mul: return x * y;
    case BinaryKind::Pow: return power(a, b, faults);
    case BinaryKind::Min: return min(a, b);
    case BinaryKind::Max: return max(a, b);
    case BinaryKind::Prelu: return a < 0 ? x * y : x;
    case BinaryKind::Equal: return a == b ? 1 : 0;
    case BinaryKind::Less: return a < b ? 1 : 0;
    case BinaryKind::LessEqual: return a <= b ? 1 : 0;
    case BinaryKind::And: return x & y;
    case BinaryKind::Or: return x | y;
    case BinaryKind::Xor: return x ^ y;
    case BinaryKind::ShiftLeft: return y < 64 ? x << y : 0;
    case BinaryKind::ShiftRight: return y < 64 ? x >> y : 0;
    default: return divide(kind, a, b, faults);
  }
}

/// Calls `visitor(T{})` with the unsigned integer of that size.
template <class Visitor>
__device__ __forceinline__ void visit_size(int bytes, const Visitor& visitor) {
  if (bytes == 8) return visitor(uint64_t{});
  if (bytes == 4) return visitor(uint32_t{});
  if (bytes == 2) return visitor(uint16_t{});
  visitor(uint8_t{});
}

__device__ __forceinline__ Number& kept(int slot) {
  return dynamic_shared<Number>()[(slot * kBlock) + threadIdx.x];
}

__device__ __forceinline__ Number fetch(const Program& program, const Argument& argument,
                                        int32_t position) {
  if (argument.place == Argument::Place::Slot) return kept(argument.index);
  if (argument.place != Argument::Place::Tensor) return argument.bits;
  const Broadcast& tensor = program.tensors[argument.index];
  const NumberType type = program.tensor_types[argument.index];
  const int32_t offset = locate(tensor.indexer, position);
  if (type.real()) return from_real(load<1>(tensor.format, tensor.data, offset)[0]);
  uint64_t bits = 0;
  visit_size(type.bytes,
             [&]<class T>(T) { bits = reinterpret_cast<const T*>(tensor.data)[offset]; });
  return wrap(bits, type);
}

__device__ __forceinline__ Number execute(const Instruction& instruction, Number x, Number y,
                                          const FaultSink& faults) {
  const Number a = instruction.swapped ? y : x;
  const Number b = instruction.swapped ? x : y;
  const bool unary = instruction.code == Instruction::Code::Unary;
  switch (instruction.code) {
    case Instruction::Code::Load: return y;
    case Instruction::Code::Keep: return kept(instruction.slot) = x;
    case Instruction::Code::Choose: return x != 0 ? y : kept(instruction.slot);
    case Instruction::Code::Cast: return convert(x, instruction.type, instruction.result);
    case Instruction::Code::Saturate: return saturate(as_real(x), instruction.result);
    default: break;
  }
  if (!instruction.type.real()) {
    return wrap(unary ? integer_function(instruction.function.kind, x)
                      : integer_function(instruction.binary, a, b, faults),
                instruction.result);
  }
  const float result = unary ? real_function(instruction.function, as_real(x))
                             : real_function(instruction.binary, as_real(a), as_real(b));
  return instruction.result.real() ? from_real(result) : static_cast<Number>(result != 0);
}

__global__ void run_in_any_type(const __grid_constant__ RunInAnyType job) {
  begin_kernel();
  if (thread_index() >= job.count) return;
  const auto position = static_cast<int32_t>(thread_index());
  Number x = 0;
#pragma unroll 1
  for (int next = 0; next < job.length; ++next) {
    const Instruction& instruction = job.instructions[next];
    x = execute(instruction, x, fetch(job, instruction.argument, position), job.faults);
  }
  if (job.type.real()) return store<1>(job.format, job.to, position, {as_real(x)});
  visit_size(job.type.bytes,
             [&]<class T>(T) { reinterpret_cast<T*>(job.to)[position] = static_cast<T>(x); });
}

}  // namespace

OCTAVO_CUDA_JOB(RunInAnyType) {
  Grid grid = grid_for(job.count);
  grid.shared_bytes = job.slots * kBlock * static_cast<int>(sizeof(Number));
  start(stream, grid, run_in_any_type, job);
}

}  // namespace octavo::cuda
