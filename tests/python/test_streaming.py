"""`--state`, compared with hand-written loops in ONNX Runtime and LiteRT."""

import itertools
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import litert
import octavo
from helpers import command_error, node, normal, run_command, save_model, sqnr, value
from octavo.data import fn, pipeline_def

EXAMPLE = Path(__file__).parents[2] / "examples" / "streaming.py"
STATE = {"next": "h"}
FLAG = ["--state", "next=h"]
X = normal(120, 6, seed=7)
ZEROS = np.zeros((1, 8), np.float32)


def save_cell(path, state_shape=("batch", 8), batch="batch"):
    """From 'h' and 'x' [batch,6] to 'next', which is mostly 'h', and 'y' [batch,3]."""
    nodes = [
        node("MatMul", "x w", "fresh"),
        node("MatMul", "h r", "kept"),
        node("Add", "fresh kept", "next"),
        node("Tanh", "next", "squashed"),
        node("MatMul", "squashed v", "y"),
    ]
    weights = {
        "w": normal(6, 8, scale=0.1, seed=1),
        "r": 0.9 * np.linalg.qr(normal(8, 8, seed=2))[0],
        "v": normal(8, 3, seed=3),
    }
    inputs = [value("h", state_shape), value("x", [batch, 6])]
    return save_model(path, nodes, inputs, [value("next", None), value("y", None)], weights)


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    return save_cell(tmp_path_factory.mktemp("cell") / "cell.onnx")


@pytest.fixture(scope="module")
def small_cell(cell):
    path = cell.with_name("int8.onnx")
    octavo.quantize(cell, X, state=STATE).save(path)
    return path


def loop(path, calls, state=ZEROS):
    """ONNX Runtime's 'y' for each call's 'x'."""
    session = onnxruntime.InferenceSession(str(path))
    results = []
    for x in calls:
        y, state = session.run(["y", "next"], {"x": x, "h": state})
        results.append(y)
    return np.concatenate(results)


def run(model, data, folder, *flags):
    """What `octavo run` gives for a path, an array or a dict of arrays."""
    if isinstance(data, dict):
        np.savez(folder / "data.npz", **data)
        data = folder / "data.npz"
    elif isinstance(data, np.ndarray):
        np.save(folder / "data.npy", data)
        data = folder / "data.npy"
    run_command("run", model, "--data", data, "-o", folder / "out.npz", *flags)
    return np.load(folder / "out.npz")


def figure(result, output="y"):
    return next(entry["sqnr_db"] for entry in result["outputs"] if entry["name"] == output)


def test_run_equals_a_loop(cell, tmp_path):
    expected = loop(cell, X[:, None])
    assert sqnr(run(cell, X, tmp_path, *FLAG)["y"], expected) > 100
    assert sqnr(run(cell, X, tmp_path, *FLAG, "--samples", 7)["y"], expected[:7]) > 100


def test_streams_side_by_side_take_their_batch_from_the_data(cell, tmp_path):
    calls = X.reshape(40, 3, 6)
    expected = loop(cell, calls, ZEROS.repeat(3, 0))
    assert sqnr(run(cell, calls, tmp_path, *FLAG)["y"], expected) > 100


def test_the_data_may_give_the_first_state(cell, tmp_path):
    start = normal(1, 8)
    expected = loop(cell, X[:, None], start)
    assert sqnr(run(cell, {"x": X, "h": start}, tmp_path, *FLAG)["y"], expected) > 100

    calls = tmp_path / "calls"
    calls.mkdir()
    np.savez(calls / "frame0.npz", x=X[:1], h=start)
    for i in range(1, 12):
        np.save(calls / f"frame{i}.npy", X[i : i + 1])
    assert sqnr(run(cell, calls, tmp_path, *FLAG)["y"], expected[:12]) > 100


@pytest.fixture
def motion(tmp_path):
    """A model whose 'y' is an image less the one before. The folder 'frames' is beside it."""
    (tmp_path / "frames").mkdir()
    for i in range(1, 13):
        Image.new("RGB", (2, 2), (i * i, 0, 0)).save(tmp_path / "frames" / f"frame{i}.png")
    nodes = [node("Sub", "x h", "y"), node("Identity", "x", "next")]
    ports = [[value(name, ["n", 3, 2, 2]) for name in pair] for pair in (("x", "h"), ("y", "next"))]
    return save_model(tmp_path / "motion.onnx", nodes, *ports)


