"""Octavo and its rivals behind one interface. Each is imported only when it is opened."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import no_telemetry  # noqa: F401
from lite import Ports, litert_runner
from samples import Array, Feeds, Run

# The inputs' shapes where every call has the same ones, else nothing.
Shapes = Mapping[str, tuple[int, ...]]
Open = Callable[[Path, int, Shapes], Run]  # takes the file and the threads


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
        import onnx

        for port in onnx.load(path, load_external_data=False).graph.input:
            dims = port.type.tensor_type.shape.dim
            for dim, size in zip(dims, shapes.get(port.name, ()), strict=False):
                if dim.dim_param and size > 0:
                    options.add_free_dimension_override_by_name(dim.dim_param, size)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def open_openvino(
    path: Path, threads: int, shapes: Shapes, settings: Mapping[str, object] | None = None
) -> Run:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    by_name = path.suffix in (".onnx", ".xml")  # It has its own names for other formats' inputs.
    if shapes:
        keys = shapes if by_name else range(len(shapes))
        model.reshape(dict(zip(keys, map(list, shapes.values()), strict=True)))
    config = {"INFERENCE_NUM_THREADS": threads, **(settings or {})}
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda feeds: list(
        request.infer(feeds if by_name else list(feeds.values()), share_inputs=True).values()
    )


def open_litert(path: Path, threads: int, _shapes: Shapes, kernels: str = "AUTO") -> Run:
    threads = threads or len(os.sched_getaffinity(0))
    return litert_runner(path, threads, kernels)


def open_litert_with_real_ports(path: Path, threads: int, shapes: Shapes) -> Run:
    return Ports(path).around(open_litert(path, threads, shapes))


def open_ncnn_net(path: Path, threads: int) -> Any:  # noqa: ANN401
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise ValueError(f"ncnn cannot load {path}")
    return net


def ncnn_extractor(net: Any, feeds: Feeds) -> Any:  # noqa: ANN401
    """Feeds it the first input, as `to_ncnn.py` leaves no other."""
    import ncnn

    values = next(iter(feeds.values()))
    values = values.astype(np.int32) if values.dtype == np.int64 else values
    extractor = net.create_extractor()
    extractor.input("in0", ncnn.Mat(values, batch_index=0).clone())
    return extractor


def open_ncnn(path: Path, threads: int, _shapes: Shapes) -> Run:
    net = open_ncnn_net(path, threads)
    names = sorted(net.output_names())

    def run(feeds: Feeds) -> list[Array]:
        extractor = ncnn_extractor(net, feeds)
        return [np.array(extractor.extract(name)[1].numpy(batch_index=0)) for name in names]

    return run


def open_sample_by_sample(open_whole: Open, path: Path, threads: int, shapes: Shapes) -> Run:
    """Makes a call for each sample of a batch."""
    run = open_whole(path, threads, {name: (1, *shape[1:]) for name, shape in shapes.items()})

    def run_batch(feeds: Feeds) -> list[Array]:
        samples = zip(*(x[:, None] for x in feeds.values()), strict=True)
        results = [run(dict(zip(feeds, sample, strict=True))) for sample in samples]
        return list(map(np.concatenate, zip(*results, strict=True)))

    return run_batch


@dataclass(frozen=True)
class Engine:
    name: str
    package: str
    open: Open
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
NCNN = Engine("ncnn", "ncnn", open_ncnn)
# With the float parts of a quantized model in bfloat16, where that is its default.
OPENVINO_MIXED = replace(
    OPENVINO,
    open=partial(open_openvino, settings=OPENVINO_LATENCY | {"INFERENCE_PRECISION_HINT": "bf16"}),
)


@dataclass(frozen=True)
class Contender:
    engine: Engine
    model: Path
    settings: str = ""
    channels_last: bool = False  # whether the file wants the calls' images transposed

    def sample_by_sample(self) -> "Contender":
        engine = replace(self.engine, open=partial(open_sample_by_sample, self.engine.open))
        settings = ", ".join(filter(None, [self.settings, "sample by sample"]))
        return replace(self, engine=engine, settings=settings)
