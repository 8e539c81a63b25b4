"""What a written .tflite file holds besides its arithmetic: ports, buffers, versions and scales."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import octavo
from helpers import node, normal, save_model, value
from litert import (
    CODE_NAMES,
    KERNELS,
    interpreter,
    operator_names,
    ports,
    run_litert,
    to_real,
    unpack,
)
from writing_cases import CASES, FIXED_CASES, Case, after_conv, widened
from written import assert_agrees, float_operators, write


@pytest.fixture
def source(tmp_path):
    """Saves nodes as a model of these feeds. Outputs are float32 unless they are `value`s."""

    def save(nodes, feeds, outputs="y", **weights):
        inputs = [value(name, x.shape, x.dtype) for name, x in feeds.items()]
        if isinstance(outputs, str):
            outputs = [value(name, None) for name in outputs.split()]
        return save_model(tmp_path / "m.onnx", nodes, inputs, outputs, weights)

    return save


def qdq(x, y, parameters):
    return [
        node("QuantizeLinear", f"{x} {parameters}", f"{y}.q"),
        node("DequantizeLinear", f"{y}.q {parameters}", y),
    ]


def test_ports_keep_their_names_and_order(source):
    feeds = {"z": normal(2, 3), "unused": normal(1), "a": normal(2, 3, seed=1)}
    nodes = [node("Sub", "z a", "y"), node("Identity", "y", "again"), node("Identity", "a", "copy")]
    model = source([*nodes, node("Neg", "c", "fixed")], feeds, "y copy fixed again", c=normal(4))
    path = write(model)
    assert_agrees(path, model, feeds)
    file = unpack(path)
    graph, signature = file.subgraphs[0], file.signatureDefs[0]
    assert signature.signatureKey == b"serving_default"
    for slots, entries, names in (
        (graph.inputs, signature.inputs, list(feeds)),
        (graph.outputs, signature.outputs, ["y", "copy", "fixed", "again"]),
    ):
        assert [graph.tensors[slot].name.decode() for slot in slots] == names
        assert [(entry.name.decode(), entry.tensorIndex) for entry in entries] == [
            *zip(names, slots, strict=True)
        ]
    assert len({tensor.name for tensor in graph.tensors}) == len(graph.tensors)


@pytest.mark.parametrize("weights", [None, "fp16"])
def test_stored_weights_can_be_outputs(weights, source):
    nodes = [node("DequantizeLinear", "w s", "y"), node("Identity", "c", "real")]
    constants = {"w": np.int8([1, -2, 3]), "s": np.float32(0.5), "c": np.float32(range(2000))}
    feeds = {"x": normal(2)}
    model = source([*nodes, node("Abs", "x", "other")], feeds, "y real other", **constants)
    assert_agrees(write(model, weights=weights), model, feeds)


def test_an_open_batch_can_be_resized(classifier, tmp_path):
    octavo.load(classifier).save(tmp_path / "m.tflite")
    lite = interpreter(tmp_path / "m.tflite")
    (port,) = lite.get_input_details()
    assert (list(port["shape"]), list(port["shape_signature"])) == ([1, 3, 16, 16], [-1, 3, 16, 16])
    lite.resize_tensor_input(port["index"], [5, 3, 16, 16], strict=True)
    lite.allocate_tensors()
    assert list(lite.get_output_details()[0]["shape"]) == [5, 10]


@pytest.mark.parametrize(
    ("name", "transposes"),
    [
        ("conv halved", 2),
        ("residual", 2),
        ("flatten", 1),
        ("conv volume", 2),
        ("pixel shuffle", 2),
        ("channel shuffle", 2),
        ("shuffle units", 2),
        ("expanded gate", 2),
    ],
)
def test_layouts_change_only_at_ports_and_activations_are_fused(name, transposes, tmp_path):
    names = operator_names(write((CASES | FIXED_CASES)[name].save(tmp_path / "m.onnx")))
    assert names.count("TRANSPOSE") == transposes
    assert not {"RELU", "GATHER", "BROADCAST_TO", "CONV_3D"} & set(names)


@pytest.mark.parametrize("io", ["float", "int8"])
def test_a_group_norm_adds_no_transposes(io, tmp_path):
    case = after_conv(
        node("GroupNormalization", "map scale shift", "normal", num_groups=2),
        node("Conv", "normal w", "y"),
        scale=normal(8),
        shift=normal(8, seed=1),
        w=normal(4, 8, 1, 1),
    )
    model, x = case.save(tmp_path / "m.onnx", [0]), normal(*case.shape)
    assert_agrees(write(model), model, {"x": x})
    octavo.quantize(model, [x], target="tflite", io=io).save(tmp_path / "q.tflite")
    for path in write(model), tmp_path / "q.tflite":
        assert operator_names(path).count("TRANSPOSE") == 2


def test_upsampling_an_open_size_needs_no_floats(tmp_path):
    case = after_conv(
        node("Resize", "map none twice", "y"), none=np.float32([]), twice=np.float32([1, 1, 2, 2])
    )
    model, path = case.save(tmp_path / "m.onnx", [0, 2, 3]), tmp_path / "q.tflite"
    octavo.quantize(model, [normal(*case.shape)], target="tflite", io="int8").save(path)
    assert not float_operators(path)
    assert run_litert(path, {"x": np.zeros((1, 3, 4, 7), np.int8)})["y"].shape == (1, 8, 8, 14)


def test_sizes_that_no_operator_reads_are_not_computed(tmp_path):
    nodes = [
        node("Shape", "map", "leading", end=2),
        node("Concat", "leading size", "sizes", axis=0),
        node("Resize", "map none none sizes", "y", mode="linear"),
    ]
    case = after_conv(*nodes, none=np.float32([]), size=[12, 10])
    model = case.save(tmp_path / "m.onnx", [0])
    assert_agrees(write(model), model, {"x": normal(3, 3, 6, 5)})
    assert "SHAPE" not in operator_names(write(model))


def test_a_unit_vector_can_be_an_integer_output(source, tmp_path):
    nodes = [
        node("MatMul", "x w", "row"),
        node("ReduceL2", "row", "length", axes=[1]),
        node("Clip", "length least", "safe"),
        node("Div", "row safe", "y"),
    ]
    x, w, path = normal(8, 30), normal(30, 40, seed=1), tmp_path / "q.tflite"
    model = source(nodes, {"x": x}, w=w, least=np.float32(1e-12))
    octavo.quantize(model, [x], target="tflite", output_type="int8").save(path)
    found = to_real(run_litert(path, {"x": x})["y"], ports(path)[1]["y"])
    np.testing.assert_allclose(found, x @ w / np.linalg.norm(x @ w, axis=1)[:, None], 0, 0.02)


@pytest.mark.parametrize(("stride", "is_gathered"), [(6, False), (3, True)])
def test_a_gather_of_everything_is_a_reshape(stride, is_gathered, tmp_path):
    """PyTorch's exporter spells as_strided so."""
    nodes = [
        node("Shape", "x", "sizes"),
        node("Gather", "sizes zero", "batch"),
        node("Range", "zero batch one", "items"),
        node("Mul", "items stride", "starts"),
        node("Unsqueeze", "starts second", "column"),
        node("Add", "column row", "places"),
        node("Reshape", "x flat", "vector"),
        node("Gather", "vector places", "y"),
    ]
    numbers = {"zero": 0, "one": 1, "stride": stride, "second": [1], "flat": [-1]}
    case = Case((4, 2, 3), nodes, numbers | {"row": np.arange(6)[None]})
    model = case.save(tmp_path / "m.onnx", [0])
    assert_agrees(write(model), model, {"x": normal(*case.shape)})
    assert ("RANGE" in operator_names(write(model))) == is_gathered


