"""Past each limit in docs/limits.md comes a clear refusal, under a cap on memory and on time."""

import resource
import signal
import struct
import subprocess
import sys
import zlib

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper

from helpers import COMMAND, node, save_classifier, save_model, value

MOST_ITERATIONS = 10_000_000


def capped(*words):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    return subprocess.run(
        [*COMMAND, *map(str, words)], preexec_fn=cap, capture_output=True, text=True, check=False
    )


def run_on(model, folder, **inputs):
    np.savez(folder / "x.npz", **{name: np.asarray(x)[np.newaxis] for name, x in inputs.items()})
    return capped("run", model, "--data", folder / "x.npz", "-o", folder / "y.npz", "--threads", 2)


def assert_refused(process, *parts):
    assert process.returncode == 2, process.stderr
    for part in parts:
        assert part in process.stderr


def parsed(folder, graph):
    text = f'<ir_version: 8, opset_import: ["" : 17]> {graph}'
    onnx.save(onnx.parser.parse_model(text), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([1 << 30, 1 << 30], "more elements than any machine can hold"),
        ([1 << 20, 1 << 20], "GB of memory"),
        ([1 << 15, 1 << 15], "GB of memory"),
    ],
)
def test_tensor_size(tmp_path, sizes, message, is_constant):
    inputs = [value("x", [])] + ([] if is_constant else [value("sizes", [2], np.int64)])
    nodes, outputs = [node("Expand", "x sizes", "y")], [value("y", [None, None])]
    weights = {"sizes": sizes} if is_constant else {}
    model = save_model(tmp_path / "m.onnx", nodes, inputs, outputs, weights)
    feeds = {"x": np.float32(1)} | ({} if is_constant else {"sizes": sizes})
    assert_refused(run_on(model, tmp_path, **feeds), message)


def test_a_huge_constant_is_not_made_on_loading(tmp_path):
    nodes = [node("ConstantOfShape", "sizes", "zeros"), node("Add", "x zeros", "y")]
    ports = [value("x", [])], [value("y", [None, None])]
    model = save_model(tmp_path / "m.onnx", nodes, *ports, {"sizes": [1 << 17, 1 << 17]})
    assert capped("inspect", model).returncode == 0


def test_rank(tmp_path):
    for rank, status in ((32, 0), (33, 2)):
        ports = [value("x", [1] * rank)], [value("y", [1] * rank)]
        process = capped(
            "inspect", save_model(tmp_path / "m.onnx", [node("Abs", "x", "y")], *ports)
        )
        assert process.returncode == status
    assert_refused(process, "up to 32 axes")


def test_image_pixels(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">2I5B", 14_143, 14_143, 8, 2, 0, 0, 0)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(bytes(1000)), b"IEND"])
    (tmp_path / "vast.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    words = ["--data", tmp_path / "vast.png", "--preprocess", "unit", "-o", tmp_path / "y.npz"]
    process = capped("run", save_classifier(tmp_path / "m.onnx"), *words)
    assert_refused(process, "vast.png", "14143", "200")


def nested_functions(folder, depth, calls):
    """Each function calls the next one so many times."""
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]
    functions = [helper.make_function("own", "f0", ["v0"], ["y"], [node("Neg", "v0", "y")], opsets)]
    for level in range(1, depth + 1):
        body = [node(f"f{level - 1}", f"v{i}", f"v{i + 1}", domain="own") for i in range(calls)]
        functions.append(
            helper.make_function("own", f"f{level}", ["v0"], [f"v{calls}"], body, opsets)
        )
    nodes = [node(f"f{depth}", "x", "y", domain="own")]
    graph = helper.make_graph(nodes, "g", [value("x", [2])], [value("y", [2])])
    model = helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=8)
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def test_nesting(tmp_path):
    assert capped("inspect", nested_functions(tmp_path, 40, 1)).returncode == 0
    assert_refused(capped("inspect", nested_functions(tmp_path, 5000, 1)), "more than 48 deep")
    assert_refused(capped("inspect", nested_functions(tmp_path, 40, 2)), "more than 200000 nodes")


COUNTED = """g (int64 count, float x) => (float y) <bool yes = {1}> {
    y = Loop(count, yes, x) <body = b (int64 i, bool go, float a) => (bool on, float b) {
        on = Identity(go) b = Neg(a) }> }"""
UNTIL_POSITIVE = """g (float x) => (float y) <bool yes = {1}, float zero = {0}> {
    y = Loop("", yes, x) <body = b (int64 i, bool go, float a) => (bool on, float b) {
        b = Relu(a) on = LessOrEqual(b, zero) }> }"""


def test_loop_count(tmp_path):
    model = parsed(tmp_path, COUNTED)
    assert run_on(model, tmp_path, count=MOST_ITERATIONS, x=np.float32(3)).returncode == 0
    assert np.load(tmp_path / "y.npz")["y"] == 3
    for count in (MOST_ITERATIONS + 1, 1 << 62):
        process = run_on(model, tmp_path, count=count, x=np.float32(3))
        assert_refused(process, "Loop", "more than 10000000 iterations")


def test_a_loop_that_never_ends(tmp_path):
    model = parsed(tmp_path, UNTIL_POSITIVE)
    assert run_on(model, tmp_path, x=np.float32(1)).returncode == 0
    assert_refused(run_on(model, tmp_path, x=np.float32(-1)), "more than 10000000 iterations")


@pytest.mark.parametrize("name", ["out.onnx", "out.tflite", "out.stats"])
def test_a_kill_in_mid_write_leaves_the_earlier_output(
    classifier, classifier_samples, tmp_path, name
):
    """The kernel sends the signal once the file has 1,000 bytes, and no code runs after that."""
    program = """
import resource, signal, sys, octavo
model, samples, out = sys.argv[1:]
result = octavo.calibrate(model, samples) if out.endswith(".stats") else octavo.load(model)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
result.save(out)
"""
    out = tmp_path / name
    out.write_text("earlier")
    words = [sys.executable, "-c", program, classifier, classifier_samples, out]
    assert subprocess.run(words, check=False).returncode == -signal.SIGXFSZ
    assert out.read_text() == "earlier"
    assert [path.stat().st_size for path in tmp_path.glob(".octavo-*")] == [1000]
