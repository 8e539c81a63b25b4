#include "octavo/backends/cuda/tactics.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <mutex>

namespace octavo::cuda {
namespace {

constexpr int kRepeats = 6;

size_t choose(const std::vector<Tactic>& tactics, const std::vector<int64_t>& problem,
              const Call& call) {
  if (tactics.size() == 1) return 0;
  static std::mutex mutex;  // Held while timing too, so that two timings do not disturb each other.
  static std::map<std::vector<int64_t>, std::string> chosen;
  const std::scoped_lock lock(mutex);
  std::string& name = chosen[problem];
  const auto known = std::ranges::find(tactics, name, &Tactic::name);
  if (known != tactics.end()) return known - tactics.begin();

  std::vector<double> seconds(tactics.size());
  std::ranges::transform(tactics, seconds.begin(), [&](const Tactic& tactic) {
    return seconds_when_replayed(*call.stream, kRepeats, [&] { tactic.run(call); });
  });
  const size_t best = std::ranges::min_element(seconds) - seconds.begin();
  name = tactics[best].name;
  return best;
}

/// Leaves the list alone if that would empty it.
template <class Predicate>
void keep_only(std::vector<Tactic>& tactics, const Predicate& wanted) {
  if (std::ranges::any_of(tactics, wanted)) std::erase_if(tactics, std::not_fn(wanted));
}

void narrow(std::vector<Tactic>& tactics) {
  if (const char* requested = std::getenv("OCTAVO_CUDA_TACTIC")) {
    keep_only(tactics, [&](const Tactic& tactic) {
      return tactic.name.find(requested) != std::string::npos;
    });
  }
  keep_only(tactics, [](const Tactic& tactic) { return tactic.promising; });
}

}  // namespace

Launch fastest_of(std::vector<Tactic> tactics, const std::vector<int64_t>& problem) {
  narrow(tactics);
  const auto chosen = std::make_shared<Tactic>();
  Launch launch;
  launch.run = [chosen](const Call& call) { chosen->run(call); };
  launch.scratch_bytes = std::ranges::max(tactics, {}, &Tactic::scratch_bytes).scratch_bytes;
  launch.tune = [chosen, tactics = std::move(tactics), problem](const Call& call) {
    *chosen = tactics[choose(tactics, problem, call)];
    return chosen->name;
  };
  return launch;
}

double seconds_when_replayed(Stream& stream, int repeats, const std::function<void()>& work) {
  const Replay replay = stream.record([&] {
    for (int i = 0; i < repeats; ++i) work();
  });
  stream.time(replay);
  return std::min(stream.time(replay), stream.time(replay)) / repeats;
}

int64_t size_class(int64_t size) { return std::llround(4 * std::log2(size)); }

}  // namespace octavo::cuda
