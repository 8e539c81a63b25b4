#pragma once

#include <functional>

#include "octavo/device/gpu.h"

namespace octavo::cuda::emulator {

/// Puts off its work until it is waited for, so that a missing wait shows.
class EmulatedStream : public Stream {
 public:
  virtual void queue(std::function<void()> work) = 0;
};

/// For the stand-ins of NVIDIA's libraries too.
inline void queue(Stream& stream, std::function<void()> work) {
  static_cast<EmulatedStream&>(stream).queue(std::move(work));
}

}  // namespace octavo::cuda::emulator
