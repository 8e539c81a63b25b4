# The modules that the core loads on demand. Nothing links them.
enable_language(CUDA)
# CMake 3.25 does not know nvcc's flag for C++20, so the standard is given by hand.
set(CMAKE_CUDA_STANDARD_DEFAULT "")
find_package(CUDAToolkit REQUIRED)

add_library(octavo_cuda_status STATIC driver/status.cc)
target_link_libraries(octavo_cuda_status PUBLIC octavo_base CUDA::cudart_static)
octavo_compile_options(octavo_cuda_status)

# octavo_cuda_module(NAME SOURCE...) makes liboctavo_NAME.so.
function(octavo_cuda_module name)
  add_library(octavo_${name} MODULE ${ARGN})
  target_link_libraries(octavo_${name} PRIVATE octavo_cuda_status)
  target_link_options(octavo_${name} PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
  octavo_compile_options(octavo_${name})
  # In a wheel, NVIDIA's own wheels lie beside the package.
  set_target_properties(octavo_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${OCTAVO_MODULE_FOLDER}
    INSTALL_RPATH "$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/cudnn/lib"
    INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS octavo_${name} LIBRARY DESTINATION lib/octavo/cuda COMPONENT command)
  if(OCTAVO_BUILD_PYTHON)
    install(TARGETS octavo_${name} LIBRARY DESTINATION octavo/cuda COMPONENT python)
  endif()
  add_dependencies(octavo_modules octavo_${name})
endfunction()

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
octavo_cuda_module(cuda driver/gpu.cc driver/stream.cc driver/tensor_map.cc ${kernels})

# Hopper's code uses instructions of that chip alone. Later chips compile the PTX, which lacks them.
set(architectures ${OCTAVO_CUDA_ARCHITECTURES} 90)
list(REMOVE_DUPLICATES architectures)
list(SORT architectures COMPARE NATURAL)
list(GET architectures 0 least)
list(TRANSFORM architectures REPLACE "^90$" "90a")
list(TRANSFORM architectures REPLACE "^(.+)$" "-gencode=arch=compute_\\1,code=sm_\\1")
if(OCTAVO_CUDA_PTX)
  list(APPEND architectures -gencode=arch=compute_90,code=compute_90)
endif()
set_source_files_properties(driver/gpu.cc PROPERTIES
  COMPILE_DEFINITIONS OCTAVO_LEAST_CAPABILITY=${least})
set_target_properties(octavo_cuda PROPERTIES CUDA_ARCHITECTURES OFF
  CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY None)
# As on the CPU, a multiplication and an addition are fused only where the code says so.
target_compile_options(octavo_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:${architectures}
  -std=c++20 --expt-relaxed-constexpr --fmad=false $<$<BOOL:${OCTAVO_WERROR}>:--Werror=all-warnings>>)

find_path(OCTAVO_CUDNN_HEADERS cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(OCTAVO_CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
if(OCTAVO_CUDNN_HEADERS AND OCTAVO_CUDNN_LIBRARY AND TARGET CUDA::cublasLt)
  octavo_cuda_module(cudnn dnn/convolution.cc dnn/descriptor.cc dnn/product.cc)
  target_include_directories(octavo_cudnn SYSTEM PRIVATE ${OCTAVO_CUDNN_HEADERS})
  target_link_libraries(octavo_cudnn PRIVATE ${OCTAVO_CUDNN_LIBRARY} CUDA::cublasLt)
endif()
