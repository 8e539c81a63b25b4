#pragma once

#include <gmock/gmock.h>

#include "octavo/error.h"

namespace octavo::testing {

/// Matches a callable that throws `E` with a message that contains every one of `parts`.
template <class E = InputError, class... Parts>
auto throws_with(const Parts&... parts) {
  return ::testing::ThrowsMessage<E>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

}  // namespace octavo::testing
