"""What the Python tests share: small ONNX models, the command, and ONNX Runtime as the oracle."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

COMMAND = [sys.executable, "-m", "octavo"]


def node(op, inputs, outputs, **attributes):
    """Inputs and outputs are names between spaces. The node goes by its first output's name."""
    attributes.setdefault("name", outputs.split()[0])
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def value(name, shape, dtype=np.float32):
    """An input or output. A string or None in `shape` is an open size."""
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def save_model(path, nodes, inputs, outputs, weights=None, opset=17):
    """Writes a model whose constants are the arrays in `weights`, and returns its path."""
    constants = [numpy_helper.from_array(np.asarray(w), n) for n, w in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", opset)]
    ir_version = helper.find_min_ir_version_for(opsets)
    opsets += [helper.make_opsetid(d, 1) for d in sorted({n.domain for n in nodes} - {""})]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=ir_version), str(path))
    return Path(path)


def normal(*shape, scale=1.0, seed=0):
    """Seeded float32 noise."""
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def save_classifier(path, batch="batch", size=16, classes=10):
    """A small CNN with random weights: 'image' [batch,3,size,size] to 'logits' [batch,classes]."""
    nodes = [
        node("Conv", "image w1 b1", "conv1", pads=[1, 1, 1, 1]),
        node("Relu", "conv1", "relu1"),
        node("Conv", "relu1 w2", "conv2", strides=[2, 2]),
        node("Relu", "conv2", "relu2"),
        node("GlobalMaxPool", "relu2", "pool"),
        node("Flatten", "pool", "flat"),
        node("Gemm", "flat w3", "logits"),
    ]
    weights = {
        "w1": normal(8, 3, 3, 3, scale=0.3, seed=1),
        "b1": normal(8, scale=0.1, seed=2),
        "w2": normal(16, 8, 3, 3, scale=0.2, seed=3),
        "w3": normal(16, classes, scale=0.3, seed=4),
    }
    inputs = [value("image", [batch, 3, size, size])]
    return save_model(path, nodes, inputs, [value("logits", [batch, classes])], weights)


def run_onnxruntime(path, feeds, optimize=True):
    """ONNX Runtime's outputs by name."""
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def sqnr(actual, expected):
    """The ratio of signal to error, in dB."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    error = np.sum((actual - expected) ** 2)
    return np.inf if error == 0 else 10 * np.log10(np.sum(expected**2) / error)


def run_command(*arguments, status=0, env=None):
    """Runs `octavo`, checks its exit status, and returns the finished process."""
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        env=os.environ | (env or {}),
        timeout=300,
        check=False,
    )
    assert process.returncode == status, process.stderr
    return process


def command_json(*arguments, env=None):
    """The object that a command prints with --json."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(run_command(*arguments, "--json", env=env).stdout, parse_constant=refuse)


def command_error(*arguments, env=None):
    """The one message of a command that must fail."""
    process = run_command(*arguments, status=2, env=env)
    assert process.stdout == ""
    _, message = process.stderr.split("octavo: error: ")
    return message


def calibration_reader(calls):
    """For ONNX Runtime's quantizer."""
    remaining = iter(calls)
    return SimpleNamespace(get_next=lambda: next(remaining, None))


def peak_megabytes(*arguments):
    # A child starts with its parent's peak, so the parent must be smaller than this process.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", script, *COMMAND, *map(str, arguments)]
    return int(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1]) / 1024
