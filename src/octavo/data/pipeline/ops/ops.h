// The ops, each a function that reads its node's arguments and returns what runs for each sample.
// That is constant: several threads call it at once. program.cc has the table of their names.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "octavo/data/pipeline/arguments.h"

namespace octavo::data {

struct Operator {
  std::function<Value(const Call&)> run;
  /// Set by an op that needs `Call::largest` of this value. It then waits for the whole batch.
  std::optional<Slot> surveyed;
};

struct Reader {
  int64_t size = 0;
  size_t outputs = 1;
  std::function<std::string(int64_t entry)> name;  ///< For messages: "'cat.jpg'".
  /// Its errors name the entry.
  std::function<void(int64_t entry, std::span<Value> outputs)> read;
};

/// No side of an image, and no padded axis, is longer.
inline constexpr int64_t kMaxSide = 1 << 24;

namespace ops {

// files.cc
Reader file_reader(Arguments& arguments);
Reader numpy_reader(Arguments& arguments);

// archives.cc
Reader tfrecord_reader(Arguments& arguments);
Operator tfrecord_feature(Arguments& arguments);
Reader webdataset_reader(Arguments& arguments);

// decode.cc
Operator decode(Arguments& arguments);
Operator decode_random_crop(Arguments& arguments);

// resize.cc
Operator resize(Arguments& arguments);
Operator random_resized_crop(Arguments& arguments);

// crop.cc
Operator crop(Arguments& arguments);
Operator crop_mirror_normalize(Arguments& arguments);
Operator flip(Arguments& arguments);
/// Crops a plan to a window of random area and proportions.
std::function<void(const Call&, ImagePlan&)> random_crop(Arguments& arguments);

// arrays.cc
Operator cast(Arguments& arguments);
Operator color_twist(Arguments& arguments);
Operator copy(Arguments& arguments);
Operator pad(Arguments& arguments);
Operator rotate(Arguments& arguments);
Operator coin_flip(Arguments& arguments);
Operator uniform(Arguments& arguments);

}  // namespace ops
}  // namespace octavo::data
