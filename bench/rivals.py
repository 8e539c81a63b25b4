"""The rivals that a model is timed against, each with its own tools' file."""

import platform
from collections.abc import Iterator
from pathlib import Path

from catalog import UNTRAINED_MODELS, Workload
from engines import LITERT, NCNN, ONNX_RUNTIME, OPENVINO, OPENVINO_MIXED, Contender
from rival_files import (
    DYNAMIC,
    NCNN_FLOAT,
    NCNN_INT8,
    NNCF,
    OPTIMIZED,
    QDQ_INT8,
    QDQ_UINT8,
    QOPERATOR,
    TFLITE_DYNAMIC,
    TFLITE_FLOAT,
    TFLITE_INT8,
    RivalFile,
)


def for_litert(file: RivalFile, workload: Workload, settings: str = "") -> Contender:
    return Contender(LITERT, file.cached(workload), settings, channels_last=True)


def float_rivals(workload: Workload) -> Iterator[Contender]:
    yield Contender(ONNX_RUNTIME, workload.model)
    if workload.transformer:
        yield Contender(ONNX_RUNTIME, OPTIMIZED.cached(workload), "optimizer")
    yield Contender(OPENVINO, workload.model)
    if workload.name not in UNTRAINED_MODELS:  # to_tensorflow.py lacks their ops.
        yield for_litert(TFLITE_FLOAT, workload)
    yield Contender(NCNN, NCNN_FLOAT.cached(workload))


def int8_rivals(workload: Workload) -> Iterator[Contender]:
    yield Contender(ONNX_RUNTIME, QDQ_UINT8.cached(workload), "QDQ")
    if platform.machine() != "x86_64":  # There, signed activations take it over twice as long.
        yield Contender(ONNX_RUNTIME, QDQ_INT8.cached(workload), "QDQ, int8")
    if workload.transformer:
        yield Contender(ONNX_RUNTIME, DYNAMIC.cached(workload), "optimizer, dynamic")
        yield for_litert(TFLITE_DYNAMIC, workload, "dynamic")
    else:
        yield Contender(ONNX_RUNTIME, QOPERATOR.cached(workload), "QOperator")
    yield Contender(OPENVINO, NNCF.cached(workload))
    if "_bf16" in Path("/proc/cpuinfo").read_text():
        yield Contender(OPENVINO_MIXED, NNCF.cached(workload), "bf16 between layers")
    if workload.name not in UNTRAINED_MODELS:
        yield for_litert(TFLITE_INT8, workload)
    yield Contender(NCNN, NCNN_INT8.cached(workload))


def rivals(workload: Workload, precision: str, batch: int) -> list[Contender]:
    """Every rival with every setting that may be its fastest. Makes the files that are missing."""
    found = list((float_rivals if precision == "fp32" else int8_rivals)(workload))
    if batch == 1:
        return found
    # These files were made for one sample. LiteRT can resize those of a CNN.
    single = [each for each in found if each.engine in (LITERT, NCNN)]
    whole = [
        each
        for each in found
        if each not in single or (each.engine is LITERT and not workload.transformer)
    ]
    return whole + [each.sample_by_sample() for each in single]


def foreign_files(workload: Workload) -> dict[str, Contender]:
    """The INT8 files of other tools that Octavo reads, each in the engine that it was made for."""
    files = {
        "ONNX Runtime's QDQ": Contender(ONNX_RUNTIME, QDQ_UINT8.cached(workload)),
        "TFLite's converter": for_litert(TFLITE_INT8, workload),
    }
    if not workload.transformer:
        files["ONNX Runtime's QOperator"] = Contender(ONNX_RUNTIME, QOPERATOR.cached(workload))
    return files
