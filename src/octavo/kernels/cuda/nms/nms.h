// Non-maximum suppression in rounds. In each, one block for each list takes its best thousand or so
// candidates, sorts them and settles them among themselves. Most calls end there. Otherwise the
// whole GPU drops the candidates that the new boxes suppress, so the next round meets only
// survivors. No list is ever sorted whole, and no memory grows with the square of anything.
#pragma once

#include <cstdint>

#include "octavo/tensor/nms.h"

namespace octavo::cuda {

/// The most candidates of a list that one round takes.
inline constexpr int kNmsRound = 1024;

/// Where a list stands after a round.
struct NmsList {
  uint64_t last_key;  ///< The round took the candidates up to this `candidate_key`.
  int32_t kept_before;
  int32_t kept;
  bool done;
};

/// Pinned, so that the host needs no copy.
struct NmsReport {
  int64_t first_row;  ///< From the host, for WriteKeptBoxes.
  int32_t kept;
  bool done;
};

struct NmsWork {
  /// After the first round its scores are those that DropSuppressedBoxes left.
  NmsProblem problem;
  NmsList* lists;
  NmsReport* reports;
  int32_t* kept;  ///< [lists, capacity]
};

/// A round, for each list that is not done.
struct KeepBestBoxes {
  static constexpr auto kName = "KeepBestBoxes";
  NmsWork work;
  bool first_round;
};

/// Copies the scores of each list that is not done, with minus infinity for the boxes that the last
/// round took or suppresses. It may copy in place.
struct DropSuppressedBoxes {
  static constexpr auto kName = "DropSuppressedBoxes";
  NmsWork work;
  float* scores;
};

struct WriteKeptBoxes {
  static constexpr auto kName = "WriteKeptBoxes";
  NmsWork work;
  int64_t* rows;
};

}  // namespace octavo::cuda