def test_pads_that_are_computed_as_pytorch_does_keep_the_channels_fixed(tmp_path):
    nodes = [
        node("Shape", "map", "size", start=2),
        node("Concat", "size zeros", "listed", axis=0),
        node("Reshape", "listed pairs", "matrix"),
        node("Slice", "matrix back far zero back", "flipped"),
        node("Transpose", "flipped", "sides"),
        node("Reshape", "sides back", "pads"),
        node("Pad", "map pads", "y"),
    ]
    case = after_conv(*nodes, zeros=[0] * 6, pairs=[-1, 2], back=[-1], far=[-99], zero=[0])
    model = case.save(tmp_path / "m.onnx", [2, 3])
    assert octavo.load(model).outputs[0].shape[:2] == (2, 8)
    assert_agrees(write(model), model, {"x": normal(2, 3, 4, 7)})


def test_xnnpack_takes_a_whole_quantized_network(classifier, classifier_samples, tmp_path):
    model = octavo.quantize(classifier, classifier_samples, target="tflite", effort="fast")
    model.save(tmp_path / "m.tflite")
    lite = interpreter(tmp_path / "m.tflite")
    lite.allocate_tensors()
    (delegate,) = (op for op in lite._get_ops_details() if op["op_name"] == "DELEGATE")
    assert lite.get_input_details()[0]["index"] in delegate["inputs"]
    assert [lite.get_output_details()[0]["index"]] == list(delegate["outputs"])


