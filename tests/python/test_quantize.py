"""What the quantizer writes, judged by onnx.checker, ONNX Runtime and OpenVINO."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import octavo
from helpers import node, normal, peak_megabytes, run_onnxruntime, save_model, sqnr, value
from processors import PROCESSORS
from runtimes import run_openvino

METHODS = ["auto", "minmax", "entropy", "percentile", "mse"]


def run_octavo(path, feeds):
    return octavo.Engine(path, threads=1).run(feeds)


RUNTIMES = [run_octavo, run_onnxruntime, run_openvino]


def quantize(source, samples, **options):
    """The path of the checked INT8 file, and the report."""
    model = octavo.quantize(source, samples, **options)
    path = source.with_suffix(".int8.onnx")
    model.save(path)
    onnx.checker.check_model(str(path), full_check=True)
    return path, model.report


def save_chain(path, nodes, shape, weights):
    """A model from 'x', with an open batch size, to 'y'."""
    output = value("y", [None] * (len(shape) + 1))
    return save_model(path, nodes, [value("x", ["batch", *shape])], [output], weights)


def kernel(*shape, seed):
    """Weights that keep the signal's size."""
    return normal(*shape, scale=np.prod(shape[1:]) ** -0.5, seed=seed)


def save_mixed_cnn(path):
    """Residual, depthwise, gated, concatenated, padded and upsampled branches."""
    same = {"pads": [1, 1, 1, 1]}
    nodes = [
        node("Conv", "x w1 b", "stem", **same),
        node("Relu", "stem", "relu"),
        node("MaxPool", "relu", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "pool w2 b", "depthwise", group=8, **same),
        node("HardSwish", "depthwise", "swish"),
        node("GlobalAveragePool", "swish", "mean"),
        node("Conv", "mean w3", "excite"),
        node("Sigmoid", "excite", "gate"),
        node("Mul", "swish gate", "gated"),
        node("Conv", "gated w3 b", "project"),
        node("Add", "project pool", "residual"),
        node("Clip", "residual zero six", "clipped"),
        node("ConvTranspose", "clipped w4 b", "up", strides=[2, 2], group=2),
        onnx.helper.make_node("Resize", ["clipped", "", "scales"], ["nearest"]),
        node("Concat", "up nearest relu", "joined", axis=1),
        node("Pad", "joined pads", "padded", mode="reflect"),
        node("Conv", "padded w5", "y"),
    ]
    weights = {
        "w1": kernel(8, 3, 3, 3, seed=1),
        "w2": kernel(8, 1, 3, 3, seed=2),
        "w3": kernel(8, 8, 1, 1, seed=3),
        "w4": kernel(8, 4, 2, 2, seed=4),
        "w5": kernel(5, 24, 3, 3, seed=5),
        "b": normal(8, scale=0.2),
        "zero": np.float32(0),
        "six": np.float32(6),
        "scales": np.float32([1, 1, 2, 2]),
        "pads": np.int64([0, 0, 1, 1, 0, 0, 1, 1]),
    }
    return save_chain(path, nodes, [3, 12, 12], weights), normal(40, 3, 12, 12)


def save_encoder(path):
    """An embedding, attention with a mask, and a feed-forward block."""
    nodes = [
        node("Gather", "table x", "embedded"),
        node("LayerNormalization", "embedded ones b", "normed"),
        node("MatMul", "normed w1", "queries"),
        node("Transpose", "normed", "keys", perm=[0, 2, 1]),
        node("MatMul", "queries keys", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "attention"),
        node("MatMul", "attention normed", "mixed"),
        node("MatMul", "mixed w2", "product"),
        node("Add", "product b", "hidden"),
        node("Relu", "hidden", "active"),
        node("MatMul", "active w2", "update"),
        node("Add", "update normed", "y"),
    ]
    weights = {
        "table": normal(8192, 32),
        "ones": np.ones(32, np.float32),
        "b": normal(32, scale=0.1),
        "w1": kernel(32, 32, seed=1) / 8,
        "w2": kernel(32, 32, seed=2),
        "mask": np.float32([0] * 7 + [-np.inf]),
    }
    inputs = [value("x", ["batch", 8], np.int64)]
    save_model(path, nodes, inputs, [value("y", ["batch", 8, 32])], weights)
    return path, np.random.default_rng(0).integers(0, 8192, (40, 8))


