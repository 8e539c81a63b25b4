"""What quantizing costs in time and memory, as whole processes that start from JPEG files."""

import sys
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

from catalog import MODELS, Workload
from processes import OCTAVO_COMMAND, compare_commands, progress
from report import Row, verdict
from rival_files import PREPROCESSED, SAVED_MODEL, TFLITE_INT8, RivalFile, quantize_for_onnxruntime

MODEL = "resnet50"
# The targets.
MAX_FULL_MEGABYTES = 2000  # for --effort full, which must take no longer than TFLite's converter
MIN_ENTROPY_SPEED_UP = 4  # over ONNX Runtime's entropy method
MAX_ENTROPY_MEMORY_RATIO = 0.1
MAX_MEMORY_GROWTH = 1.1  # with MORE_SAMPLES

MORE_SAMPLES = 10  # times as many

FULL = "octavo quantize"
TFLITE = "TFLite's converter, min/max"
ENTROPY = "octavo quantize --method entropy --effort fast"
ONNX_RUNTIME = "ONNX Runtime's quantize_static, entropy"
FULL_WITH_MORE = f"octavo quantize, with {MORE_SAMPLES} times the samples"
CALIBRATE = "octavo calibrate"
IN_PYTHON = "octavo.quantize, in Python"

PYTHON_JOB = """
import sys, octavo
model, photos, preprocess, out = sys.argv[1:]
octavo.quantize(octavo.load(model), photos, preprocess=preprocess).save(out)
"""


def linked_photos(workload: Workload, count: int, scratch: Path) -> Path:
    """A folder of `count` photos, in which the calibration photos repeat if they are too few."""
    folder = scratch / f"{count}-photos"
    folder.mkdir()
    for i, photo in enumerate(islice(cycle(workload.files("calibration", count)), count)):
        (folder / f"{i:05}{photo.suffix}").symlink_to(photo.resolve())
    return folder


def measure(workload: Workload, rounds: int, scratch: Path) -> list[Row]:
    """The rivals' preparation of the model is not counted."""
    PREPROCESSED.cached(workload)
    SAVED_MODEL.cached(workload)
    model, count = workload.model, len(workload.files("calibration", workload.calibration_samples))
    preprocess, out = MODELS[workload.name].preprocess, scratch / "out.onnx"
    photos = linked_photos(workload, count, scratch)
    more = linked_photos(workload, MORE_SAMPLES * count, scratch)

    def octavo(verb: str, data: Path, *options: object) -> list[object]:
        samples = ["--data", data, "--samples", MORE_SAMPLES * count if data == more else count]
        return [*OCTAVO_COMMAND, verb, model, *samples, "--preprocess", preprocess, *options]

    entropy = RivalFile(quantize_for_onnxruntime, method="Entropy")
    commands: dict[str, Sequence[object]] = {
        FULL: octavo("quantize", photos, "-o", out),
        TFLITE: TFLITE_INT8.command(workload, scratch / "out.tflite"),
        ENTROPY: octavo("quantize", photos, "-o", out, "--method", "entropy", "--effort", "fast"),
        ONNX_RUNTIME: entropy.command(workload, out),
        FULL_WITH_MORE: octavo("quantize", more, "-o", out),
        CALIBRATE: octavo("calibrate", photos, "-o", scratch / "out.stats"),
        IN_PYTHON: [sys.executable, "-c", PYTHON_JOB, model, photos, preprocess, out],
    }
    progress(f"timing the quantizers on {workload.name}")
    return compare_commands(commands, rounds)


def judge(rows: list[Row]) -> list[Row]:
    seconds = {row["tool"]: row["seconds"] for row in rows}
    peak = {row["tool"]: row["peak_mb"] for row in rows}

    def at_most(subject: str, found: float, limit: float) -> Row:
        return verdict(f"{subject}: at most {limit:g}", f"{found:.2f}", found <= limit)

    full, entropy = "--effort full", "--method entropy"
    return [
        at_most(f"{full}, time over TFLite's", seconds[FULL] / seconds[TFLITE], 1),
        at_most(f"{full}, peak memory in MB", peak[FULL], MAX_FULL_MEGABYTES),
        at_most(
            f"{full}, growth of memory with {MORE_SAMPLES} times the samples",
            peak[FULL_WITH_MORE] / peak[FULL],
            MAX_MEMORY_GROWTH,
        ),
        at_most(
            f"{entropy}, time over ONNX Runtime's",
            seconds[ENTROPY] / seconds[ONNX_RUNTIME],
            1 / MIN_ENTROPY_SPEED_UP,
        ),
        at_most(
            f"{entropy}, memory over ONNX Runtime's",
            peak[ENTROPY] / peak[ONNX_RUNTIME],
            MAX_ENTROPY_MEMORY_RATIO,
        ),
    ]
