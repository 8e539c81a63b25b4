// Fused elementwise computation.
//
// A program is a short list of instructions for a machine with one accumulator, which every thread
// interprets. Registers cannot be indexed, so other live values wait in slots of shared memory.
#pragma once

#include "octavo/device/fault.h"
#include "octavo/kernels/cuda/elementwise/broadcast.h"
#include "octavo/tensor/functions.h"

namespace octavo::cuda {

struct NumberType {
  enum class Kind : uint8_t { Real, Signed, Unsigned, Bool };
  Kind kind = Kind::Real;
  uint8_t bytes = 4;  ///< Real numbers are computed in float32 whatever their size.

  constexpr bool real() const { return kind == Kind::Real; }
  bool operator==(const NumberType&) const = default;
};

struct Argument {
  enum class Place : uint8_t { None, Constant, Tensor, Slot };
  Place place = Place::None;
  uint8_t index = 0;  ///< Of a tensor or a slot.
  float real = 0;     ///< A constant of any type.
  int64_t bits = 0;   ///< The same constant: an integer exactly, or the bits of a float.
};

/// Sets the accumulator x, given the argument y.
struct Instruction {
  enum class Code : uint8_t {
    Load,      ///< y
    Keep,      ///< x, which is also copied to `slot`.
    Unary,     ///< `function`(x). Of integers, only Abs, Neg and Sign.
    Binary,    ///< `binary`(x, y), or with the two `swapped`.
    Choose,    ///< x ? y : `slot`
    Cast,      ///< x as `result`, by the rules of `cast`.
    Saturate,  ///< As Cast, but NaN gives the lowest integer.
  };
  Code code = Code::Load;
  BinaryKind binary = BinaryKind::Add;
  bool swapped = false;
  uint8_t slot = 0;
  NumberType type;  ///< Of x.
  NumberType result;
  UnaryFunction function;
  Argument argument;
};

struct Program {
  static constexpr int kMostInstructions = 28;
  static constexpr int kMostTensors = 8;
  static constexpr int kMostSlots = 4;
  /// The pack that `Broadcast::access` speaks of.
  static constexpr int kPack = 4;

  std::byte* to = nullptr;
  int32_t count = 0;
  int32_t length = 0;
  int32_t slots = 0;
  /// The result and the tensors. Those that are real are converted as their Format says.
  NumberType type;
  Format format;
  std::array<NumberType, kMostTensors> tensor_types;
  std::array<Broadcast, kMostTensors> tensors;
  std::array<Instruction, kMostInstructions> instructions;
};

/// Holds every value as a float, sixteen to a thread, and so keeps up with memory. It takes the
/// programs whose types and instructions all satisfy `runs_in_floats`. A byte has a Format of
/// scale 1.
struct RunInFloats : Program {
  static constexpr auto kName = "RunInFloats";
};

/// Takes any program, and gives each thread one element.
struct RunInAnyType : Program {
  static constexpr auto kName = "RunInAnyType";
  FaultSink faults;
};

constexpr bool runs_in_floats(NumberType type) {
  return type.real() || (type.bytes == 1 && type.kind != NumberType::Kind::Signed);
}

/// All but the functions that take long code or local memory, and that networks apply to little.
constexpr bool runs_in_floats(UnaryKind kind) {
  return kind < UnaryKind::Sin || kind > UnaryKind::Atanh || kind == UnaryKind::Tanh;
}

constexpr bool runs_in_floats(BinaryKind kind, NumberType type) {
  using enum BinaryKind;
  if (kind == Min || kind == Max || kind == Equal || kind == Less || kind == LessEqual) return true;
  return type.real() && (kind <= Div || kind == Prelu);
}

constexpr bool runs_in_floats(const Instruction& instruction) {
  using enum Instruction::Code;
  const NumberType type = instruction.type;
  if (!runs_in_floats(type) || !runs_in_floats(instruction.result)) return false;
  if (instruction.code == Unary) return type.real() && runs_in_floats(instruction.function.kind);
  return instruction.code != Binary || runs_in_floats(instruction.binary, type);
}

}  // namespace octavo::cuda
