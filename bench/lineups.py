"""Who races whom, on which models and calls. Making a race makes the files that it needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

import numpy as np

from caching import digest, written_whole
from catalog import PUBLISHED_MODELS, UNTRAINED_MODELS, Workload
from engines import LITERT, NCNN, OCTAVO, ONNX_RUNTIME, OPENVINO, Contender
from octavo_files import quantized_by_octavo
from processes import CommandError, progress, run_octavo
from published import prepared
from races import Race
from rivals import foreign_files, rivals
from samples import Feeds
from to_ncnn import convert

HEADLINE_MODELS = [
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "vit_b",
    "minilm",
]
HEADLINE_SETUPS = [(1, 1), (1, 2), (16, 2)]  # the batch size, and the threads
# Models, and batch sizes, that the headline leaves out.
OTHER_MODELS = ["mobilenet_v3_small", *PUBLISHED_MODELS, *UNTRAINED_MODELS]
OTHER_BATCHES = {"resnet18": 3, "mobilenet_v2": 5, "minilm": 7}
UNTRAINED_CALIBRATION_SAMPLES = 8
FLOAT_SAMPLES = 2
LARGEST_MODEL = "vit_b"  # gets half of the samples
NEED_OPTIONS = ("silero-vad", "tf1-lstm")  # They do not run as they are, on noise.


@dataclass(frozen=True)
class Scope:
    """What the command line asked for."""

    data: Path
    cache: Path
    patterns: list[str]  # of the models' names
    threads: list[int]
    batches: list[int]
    samples: int
    native: bool
    ready: Path | None  # a folder of Octavo's quantized files

    def wants(self, model: str) -> bool:
        return any(fnmatch(model, pattern) for pattern in self.patterns)

    def allows(self, batch: int, threads: int) -> bool:
        return threads in self.threads and batch in self.batches

    def workloads(self, names: list[str]) -> Iterator[Workload]:
        for name in filter(self.wants, names):
            workload = prepared(Workload(name, self.data, self.cache))
            if name in UNTRAINED_MODELS:
                workload = replace(workload, calibration_samples=UNTRAINED_CALIBRATION_SAMPLES)
            yield workload

    def quantized(self, workload: Workload) -> dict[str, Contender]:
        targets = {"default": False} | ({"native": True} if self.native else {})
        return {
            target: Contender(OCTAVO, quantized_by_octavo(workload, native, self.ready), target)
            for target, native in targets.items()
        }


def batches_of(workload: Workload, batch: int, samples: int) -> list[Feeds]:
    """Calls of one shape, which every engine can be specialized for."""
    count = max(1, samples // (2 if workload.name == LARGEST_MODEL else 1) // batch)
    calls = list(map(workload.at_full_length, workload.calls("evaluation", count * batch)))
    return [
        {name: np.concatenate([feeds[name] for feeds in calls[i : i + batch]]) for name in calls[0]}
        for i in range(0, len(calls) - batch + 1, batch)
    ]


def race_of(scope: Scope, workload: Workload, precision: str, batch: int, threads: int) -> Race:
    int8 = precision == "int8"
    return Race(
        workload.name,
        f"{precision.upper()}, batch {batch}",
        threads,
        batches_of(workload, batch, scope.samples if int8 else FLOAT_SAMPLES),
        Contender(ONNX_RUNTIME, workload.model),
        scope.quantized(workload) if int8 else {"default": Contender(OCTAVO, workload.model)},
        rivals(workload, precision, batch),
    )


def headline(scope: Scope, precision: str) -> Iterator[Race]:
    for workload in scope.workloads(HEADLINE_MODELS):
        for batch, threads in HEADLINE_SETUPS:
            if scope.allows(batch, threads):
                yield race_of(scope, workload, precision, batch, threads)


def foreign(scope: Scope) -> Iterator[Race]:
    """Each file against the engine that it was made for."""
    for workload in scope.workloads(HEADLINE_MODELS):
        calls = batches_of(workload, 1, scope.samples // 4)
        reference = Contender(ONNX_RUNTIME, workload.model)
        for case, owner in foreign_files(workload).items():
            ours = {"default": replace(owner, engine=OCTAVO)}
            yield Race(workload.name, case, min(scope.threads), calls, reference, ours, [owner])


def untuned(scope: Scope) -> Iterator[Race]:
    scope = replace(scope, native=False)
    fewest, most = min(scope.threads), max(scope.threads)
    for workload in scope.workloads(OTHER_MODELS):
        yield race_of(scope, workload, "int8", 1, fewest)
        yield race_of(scope, workload, "fp32", 1, most)
    for workload in scope.workloads(list(OTHER_BATCHES)):
        race = race_of(scope, workload, "int8", OTHER_BATCHES[workload.name], most)
        yield race
        if not workload.recipe:
            calls = list(workload.calls("evaluation", scope.samples))
            others = [each for each in rivals(workload, "int8", 1) if each.engine is not NCNN]
            yield replace(
                race, case="INT8, each length", threads=fewest, calls=calls, rivals=others
            )


def noise_for(model: Path) -> Feeds:
    """In the shapes that `octavo bench` chooses. Wide integers may be indices, so they are 0."""
    random = np.random.default_rng(0)
    feeds = {}
    for port in run_octavo("bench", model, "--runs", 1, "--threads", 1)["inputs"]:
        dtype = np.dtype(port["dtype"])
        scale = 1 if dtype.kind == "f" else 127 * (dtype.itemsize == 1)
        feeds[port["name"]] = np.asarray(scale * random.random(port["shape"])).astype(dtype)
    return feeds


def small_for_ncnn(model: Path, feeds: Feeds, cache: Path) -> list[Contender]:
    path = cache / "rivals" / "small" / f"{digest(model, version('pnnx'))}.param"
    if len(feeds) > 1:
        return []
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with written_whole(path) as out:
                convert(model, feeds, out)
        except (CommandError, ValueError) as error:
            progress(f"{model}: ncnn is left out: {str(error)[-200:]}")
            return []
    return [Contender(NCNN, path)]


def small(scope: Scope) -> Iterator[Race]:
    """The files as they are, on noise, against every engine that can read them."""
    folder = scope.data / "models"
    owners = {".onnx": ONNX_RUNTIME, ".tflite": LITERT, ".pb": OPENVINO}
    for file in sorted(folder.glob("*/*")):
        if file.suffix not in owners or not scope.wants(file.parent.name):
            continue
        if file.parent.name in NEED_OPTIONS:
            continue
        feeds = noise_for(file)
        owner = Contender(owners[file.suffix], file)
        others = [owner] if owner.engine is OPENVINO else [owner, Contender(OPENVINO, file)]
        if file.suffix == ".onnx":
            others += small_for_ncnn(file, feeds, scope.cache)
        ours = {"default": Contender(OCTAVO, file)}
        yield Race(file.parent.name, file.name, min(scope.threads), [feeds], owner, ours, others)
