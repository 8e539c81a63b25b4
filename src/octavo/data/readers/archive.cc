#include "octavo/data/readers/archive.h"

#include <zlib.h>

#include <algorithm>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "octavo/base/error.h"
#include "octavo/base/file.h"

namespace octavo::data {
namespace {

constexpr uint64_t kHeadBytes = 512;
constexpr uint64_t kChunkBytes = 1 << 20;
constexpr int kGzipOrZlib = MAX_WBITS + 32;

void inflate_into(const InputFile& file, ScratchFile& scratch, const Progress& progress) {
  z_stream stream{};
  if (inflateInit2(&stream, kGzipOrZlib) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);
  std::vector<uint8_t> input(kChunkBytes);
  std::vector<uint8_t> output(kChunkBytes);
  uint64_t offset = 0;
  for (int status = Z_OK; status != Z_STREAM_END || stream.avail_in > 0 || offset < file.size();) {
    if (status == Z_STREAM_END) inflateReset(&stream);  // gzip files may be joined end to end.
    if (stream.avail_in == 0) {
      stream.next_in = input.data();
      stream.avail_in = std::min(kChunkBytes, file.size() - offset);
      file.read(offset, std::as_writable_bytes(std::span(input).first(stream.avail_in)));
      offset += stream.avail_in;
    }
    stream.next_out = output.data();
    stream.avail_out = output.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) {
      fail("'{}' is {} before offset {}; replace or remove the file", file.path().string(),
           stream.msg ? fmt::format("damaged ({})", stream.msg) : "cut off",
           offset - stream.avail_in);
    }
    scratch.append(std::as_bytes(std::span(output).first(output.size() - stream.avail_out)));
    if (progress) progress("inflating", offset, file.size());
  }
}

}  // namespace

bool is_compressed(std::string_view head) {
  if (head.size() < 2) return false;
  const int magic = (static_cast<uint8_t>(head[0]) * 256) + static_cast<uint8_t>(head[1]);
  return magic == 0x1f8b || (head[0] == 'x' && magic % 31 == 0);
}

std::string head_of(const std::filesystem::path& path) {
  const InputFile file(path);
  std::string head(std::min(file.size(), kHeadBytes), '\0');
  file.read(0, std::as_writable_bytes(std::span(head)));
  return head;
}

Tensor read_bytes(const std::filesystem::path& path) {
  const InputFile file(path);
  Tensor bytes(DType::UInt8, {static_cast<int64_t>(file.size())});
  file.read(0, {bytes.data(), bytes.byte_size()});
  return bytes;
}

Archive::Archive(std::filesystem::path path, bool (*is_plain)(std::string_view),
                 std::shared_ptr<ScratchFile>& scratch, const Progress& progress)
    : path_(std::move(path)) {
  const InputFile file(path_);
  content_.size = file.size();
  if (const std::string head = head_of(path_); is_plain(head) || !is_compressed(head)) return;
  if (!scratch) scratch = std::make_shared<ScratchFile>();
  content_.offset = scratch->size();
  inflate_into(file, *scratch, progress);
  content_.size = scratch->size() - content_.offset;
  inflated_ = scratch;
}

Archive::Read Archive::open() const {
  if (inflated_) {
    return [file = inflated_, start = content_.offset](uint64_t offset, std::span<std::byte> into) {
      file->read(start + offset, into);
    };
  }
  return [file = std::make_shared<InputFile>(path_)](uint64_t offset, std::span<std::byte> into) {
    file->read(offset, into);
  };
}

Tensor Archive::read(Extent extent) const {
  Tensor bytes(DType::UInt8, {static_cast<int64_t>(extent.size)});
  open()(extent.offset, {bytes.data(), bytes.byte_size()});
  return bytes;
}

}  // namespace octavo::data
