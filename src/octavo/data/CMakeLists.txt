octavo_require(nlohmann_json "nlohmann-json3-dev" CONFIG)
octavo_module(data USES device numpy cpu_kernels
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ZLIB::ZLIB
  PkgConfig::jpeg PkgConfig::png PkgConfig::webpdemux PkgConfig::webp PkgConfig::tiff PkgConfig::exif)
target_include_directories(octavo_data SYSTEM PRIVATE ${OCTAVO_PROTOZERO_INCLUDE})
set_source_files_properties(image/resize.cc image/normalize.cc image/colour.cc PROPERTIES COMPILE_OPTIONS -O3)
# So that an error names its key. GCC 12 then sees overruns in the library that are not there.
set_source_files_properties(preprocess/recipe_json.cc PROPERTIES
  COMPILE_DEFINITIONS JSON_DIAGNOSTICS=1 COMPILE_OPTIONS -Wno-array-bounds)
