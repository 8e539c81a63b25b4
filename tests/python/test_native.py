"""The target native, judged on the files that it writes."""

import re
from types import SimpleNamespace

import numpy as np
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
from qdq import Qdq

DENSE = {"strided", "pointwise", "matmul"}


def save_network(path):
    """'x' [n,16,13,13] to 'y' [n,49,72], with a layer of each kind."""
    nodes = [
        node("Conv", "x w1", "winograd", pads=[1, 1, 1, 1]),
        node("Relu", "winograd", "a"),
        node("Conv", "a w2", "strided", pads=[1, 1, 1, 1], strides=[2, 2]),
        node("Relu", "strided", "b"),
        node("Conv", "b w3", "depthwise", pads=[1, 1, 1, 1], group=200),
        node("Conv", "depthwise w4", "pointwise"),
        node("Relu", "pointwise", "c"),
        node("Reshape", "c shape", "flat"),
        node("Transpose", "flat", "rows", perm=[0, 2, 1]),
        node("MatMul", "rows w5", "y", name="matmul"),
    ]
    weights = {
        "w1": normal(38, 16, 3, 3, scale=0.1, seed=1),
        "w2": normal(200, 38, 3, 3, scale=0.1, seed=2),
        "w3": normal(200, 1, 3, 3, scale=0.3, seed=3),
        "w4": normal(256, 200, 1, 1, scale=0.1, seed=4),
        "w5": normal(256, 72, scale=0.1, seed=5),
        "shape": np.array([0, 256, 49]),
    }
    inputs = [value("x", ["n", 16, 13, 13])]
    return save_model(path, nodes, inputs, [value("y", ["n", 49, 72])], weights)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    model, data = save_network(folder / "float.onnx"), folder / "x.npy"
    np.save(data, normal(30, 16, 13, 13, seed=6))
    plain = command_json("quantize", model, "--data", data, "-o", folder / "plain.onnx")
    assert plain["native"] is None
    return SimpleNamespace(folder=folder, model=model, data=data, sqnr=plain["check"]["sqnr_db"])


def runnable_isas(job):
    message = command_error("bench", job.model, env={"OCTAVO_ISA": "none"})
    return re.search(r"runs only: ([\w, ]+)\.", message)[1].split(", ")


@pytest.fixture(scope="module", params=["", "scalar", "avx2", "avx512"])
def env(request, job):
    if request.param and request.param not in runnable_isas(job):
        pytest.skip(f"needs {request.param}")
    return {"OCTAVO_ISA": request.param}


def quantize(job, path, *flags, env=None):
    flags = ("--target", "native", "--data", job.data, *flags)
    return command_json("quantize", job.model, "-o", path, *flags, env=env)


@pytest.fixture(scope="module")
def tuned(job, env):
    path = job.folder / f"native_{env['OCTAVO_ISA']}.onnx"
    return path, quantize(job, path, env=env)


def tunings(report):
    return {layer["name"]: layer["tuning"] for layer in report["native"]["layers"]}


def filters_of(file, name):
    """As [outputs, taps, inputs]."""
    (layer,) = (n for n in file.nodes("Conv", "MatMul") if n.name == name)
    weights = file.constants[file.producers[layer.input[1]].input[0]].astype(np.int64)
    if layer.op_type == "MatMul":
        return weights.T[:, None, :]
    return weights.reshape(*weights.shape[:2], -1).transpose(0, 2, 1)


