#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace octavo::cpu {

/// The instruction sets that kernels are compiled for, from slowest to fastest on each
/// architecture.
enum class Isa : uint8_t { Scalar, Neon, Avx2, Avx512, Avx512Vnni };

/// The name that OCTAVO_ISA takes: "scalar", "avx2".
std::string to_string(Isa isa);

/// Those that this machine can run, the fastest last.
std::vector<Isa> supported_isas();

/// The one that OCTAVO_ISA names, or else the fastest. Throws InputError if it cannot be run.
Isa default_isa();

}  // namespace octavo::cpu
