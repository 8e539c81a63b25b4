"""How close each quantizer's best INT8 file comes to the float model, on held-out samples."""

import importlib.metadata
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from caching import digest, written_whole
from catalog import Workload
from detections import matching_boxes
from engines import LITERT, ONNX_RUNTIME, OPENVINO, Contender
from lite import signature_runner
from processes import CommandError, progress, run_octavo
from report import Outputs, Row, closeness, sqnr
from rival_files import (
    TFLITE_FLOAT,
    TFLITE_INT8,
    RivalFile,
    quantize_closely_for_onnxruntime,
    quantize_closely_for_openvino,
)
from samples import Feeds, for_tensorflow, save_calls

MIN_TRANSLATION_DB = 80
CHECKED_CALLS = 4
LARGE_MODELS = ["resnet50", "vit_b"]  # get fewer of the rivals' settings
LARGEST_MODEL = "vit_b"  # gets fewer still, and a third of the evaluation photos

# By what they are called in the table: ONNX Runtime's method, and the percentile that it keeps.
METHODS = {
    "min/max": ("MinMax", 100),
    "entropy": ("Entropy", 100),
    "percentile 99.999": ("Percentile", 99.999),
    "percentile 99.99": ("Percentile", 99.99),
}


@dataclass(frozen=True)
class Examination:
    """A model's evaluation calls, and the measures that all its INT8 files get."""

    workload: Workload
    count: int

    @cached_property
    def calls(self) -> list[Feeds]:
        return list(self.workload.calls("evaluation", self.count))

    def run(self, contender: Contender, channels_last: bool = False) -> Outputs:
        if contender.engine is LITERT:
            names = [port.name for port in onnx.load(self.workload.model).graph.output]
            infer = signature_runner(contender.model, names)
        else:
            infer = contender.engine.open(contender.model, 1, {})
        return [infer(for_tensorflow(feeds) if channels_last else feeds) for feeds in self.calls]

    def recall(self, contender: Contender) -> Outputs:
        """As `run`, for a rival's file or the float model. The result is kept in the cache."""
        workload = self.workload
        version = importlib.metadata.version(contender.engine.package)
        files = workload.files("evaluation", self.count)
        key = digest(workload.fingerprint, contender.model.name, version, *files)
        stored = workload.cache / "rivals" / workload.name / f"{key}.npz"
        if not stored.exists():
            outputs = self.run(contender, channels_last=contender.engine is LITERT)
            stored.parent.mkdir(parents=True, exist_ok=True)
            with written_whole(stored) as partial:
                np.savez(partial, *itertools.chain(*outputs))
        arrays = list(np.load(stored).values())
        each = len(arrays) // len(files)
        return [arrays[i : i + each] for i in range(0, len(arrays), each)]

    @cached_property
    def expected(self) -> Outputs:
        return self.recall(Contender(ONNX_RUNTIME, self.workload.model))

    def measure(self, found: Outputs) -> Row:
        row: Row = {"sqnr_db": sqnr(found, self.expected)}
        if self.workload.detector:
            return row | matching_boxes(found, self.expected)
        if self.workload.recipe:
            return closeness(found, self.expected, self.workload.labels(self.count))
        return row

    def score(self, contender: Contender) -> Row:
        row = {"settings": contender.settings} | self.measure(self.recall(contender))
        progress(f"{self.workload.name}, {contender.engine.name}: {row}")
        return row


def octavo_rows(exam: Examination, suffix: str) -> Iterator[Row]:
    workload = exam.workload
    progress(f"quantizing {workload.name} to {suffix} with Octavo")
    engine = LITERT if suffix == ".tflite" else ONNX_RUNTIME
    with TemporaryDirectory() as scratch:
        out = Path(scratch) / f"int8{suffix}"
        calls = workload.calibration_calls()
        data = save_calls(calls, Path(scratch) / "calls")
        options = ["--data", data, "--samples", workload.calibration_samples, "--min-sqnr", 0]
        report = run_octavo("quantize", workload.model, *options, "-o", out)
        if layers := report["float_layers"]:
            raise CommandError(f"{workload.name}: expected no layer in float, found {layers}")
        yield {"settings": "defaults"} | exam.measure(exam.run(Contender(engine, out)))


