# Sourced by ./dev and .ci/lint: installs what is missing, and configures builds.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

# With paths made relative, one checkout's compilations serve another's.
export CCACHE_BASEDIR=$root
# Left alone, pip and CMake call the compiler by different names, and ccache tells them apart.
export CXX=${CXX:-c++}
# Without a locale, Python sets one for the compilers that pip starts, which ccache tells apart too.
export LANG=${LANG:-C.UTF-8}
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

step() { printf '\n==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

# The lines of requirements/NAME, without comments.
requirements() { sed -E '/^(#|$)/d' "$root/requirements/$1"; }

# need_packages NAME...: installs the Debian packages in each requirements/NAME.apt.
need_packages() {
  command -v dpkg-query >/dev/null ||
    die "this script sets up Debian and Ubuntu; for other systems see docs/development.md"
  local installed name package missing=()
  installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n')
  for name in "$@"; do
    for package in $(requirements "$name.apt"); do
      grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
    done
  done
  ((${#missing[@]} > 0)) || return 0

  step "Installing ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "sudo is missing; as root, run: apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  # One broken third-party source fails the update, though the packages may still be had.
  "${apt[@]}" update || true
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
}

# need_arm_libraries FOLDER: unpacks the arm64 builds of the libraries in build.apt there. apt
# works in a folder of its own, so the system's packages and architectures stay as they are.
need_arm_libraries() {
  local wanted state=$1/apt package
  wanted=$(requirements build.apt | grep -e '-dev$')
  [[ $(cat "$1/packages.txt" 2>/dev/null) != "$wanted" ]] || return 0

  step "Unpacking the libraries for Arm"
  rm -rf "$1"
  mkdir -p "$state"/{lists,archives}/partial "$1/usr/lib"
  touch "$state/status"
  ln -s usr/lib "$1/lib"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state")
  "${apt[@]}" update || true
  # shellcheck disable=SC2086 # One word for each package.
  "${apt[@]}" install --yes --download-only --no-install-recommends $wanted
  for package in "$state"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$1"
  done
  rm -rf "$state"
  # This one package's CMake files take it to be installed in /usr.
  # shellcheck disable=SC2016 # CMake expands it.
  sed -i 's|"/usr|"${CMAKE_SYSROOT}/usr|' "$1"/usr/lib/*/cmake/Snappy/SnappyTargets*.cmake
  echo "$wanted" >"$1/packages.txt"
}

# need_python NAME [PIP_OPTION...]: brings $venv in step with requirements/NAME.txt.
need_python() {
  need_packages python
  # An environment stops working when its folder moves or the system's Python changes.
  local identity wanted
  identity="$venv $(/usr/bin/python3 --version)"
  if [[ $(cat "$venv/identity" 2>/dev/null) != "$identity" ]]; then
    /usr/bin/python3 -m venv --clear "$venv"
    echo "$identity" >"$venv/identity"
  fi
  wanted=$(requirements common.txt && requirements frameworks.txt && requirements "$1.txt")
  [[ $(cat "$venv/$1.txt" 2>/dev/null) != "$wanted" ]] || return 0

  step "Installing the Python packages in requirements/$1.txt"
  pip_install --requirement "$root/requirements/$1.txt" "${@:2}"
  echo "$wanted" >"$venv/$1.txt"
}

pip_install() { "$venv/bin/pip" install --quiet --no-compile --disable-pip-version-check "$@"; }

# The options of every build. They must agree for ccache to share objects between builds.
cmake_options() {
  # Warnings are errors with CI's compiler only: a newer one's warnings must not stop a user.
  local werror=OFF
  [[ $($CXX -dumpmachine)-$($CXX -dumpversion) != x86_64-linux-gnu-12 ]] || werror=ON
  # Each further kind of GPU would take as long again to compile.
  echo "-DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DOCTAVO_WERROR=$werror" \
    "-DCMAKE_CUDA_COMPILER_LAUNCHER=ccache -DOCTAVO_CUDA_ARCHITECTURES=90 -DOCTAVO_CUDA_PTX=OFF"
}

# configure FOLDER [OPTION...]
configure() {
  need_packages build
  local options
  read -ra options <<<"$(cmake_options)"
  cmake -S "$root" -B "$root/$1" -G Ninja --log-level=WARNING "${options[@]}" \
    -DOCTAVO_BUILD_TESTS=ON "${@:2}" >/dev/null
}

# sources PATTERN...: the matching files that are, or could be, committed; each ends in a NUL.
sources() {
  local file
  git -C "$root" ls-files -z --cached --others --exclude-standard -- "$@" |
    while IFS= read -r -d '' file; do
      [[ ! -f $root/$file ]] || printf '%s\0' "$file"
    done
}
