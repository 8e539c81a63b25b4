"""Quantized TensorFlow and TFLite models as ONNX files, compared with their own runtimes."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from onnx import numpy_helper

import octavo
from helpers import normal, run_onnxruntime, sqnr
from litert import ports, run_litert, schema, to_real, to_stored, unpack
from processors import PROCESSORS
from runtimes import run_openvino
from tflite_builder import Net

SHAPE = (1, 12, 12, 3)
nn = tf.nn


def weights(*shape):
    return normal(*shape, scale=np.prod(shape[:-1]) ** -0.5, seed=sum(shape))


def classifier(x):
    """One of each block that changes with the layout."""
    x = tf.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]])
    x = nn.relu6(nn.conv2d(x, weights(3, 3, 3, 16), 2, "VALID") + weights(4, 16)[0])
    x = x + nn.depthwise_conv2d(x, weights(3, 3, 16, 1), [1, 1, 1, 1], "SAME")
    x = nn.relu(x * weights(5, 16)[0] + weights(6, 16)[0])
    gate = nn.conv2d(tf.reduce_mean(x, [1, 2], keepdims=True), weights(1, 1, 16, 16), 1, "SAME")
    x = tf.concat([x * tf.sigmoid(gate), nn.conv2d(x, weights(1, 1, 16, 8), 1, "SAME")], 3)
    x = nn.relu(tf.reshape(nn.max_pool2d(x, 2, 2, "VALID"), [-1, 216]) @ weights(216, 32))
    return x @ weights(32, 10) + weights(2, 10)[0]


def convert(kind):
    function = tf.function(classifier).get_concrete_function(tf.TensorSpec(SHAPE, name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind != "hybrid":
        converter.representative_dataset = lambda: ([normal(*SHAPE, seed=i)] for i in range(16))
    if kind in ("int8", "uint8"):
        converter.inference_input_type = converter.inference_output_type = getattr(tf, kind)
    if kind == "int16":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    return converter.convert()


def to_onnx(source, **options):
    path = source.with_suffix(".onnx")
    octavo.load(source).save(path, **options)
    onnx.checker.check_model(path, full_check=True)
    return path


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Each kind of .tflite file, and its ONNX form."""
    folder = tmp_path_factory.mktemp("converted")
    files = {}
    for kind in ("float_ports", "int8", "uint8", "hybrid", "int16"):
        source = folder / f"{kind}.tflite"
        source.write_bytes(convert(kind))
        files[kind] = source, to_onnx(source)
    return files


def optimized_ops(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_suffix(".optimized"))
    onnxruntime.InferenceSession(path, options)
    return [node.op_type for node in onnx.load(path.with_suffix(".optimized")).graph.node]


def scales_of(path):
    graph = onnx.load(path).graph
    names = {node.input[1] for node in graph.node if node.op_type == "DequantizeLinear"}
    arrays = [numpy_helper.to_array(one) for one in graph.initializer if one.name in names]
    return set(np.concatenate([array.ravel() for array in arrays]))


@pytest.mark.parametrize("run", [run_onnxruntime, run_openvino])
@pytest.mark.parametrize("kind", ["float_ports", "int8", "uint8", "hybrid", "int16"])
def test_results_match_litert(converted, kind, run):
    source, path = converted[kind]
    inputs, outputs = ports(source)
    # OpenVINO drops 16-bit rounding and its clipping, so the sample is a calibrated one.
    feeds = {name: to_stored(normal(*SHAPE, seed=3), port) for name, port in inputs.items()}
    ((name, expected),) = run_litert(source, feeds).items()
    found = run(path, feeds)[name]
    assert found.dtype == expected.dtype
    assert sqnr(to_real(found, outputs[name]), to_real(expected, outputs[name])) > 32


@pytest.mark.parametrize("kind", ["int8", "hybrid", "int16"])
def test_scales_are_kept(converted, kind):
    source, path = converted[kind]
    biases = (schema.TensorType.INT32, schema.TensorType.INT64)
    expected = {
        scale
        for tensor in unpack(source).subgraphs[0].tensors
        if tensor.type not in biases and getattr(tensor.quantization, "scale", None) is not None
        for scale in tensor.quantization.scale
    }
    assert expected
    assert expected <= scales_of(path)


@pytest.mark.parametrize("kind", ["float_ports", "int8", "uint8"])
def test_onnx_runtime_fuses_every_layer(converted, kind):
    path = converted[kind][1]
    assert [node.op_type for node in onnx.load(path).graph.node].count("Transpose") == 1
    ops = optimized_ops(path)
    assert ops.count("QLinearConv") == 6
    assert not {"Conv", "FusedConv", "Gemm", "MatMul", "Add", "Mul", "Pad", "Relu"} & set(ops)


