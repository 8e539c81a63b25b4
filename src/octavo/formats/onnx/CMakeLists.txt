find_path(OCTAVO_PROTOZERO_INCLUDE protozero/pbf_reader.hpp)
if(NOT OCTAVO_PROTOZERO_INCLUDE)
  message(FATAL_ERROR "protozero was not found. On Debian or Ubuntu: apt install libprotozero-dev")
endif()

octavo_module(onnx USES passes)
target_include_directories(octavo_onnx SYSTEM PRIVATE ${OCTAVO_PROTOZERO_INCLUDE})
