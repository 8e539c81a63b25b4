# find_package, with a failure that names the Debian package to install.
macro(octavo_require package debian_package)
  find_package(${package} QUIET ${ARGN})
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "${package} was not found. On Debian or Ubuntu: apt install ${debian_package}")
  endif()
endmacro()

# The same for a library that pkg-config knows. Its target is PkgConfig::NAME.
macro(octavo_require_pkg name module debian_package)
  octavo_require(PkgConfig "pkg-config")
  pkg_check_modules(${name} QUIET IMPORTED_TARGET GLOBAL ${module})
  if(NOT ${name}_FOUND)
    message(FATAL_ERROR "${module} was not found. On Debian or Ubuntu: apt install ${debian_package}")
  endif()
endmacro()

function(octavo_compile_options target)
  # Contraction is off so that the compiler cannot make a result depend on the instruction set.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow
    -Wno-missing-field-initializers -ffp-contract=off $<$<BOOL:${OCTAVO_WERROR}>:-Werror>>)
  # At -O3, g++ 12 sees an overlap that is not there in `"text" + std::string`.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    target_compile_options(${target} PRIVATE
      $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-Wno-restrict>)
  endif()
endfunction()

# Makes the static library octavo_NAME from every source file below the current folder.
function(octavo_module name)
  cmake_parse_arguments(ARG "" "" "USES;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.h)
  add_library(octavo_${name} STATIC ${sources})
  set_target_properties(octavo_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(octavo_${name} PUBLIC
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  list(TRANSFORM ARG_USES PREPEND octavo_)
  target_link_libraries(octavo_${name} PUBLIC ${ARG_USES} fmt::fmt PRIVATE ${ARG_PRIVATE})
  octavo_compile_options(octavo_${name})
endfunction()
