#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace octavo {

/// Told how far a long job has come, always on the thread that started the job. `total` is 0 when
/// it is not known. Throwing from it cancels the job. May be empty.
using Progress = std::function<void(std::string_view stage, int64_t done, int64_t total)>;

}  // namespace octavo
