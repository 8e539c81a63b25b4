"""Compares the ways from a SavedModel to an INT8 .tflite, and prints Markdown tables."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import octavo
from catalog import (
    BENCH,
    CALIBRATION_SAMPLES,
    TIMED_KERAS_MODELS,
    Workload,
    build_missing,
    export_missing,
    keras_files,
)
from engines import LITERT, OCTAVO, Contender, open_litert_with_real_ports
from lite import cut_before_softmax, undelegated_operators
from options import add_folder_options, positive
from processes import OCTAVO_COMMAND, CommandError, compare_commands, exit_with, progress, run
from report import (
    COST_COLUMNS,
    TARGET_COLUMNS,
    Outputs,
    Row,
    closeness,
    exit_status,
    machine,
    sentence,
    table,
    verdict,
)
from rival_files import SAVED_MODEL, TFLITE_FLOAT, TFLITE_INT8
from samples import IMAGENET_RECIPES, Array, channels_last, imagenet_labels, imagenet_photos
from timing import TURN_SECONDS, measure

# The targets, against TensorFlow's converter.
MIN_SPEED_UP = 5
MAX_MEMORY_RATIO = 0.5
MAX_LATENCY_RATIO = 1.02  # Two copies of one file can differ by this much.

PRETRAINED_MODELS = ["resnet50", "mobilenet_v2"]

COMMAND = "octavo quantize --effort fast"
DROP_IN = "octavo.lite"
OFFICIAL = "tf.lite.TFLiteConverter"
QUANTIZER = "litert-quantizer, from a float .tflite"
BOTH_STEPS = "litert-quantizer, with the conversion to that"
FLOAT = "float"

ACCURACY_COLUMNS = {"sqnr_db": ("SQNR, dB", ".1f"), "agreement": ("Top-1 agreement", ".1%")}
COLUMNS = {
    "conversion": {
        "model": ("Random weights", ""),
        "tool": (f"To INT8 with {CALIBRATION_SAMPLES} samples, whole process", ""),
        **COST_COLUMNS,
        **ACCURACY_COLUMNS,
    },
    "latency": {
        "model": ("Random weights", ""),
        "tool": ("File from", ""),
        "undelegated": ("Operators that XNNPACK leaves", ""),
        "litert_ms": ("LiteRT, ms", ".2f"),
        "octavo_ms": ("Octavo's engine, ms", ".2f"),
    },
    "accuracy": {
        "model": ("Pretrained weights", ""),
        "tool": ("File from", ""),
        **ACCURACY_COLUMNS,
        "top1": ("Top-1", ".1%"),
    },
    "targets": TARGET_COLUMNS,
}


@dataclass(frozen=True)
class Job:
    """A model to convert, and a folder for the results."""

    saved_model: Path
    samples: Path
    folder: Path
    quantizer_python: Path

    def result(self, tool: str) -> Path:
        return self.folder / f"{tool}.tflite"

    def command(self, tool: str) -> Sequence[object]:
        script, source, out = BENCH / "converters.py", self.saved_model, self.result(tool)
        # Random weights can fall below the floor, and every tool must make every layer INT8.
        options = ["--data", self.samples, "--effort", "fast", "--min-sqnr", 0]
        quantizer = [self.quantizer_python, script, "litert-quantizer", self.result(FLOAT)]
        commands: dict[str, Sequence[object]] = {
            COMMAND: [*OCTAVO_COMMAND, "quantize", source, "-o", out, *options],
            DROP_IN: [sys.executable, script, "octavo", source, out, self.samples],
            OFFICIAL: [sys.executable, script, "tensorflow", source, out, self.samples],
            FLOAT: [sys.executable, script, "tensorflow", source, out],
            QUANTIZER: [*quantizer, out, self.samples],
        }
        return commands[tool]


def outputs_in_litert(model: Path, images: list[Array]) -> Outputs:
    """Logits, where the file would give probabilities."""
    logits = cut_before_softmax(model, model.with_suffix(".logits.tflite"))
    infer = open_litert_with_real_ports(logits or model, 0, {})
    return [infer({"image": channels_last(image)}) for image in images]


def compare_converters(name: str, job: Job, images: list[Array], rounds: int) -> list[Row]:
    tools = [COMMAND, DROP_IN, OFFICIAL, FLOAT, QUANTIZER]
    progress(f"timing the converters on {name}")
    costs = compare_commands({tool: job.command(tool) for tool in tools}, rounds)
    rows = {row["tool"]: {"model": name} | row for row in costs}
    first_step = rows.pop(FLOAT)
    expected = outputs_in_litert(job.result(FLOAT), images)
    for tool, row in rows.items():
        row |= closeness(outputs_in_litert(job.result(tool), images), expected)
    both_steps = rows[QUANTIZER] | {
        "tool": BOTH_STEPS,
        "seconds": first_step["seconds"] + rows[QUANTIZER]["seconds"],
        "peak_mb": max(first_step["peak_mb"], rows[QUANTIZER]["peak_mb"]),
    }
    return [*rows.values(), both_steps]


def compare_files(name: str, job: Job, image: Array, turns: int) -> list[Row]:
    progress(f"timing the files of {name}")
    tools = [COMMAND, OFFICIAL]
    engines = [LITERT, OCTAVO]
    contenders = [
        Contender(engine, job.result(tool), channels_last=True)
        for tool in tools
        for engine in engines
    ]
    feeds = {octavo.load(job.result(OFFICIAL)).inputs[0].name: image}
    results = measure(contenders, [feeds], 1, turns * TURN_SECONDS)
    if problems := [result.problem for result in results if result.problem]:
        raise CommandError(f"{name}: {problems[0]}")
    times = [result.median_ms for result in results]
    return [
        {
            "model": name,
            "tool": tool,
            "undelegated": len(undelegated_operators(job.result(tool))),
            "litert_ms": litert_ms,
            "octavo_ms": octavo_ms,
        }
        for tool, litert_ms, octavo_ms in zip(tools, times[::2], times[1::2], strict=True)
    ]


def compare_accuracy(workload: Workload, args: argparse.Namespace, folder: Path) -> list[Row]:
    """Of the timed tools, on a network that has learnt something."""
    progress(f"measuring the converters' accuracy on {workload.name}")

    def images(split: str, count: int) -> list[Array]:
        return [feeds["image"] for feeds in workload.calls(split, count)]

    job = Job(SAVED_MODEL.cached(workload), folder / "samples.npy", folder, args.quantizer_python)
    np.save(job.samples, channels_last(np.concatenate(images("calibration", CALIBRATION_SAMPLES))))
    job.result(FLOAT).symlink_to(TFLITE_FLOAT.cached(workload).resolve())
    job.result(OFFICIAL).symlink_to(TFLITE_INT8.cached(workload).resolve())
    run(job.command(COMMAND))
    run(job.command(QUANTIZER))
    evaluation = images("evaluation", args.samples)
    labels = imagenet_labels(workload.data, "evaluation", args.samples)
    outputs = {
        tool: outputs_in_litert(job.result(tool), evaluation)
        for tool in (FLOAT, COMMAND, OFFICIAL, QUANTIZER)
    }
    rows = [
        {"model": workload.name, "tool": tool} | closeness(found, outputs[FLOAT], labels)
        for tool, found in outputs.items()
    ]
    return [rows[0] | dict.fromkeys(ACCURACY_COLUMNS), *rows[1:]]


def judge(conversion: list[Row], latency: list[Row]) -> list[Row]:
    verdicts = []
    official = {row["model"]: row for row in conversion if row["tool"] == OFFICIAL}
    for row in conversion:
        if row["tool"] in (COMMAND, DROP_IN):
            subject = f"{row['model']}, {row['tool']}"
            speed_up = official[row["model"]]["seconds"] / row["seconds"]
            memory = row["peak_mb"] / official[row["model"]]["peak_mb"]
            fast, frugal = speed_up >= MIN_SPEED_UP, memory <= MAX_MEMORY_RATIO
            verdicts += [
                verdict(f"{subject}: {MIN_SPEED_UP} times as fast", f"{speed_up:.1f}", fast),
                verdict(f"{subject}: {MAX_MEMORY_RATIO} of the memory", f"{memory:.2f}", frugal),
            ]
    for ours, theirs in zip(latency[::2], latency[1::2], strict=True):
        left, allowed = ours["undelegated"], theirs["undelegated"]
        ratio = ours["litert_ms"] / theirs["litert_ms"]
        model = ours["model"]
        verdicts += [
            verdict(f"{model}: XNNPACK leaves no more", f"{left} to {allowed}", left <= allowed),
            verdict(f"{model}: no slower in LiteRT", f"{ratio:.2f}", ratio <= MAX_LATENCY_RATIO),
        ]
    return verdicts


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_options(parser)
    parser.add_argument(
        "--quantizer-python", type=Path, required=True, help="a Python that has litert-quantizer"
    )
    parts = ["speed", "accuracy"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="default: both")
    timed = list(TIMED_KERAS_MODELS)
    parser.add_argument("--models", nargs="+", choices=timed, default=timed, help="to time")
    parser.add_argument("--rounds", type=positive, default=2, help="runs of each converter (2)")
    parser.add_argument("--turns", type=positive, default=12, help="for each engine and file (12)")
    parser.add_argument("--samples", type=positive, default=200, help="photos for accuracy (200)")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    rows: dict[str, list[Row]] = {name: [] for name in COLUMNS}
    if "speed" in args.parts:
        build_missing(args.data, args.cache, args.models)
        photos = imagenet_photos(args.data, "evaluation", args.samples)
        for name in args.models:
            files = keras_files(args.cache, name)
            images = list(map(IMAGENET_RECIPES[TIMED_KERAS_MODELS[name]], photos))
            with TemporaryDirectory() as scratch:
                job = Job(
                    files.saved_model, files.calibration, Path(scratch), args.quantizer_python
                )
                rows["conversion"] += compare_converters(name, job, images, args.rounds)
                rows["latency"] += compare_files(name, job, images[0], args.turns)
    if "accuracy" in args.parts:
        export_missing(args.cache, PRETRAINED_MODELS)
        for name in PRETRAINED_MODELS:
            with TemporaryDirectory() as scratch:
                workload = Workload(name, args.data, args.cache)
                rows["accuracy"] += compare_accuracy(workload, args, Path(scratch))
    rows["targets"] = judge(rows["conversion"], rows["latency"])

    facts = machine([OCTAVO, LITERT], TensorFlow="tensorflow-cpu")
    if args.json:
        print(json.dumps({"machine": facts, **rows}, indent=2))
        return exit_status(rows["targets"])
    note = "Logits are compared with float, in LiteRT. Random weights show nothing of accuracy."
    tables = [table(rows[name], columns) for name, columns in COLUMNS.items() if rows[name]]
    print(f"{sentence(facts)} {note}", *tables, sep="\n\n")
    return exit_status(rows["targets"])


if __name__ == "__main__":
    exit_with(main)
