"""An ONNX model must match ONNX Runtime, and quantize to a file that other engines run as well."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from catalog import MODELS, Workload
from checks.findings import MIN_FLOAT_DB, Findings, least_int8_db
from checks.inputs import digits, photos
from engines import ONNX_RUNTIME, OPENVINO, open_octavo, open_onnxruntime, open_openvino
from processes import run_octavo
from report import sqnr
from samples import Feeds, save_calls

COLUMNS = {
    "model": ("ONNX model", ""),
    "float_db": ("Float, against ONNX Runtime", ".1f"),
    "int8_db": ("INT8 in Octavo, against float", ".1f"),
    "onnxruntime_db": ("In ONNX Runtime", ".1f"),
    "openvino_db": ("In OpenVINO", ".1f"),
    "onnxruntime_to_octavo_db": ("ONNX Runtime against Octavo", ".1f"),
    "openvino_to_octavo_db": ("OpenVINO against Octavo", ".1f"),
    "result": ("Result", ""),
}


def image_calls(model: Path, data: Path, split: str, count: int) -> list[Feeds]:
    """Digits for an MNIST model, and photos for any other that takes one image."""
    graph = onnx.load(model, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    source, *others = (value for value in graph.input if value.name not in weights)
    if others:
        raise ValueError("there are samples only for models with one input")
    shape = [dim.dim_value for dim in source.type.tensor_type.shape.dim]
    if "mnist" in model.parent.name:
        images = digits(data, shape, split, count)
    else:
        images = photos(data, model.parent.name, shape, split, count)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    return [{source.name: image.astype(dtype)} for image in images]


def examine(name: str, model: Path, args: argparse.Namespace, findings: Findings) -> None:
    def calls(split: str, count: int) -> list[Feeds]:
        if name in MODELS:
            return list(Workload(name, args.data, args.cache).calls(split, count))
        return image_calls(model, args.data, split, count)

    run_float = open_octavo(model, 1, {})
    evaluation = calls("evaluation", args.evaluation_samples)
    expected = list(map(open_onnxruntime(model, 1, {}), evaluation))
    float_db = sqnr(list(map(run_float, evaluation)), expected)
    findings.require("float_db", "float", float_db, MIN_FLOAT_DB)

    with TemporaryDirectory() as scratch:
        int8 = Path(scratch) / "int8.onnx"
        data = save_calls(calls("calibration", args.samples), Path(scratch) / "calls")
        run_octavo("quantize", model, "--data", data, "-o", int8)
        onnx.checker.check_model(int8, full_check=True)
        ours = list(map(open_octavo(int8, 1, {}), evaluation))
        findings.figures["int8_db"] = sqnr(ours, expected)
        least = least_int8_db(findings.figures["int8_db"])
        for engine, open_default in ((ONNX_RUNTIME, open_onnxruntime), (OPENVINO, open_openvino)):
            theirs = list(map(open_default(int8, 1, {}), evaluation))
            findings.figures[f"{engine.package}_to_octavo_db"] = sqnr(theirs, ours)
            subject = f"INT8 in {engine.name}"
            findings.require(f"{engine.package}_db", subject, sqnr(theirs, expected), least)
        least = least_int8_db(findings.figures["onnxruntime_db"])
        findings.require("int8_db", "INT8 in Octavo", findings.figures["int8_db"], least)
        findings.require_fast_kernels("float", model, evaluation[0])
        findings.require_fast_kernels("INT8", int8, evaluation[0])
