octavo_require(nlohmann_json "nlohmann-json3-dev" CONFIG)
octavo_require_pkg(jpeg libjpeg "libjpeg-dev")
octavo_require_pkg(png libpng "libpng-dev")
octavo_require_pkg(webp libwebpdemux "libwebp-dev")
octavo_require_pkg(tiff libtiff-4>=4.5 "libtiff-dev")
octavo_require_pkg(exif libexif "libexif-dev")
octavo_module(data USES numpy cpu_kernels PRIVATE nlohmann_json::nlohmann_json
  PkgConfig::jpeg PkgConfig::png PkgConfig::webp PkgConfig::tiff PkgConfig::exif)
set_source_files_properties(image/resize.cc image/normalize.cc PROPERTIES COMPILE_OPTIONS -O3)
