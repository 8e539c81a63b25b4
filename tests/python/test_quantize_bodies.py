"""Layers inside If and Loop, judged by ONNX Runtime and LiteRT against the float model."""

import numpy as np
import pytest
from onnx import helper

import octavo
from helpers import (
    command_error,
    command_json,
    node,
    normal,
    peak_megabytes,
    run_command,
    run_onnxruntime,
    save_model,
    sqnr,
    value,
)
from litert import operator_names, ports, run_litert, run_micro, to_real, to_stored, unpack

IMAGE = [1, 4, 8, 8]
PADS = [1, 1, 1, 1]


def filters(*names):
    return {name: normal(4, 4, 3, 3, scale=0.2, seed=i) for i, name in enumerate(names)}


def layer(name, source):
    return [node("Conv", f"{source} w_{name}", name, pads=PADS), node("Relu", name, f"{name}_relu")]


def lstm(path):
    """Of open length, with a last layer."""
    weights = {
        "w": normal(1, 64, 8, scale=0.3, seed=1),
        "r": normal(1, 64, 16, scale=0.3, seed=2),
        "b": normal(1, 128, scale=0.1, seed=3),
        "w_head": normal(16, 5, scale=0.3, seed=4),
    }
    nodes = [node("LSTM", "x w r b", "steps", hidden_size=16), node("MatMul", "steps w_head", "y")]
    save_model(path, nodes, [value("x", ["length", 1, 8])], [value("y", [None] * 4)], weights)
    return lambda i: normal(5 + i % 7, 1, 8, seed=i)


def mapped(path):
    """Two layers on each image, between two on all."""
    body = helper.make_graph(
        [
            node("Unsqueeze", "row zero", "image"),
            *layer("first", "image"),
            *layer("second", "first_relu"),
            node("Squeeze", "second_relu zero", "result"),
        ],
        "body",
        [value("row", IMAGE[1:])],
        [value("result", IMAGE[1:])],
    )
    nodes = [
        *layer("stem", "x"),
        node("Scan", "stem_relu", "map", body=body, num_scan_inputs=1),
        node("Conv", "map w_head", "y"),
    ]
    weights = filters("w_stem", "w_first", "w_second", "w_head") | {"zero": np.int64([0])}
    save_model(path, nodes, [value("x", [3, *IMAGE[1:]])], [value("y", [None] * 4)], weights)
    return lambda i: normal(3, *IMAGE[1:], seed=i)


def branching(path):
    """The input's mean picks one of two layers."""
    branches = {
        f"{name}_branch": helper.make_graph(
            layer(name, "stem_relu"), name, [], [value(f"{name}_relu", IMAGE)]
        )
        for name in ("then", "else")
    }
    nodes = [
        *layer("stem", "x"),
        node("ReduceMean", "x", "mean", keepdims=0),
        node("Greater", "mean zero", "bright"),
        node("If", "bright", "choice", **branches),
        node("Conv", "choice w_head", "y"),
    ]
    weights = filters("w_stem", "w_then", "w_else", "w_head") | {"zero": np.float32(0)}
    save_model(path, nodes, [value("x", IMAGE)], [value("y", [None] * 4)], weights)
    return lambda i: normal(*IMAGE, seed=i) + np.float32(0.5 if i % 2 else -0.5)


def save(folder, make, indices=range(30)):
    """The model's path, a folder of samples, and the maker of any sample."""
    source, data = folder / "float.onnx", folder / "data"
    sample = make(source)
    data.mkdir()
    for i in indices:
        np.savez(data / f"{i}.npz", x=sample(i))
    return source, data, sample


def expect_close(run, source, sample, least):
    xs = [sample(i) for i in range(100, 106)]
    expected = [run_onnxruntime(source, {"x": x})["y"].ravel() for x in xs]
    assert sqnr(np.concatenate([run(x).ravel() for x in xs]), np.concatenate(expected)) > least


def precisions(path):
    layers = command_json("inspect", path)["layers"]
    return [each["precision"] for each in layers if each["op"] in ("Conv", "MatMul")]


@pytest.mark.parametrize("make", [lstm, mapped, branching])
@pytest.mark.parametrize("target", ["onnx", "tensorrt", "tflite"])
def test_every_layer_is_int8_and_runs_elsewhere(tmp_path, make, target):
    source, data, sample = save(tmp_path, make)
    path = tmp_path / ("int8.tflite" if target == "tflite" else "int8.onnx")
    octavo.quantize(source, data, target=target, threads=1).save(path)
    assert precisions(path) == ["int8"] * len(precisions(source))
    engine = octavo.Engine(path, threads=1)
    runs = [lambda x: engine.run({"x": x})["y"]]
    if target == "tflite":
        runs += [lambda x, k=k: run_litert(path, {"x": x}, k)["y"] for k in ("xnnpack", "builtin")]
    elif target == "onnx":
        runs.append(lambda x: run_onnxruntime(path, {"x": x})["y"])
    for run in runs:
        expect_close(run, source, sample, 22)


