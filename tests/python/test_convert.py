"""The command line across formats: signatures, integer inputs and outputs, and kept scales."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import octavo
from helpers import (
    command_error,
    command_json,
    normal,
    run_command,
    run_onnxruntime,
    save_classifier,
    sqnr,
)
from litert import interpreter, ports, run_litert, to_real, to_stored, unpack
from runtimes import run_openvino

SIZE = 12


class TwoHeads(tf.Module):
    def __init__(self):
        super().__init__()
        self.kernel = tf.Variable(normal(3, 3, 3, 64, scale=0.2, seed=1))
        self.dense = tf.Variable(normal(64, 40, scale=0.2, seed=2))

    def features(self, image):
        return tf.reduce_max(tf.nn.relu(tf.nn.conv2d(image, self.kernel, 2, "SAME")), [1, 2])

    @tf.function(input_signature=[tf.TensorSpec([None, SIZE, SIZE, 3])])
    def classify(self, image):
        return {"logits": self.features(image) @ self.dense}

    @tf.function(input_signature=[tf.TensorSpec([None, SIZE, SIZE, 3])])
    def embed(self, image):
        return {"features": self.features(image)}


@pytest.fixture(scope="module")
def module():
    return TwoHeads()


@pytest.fixture(scope="module")
def saved_model(module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "model"
    signatures = {"serving_default": module.classify, "embed": module.embed}
    tf.saved_model.save(module, str(folder), signatures)
    return folder


@pytest.fixture(scope="module")
def pixels():
    return np.random.default_rng(0).integers(0, 256, (24, SIZE, SIZE, 3), np.uint8)


@pytest.fixture(scope="module")
def photos(pixels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(folder / f"{index:02}.png")
    return folder


def test_inspect_lists_signatures_and_a_wrong_one_is_refused(saved_model, classifier):
    assert sorted(command_json("inspect", saved_model)["signatures"]) == [
        "embed",
        "serving_default",
    ]
    chosen = command_json("inspect", saved_model / "saved_model.pb", "--signature", "embed")
    assert [output["name"] for output in chosen["outputs"]] == ["features"]
    assert "'embed'" in command_error("inspect", saved_model, "--signature", "embedding")
    assert "no signatures" in command_error("inspect", classifier, "--signature", "embed")


def test_a_tflite_file_gets_every_signature_unless_one_is_chosen(module, saved_model, tmp_path):
    both, one = tmp_path / "both.tflite", tmp_path / "one.tflite"
    run_command("convert", saved_model, "-o", both)
    image = normal(3, SIZE, SIZE, 3)
    for key, function in [("serving_default", module.classify), ("embed", module.embed)]:
        [(name, expected)] = function(image).items()
        assert sqnr(run_litert(both, {"image": image}, signature=key)[name], expected) > 100
    run_command("convert", both, "--signature", "embed", "-o", one)
    assert list(interpreter(one).get_signature_list()) == ["embed"]
    assert "--signature" in run_command("convert", both, "-o", tmp_path / "one.onnx").stderr


def test_the_two_keys_of_a_keras_export_are_one_signature(module, tmp_path):
    signatures = dict.fromkeys(["serve", "serving_default"], module.classify)
    tf.saved_model.save(module, str(tmp_path / "model"), signatures)
    assert run_command("convert", tmp_path / "model", "-o", tmp_path / "out.tflite").stderr == ""
    assert list(interpreter(tmp_path / "out.tflite").get_signature_list()) == ["serving_default"]


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
@pytest.mark.parametrize(("weights", "share", "floor"), [("fp16", 0.65, 60), ("int8", 0.5, 30)])
def test_smaller_weights(module, saved_model, tmp_path, suffix, weights, share, floor):
    whole, small, again = (tmp_path / f"{name}.{suffix}" for name in ("whole", "small", "again"))
    source = [saved_model, "--signature", "serving_default"]
    run_command("convert", *source, "-o", whole)
    run_command("convert", *source, "--weights", weights, "-o", small)
    assert small.stat().st_size < share * whole.stat().st_size
    image = normal(2, SIZE, SIZE, 3)
    run = run_litert if suffix == "tflite" else run_onnxruntime
    assert sqnr(run(small, {"image": image})["logits"], module.classify(image)["logits"]) > floor
    if suffix == "tflite":
        run_command("convert", small, "-o", again)
        assert again.stat().st_size < share * whole.stat().st_size


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_integer_ports_take_images_reals_or_integers(saved_model, photos, pixels, tmp_path, io):
    out = tmp_path / "int8.tflite"
    data = ["--data", photos, "--preprocess", "unit"]
    report = command_json("quantize", saved_model, *data, "--io", io, "-o", out)
    inputs, outputs = ports(out)
    for [printed], port in [
        (report["inputs"], inputs["image"]),
        (report["outputs"], outputs["logits"]),
    ]:
        assert printed["dtype"] == io == np.dtype(port["dtype"]).name
        assert (printed["scale"], printed["zero_point"]) == port["quantization"]

    reals = (pixels / 255).astype(np.float32)
    stored = to_stored(reals, inputs["image"])
    expected = run_litert(out, {"image": stored})["logits"]
    np.save(tmp_path / "reals.npy", reals)
    np.save(tmp_path / "stored.npy", stored)
    for source in (photos, tmp_path / "reals.npy", tmp_path / "stored.npy"):
        run_command("run", out, "--data", source, "-o", tmp_path / "out.npz")
        logits = np.load(tmp_path / "out.npz")["logits"]
        assert logits.dtype == io
        assert np.abs(logits.astype(int) - expected).max() <= 1

    measured = command_json("eval", out, "--data", photos, "--against", saved_model)
    floats = octavo.Engine(saved_model).run({"image": reals})["logits"]
    in_litert = sqnr(to_real(expected, outputs["logits"]), floats)
    assert measured["sqnr_db"] == pytest.approx(in_litert, abs=1)


def test_a_model_for_micro_has_a_batch_of_one_and_no_other_open_size(
    classifier, classifier_samples, tmp_path
):
    options = [
        "--data",
        classifier_samples,
        "--target",
        "tflite-micro",
        "-o",
        tmp_path / "m.tflite",
    ]
    assert command_json("quantize", classifier, *options)["inputs"][0]["shape"] == [1, 3, 16, 16]
    assert list(ports(tmp_path / "m.tflite")[0]["image"]["shape_signature"]) == [1, 3, 16, 16]
    any_size = save_classifier(tmp_path / "open.onnx", size="side")
    assert "--shape" in command_error("quantize", any_size, *options)


def scales_of(path):
    tensors = unpack(path).subgraphs[0].tensors
    quantized = [t.quantization for t in tensors if t.quantization is not None]
    return {tuple(q.scale) for q in quantized if q.scale is not None}


def test_scales_survive_onnx_and_another_type_of_port(saved_model, photos, pixels, tmp_path):
    first, qdq, second = (tmp_path / name for name in ("a.tflite", "b.onnx", "c.tflite"))
    run_command("quantize", saved_model, "--data", photos, "--preprocess", "unit", "-o", first)
    run_command("convert", first, "-o", qdq)
    assert "zero point" in run_command("convert", qdq, "--io", "int8", "-o", second).stdout
    assert scales_of(second) == scales_of(first) != set()

    reals = (pixels / 255).astype(np.float32)
    expected = run_litert(first, {"image": reals})["logits"]
    assert sqnr(run_onnxruntime(qdq, {"image": reals})["logits"], expected) > 45
    inputs, outputs = ports(second)
    logits = run_litert(second, {"image": to_stored(reals, inputs["image"])})["logits"]
    np.testing.assert_array_equal(to_real(logits, outputs["logits"]), expected)
    assert command_json("eval", second, "--data", photos, "--against", qdq)["sqnr_db"] > 45


def test_a_tflite_file_is_known_under_any_name(classifier, tmp_path):
    run_command("convert", classifier, "-o", tmp_path / "model.tflite")
    renamed = (tmp_path / "model.tflite").rename(tmp_path / "model.bin")
    assert octavo.load(renamed).inputs[0].name == "image"


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ("--opset 13 -o out.tflite", "opset"),
        ("--weights int4 -o out.tflite", "fp16 or int8"),
        ("--io int8 -o out.tflite", "image"),
        ("-o out.lite", ".tflite"),
    ],
)
def test_convert_refuses_what_it_cannot_honour(classifier, tmp_path, monkeypatch, options, part):
    monkeypatch.chdir(tmp_path)
    assert part in command_error("convert", classifier, *options.split())
    assert not list(tmp_path.iterdir())


def test_a_trained_model_that_ends_in_a_softmax_takes_integer_outputs(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, 6])], autograph=False)
    def classify(x):
        fake = tf.quantization.fake_quant_with_min_max_args
        weights = fake(normal(6, 4, scale=0.3), -1, 1, narrow_range=True)
        return tf.nn.softmax(fake(fake(x, -4, 4) @ weights, -6, 6))

    trained, path, x = tmp_path / "trained.tflite", tmp_path / "int8.tflite", normal(9, 6)
    octavo.load(classify).save(trained)
    run_command("convert", trained, "--io", "int8", "-o", path)
    inputs, outputs = ports(path)
    assert outputs["output_0"]["quantization"] == (1 / 256, -128)
    found = run_litert(path, {"x": to_stored(x, inputs["x"])})["output_0"]
    assert sqnr(to_real(found, outputs["output_0"]), classify(x)) > 30


@pytest.mark.parametrize("residual", [False, True])
def test_an_int8_tflite_with_layers_of_one_pixel_is_right_in_openvino(tmp_path, residual):
    @tf.function(input_signature=[tf.TensorSpec([None, 3, 3, 32])], autograph=False)
    def network(x):
        x = tf.nn.conv2d(x, normal(1, 1, 32, 32, seed=3), 1, "VALID")
        pixel = tf.nn.depthwise_conv2d(x, normal(3, 3, 32, 1, seed=1), [1] * 4, "VALID")
        if residual:
            pixel += tf.nn.conv2d(x, normal(3, 3, 32, 32, scale=0.2, seed=4), 1, "VALID")
        return tf.nn.conv2d(pixel, normal(1, 1, 32, 16, seed=2), 1, "VALID")

    samples = normal(20, 3, 3, 32)
    octavo.quantize(network, samples, target="tflite", effort="fast").save(tmp_path / "m.tflite")
    octavo.load(tmp_path / "m.tflite").save(tmp_path / "m.onnx")
    feeds = {"x": samples[:1]}
    [expected] = run_litert(tmp_path / "m.tflite", feeds).values()
    for run in (run_onnxruntime, run_openvino):
        [found] = run(tmp_path / "m.onnx", feeds).values()
        assert sqnr(found, expected) > 28, run.__name__
    layers = octavo.load(tmp_path / "m.onnx").layers
    assert {layer.precision for layer in layers if layer.op == "Conv"} == {"int8"}


def test_a_mean_with_a_very_fine_step_runs_in_onnx_runtime(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([1, 4, 4, 3])], autograph=False)
    def pooled(x):
        fake = tf.quantization.fake_quant_with_min_max_args
        features = fake(tf.nn.conv2d(x, normal(1, 1, 3, 3), 1, "SAME"), -4, 6)
        return fake(tf.reduce_mean(features, [1, 2], keepdims=True), -1e-6, 2e-6)

    octavo.load(pooled).save(tmp_path / "pooled.onnx")
    x = normal(1, 4, 4, 3)
    found = run_onnxruntime(tmp_path / "pooled.onnx", {"x": x})["output_0"]
    np.testing.assert_allclose(found, pooled(x), rtol=1e-4)
