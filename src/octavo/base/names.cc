#include "octavo/base/names.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "octavo/base/error.h"

namespace octavo {
namespace {

/// The fewest edits that turn `wanted` into some part of `name`. People type a piece of a long
/// name.
size_t edits_to_part(std::string_view wanted, std::string_view name) {
  std::vector<size_t> row(wanted.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  size_t fewest = row.back();
  for (const char letter : name) {
    size_t diagonal = 0;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (wanted[i - 1] == letter ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
    fewest = std::min(fewest, row.back());
  }
  return fewest;
}

}  // namespace

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string quoted_names(std::span<const std::string> names) {
  std::string text;
  for (const std::string& name : names) {
    text += fmt::format("{}'{}'", text.empty() ? "" : ", ", name);
  }
  return text;
}

std::string nearest_names(std::string_view wanted, std::span<const std::string> names) {
  constexpr size_t kShown = 3;
  std::set<std::tuple<size_t, size_t, std::string_view>> ranked;
  for (const std::string& name : names) {
    if (!name.empty()) ranked.emplace(edits_to_part(wanted, name), name.size(), name);
  }
  std::vector<std::string> nearest;
  for (const auto& [edits, length, name] : ranked) {
    if (nearest.size() == kShown) break;
    nearest.emplace_back(name);
  }
  return quoted_names(nearest);
}

}  // namespace octavo