def test_images_are_taken_in_counting_order(motion, tmp_path):
    y = run(motion, tmp_path / "frames", tmp_path, *FLAG, "--preprocess", "raw")["y"]
    assert y[:, 0, 0, 0].tolist() == list(range(1, 25, 2))
    paired = octavo.load(motion, shape={"x": (2, 3, 2, 2)})
    with pytest.raises(octavo.InputError, match="takes 2 samples in a call"):
        octavo.evaluate(paired, tmp_path / "frames", against=paired, state=STATE, preprocess="raw")


def test_stored_ranges_take_the_options_for_images_without_data(motion, tmp_path):
    nodes = [node("Sub", "x h", "d"), node("Conv", "d w", "y"), node("Identity", "x", "next")]
    ports = [[value(name, ["n", 3, 2, 2]) for name in pair] for pair in (("x", "h"), ("y", "next"))]
    model = save_model(tmp_path / "layer.onnx", nodes, *ports, {"w": normal(3, 3, 1, 1)})
    ranges = octavo.calibrate(model, normal(6, 3, 2, 2), state=STATE)
    small = octavo.quantize(model, ranges=ranges, state=STATE, preprocess="raw")
    small.save(saved := tmp_path / "small.onnx")
    assert run(saved, tmp_path / "frames", tmp_path)["y"].shape == (12, 3, 2, 2)


def test_a_pipeline_keeps_its_own_order_and_must_not_shuffle(motion, tmp_path):
    @pipeline_def(batch_size=4, num_threads=1, seed=1)
    def frames(shuffle):
        paths = [str(tmp_path / "frames" / f"frame{i}.png") for i in (3, 10, 2)]
        files, _ = fn.readers.file(files=paths, random_shuffle=shuffle)
        return fn.crop_mirror_normalize(fn.decoders.image(files))

    saved = tmp_path / "pipeline.json"
    frames(False).serialize(filename=saved)
    assert run(motion, saved, tmp_path, *FLAG)["y"][:, 0, 0, 0].tolist() == [9, 91, -96]
    frames(True).serialize(filename=saved)
    with pytest.raises(octavo.InputError, match="the pipeline shuffles"):
        octavo.evaluate(motion, saved, against=motion, state=STATE)


def save_cache(path, length):
    """Its state is every 'x' so far, and 'y' is their mean."""
    nodes = [node("Concat", "h x", "next", axis=1), node("ReduceMean", "next", "y", axes=[1])]
    inputs = [value("x", ["batch", 1, 6]), value("h", ["batch", length, 6])]
    return save_model(path, nodes, inputs, [value("y", None), value("next", None)])


def test_a_cache_starts_empty_and_grows(tmp_path):
    y = run(save_cache(tmp_path / "model.onnx", "past"), X[:9, None], tmp_path, *FLAG)["y"]
    assert sqnr(y[:, 0], np.cumsum(X[:9], 0) / np.arange(1, 10)[:, None]) > 100
    fixed = save_cache(tmp_path / "fixed.onnx", 4)
    with pytest.raises(octavo.InputError, match="may grow only where its input's size is open"):
        octavo.evaluate(fixed, X[:9, None], against=fixed, state=STATE)


