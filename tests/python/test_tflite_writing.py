"""Each .tflite file that we write runs in LiteRT, and agrees with our engine and the source's."""

import re
from itertools import product

import numpy as np
import onnx
import pytest
from ai_edge_litert.schema_py_generated import TensorType
from onnxruntime import quantization as ort

import octavo
from helpers import calibration_reader, node, normal, run_onnxruntime, save_model, sqnr, value
from litert import (
    KERNELS,
    interpreter,
    ports,
    run_litert,
    run_micro,
    to_real,
    to_stored,
    unpack,
)
from onnx_node_cases import DISPUTED, all_cases, as_array, assert_right, with_constant_operands
from writing_cases import CASES, FIXED_CASES, SINGLE_OPS, RandomScales, widened, with_layer
from written import assert_agrees, float_operators, run_as_written, write

ALL_CASES = CASES | FIXED_CASES
# For each type of activations, the cases that a target cannot make all integers.
NOT_IN_LITERT = {
    "int8": set(),
    "int16": {"max volume", "max dilated", "pixel shuffle", "linear", "linear corners"},
}
NOT_IN_MICRO = {
    "int8": set(),
    "int16": {"linear asymmetric", "reflect", "edge", "wrap"}
    | {"gather from the end", "nearest ceil", "many axes"},
}


@pytest.mark.parametrize("name", ALL_CASES)
def test_float(name, tmp_path):
    case = ALL_CASES[name]
    source = case.save(tmp_path / "m.onnx")
    assert_agrees(write(source), source, {"x": normal(*case.shape)})


@pytest.mark.parametrize("name", CASES)
def test_open_sizes(name, tmp_path):
    case = CASES[name]
    axes = [0] if "dense" in name or "many axes" in name else [0, *range(2, len(case.shape))]
    source = case.save(tmp_path / "m.onnx", axes)
    path = write(source)
    interpreter(path).allocate_tensors()
    for growth in (0, 1, 2):
        shape = [size + growth * (axis in axes) for axis, size in enumerate(case.shape)]
        assert_agrees(path, source, {"x": normal(*shape)})


ORT_SCHEMES = {
    "int8": {"per_channel": True},
    "uint8": {"activation_type": ort.QuantType.QUInt8, "weight_type": ort.QuantType.QUInt8},
    "float bias": {
        "activation_type": ort.QuantType.QUInt8,
        "extra_options": {"QuantizeBias": False, "QDQKeepRemovableActivations": True},
    },
}


def error_allowed(case, expected, step=0):
    """One step of 8 bits, or three if one operator's rounding reaches another."""
    step = max(step, (max(expected.max(), 0) - min(expected.min(), 0)) / 255)
    return step * (1.2 if case.is_one_operator else 3.1)


@pytest.mark.parametrize(
    ("name", "scheme"),
    # ONNX Runtime cannot quantize that layer by channel.
    [pair for pair in product(ALL_CASES, ORT_SCHEMES) if pair != ("deconv grouped", "int8")],
)
def test_scales_from_onnxruntime_are_kept(name, scheme, tmp_path):
    case = ALL_CASES[name]
    feeds = {"x": normal(*case.shape)}
    real, source = case.save(tmp_path / "m.onnx"), tmp_path / "qdq.onnx"
    ort.quantize_static(real, source, calibration_reader([feeds]), **ORT_SCHEMES[scheme])
    path = write(source)
    assert_agrees(path, source, feeds, error_allowed(case, run_as_written(real, feeds)["y"]))
    if case.integer:
        assert not {name for name in float_operators(path) if "CONV" in name or "FULLY" in name}


def steps_off(seed, folder):
    """For each kind of kernels, the greatest error of an op with random scales."""
    case, x, step = RandomScales(seed).apply(SINGLE_OPS[seed % len(SINGLE_OPS)])
    # QUANTIZE passes through int32 before it saturates, at the inputs as at the result.
    finest = min(case.weights.get(f"x{i}.scale", np.inf) for i in range(2))
    x = np.clip(x, -(2.0**30) * finest, 2.0**30 * finest).astype(x.dtype)
    path = write(case.save(folder / "m.onnx"))
    oracle = onnx.load(folder / "m.onnx")
    oracle.graph.output.append(value("result", None))
    onnx.save(oracle, folder / "oracle.onnx")
    expected, real = run_as_written(folder / "oracle.onnx", {"x": x}).values()
    # Float sums have their own error.
    step += 1e-6 * np.abs(real).max()
    is_defined = np.abs(real) < 2.0**30 * case.weights["y.scale"]
    errors = {k: np.abs(run_litert(path, {"x": x}, k)["y"] - expected) / step for k in KERNELS}
    return {kernels: error[is_defined].max(initial=0) for kernels, error in errors.items()}


def test_any_scales_give_the_right_result(tmp_path):
    errors = {seed: steps_off(seed, tmp_path) for seed in range(5 * len(SINGLE_OPS))}
    assert not {seed: error for seed, error in errors.items() if max(error.values()) > 2.01}


def last_step(path):
    """The scale of the last integers that a file computes."""
    graph = unpack(path).subgraphs[0]
    results = (graph.tensors[operator.outputs[0]] for operator in reversed(graph.operators))
    return next(tensor.quantization.scale[0] for tensor in results if tensor.quantization)


