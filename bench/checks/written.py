"""Each kind of file that Octavo writes must mean the same to other engines as to Octavo's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx

import octavo
from checks.findings import MIN_FLOAT_DB, Findings, least_int8_db
from engines import ONNX_RUNTIME, OPENVINO, open_litert, open_octavo
from lite import Ports, cut_before_softmax, micro_runner
from report import EXACT_DB, MIN_INT8_DB, Outputs, sqnr
from samples import Feeds, Run

# Against the float model. It only catches a collapse.
MIN_FP16_DB = 35
# LiteRT's reference kernels take seconds for each call of a large model, so that gets one.
LARGE_FILE_BYTES = 3_000_000


@dataclass(frozen=True)
class Trial:
    """A model's real-valued calls, and where to note the results."""

    model: octavo.Model
    calls: list[Feeds]
    folder: Path
    findings: Findings
    with_openvino: bool = True

    def outputs(self, run: Run, ports: Ports | None, count: int | None = None) -> Outputs:
        return list(map(ports.around(run) if ports else run, self.calls[:count]))

    def other_engines(self, file: Path, ports: Ports | None, micro: bool) -> dict[str, Outputs]:
        if file.suffix == ".onnx":
            onnx.checker.check_model(file, full_check=True)
            engines = [ONNX_RUNTIME, OPENVINO] if self.with_openvino else [ONNX_RUNTIME]
            return {each.name: self.outputs(each.open(file, 1, {}), ports) for each in engines}
        litert = partial(open_litert, file, 1, {})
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


@dataclass
class FloatModelChecks:
    trial: Trial
    expected: Outputs
    calibration: list[Feeds]
    effort: str
    expected_logits: Outputs = ()
    lowest_db: float = EXACT_DB  # of any file so far, against float

    def check(self, file: Path, least_db: float, yardstick_db: float | None = None) -> None:
        trial, name = self.trial, file.name
        found = trial.check_file(name, file, self.expected, yardstick_db)
        self.lowest_db = min(self.lowest_db, found)
        if yardstick_db is not None and (cut := logits_of(file, trial.folder)):
            found = trial.check_file(name, cut, self.expected_logits, yardstick_db)
            self.lowest_db = min(self.lowest_db, found)
        trial.findings.require(f"{name} to float", f"{name} against float", found, least_db)

    def check_floats(self) -> None:
        trial, findings = self.trial, self.trial.findings
        with findings.attempting("float.tflite"):
            file = trial.write("float.tflite", trial.model)
            self.check(file, MIN_FLOAT_DB)
            findings.require_fast_kernels(file.name, file, trial.calls[0])
            if cut := logits_of(file, trial.folder):
                self.expected_logits = trial.outputs(open_litert(cut, 1, {}), None)
        with findings.attempting("fp16.tflite"):
            self.check(trial.write("fp16.tflite", trial.model, "fp16"), MIN_FP16_DB)
        with findings.attempting("float.onnx"):
            self.check(trial.write("float.onnx", trial.model), MIN_FLOAT_DB)

    def check_integer_ports(self, quantize: Callable[..., octavo.Model]) -> None:
        trial, name = self.trial, "ports.tflite"
        try:
            self.check(trial.write(name, quantize()), MIN_INT8_DB, EXACT_DB)
        except octavo.Error as error:
            if "--split-outputs" not in str(error):
                raise
            # The float model has no such outputs, so the engines are only held to each other.
            file = trial.folder / name
            quantize(split_outputs=True).save(file)
            match_litert(trial, name, file)

    def check_all(self, micro: bool) -> None:
        trial, findings = self.trial, self.trial.findings
        quantize = partial(octavo.quantize, trial.model, self.calibration, effort=self.effort)
        self.check_floats()
        targets = {"int8.tflite": "tflite", "int8.onnx": "onnx"}
        for name, target in (targets | ({"micro.tflite": "tflite-micro"} if micro else {})).items():
            with findings.attempting(name):
                file = trial.write(name, quantize(target=target))
                self.check(file, MIN_INT8_DB, EXACT_DB)
                if target == "tflite":
                    findings.require_fast_kernels(name, file, trial.calls[0])
        with findings.attempting("ports.tflite"):
            self.check_integer_ports(partial(quantize, target="tflite", io="int8", min_sqnr=0))
        # LiteRT rounds the activations of such a file as it runs, which Octavo does not.
        with findings.attempting("dynamic.tflite"):
            file = trial.write("dynamic.tflite", trial.model, "int8")
            self.check(file, MIN_INT8_DB, self.lowest_db)


def match_litert(trial: Trial, key: str, file: Path) -> tuple[Outputs, float]:
    """Octavo's outputs for a quantized file, and the SQNR that it had to reach.

    With no float model, the yardstick is how closely LiteRT's own kernels match each other.
    """
    ports = Ports(file)
    ours = trial.outputs(open_octavo(file, 1, {}), ports)
    theirs = trial.other_engines(file, ports, micro=False)
    fast, reference = theirs.values()
    least_db = least_int8_db(sqnr(fast[: len(reference)], reference))
    trial.compare(key, file, ours, theirs, least_db)
    return ours, least_db


def check_quantized_file(trial: Trial, source: Path) -> None:
    ours, least_db = match_litert(trial, "source", source)
    if cut := logits_of(source, trial.folder):
        match_litert(trial, "source", cut)
    for name in ("int8.tflite", "int8.onnx"):
        with trial.findings.attempting(name):
            file = trial.write(name, trial.model)
            theirs = trial.other_engines(file, Ports(source), micro=False)
            trial.compare(name, file, ours, theirs, least_db)