def test_a_model_trained_with_fake_quantization_runs_on_integers(tmp_path):
    fake = tf.quantization
    limits = np.linspace(0.3, 0.6, 8, dtype=np.float32)

    def trained(x):
        filters = fake.fake_quant_with_min_max_vars_per_channel(
            weights(3, 3, 3, 8), -limits, limits, narrow_range=True
        )
        x = nn.conv2d(fake.fake_quant_with_min_max_args(x, -3, 3), filters, 1, "SAME")
        x = nn.batch_normalization(x, limits, limits, weights(2, 8)[0], weights(3, 8)[0], 1e-3)
        return {"y": fake.fake_quant_with_min_max_args(nn.relu(x), -1, 3)}

    module = tf.Module()
    module.run = tf.function(trained, input_signature=[tf.TensorSpec(SHAPE, name="x")])
    tf.saved_model.save(module, tmp_path / "trained", signatures=module.run)
    path = to_onnx(tmp_path / "trained")
    x = normal(*SHAPE)
    found = run_onnxruntime(path, {"x": x})["y"]
    np.testing.assert_allclose(found, trained(x)["y"], atol=4.001 / 255)
    ops = optimized_ops(path)
    assert "QLinearConv" in ops
    assert not {"Mul", "Add"} & set(ops)


# Each is an operator, its options, and the shapes of its input, weights and output.
WINDOW = {"padding": schema.Padding.VALID, "strideW": 1, "strideH": 1}
EXTREME_LAYERS = {
    "conv": ("CONV_2D", "Conv2D", WINDOW, (1, 6, 6, 8), (16, 3, 3, 8), (1, 4, 4, 16)),
    "depthwise": (
        *("DEPTHWISE_CONV_2D", "DepthwiseConv2D", WINDOW | {"depthMultiplier": 1}),
        *((1, 6, 6, 32), (1, 3, 3, 32), (1, 4, 4, 32)),
    ),
    "dense": ("FULLY_CONNECTED", "FullyConnected", {}, (3, 64), (16, 64), (3, 16)),
    "sequence": (
        *("FULLY_CONNECTED", "FullyConnected", {"keepNumDims": True}),
        *((1, 5, 64), (16, 64), (1, 5, 16)),
    ),
}


def save_extreme(folder, name, dtype):
    """A layer whose weights all have the largest size, on inputs at the top of their range."""
    operator, options, fields, shape, weight_shape, result_shape = EXTREME_LAYERS[name]
    random = np.random.default_rng(0)
    lowest = np.iinfo(dtype).min
    middle = lowest + 128
    integers = (random.choice([127, 127, 127, -127], weight_shape) + middle).astype(dtype)
    terms = integers.size / result_shape[-1]
    net = Net()
    inputs = [
        net.input("x", shape, dtype, scale=1, zero_point=lowest),
        net.constant(integers, scale=1, zero_point=middle),
        net.constant([0] * result_shape[-1], scale=1),
    ]
    y = net.output("y", result_shape, dtype, scale=terms * 128, zero_point=lowest)
    net.op(operator, inputs, [y], options, **fields)
    source = net.save(folder).rename(folder / f"{name}_{dtype}.tflite")
    x = (random.integers(200, 256, shape) + lowest).astype(dtype)
    np.save(source.with_suffix(".input.npy"), x)
    return to_onnx(source), run_litert(source, {"x": x}, "reference")["y"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 kernels saturate")
@pytest.mark.parametrize(("runtime", "emulator", "env"), PROCESSORS)
def test_full_range_weights_do_not_saturate(tmp_path, runtime, emulator, env):
    cases = dict(
        save_extreme(tmp_path, name, dtype)
        for name in EXTREME_LAYERS
        for dtype in ("int8", "uint8")
    )
    command = [*emulator, sys.executable, Path(__file__).with_name("runtimes.py"), runtime, *cases]
    subprocess.run(command, env=os.environ | env, check=True, timeout=600)
    for path, expected in cases.items():
        found = np.load(path.with_suffix(".output.npy"))
        np.testing.assert_allclose(found.astype(int), expected, atol=1, err_msg=path.name)


def test_half_weights_halve_the_file_but_never_overflow(tmp_path):
    net = Net()
    matrices = [weights(256, 256), weights(4, 256) * 1e7]
    x = net.input("x", (1, 256))
    for name, matrix in zip("yz", matrices, strict=True):
        result = net.output(name, (1, len(matrix)))
        net.op("FULLY_CONNECTED", [x, net.constant(matrix), -1], [result], "FullyConnected")
    source = net.save(tmp_path)
    path = to_onnx(source, weights="fp16")
    assert path.stat().st_size < 0.55 * source.stat().st_size
    assert not onnx.load(path).metadata_props
    x = normal(1, 256)
    found = run_onnxruntime(path, {"x": x})
    assert sqnr(found["y"], x @ matrices[0].T) > 60
    assert sqnr(found["z"], x @ matrices[1].T) > 100


def test_onnx_runtime_takes_a_cubic_resize_of_channels_last_images(tmp_path):
    module = tf.Module()
    module.run = tf.function(
        lambda x: {"y": tf.image.resize(x, (7, 17), "bicubic")},
        input_signature=[tf.TensorSpec(SHAPE, name="x")],
    )
    tf.saved_model.save(module, tmp_path / "resize", signatures=module.run)
    x = normal(*SHAPE)
    found = run_onnxruntime(to_onnx(tmp_path / "resize"), {"x": x})["y"]
    assert sqnr(found, module.run(x)["y"].numpy()) > 55
