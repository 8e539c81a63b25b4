// Readers with one file for each sample.
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/data/pipeline/ops/ops.h"
#include "octavo/data/readers/archive.h"
#include "octavo/data/readers/files.h"
#include "octavo/data/readers/text.h"
#include "octavo/formats/numpy/array.h"

namespace octavo::data::ops {
namespace {

namespace fs = std::filesystem;

struct Files {
  std::vector<std::string> paths;
  std::vector<int32_t> labels;
};

bool matches(const std::vector<std::string>& globs, const std::string& name, bool case_sensitive) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return ::fnmatch(glob.c_str(), name.c_str(), case_sensitive ? 0 : FNM_CASEFOLD) == 0;
  });
}

/// Files are not looked for until they are read, so that a long list starts at once.
std::string path_below(const fs::path& root, std::string_view name) {
  const bool from_windows = name.find('\\') != std::string_view::npos;
  if (auto found = from_windows ? find_file(root, name) : std::nullopt) return std::move(*found);
  if (root.empty() || name.starts_with('/')) return std::string(name);
  return fmt::format("{}{}{}", root.native(), root.has_filename() ? "/" : "", name);
}

/// What the names in `file_list` or `files` are relative to.
fs::path root_of(Arguments& arguments) {
  arguments.exclusive({"file_list", "files"});
  if (!arguments.has("file_root") && !arguments.has("file_list") && !arguments.has("files")) {
    fail("give one of 'file_root', 'file_list' and 'files'");
  }
  return arguments.word("file_root", fs::path(arguments.word("file_list")).parent_path().string());
}

std::vector<std::string> named_paths(Arguments& arguments, const fs::path& root) {
  std::vector<std::string> paths = arguments.words("files");
  for (std::string& path : paths) path = path_below(root, path);
  return paths;
}

Files named_files(Arguments& arguments, const fs::path& root) {
  Files files{named_paths(arguments, root)};
  for (const double label : arguments.numbers("labels")) {
    files.labels.push_back(whole_number("labels", label, INT32_MIN, INT32_MAX));
  }
  while (!arguments.has("labels") && files.labels.size() < files.paths.size()) {
    files.labels.push_back(files.labels.size());
  }
  if (files.labels.size() != files.paths.size()) {
    fail("expected a label for each of the {} files, found {}", files.paths.size(),
         files.labels.size());
  }
  return files;
}

Files listed_files(const fs::path& list, const fs::path& root) {
  constexpr size_t kShown = 200;
  Files files;
  for (const Line& line : read_lines(list)) {
    const auto [name, word] = split_last_word(line.text);
    const std::optional<int32_t> label = parse_class(word);
    if (!label) {
      fail("line {} of '{}': expected a file's name and then its label, a whole number; found '{}'",
           line.number, list.string(), line.text.substr(0, kShown));
    }
    files.paths.push_back(path_below(root, name));
    files.labels.push_back(*label);
  }
  return files;
}

/// A label is the sub-folder's place in sorted order. Files beside the sub-folders have none, so
/// they count only if there are no others.
Files found_files(Arguments& arguments, const fs::path& root) {
  const std::vector<std::string> file_globs = arguments.words("file_filters");
  const std::vector<std::string> folder_globs = arguments.words("dir_filters");
  const bool exact = arguments.flag("case_sensitive_filter", false);
  Listing listing = list_folder(root);
  std::erase_if(listing.folders, [&](const std::string& folder) {
    return !folder_globs.empty() && !matches(folder_globs, folder, exact);
  });

  Files sorted;
  Files loose;
  for (auto& [path, folder] : listing.files) {
    const auto place = std::ranges::lower_bound(listing.folders, folder);
    const bool is_class = place != listing.folders.end() && *place == folder;
    if (!is_class && !(folder.empty() && folder_globs.empty())) continue;
    if (file_globs.empty() ? kind_of(path) != FileKind::Image
                           : !matches(file_globs, fs::path(path).filename(), exact)) {
      continue;
    }
    Files& files = is_class ? sorted : loose;
    files.paths.push_back(std::move(path));
    files.labels.push_back(is_class ? place - listing.folders.begin() : 0);
  }
  return sorted.paths.empty() ? loose : sorted;
}

/// Lacks only `read`.
Reader reader_of(Arguments& arguments, const std::shared_ptr<const Files>& files, size_t outputs) {
  if (files->paths.empty()) {
    fail("'{}' has no samples", arguments.word("file_list", arguments.word("file_root", "files")));
  }
  return {.size = std::ssize(files->paths), .outputs = outputs, .name = [files](int64_t entry) {
            return fmt::format("'{}'", files->paths[entry]);
          }};
}

}  // namespace

Reader file_reader(Arguments& arguments) {
  const fs::path root = root_of(arguments);
  const auto files = std::make_shared<const Files>(
      arguments.has("files")       ? named_files(arguments, root)
      : arguments.has("file_list") ? listed_files(arguments.word("file_list"), root)
                                   : found_files(arguments, root));
  Reader reader = reader_of(arguments, files, 2);
  reader.read = [files](int64_t entry, std::span<Value> outputs) {
    outputs[0] = Array{read_bytes(files->paths[entry])};
    outputs[1] = Array{Tensor::vector<int32_t>({files->labels[entry]})};
  };
  return reader;
}

Reader numpy_reader(Arguments& arguments) {
  arguments.accept_hints({"cache_header_information", "register_buffers"});
  const fs::path root = root_of(arguments);
  const auto files = std::make_shared<Files>(Files{named_paths(arguments, root)});
  if (arguments.has("file_list")) {
    for (const Line& line : read_lines(arguments.word("file_list"))) {
      files->paths.push_back(path_below(root, unquote(line.text)));
    }
  } else if (!arguments.has("files")) {
    const std::vector<std::string> globs = {arguments.word("file_filter", "*.npy")};
    for (ListedFile& file : list_folder(root).files) {
      if (matches(globs, fs::path(file.path).filename(), true)) files->paths.push_back(file.path);
    }
  }
  Reader reader = reader_of(arguments, files, 1);
  reader.read = [files](int64_t entry, std::span<Value> outputs) {
    outputs[0] = Array{numpy::open_npy(files->paths[entry]).read()};
  };
  return reader;
}

}  // namespace octavo::data::ops
