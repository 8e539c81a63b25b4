"""Calibration caches: writing them, and building from them, each in a process of its own."""

import numpy as np
import onnx
import pytest

from helpers import (
    command_error,
    command_json,
    node,
    normal,
    run_command,
    run_onnxruntime,
    save_model,
    sqnr,
    value,
)
from qdq import Qdq, read_cache, residual_samples, save_residual_network, write_cache

NEEDED = {"a", "b", "stem", "shortcut", "block", "silu", "clipped", "flat"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_residual_network(tmp_path_factory.mktemp("caches") / "model.onnx")


@pytest.fixture(scope="module")
def data(model):
    np.savez(model.with_suffix(".npz"), **residual_samples())
    return model.with_suffix(".npz")


@pytest.fixture(scope="module")
def cache(model, data):
    run_command("calibrate", model, "--data", data, "-o", model.with_suffix(".cache"))
    return model.with_suffix(".cache")


def build(model, cache, *options):
    """Quantizes with the cache, and gives the file and what was printed."""
    out = cache.with_suffix(".int8.onnx")
    return out, run_command("quantize", model, "--ranges", cache, "-o", out, *options).stdout


def refusal(model, cache, *options):
    out = cache.with_suffix(".refused.onnx")
    message = command_error("quantize", model, "--ranges", cache, "-o", out, *options)
    assert not out.exists()
    return message


def largest_magnitudes(path, feeds):
    """Of every float tensor of a model, as ONNX Runtime computes them."""
    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=n.output[0]) for n in model.graph.node)
    onnx.save(model, path.with_suffix(".all.onnx"))
    tensors = feeds | run_onnxruntime(path.with_suffix(".all.onnx"), feeds)
    return {name: np.abs(tensor).max() for name, tensor in tensors.items()}


def rename(path, name_of_node):
    """Numbers the inner tensors, as old exporters did, and names each node by its place."""
    model = onnx.load(path)
    ports = {output.name for output in model.graph.output}
    inner = [n.output[0] for n in model.graph.node if n.output[0] not in ports]
    numbers = {name: str(100 + i) for i, name in enumerate(inner)}
    for i, each in enumerate(model.graph.node):
        each.name = name_of_node(i)
        each.input[:] = [numbers.get(name, name) for name in each.input]
        each.output[:] = [numbers.get(name, name) for name in each.output]
    onnx.save(model, path)


@pytest.mark.parametrize("name_of_node", [None, lambda _: "", lambda i: str(101 + i)])
def test_a_cache_builds_the_model_that_its_samples_do(tmp_path, data, name_of_node):
    model, cache = save_residual_network(tmp_path / "model.onnx"), tmp_path / "model.cache"
    if name_of_node:
        rename(model, name_of_node)
    run_command("calibrate", model, "--data", data, "-o", cache)
    assert cache.read_text().startswith("TRT-8601-EntropyCalibration2\n")

    out, printed = build(model, cache)
    assert "unchecked" in printed
    assert "Unmatched" not in printed
    first = out.read_bytes()
    assert build(model, cache, "--threads", 1)[0].read_bytes() == first
    scales = Qdq(out).scales()
    assert len(scales) == len(NEEDED)
    assert scales.items() <= read_cache(cache).items()

    direct = tmp_path / "direct.onnx"
    recipe = ["--target", "tensorrt", "--method", "entropy", "--effort", "fast"]
    run_command("quantize", model, "--data", data, "--eval-data", data, *recipe, "-o", direct)
    assert Qdq(direct).scales() == scales
    actual = run_onnxruntime(out, residual_samples())
    for name, expected in run_onnxruntime(model, residual_samples()).items():
        assert sqnr(actual[name], expected) > 20


def test_each_line_is_of_the_tensor_that_it_names(model, data, tmp_path):
    cache = tmp_path / "minmax.cache"
    options = ["--method", "minmax", "--tensorrt-version", "10.3"]
    run_command("calibrate", model, "--data", data, *options, "-o", cache)
    assert cache.read_text().startswith("TRT-100300-MinMaxCalibration\n")
    scales, largest = read_cache(cache), largest_magnitudes(model, residual_samples())
    assert set(largest) - set(scales) == {"conv_a", "gate"}
    assert scales == pytest.approx({name: largest[name] / 127 for name in scales}, rel=1e-4)


@pytest.mark.parametrize("layout", ["first", "last"])
def test_no_line_has_the_numbers_of_a_rewritten_tensor(tmp_path, layout):
    nodes = [
        node("Transpose", "x", "planes", perm=[0, 3, 1, 2] if layout == "last" else [0, 1, 2, 3]),
        node("Add", "planes c1", "shifted"),
        node("Mul", "shifted c2", "scaled"),
        node("Mul", "scaled c2", "again"),
        node("Conv", "again w1", "conv"),
        node("Reshape", "conv shape", "rows"),
        node("Mul", "rows c2", "louder"),
        node("Relu", "louder", "active"),
        node("Flatten", "active", "flat"),
        node("Transpose", "flat", "columns"),
        node("Gemm", "columns w2", "y", transA=1, alpha=3.0),
    ]
    weights = {"c1": np.float32(9), "c2": np.float32(4), "shape": np.array([-1, 4, 16])}
    weights |= {"w1": normal(4, 4, 1, 1), "w2": normal(64, 3)}
    ports = [value("x", ["n", 4, 4, 4])], [value("y", ["n", 3])]
    model = save_model(tmp_path / "model.onnx", nodes, *ports, weights)
    feeds, cache = {"x": normal(8, 4, 4, 4)}, tmp_path / "model.cache"
    np.savez(tmp_path / "data.npz", **feeds)
    run_command(
        "calibrate", model, "--data", tmp_path / "data.npz", "--method", "minmax", "-o", cache
    )
    scales, largest = read_cache(cache), largest_magnitudes(model, feeds)
    assert scales == pytest.approx({name: largest[name] / 127 for name in scales}, rel=1e-4)
    assert len(Qdq(build(model, cache)[0]).scales()) == 2