def test_buffers_are_aligned_stored_once_and_the_same_each_time(source):
    nodes = [node("MatMul", "x w", "h"), node("Tanh", "h", "t"), node("MatMul", "t twin", "y")]
    model = source(nodes, {"x": normal(1, 63)}, w=normal(63, 63), twin=normal(63, 63))
    content = write(model).read_bytes()
    assert len(content) < 1.2 * normal(63, 63).nbytes
    assert write(model).read_bytes() == content
    file = schema.Model.GetRootAs(content)
    start = np.frombuffer(content, np.uint8).ctypes.data
    for index in range(1, file.BuffersLength()):
        assert (file.Buffers(index).DataAsNumpy().ctypes.data - start) % 16 == 0


@pytest.mark.parametrize(
    ("name", "weights", "code", "version", "release"),
    [
        ("conv valid", None, "CONV_2D", 1, "1.6.0"),
        ("conv valid", "int8", "CONV_2D", 5, "2.4.0"),
        ("conv valid", "fp16", "DEQUANTIZE", 3, "1.15.0"),
        ("conv grouped", None, "CONV_2D", 6, "2.9.0"),
        ("conv depthwise doubling", None, "DEPTHWISE_CONV_2D", 2, "1.12.0"),
        ("dense", "int8", "FULLY_CONNECTED", 12, "2.17.0"),
        ("dense tokens", None, "FULLY_CONNECTED", 5, "2.0.0"),
    ],
)
def test_versions(name, weights, code, version, release, tmp_path):
    case = widened(CASES[name]) if weights else CASES[name]
    file = unpack(write(case.save(tmp_path / "m.onnx"), weights=weights))
    (kind,) = (kind for kind in file.operatorCodes if CODE_NAMES[kind.builtinCode] == code)
    assert (kind.version, kind.deprecatedBuiltinCode) == (version, min(kind.builtinCode, 127))
    (entry,) = (entry for entry in file.metadata if entry.name == b"min_runtime_version")
    assert bytes(file.buffers[entry.buffer].data) == release.encode().ljust(16, b"\0")


def test_metadata_travels(source):
    path = source([node("Relu", "x", "y")], {"x": normal(2)})
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"labels": "cat, dog", "octavo.note": "ours"})
    onnx.save(model, path)
    file = unpack(write(path))
    texts = {entry.name: bytes(file.buffers[entry.buffer].data) for entry in file.metadata}
    assert (texts[b"octavo.user.labels"], texts[b"octavo.note"]) == (b"cat, dog", b"ours")


@pytest.mark.parametrize("size", [1e6, 1e-9])
def test_weights_beyond_float16_stay_float32(size, source):
    feeds = {"x": normal(2, 40)}
    model = source([node("MatMul", "x w", "y")], feeds, w=normal(40, 40, scale=size))
    assert_agrees(write(model, weights="fp16"), model, feeds, size * 1e-4)


def test_one_error_lists_every_node_that_has_no_form(source, tmp_path):
    nodes = [
        node("ScatterElements", "x places x", "product", reduction="mul"),
        node("Relu", "product", "y"),
        node("Div", "n n", "quotient"),
    ]
    outputs = [value("y", None), value("quotient", None, np.int64)]
    model = source(nodes, {"x": normal(3), "n": np.arange(3)}, outputs, places=[0, 0, 1])
    with pytest.raises(octavo.UnsupportedError, match=r"'product': .*\n.*'quotient': .*int64$"):
        write(model)
    assert not list(tmp_path.glob("*.tflite*"))


def test_a_size_beyond_32_bits_is_refused(tmp_path):
    ends = [value("x", [2**32 + 4])], [value("y", None)]
    model = save_model(tmp_path / "m.onnx", [node("Relu", "x", "y")], *ends)
    with pytest.raises(octavo.UnsupportedError, match=r"32 bits, and 'x' has .*4294967300"):
        write(model)


def test_shape_arithmetic(tmp_path):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "length"),
        node("Div", "length two", "half"),
        node("Range", "zero half one", "positions"),
        node("Sub", "positions half", "from_the_end"),
        node("Gather", "x from_the_end", "y", axis=1),
    ]
    outputs = [value("y", None), value("positions", None, np.int64)]
    numbers = {"zero": 0, "one": 1, "two": 2}
    model = save_model(tmp_path / "m.onnx", nodes, [value("x", [None, None, 3])], outputs, numbers)
    for shape in ((1, 2, 3), (4, 7, 3)):
        assert_agrees(write(model), model, {"x": normal(*shape)})


