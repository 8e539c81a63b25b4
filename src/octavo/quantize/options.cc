#include "octavo/quantize/options.h"

#include <algorithm>
#include <array>

#include "octavo/base/error.h"

namespace octavo::quantizer {
namespace {

// In the order of the enumerators.
constexpr std::array<std::string_view, 4> kMethods = {"auto", "minmax", "percentile", "mse"};
constexpr std::array<std::string_view, 2> kEfforts = {"fast", "full"};

}  // namespace

Method parse_method(std::string_view name) {
  constexpr std::string_view kChoices = "auto, minmax, percentile or mse";
  if (name == "entropy") unsupported("the method 'entropy' is not supported; use {}", kChoices);
  const auto* found = std::ranges::find(kMethods, name);
  if (found == kMethods.end()) fail("method must be {}; found '{}'", kChoices, name);
  return static_cast<Method>(found - kMethods.begin());
}

Effort parse_effort(std::string_view name) {
  const auto* found = std::ranges::find(kEfforts, name);
  if (found == kEfforts.end()) fail("effort must be fast or full; found '{}'", name);
  return static_cast<Effort>(found - kEfforts.begin());
}

std::string to_string(Method method) {
  return std::string(kMethods.at(static_cast<size_t>(method)));
}

std::string to_string(Effort effort) {
  return std::string(kEfforts.at(static_cast<size_t>(effort)));
}

}  // namespace octavo::quantizer
