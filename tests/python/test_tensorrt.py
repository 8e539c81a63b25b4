"""The target tensorrt. TensorRT itself never runs: ONNX Runtime is the oracle for results."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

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
from qdq import Qdq, residual_samples, save_residual_network

ROUNDED = "DequantizeLinear"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The arguments that quantize the residual network, but for the output."""
    model = save_residual_network(tmp_path_factory.mktemp("tensorrt") / "model.onnx")
    np.savez(model.with_suffix(".npz"), **residual_samples())
    return ["quantize", model, "--data", model.with_suffix(".npz"), "--target", "tensorrt"]


@pytest.fixture(scope="module")
def quantized(job):
    out = job[1].with_name("int8.onnx")
    run_command(*job, "-o", out)
    return out


def small_job(folder, nodes, shape, result, weights):
    """The same for a model of 'x' and 'y', with its output."""
    ports = [value("x", ["n", *shape])], [value("y", ["n", *result])]
    model = save_model(folder / "model.onnx", nodes, *ports, weights)
    np.save(folder / "x.npy", normal(32, *shape))
    data = ["--data", folder / "x.npy"]
    return ["quantize", model, *data, "--target", "tensorrt", "-o", folder / "int8.onnx"]


def assert_close_in_onnxruntime(path, source, feeds, least=25):
    actual = run_onnxruntime(path, feeds)
    for name, expected in run_onnxruntime(source, feeds).items():
        assert sqnr(actual[name], expected) > least


def test_scales_are_symmetric_and_stand_where_tensorrt_fuses_them(job, quantized):
    file = Qdq(quantized)
    for each in file.nodes("QuantizeLinear", ROUNDED):
        scale, zero_point = (file.constants[name] for name in each.input[1:])
        assert zero_point.dtype == np.int8
        assert not zero_point.any()
        assert scale.ndim == (each.input[0] in file.constants)
    for layer in file.nodes("Conv", "Gemm", "MatMul"):
        assert file.input_ops(layer.output[0]) in ([ROUNDED] * 2, [ROUNDED, ROUNDED, None])
        assert all(file.constants[name].dtype == np.float32 for name in layer.input[2:])
    assert file.input_ops("joined") == [ROUNDED, "Conv"]
    assert file.input_ops("sum") == ["Conv", ROUNDED]
    assert file.input_ops("pooled") == [ROUNDED]
    assert [n.op_type for n in file.nodes("Relu", "Clip", "Max")] == ["Relu", "Relu", "Clip"]
    assert {entry.key for entry in file.model.metadata_props} == {"octavo.target"}
    assert_close_in_onnxruntime(quantized, job[1], residual_samples(), least=30)


def test_the_engine_runs_it_on_integers_as_onnxruntime_does(job, quantized, tmp_path):
    profile = run_command("bench", quantized, "--profile").stdout.split("Kernels")[0]
    assert (profile.count("conv int8"), profile.count("matmul int8")) == (5, 2)
    run_command("run", quantized, "--data", job[3], "-o", tmp_path / "out.npz")
    actual = np.load(tmp_path / "out.npz")
    for name, expected in run_onnxruntime(quantized, residual_samples()).items():
        assert sqnr(actual[name], expected) > 35


def test_a_dense_layer_and_relu_give_no_negative_output(tmp_path):
    nodes = [node("Gemm", "x w b", "dense"), node("Relu", "dense", "y")]
    job = small_job(tmp_path, nodes, [8], [6], {"w": normal(8, 6), "b": normal(6)})
    x = normal(32, 8)
    run_command(*job)
    y = run_onnxruntime(job[-1], {"x": x})["y"]
    assert y.min() == 0 < y.max()
    run_command(*job, "--io", "int8")
    integers = np.clip(x * 40, -128, 127).astype(np.int8)
    y = run_onnxruntime(job[-1], {"x": integers})["y"]
    assert y.min() == 0 < y.max()


def test_branches_are_joined_before_they_are_rounded(tmp_path):
    nodes = [
        node("Conv", "x w1", "skip"),
        node("MaxPool", "skip", "small", kernel_shape=[2, 2], strides=[2, 2]),
        node("ConvTranspose", "small w2", "up", strides=[2, 2]),
        node("Concat", "skip up", "both", axis=1),
        node("Conv", "both w3", "y"),
    ]
    weights = {"w1": normal(4, 3, 1, 1), "w2": normal(4, 6, 2, 2), "w3": normal(2, 10, 1, 1)}
    job = small_job(tmp_path, nodes, [3, 8, 8], [2, 8, 8], weights)
    run_command(*job)
    file = Qdq(job[-1])
    assert set(file.scales()) == {"x", "small", "both"}
    scaling = file.producers[file.producers["up"].input[1]]
    assert (scaling.attribute[0].i, file.constants[scaling.input[1]].shape) == (1, (6,))
    assert_close_in_onnxruntime(job[-1], job[1], {"x": normal(32, 3, 8, 8)})
    assert "--keep-float: 'up'" in command_error(*job, "--tensorrt-version", "8.6")