@pytest.mark.parametrize("save", [save_mixed_cnn, save_encoder])
@pytest.mark.parametrize("method", METHODS)
def test_file_is_accurate_in_every_runtime(tmp_path, save, method):
    source, samples = save(tmp_path / "model.onnx")
    path, report = quantize(source, samples, method=method)
    assert report["float_layers"] == []
    feeds = {"x": samples[:8]}
    expected = run_onnxruntime(source, feeds)["y"]
    for run in RUNTIMES:
        assert sqnr(run(path, feeds)["y"], expected) > 28, run.__name__


COUNTING_POOL = {"kernel_shape": [3, 2], "strides": [2, 2], "count_include_pad": 1}
# Each leads from 'a' and 'b', the results of two convolutions, to 'c', which a MatMul reads.
AWKWARD_PATTERNS = {
    "padded_average": [node("AveragePool", "a", "c", pads=[1, 0, 1, 0], **COUNTING_POOL)],
    "overhanging_average": [node("AveragePool", "a", "c", ceil_mode=1, **COUNTING_POOL)],
    "padded_rows": [node("Pad", "a row_pads", "c")],
    "padded_channels": [node("Pad", "a channel_pads", "padded"), node("Conv", "padded w3", "c")],
    "padded_with_six": [node("Pad", "a channel_pads high", "wide"), node("Conv", "wide w3", "c")],
    "scaled_concat": [
        node("Concat", "a b", "joined", axis=1),
        node("Mul", "joined gains", "scaled"),
        node("Relu", "scaled", "active"),
        node("Conv", "active w3", "c"),
    ],
    "flipped_signs": [node("HardSigmoid", "a", "gate"), node("Mul", "gate signed_gains", "c")],
    "joined_rows": [node("Concat", "a b", "c", axis=1)],
    "joined_float_rows": [node("Sin", "a", "wave"), node("Concat", "wave b", "c", axis=2)],
    "float_maximum": [node("Sin", "a", "wave"), node("ReduceMax", "wave", "c", axes=[2])],
    "float_minimum": [node("Sin", "a", "wave"), node("ReduceMin", "wave", "c", axes=[1])],
    "clipped_concat": [
        node("Concat", "a b", "joined", axis=1),
        node("Clip", "joined low high", "clipped"),
        node("Conv", "clipped w3", "c"),
    ],
}


