"""Compares Octavo's INT8 accuracy, and what it costs, with ONNX Runtime, TFLite and NNCF.

The exit status is 1 if a target is missed.
"""

import argparse
import json
import statistics
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import costs
import fidelity
from catalog import MODELS, PUBLISHED_MODELS, Workload
from engines import LITERT, OCTAVO, ONNX_RUNTIME, OPENVINO
from fidelity import TOOLS
from options import add_folder_options, add_samples_option, positive
from processes import exit_with
from published import prepared
from report import COST_COLUMNS, TARGET_COLUMNS, Row, exit_status, machine, sentence, table, verdict

# The targets, for the SQNR of Octavo's .onnx less that of the best rival.
MIN_MEDIAN_MARGIN_DB = 3
MIN_MARGIN_DB = -0.5

COLUMNS = {
    "accuracy": {
        "model": ("Model", ""),
        "samples": ("Held-out samples", ""),
        "title": ("Quantizer", ""),
        "settings": ("Its best settings", ""),
        "sqnr_db": ("SQNR, dB", ".1f"),
        "agreement": ("Agreement", ".1%"),
        "top1": ("Top-1", ".1%"),
        "matched_boxes": ("Boxes that match", ""),
        "extra_boxes": ("Other boxes", ""),
    },
    "margins": {
        "model": ("SQNR, dB", ""),
        **{name: (tool.title, ".1f") for name, tool in TOOLS.items()},
        "margin_db": ("Octavo less the best rival", "+.1f"),
    },
    "cost": {"tool": (f"Quantizing {costs.MODEL}, whole process", ""), **COST_COLUMNS},
    "targets": TARGET_COLUMNS,
}


def margins(accuracy: list[Row]) -> list[Row]:
    """A row for each model. It has a margin only if Octavo and every rival were chosen."""
    rivals = [name for name, tool in TOOLS.items() if tool.rival]
    summary = []
    for model, rows in groupby(accuracy, lambda row: row["model"]):
        found = {row["tool"]: row["sqnr_db"] for row in rows if row["tool"] in TOOLS}
        if found.keys() >= {"octavo", *rivals}:
            found["margin_db"] = found["octavo"] - max(found[name] for name in rivals)
        summary.append({"model": model} | found)
    return summary


def judge(summary: list[Row]) -> list[Row]:
    found = {row["model"]: row["margin_db"] for row in summary if "margin_db" in row}
    if not found:
        return []
    median, worst = statistics.median(found.values()), min(found, key=found.__getitem__)
    return [
        verdict(
            f"Median margin on {len(found)} models: at least {MIN_MEDIAN_MARGIN_DB:+} dB",
            f"{median:+.2f}",
            median >= MIN_MEDIAN_MARGIN_DB,
        ),
        verdict(
            f"Least margin: at least {MIN_MARGIN_DB:+} dB",
            f"{found[worst]:+.2f} ({worst})",
            found[worst] >= MIN_MARGIN_DB,
        ),
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_options(parser)
    add_samples_option(parser)
    choices = {
        "--parts": ["accuracy", "cost"],
        "--models": [*MODELS, *PUBLISHED_MODELS],
        "--tools": list(TOOLS),
    }
    for option, names in choices.items():
        parser.add_argument(option, nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument("--evaluation-samples", type=positive, default=375, help="at most (375)")
    parser.add_argument("--rounds", type=positive, default=1, help="runs of each timed job (1)")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    rows: dict[str, list[Row]] = {name: [] for name in COLUMNS}
    if "accuracy" in args.parts:
        for name in dict.fromkeys(args.models):
            workload = prepared(Workload(name, args.data, args.cache, args.samples))
            rows["accuracy"] += fidelity.compare(workload, args.tools, args.evaluation_samples)
        rows["margins"] = margins(rows["accuracy"])
        rows["targets"] += judge(rows["margins"])
    if "cost" in args.parts:
        workload = prepared(Workload(costs.MODEL, args.data, args.cache, args.samples))
        with TemporaryDirectory() as scratch:
            rows["cost"] = costs.measure(workload, args.rounds, Path(scratch))
        rows["targets"] += costs.judge(rows["cost"])

    engines = [OCTAVO, ONNX_RUNTIME, OPENVINO, LITERT]
    facts = machine(engines, NNCF="nncf", TensorFlow="tensorflow-cpu")
    if args.json:
        print(json.dumps({"machine": facts, "calibration_samples": args.samples, **rows}, indent=2))
    else:
        tables = [
            table(rows[name], columns, "-") for name, columns in COLUMNS.items() if rows[name]
        ]
        print(f"{sentence(facts)} {args.samples} calibration samples.", *tables, sep="\n\n")
    return exit_status(rows["targets"])


if __name__ == "__main__":
    exit_with(main)
