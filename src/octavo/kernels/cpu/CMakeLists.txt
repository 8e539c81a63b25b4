octavo_require(hwy "libhwy-dev" 1.0.3 CONFIG)
octavo_module(cpu_kernels USES tensor)
target_link_libraries(octavo_cpu_kernels PUBLIC hwy::hwy)
target_compile_options(octavo_cpu_kernels PRIVATE -O3)