def check_target(case, folder, target, activations):
    """Quantizes a case, and compares each runtime for that target with our engine."""
    source, path, x = (
        with_layer(case).save(folder / "m.onnx"),
        folder / "m.tflite",
        normal(*case.shape),
    )
    options = {"target": target, "activations": activations, "effort": "fast", "min_sqnr": 0}
    model = octavo.quantize(
        source, [x], io=activations if case.integer else None, threads=1, **options
    )
    model.save(path)
    inputs, outputs = ports(path)
    feeds = {"x": to_stored(x, inputs["x"])}
    expected = to_real(octavo.Engine(model, threads=1).run(feeds)["y"], outputs["y"])
    assert sqnr(expected, run_as_written(source, {"x": x})["y"]) > 20
    results = {kernels: run_litert(path, feeds, kernels)["y"] for kernels in KERNELS}
    if target == "tflite-micro":
        results["micro"] = run_micro(path, feeds["x"])
    error = error_allowed(case, expected, last_step(path))
    if activations == "int16":
        error /= 8  # Some 16-bit kernels interpolate in tables, and are far from exact.
    for kernels, actual in results.items():
        np.testing.assert_allclose(
            to_real(actual, outputs["y"]), expected, 0, error, err_msg=kernels
        )
    assert not (case.integer and float_operators(path))


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("name", [name for name in ALL_CASES if name != "deconv volume"])
def test_our_targets_map_to_integer_operators(name, activations, tmp_path):
    case, target = ALL_CASES[name], "tflite-micro"
    if name in NOT_IN_LITERT[activations]:
        case = case._replace(integer=False)
    if not case.integer or name in NOT_IN_MICRO[activations]:
        reasons = r"has no int\d+ form|must be all integers|TFLite Micro has no kernel"
        with pytest.raises(octavo.UnsupportedError, match=reasons):
            check_target(case, tmp_path, target, activations)
        target = "tflite"
    check_target(case, tmp_path, target, activations)


@pytest.mark.parametrize(("weights", "floor"), [("fp16", 60), ("int8", 33)])
@pytest.mark.parametrize(
    "name", [name for name in CASES if re.match("(?!.*volume).*(conv|dense)", name)]
)
def test_smaller_weights(name, weights, floor, tmp_path):
    case = widened(ALL_CASES[name])
    source = case.save(tmp_path / "m.onnx")
    path = write(source, weights=weights)
    feeds = {"x": normal(*case.shape)}
    expected = run_as_written(source, feeds)["y"]
    for kernels in KERNELS:
        assert sqnr(run_litert(path, feeds, kernels)["y"], expected) > floor, kernels
    constants = (tensor for tensor in unpack(path).subgraphs[0].tensors if tensor.buffer)
    largest = max(constants, key=lambda tensor: np.prod(tensor.shape))
    assert largest.type == {"fp16": TensorType.FLOAT16, "int8": TensorType.INT8}[weights]


def is_right_or_refused(case, source, folder):
    """False if one of ONNX's node tests is refused. A wrong answer is raised."""
    onnx.save(source, folder / "case.onnx")
    try:
        path = write(folder / "case.onnx")
    except octavo.UnsupportedError:
        return False
    inputs, outputs = case.data_sets[0]
    given = {port.name: x for port, x in zip(source.graph.input, inputs, strict=True)}
    feeds = {name: as_array(given[name]) for name in ports(path)[0]}
    expected = [as_array(output) for output in outputs]
    if DISPUTED.search(case.name):
        expected = list(run_onnxruntime(folder / "case.onnx", feeds).values())
    for kernels in KERNELS:
        results = run_litert(path, feeds, kernels)
        for port, wanted in zip(source.graph.output, expected, strict=True):
            assert_right(results[port.name], wanted, case, 1e-5)
    return True


def test_onnx_node_tests_are_right_or_refused(tmp_path):
    written, faults = 0, []
    for case in all_cases():
        outputs = [as_array(y) for y in case.data_sets[0][1] if not isinstance(y, list | None)]
        # LiteRT's arithmetic stops at the largest float, and its Python API reads no empty tensor.
        is_comparable = all(
            y.size and not (y.dtype.kind == "f" and np.isinf(y).any()) for y in outputs
        )
        if "_expanded" in case.name or not is_comparable:
            continue
        try:
            written += is_right_or_refused(case, with_constant_operands(case), tmp_path)
        except Exception as error:
            faults.append(f"{case.name}: {type(error).__name__}: {error}")
    assert not faults, "\n".join(faults)
    assert written > 800


def test_an_integer_input_keeps_its_scale_through_a_pool_that_has_no_kernel(tmp_path):
    nodes = [
        node("MaxPool", "x", "pooled", kernel_shape=[2, 2], dilations=[2, 2]),
        node("MatMul", "pooled w", "y"),
    ]
    shapes = [value("x", [1, 2, 6, 6])], [value("y", [1, 2, 4, 3])]
    source = save_model(tmp_path / "m.onnx", nodes, *shapes, {"w": normal(4, 3)})
    x, path = normal(1, 2, 6, 6), tmp_path / "m.tflite"
    octavo.quantize(source, [x], target="tflite", io="int8", effort="fast").save(path)
    inputs, outputs = ports(path)
    y = run_litert(path, {"x": to_stored(x, inputs["x"])})["y"]
    assert sqnr(to_real(y, outputs["y"]), run_as_written(source, {"x": x})["y"]) > 30
