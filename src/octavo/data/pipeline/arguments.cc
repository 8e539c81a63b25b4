#include "octavo/data/pipeline/arguments.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/names.h"
#include "octavo/data/readers/text.h"
#include "octavo/tensor/elements.h"

namespace octavo::data {
namespace {

void check_finite(std::string_view name, const std::vector<double>& numbers) {
  for (const double number : numbers) {
    if (!std::isfinite(number)) fail("'{}' must be finite, found {}", name, number);
  }
}

template <class T>
T only(std::string_view name, const std::vector<T>& values) {
  if (values.size() != 1) fail("expected one value for '{}', found {}", name, values.size());
  return values.front();
}

}  // namespace

Parameter::Parameter(std::string name, std::vector<double> fixed, std::optional<Slot> slot)
    : name_(std::move(name)), fixed_(std::move(fixed)), slot_(slot) {}

std::vector<double> Parameter::numbers(const Call& call) const {
  if (!slot_) return fixed_;
  std::vector<double> given = to_vector<double>(tensor_of(call.values[*slot_]));
  check_finite(name_, given);
  return given;
}

std::vector<double> Parameter::numbers(const Call& call, size_t count) const {
  std::vector<double> given = numbers(call);
  if (given.size() != 1 && given.size() != count) {
    fail("expected {} for '{}', found {}",
         count == 1 ? "one value" : fmt::format("one value or {}", count), name_, given.size());
  }
  if (given.size() == 1) given.resize(count, double{given.front()});
  return given;
}

double Parameter::number(const Call& call) const {
  return slot_ ? only(name_, numbers(call)) : only(name_, fixed_);
}

int64_t whole_number(std::string_view name, double value, int64_t low, int64_t high) {
  if (value != std::floor(value) || value < static_cast<double>(low) ||
      value > static_cast<double>(high)) {
    fail("'{}' must be a whole number from {} to {}, found {}", name, low, high, value);
  }
  return static_cast<int64_t>(value);
}

DType dtype_named(const std::string& name) {
  if (const auto dtype = find_dtype(name)) return *dtype;
  fail("expected a type such as types.FLOAT or 'float32', found '{}'", name);
}

const Argument* Arguments::find(const std::string& name) {
  known_.insert(name);
  const auto found = node_.arguments.find(name);
  return found == node_.arguments.end() ? nullptr : &found->second;
}

Slot Arguments::input() {
  if (inputs_read_ == node_.inputs.size()) fail("an input is missing");
  return scope_.slot_of(node_.inputs[inputs_read_++]);
}

bool Arguments::has(const std::string& name) { return find(name) != nullptr; }

void Arguments::require(const std::string& name) {
  if (!has(name)) fail("the argument '{}' is required", name);
}

void Arguments::exclusive(std::initializer_list<std::string> names) {
  std::vector<std::string> given;
  for (const std::string& name : names) {
    if (has(name)) given.push_back(name);
  }
  if (given.size() > 1) fail("give only one of {}", list_of(given));
}

void Arguments::accept_hints(std::initializer_list<std::string> names) { known_.insert(names); }

std::vector<double> Arguments::numbers(const std::string& name, std::vector<double> otherwise) {
  const Argument* argument = find(name);
  if (argument == nullptr) return otherwise;
  if (std::holds_alternative<Port>(argument->value)) {
    unsupported("'{}' cannot differ from sample to sample; give it as a constant", name);
  }
  const auto* given = std::get_if<std::vector<double>>(&argument->value);
  if (given == nullptr) fail("expected numbers for '{}', found {}", name, list_of(words(name)));
  check_finite(name, *given);
  return *given;
}

double Arguments::number(const std::string& name, double otherwise) {
  return only(name, numbers(name, {otherwise}));
}

int64_t Arguments::integer(const std::string& name, int64_t otherwise, int64_t low, int64_t high) {
  return whole_number(name, number(name, static_cast<double>(otherwise)), low, high);
}

bool Arguments::flag(const std::string& name, bool otherwise) {
  return integer(name, otherwise ? 1 : 0, 0, 1) == 1;
}

Parameter Arguments::parameter(const std::string& name, std::vector<double> otherwise) {
  const Argument* argument = find(name);
  const Port* port = argument ? std::get_if<Port>(&argument->value) : nullptr;
  if (port) return {name, {}, scope_.slot_of(*port)};
  return {name, numbers(name, std::move(otherwise)), std::nullopt};
}

std::vector<std::string> Arguments::words(const std::string& name) {
  const Argument* argument = find(name);
  if (argument == nullptr) return {};
  if (const auto* given = std::get_if<std::vector<std::string>>(&argument->value)) return *given;
  if (!numbers(name).empty()) fail("expected text for '{}', found a number", name);
  return {};
}

std::string Arguments::word(const std::string& name, const std::string& otherwise) {
  return has(name) ? only(name, words(name)) : otherwise;
}

std::string Arguments::choice(const std::string& name, const std::vector<std::string>& choices) {
  std::string given = word(name, choices.front());
  if (std::ranges::find(choices, given) == choices.end()) {
    unsupported("'{}' is not supported for '{}'; use one of {}", given, name, list_of(choices));
  }
  return given;
}

std::optional<DType> Arguments::dtype(const std::string& name) {
  return has(name) ? std::optional(dtype_named(word(name))) : std::nullopt;
}

std::optional<int64_t> Arguments::own_seed() {
  const double given = number("seed", -1);
  return given < 0 ? std::nullopt : std::optional(static_cast<int64_t>(std::fmod(given, 0x1p63)));
}

int64_t Arguments::seed() {
  return own_seed().value_or(
      static_cast<int64_t>(Random{scope_.seed, ++scope_.random_nodes}.bits()));
}

void Arguments::finish() const {
  if (inputs_read_ != node_.inputs.size()) {
    fail("expected {} inputs, found {}; give other arguments by name", inputs_read_,
         node_.inputs.size());
  }
  for (const auto& [name, argument] : node_.arguments) {
    if (known_.contains(name)) continue;
    const std::vector<std::string> names(known_.begin(), known_.end());
    unsupported("the argument '{}' is not supported; the nearest that are: {}", name,
                nearest_names(name, names));
  }
}

}  // namespace octavo::data