def onnxruntime_rows(exam: Examination) -> Iterator[Row]:
    """Each method, and then the best of them on the layers alone."""
    workload = exam.workload

    def score(name: str, layers_only: bool) -> Row:
        method, percentile = METHODS[name]
        file = RivalFile(
            quantize_closely_for_onnxruntime,
            method=method,
            percentile=percentile,
            layers_only=layers_only,
        )
        settings = f"{name}, {'layers only' if layers_only else 'all operators'}"
        return exam.score(Contender(ONNX_RUNTIME, file.cached(workload), settings))

    names = list(METHODS)[:-1] if workload.name in LARGE_MODELS else list(METHODS)
    rows = {name: score(name, layers_only=workload.transformer) for name in names}
    yield from rows.values()
    if not workload.transformer:
        yield score(max(rows, key=lambda name: rows[name]["sqnr_db"]), layers_only=True)


def tflite_rows(exam: Examination) -> Iterator[Row]:
    workload = exam.workload
    brief = Examination(workload, CHECKED_CALLS)
    found_db = sqnr(brief.recall(Contender(LITERT, TFLITE_FLOAT.cached(workload))), brief.expected)
    if found_db < MIN_TRANSLATION_DB:
        message = f"expected {MIN_TRANSLATION_DB} dB, found {found_db:.1f}"
        raise CommandError(f"{workload.name} rebuilt in TensorFlow, in float: {message}")
    yield exam.score(Contender(LITERT, TFLITE_INT8.cached(workload), "full integer"))


def nncf_rows(exam: Examination) -> Iterator[Row]:
    """Changes one setting at a time and keeps the change if it helps, as each run is slow."""
    workload = exam.workload
    changes: list[Row] = [{}, {"ranges": "MINMAX"}]
    if workload.transformer:
        changes.append({"smoothing": 0.5})
    if workload.name not in LARGE_MODELS:
        changes += [{"accurate": True, "ranges": name} for name in ("default", "MINMAX")]
    elif workload.name != LARGEST_MODEL:
        changes.append({"accurate": True})
    best: Row = {"accurate": False, "ranges": "default", "smoothing": 0.95}
    best_db = -math.inf
    for change in changes:
        tried = best | change
        correction = "accurate" if tried["accurate"] else "fast"
        settings = f"{tried['ranges'].lower()} ranges, {correction} bias correction"
        if workload.transformer:
            settings += f", smoothing {tried['smoothing']}"
        file = RivalFile(quantize_closely_for_openvino, **tried).cached(workload)
        row = exam.score(Contender(OPENVINO, file, settings))
        if row["sqnr_db"] > best_db:
            best, best_db = tried, row["sqnr_db"]
        yield row


@dataclass(frozen=True)
class Tool:
    title: str
    rows: Callable[[Examination], Iterator[Row]]  # one for each of its settings
    rival: bool = True


TOOLS = {
    "octavo": Tool("Octavo", lambda exam: octavo_rows(exam, ".onnx"), rival=False),
    "octavo-tflite": Tool(
        "Octavo, .tflite", lambda exam: octavo_rows(exam, ".tflite"), rival=False
    ),
    "onnxruntime": Tool("ONNX Runtime", onnxruntime_rows),
    "tflite": Tool("TFLite's converter", tflite_rows),
    "nncf": Tool("NNCF", nncf_rows),
}


def compare(workload: Workload, tools: list[str], count: int) -> list[Row]:
    """A row for the float model, and one for each tool with its settings of the highest SQNR."""
    count = len(workload.files("evaluation", count))
    exam = Examination(workload, max(1, count // 3) if workload.name == LARGEST_MODEL else count)
    rows = {"float": exam.measure(exam.expected) | {"title": "None: float"}}
    rows["float"] |= {"sqnr_db": None, "agreement": None}
    for tool in tools:
        best = max(TOOLS[tool].rows(exam), key=lambda row: row["sqnr_db"])
        rows[tool] = {"title": TOOLS[tool].title} | best
    common = {"model": workload.name, "samples": exam.count}
    return [common | {"tool": tool} | row for tool, row in rows.items()]
