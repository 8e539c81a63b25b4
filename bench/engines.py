"""Octavo and its rivals behind one interface. Each is imported only when it is opened."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lite import Ports, litert_runner
from samples import Run

# These keep OpenVINO, NNCF and ONNX Runtime from sending usage statistics.
os.environ.update(CI="true", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")

# The inputs' shapes where every call has the same ones, else nothing.
Shapes = Mapping[str, tuple[int, ...]]


def open_octavo(path: Path, threads: int, _shapes: Shapes) -> Run:
    import octavo

    engine = octavo.Engine(path, threads=threads)
    return lambda feeds: list(engine.run(feeds).values())


def open_onnxruntime(path: Path, threads: int, shapes: Shapes) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if shapes:
        options.add_free_dimension_override_by_name("batch", next(iter(shapes.values()))[0])
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def open_openvino(
    path: Path, threads: int, shapes: Shapes, settings: Mapping[str, object] | None = None
) -> Run:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape({name: list(shape) for name, shape in shapes.items()})
    config = {"INFERENCE_NUM_THREADS": threads, **(settings or {})}
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True).values())


def open_litert(path: Path, threads: int, shapes: Shapes, kernels: str = "AUTO") -> Run:
    threads = threads or len(os.sched_getaffinity(0))
    return litert_runner(path, threads, list(shapes.values()), kernels)


def open_litert_with_real_ports(path: Path, threads: int, shapes: Shapes) -> Run:
    return Ports(path).around(open_litert(path, threads, shapes))


@dataclass(frozen=True)
class Engine:
    name: str
    package: str
    open: Callable[[Path, int, Shapes], Run]
    avx2_environment: Mapping[str, str] | None = None  # holds it to AVX2, where anything can


OPENVINO_LATENCY = {
    "PERFORMANCE_HINT": "LATENCY",
    "INFERENCE_PRECISION_HINT": "f32",  # Its default is bfloat16 on CPUs that have it.
    "ENABLE_HYPER_THREADING": True,  # Otherwise two threads on one core's two halves become one.
}

OCTAVO = Engine("Octavo", "octavo", open_octavo, {"OCTAVO_ISA": "avx2"})
ONNX_RUNTIME = Engine("ONNX Runtime", "onnxruntime", open_onnxruntime)
OPENVINO = Engine(
    "OpenVINO",
    "openvino",
    partial(open_openvino, settings=OPENVINO_LATENCY),
    {"ONEDNN_MAX_CPU_ISA": "AVX2"},
)
LITERT = Engine("LiteRT", "ai-edge-litert", open_litert)


@dataclass(frozen=True)
class Contender:
    engine: Engine
    model: Path
    settings: str = ""
