"""Times the data pipeline beside DALI on the CPU, tf.data, SPDL and PyTorch's loader.

Each loader runs without pause in a process group of its own, on the same CPUs. The groups take
turns and are stopped in between, so none gains from prefetching while another is timed.
"""

import argparse
import dataclasses
import importlib.metadata
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from PIL import Image

from loaders import LOADERS, Task
from processes import exit_with, progress, run
from report import Row, machine, sentence, table

TURN_SECONDS = 0.5
WARM_UP_BATCHES = 4
# The least ratio to the fastest rival.
TARGETS = {"train": 2.0, "eval": 1.0, "12mp": 1.0, "png32": 1.0, "tfrecord": 1.0}
PACKAGES = {"Octavo": "octavo", "tf.data": "tensorflow-cpu", "PyTorch": "torch"}
APART = {"DALI": "nvidia.dali", "SPDL": "spdl"}  # These run in `--rivals-python`.
READ_RECORDS = ("Octavo", "DALI", "tf.data")


def large_photos(photos: list[Path], folder: Path) -> list[Path]:
    """4000x3000 mosaics, which have a camera's detail where an enlarged photo would be smooth."""
    paths = [folder / f"{index}.jpg" for index in range(8)]
    for index, path in enumerate(paths):
        mosaic = Image.new("RGB", (4000, 3000))
        for tile in range(64):
            with Image.open(photos[(index * 64 + tile) % len(photos)]) as photo:
                mosaic.paste(photo.resize((500, 375)), (tile % 8 * 500, tile // 8 * 375))
        mosaic.save(path, quality=90)
    return paths


def thumbnails(photos: list[Path], folder: Path) -> list[Path]:
    paths = [folder / f"{index}.png" for index in range(len(photos))]
    for source, path in zip(photos, paths, strict=True):
        with Image.open(source) as photo:
            photo.convert("RGB").resize((32, 32)).save(path, icc_profile=None)
    return paths


def records(photos: list[Path], folder: Path) -> Path:
    """A TFRecord, with the index that DALI needs beside it."""
    import tensorflow as tf

    path, offset, index = folder / "photos.tfrecord", 0, []
    with tf.io.TFRecordWriter(str(path)) as writer:
        for label, photo in enumerate(photos):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(photo.read_bytes())
            example.features.feature["label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())
            index.append(f"{offset} {example.ByteSize() + 16}\n")
            offset += example.ByteSize() + 16
    Path(f"{path}.index").write_text("".join(index))
    return path


def task_for(case: str, photos: list[Path], folder: Path, threads: int) -> Task:
    if case == "12mp":
        return Task("train", [str(path) for path in large_photos(photos, folder)], 4, threads)
    if case == "png32":
        return Task("small", [str(path) for path in thumbnails(photos, folder)], 256, threads)
    stored = str(records(photos, folder)) if case == "tfrecord" else ""
    return Task("eval" if case == "eval" else "train", list(map(str, photos)), 64, threads, stored)


class Runner:
    """Notes when each batch comes, on a clock that runs only in the loader's own turns."""

    def __init__(self, name: str, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        self.name, self.process, self.log = name, process, log
        self.clock = 0.0
        self.arrivals: list[tuple[float, int]] = []

    def take_turn(self) -> None:
        assert self.process.stdout is not None
        os.killpg(self.process.pid, signal.SIGCONT)
        start = time.perf_counter()
        while (left := start + TURN_SECONDS - time.perf_counter()) > 0:
            if not select.select([self.process.stdout], [], [], left)[0]:
                continue
            sizes = os.read(self.process.stdout.fileno(), 1 << 16)
            if not sizes:
                self.log.seek(0)
                raise SystemExit(f"{self.name} failed:\n{self.log.read().decode()}")
            now = self.clock + time.perf_counter() - start
            self.arrivals += [(now, int(size)) for size in sizes.split()]
        os.killpg(self.process.pid, signal.SIGSTOP)
        self.clock += time.perf_counter() - start

    def images_per_second(self) -> float:
        (first, _), *rest = self.arrivals
        return sum(size for _, size in rest) / (rest[-1][0] - first)


@contextmanager
def warmed_up(name: str, python: str, task: Task) -> Iterator[Runner]:
    command = [python, str(Path(__file__).with_name("loaders.py")), name]
    # Idle BLAS threads spin at start-up, and no loader has a use for them.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    if name == "SPDL":  # It looks for FFmpeg, which DALI's environment has.
        environment["LD_LIBRARY_PATH"] = str(Path(python).absolute().parents[1] / "lib")
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as log:
        given.write(json.dumps(dataclasses.asdict(task)).encode())
        given.seek(0)
        with subprocess.Popen(
            command,
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            start_new_session=True,
        ) as process:
            try:
                runner = Runner(name, process, log)
                while len(runner.arrivals) < WARM_UP_BATCHES:
                    runner.take_turn()
                runner.arrivals.clear()
                yield runner
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def measure(case: str, task: Task, pythons: dict[str, str], rounds: int) -> Row:
    with ExitStack() as stack:
        runners = [
            stack.enter_context(warmed_up(name, python, task))
            for name, python in pythons.items()
            if not task.records or name in READ_RECORDS
        ]
        while rounds > 0 or any(len(runner.arrivals) < 2 * task.threads + 1 for runner in runners):
            rounds -= 1
            for runner in runners:
                runner.take_turn()
    speeds = {runner.name: runner.images_per_second() for runner in runners}
    ratio = speeds["Octavo"] / max(speed for name, speed in speeds.items() if name != "Octavo")
    verdict = "missed" if ratio < TARGETS[case] else "met" if "DALI" in speeds else "not checked"
    return {"case": case, **speeds, "ratio": ratio, "target": TARGETS[case], "verdict": verdict}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds JPEGs under imagenet/")
    parser.add_argument("--rivals-python", help="a Python that has DALI and SPDL")
    parser.add_argument("--cases", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    photos = sorted((arguments.data / "imagenet").rglob("*.JPEG"))
    if not photos:
        raise SystemExit(f"there is no .JPEG file under {arguments.data / 'imagenet'}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    pythons = {
        name: arguments.rivals_python if name in APART else sys.executable
        for name in LOADERS
        if arguments.rivals_python or name not in APART
    }
    facts = machine([]) | {"threads": str(arguments.threads)}
    for name, python in pythons.items():
        ask = f"import {APART.get(name)} as package; print(package.__version__)"
        version = run([python, "-c", ask]) if name in APART else None
        facts[name] = (version or importlib.metadata.version(PACKAGES[name])).strip()

    rows = []
    for case in arguments.cases:
        progress(f"timing {case}")
        with tempfile.TemporaryDirectory() as folder:
            task = task_for(case, photos, Path(folder), arguments.threads)
            rows.append(measure(case, task, pythons, arguments.rounds))

    columns = {"case": ("Images a second", "")} | {name: (name, ",.0f") for name in pythons}
    columns |= {"ratio": ("Ratio", ".2f"), "target": ("Target", ".0f"), "verdict": ("", "")}
    text = f"{sentence(facts)}\n\n{table(rows, columns)}"
    print(json.dumps({"machine": facts, "rows": rows}) if arguments.json else text)
    return int(any(row["verdict"] == "missed" for row in rows))


if __name__ == "__main__":
    exit_with(main)
