"""Each kind of file that Octavo writes must mean the same to other engines as to Octavo's."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx

import octavo
from checks.findings import MIN_FLOAT_DB, Findings, least_int8_db
from engines import open_litert, open_octavo, open_onnxruntime
from lite import Ports, cut_before_softmax, micro_runner
from report import EXACT_DB, Outputs, sqnr
from samples import Feeds, Run

# Against the float model. Both only catch a collapse.
MIN_FP16_DB = 35
MIN_INT8_DB = 10
# LiteRT's reference kernels take seconds for each call of a large model, so that gets one.
LARGE_FILE_BYTES = 3_000_000


@dataclass(frozen=True)
class Trial:
    """A model's real-valued calls, and where to note the results."""

    model: octavo.Model
    calls: list[Feeds]
    folder: Path
    findings: Findings

    def outputs(self, run: Run, ports: Ports | None, count: int | None = None) -> Outputs:
        return list(map(ports.around(run) if ports else run, self.calls[:count]))

    def other_engines(self, file: Path, ports: Ports | None, micro: bool) -> dict[str, Outputs]:
        if file.suffix == ".onnx":
            onnx.checker.check_model(file, full_check=True)
            return {"ONNX Runtime": self.outputs(open_onnxruntime(file, 1, {}), ports)}
        shapes = {name: x.shape for name, x in self.calls[0].items()}
        litert = partial(open_litert, file, 1, shapes)
        few = 1 if file.stat().st_size > LARGE_FILE_BYTES else None
        found = {
            "XNNPACK": self.outputs(litert(), ports),
            "reference kernels": self.outputs(litert("BUILTIN_REF"), ports, few),
        }
        return found | ({"TFLite Micro": self.outputs(micro_runner(file), ports)} if micro else {})

    def compare(
        self, key: str, file: Path, ours: Outputs, theirs: dict[str, Outputs], least_db: float
    ) -> None:
        for engine, outputs in theirs.items():
            found = sqnr(ours[: len(outputs)], outputs)
            self.findings.require(key, f"{file.name} against {engine}", found, least_db)

    def write(self, name: str, model: octavo.Model, weights: str | None = None) -> Path:
        file = self.folder / name
        model.save(file, weights=weights)
        written = octavo.load(file)
        for side in ("inputs", "outputs"):
            before, after = ([x.name for x in getattr(m, side)] for m in (self.model, written))
            if before != after:
                self.findings.problems.append(f"{name}: its {side} are {after}, not {before}")
        return file

    def check_file(
        self, key: str, file: Path, expected: Outputs, yardstick_db: float | None = None
    ) -> float:
        """Returns Octavo's SQNR against the float model.

        Other engines must match Octavo as floats do or, for integers, about as closely as
        `yardstick_db` or that SQNR, whichever is lower.
        """
        ports = Ports(file) if file.suffix == ".tflite" else None
        ours = self.outputs(open_octavo(file, 1, {}), ports)
        ours_db = sqnr(ours, expected)
        least = MIN_FLOAT_DB if yardstick_db is None else least_int8_db(min(yardstick_db, ours_db))
        theirs = self.other_engines(file, ports, micro=key == "micro.tflite")
        self.compare(key, file, ours, theirs, least)
        return ours_db


def logits_of(file: Path, folder: Path) -> Path | None:
    if file.suffix != ".tflite":
        return None
    return cut_before_softmax(file, folder / f"logits-of-{file.name}")


def check_float_model(
    trial: Trial, expected: Outputs, calibration: list[Feeds], effort: str, micro: bool
) -> None:
    findings, folder = trial.findings, trial.folder
    expected_logits: Outputs = []

    def check(file: Path, least_db: float, yardstick_db: float | None = None) -> None:
        found = trial.check_file(file.name, file, expected, yardstick_db)
        lowest[file.name] = found
        if yardstick_db is not None and expected_logits and (cut := logits_of(file, folder)):
            found = trial.check_file(file.name, cut, expected_logits, yardstick_db)
            lowest[file.name] = min(found, lowest[file.name])
        findings.require(f"{file.name} to float", f"{file.name} against float", found, least_db)

    lowest: dict[str, float] = {}
    with findings.attempting("float.tflite"):
        file = trial.write("float.tflite", trial.model)
        check(file, MIN_FLOAT_DB)
        findings.require_fast_kernels(file.name, file, trial.calls[0])
        if cut := logits_of(file, folder):
            expected_logits = trial.outputs(open_litert(cut, 1, {}), None)
    with findings.attempting("fp16.tflite"):
        check(trial.write("fp16.tflite", trial.model, "fp16"), MIN_FP16_DB)
    with findings.attempting("float.onnx"):
        check(trial.write("float.onnx", trial.model), MIN_FLOAT_DB)

    recipes: dict[str, dict[str, Any]] = {
        "int8.tflite": {"target": "tflite"},
        "ports.tflite": {"target": "tflite", "io": "int8", "min_sqnr": 0},
        "int8.onnx": {},
    }
    if micro:
        recipes["micro.tflite"] = {"target": "tflite-micro"}
    for name, options in recipes.items():
        with findings.attempting(name):
            small = octavo.quantize(trial.model, calibration, effort=effort, **options)
            check(trial.write(name, small), MIN_INT8_DB, EXACT_DB)
            if name == "int8.tflite":
                findings.require_fast_kernels(name, folder / name, trial.calls[0])
    # LiteRT rounds the activations of such a file as it runs, which Octavo does not.
    with findings.attempting("dynamic.tflite"):
        file = trial.write("dynamic.tflite", trial.model, "int8")
        check(file, MIN_INT8_DB, min(lowest.values(), default=EXACT_DB))


def match_litert(trial: Trial, file: Path) -> tuple[Outputs, float]:
    """Octavo's outputs for a quantized file, and the SQNR that it had to reach.

    With no float model, the yardstick is how closely LiteRT's own kernels match each other.
    """
    ports = Ports(file)
    ours = trial.outputs(open_octavo(file, 1, {}), ports)
    theirs = trial.other_engines(file, ports, micro=False)
    fast, reference = theirs.values()
    least_db = least_int8_db(sqnr(fast[: len(reference)], reference))
    trial.compare("source", file, ours, theirs, least_db)
    return ours, least_db


def check_quantized_file(trial: Trial, source: Path) -> None:
    ours, least_db = match_litert(trial, source)
    if cut := logits_of(source, trial.folder):
        match_litert(trial, cut)
    for name in ("int8.tflite", "int8.onnx"):
        with trial.findings.attempting(name):
            file = trial.write(name, trial.model)
            theirs = trial.other_engines(file, Ports(source), micro=False)
            trial.compare(name, file, ours, theirs, least_db)
