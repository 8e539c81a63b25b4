"""Checks Octavo on real models: those in FOLDER/models, pretrained ones, and the Keras families.

Each must match its own framework, convert to files that other engines run as Octavo does, and leave
no step to a reference kernel. The TensorRT caches in FOLDER/caches must read. The exit status is 1
if one fails.
"""

import argparse
import json
import multiprocessing
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from catalog import (
    DETR_MODELS,
    KERAS_MODELS,
    MODELS,
    build_missing,
    export_missing,
    keras_files,
    model_path,
)
from checks import (
    caches,
    detr_models,
    official_files,
    onnx_models,
    tensorflow_models,
    voice_detectors,
)
from checks.findings import Findings
from engines import LITERT, OCTAVO, ONNX_RUNTIME, OPENVINO
from options import add_folder_options, positive
from processes import exit_with, progress
from report import Row, machine, sentence, table


@dataclass(frozen=True)
class Group:
    """The models of one table."""

    models: Mapping[str, Path]
    examine: Callable[[str, Path, argparse.Namespace, Findings], None]
    columns: Mapping[str, tuple[str, str]]


def find_groups(data: Path, cache: Path) -> list[Group]:
    folder = data / "models"
    onnx_files = {
        str(path.relative_to(folder).with_suffix("")).removesuffix("/model"): path
        for path in sorted(folder.rglob("*.onnx"))
    }
    voices = {name: onnx_files.pop(name) for name in voice_detectors.NAMES if name in onnx_files}
    detectors = {name: model_path(cache, name) for name in DETR_MODELS}
    pretrained = {name: model_path(cache, name) for name in MODELS}
    others = {str(x.relative_to(folder)): x for x in tensorflow_models.find_models(folder)}
    families = {
        str(path.relative_to(cache)): path
        for files in map(partial(keras_files, cache), KERAS_MODELS)
        for path in (files.saved_model, files.archive)
    }
    official = {
        f"official/{name}": folder / name / file
        for name, file in official_files.OFFICIAL_FILES.items()
        if (folder / name / file).exists()
    }
    cache_files = {f"caches/{path.name}": path for path in sorted(data.glob("caches/*"))}
    columns = tensorflow_models.COLUMNS
    family_columns = columns | {"model": ("Keras family, random weights", "")}
    return [
        Group(onnx_files | pretrained, onnx_models.examine, onnx_models.COLUMNS),
        Group(voices, voice_detectors.examine, voice_detectors.COLUMNS),
        Group(detectors, detr_models.examine, detr_models.COLUMNS),
        Group(others, tensorflow_models.examine_file, columns),
        Group(families, tensorflow_models.examine_family, family_columns),
        Group(official, official_files.examine, official_files.COLUMNS),
        Group(cache_files, caches.examine, caches.COLUMNS),
    ]


def check(name: str, group: Group, args: argparse.Namespace) -> Row:
    findings = Findings()
    with findings.attempting("stopped"):
        group.examine(name, group.models[name], args, findings)
    problems = findings.problems
    return findings.figures | {"passed": not problems, "result": "; ".join(problems) or "ok"}


def check_in_new_process(name: str, group: Group, args: argparse.Namespace) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            row = pool.submit(check, name, group, args).result()
        except BrokenProcessPool:
            row = {"passed": False, "result": "an engine crashed"}
    progress(f"{name}: {row['result']}")
    return {"model": name} | row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_options(parser)
    parser.add_argument(
        "--models", nargs="+", default=["*"], metavar="GLOB", help="such as 'keras/*'; default: all"
    )
    parser.add_argument("--samples", type=positive, default=48, help="to quantize with (48)")
    parser.add_argument("--evaluation-samples", type=positive, default=8, help="to compare on (8)")
    cpus = len(os.sched_getaffinity(0))
    parser.add_argument("--jobs", type=positive, default=cpus, help="models at once (the CPUs)")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")
    args = parser.parse_args()

    if not (args.data / "models").is_dir():
        parser.error(f"expected models under {args.data / 'models'}, found no such folder")
    groups = find_groups(args.data, args.cache)
    known = {name: group for group in groups for name in group.models}
    for pattern in args.models:
        if not any(fnmatchcase(name, pattern) for name in known):
            parser.error(f"there is no model '{pattern}'; choose from {', '.join(known)}")
    names = [name for name in known if any(fnmatchcase(name, x) for x in args.models)]
    export_missing(args.cache, [name for name in names if name in MODELS or name in DETR_MODELS])
    families = [x for x in KERAS_MODELS if any(name.startswith(f"keras/{x}/") for name in names)]
    build_missing(args.data, args.cache, families)

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with ThreadPoolExecutor(args.jobs) as pool:
        rows = list(pool.map(lambda name: check_in_new_process(name, known[name], args), names))
    engines = [OCTAVO, ONNX_RUNTIME, OPENVINO, LITERT]
    facts = machine(engines, TensorFlow="tensorflow-cpu", Keras="keras")
    if args.json:
        print(json.dumps({"machine": facts, "models": rows}, indent=2))
    else:
        print(f"{sentence(facts)} Figures are SQNR in dB, unless they are percentages.")
        for group in groups:
            if chosen := [row for row in rows if row["model"] in group.models]:
                print(f"\n{table(chosen, group.columns)}")
    return 0 if all(row["passed"] for row in rows) else 1


if __name__ == "__main__":
    exit_with(main)
