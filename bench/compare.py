"""Holds Octavo's speed against ONNX Runtime, OpenVINO, LiteRT and ncnn, in Markdown tables."""

import argparse
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import lineups
import overheads
from catalog import CALIBRATION_SAMPLES
from engines import OCTAVO
from lineups import Scope
from options import add_folder_options, positive
from processes import exit_with
from races import RIVALS, Race
from report import COST_COLUMNS, machine
from speed_targets import judge_call, judge_int8, judge_loading, judge_quantizing, none_behind
from timed_parts import TIME, Part, prepare_parts, race_columns, run_parts

LOADED = {"rival": "ONNX Runtime", "float": "Float", "default": "INT8", "native": "Native"}
LOAD_COLUMNS = {"model": ("Model", "")} | {
    f"{prefix}_{unit.lower()}": (f"{heading}, {unit}", ".0f")
    for unit in ("ms", "MB")
    for prefix, heading in LOADED.items()
}
PROFILE_COLUMNS = {
    "model": ("Model", ""),
    "target": ("Target", ""),
    "ms": ("ms", TIME),
    "ms_at_peak": ("At peak, ms", TIME),
    "of_peak": ("Of peak", ".0%"),
    "kernels": ("Kernels: share of the time, at a share of the peak", ""),
}
WITHOUT_AVX2_RIVAL = ("foreign", "load", "call", "quantize")


def parts_for(scope: Scope, seconds: float, avx2: bool) -> dict[str, Part]:
    def racing(title: str, races: Iterator[Race]) -> Part:
        judge = partial(none_behind, subject=title)
        columns = race_columns(RIVALS, default="Octavo")
        return Part.of_races(title, columns, races, judge, seconds, avx2)

    int8 = racing("INT8", lineups.headline(scope, "int8"))
    return {
        "int8": replace(
            int8, columns=race_columns(RIVALS, default="Default", native="Native"), judge=judge_int8
        ),
        "profile": Part("Against the limit", PROFILE_COLUMNS, overheads.profiles(scope, seconds)),
        "fp32": racing("FP32", lineups.headline(scope, "fp32")),
        "foreign": racing("Other tools' INT8 files", lineups.foreign(scope)),
        "small": racing("Small models", lineups.small(scope)),
        "untuned": racing("Other shapes and architectures", lineups.untuned(scope)),
        "load": Part("Load to first result", LOAD_COLUMNS, overheads.loading(scope), judge_loading),
        "call": Part(
            "A Python call",
            {"engine": ("Engine", ""), "us": ("µs", ".1f")},
            overheads.python_call(scope, seconds),
            judge_call,
        ),
        "quantize": Part(
            f"Quantizing {overheads.QUANTIZED_MODEL} with {CALIBRATION_SAMPLES} photos",
            {"tool": ("Whole process", ""), **COST_COLUMNS},
            overheads.quantizing(scope),
            judge_quantizing,
        ),
    }


PARTS = ["int8", "profile", "fp32", "foreign", "small", "untuned", "load", "call", "quantize"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_options(parser)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    add("--models", nargs="+", default=["*"], metavar="GLOB", help="default: all")
    add("--threads", nargs="+", type=int, choices=[1, 2], default=[1, 2], help="default: both")
    add("--batches", nargs="+", type=int, choices=[1, 16], default=[1, 16], help="default: both")
    add("--seconds", type=float, default=0.8, help="for each engine in each row (0.8)")
    add("--samples", type=positive, default=32, help="for the SQNR (32)")
    add("--no-native", action="store_true", help="leave out --target native")
    add("--quantized", type=Path, metavar="FOLDER", help="has NAME.onnx and NAME.native.onnx")
    add("--prepare", action="store_true", help="only make the files that the parts need")
    add("--avx2", action="store_true", help="hold engines to AVX2; leave out those that cannot be")
    add("--json", action="store_true", help="print one JSON object, and the tables to stderr")
    args = parser.parse_args()
    if not 0 < args.seconds < 1000:
        parser.error(f"--seconds must be above 0 and below 1000; found {args.seconds}")
    if args.quantized and not args.quantized.is_dir():
        parser.error(f"--quantized: {args.quantized} is not a folder")
    return args


def main() -> int:
    args = parse_arguments()
    choice = args.models, args.threads, args.batches, args.samples
    scope = Scope(args.data, args.cache, *choice, not args.no_native, args.quantized)
    every_part = parts_for(scope, args.seconds, args.avx2)
    names = [name for name in args.parts if not (args.avx2 and name in WITHOUT_AVX2_RIVAL)]
    parts = {name: every_part[name] for name in names}
    if args.prepare:
        prepare_parts(parts)
        return 0

    facts = machine([OCTAVO, *RIVALS])
    if args.avx2:
        facts["CPU"] += " held to AVX2"
        os.environ.update(OCTAVO.avx2_environment or {})
    return run_parts(parts, facts, args.json)


if __name__ == "__main__":
    exit_with(main)