def test_a_size_that_cannot_be_told_is_asked_for(tmp_path):
    nodes = [node("Neg", "h", "next"), node("Add", "x h", "y")]
    inputs = [value("x", [1, 1]), value("h", [1, "size"])]
    model = save_model(tmp_path / "m.onnx", nodes, inputs, [value("y", None), value("next", None)])
    np.save(tmp_path / "x.npy", X[:, :1])
    words = ["run", model, "--data", tmp_path / "x.npy", "-o", tmp_path / "y.npz", *FLAG]
    assert "--shape h=" in command_error(*words)
    assert run(model, X[:, :1], tmp_path, *FLAG, "--shape", "h=1x5")["y"].shape == (120, 5)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X, {"state": {"h": "next"}}, "write --state next=h"),
        (X, {"state": {"nxt": "h"}}, r"no output 'nxt'.*\('next', 'y'\).*\('h', 'x'\)"),
        (X, {"state": {"next": "state"}}, "no input 'state'"),
        (X, {"state": {"y": "h"}}, r"output 'y' is \[\?,3\].*input 'h'.*\[\?,8\]"),
        (X, {"state": STATE | {"y": "h"}}, "already takes another output"),
        (X, {"state": STATE, "set": {"h": 0}}, "both --state and --set"),
        (X, {}, "--state OUT=IN"),
        ({"x": X, "h": normal(120, 8)}, {"state": STATE}, "the data gives it too"),
        ([{"x": X[:1], "h": ZEROS}] * 3, {"state": STATE}, "the data gives it too"),
        ([X[:1], X[:1], [ZEROS, X[:1]]], {"state": STATE}, "sample 2.*the data gives it too"),
        ({"x": X, "h": normal(1, 7)}, {"state": STATE}, r"input 'h' expects the shape"),
    ],
)
def test_mistakes_are_named(cell, data, options, message):
    with pytest.raises(octavo.InputError, match=message):
        octavo.quantize(cell, data, **options)


def test_types_must_match(tmp_path):
    nodes = [node("Add", "x h", "y"), node("Cast", "y", "next", to=7)]
    inputs = [value("x", [1, 6]), value("h", [1, 6])]
    outputs = [value("y", None), value("next", None, np.int64)]
    model = save_model(tmp_path / "model.onnx", nodes, inputs, outputs)
    with pytest.raises(octavo.InputError, match="'next' is int64, and input 'h' takes float32"):
        octavo.evaluate(model, X, against=model, state=STATE)


def test_float16_and_integer_states(tmp_path):
    nodes = [
        node("MatMul", "x w", "fresh"),
        node("Sub", "fresh h", "change"),
        node("Tanh", "change", "next"),
        node("Add", "count one", "next_count"),
    ]
    inputs = [value("x", [1, 6], np.float16), value("h", [1, 8], np.float16)]
    inputs.append(value("count", [], np.int64))
    outputs = [value("next", None, np.float16), value("next_count", None, np.int64)]
    weights = {"w": normal(6, 8).astype(np.float16), "one": np.int64(1)}
    model = save_model(tmp_path / "model.onnx", nodes, inputs, outputs, weights)
    small = tmp_path / "int8.onnx"
    octavo.quantize(model, X, state=STATE | {"next_count": "count"}, io="int8").save(small)
    assert figure(octavo.evaluate(small, X, against=model), "next") > 25
    assert run(small, X, tmp_path)["next_count"].tolist() == list(range(1, 121))


def test_consecutive_samples_never_share_a_call(tmp_path):
    model = save_cell(tmp_path / "model.onnx", (4, 8), batch=4)
    with pytest.raises(octavo.InputError, match="one axis more"):
        octavo.quantize(model, X, state=STATE)


def test_eval_gives_each_model_its_own_state(cell, small_cell):
    expected = sqnr(loop(small_cell, X[:, None]), loop(cell, X[:, None]))
    results = [
        octavo.evaluate(small_cell, data, against=cell, threads=threads, state=STATE)
        for data, threads in ((X, 1), (X, 3), (iter(X[:, None]), 2))
    ]
    assert results[0] == results[1] == results[2]
    assert figure(results[0]) == pytest.approx(expected, abs=0.5)


def test_an_endless_stream_is_cut_short(cell, small_cell):
    endless = octavo.evaluate(small_cell, itertools.cycle(X[:, None]), against=cell, samples=50)
    assert endless == octavo.evaluate(small_cell, X[:50], against=cell)


def test_the_quantized_model_knows_its_state(cell, small_cell, tmp_path):
    assert sqnr(run(small_cell, X, tmp_path)["y"], loop(small_cell, X[:, None])) > 30
    # Data that holds the state is fed as it is.
    feeds = {"x": X, "h": normal(120, 8, scale=0.3)}
    expected = octavo.Engine(small_cell).run(feeds)["y"]
    assert sqnr(run(small_cell, feeds, tmp_path)["y"], expected) > 100
    calls = [{name: array[i : i + 1] for name, array in feeds.items()} for i in range(120)]
    assert octavo.evaluate(small_cell, calls, against=cell) == octavo.evaluate(
        small_cell, feeds, against=cell
    )


