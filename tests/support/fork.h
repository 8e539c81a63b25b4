#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <functional>

namespace octavo::testing {

/// Whether `check` holds in a forked child. One that hangs is ended by its alarm.
inline bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    ::_exit(check() ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace octavo::testing
