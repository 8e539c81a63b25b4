// The start of a test program that needs the device "cuda".
#include <gmock/gmock.h>

#include <iostream>

#include "octavo/device/gpu.h"
#include "octavo/error.h"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  ::testing::InitGoogleMock(&argc, argv);
  try {
    const std::string& name = octavo::cuda::gpu().properties().name;
    std::cout << "On " << name << '\n';
  } catch (const octavo::UnsupportedError& error) {
    std::cout << "Skipped: " << error.what() << '\n';
    return kSkipped;
  }
  return RUN_ALL_TESTS();
}