def test_calibration_sees_the_float_states(cell):
    """With eval_data nothing is held out, so the states can be given as ordinary data too."""
    engine = octavo.Engine(cell)
    states = [ZEROS]
    for x in X[:-1]:
        states.append(engine.run({"x": x[None], "h": states[-1]})["next"])
    filled = {"x": X, "h": np.concatenate(states)}
    options = {"samples": 10, "effort": "fast", "min_sqnr": 0}
    expected = octavo.quantize(cell, filled, eval_data=filled, **options)
    for data, threads in ((X, 1), (iter(X[:, None]), 3)):
        found = octavo.quantize(cell, data, eval_data=X, state=STATE, threads=threads, **options)
        np.testing.assert_equal(*(octavo.Engine(m).run(filled) for m in (found, expected)))

    stored = [
        octavo.quantize(cell, ranges=octavo.calibrate(cell, data, samples=10, state=state))
        for data, state in ((filled, None), (iter(X[:, None]), STATE))
    ]
    np.testing.assert_equal(*(octavo.Engine(model).run(filled) for model in stored))


def test_the_check_shows_drift(cell):
    """It starts both models from the float state, in the middle fifth of the stream."""
    small = octavo.quantize(cell, X, state=STATE, effort="fast")

    def carried(model, calls, state):
        engine, results = octavo.Engine(model), []
        for x in calls:
            outputs = engine.run({"x": x[None], "h": state})
            state = outputs["next"]
            results.append(outputs["y"])
        return np.concatenate(results), state

    _, start = carried(cell, X[:48], ZEROS)
    found, expected = (carried(model, X[48:72], start)[0] for model in (small, cell))
    assert figure(small.report["check"]) == pytest.approx(sqnr(found, expected), abs=0.1)


def litert_loop(model, calls):
    inputs, outputs = litert.ports(model)
    runner = litert.interpreter(model, "reference").get_signature_runner()
    state, results = ZEROS, []
    for x in calls:
        stored = runner(x=litert.to_stored(x, inputs["x"]), h=litert.to_stored(state, inputs["h"]))
        state = litert.to_real(stored["next"], outputs["next"])
        results.append(stored["y"])
    return np.concatenate(results)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_an_integer_state_has_one_scale(cell, tmp_path, suffix):
    path = tmp_path / f"int8{suffix}"
    octavo.quantize(cell, X, state=STATE, io="int8", target=suffix[1:]).save(path)
    small = octavo.load(path)
    assert small.input_scales["h"] == small.output_scales["next"]
    assert figure(octavo.evaluate(path, X, against=cell)) > 20


def test_an_integer_state_with_two_scales_is_converted(cell, tmp_path):
    path = tmp_path / "int8.tflite"
    data = {"x": X, "h": normal(120, 8) + 1}
    octavo.quantize(cell, data, io="int8", target="tflite", min_sqnr=0).save(path)
    small = octavo.load(path)
    assert small.input_scales["h"].zero_point not in (0, small.output_scales["next"].zero_point)
    assert sqnr(run(path, X, tmp_path, *FLAG)["y"], litert_loop(path, X[:, None])) > 30


def test_the_example_runs_and_beats_a_state_of_zeros(tmp_path):
    out = tmp_path / "int8.onnx"
    process = subprocess.run(
        [sys.executable, EXAMPLE, "-o", out], capture_output=True, text=True, check=True
    )
    carried = float(re.search(r"own state: ([\d.]+) dB", process.stdout)[1])
    assert carried > 30

    example = runpy.run_path(str(EXAMPLE))
    model = octavo.load(tmp_path / "streaming-float.onnx")
    chunks, unseen = np.array_split(example["make_chunks"](), 2)
    zeros = octavo.quantize(model, chunks, set={"memory": 0})
    found, expected = (
        example["run_stream"](each, unseen, {"next_memory": "memory"}) for each in (zeros, model)
    )
    assert carried > sqnr(found, expected) + 15
