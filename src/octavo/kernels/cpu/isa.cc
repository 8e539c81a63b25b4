#include "octavo/kernels/cpu/isa.h"

#include <array>
#include <cstdlib>
#include <string_view>

#include "octavo/base/error.h"
#include "octavo/kernels/cpu/dispatch.h"

#include <hwy/targets.h>

namespace octavo::cpu {
namespace {

struct IsaRow {
  Isa isa;
  std::string_view name;
  int64_t highway_target;
};

constexpr std::array<IsaRow, 5> kIsas = {{
    {Isa::Scalar, "scalar", HWY_EMU128},
    {Isa::Neon, "neon", HWY_NEON},
    {Isa::Avx2, "avx2", HWY_AVX2},
    {Isa::Avx512, "avx512", HWY_AVX3},
    {Isa::Avx512Vnni, "avx512vnni", HWY_AVX3_DL},
}};

}  // namespace

std::string to_string(Isa isa) { return std::string(kIsas.at(static_cast<size_t>(isa)).name); }

std::vector<Isa> supported_isas() {
  static const int64_t runnable = (hwy::SupportedTargets() | HWY_EMU128) & HWY_TARGETS;
  std::vector<Isa> isas;
  for (const IsaRow& row : kIsas) {
    if ((runnable & row.highway_target) != 0) isas.push_back(row.isa);
  }
  return isas;
}

Isa default_isa() {
  const std::vector<Isa> isas = supported_isas();
  const char* wanted = std::getenv("OCTAVO_ISA");
  if (wanted == nullptr || *wanted == '\0') return isas.back();
  std::string names;
  for (const Isa isa : isas) {
    if (to_string(isa) == wanted) return isa;
    names += (names.empty() ? "" : ", ") + to_string(isa);
  }
  fail("OCTAVO_ISA is '{}', but this machine runs only: {}. Choose one, or unset it", wanted,
       names);
}

}  // namespace octavo::cpu