@pytest.mark.parametrize("pattern", AWKWARD_PATTERNS)
def test_patterns_that_runtimes_fuse_wrongly_are_avoided(tmp_path, pattern):
    nodes = [node("Conv", "x w1", "a"), node("Conv", "x w2", "b"), *AWKWARD_PATTERNS[pattern]]
    weights = {
        "w1": kernel(4, 3, 1, 1, seed=1),
        "w2": kernel(4, 3, 1, 1, seed=2),
        "w3": kernel(4, 8, 1, 1, seed=3),
        "w4": kernel(4 if "average" in pattern else 8, 5, seed=4),
        "row_pads": np.int64([0, 0, 1, 0, 0, 0, 1, 0]),
        "channel_pads": np.int64([0, 2, 0, 0, 0, 2, 0, 0]),
        "gains": np.float32([1, 0.5, 2, 0.7] * 2).reshape(8, 1, 1),
        "signed_gains": np.float32([-0.37, -0.4, -0.15, 1.5]).reshape(4, 1, 1),
        "low": np.float32(-1),
        "high": np.float32(6),
    }
    source = save_chain(
        tmp_path / "m.onnx", [*nodes, node("MatMul", "c w4", "y")], [3, 8, 8], weights
    )
    samples = normal(20, 3, 8, 8)
    path, _ = quantize(source, samples, strict=True)
    expected = run_onnxruntime(source, {"x": samples})["y"]
    for run in RUNTIMES:
        assert sqnr(run(path, {"x": samples})["y"], expected) > 28, run.__name__


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize(
    "between",
    [
        node("Pad", "a pads", "b"),
        node("AveragePool", "a", "b", ceil_mode=1, pads=[1, 0, 0, 0], **COUNTING_POOL),
        node("AveragePool", "a", "b", kernel_shape=[2, 2], dilations=[2, 1]),
        onnx.helper.make_node("Resize", ["a", "", "", "sizes"], ["b"], mode="cubic"),
    ],
    ids=["pad", "padded_average", "dilated_average", "cubic_resize"],
)
def test_file_needs_no_kernel_that_onnx_runtime_lacks(tmp_path, between, activations):
    nodes = [node("Conv", "x w1", "a"), between, node("Conv", "b w2", "y")]
    weights = {
        "w1": kernel(4, 3, 1, 1, seed=1),
        "w2": kernel(4, 4, 1, 1, seed=2),
        "pads": np.int64([0, 0, 1, 0, 0, 0, 1, 0]),
        "sizes": np.int64([1, 4, 5, 13]),
    }
    ports = [value("x", [1, 3, 8, 8])], [value("y", [None] * 4)]
    source = save_model(tmp_path / "m.onnx", nodes, *ports, weights, opset=19)
    samples = normal(20, 3, 8, 8)
    path, _ = quantize(source, samples, strict=True, activations=activations)
    feeds = {"x": samples[:1]}
    assert sqnr(run_onnxruntime(path, feeds)["y"], run_onnxruntime(source, feeds)["y"]) > 28


@pytest.mark.parametrize(
    ("first", "between"), [("x w1", "Relu"), ("x w1 zeros", "Relu"), ("x w1 b1", "Neg")]
)
def test_small_dense_layers_are_right_in_openvino_on_one_thread(tmp_path, first, between):
    nodes = [node("Gemm", first, "a"), node(between, "a", "b"), node("MatMul", "b w2", "y")]
    weights = {"w1": kernel(16, 10, seed=1), "b1": normal(10), "w2": kernel(10, 4, seed=2)}
    weights["zeros"] = np.zeros(10, np.float32)
    ports = [value("x", [1, 16])], [value("y", [1, 4])]
    source = save_model(tmp_path / "m.onnx", nodes, *ports, weights)
    samples = normal(20, 16)
    path, _ = quantize(source, samples, strict=True, effort="fast")
    feeds = {"x": samples[:1]}
    found = run_openvino(path, feeds, INFERENCE_NUM_THREADS=1)["y"]
    assert sqnr(found, run_onnxruntime(source, feeds)["y"]) > 28


