octavo_require(nlohmann_json "nlohmann-json3-dev" CONFIG)
octavo_module(api USES onnx quantize PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS OCTAVO_VERSION="${PROJECT_VERSION}")
target_compile_features(octavo_api PUBLIC cxx_std_20)
add_library(octavo::octavo ALIAS octavo_api)
