// A definition, checked and ready to run. It is constant, so any number of threads may use it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "octavo/data/pipeline.h"
#include "octavo/data/pipeline/collector.h"
#include "octavo/data/pipeline/ops/ops.h"

namespace octavo::data {

struct Program {
  struct Reading {
    Reader reader;
    Slot first_output = 0;
  };
  struct Feeding {
    Feed feed;
    Slot first_output = 0;
    size_t outputs = 0;
    std::vector<std::string> layouts;  ///< One for each output.
  };
  struct Step {
    std::string name;
    Operator op;
    Slot output = 0;
    int node = 0;  ///< Its place in the definition.
  };
  struct Output {
    Slot slot = 0;
    Collectors collectors;
  };

  size_t slots = 0;
  std::vector<Reading> readers;
  std::optional<Order> order;  ///< Which all the readers share.
  std::vector<Feeding> feeds;
  /// A step that surveys the batch starts a round.
  std::vector<std::vector<Step>> rounds = {{}};
  std::vector<Output> outputs;
};

/// Throws InputError or UnsupportedError, naming the op, for anything wrong in the definition.
Program compile(const Definition& definition, const Progress& progress);

}  // namespace octavo::data
