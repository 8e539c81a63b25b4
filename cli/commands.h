#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "octavo/model.h"

namespace octavo::cli {

/// Loads a Keras file. `allow_code` says whether it may run code that the file holds.
using Loader = std::function<Model(const std::filesystem::path& path, const LoadOptions& options,
                                   bool allow_code)>;

/// The `octavo` command, given the words after its name. Returns the exit status, and takes over
/// the process's signals.
int run(const std::vector<std::string>& words, const Loader& load_keras = {});

}  // namespace octavo::cli
