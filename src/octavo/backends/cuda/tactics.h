// Choosing among kernels by timing them. That is only for kernels that all give the same bytes, so
// that no timing reaches a result.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "octavo/runtime/step.h"

namespace octavo::cuda {

struct Tactic {
  std::string name;
  std::function<void(const Call&)> run;
  size_t scratch_bytes = 0;
  bool promising = true;  ///< The others are tried only if there is none, or by name.
};

/// Runs the fastest of the tactics, of which there is at least one. `problem` holds all that
/// decides their speed; the choice is kept under it for the rest of the process.
///
/// Where the names of some contain the value of OCTAVO_CUDA_TACTIC, only those are tried.
Launch fastest_of(std::vector<Tactic> tactics, const std::vector<int64_t>& problem);

/// The time of what `work` queues, as a step runs in a plan: recorded, which leaves out the host's
/// share, and straight after another.
double seconds_when_replayed(Stream& stream, int repeats, const std::function<void()>& work);

/// For a `problem`: the same for sizes within about a fifth, so that a model with open sizes is not
/// timed again for each.
int64_t size_class(int64_t size);

}  // namespace octavo::cuda
