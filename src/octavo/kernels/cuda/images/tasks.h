// The images of a batch differ in size and treatment, so each has its own *task*: a struct that
// says how to make the array `into` from the array `from`. One launch does a whole list of them.
#pragma once

#include <cstdint>

namespace octavo::cuda {

inline constexpr int kMaxTasks = 65535;

template <class Task>
struct Tasks {
  static constexpr auto kName = Task::kJob;
  const Task* tasks;  ///< On the GPU.
  int32_t count;
  int64_t work;  ///< The sum of the tasks' `work()`, which is their number of pixels or the like.
};

}  // namespace octavo::cuda
