# Not find_package: Debian's CMake files for libzip fail unless its command-line tools are installed.
octavo_require_pkg(zip libzip>=1.7 "libzip-dev")
octavo_module(numpy USES tensor PRIVATE PkgConfig::zip)