@pytest.mark.parametrize(
    ("shape", "groups"), [(["n", 24, 3, 3], 1), (["n", 24, 3, 3], 24), ([1, 24, "h", "w"], 1)]
)
@pytest.mark.parametrize("arithmetic", ["Mul b c", "Add c b", "Sub b c", "Div b c"])
def test_a_layer_of_one_pixel_is_right_in_openvino_at_a_batch_of_one(
    tmp_path, arithmetic, shape, groups
):
    nodes = [
        node("Conv", "x w1 b1", "a", group=groups),
        node("Relu", "a", "b"),
        node(*arithmetic.split(" ", 1), "d"),
        node("Conv", "d w2", "y", pads=[1] * 4),
    ]
    weights = {"w1": kernel(24, 24 // groups, 3, 3, seed=1), "w2": kernel(8, 24, 3, 3, seed=2)}
    weights |= {"b1": normal(24), "c": 1 + abs(normal(24, 1, 1, seed=3))}
    ports = [value("x", shape)], [value("y", [shape[0], 8, None, None])]
    source = save_model(tmp_path / "m.onnx", nodes, *ports, weights)
    samples = normal(20, 24, 3, 3)
    path, _ = quantize(source, samples, strict=True, effort="fast")
    feeds = {"x": samples[:1]}
    for run in RUNTIMES:
        assert sqnr(run(path, feeds)["y"], run_onnxruntime(source, feeds)["y"]) > 28, run.__name__


@pytest.fixture
def barred(tmp_path):
    """A quantized file that has a barrier, and its samples."""
    nodes = [node("MatMul", "x w1", "a"), node("Relu", "a", "b"), node("MatMul", "b w2", "y")]
    weights = {"w1": kernel(16, 10, seed=1), "w2": kernel(10, 4, seed=2)}
    ports = [value("x", [1, 16])], [value("y", [1, 4])]
    source = save_model(tmp_path / "m.onnx", nodes, *ports, weights)
    samples = normal(20, 16)
    return quantize(source, samples, strict=True, effort="fast")[0], samples


def test_a_file_that_is_saved_again_keeps_its_barriers(tmp_path, barred):
    path, samples = barred
    feeds = {"x": samples[:1]}
    expected = run_onnxruntime(path, feeds)["y"]
    octavo.load(path).save(tmp_path / "again.onnx")
    assert (
        sqnr(run_openvino(tmp_path / "again.onnx", feeds, INFERENCE_NUM_THREADS=1)["y"], expected)
        > 35
    )
    assert "Max" in [each.op_type for each in onnx.load(tmp_path / "again.onnx").graph.node]


def test_a_file_with_a_barrier_is_completed_for_tflite(barred):
    path, samples = barred
    model = octavo.quantize(path, samples, target="tflite", strict=True)
    feeds = {"x": samples[:1]}
    assert sqnr(run_octavo(model, feeds)["y"], run_onnxruntime(path, feeds)["y"]) > 28


def test_an_output_that_also_feeds_a_layer_is_not_rounded(tmp_path):
    nodes = [
        node("Sin", "x", "features"),
        node("Transpose", "features", "turned", perm=[0, 2, 1]),
        node("MatMul", "turned w", "y"),
    ]
    outputs = [value("features", ["batch", 6, 4]), value("y", ["batch", 4, 5])]
    weights = {"w": kernel(6, 5, seed=1)}
    source = save_model(tmp_path / "m.onnx", nodes, [value("x", ["batch", 6, 4])], outputs, weights)
    samples = normal(20, 6, 4)
    path, _ = quantize(source, samples)
    for run in (run_octavo, run_onnxruntime):
        assert sqnr(run(path, {"x": samples})["features"], np.sin(samples)) > 100, run.__name__


@pytest.mark.parametrize("effort", ["fast", "full"])
def test_sums_that_are_read_both_as_floats_and_as_integers(tmp_path, effort):
    nodes = [node("Conv", "x w1", "features"), node("Conv", "features w2", "y")]
    outputs = [value(name, ["batch", 8, 6, 6]) for name in ("features", "y")]
    weights = {"w1": kernel(8, 3, 1, 1, seed=1), "w2": kernel(8, 8, 1, 1, seed=2)}
    inputs = [value("x", ["batch", 3, 6, 6])]
    source = save_model(tmp_path / "m.onnx", nodes, inputs, outputs, weights)
    feeds = {"x": normal(20, 3, 6, 6)}
    path, _ = quantize(source, feeds["x"], effort=effort)
    for name, expected in run_onnxruntime(source, feeds).items():
        for run in RUNTIMES:
            assert sqnr(run(path, feeds)[name], expected) > 28, run.__name__


def test_same_bytes_on_any_number_of_threads(tmp_path):
    source, samples = save_mixed_cnn(tmp_path / "model.onnx")
    files = {quantize(source, samples, threads=threads)[0].read_bytes() for threads in (1, 2, 5)}
    assert len(files) == 1


def test_full_effort_beats_fast_where_rounding_shifts_the_mean(tmp_path):
    # One large weight in each column makes the rounding of the others coarse.
    weights = normal(64, 16, scale=0.01)
    weights[0] = 1
    source = save_chain(tmp_path / "m.onnx", [node("MatMul", "x w", "y")], [64], {"w": weights})
    samples = normal(80, 64, scale=0.2) + 1
    samples[:, 0] = 0
    expected = samples @ weights
    quality = {}
    for effort in ("fast", "full"):
        path, _ = quantize(source, samples, effort=effort, min_sqnr=0)
        quality[effort] = sqnr(run_onnxruntime(path, {"x": samples})["y"], expected)
    assert quality["full"] > quality["fast"] + 6


@pytest.mark.parametrize(
    "job",
    [
        *(f"quantize q.onnx --method {method}" for method in METHODS),
        "quantize q.onnx --method entropy --effort fast",
        "calibrate q.stats",
    ],
)
def test_memory_does_not_grow_with_the_samples(tmp_path, job):
    command, name, *choices = job.split()
    nodes = [node("Conv", "x w1", "a"), node("Relu", "a", "b"), node("Conv", "b w2", "y")]
    weights = {"w1": kernel(16, 3, 1, 1, seed=1), "w2": kernel(4, 16, 1, 1, seed=2)}
    source = save_chain(tmp_path / "model.onnx", nodes, [3, 48, 48], weights)
    peaks = []
    for count in (100, 1000):
        data = tmp_path / f"{count}.npy"
        np.save(data, normal(count + 16, 3, 48, 48))
        options = ["--samples", count, "--threads", 2, *choices]
        peaks.append(
            peak_megabytes(command, source, "--data", data, "-o", tmp_path / name, *options)
        )
    # The further samples alone are 24 MB, and their activations 130 MB.
    assert peaks[1] < peaks[0] + 4


@pytest.mark.parametrize("weight", [1e-8, 0])
@pytest.mark.parametrize("effort", ["fast", "full"])
def test_bias_survives_tiny_weights(tmp_path, weight, effort):
    nodes = [node("Conv", "x w b", "tiny"), node("Conv", "tiny identity", "y")]
    weights = {
        "w": np.full((4, 4, 1, 1), weight, np.float32),
        "b": np.full(4, 3, np.float32),
        "identity": np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1),
    }
    source = save_chain(tmp_path / "model.onnx", nodes, [4, 5, 5], weights)
    samples = normal(10, 4, 5, 5)
    path, _ = quantize(source, samples, effort=effort, strict=True)
    for run in RUNTIMES:
        np.testing.assert_allclose(run(path, {"x": samples})["y"], 3, rtol=0.01)


@pytest.mark.parametrize("last", ["Identity", "MatMul"])
def test_relu_gives_nothing_negative(tmp_path, last):
    tail = "active identity" if last == "MatMul" else "active"
    nodes = [node("Gemm", "x w", "dense"), node("Relu", "dense", "active"), node(last, tail, "y")]
    weights = {"w": normal(8, 8), "identity": np.eye(8, dtype=np.float32)}
    source = save_chain(tmp_path / "model.onnx", nodes, [8], weights)
    samples = normal(30, 8, seed=1)
    path, _ = quantize(source, samples, effort="fast")
    for run in RUNTIMES:
        y = run(path, {"x": samples * 2})["y"]
        assert y.min() == 0 < y.max()


def test_scores_keep_their_resolution_beside_boxes(tmp_path):
    nodes = [
        node("Conv", "x w1", "stem"),
        node("Relu", "stem", "features"),
        node("Conv", "features w2", "offsets"),
        node("Sigmoid", "offsets", "fractions"),
        node("Mul", "fractions size", "boxes"),
        node("Conv", "features w3", "logits"),
        node("Sigmoid", "logits", "scores"),
        node("Concat", "boxes scores", "joined", axis=1),
        node("Transpose", "joined", "y", perm=[0, 2, 3, 1]),
    ]
    weights = {
        "w1": kernel(16, 3, 1, 1, seed=1),
        "w2": kernel(4, 16, 1, 1, seed=2),
        "w3": kernel(3, 16, 1, 1, seed=3),
        "size": np.float32(640),
    }
    source = save_chain(tmp_path / "model.onnx", nodes, [3, 8, 8], weights)
    samples = normal(30, 3, 8, 8)
    path, report = quantize(source, samples, min_sqnr=0)
    assert [output["part"] for output in report["check"]["outputs"]] == ["boxes", "scores"]
    expected = run_onnxruntime(source, {"x": samples})["y"]
    for run in RUNTIMES:
        assert sqnr(run(path, {"x": samples})["y"][..., 4:], expected[..., 4:]) > 40


def save_fragile(path):
    """Six layers. The input of 'layer3' has one huge channel, which that layer scales back."""
    matrices = [np.linalg.qr(normal(16, 16, seed=i))[0] for i in range(6)]
    matrices[2][0] *= 3000
    matrices[3][:, 0] /= 3000
    names = ["x", *(f"layer{i}" for i in range(5)), "y"]
    nodes = []
    for i in range(6):
        nodes += [
            node("Conv", f"{names[i]} w{i}", f"sum{i}", name=f"layer{i}"),
            node("Relu", f"sum{i}", names[i + 1], name=f"relu{i}"),
        ]
    weights = {f"w{i}": matrix.reshape(16, 16, 1, 1) for i, matrix in enumerate(matrices)}
    return save_chain(path, nodes, [16, 4, 4], weights), normal(40, 16, 4, 4)


def test_collapse_is_mended_by_keeping_the_harmful_layer_in_float(tmp_path):
    source, samples = save_fragile(tmp_path / "model.onnx")
    expected = run_onnxruntime(source, {"x": samples})["y"]

    path, report = quantize(source, samples, effort="fast", min_sqnr=0)
    assert report["float_layers"] == []
    assert sqnr(run_onnxruntime(path, {"x": samples})["y"], expected) < 10

    path, report = quantize(source, samples, effort="fast")
    assert [layer["name"] for layer in report["float_layers"]] == ["layer3"]
    assert report["integer_layers"] == 5
    assert sqnr(run_onnxruntime(path, {"x": samples})["y"], expected) > 20

    with pytest.raises(octavo.InputError, match=r"below the floor of 15 dB.*strict.*'layer3'"):
        quantize(source, samples, effort="fast", strict=True)


@pytest.mark.parametrize("activation", ["Relu", "HardSwish"])
def test_uneven_channels_are_equalized_with_every_layer_integer(tmp_path, activation):
    first, second = normal(16, 16, 1, 1, seed=1) / 4, normal(16, 16, 1, 1, seed=2)
    first[0] *= 300
    second[:, 0] /= 300
    nodes = [
        node("Conv", "x first", "sums", name="layer0"),
        node(activation, "sums", "maps", name="activation"),
        node("Conv", "maps second", "y", name="layer1"),
    ]
    weights = {"first": first, "second": second}
    source = save_chain(tmp_path / "model.onnx", nodes, [16, 4, 4], weights)
    samples = normal(40, 16, 4, 4)
    expected = run_onnxruntime(source, {"x": samples})["y"]

    path, _ = quantize(source, samples, strict=True)
    for run in RUNTIMES:
        assert sqnr(run(path, {"x": samples})["y"], expected) > 28


# Each is an op, the shape of its weights, its input's shape, and its attributes.
EXTREME_LAYERS = {
    "pointwise": ("Conv", (16, 32, 1, 1), (32, 6, 6), {}),
    "first": ("Conv", (16, 3, 3, 3), (3, 6, 6), {"pads": [1, 1, 1, 1]}),
    "one_channel": ("Conv", (1, 1, 3, 3), (1, 6, 6), {}),
    "odd": ("Conv", (7, 5, 3, 2), (5, 6, 6), {}),
    "grouped": ("Conv", (12, 3, 3, 3), (12, 6, 6), {"group": 4}),
    "depthwise": ("Conv", (32, 1, 3, 3), (32, 6, 6), {"group": 32}),
    "depthwise_odd": ("Conv", (5, 1, 2, 5), (5, 6, 6), {"group": 5}),
    "depthwise_1d": ("Conv", (16, 1, 5), (16, 9), {"group": 16}),
    "depthwise_3d": ("Conv", (16, 1, 2, 2, 2), (16, 3, 3, 3), {"group": 16}),
    "multiplier": ("Conv", (16, 1, 3, 3), (8, 6, 6), {"group": 8}),
    "transposed": ("ConvTranspose", (16, 8, 2, 2), (16, 4, 4), {"strides": [2, 2]}),
    "matmul": ("MatMul", (33, 16), (5, 33), {}),
    "gemm": ("Gemm", (16, 64), (64,), {"transB": 1}),
}


def save_extreme(folder, name):
    """A layer whose weights all have the largest size, and inputs that reach both ends."""
    op, weight_shape, shape, attributes = EXTREME_LAYERS[name]
    random = np.random.default_rng(0)
    weights = {"w": random.choice(np.float32([1, 1, 1, -1, 0]), weight_shape)}
    if op == "Conv":
        # Only a convolution whose result is quantized runs in integers, so another one follows.
        channels = weight_shape[0]
        ones = [1] * (len(shape) - 1)
        weights["identity"] = np.eye(channels, dtype=np.float32).reshape(channels, channels, *ones)
        nodes = [node(op, "x w", "extreme", **attributes), node(op, "extreme identity", "y")]
    else:
        nodes = [node(op, "x w", "y", **attributes)]
    source = save_chain(folder / f"{name}.onnx", nodes, shape, weights)
    samples = random.choice(np.float32([255, 255, 255, 0]), (8, *shape))
    samples[0] = 255
    path, _ = quantize(source, samples, eval_data=samples, method="minmax", effort="fast")
    np.save(path.with_suffix(".input.npy"), samples)
    return path, run_onnxruntime(source, {"x": samples})["y"]


def use_full_range(path):
    """Stretches the weights to 127, as a quantizer that knows nothing of pairs would."""
    model = onnx.load(path)
    constants = {constant.name: constant for constant in model.graph.initializer}
    dequantize = next(n for n in model.graph.node if n.input[0] == "w_quantized")
    integers, scales = (numpy_helper.to_array(constants[name]) for name in dequantize.input[:2])
    stretched = [np.sign(integers) * np.int8(127), np.full_like(scales, 1 / 127)]
    for name, array in zip(dequantize.input, stretched, strict=False):
        constants[name].CopyFrom(numpy_helper.from_array(array, name))
    onnx.save(model, path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 kernels saturate")
@pytest.mark.parametrize(("runtime", "emulator", "env"), PROCESSORS)
def test_largest_inputs_and_weights_do_not_saturate(tmp_path, runtime, emulator, env):
    cases = dict(save_extreme(tmp_path, name) for name in EXTREME_LAYERS)
    (tmp_path / "control").mkdir()
    control, control_expected = save_extreme(tmp_path / "control", "pointwise")
    use_full_range(control)

    script = Path(__file__).with_name("runtimes.py")
    command = [*emulator, sys.executable, script, runtime, control, *cases]
    subprocess.run(command, env=os.environ | env, check=True, timeout=600)
    for path, expected in cases.items():
        # At most half a step of the result is lost, if it is quantized.
        half_step = (expected.max() - min(expected.min(), 0)) / 255 / 2
        found = np.load(path.with_suffix(".output.npy"))
        np.testing.assert_allclose(found, expected, atol=half_step, rtol=1e-3, err_msg=path.name)
    if emulator or env:
        assert sqnr(np.load(control.with_suffix(".output.npy")), control_expected) < 20
