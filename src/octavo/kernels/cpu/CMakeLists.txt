octavo_require(hwy "libhwy-dev" 1.0.3 CONFIG)
octavo_module(cpu_kernels USES tensor)
target_link_libraries(octavo_cpu_kernels PUBLIC hwy::hwy)
target_compile_options(octavo_cpu_kernels PRIVATE -O3)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Otherwise GCC copies half of the tile's sums between registers on every step.
  set_source_files_properties(layers/depthwise_tiles.cc PROPERTIES
    COMPILE_OPTIONS -fno-tree-coalesce-vars)
endif()
