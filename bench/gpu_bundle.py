"""Packs Octavo, its GPU tests and its GPU benchmarks for a host that has no network.

The host needs CUDA, cuDNN and PyTorch. There: tar xf octavo-gpu.tar.xz && octavo-gpu/run
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nanobind

from caching import digest, written_whole
from catalog import BENCH, export_missing, model_path
from options import add_folder_options
from processes import CommandError, progress, run
from samples import imagenet_photos

ROOT = BENCH.parent
BUILD = ROOT / "build" / "bundle"
NAME = "octavo-gpu"
MOST_BYTES = 50_000_000
PHOTOS = 64
MODULES = ["liboctavo_cuda.so", "liboctavo_cudnn.so"]
# The host's own are used: its PyTorch needs them, and NVIDIA's are too large to carry.
ON_THE_HOST = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cuda|cudnn\w*|cublas\w*)\.so")


def set_up(*words: object) -> None:
    """Calls a function of .ci/setup.sh."""
    script = 'set -euo pipefail; source "$0"; "$@"'
    run(["bash", "-c", script, ROOT / ".ci" / "setup.sh", *words])


def build(python: str, architectures: list[str]) -> list[Path]:
    """Returns the test programs that need a GPU."""
    progress(f"building in {BUILD}")
    options = {
        "OCTAVO_BUILD_PYTHON": "ON",
        "OCTAVO_CUDA_ARCHITECTURES": ";".join(architectures),
        "Python_EXECUTABLE": python,
        "nanobind_DIR": nanobind.cmake_dir(),
    }
    # What CMake found of another interpreter is forgotten.
    settings = ["-U*Python_*", "-UNB_*", *(f"-D{name}={value}" for name, value in options.items())]
    set_up("configure", BUILD.relative_to(ROOT), *settings)
    targets = ["octavo", "octavo_python", "gpu_tests"]
    subprocess.run(["cmake", "--build", BUILD, "--target", *targets], stdout=sys.stderr, check=True)
    if missing := [name for name in MODULES if not (BUILD / "cuda" / name).exists()]:
        raise SystemExit(f"{', '.join(missing)} could not be built here; see docs/cuda.md")
    listed = json.loads(run(["ctest", "--test-dir", BUILD, "-L", "gpu", "--show-only=json-v1"]))
    return [Path(test["command"][0]) for test in listed["tests"]]


def int8_resnet50(data: Path, cache: Path) -> Path:
    path = model_path(cache / "octavo" / digest(BUILD / "octavo"), "resnet50.int8")
    if path.exists():
        return path
    source = model_path(cache, "resnet50")
    if not source.exists():
        set_up("need_python", "bench")
        export_missing(cache, ["resnet50"])
    progress(f"quantizing {source}")
    path.parent.mkdir(parents=True, exist_ok=True)
    photos = ["--data", data / "imagenet" / "calibration", "--preprocess", "torchvision"]
    run([BUILD / "octavo", "quantize", source, *photos, "-o", path])
    return path


def copy_into(folder: Path, files: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, folder)


def linked_libraries(binaries: list[Path]) -> list[Path]:
    listing = run(["ldd", *binaries])
    found = {Path(path) for path in re.findall(r" => (/.*) \(0x", listing)}
    return sorted(path for path in found if not ON_THE_HOST.match(path.name))


def lay_out(folder: Path, tests: list[Path], model: Path, photos: list[Path]) -> None:
    trees = {
        "python/octavo": ROOT / "python" / "octavo",
        "tests/python": ROOT / "tests" / "python",
        "bench": BENCH / "gpu",
        ".": BENCH / "bundle",
    }
    leftovers = shutil.ignore_patterns("__pycache__")
    for name, tree in trees.items():
        shutil.copytree(tree, folder / name, ignore=leftovers, dirs_exist_ok=True)
    for component, prefix in ("command", folder), ("python", folder / "python"):
        run(["cmake", "--install", BUILD, "--strip", "--component", component, "--prefix", prefix])
    copy_into(folder / "tests", tests)
    run(["strip", *(folder / "tests" / test.name for test in tests)])
    binaries = [BUILD / "octavo", *(BUILD / "cuda").glob("*.so"), *tests]
    copy_into(folder / "lib", linked_libraries(binaries))
    copy_into(folder / "data", [model])
    copy_into(folder / "data" / "photos", photos)
    copy_into(folder, [ROOT / "LICENSE"])


def compress(folder: Path, archive: Path) -> None:
    progress(f"compressing {archive}")
    archive.parent.mkdir(parents=True, exist_ok=True)
    # The programs share most of their code, which a large dictionary finds.
    xz = "xz --threads=1 --lzma2=preset=1,dict=64MiB"
    with written_whole(archive) as partial:
        options = ["--sort=name", "--owner=0", "--group=0", "--use-compress-program", xz]
        run(["tar", "-cf", partial, *options, "-C", folder.parent, folder.name])
        if (size := partial.stat().st_size) > MOST_BYTES:
            partial.unlink()
            raise SystemExit(f"the bundle takes {size:,} bytes, and may take {MOST_BYTES:,}")


def interpreter(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise argparse.ArgumentTypeError(f"there is no program '{name}'")
    return os.fspath(Path(path).absolute())


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-bundle", description=__doc__)
    add_folder_options(parser)
    parser.add_argument(
        "--python",
        type=interpreter,
        default=sys.executable,
        help="an interpreter here, with headers, of the host's version (default: the system's)",
    )
    parser.add_argument(
        "--architectures",
        nargs="+",
        default=["90"],
        metavar="N",
        help="GPUs to compile for besides Hopper, such as 80 for compute capability 8.0",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=ROOT / "build",
        metavar="FOLDER",
        help=f"where {NAME}.tar.xz goes (default: build)",
    )
    args = parser.parse_args()

    photos = imagenet_photos(args.data, "evaluation", PHOTOS)
    tests = build(args.python, args.architectures)
    model = int8_resnet50(args.data, args.cache)
    archive = args.output / f"{NAME}.tar.xz"
    with TemporaryDirectory() as scratch:
        lay_out(Path(scratch) / NAME, tests, model, photos)
        compress(Path(scratch) / NAME, archive)
    print(f"Wrote {archive} ({archive.stat().st_size / 1e6:.1f} MB). On the GPU's host:")
    print(f"tar xf {archive.name} && {NAME}/run")


if __name__ == "__main__":
    try:
        main()
    except (CommandError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
