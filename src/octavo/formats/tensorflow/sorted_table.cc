// A table is a row of blocks and then a footer, which points at the block that lists the others.
#include "octavo/formats/tensorflow/sorted_table.h"

#include <snappy.h>

#include <cstring>

#include "octavo/base/checksum.h"
#include "octavo/base/error.h"
#include "octavo/formats/common/wire.h"

namespace octavo::tensorflow {
namespace {

using Entries = std::map<std::string, std::string>;

std::string_view take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) fail("a part of it lies beyond its end");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

uint32_t take_last_word(std::string_view& bytes) {
  uint32_t word = 0;
  if (bytes.size() < sizeof word) fail("a block is too short");
  std::memcpy(&word, bytes.data() + bytes.size() - sizeof word, sizeof word);
  bytes.remove_suffix(sizeof word);
  return word;
}

/// Blocks may not overlap, or a short file could stand for any number of entries.
class Blocks {
 public:
  explicit Blocks(std::string_view file) : rest_(file) {}

  /// The contents of the block whose offset and size are at the front of `handle`.
  std::string next(std::string_view handle) {
    enum : uint8_t { kPlain = 0, kSnappy = 1 };
    constexpr size_t kTrailer = 5;  // The compression, and a checksum.
    const uint64_t offset = take_varint(handle);
    const uint64_t size = take_varint(handle);
    if (offset < position_) fail("its blocks overlap");
    take(rest_, offset - position_);
    const std::string_view contents = take(rest_, size);
    std::string_view trailer = take(rest_, kTrailer);
    position_ = offset + size + kTrailer;
    const uint32_t checksum = take_last_word(trailer);
    if (masked(crc32c(trailer, crc32c(contents))) != checksum) {
      fail("the block at byte {} fails its checksum", offset);
    }
    if (trailer.front() == kPlain) return std::string(contents);
    std::string plain;
    if (trailer.front() != kSnappy ||
        !snappy::IsValidCompressedBuffer(contents.data(), contents.size()) ||
        !snappy::Uncompress(contents.data(), contents.size(), &plain)) {
      fail("the block at byte {} cannot be decompressed", offset);
    }
    return plain;
  }

 private:
  std::string_view rest_;
  uint64_t position_ = 0;
};

/// Each key is stored as what it adds to the start of the one before.
void add_entries(std::string_view block, Entries& entries) {
  // Writers store every 16th key whole.
  constexpr size_t kMaxGrowth = 64;
  size_t allowance = kMaxGrowth * block.size();
  for (uint32_t whole_keys = take_last_word(block); whole_keys > 0; --whole_keys) {
    take_last_word(block);
  }
  std::string key;
  while (!block.empty()) {
    const uint64_t shared = take_varint(block);
    const uint64_t added = take_varint(block);
    const uint64_t value_size = take_varint(block);
    if (shared > key.size() || shared > allowance) fail("a key is malformed");
    allowance -= shared;
    key.resize(shared);
    key += take(block, added);
    entries[key] = take(block, value_size);
  }
}

}  // namespace

Entries read_sorted_table(std::string_view file) {
  constexpr size_t kFooterSize = 48;
  constexpr std::string_view kMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
  if (file.size() < kFooterSize || !file.ends_with(kMagic))
    fail("it does not end as an index does");
  std::string_view footer = file.substr(file.size() - kFooterSize);
  // The first two numbers point at a block that TensorFlow leaves empty.
  take_varint(footer);
  take_varint(footer);
  Entries handles;
  add_entries(Blocks(file).next(footer), handles);
  Entries entries;
  Blocks blocks(file);
  for (const auto& [last_key, handle] : handles) add_entries(blocks.next(handle), entries);
  return entries;
}

}  // namespace octavo::tensorflow