def test_a_foreign_cache_gives_exactly_its_scales(model, tmp_path):
    names = ["a", "b"] + [n.output[0] for n in onnx.load(model).graph.node]
    scales = {name: (i + 5) / 256 for i, name in enumerate(names)}
    extra = {f"(Unnamed Layer* {i}) [Convolution]_output": 1 for i in range(30)} | {"stray": 1}
    out, printed = build(model, write_cache(tmp_path / "full.cache", scales | extra))
    assert Qdq(out).scales() == {name: scales[name] for name in NEEDED}
    assert "(31)" in printed
    assert all(name in printed for name in extra)

    # A tensor that only holds another's elements can use that one's line.
    fused = {name: scales[name] for name in NEEDED - {"flat", "silu"} | {"pooled", "kept"}}
    found = Qdq(build(model, write_cache(tmp_path / "fused.cache", fused))[0]).scales()
    assert (found["flat"], found["silu"]) == (scales["pooled"], scales["kept"])


def test_missing_lines_are_listed_or_measured(model, data, cache, tmp_path):
    whole = read_cache(cache)
    scales = {name: scale for name, scale in whole.items() if name != "stem"} | {"block": 0}
    holed = write_cache(tmp_path / "holed.cache", scales)
    assert refusal(model, holed).split()[-2:] == ["'stem'", "'block'"]

    out, printed = build(model, holed, "--data", data)
    assert printed.split("measured on the data (2)")[1].split()[:2] == ["stem", "block"]
    found = Qdq(out).scales()
    for name in ("stem", "block"):
        assert found.pop(name) == pytest.approx(whole[name], rel=0.5)
    assert found.items() <= whole.items()


def test_a_cache_of_another_model_is_refused(model, data, cache, classifier, tmp_path):
    assert "another model" in refusal(classifier, cache)
    deeper = read_cache(cache) | {f"layer{i}": 1 for i in range(20)}
    assert "'layer0'" in refusal(model, write_cache(tmp_path / "deeper.cache", deeper))
    few = write_cache(tmp_path / "few.cache", {"a": 1, "left": 1, "right": 1})
    assert "another model" in refusal(model, few, "--data", data)

    louder = save_residual_network(tmp_path / "louder.onnx", gain=200)
    other = tmp_path / "louder.cache"
    run_command("calibrate", louder, "--data", data, "-o", other)
    assert "other weights" in refusal(model, other, "--data", data)


def test_a_cache_that_was_saved_on_windows_gives_the_same_model(model, cache, tmp_path):
    header, *lines = cache.read_text().splitlines()
    lines = [f"{name}: {bits.upper()} " for name, bits in (line.split(": ") for line in lines)]
    edited = tmp_path / "calibration.table"
    edited.write_bytes("\r\n\r\n".join([header, *lines]).encode("utf-8-sig"))
    assert command_json("inspect", edited)["scales"] == pytest.approx(read_cache(cache))
    assert build(model, edited)[0].read_bytes() == build(model, cache)[0].read_bytes()

    edited.write_bytes(cache.read_bytes()[:-4])
    assert f"line {len(lines) + 1}: the file is cut off" in refusal(model, edited)
    edited.write_text(cache.read_text(), "utf-16")
    assert "UTF-16" in refusal(model, edited)


def test_names_may_hold_colons_spaces_and_brackets(tmp_path):
    name = "net/my layer [1]: (x):0"
    nodes = [node("MatMul", "x w", "h"), node("Relu", "h", "r"), node("MatMul", "r w", "y")]
    nodes[1].output[0] = nodes[2].input[0] = name
    ports = [value("x", ["n", 4])], [value("y", ["n", 4])]
    model = save_model(tmp_path / "model.onnx", nodes, *ports, {"w": normal(4, 4)})
    scales = {"x": 0.25, name: 0.5}
    assert Qdq(build(model, write_cache(tmp_path / "a.cache", scales))[0]).scales() == scales


def test_a_layer_whose_input_no_cache_can_name_stays_in_float(tmp_path):
    nodes = [
        node("RNN", "x w r", "states", hidden_size=4),
        node("Tanh", "states", "bent"),
        node("MatMul", "bent head", "y"),
    ]
    weights = {"w": normal(1, 4, 3), "r": normal(1, 4, 4), "head": normal(4, 2)}
    ports = [value("x", [3, 1, 3])], [value("y", [3, 1, 1, 2])]
    model = save_model(tmp_path / "model.onnx", nodes, *ports, weights)
    out, printed = build(model, write_cache(tmp_path / "a.cache", {"x": 0.25, "bent": 0.5}))
    assert "a cache has no line" in printed
    assert set(Qdq(out).scales().values()) == {0.25, 0.5}