def assert_bounds_hold(path, report):
    file = Qdq(path)
    for name, tuning in tunings(report).items():
        filters, number = filters_of(file, name), int(tuning.split()[-1])
        assert np.abs(filters[..., 0::2] + filters[..., 1::2]).max() <= 128
        if tuning.startswith("weights within"):
            assert np.abs(filters).max() == number
            continue
        padded = np.pad(np.abs(filters), [(0, 0), (0, 0), (0, -filters.shape[2] % (2 * number))])
        sums = padded.reshape(-1, number // 2, 2, 2).sum(axis=(1, 3))
        assert 240 < sums.max() <= 257, name


def test_the_written_weights_keep_to_their_budgets(env, tuned):
    path, report = tuned
    assert env["OCTAVO_ISA"] in ("", report["native"]["isa"])
    assert set(tunings(report)) <= DENSE
    if env["OCTAVO_ISA"]:
        assert set(tunings(report)) == (set() if env["OCTAVO_ISA"] == "scalar" else DENSE)
    assert_bounds_hold(path, report)


def test_it_costs_no_more_than_its_share(job, tuned):
    _, report = tuned
    loss = job.sqnr - report["check"]["sqnr_db"]
    assert loss < 4.2
    assert (report["native"]["loss_db"] or 0) == pytest.approx(loss, abs=0.5)


def test_onnx_runtime_and_other_instruction_sets_agree(job, tuned):
    path, report = tuned
    feeds = {"x": np.load(job.data)}
    theirs = run_onnxruntime(path, feeds)["y"]
    assert sqnr(theirs, run_onnxruntime(job.model, feeds)["y"]) > report["check"]["sqnr_db"] - 1
    for isa in ("", "scalar"):
        out = path.with_suffix(".npz")
        run_command("run", path, "--data", job.data, "-o", out, env={"OCTAVO_ISA": isa})
        assert sqnr(np.load(out)["y"], theirs) > 40


def test_the_engine_pairs_the_layers_with_small_weights(env, tuned):
    path, report = tuned
    small = {name for name, tuning in tunings(report).items() if "within" in tuning}
    if not small:
        pytest.skip("needs an AMD processor with a dot product")
    profile = command_json("bench", path, "--threads", 1, "--seconds", 0.01, "--profile", env=env)
    assert {layer["name"] for layer in profile["layers"] if layer["tactic"] == "paired"} == small


def test_nearest_rounding_takes_only_harmless_budgets(job, env, tmp_path):
    path = tmp_path / "fast.onnx"
    plain = command_json("quantize", job.model, "--data", job.data, "-o", path, "--effort", "fast")
    report = quantize(job, path, "--effort", "fast", env=env)
    assert report["native"]["loss_db"] is None
    assert report["check"]["sqnr_db"] > plain["check"]["sqnr_db"] - 1
    assert_bounds_hold(path, report)


def test_the_floor_comes_before_speed(job, env, tmp_path):
    path = tmp_path / "floor.onnx"
    report = quantize(job, path, "--strict", "--min-sqnr", job.sqnr - 0.1, env=env)
    assert report["check"]["sqnr_db"] >= job.sqnr - 0.1
    assert_bounds_hold(path, report)


def test_stored_statistics_serve_it(job, env, tmp_path):
    path, stats = tmp_path / "stored.onnx", tmp_path / "x.stats"
    run_command("calibrate", job.model, "--data", job.data, "-o", stats)
    unchecked = command_json(
        "quantize", job.model, "--ranges", stats, "--target", "native", "-o", path, env=env
    )
    assert_bounds_hold(path, unchecked)
    report = quantize(job, path, "--ranges", stats, "--effort", "full", env=env)
    assert tunings(report) or env["OCTAVO_ISA"] in ("", "scalar")
    assert report["check"]["sqnr_db"] > job.sqnr - 4.5
    assert_bounds_hold(path, report)


@pytest.mark.parametrize("outlier", [1, 300])
def test_queries_and_keys_are_rounded_where_they_can_bear_it(outlier, tmp_path):
    nodes = [node("MatMul", f"x w{name}", name) for name in "qkv"] + [
        node("Transpose", "k", "keys", perm=[0, 2, 1]),
        node("MatMul", "q keys", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares v", "mixed"),
        node("MatMul", "mixed wy", "y"),
    ]
    weights = {f"w{name}": normal(32, 32, scale=0.07, seed=ord(name)) for name in "qkvy"}
    # The scores stay the same, but one channel takes all of each range.
    weights["wq"][:, 0] *= outlier
    weights["wk"][:, 0] /= outlier
    ports = [value(name, ["n", 64, 32]) for name in "xy"]
    model = save_model(tmp_path / "float.onnx", nodes, ports[:1], ports[1:], weights)
    feeds, data, path = {"x": normal(20, 64, 32)}, tmp_path / "x.npy", tmp_path / "native.onnx"
    np.save(data, feeds["x"])
    report = command_json("quantize", model, "--data", data, "--target", "native", "-o", path)
    has_dot_product = report["native"]["isa"] not in ("scalar", "neon", "avx2", "avx512")
    is_rounded = outlier == 1 and has_dot_product
    assert ("scores" in tunings(report)) == is_rounded
    assert ({"q", "k"} <= set(Qdq(path).scales())) == is_rounded
    assert sqnr(run_onnxruntime(path, feeds)["y"], run_onnxruntime(model, feeds)["y"]) > 30
    profile = command_json("bench", path, "--threads", 1, "--seconds", 0.01, "--profile")
    assert any("exact" in layer["tactic"] for layer in profile["layers"]) == is_rounded


def test_the_summary_and_the_page_say_what_was_tuned(job, env, tuned, tmp_path):
    path, report = tuned
    again, page = tmp_path / "again.onnx", tmp_path / "page.html"
    flags = ("--target", "native", "--data", job.data, "--report", page, "--threads", 3)
    summary = run_command("quantize", job.model, "-o", again, *flags, env=env).stdout
    assert again.read_bytes() == path.read_bytes()
    assert f"Tuned for {report['native']['isa']}" in summary
    assert f"Tuned for<dd>{report['native']['isa']}" in page.read_text()
    for tuning in tunings(report).values():
        assert tuning in summary
        assert tuning in page.read_text()
