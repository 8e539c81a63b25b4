// Finding the files of a data set, and their classes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace octavo::data {

enum class FileKind : uint8_t { Image, Npy, Npz, Records, Other };

/// Judges by the first bytes. A file that is only named like one of these kinds counts as one, so
/// that a failed download is reported when it is read, and is not left out in silence.
FileKind kind_of(const std::filesystem::path& path);

struct ListedFile {
  std::string path;
  std::string label;  ///< Its top sub-folder's name, or the last word of its line. May be empty.
};

struct Listing {
  std::vector<ListedFile> files;
  /// The sub-folders of a folder, in sorted order, the empty ones too. None for a list.
  std::vector<std::string> folders;
};

/// Every file at any depth that is not hidden, sorted by name within each folder. Links are
/// followed.
Listing list_folder(const std::filesystem::path& folder);

/// `name` below `folder`, with its backslashes turned if that is how it is found.
std::optional<std::string> find_file(const std::filesystem::path& folder, std::string_view name);

/// The `name label` or `name` lines of a text file. Names are relative to it, and must exist.
Listing read_list(const std::filesystem::path& list);

}  // namespace octavo::data