@pytest.mark.parametrize("bounds", [(0, 0), (2, 2), (3, 99), (-1, 1), (0, -3)])
def test_a_slice_of_an_open_axis_may_be_empty(bounds, tmp_path):
    nodes = [node("Slice", "x start end axis", "part"), node("Concat", "part x", "y", axis=1)]
    numbers = {"start": bounds[:1], "end": bounds[1:], "axis": [1]}
    model = save_model(
        tmp_path / "m.onnx", nodes, [value("x", [2, None])], [value("y", None)], numbers
    )
    assert_agrees(write(model), model, {"x": normal(2, 3)})


def test_an_element_that_is_scattered_to_twice_gets_its_update_once(source):
    feeds = {"x": normal(5), "places": np.array([1, -1, 1]), "updates": np.float32([3, 4, 3])}
    model = source([node("ScatterElements", "x places updates", "y")], feeds)
    assert_agrees(write(model), model, feeds)


def test_the_largest_of_some_indices_may_count_from_the_end(source):
    feeds = {"x": normal(5), "places": np.array([-1, 2, -4])}
    model = source(
        [node("TopK", "places k", "best at"), node("Gather", "x best", "y")], feeds, k=[2]
    )
    assert_agrees(write(model), model, feeds)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_the_remainder_of_the_least_integer(dtype, source):
    least = np.iinfo(dtype).min
    feeds = {"x": dtype([least, least, -7, -6, 7, 5]), "by": dtype([3, -5, -3, 3, -3, -128])}
    model = source([node("Mod", "x by", "y", fmod=1)], feeds, [value("y", None, dtype)])
    assert_agrees(write(model), model, feeds)


def quantized_layer(x, y, weights="w", bias="b"):
    return [
        node("DequantizeLinear", f"{weights} ws", f"{y}.w", axis=0),
        node("Conv", f"{x} {y}.w {bias}", y, pads=[1] * 4),
    ]


STEP = np.float32(0.05)
LAYER = {
    "w": (normal(4, 4, 3, 3) * 30).astype(np.int8),
    "ws": np.float32([0.002, 0.003, 0.004, 0.005]),
    "b": normal(4),
    "s": STEP,
    "finer": STEP / 2,
    "z": np.int8(0),
}
MAP = {"x": normal(1, 4, 6, 6)}


def test_a_shared_bias_gets_each_layers_scale(source):
    nodes = [
        *qdq("x", "a", "finer z"),
        *quantized_layer("a", "first"),
        *qdq("first", "h", "s z"),
        *quantized_layer("h", "second"),
        *qdq("second", "y", "s z"),
    ]
    model = source(nodes, MAP, **LAYER)
    path = write(model)
    assert_agrees(path, model, MAP, STEP * 1.01)
    graph = unpack(path).subgraphs[0]
    layers = [op for op in graph.operators if len(op.inputs) == 3]
    for layer, scale in zip(layers, (STEP / 2, STEP), strict=True):
        scales = [list(graph.tensors[slot].quantization.scale) for slot in layer.inputs]
        assert scales == [[scale], list(LAYER["ws"]), list(scale * LAYER["ws"])]


def test_a_result_with_no_scale_is_computed_in_float(source):
    """TensorRT's placement has nothing between a convolution and its Add."""
    nodes = [
        *qdq("x", "a", "s z"),
        *quantized_layer("a", "first"),
        node("Relu", "first", "active"),
        *qdq("active", "h", "s z"),
        *quantized_layer("h", "second"),
        node("Add", "second a", "sum"),
        *qdq("sum", "y", "s z"),
    ]
    model = source(nodes, MAP, **LAYER)
    path = write(model)
    assert_agrees(path, model, MAP, STEP * 1.01)
    assert float_operators(path) == ["CONV_2D", "ADD"]


@pytest.mark.parametrize(("tiny", "in_float"), [(3.001 / 2**31, []), (1e-12, ["CONV_2D"])])
def test_a_bias_that_fills_32_bits_does_not_overflow(tiny, in_float, source):
    nodes = [*qdq("x", "a", "s z"), *quantized_layer("a", "sum"), *qdq("sum", "y", "s z")]
    changes = {"ws": np.float32([0.002, tiny / STEP, 0.004, 0.005]), "b": np.float32([0, 3, 0, 0])}
    feeds = {"x": MAP["x"] * 9}
    model = source(nodes, feeds, **LAYER | changes | {"w": np.abs(LAYER["w"]) | 96})
    path = write(model)
    assert_agrees(path, model, feeds, STEP * 1.01)
    assert float_operators(path) == in_float


