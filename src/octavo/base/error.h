// Ways to throw Octavo's errors. A message names the file, sample, tensor or layer, then what was
// expected, what was found and what to do. It starts in lower case, since callers prefix it.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "octavo/error.h"

namespace octavo {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> format, Args&&... args) {
  throw UnsupportedError(fmt::format(format, std::forward<Args>(args)...));
}

/// For a broken promise between parts of Octavo, which no input should be able to cause.
[[noreturn]] void internal_error(std::string_view what);

/// Inside a catch block: throws the current error again, of the same class, as "context: message".
[[noreturn]] void rethrow_in(std::string_view context);

/// Calls `work`, and puts `context` in front of the message of any Error that it throws.
template <class Work>
decltype(auto) with_context(std::string_view context, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (const Error&) {
    rethrow_in(context);
  }
}

}  // namespace octavo
