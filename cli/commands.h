#pragma once

#include <string>
#include <vector>

namespace octavo::cli {

/// The `octavo` command, given the words after its name. Returns the exit status, and takes over
/// the process's signals.
int run(const std::vector<std::string>& words);

}  // namespace octavo::cli
