#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace octavo::cpu {

inline constexpr int64_t kCacheLine = 64;  ///< Bytes.

/// The instruction sets that kernels are compiled for, from slowest to fastest on each
/// architecture.
enum class Isa : uint8_t {
  Scalar,
  Neon,
  NeonDot,
  NeonI8mm,
  Avx2,
  AvxVnni,
  Avx512,
  CascadeLake,  ///< AVX-512 with VNNI, but without the byte permutes of later cores.
  Avx512Vnni,
  Amx,
};

/// Whether one instruction adds four 8-bit products to a 32-bit sum.
constexpr bool has_dot_product(Isa isa) {
  return isa != Isa::Scalar && isa != Isa::Neon && isa != Isa::Avx2 && isa != Isa::Avx512;
}

/// The name that OCTAVO_ISA takes: "scalar", "avx2".
std::string to_string(Isa isa);

/// Those that this machine can run, the fastest last.
std::vector<Isa> supported_isas();

/// The one that OCTAVO_ISA names, or else the fastest. Throws InputError if it cannot be run.
Isa default_isa();

}  // namespace octavo::cpu
