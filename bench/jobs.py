"""Every job, as a command and as a Python call, beside the usual tool for it."""

import argparse
import json
import shutil
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from caching import written_whole
from catalog import (
    BENCH,
    JOB_MODELS,
    KERAS_JOB_MODELS,
    Workload,
    build_missing,
    export_missing,
    keras_files,
)
from job_calls import JOBS, KERAS_JOBS, ONNX_JOBS
from options import add_folder_options, positive
from processes import OCTAVO_COMMAND, exit_with, progress, run
from report import Row, table
from samples import imagenet_labels

SAMPLES = 64
Sources = tuple[dict[str, Path], Path]  # the model for each job that applies, and the data
COLUMNS = {
    "job": ("Job", ""),
    "model": ("Model", ""),
    "rival": ("Rival", ""),
    "command_s": ("Command, s", ".2f"),
    "script_s": ("Rival's script, s", ".2f"),
    "command_speedup": ("Speed-up", ".1f"),
    "octavo_s": ("Python call, s", ".3f"),
    "rival_s": ("Rival's call, s", ".3f"),
    "call_speedup": ("Speed-up", ".1f"),
}


def timed(command: Sequence[object], out: Path) -> tuple[float, str]:
    if out.is_dir():
        shutil.rmtree(out)
    start = time.perf_counter()
    printed = run(command)
    return time.perf_counter() - start, printed


def one_round(script: Sequence[object], words: list[str], out: Path) -> dict[str, float]:
    seconds = {"octavo_s": float(timed([*script, "octavo"], out)[1].split()[-1])}
    whole, printed = timed([*script, "rival"], out)
    seconds["rival_s"] = float(printed.split()[-1])
    if words:
        seconds |= {"command_s": timed([*OCTAVO_COMMAND, *words], out)[0], "script_s": whole}
    return seconds


def onnx_sources(model: str, args: argparse.Namespace, folder: Path) -> Sources:
    export_missing(args.cache, [model])
    workload, data = Workload(model, args.data, args.cache), folder / "data.npz"
    images = np.concatenate([feeds["image"] for feeds in workload.calls("evaluation", SAMPLES)])
    np.savez(data, image=images, labels=imagenet_labels(args.data, "evaluation", SAMPLES))
    return dict.fromkeys(ONNX_JOBS, workload.model), data


def keras_sources(model: str, args: argparse.Namespace, folder: Path) -> Sources:
    build_missing(args.data, args.cache, [model])
    files, data = keras_files(args.cache, model), folder / "data.npy"
    if not files.tflite.exists():
        with written_whole(files.tflite) as partial:
            run([sys.executable, BENCH / "converters.py", "tensorflow", files.saved_model, partial])
    np.save(data, np.load(files.calibration)[:SAMPLES])
    return {name: getattr(files, job.source) for name, job in KERAS_JOBS.items()}, data


def rows(model: str, args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    sources, data = (onnx_sources if model in JOB_MODELS else keras_sources)(model, args, folder)
    for name in (name for name in args.jobs if name in sources):
        progress(f"{name}: {model}")
        job = JOBS[name]
        files = {"model": sources[name], "data": data, "out": folder / f"out{job.suffix}"}
        script = [sys.executable, BENCH / "job_calls.py", name, *files.values()]
        words = [word.format(**files) for word in (job.command or "").split()]
        times = [one_round(script, words, files["out"]) for _ in range(args.rounds)]
        row: Row = {key: statistics.median(each[key] for each in times) for key in times[0]}
        row |= {"job": name, "model": model, "rival": job.rival_name}
        row["call_speedup"] = row["rival_s"] / row["octavo_s"]
        if words:
            row["command_speedup"] = row["script_s"] / row["command_s"]
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_options(parser)
    models = [*JOB_MODELS, *KERAS_JOB_MODELS]
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    found: list[Row] = []
    for name in args.models:
        with TemporaryDirectory() as scratch:
            found += rows(name, args, Path(scratch))
    found.sort(key=lambda row: args.jobs.index(row["job"]))
    print(json.dumps({"jobs": found}) if args.json else table(found, COLUMNS))


if __name__ == "__main__":
    exit_with(main)
