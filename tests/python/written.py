"""Writing a model as .tflite, and checking that against its source."""

import numpy as np

import octavo
from helpers import run_onnxruntime
from litert import KERNELS, operator_names, run_litert, unpack


def write(source, **options):
    """Saves a model file as .tflite beside it."""
    path = source.with_suffix(".written.tflite")
    octavo.load(source).save(path, **options)
    return path


def run_as_written(path, feeds):
    """ONNX Runtime with no fusion, so that a quantized model means the same on every CPU."""
    return run_onnxruntime(path, feeds, optimize=False)


def assert_agrees(path, source, feeds, error=2e-5):
    oracles = run_as_written(source, feeds), octavo.Engine(source, threads=1).run(feeds)
    for kernels in KERNELS:
        outputs = run_litert(path, feeds, kernels)
        for expected in oracles:
            for name, wanted in expected.items():
                assert (outputs[name].dtype, outputs[name].shape) == (wanted.dtype, wanted.shape)
                actual = outputs[name].astype(np.float64)
                np.testing.assert_allclose(actual, wanted, 1e-5, error, err_msg=kernels)


def float_operators(path):
    """The operators that compute on floats."""
    graph = unpack(path).subgraphs[0]
    return [
        name
        for name, operator in zip(operator_names(path), graph.operators, strict=True)
        if name != "DEQUANTIZE" and graph.tensors[operator.outputs[0]].type == 0
    ]
