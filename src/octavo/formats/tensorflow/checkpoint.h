#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "octavo/formats/tensorflow/regions.h"

namespace octavo::tensorflow {

/// The saved values of a model's variables: an index, and the data files that it points into.
/// Every InputError names the file that is at fault.
class Checkpoint {
 public:
  /// Reads the index, and checks that no data file is missing or cut off. `prefix` is the files'
  /// path without ".index" or ".data-...".
  explicit Checkpoint(std::filesystem::path prefix);

  /// See `region_of_text` for `part`.
  Tensor read(std::string_view key, std::string_view part) const;
  std::filesystem::path index_path() const;

 private:
  struct Entry {
    int64_t type_code = 0;
    Shape shape;
    int64_t shard = 0;
    int64_t offset = 0;
    int64_t size = 0;
    uint32_t checksum = 0;
    std::vector<Region> pieces;  ///< If it has any, each is stored in an entry of its own.
  };
  struct Piece {
    const Entry* entry;
    Region region;
  };

  static Entry parse_entry(std::string_view message);
  void parse_index(std::string_view file);
  void check_data_files() const;
  std::filesystem::path data_path(int64_t shard) const;
  const Entry& entry(std::string_view key) const;
  /// The stored pieces that together hold `wanted`.
  std::vector<Piece> pieces_of(std::string_view key, const Region& wanted) const;
  Tensor read_entry(const Entry& stored, std::string_view key) const;

  std::filesystem::path prefix_;
  int64_t shard_count_ = 0;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace octavo::tensorflow
