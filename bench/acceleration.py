"""Holds accelerated SavedModels, and a detector's loop on the engine, against plain TensorFlow."""

import argparse
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from caching import written_whole
from catalog import BENCH, Workload, export_missing
from engines import OCTAVO, ONNX_RUNTIME, Contender, Engine, Shapes
from lineups import batches_of
from octavo_files import build_key
from options import add_folder_options, positive
from processes import exit_with, progress, run, run_octavo
from races import Race
from report import EXACT_DB, Row, machine
from rival_files import SAVED_MODEL_FOR_ANY_BATCH
from samples import Array, Feeds, Run, for_tensorflow, save_calls
from speed_targets import for_all, wrong_outputs
from timed_parts import Part, prepare_parts, race_columns, run_parts

MODELS = ["resnet50", "efficientnet_b0"]
LOOP_FORMS = ["tf1", "tf2"]
INT8_SPEEDUP = 2
LOOP_SPEEDUP = 4


def open_tensorflow(path: Path, threads: int, _shapes: Shapes, setting: str = "oneDNN") -> Run:
    """Outputs are in the order of their names, as Octavo has them."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(setting != "Eigen"))
    import tensorflow as tf

    import octavo.tensorflow  # noqa: F401

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)
    model = tf.saved_model.load(str(path))
    signature = model.signatures["serving_default"]
    function = tf.function(signature, jit_compile=True) if setting == "XLA" else signature

    def call(feeds: Feeds, _owner: object = model) -> list[Array]:
        outputs = function(**{name: tf.constant(x) for name, x in feeds.items()})
        return [outputs[name].numpy() for name in sorted(outputs)]

    return call


def in_tensorflow(model: Path, setting: str = "oneDNN", channels_last: bool = False) -> Contender:
    engine = Engine("TensorFlow", "tensorflow-cpu", partial(open_tensorflow, setting=setting))
    return Contender(engine, model, setting, channels_last)


def accelerated(workload: Workload, precision: str) -> Path:
    """With the default settings, kept for as long as the build stays the same."""
    source = SAVED_MODEL_FOR_ANY_BATCH.cached(workload)
    path = workload.cache / "octavo" / build_key() / source.stem / f"{precision}.saved_model"
    if not path.exists():
        progress(f"accelerating {workload.name} in {precision}")
        with TemporaryDirectory() as scratch, written_whole(path) as out:
            calls = map(for_tensorflow, workload.calibration_calls())
            data = ["--data", save_calls(calls, Path(scratch))] if precision == "int8" else []
            run_octavo("accelerate", source, "-o", out, *data)
    return path


def network_races(args: argparse.Namespace) -> Iterator[Race]:
    export_missing(args.cache, args.models)
    for name in args.models:
        workload = Workload(name, args.data, args.cache)
        plain = SAVED_MODEL_FOR_ANY_BATCH.cached(workload)
        rivals = [in_tensorflow(plain, each, True) for each in ("oneDNN", "Eigen", "XLA")]
        ours = {
            precision: in_tensorflow(accelerated(workload, precision), channels_last=True)
            for precision in ("int8", "fp32")
        }
        reference = Contender(ONNX_RUNTIME, workload.model)
        for batch in args.batches:
            calls = batches_of(workload, batch, args.samples)
            for threads in args.threads:
                yield Race(name, f"batch {batch}", threads, calls, reference, ours, rivals)


def loop_races(args: argparse.Namespace) -> Iterator[Race]:
    with TemporaryDirectory() as scratch:
        run([sys.executable, BENCH / "per_class_nms.py", scratch, *args.boxes])
        for form in LOOP_FORMS:
            model = Path(scratch, form)
            plain = in_tensorflow(model)
            rivals = [plain, in_tensorflow(model, "Eigen")]
            ours = {"engine": Contender(OCTAVO, model)}
            for boxes in args.boxes:
                calls = [
                    dict(np.load(file)) for file in sorted(Path(scratch, str(boxes)).iterdir())
                ]
                name, case = form.upper(), f"{boxes} boxes"
                for threads in args.threads:
                    yield Race(name, case, threads, calls, plain, ours, rivals, every_call=True)


def judge_speedup(rows: list[Row], subject: str, prefix: str, least: float) -> Iterator[Row]:
    def fault(row: Row) -> str | None:
        speedup = row.get(f"{prefix}_speedup")
        if speedup is None:
            return "not measured"
        return f"{speedup:.2f}x" if speedup < least else wrong_outputs(row, prefix)

    yield for_all(f"{subject}: {least}x TensorFlow in each row", rows, fault)


def judge_loop(rows: list[Row]) -> Iterator[Row]:
    yield from judge_speedup(rows, "Loop", "engine", LOOP_SPEEDUP)
    yield for_all(
        "Loop: exactly TensorFlow's result",
        rows,
        lambda row: None if row.get("engine_db") == EXACT_DB else "differs",
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_options(parser)
    add = parser.add_argument
    parts = ["networks", "loop"]
    add("--parts", nargs="+", choices=parts, default=parts, help="default: both")
    add("--models", nargs="+", choices=MODELS, default=MODELS, help="default: both")
    add("--threads", nargs="+", type=positive, default=[1, 2], help="default: 1 2")
    add("--batches", nargs="+", type=positive, default=[1, 16], help="default: 1 16")
    add("--boxes", nargs="+", type=positive, default=[1000, 10000], help="default: 1000 10000")
    add("--seconds", type=float, default=0.8, help="for each engine in each row (0.8)")
    add("--samples", type=positive, default=16, help="for the SQNR (16)")
    add("--prepare", action="store_true", help="only make the files that the parts need")
    add("--json", action="store_true", help="print one JSON object, and the tables to stderr")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    every_part = {
        "networks": Part.of_races(
            "Accelerated networks, called from TensorFlow",
            race_columns([], int8="INT8", fp32="FP32"),
            network_races(args),
            partial(judge_speedup, subject="INT8", prefix="int8", least=INT8_SPEEDUP),
            args.seconds,
        ),
        "loop": Part.of_races(
            "NMS in a loop over 80 classes",
            race_columns([], engine="Octavo"),
            loop_races(args),
            judge_loop,
            args.seconds,
        ),
    }
    parts = {name: every_part[name] for name in args.parts}
    if args.prepare:
        prepare_parts(parts)
        return 0
    return run_parts(parts, machine([OCTAVO], TensorFlow="tensorflow-cpu"), args.json)


if __name__ == "__main__":
    exit_with(main)
