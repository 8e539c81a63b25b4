// What an op is given: its node's arguments when the pipeline is built, and a Call for each sample.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "octavo/data/pipeline.h"
#include "octavo/data/pipeline/random.h"
#include "octavo/data/pipeline/schedule.h"
#include "octavo/data/pipeline/value.h"

namespace octavo::data {

/// The place of a node's output among a sample's values.
using Slot = size_t;

struct Call {
  std::span<const Value> values;
  Draw draw;
  /// For an op that asked for it: the largest size along each axis of its input in this batch.
  std::span<const int64_t> largest;

  Random random(int64_t seed) const { return {seed, draw.epoch, draw.entry, draw.repeat}; }
};

/// Numbers that are fixed, or that another node gives for each sample. They are finite.
class Parameter {
 public:
  Parameter(std::string name, std::vector<double> fixed, std::optional<Slot> slot);

  std::vector<double> numbers(const Call& call) const;
  /// Exactly `count`: a single one is repeated.
  std::vector<double> numbers(const Call& call, size_t count) const;
  double number(const Call& call) const;

 private:
  std::string name_;
  std::vector<double> fixed_;
  std::optional<Slot> slot_;
};

/// `value` as an integer. Throws an InputError about `name` unless it is one from `low` to `high`.
int64_t whole_number(std::string_view name, double value, int64_t low, int64_t high);

/// Reads a node's arguments. Whatever the op does not read is an error, so none is ever ignored.
class Arguments {
 public:
  /// What the nodes of one pipeline share.
  struct Scope {
    int64_t seed = 0;
    std::function<Slot(Port)> slot_of;
    Progress progress;
    int64_t random_nodes = 0;
  };

  Arguments(const Node& node, Scope& scope) : node_(node), scope_(scope) {}

  const Scope& scope() const { return scope_; }
  /// The next positional input.
  Slot input();

  bool has(const std::string& name);
  /// Throws InputError unless it is given.
  void require(const std::string& name);
  /// Throws InputError if more than one of these is given.
  void exclusive(std::initializer_list<std::string> names);
  /// For arguments that only tune memory or scheduling, and cannot change a result.
  void accept_hints(std::initializer_list<std::string> names);

  std::vector<double> numbers(const std::string& name, std::vector<double> otherwise = {});
  double number(const std::string& name, double otherwise);
  int64_t integer(const std::string& name, int64_t otherwise, int64_t low, int64_t high);
  bool flag(const std::string& name, bool otherwise);
  Parameter parameter(const std::string& name, std::vector<double> otherwise = {});

  std::vector<std::string> words(const std::string& name);
  std::string word(const std::string& name, const std::string& otherwise = "");
  /// One of `choices`; by default the first.
  std::string choice(const std::string& name, const std::vector<std::string>& choices);
  std::optional<DType> dtype(const std::string& name = "dtype");

  /// The `seed` argument, if it is given and not negative.
  std::optional<int64_t> own_seed();
  /// That, or one from the pipeline's seed which no other node has.
  int64_t seed();

  /// Throws for an argument or input that has not been read.
  void finish() const;

 private:
  const Argument* find(const std::string& name);

  const Node& node_;
  Scope& scope_;
  std::set<std::string> known_;
  size_t inputs_read_ = 0;
};

/// The type that `to_string` gives this name.
DType dtype_named(const std::string& name);

}  // namespace octavo::data
