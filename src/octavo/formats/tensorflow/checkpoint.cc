#include "octavo/formats/tensorflow/checkpoint.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "octavo/base/checksum.h"
#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/formats/tensorflow/files.h"
#include "octavo/formats/tensorflow/sorted_table.h"
#include "octavo/formats/tensorflow/tensors.h"
#include "octavo/tensor/elements.h"

namespace octavo::tensorflow {
namespace {

constexpr std::string_view kAdvice = "copy the SavedModel's whole folder again";

[[noreturn]] void fail_damaged(const std::filesystem::path& path, std::string_view fault) {
  fail("the variables file '{}' is cut off or damaged: {}; {}", path.string(), fault, kAdvice);
}

/// The size of a file that must have been fetched with the model.
uint64_t size_of_real_file(const std::filesystem::path& path) {
  if (std::error_code error; !std::filesystem::exists(path, error) && !error) {
    fail("the variables file '{}' is missing; {}", path.string(), kAdvice);
  }
  const InputFile file(path);
  std::string start(std::min<uint64_t>(kGitLfsPointer.size(), file.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  if (start == kGitLfsPointer) {
    fail("the variables file '{}' is a Git LFS pointer; fetch it with 'git lfs pull'",
         path.string());
  }
  return file.size();
}

}  // namespace

Checkpoint::Checkpoint(std::filesystem::path prefix) : prefix_(std::move(prefix)) {
  if (size_of_real_file(index_path()) == 0) fail_damaged(index_path(), "it is empty");
  const MappedFile file(index_path());
  try {
    parse_index(file.bytes());
  } catch (const InputError& error) {
    fail_damaged(index_path(), error.what());
  }
  check_data_files();
}

Checkpoint::Entry Checkpoint::parse_entry(std::string_view message) {
  enum : uint8_t { kType = 1, kShape, kShard, kOffset, kSize, kChecksum, kPiece };
  Entry entry;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case kType: entry.type_code = fields.integer(); break;
      case kShape: entry.shape = parse_shape(fields.bytes()).value_or(Shape{kOpen}); break;
      case kShard: entry.shard = fields.integer(); break;
      case kOffset: entry.offset = fields.integer(); break;
      case kSize: entry.size = fields.integer(); break;
      case kChecksum: entry.checksum = std::bit_cast<uint32_t>(fields.real()); break;
      case kPiece: entry.pieces.push_back(parse_region(fields.bytes())); break;
      default: break;
    }
  }
  if (entry.offset < 0 || entry.size < 0) fail("an entry has a negative offset or size");
  element_count(entry.shape);
  return entry;
}

void Checkpoint::parse_index(std::string_view file) {
  enum : uint8_t { kShardCount = 1, kByteOrder = 2 };
  std::map<std::string, std::string> table = read_sorted_table(file);
  for (Fields header(table[""]); header.next();) {
    if (header.number() == kShardCount) shard_count_ = header.integer();
    if (header.number() == kByteOrder && header.integer() != 0) {
      unsupported("'{}' was written on a big-endian machine", index_path().string());
    }
  }
  table.erase("");
  for (const auto& [key, message] : table) {
    const int64_t shard = (entries_[key] = parse_entry(message)).shard;
    if (shard < 0 || shard >= shard_count_) fail("an entry is in a data file that is not listed");
  }
}

void Checkpoint::check_data_files() const {
  std::map<int64_t, uint64_t> ends;
  for (const auto& [key, stored] : entries_) {
    if (!stored.pieces.empty()) continue;
    uint64_t& end = ends[stored.shard];
    end = std::max(end, static_cast<uint64_t>(stored.offset) + stored.size);
  }
  for (const auto& [shard, end] : ends) {
    if (const uint64_t size = size_of_real_file(data_path(shard)); size < end) {
      fail_damaged(data_path(shard), fmt::format("expected {} bytes, found {}", end, size));
    }
  }
}

std::filesystem::path Checkpoint::index_path() const { return prefix_.string() + ".index"; }

std::filesystem::path Checkpoint::data_path(int64_t shard) const {
  return fmt::format("{}.data-{:05}-of-{:05}", prefix_.string(), shard, shard_count_);
}

const Checkpoint::Entry& Checkpoint::entry(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) fail("it is not there");
  return found->second;
}

std::vector<Checkpoint::Piece> Checkpoint::pieces_of(std::string_view key,
                                                     const Region& wanted) const {
  const Entry& whole = entry(key);
  std::vector<Piece> pieces;
  if (whole.pieces.empty()) pieces.push_back({&whole, region_of_text("", whole.shape)});
  for (const Region& region : whole.pieces) {
    pieces.push_back({&entry(key_of_region(key, region)), bounded(region, whole.shape)});
  }
  const auto shared = [&](const Piece& piece) {
    return element_count(overlap(piece.region, wanted).sizes);
  };
  std::erase_if(pieces, [&](const Piece& piece) { return shared(piece) == 0; });
  const auto width = static_cast<int64_t>(size_of(dtype_of_code(whole.type_code)));
  int64_t missing = element_count(wanted.sizes);
  std::set<const Entry*> seen;
  for (const Piece& piece : pieces) {
    const Entry& stored = *piece.entry;
    missing -= shared(piece);
    if (stored.type_code != whole.type_code || stored.shape != piece.region.sizes ||
        stored.size != element_count(stored.shape) * width || !stored.pieces.empty() ||
        !seen.insert(&stored).second || missing < 0) {
      fail("its sizes do not agree");
    }
  }
  if (missing > 0) fail("a part of it is not there");
  return pieces;
}

Tensor Checkpoint::read_entry(const Entry& stored, std::string_view key) const {
  // Small enough to be summed while it is still in cache.
  constexpr size_t kChunk = size_t{256} << 10;
  const InputFile file(data_path(stored.shard));
  Tensor tensor(dtype_of_code(stored.type_code), stored.shape);
  uint32_t checksum = 0;
  for (size_t done = 0; done < tensor.byte_size(); done += kChunk) {
    const std::span chunk(tensor.data() + done, std::min(kChunk, tensor.byte_size() - done));
    file.read(stored.offset + done, chunk);
    checksum = crc32c({reinterpret_cast<const char*>(chunk.data()), chunk.size()}, checksum);
  }
  if (masked(checksum) != stored.checksum) {
    fail_damaged(file.path(), fmt::format("'{}' fails its checksum", key));
  }
  normalize_bools(tensor);
  return tensor;
}

Tensor Checkpoint::read(std::string_view key, std::string_view part) const {
  Region wanted;
  std::vector<Piece> pieces;
  try {
    wanted = region_of_text(part, entry(key).shape);
    pieces = pieces_of(key, wanted);
  } catch (const InputError& error) {
    fail("the variables file '{}' is not this model's: '{}' is needed, but {}; {}",
         index_path().string(), key, error.what(), kAdvice);
  }
  if (pieces.size() == 1 && pieces.front().region.sizes == wanted.sizes) {
    return read_entry(*pieces.front().entry, key);
  }
  Tensor tensor = Tensor::zeros(dtype_of_code(entry(key).type_code), wanted.sizes);
  for (const Piece& piece : pieces) {
    copy_overlap(read_entry(*piece.entry, key), piece.region, tensor, wanted);
  }
  return tensor;
}

}  // namespace octavo::tensorflow
