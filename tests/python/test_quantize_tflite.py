"""The quantizer's TFLite targets, judged by LiteRT and TFLite Micro against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import octavo
from helpers import node, normal, run_onnxruntime, save_model, sqnr, value
from litert import KERNELS, operator_names, ports, run_litert, run_micro, to_real, to_stored

SHAPE = [1, 4, 10, 10]
SAMPLES = normal(24, *SHAPE[1:], seed=7)
WEIGHTS = {
    "w_in": normal(8, 4, 3, 3, scale=0.2, seed=1),
    "w_side": normal(8, 8, 1, 1, scale=0.4, seed=2),
    "w_grouped": normal(8, 4, 3, 3, scale=0.2, seed=3),
    "w_up": normal(8, 8, 2, 2, scale=0.3, seed=4),
    "w_last": normal(4, 8, 1, 1, scale=0.4, seed=5),
    "matrix": normal(8, 8, scale=0.4, seed=6),
    "row": normal(8, seed=7),
    "channels": normal(8, 1, 1, seed=8),
    "half": np.float32(0.5),
    "two": np.float32(2),
    "zero": np.float32(0),
    "six": np.float32(6),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 2, 1]),
    "scales": np.float32([1, 1, 2, 2]),
    "axis": np.int64([3]),
    "order": np.int64([0, 4, 1, 5, 2, 6, 3, 7]),
}
SIDE = node("Conv", "a w_side", "side")
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}

# From 'a' to 'b', between two convolutions.
MIDDLES = {
    "relu6": [node("Clip", "a zero six", "b")],
    "clip above zero": [node("Clip", "a half two", "b")],
    "relu of a pool": [node("MaxPool", "a", "p", **WINDOW), node("Relu", "p", "b")],
    "leaky relu": [node("LeakyRelu", "a", "b", alpha=0.2)],
    "prelu": [node("PRelu", "a channels", "b")],
    "selu": [node("Selu", "a", "b")],
    "silu": [node("Sigmoid", "a", "s"), node("Mul", "a s", "b")],
    "hard swish": [node("HardSwish", "a", "b")],
    "gelu": [node("Gelu", "a", "b")],
    "mish": [node("Mish", "a", "b")],
    "root": [node("Abs", "a", "m"), node("Add", "m half", "n"), node("Sqrt", "n", "b")],
    "tanh": [node("Tanh", "a", "b")],
    "negated half": [node("Abs", "a", "m"), node("Neg", "m", "n"), node("Div", "n two", "b")],
    "residual": [SIDE, node("Add", "a side", "s"), node("Relu", "s", "b")],
    "difference": [SIDE, node("Sub", "a side", "d"), node("Mul", "d d", "b")],
    "maximum": [node("Sigmoid", "a", "s"), SIDE, node("Max", "s side", "b")],
    "batch norm": [
        node("Relu", "a", "r"),
        node("Mul", "r channels", "m"),
        node("Add", "m channels", "b"),
    ],
    "squeeze and excite": [
        node("GlobalAveragePool", "a", "mean"),
        node("Conv", "mean w_side", "excite"),
        node("HardSigmoid", "excite", "gate"),
        node("Mul", "a gate", "b"),
    ],
    "concat": [node("Tanh", "a", "t"), SIDE, node("Concat", "a t side", "b", axis=2)],
    "average": [node("AveragePool", "a", "b", **WINDOW)],
    "padded average": [node("AveragePool", "a", "b", count_include_pad=1, **WINDOW)],
    "pad": [node("Sigmoid", "a", "s"), node("Pad", "s pads two", "b")],
    "mirror": [node("Pad", "a pads", "b", mode="reflect")],
    "nearest": [helper.make_node("Resize", ["a", "", "scales"], ["b"])],
    "bilinear": [helper.make_node("Resize", ["a", "", "scales"], ["b"], mode="linear")],
    "shuffle": [node("Gather", "a order", "b", axis=1)],
    "sum": [node("ReduceSum", "a axis", "b")],
    "grouped": [node("Conv", "a w_grouped", "b", group=2, dilations=[2, 2])],
    "transposed": [node("ConvTranspose", "a w_up", "u", strides=[2, 2]), node("Relu", "u", "b")],
    "dense": [node("MatMul", "a matrix", "b")],
    "attention": [
        SIDE,
        node("Mul", "side half", "keys"),
        node("MatMul", "a keys", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares a", "b"),
    ],
    "layer norm": [node("LayerNormalization", "a row row", "b")],
    "instance norm": [node("InstanceNormalization", "a row row", "b")],
}
NOT_IN_MICRO = {"gelu", "mish", "root"}
NOT_IN_INT16 = {"selu", "gelu", "mish", "root", "layer norm", "instance norm"}


def save(folder, nodes, weights=None, shape=SHAPE, rank=4):
    """The path of a model from 'x' to 'y'."""
    used = {name for step in nodes for name in step.input}
    weights = {name: w for name, w in (weights or WEIGHTS).items() if name in used}
    outputs = [value("y", [None] * rank)]
    return save_model(folder / "float.onnx", nodes, [value("x", shape)], outputs, weights, opset=20)


def between_layers(folder, name):
    return save(
        folder, [node("Conv", "x w_in", "a"), *MIDDLES[name], node("Conv", "b w_last", "y")]
    )


def quantize(source, samples=SAMPLES, target="tflite", **options):
    """The path of the .tflite."""
    path = source.with_suffix(".tflite")
    octavo.quantize(source, samples, target=target, threads=1, **options).save(path)
    return path


def run(path, x, kernels="xnnpack"):
    """Real outputs by name for a real input. `kernels` may be "micro", if there is one."""
    inputs, outputs = ports(path)
    stored = to_stored(x, inputs["x"])
    if kernels == "micro":
        results = {"y": run_micro(path, stored)}
    else:
        results = run_litert(path, {"x": stored}, kernels)
    return {name: to_real(result, outputs[name]) for name, result in results.items()}


def check(source, path, kernels, least):
    expected = run_onnxruntime(source, {"x": SAMPLES[:1]})["y"]
    for choice in kernels:
        assert sqnr(run(path, SAMPLES[:1], choice)["y"], expected) > least, choice


@pytest.mark.parametrize("name", MIDDLES)
def test_default_is_close_to_the_float_model(tmp_path, name):
    source = between_layers(tmp_path, name)
    check(source, quantize(source), KERNELS, 27)


@pytest.mark.parametrize("name", MIDDLES)
def test_integer_ports_leave_no_float_operator(tmp_path, name):
    source = between_layers(tmp_path, name)
    in_micro = name not in NOT_IN_MICRO
    path = quantize(source, target="tflite-micro" if in_micro else "tflite", io="int8")
    assert "DEQUANTIZE" not in operator_names(path)
    check(source, path, [*KERNELS, "micro"] if in_micro else KERNELS, 24)


@pytest.mark.parametrize("name", [name for name in MIDDLES if name not in NOT_IN_INT16])
def test_int16_leaves_only_the_error_of_the_weights(tmp_path, name):
    source = between_layers(tmp_path, name)
    path = quantize(source, activations="int16", io="int16")
    assert "DEQUANTIZE" not in operator_names(path)
    check(source, path, ["builtin", "reference"], 36)


def test_ops_without_an_integer_form_are_listed_before_any_data_is_read(tmp_path):
    nodes = [node("Conv", "x w_in", "a"), node("Sin", "a", "wave"), node("Gelu", "wave", "y")]
    with pytest.raises(octavo.UnsupportedError, match=r"(?s)Gelu 'y'.*Sin 'wave'"):
        octavo.quantize(save(tmp_path, nodes), tmp_path / "missing", target="tflite-micro")


def test_float_arithmetic_on_sizes_is_never_rounded(tmp_path):
    nodes = [
        node("Conv", "x w_in", "a"),
        node("Shape", "a", "width", start=3),
        node("Cast", "width", "real", to=1),
        node("Mul", "real half", "halved"),
        node("Cast", "halved", "start", to=7),
        node("Slice", "a start width axis", "y"),
    ]
    source = save(tmp_path, nodes, shape=[1, 4, 10, "width"])
    wide = np.tile(SAMPLES[:1], 30)
    found = run(quantize(source, io="int8"), wide)["y"]
    assert sqnr(found, run_onnxruntime(source, {"x": wide})["y"]) > 27


def test_uint8_pixels_keep_their_values(tmp_path):
    source = between_layers(tmp_path, "relu6")
    pixels = np.random.default_rng(0).binomial(255, 0.3, SAMPLES.shape).astype(np.float32)
    pixels[:, 0, 0, :2] = 0, 255
    inputs, outputs = ports(quantize(source, pixels, io="uint8"))
    assert inputs["x"]["quantization"] == (1, 0)
    assert inputs["x"]["dtype"] == outputs["y"]["dtype"] == np.uint8


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("weight", [1e-8, 0])
def test_a_bias_survives_tiny_weights(tmp_path, activations, weight):
    weights = {"w": np.full((2, 4, 1, 1), weight, np.float32), "b": np.float32([3, 0])}
    source = save(tmp_path, [node("Conv", "x w b", "y")], weights)
    path = quantize(source, target="tflite-micro", activations=activations)
    for kernels in [*KERNELS, "micro"]:
        y = run(path, SAMPLES[:1], kernels)["y"]
        np.testing.assert_allclose(y[0, 0], 3, atol=0.01)
        np.testing.assert_allclose(y[0, 1], 0, atol=0.01)


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_a_relu_never_gives_a_negative_number(tmp_path, activations):
    nodes = [node("MatMul", "x matrix", "dense"), node("Relu", "dense", "y")]
    source = save(tmp_path, nodes, shape=[1, 8], rank=2)
    samples = normal(64, 8)
    path = quantize(source, samples, target="tflite-micro", activations=activations)
    for kernels in [*KERNELS, "micro"]:
        y = run(path, samples[:1], kernels)["y"]
        assert y.min() == 0 < y.max()


@pytest.fixture
def detector(tmp_path):
    """Four channels of pixels up to 640, then eight of scores."""
    nodes = [
        node("Conv", "x w_in", "a"),
        node("Conv", "a w_last", "offsets"),
        node("Sigmoid", "offsets", "shares"),
        node("Mul", "shares side", "boxes"),
        node("Sigmoid", "a", "scores"),
        node("Concat", "boxes scores", "y", axis=1),
    ]
    source = save(tmp_path, nodes, WEIGHTS | {"side": np.float32(640)})
    return source, np.split(run_onnxruntime(source, {"x": SAMPLES[:1]})["y"], [4], axis=1)


@pytest.mark.parametrize("options", [{}, {"strict": True}, {"input_type": "uint8"}])
def test_float_scores_beside_boxes_keep_their_resolution(detector, options):
    source, (boxes, scores) = detector
    y = run(quantize(source, **options), SAMPLES[:1])["y"]
    assert sqnr(y[:, :4], boxes) > 35
    assert sqnr(y[:, 4:], scores) > 35


@pytest.mark.parametrize("target", ["tflite", "tflite-micro"])
def test_integer_scores_beside_boxes_are_refused_unless_split(detector, target):
    source, (boxes, scores) = detector
    with pytest.raises(octavo.InputError, match=r"(?s)'y'.*--split-outputs.*'boxes'.*'scores'"):
        quantize(source, target=target, io="int8")
    results = run(quantize(source, target=target, io="int8", split_outputs=True), SAMPLES[:1])
    assert sqnr(results["y_0"], boxes) > 35
    assert sqnr(results["y_1"], scores) > 35


@pytest.mark.parametrize("io", ["int8", "uint8", "int16"])
def test_onnx_files_take_integer_ports_too(tmp_path, io):
    source = between_layers(tmp_path, "residual")
    activations = "int16" if io == "int16" else "int8"
    model = octavo.quantize(source, SAMPLES, io=io, activations=activations)
    model.save(tmp_path / "int.onnx")
    x, y = (
        {"quantization": scales[name], "dtype": io}
        for scales, name in [(model.input_scales, "x"), (model.output_scales, "y")]
    )
    found = run_onnxruntime(tmp_path / "int.onnx", {"x": to_stored(SAMPLES[:1], x)})["y"]
    assert found.dtype == io
    assert sqnr(to_real(found, y), run_onnxruntime(source, {"x": SAMPLES[:1]})["y"]) > 27
