"""Gives a model from the data folder the form of the pretrained ones, which every quantizer takes.

That is float32 ONNX with one input, `image`, channels first. It ends where its error is measured:
before a final softmax, and with each part of a concatenated output on its own.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnx.utils

from caching import written_whole
from catalog import PUBLISHED_MODELS, Workload, export_missing
from engines import Open, open_litert, open_onnxruntime
from processes import CommandError, run_octavo
from report import sqnr
from samples import Feeds, channels_last

MIN_CONVERSION_DB = 60
CHECKED_PHOTOS = 8


def require_same_outputs(source: Path, converted: Path, calls: list[Feeds]) -> None:
    """Octavo does the conversion, so the source's own runtime must vouch for it."""
    port = onnx.load(converted).graph.input[0]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    images = [feeds["image"].astype(dtype) for feeds in calls]
    open_source: Open = open_onnxruntime
    if source.suffix == ".tflite":
        images, open_source = list(map(channels_last, images)), open_litert
    calls = [{port.name: image} for image in images]
    expected = list(map(open_source(source, 1, {}), calls))
    found_db = sqnr(list(map(open_onnxruntime(converted, 1, {}), calls)), expected)
    if found_db < MIN_CONVERSION_DB:
        raise CommandError(f"{source} as ONNX: expected {MIN_CONVERSION_DB} dB, found {found_db}")


def measured_tensors(graph: onnx.GraphProto, name: str) -> Iterator[str]:
    node = next(node for node in graph.node if name in node.output)
    if node.op_type in ("Cast", "Softmax", "Concat"):
        for source in node.input:
            yield from measured_tensors(graph, source)
    else:
        yield name


def cut(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    first = graph.node[0]
    start = first.output[0] if first.op_type in ("Cast", "Transpose") else graph.input[0].name
    ends = list(measured_tensors(graph, graph.output[0].name))
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    result = extractor.extract_model([start], ends)
    for node in result.graph.node:
        node.input[:] = ["image" if name == start else name for name in node.input]
    result.graph.input[0].name = "image"
    del result.graph.value_info[:]
    return result


def prepared(workload: Workload) -> Workload:
    """The same workload, once its model is in the cache."""
    if workload.name not in PUBLISHED_MODELS:
        export_missing(workload.cache, [workload.name])
    elif not workload.model.exists():
        convert(workload)
    return workload


def convert(workload: Workload) -> None:
    source = workload.data / "models" / PUBLISHED_MODELS[workload.name].file
    workload.cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch, written_whole(workload.model) as out:
        converted = Path(scratch) / "whole.onnx"
        run_octavo("convert", source, "--opset", 17, "-o", converted)
        require_same_outputs(source, converted, list(workload.calls("evaluation", CHECKED_PHOTOS)))
        onnx.save(cut(onnx.load(converted)), out)
