"""Models on the device "cuda", from Python and the command."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import octavo
from devices import to_gpu
from helpers import (
    calibration_reader,
    command_json,
    node,
    normal,
    run_command,
    run_onnxruntime,
    save_model,
    sqnr,
    value,
)

pytestmark = pytest.mark.cuda


def assert_like_the_others(path, calls, floor):
    """Each call is made three times: to be checked, to be recorded, and to be replayed."""
    on_gpu, on_cpu = octavo.Engine(path, device="cuda"), octavo.Engine(path)
    for feeds in calls:
        references = on_cpu.run(feeds), run_onnxruntime(path, feeds)
        for _ in range(3):
            outputs = on_gpu.run(feeds)
            assert outputs.keys() == references[1].keys()
            for name, found in outputs.items():
                assert isinstance(found, np.ndarray)
                for reference in references:
                    assert found.dtype == reference[name].dtype
                    assert sqnr(found, reference[name]) > floor


def images(*batches):
    return [{"image": normal(batch, 3, 16, 16, seed=batch)} for batch in batches]


def test_a_float_model_gives_the_results_of_the_cpu_as_its_shape_changes(classifier):
    assert_like_the_others(classifier, images(1, 5, 2, 1), floor=90)


def test_a_quantized_model_gives_the_results_of_the_cpu_as_its_shape_changes(quantized):
    assert_like_the_others(quantized, images(1, 5, 2, 1), floor=45)


@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        ("QDQ", "QInt8", "QInt8"),
        ("QDQ", "QUInt8", "QInt8"),
        ("QDQ", "QUInt8", "QUInt8"),
        ("QOperator", "QUInt8", "QUInt8"),
    ],
)
@pytest.mark.parametrize("per_channel", [False, True])
def test_files_from_onnxruntimes_quantizer_run(
    classifier, tmp_path, form, activations, weights, per_channel
):
    path = tmp_path / "int8.onnx"
    quantization.quantize_static(
        classifier,
        path,
        calibration_reader(images(2, 3, 4)),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
        per_channel=per_channel,
        reduce_range=True,  # Or ONNX Runtime itself saturates on a CPU without VNNI.
    )
    constants = onnx.load(path).graph.initializer
    assert any(numpy_helper.to_array(c).any() for c in constants if "zero_point" in c.name)
    assert_like_the_others(path, images(3), floor=35)


def test_half_precision_is_close_and_keeps_the_types_of_the_outputs(classifier):
    [feeds] = images(3)
    engine = octavo.Engine(classifier, device="cuda", precision="fp16")
    assert (engine.device, engine.precision) == ("cuda", "fp16")
    logits = engine.run(feeds)["logits"]
    assert logits.dtype == np.float32
    assert 50 < sqnr(logits, run_onnxruntime(classifier, feeds)["logits"]) < 90


def test_a_float16_model_runs_in_half_precision_unless_told_otherwise(tmp_path):
    weights = {"w": np.full((8, 8), 16, np.float16), "v": np.full((8, 8), 1 / 1024, np.float16)}
    nodes = [node("MatMul", "x w", "a"), node("Relu", "a", "b"), node("MatMul", "b v", "y")]
    ports = [[value(name, [2, 8], np.float16)] for name in "xy"]
    path = save_model(tmp_path / "half.onnx", nodes, *ports, weights)
    small, large = ({"x": np.full((2, 8), x, np.float16)} for x in (3, 1000))
    engine = octavo.Engine(path, device="cuda")
    assert engine.precision == "fp16"
    np.testing.assert_array_equal(engine.run(small)["y"], small["x"])
    with pytest.raises(octavo.InputError, match="use the precision 'fp32'"):
        engine.run(large)
    engine = octavo.Engine(path, device="cuda", precision="fp32")
    np.testing.assert_array_equal(engine.run(large)["y"], large["x"])


def test_an_op_with_no_form_on_the_gpu_runs_between_those_that_have_one(with_cpu_op):
    assert_like_the_others(with_cpu_op, [{"x": normal(4, 6, seed=seed)} for seed in (0, 1)], 90)
    layers = command_json("bench", with_cpu_op, "--device", "cuda", "--runs", 2, "--profile")
    assert [layer["device"] for layer in layers["layers"]] == ["cuda", "cpu", "cuda"]


def test_a_shape_may_depend_on_the_data(tmp_path):
    nodes = [
        node("Relu", "x", "positive"),
        node("NonZero", "positive", "places"),
        node("Gather", "positive places", "kept"),
        node("Sqrt", "kept", "y"),
    ]
    path = save_model(tmp_path / "m.onnx", nodes, [value("x", [9])], [value("y", [1, None])])
    calls = [normal(9, seed=1), -np.ones(9, np.float32), normal(9, seed=2)]
    assert_like_the_others(path, [{"x": x} for x in calls], floor=90)
    engine = octavo.Engine(path, device="cuda")
    for x in calls:
        np.testing.assert_allclose(engine.run(to_gpu(x))["y"].numpy(), np.sqrt([x[x > 0]]), 1e-6)


def test_many_threads_share_an_engine(quantized):
    engine = octavo.Engine(quantized, device="cuda")
    calls = images(1, 2, 3) * 6
    expected = [engine.run(feeds)["logits"] for feeds in calls[:3]] * 6
    inputs = [to_gpu(feeds["image"]) for feeds in calls]
    with ThreadPoolExecutor(6) as pool:
        found = pool.map(lambda image: engine.run(image)["logits"].numpy(), inputs)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_is_told_to_spawn(classifier):
    [feeds] = images(1)
    engine = octavo.Engine(classifier, device="cuda")
    expected = engine.run(feeds)["logits"]
    if (child := os.fork()) == 0:
        try:
            engine.run(feeds)
        except octavo.UnsupportedError as error:
            os._exit("spawn" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(engine.run(feeds)["logits"], expected)


def test_bench_names_the_gpu_and_times_the_copies_apart(quantized):
    line = ["bench", quantized, "--device", "cuda", "--runs", 2]
    result = command_json(*line, "--profile")
    assert (result["device"], result["precision"], result["runs"]) == ("cuda", "fp32", 2)
    assert min(result["median_ms"], result["median_with_copies_ms"]) > 0
    assert {layer["device"] for layer in result["layers"]} == {"cuda"}
    assert result["gpu"] in run_command(*line).stdout


@pytest.mark.parametrize("threads", [1, 3])
def test_run_keeps_the_samples_in_order(classifier, classifier_samples, tmp_path, threads):
    out = tmp_path / "out.npz"
    options = ["--device", "cuda", "--threads", threads]
    run_command("run", classifier, "--data", classifier_samples, "-o", out, *options)
    expected = run_onnxruntime(classifier, {"image": np.load(classifier_samples)})["logits"]
    assert sqnr(np.load(out)["logits"], expected) > 90


def test_eval_measures_as_the_cpu_does(classifier, quantized, classifier_samples):
    line = ["eval", quantized, "--data", classifier_samples, "--against", classifier]
    on_gpu, on_cpu = (command_json(*line, "--samples", 8, "--device", d) for d in ("cuda", "cpu"))
    assert on_gpu["samples"] == 8
    assert on_gpu["sqnr_db"] == pytest.approx(on_cpu["sqnr_db"], abs=0.5)


def test_eval_keeps_the_other_model_in_float32(classifier, classifier_samples):
    options = {"against": classifier, "samples": 4, "device": "cuda"}
    assert octavo.evaluate(classifier, classifier_samples, **options)["sqnr_db"] == 200
    halved = octavo.evaluate(classifier, classifier_samples, precision="fp16", **options)
    assert 50 < halved["sqnr_db"] < 90


def scales(path):
    constants = onnx.load(path).graph.initializer
    return {c.name: numpy_helper.to_array(c) for c in constants if "scale" in c.name}


def test_calibration_finds_the_scales_of_the_cpu(classifier, tmp_path):
    samples = normal(10, 3, 16, 16)
    for device, data in ("cpu", samples), ("cuda", to_gpu(samples)):
        small = octavo.quantize(classifier, data, device=device, method="minmax", effort="fast")
        small.save(tmp_path / f"{device}.onnx")
    found, expected = scales(tmp_path / "cuda.onnx"), scales(tmp_path / "cpu.onnx")
    assert found.keys() == expected.keys() != set()
    for name, scale in expected.items():
        np.testing.assert_allclose(found[name], scale, rtol=1e-5)


def test_calibration_gives_the_same_bytes_in_every_run(classifier, classifier_samples, tmp_path):
    line = ["quantize", classifier, "--data", classifier_samples, "--samples", 6, "--device=cuda"]
    for threads in 1, 4:
        report = command_json(*line, "--threads", threads, "-o", tmp_path / f"{threads}.onnx")
        assert report["check"]["sqnr_db"] > 25
    assert (tmp_path / "1.onnx").read_bytes() == (tmp_path / "4.onnx").read_bytes()


def test_calibration_keeps_a_harmful_layer_in_float(tmp_path):
    """The first layer's input has one large channel, which leaves the others few levels."""
    weights = {"w1": normal(8, 8, seed=1), "w2": normal(8, 8, seed=2)}
    weights["w1"][0] = 0
    nodes = [node("MatMul", "x w1", "wide"), node("Tanh", "wide", "t"), node("MatMul", "t w2", "y")]
    ports = [value("x", [1, 8])], [value("y", [1, 8])]
    samples = normal(12, 8, scale=0.3)
    samples[:, 0] *= 1000
    path = save_model(tmp_path / "m.onnx", nodes, *ports, weights)
    report = octavo.quantize(path, samples, device="cuda").report
    assert [layer["name"] for layer in report["float_layers"]] == ["wide"]
    assert report["check"]["sqnr_db"] >= 15