def test_layers_without_an_integer_form_are_all_named(tmp_path):
    nodes = [
        node("Conv", "x w1", "plain"),
        node("ConvTranspose", "plain w2", "grouped", group=2),
        node("MatMul", "w3 grouped", "reversed"),
        node("MatMul", "reversed w4", "y"),
    ]
    weights = {"w1": normal(4, 4, 1, 1), "w2": normal(4, 2, 1, 1)}
    weights |= {"w3": normal(4, 4), "w4": normal(4, 4, 4)}
    job = small_job(tmp_path, nodes, [4, 4, 4], [4, 4, 4], weights)
    message = command_error(*job, "--strict")
    assert [line.split("'")[1] for line in message.splitlines()[1:]] == ["grouped", "reversed", "y"]
    assert not job[-1].exists()
    floats = command_json(*job)["float_layers"]
    assert [layer["name"] for layer in floats] == ["grouped", "reversed", "y"]
    assert set(Qdq(job[-1]).scales()) == {"x"}


def test_layers_can_be_kept_in_float_or_raised_to_it(job, tmp_path):
    out = tmp_path / "mixed.onnx"
    run_command(*job, "--keep-float", "conv1", "-o", out)
    assert Qdq(out).input_ops("joined") == ["Conv", "Conv"]
    report = command_json(*job, "--effort", "fast", "--min-sqnr", 42, "-o", out)
    assert report["float_layers"]
    assert_close_in_onnxruntime(out, job[1], residual_samples(), least=38)


def test_old_releases_get_weights_that_they_quantize_themselves(quantized, tmp_path):
    old = tmp_path / "old.onnx"
    run_command("convert", quantized, "--tensorrt-version", "8.2", "-o", old)
    file = Qdq(old)
    assert file.model.opset_import[0].version == 13
    assert all(n.input[0] in file.producers for n in file.nodes(ROUNDED))
    assert_close_in_onnxruntime(old, quantized, residual_samples(), least=40)

    run_command("convert", old, "-o", tmp_path / "new.onnx")
    before, after = (
        sorted(c.tobytes() for c in Qdq(path).constants.values() if c.ndim > 1)
        for path in (quantized, tmp_path / "new.onnx")
    )
    assert after == before


def test_every_broken_rule_is_listed_on_export(job, quantized, tmp_path):
    edited, out = tmp_path / "edited.onnx", tmp_path / "out.onnx"
    run_command(*job[:4], "--effort", "fast", "-o", edited)
    model = onnx.load(edited)
    onnx.helper.set_model_props(model, {"octavo.target": "tensorrt"})
    onnx.save(model, edited)
    message = command_error("convert", edited, "-o", out)
    for rule in ("not uint8", "zero point must be 0", "bias must be float", "its Add: 'joined'"):
        assert rule in message

    file = Qdq(quantized)
    zero = file.producers["a_quantized"].input[2]
    stored = next(t for t in file.model.graph.initializer if t.name == zero)
    stored.CopyFrom(numpy_helper.from_array(np.int8(3), zero))
    onnx.save(file.model, edited)
    assert "must be 0: 'a_quantized'" in command_error("convert", edited, "-o", out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--activations", "int16"], "no int16"),
        (["--io", "uint8"], "float or int8"),
        (["-o", "out.tflite"], "reads only .onnx"),
        (["--tensorrt-version", "7.2"], "write a .cache"),
        (["--tensorrt-version", "new"], "found 'new'"),
        (["--tensorrt-version", "8.6", "--opset", "18"], "opsets up to 17"),
    ],
)
def test_what_tensorrt_cannot_have_is_refused_before_data_is_read(job, tmp_path, options, expected):
    out = tmp_path / (options[1] if options[0] == "-o" else "out.onnx")
    options = [] if options[0] == "-o" else options
    assert expected in command_error(*job[:3], "missing", *job[4:], *options, "-o", out)


def test_a_release_is_refused_for_any_other_model(job, tmp_path):
    options = ["--tensorrt-version", "10", "-o", tmp_path / "out.onnx"]
    assert "target tensorrt" in command_error(*job[:3], "missing", *options)
    assert "target tensorrt" in command_error("convert", job[1], *options)


def test_ops_that_a_release_lacks_are_listed(tmp_path):
    nodes = [node("Conv", "x w", "conv"), node("Round", "conv", "y")]
    job = small_job(tmp_path, nodes, [3, 8, 8], [2, 8, 8], {"w": normal(2, 3, 1, 1, scale=9)})
    assert "Round needs release 8.2: 'y'" in command_error(*job, "--tensorrt-version", "8.0")
    run_command(*job, "--tensorrt-version", "8.2")

    nodes[1:] = [
        node("MaxPool", "conv", "pool", kernel_shape=[2, 2], dilations=[2, 2]),
        node("Cast", "pool", "short", to=onnx.TensorProto.INT16),
        node("Cast", "short", "y", to=onnx.TensorProto.FLOAT),
    ]
    job = small_job(tmp_path, nodes, [3, 8, 8], [2, 6, 6], {"w": normal(2, 3, 1, 1)})
    job[3].unlink()
    message = command_error(*job)
    assert "no MaxPool with dilations: 'pool'" in message
    assert "no int16: 'short', 'y'" in message
