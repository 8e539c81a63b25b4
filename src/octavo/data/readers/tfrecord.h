// TensorFlow's record files, and the tf.train.Example messages in them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "octavo/data/readers/archive.h"
#include "octavo/data/readers/bytes.h"

namespace octavo::data {

/// Whether a file that starts with `head` starts with a record's length and its checksum.
bool is_tfrecord(std::string_view head);

/// The records of some files, plain or compressed. Errors name the file and the offset.
class Records {
 public:
  /// Walks each file to find its records, unless there is one of DALI's index files for each.
  Records(const std::vector<std::string>& paths, const std::vector<std::string>& index_paths,
          const Progress& progress);

  int64_t size() const { return std::ssize(records_); }
  std::string name(int64_t index) const;
  /// A uint8 vector, checked against its checksum. Any number of threads may read at once.
  Tensor read(int64_t index) const;

 private:
  struct Record {
    size_t file = 0;
    Extent extent;  // With its length and both checksums.
  };

  void walk(const Progress& progress);
  void read_index(const std::filesystem::path& path);

  std::vector<Archive> files_;
  std::vector<Record> records_;
};

/// One named list of an Example. At most one of the three has values.
struct Feature {
  std::string_view name;
  std::vector<std::string_view> strings;
  std::vector<float> floats;
  std::vector<int64_t> integers;
};

/// Its features, or only those called `wanted`. Names and strings point into `record`.
std::vector<Feature> parse_example(std::string_view record, std::string_view wanted = {});

}  // namespace octavo::data
