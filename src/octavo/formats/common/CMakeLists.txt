find_path(OCTAVO_PROTOZERO_INCLUDE protozero/pbf_reader.hpp)
if(NOT OCTAVO_PROTOZERO_INCLUDE)
  message(FATAL_ERROR "protozero was not found. On Debian or Ubuntu: apt install libprotozero-dev")
endif()

octavo_module(formats USES passes)
target_include_directories(octavo_formats SYSTEM PRIVATE ${OCTAVO_PROTOZERO_INCLUDE})
