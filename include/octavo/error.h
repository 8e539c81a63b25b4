#pragma once

#include <stdexcept>

namespace octavo {

/// The base of everything that Octavo throws. `what()` is written for the user.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file, sample or argument is wrong. The message says which, and what to do.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The input is valid, but needs something that Octavo does not have.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

}  // namespace octavo
