cmake_minimum_required(VERSION 3.25)
project(octavo VERSION 0.1.0 LANGUAGES C CXX)

option(OCTAVO_BUILD_TESTS "Build the C++ tests" OFF)
option(OCTAVO_BUILD_PYTHON "Build the Python extension" OFF)
option(OCTAVO_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/modules.cmake)
octavo_require(Threads "libc6-dev")
octavo_require(fmt "libfmt-dev")

# In dependency order: a folder may use only those above it.
foreach(folder
    base tensor ir reference passes formats/numpy formats/onnx kernels/cpu runtime backends/cpu data
    quantize api)
  add_subdirectory(src/octavo/${folder})
endforeach()
add_subdirectory(cli)

if(OCTAVO_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(OCTAVO_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
