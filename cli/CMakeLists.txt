octavo_require(CLI11 "libcli11-dev" CONFIG)

# A library, since the Python package's `octavo` command runs the same code.
add_library(octavo_cli STATIC arguments.cc call.cc command_line.cc commands.cc reports.cc
  signals.cc terminal.cc values.cc)
target_link_libraries(octavo_cli PUBLIC octavo_api PRIVATE CLI11::CLI11)
target_include_directories(octavo_cli INTERFACE ${PROJECT_SOURCE_DIR})
octavo_compile_options(octavo_cli)
# Parsing takes no time, and optimizing the parser would take most of this folder's build.
set_source_files_properties(arguments.cc command_line.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(octavo main.cc)
target_link_libraries(octavo PRIVATE octavo_cli)
set_target_properties(octavo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
octavo_compile_options(octavo)
install(TARGETS octavo COMPONENT command)