def test_integers_that_are_read_with_other_scales_or_none(source):
    nodes = [
        node("QuantizeLinear", "x s u", "q"),
        node("DequantizeLinear", "q finer other", "y"),
        node("Max", "q other", "plain"),
    ]
    outputs = [value("y", None), value("plain", None, np.uint8), value("q", None, np.uint8)]
    model = source(
        nodes, MAP, outputs, s=STEP, finer=STEP / 2, u=np.uint8(120), other=np.uint8(131)
    )
    assert_agrees(write(model), model, MAP)


@pytest.mark.parametrize("low", ["", "least"])
def test_a_range_of_seven_bits_stays_on_integers(low, source):
    """PyTorch's fake quantization with reduce_range clips between Quantize and Dequantize."""
    clip = node("Clip", "q", "clipped")
    clip.input.extend([low, "most"])
    nodes = [
        *qdq("x", "a", "s z"),
        *quantized_layer("a", "sum"),
        node("QuantizeLinear", "sum s middle", "q"),
        clip,
        node("DequantizeLinear", "clipped s middle", "y"),
    ]
    bounds = {"least": np.uint8(100), "middle": np.uint8(120), "most": np.uint8(127)}
    model = source(nodes, MAP, **LAYER, **bounds)
    path = write(model)
    assert_agrees(path, model, MAP, 1.01 * STEP)
    assert run_litert(path, MAP)["y"].max() == pytest.approx(7 * STEP)
    assert not float_operators(path)
    assert not {"CAST", low or "MINIMUM"} & set(operator_names(path))


@pytest.mark.parametrize(("alpha", "beta"), [(1 / 6, 0.5), (0.9, -0.2)])
def test_a_hard_sigmoid_between_scales_stays_on_integers(alpha, beta, source):
    gate = node("HardSigmoid", "a", "gate", alpha=alpha, beta=beta)
    nodes = [*qdq("x", "a", "s z"), gate, *qdq("gate", "y", "part none")]
    model = source(nodes, MAP, **LAYER, part=np.float32(1 / 255), none=np.uint8(0))
    assert_agrees(write(model), model, MAP, 1.01 / 255)
    assert not float_operators(write(model))


def test_quantized_integers_are_interpolated(source):
    """ONNX Runtime's QOperator files resize them with no Dequantize between."""
    nodes = [
        node("QuantizeLinear", "x s z", "q"),
        node("Resize", "q none twice", "large", mode="linear"),
        node("DequantizeLinear", "large s z", "y"),
    ]
    model = source(nodes, MAP, **LAYER, none=np.float32([]), twice=np.float32([1, 1, 2, 2]))
    assert_agrees(write(model), model, MAP, 1.01 * STEP)
    assert not float_operators(write(model))


def test_uint8_ports_are_int8_inside(source):
    nodes = [
        node("DequantizeLinear", "x s u", "a"),
        *quantized_layer("a", "sum"),
        node("QuantizeLinear", "sum s u", "y"),
    ]
    feeds = {"x": (MAP["x"] * 20 + 120).astype(np.uint8)}
    model = source(nodes, feeds, [value("y", None, np.uint8)], u=np.uint8(120), **LAYER)
    path = write(model)
    assert_agrees(path, model, feeds, 1)
    assert operator_names(path) == ["QUANTIZE", "TRANSPOSE", "CONV_2D", "TRANSPOSE", "QUANTIZE"]
    assert [port["quantization"] for side in ports(path) for port in side.values()] == [
        (STEP, 120)
    ] * 2


def test_signatures_share_their_weights(source, tmp_path):
    weights, x = normal(64, 64), normal(2, 64)
    models = {
        name: octavo.load(
            source([node("MatMul", "x w", "h"), node(name, "h", "y")], {"x": x}, w=weights)
        )
        for name in ("Relu", "Abs")
    }
    path = tmp_path / "both.tflite"
    octavo.save_signatures(models, path)
    assert path.stat().st_size < 1.2 * weights.nbytes
    for kernels in KERNELS:
        for name, expected in (("Relu", np.maximum(x @ weights, 0)), ("Abs", np.abs(x @ weights))):
            actual = run_litert(path, {"x": x}, kernels, name)["y"]
            np.testing.assert_allclose(actual, expected, atol=1e-4)
