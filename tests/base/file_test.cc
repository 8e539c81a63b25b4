#include "octavo/base/file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <vector>

#include "support/errors.h"
#include "support/temporary_folder.h"

namespace octavo {
namespace {

namespace fs = std::filesystem;
using testing::TemporaryFolder;
using testing::throws_with;
using ::testing::UnorderedElementsAre;

std::vector<std::string> names_in(const TemporaryFolder& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder.path())) {
    names.push_back(entry.path().filename());
  }
  return names;
}

void replace(const fs::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

TEST(InputFile, ReadsEveryByteAsItIs) {
  const TemporaryFolder folder;
  for (const std::string& bytes : {std::string(), std::string("a\0\r\n\xff", 5)}) {
    const fs::path path = folder.write("bytes", bytes);
    EXPECT_EQ(read_file(path), bytes);
    EXPECT_EQ(MappedFile(path).bytes(), bytes);
  }
}

TEST(InputFile, ReadsFromAnOffsetAndReportsTheEnd) {
  const TemporaryFolder folder;
  const InputFile file(folder.write("digits", "0123456789"));
  std::string part(4, ' ');
  const auto into = std::as_writable_bytes(std::span(part));
  file.read(6, into);
  EXPECT_EQ(part, "6789");
  EXPECT_THAT([&] { file.read(7, into); }, throws_with("digits", "10 bytes", "11 are needed"));
  EXPECT_THAT([&] { file.read(UINT64_MAX - 1, into); }, throws_with("digits"));
}

TEST(InputFile, NamesThePathAndWhyItCannotBeRead) {
  const TemporaryFolder folder;
  fs::create_directory(folder / "folder");
  fs::create_symlink("nowhere", folder / "dangling");
  ASSERT_EQ(::mkfifo((folder / "fifo").c_str(), 0600), 0);
  const std::vector<std::pair<const char*, const char*>> cases = {{"missing", "No such file"},
                                                                  {"dangling", "No such file"},
                                                                  {"folder", "found a folder"},
                                                                  {"fifo", "pipe"}};
  for (const auto& [name, cause] : cases) {
    const fs::path path = folder / name;
    EXPECT_THAT([&] { read_file(path); }, throws_with(path.string(), cause));
    EXPECT_THAT([&] { MappedFile file(path); }, throws_with(path.string(), cause));
  }
}

TEST(MappedFile, StaysReadableAfterEviction) {
  const TemporaryFolder folder;
  std::string bytes;
  for (int i = 0; i < 50000; ++i) bytes += std::to_string(i);
  const MappedFile file(folder.write("numbers", bytes));
  MappedFile::evict(file.bytes().substr(123));
  EXPECT_TRUE(file.bytes() == bytes);
}

TEST(OutputFile, ReplacesTheFileOnlyAtCommit) {
  const TemporaryFolder folder;
  const fs::path path = folder.write("out", "the earlier content");
  OutputFile file(path);
  file.write("new ");
  file.write("text");
  EXPECT_EQ(file.size(), 8U);
  EXPECT_EQ(read_file(path), "the earlier content");
  file.commit();
  EXPECT_EQ(read_file(path), "new text");
  EXPECT_THAT(names_in(folder), UnorderedElementsAre("out"));
}

TEST(OutputFile, LeavesNoTraceWithoutACommit) {
  const TemporaryFolder folder;
  OutputFile(folder.write("old", "earlier")).write("abandoned");
  OutputFile(folder / "new").write("abandoned");
  EXPECT_EQ(read_file(folder / "old"), "earlier");
  EXPECT_THAT(names_in(folder), UnorderedElementsAre("old"));
}

TEST(OutputFile, TwoWritersOfOnePathDoNotMix) {
  const TemporaryFolder folder;
  OutputFile slow(folder / "out");
  slow.write("slow");
  replace(folder / "out", "quick and longer");
  slow.commit();
  EXPECT_EQ(read_file(folder / "out"), "slow");
}

TEST(OutputFile, CanReplaceAFileThatIsStillMapped) {
  const TemporaryFolder folder;
  const MappedFile source(folder.write("model", "the source model"));
  replace(folder / "model", source.bytes().substr(4, 6));
  EXPECT_EQ(read_file(folder / "model"), "source");
  EXPECT_EQ(source.bytes(), "the source model");
}

TEST(OutputFile, WritesThroughLinks) {
  const TemporaryFolder folder;
  folder.write("models/old", "earlier");
  for (const std::string target : {"old", "not-yet-made"}) {
    fs::create_symlink("models/" + target, folder / target);
    fs::create_symlink(target, folder / (target + "-twice"));
    replace(folder / (target + "-twice"), "new");
    EXPECT_TRUE(fs::is_symlink(folder / target)) << target;
    EXPECT_TRUE(fs::is_symlink(folder / (target + "-twice"))) << target;
    EXPECT_EQ(read_file(folder / ("models/" + target)), "new");
  }
}

TEST(OutputFile, KeepsThePermissionsOfTheFileThatItReplaces) {
  const TemporaryFolder folder;
  const fs::path path = folder.write("out", "earlier");
  for (const auto permissions : {fs::perms{0600}, fs::perms{0666}}) {
    fs::permissions(path, permissions);
    replace(path, "new");
    EXPECT_EQ(fs::status(path).permissions(), permissions);
  }
}

TEST(OutputFile, AcceptsTheLongestName) {
  const TemporaryFolder folder;
  const fs::path path = folder / std::string(255, 'x');
  replace(path, "new");
  EXPECT_EQ(read_file(path), "new");
}

TEST(OutputFile, RefusesABadPathBeforeAnythingIsWritten) {
  const TemporaryFolder folder;
  folder.write("folder/file", "");
  fs::create_symlink("circle", folder / "circle");
  ASSERT_EQ(::mkfifo((folder / "fifo").c_str(), 0600), 0);
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"folder", "it is a folder"},    {"fifo", "pipe"},
      {"missing/out", "No such file"}, {"folder/file/out", "Not a directory"},
      {"circle", "symbolic links"},    {std::string(256, 'x'), "too long"}};
  for (const auto& [name, cause] : cases) {
    const fs::path path = folder / name;
    EXPECT_THAT([&] { OutputFile file(path); }, throws_with(path.string(), cause));
  }
  EXPECT_THAT(names_in(folder), UnorderedElementsAre("folder", "fifo", "circle"));
}

TEST(OutputFile, KeepsTheEarlierFileWhenAWriteFails) {
  const TemporaryFolder folder;
  const fs::path path = folder.write("out", "earlier");
  // A limit on file sizes stands in for a full disk.
  rlimit original{};
  ::getrlimit(RLIMIT_FSIZE, &original);
  const rlimit small = {.rlim_cur = 1 << 20, .rlim_max = original.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THAT([&] { replace(path, std::string(2 << 20, 'x')); },
              throws_with(path.string(), "too large"));
  ::setrlimit(RLIMIT_FSIZE, &original);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(read_file(path), "earlier");
  EXPECT_THAT(names_in(folder), UnorderedElementsAre("out"));
}

TEST(OutputFile, ReportsACommitThatFails) {
  const TemporaryFolder folder;
  {
    OutputFile file(folder / "out");
    folder.write("out/kept", "in the way");
    EXPECT_THAT([&] { file.commit(); }, throws_with("cannot write", "out"));
  }
  EXPECT_EQ(read_file(folder / "out/kept"), "in the way");
  EXPECT_THAT(names_in(folder), UnorderedElementsAre("out"));
}

}  // namespace
}  // namespace octavo
