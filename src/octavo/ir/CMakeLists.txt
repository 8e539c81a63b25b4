octavo_require(PkgConfig "pkg-config")
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
octavo_module(ir USES tensor PRIVATE PkgConfig::xxhash)
