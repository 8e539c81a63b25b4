octavo_require(nlohmann_json "nlohmann-json3-dev" CONFIG)
octavo_require_pkg(jpeg libjpeg "libjpeg-dev")
octavo_require_pkg(png libpng "libpng-dev")
octavo_require_pkg(webp libwebp "libwebp-dev")
octavo_require_pkg(webpdemux libwebpdemux "libwebp-dev")
octavo_require_pkg(tiff libtiff-4>=4.5 "libtiff-dev")
octavo_require_pkg(exif libexif "libexif-dev")
octavo_require(ZLIB "zlib1g-dev")
octavo_module(data USES device numpy cpu_kernels
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB
  PkgConfig::jpeg PkgConfig::png PkgConfig::webpdemux PkgConfig::webp PkgConfig::tiff PkgConfig::exif)
target_include_directories(octavo_data SYSTEM PRIVATE ${OCTAVO_PROTOZERO_INCLUDE})
set_source_files_properties(image/resize.cc image/normalize.cc image/colour.cc PROPERTIES COMPILE_OPTIONS -O3)