@pytest.mark.parametrize("make", [lstm, mapped])
def test_a_loop_can_be_all_integers(tmp_path, make):
    source, data, sample = save(tmp_path, make)
    path = tmp_path / "int8.tflite"
    run_command("quantize", source, "--data", data, "--io", "int8", "-o", path)
    for subgraph in range(len(unpack(path).subgraphs)):
        assert "DEQUANTIZE" not in operator_names(path, subgraph)
    inputs, outputs = ports(path)

    def run(x):
        return to_real(run_litert(path, {"x": to_stored(x, inputs["x"])})["y"], outputs["y"])

    expect_close(run, source, sample, 20)


@pytest.mark.parametrize(("make", "shape"), [(lstm, (6, 1, 8)), (mapped, (3, *IMAGE[1:]))])
def test_a_loop_of_fixed_sizes_runs_in_tflite_micro(tmp_path, make, shape):
    source, path = tmp_path / "float.onnx", tmp_path / "int8.tflite"
    make(source)
    data = [normal(*shape, seed=i) for i in range(30)]
    model = octavo.load(source, shape={"x": shape})
    octavo.quantize(model, data, target="tflite-micro", threads=1).save(path)
    # An LSTM of fixed length is unrolled.
    assert ("WHILE" in operator_names(path)) == (make is mapped)
    inputs, outputs = ports(path)

    def run(x):
        return to_real(run_micro(path, to_stored(x, inputs["x"])), outputs["y"])

    expect_close(run, source, lambda i: normal(*shape, seed=i), 20)


@pytest.mark.parametrize("make", [lstm, mapped, branching])
def test_stored_ranges_and_threads_change_no_byte(tmp_path, make):
    source, data, _ = save(tmp_path, make)
    stats, paths = tmp_path / "model.stats", [tmp_path / f"{i}.onnx" for i in range(2)]
    run_command("calibrate", source, "--data", data, "--threads", 1, "-o", stats)
    run_command("quantize", source, "--ranges", stats, "-o", paths[0])
    direct = ["--data", data, "--eval-data", data, "--effort", "fast", "--threads", 3]
    run_command("quantize", source, *direct, "-o", paths[1])
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_a_cache_has_the_tensors_of_a_body(tmp_path):
    source, data, _ = save(tmp_path, mapped)
    cache, path = tmp_path / "model.cache", tmp_path / "int8.onnx"
    run_command("calibrate", source, "--data", data, "-o", cache)
    assert "first_relu: " in cache.read_text()
    run_command("quantize", source, "--ranges", cache, "-o", path)
    assert precisions(path) == ["int8"] * 4


def test_a_branch_that_no_sample_took_is_named_and_still_right(tmp_path):
    source, data, sample = save(tmp_path, branching, range(0, 40, 2))
    path, page = tmp_path / "int8.onnx", tmp_path / "report.html"
    summary = run_command("quantize", source, "--data", data, "-o", path, "--report", page).stdout
    for text in (summary, page.read_text()):
        assert "no calibration sample reached it" in text
    assert ">else<" in page.read_text()
    assert precisions(path) == ["int8", "float32", "int8", "int8"]
    expect_close(lambda x: run_onnxruntime(path, {"x": x})["y"], source, sample, 12)
    message = command_error("quantize", source, "--data", data, "--strict", "-o", path)
    assert "'then': no calibration sample reached it" in message


def test_a_loop_that_passes_a_value_through_calibrates(tmp_path):
    body = helper.make_graph(
        [
            node("Identity", "go", "again"),
            node("Identity", "same", "still"),
            node("Add", "state same", "sum"),
            *layer("step", "sum"),
        ],
        "body",
        [
            value("i", [], np.int64),
            value("go", [], bool),
            value("same", IMAGE),
            value("state", IMAGE),
        ],
        [value("again", [], bool), value("still", IMAGE), value("step_relu", IMAGE)],
    )
    nodes = [node("Loop", "three true x x", "kept last", body=body), node("Add", "kept last", "y")]
    weights = filters("w_step") | {"three": np.int64(3), "true": np.array(True)}
    source = tmp_path / "float.onnx"
    save_model(source, nodes, [value("x", IMAGE)], [value("y", IMAGE)], weights)
    path = tmp_path / "int8.onnx"
    octavo.quantize(source, normal(20, *IMAGE[1:]), strict=True, threads=1).save(path)
    assert precisions(path) == ["int8"]
    expect_close(
        lambda x: run_onnxruntime(path, {"x": x})["y"], source, lambda i: normal(*IMAGE, seed=i), 25
    )


def test_memory_does_not_grow_with_the_samples(tmp_path):
    source = tmp_path / "float.onnx"
    mapped(source)
    peaks = []
    for count in (600, 6000):  # Fitting holds up to 512.
        data = tmp_path / f"{count}.npy"
        np.save(data, normal(count + 16, 3, *IMAGE[1:]))
        options = ["--data", data, "--samples", count, "--threads", 2]
        peaks.append(peak_megabytes("quantize", source, *options, "-o", tmp_path / "int8.onnx"))
    assert peaks[1] < peaks[0] + 2
