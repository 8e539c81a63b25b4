"""ONNX files as other tools make them, compared with ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

import octavo
from helpers import (
    calibration_reader,
    node,
    normal,
    run_onnxruntime,
    save_classifier,
    save_model,
    sqnr,
    value,
)
from runtimes import run_openvino

IMAGE = {"image": normal(2, 3, 16, 16)}


def assert_matches_onnxruntime(path, feeds, decibels=90):
    """Both the file and our copy of it give what ONNX Runtime gives for the file."""
    expected = run_onnxruntime(path, feeds)
    model = octavo.load(path)
    saved = path.with_name("saved.onnx")
    model.save(saved)
    onnx.checker.check_model(saved, full_check=True)
    for outputs in (octavo.Engine(model).run(feeds), run_onnxruntime(saved, feeds)):
        assert list(outputs) == list(expected)
        for name, array in expected.items():
            assert outputs[name].dtype == array.dtype
            assert sqnr(outputs[name], array) >= decibels


def edit(path, change):
    model = onnx.load(path, load_external_data=False)
    change(model)
    path.write_bytes(model.SerializeToString())
    return path


def one_output(path, nodes, shape, weights=None, opset=17):
    """A model from 'x' to 'y', whose shape is not declared."""
    return save_model(path, nodes, [value("x", shape)], [value("y", None)], weights, opset)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


PARAMETERS = {"a": normal(4, seed=1), "b": normal(4, seed=2), "v": floats(1, 2, 3, 4)}
FORMS = {
    "old softmax": (9, node("Softmax", "x", "y"), {}),
    "old log softmax": (11, node("LogSoftmax", "x", "y", axis=2), {}),
    "old hardmax": (11, node("Hardmax", "x", "y", axis=2), {}),
    "clip attributes": (7, node("Clip", "x", "y", min=-0.5), {}),
    "slice attributes": (
        9,
        node("Slice", "x", "y", starts=[1, -3], ends=[99, -1], axes=[3, 2]),
        {},
    ),
    "pad attributes": (10, node("Pad", "x", "y", pads=[0, 0, 1, 2, 0, 0, -1, 1], value=2.0), {}),
    "upsample": (7, node("Upsample", "x", "y", scales=[1.0, 1.0, 2.0, 1.5], mode="linear"), {}),
    "upsample input": (9, node("Upsample", "x s", "y"), {"s": floats(1, 1, 2.5, 3)}),
    "first resize": (10, node("Resize", "x s", "y"), {"s": floats(1, 1, 0.6, 1.7)}),
    "empty scales": (11, node("Resize", "x e e s", "y"), {"e": floats(), "s": ints(2, 4, 9, 4)}),
    "old reduce": (11, node("ReduceSum", "x", "y", axes=[-1, 1]), {}),
    "old batch norm": (7, node("BatchNormalization", "x a b b v", "y", spatial=1), PARAMETERS),
    "flatten": (11, node("Flatten", "x", "y", axis=-2), {}),
    "unused mask": (7, node("Dropout", "x", "y mask", ratio=0.3), {}),
    "unused indices": (8, node("MaxPool", "x", "y indices", kernel_shape=[2, 2]), {}),
    "same padding": (
        11,
        node("Conv", "x w", "y", auto_pad="SAME_LOWER", strides=[2, 2]),
        {"w": normal(3, 4, 2, 3)},
    ),
    "transposed same padding": (
        11,
        node("ConvTranspose", "x w a", "y", auto_pad="SAME_UPPER", strides=[2, 2], group=2),
        {"w": normal(4, 2, 3, 5), "a": normal(4)},
    ),
    "einsum": (
        12,
        node("Einsum", "x w", "y", equation="...chw,wdc->d...h"),
        {"w": normal(7, 3, 4)},
    ),
    "einsum outer": (
        12,
        node("Einsum", "x w", "y", equation="bchw,cde->bdehw"),
        {"w": normal(4, 2, 3)},
    ),
    "vector product": (13, node("MatMul", "x w", "y"), {"w": normal(7)}),
}


@pytest.mark.parametrize("shape", [[2, 4, 6, 7], ["n", 4, None, -1]], ids=["fixed", "open"])
@pytest.mark.parametrize("form", FORMS)
def test_forms_that_the_node_tests_lack(tmp_path, form, shape):
    opset, op, weights = FORMS[form]
    path = one_output(tmp_path / "model.onnx", [op], shape, weights, opset)
    assert_matches_onnxruntime(path, {"x": normal(2, 4, 6, 7)})


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 1, 2])
def test_regions_that_leave_the_image(tmp_path, opset, mode, samples):
    op = node(
        "RoiAlign",
        "x boxes batch",
        "y",
        output_height=2,
        output_width=3,
        mode=mode,
        sampling_ratio=samples,
        spatial_scale=0.5,
    )
    inputs = [value("x", [2, 3, 6, 7]), value("boxes", ["n", 4]), value("batch", ["n"], np.int64)]
    path = save_model(tmp_path / "model.onnx", [op], inputs, [value("y", None)], opset=opset)
    boxes = floats([1, 2, 9, 8], [-7, -5, 3, 4], [9, 8, 21, 17], [4, 4, 4.5, 4.2])
    boxes = np.concatenate([boxes, np.round(normal(60, 4, scale=12) + 12) / 2])
    if opset == 16 and samples == 0:  # ONNX Runtime then fails on a box whose corners are flipped.
        boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    feeds = {"x": normal(2, 3, 6, 7), "boxes": boxes, "batch": np.arange(len(boxes)) % 2}
    assert_matches_onnxruntime(path, feeds)
    none = feeds | {"boxes": boxes[:0], "batch": ints()}
    assert octavo.Engine(path).run(none)["y"].shape == (0, 3, 2, 3)


def test_experimental_ops(tmp_path):
    nodes = [
        node("ImageScaler", "x", "scaled", scale=2.0, bias=[1.0, 2.0, 3.0]),
        node("Crop", "scaled", "cropped", border=[1, 2, 0, 1]),
        node("Affine", "cropped", "y", alpha=0.5, beta=4.0),
    ]
    path = one_output(tmp_path / "model.onnx", nodes, [1, 3, 6, 6], opset=7)
    x = normal(1, 3, 6, 6)
    expected = (x * 2 + floats(1, 2, 3)[:, None, None])[:, :, 2:-1, 1:] * 0.5 + 4
    assert sqnr(octavo.Engine(path).run(x)["y"], expected) > 100


@pytest.mark.parametrize("opset", [6, onnx.defs.onnx_opset_version() + 50])
def test_opsets_out_of_range(tmp_path, opset):
    path = save_classifier(tmp_path / "model.onnx")
    edit(path, lambda model: setattr(model.opset_import[0], "version", opset))
    with pytest.raises(octavo.UnsupportedError, match=f"opset {opset}, and Octavo reads 7 to"):
        octavo.load(path)


def test_unsorted_nodes_and_redundant_ports(tmp_path):
    def shuffle(model):
        model.graph.node.reverse()
        model.graph.output.append(model.graph.output[0])
        model.graph.input.extend(value(w.name, list(w.dims)) for w in model.graph.initializer)

    path = edit(save_classifier(tmp_path / "model.onnx"), shuffle)
    assert [port.name for port in octavo.load(path).inputs] == ["image"]
    assert_matches_onnxruntime(path, IMAGE)


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
)
def test_typed_tensor_fields(tmp_path, dtype):
    array = np.array([[0, 1, -2], [100, -128, 7]]).astype(dtype)
    tensor = helper.make_tensor("t", helper.np_dtype_to_tensor_dtype(array.dtype), [2, 3], array)
    nodes = [node("Constant", "", "y", value=tensor)]
    path = save_model(tmp_path / "model.onnx", nodes, [], [value("y", [2, 3], dtype)])
    np.testing.assert_array_equal(octavo.Engine(path).run({})["y"], array, strict=True)


@pytest.mark.parametrize("indices", [ints(1, 5), ints(0, 1, 1, 2).reshape(2, 2)])
def test_sparse_tensors(tmp_path, indices):
    parts = numpy_helper.from_array(floats(3, 4), "w"), numpy_helper.from_array(indices)
    sparse = helper.make_sparse_tensor(*parts, [2, 3])
    nodes = [node("Constant", "", "c", sparse_value=sparse), node("Sum", "x w c", "y")]
    path = one_output(tmp_path / "model.onnx", nodes, [1])
    edit(path, lambda model: model.graph.sparse_initializer.append(sparse))
    assert octavo.Engine(path).run(floats(1))["y"].tolist() == [[1, 7, 1], [1, 1, 9]]


def with_external_data(folder):
    folder.mkdir()
    path = save_classifier(folder / "model.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def test_external_data(tmp_path):
    assert_matches_onnxruntime(with_external_data(tmp_path / "plain"), IMAGE)


def test_external_data_in_a_hugging_face_cache(tmp_path):
    blobs = with_external_data(tmp_path / "blobs").parent
    expected = run_onnxruntime(blobs / "model.onnx", IMAGE)["logits"]
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in [("model.onnx", "0a1b"), ("data", "2c3d")]:
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert sqnr(octavo.Engine(snapshot / "model.onnx").run(IMAGE)["logits"], expected) > 90


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("location", "../data", "inside the model's folder"),
        ("location", "{outside}", "inside the model's folder"),
        ("location", "link", "leaves the model's folder"),
        ("offset", str(2**64 - 1), "cut off"),
        ("offset", "-4", "not a number of bytes"),
        ("length", "4", "needs 864 bytes"),
    ],
)
def test_external_data_stays_in_bounds(tmp_path, key, text, message):
    path = with_external_data(tmp_path / "model")
    outside = tmp_path / "data"
    outside.write_bytes(path.with_name("data").read_bytes())
    path.with_name("link").symlink_to(outside)

    def change(model):
        (entry,) = (e for e in model.graph.initializer[0].external_data if e.key == key)
        entry.value = text.format(outside=outside)

    with pytest.raises(octavo.InputError, match=f"tensor 'w1'.*{message}"):
        octavo.load(edit(path, change))


def test_half_models_keep_their_port_types(tmp_path):
    def to_half(model):
        for weight in model.graph.initializer:
            half = numpy_helper.to_array(weight).astype(np.float16)
            weight.CopyFrom(numpy_helper.from_array(half, weight.name))
        for port in [*model.graph.input, *model.graph.output]:
            port.type.tensor_type.elem_type = TensorProto.FLOAT16

    path = edit(save_classifier(tmp_path / "model.onnx"), to_half)
    assert_matches_onnxruntime(path, {"image": IMAGE["image"].astype(np.float16)}, decibels=55)


@pytest.mark.parametrize(
    "narrow",
    [node("Cast", "x", "half", to=TensorProto.FLOAT16), node("CastLike", "x like", "half")],
)
def test_casts_to_half_round(tmp_path, narrow):
    nodes = [node("Relu", "h", "like"), narrow, node("Cast", "half", "y", to=TensorProto.FLOAT)]
    path = one_output(tmp_path / "model.onnx", nodes, [50], {"h": np.float16(1)})
    x = normal(50)
    np.testing.assert_array_equal(octavo.Engine(path).run(x)["y"], x.astype(np.float16))


def branch(*nodes):
    return helper.make_graph(nodes, "branch", [], [value(nodes[-1].output[0], None)])


def choose_by_batch(path, then_node):
    branches = {"then_branch": branch(then_node), "else_branch": branch(node("Neg", "late", "b"))}
    nodes = [
        node("Shape", "x", "batch", end=1),
        node("Equal", "batch one", "single"),
        node("If", "single", "y", **branches),
        node("Relu", "x", "late"),
    ]
    return one_output(path, nodes, ["n", 2], {"one": ints(1)})


def test_if_on_a_constant_is_inlined(tmp_path):
    path = choose_by_batch(tmp_path / "model.onnx", node("Mul", "x late", "a"))
    for x in (normal(1, 2), normal(3, 2)):
        engine = octavo.Engine(octavo.load(path, shape={"x": x.shape}))
        np.testing.assert_array_equal(engine.run(x)["y"], run_onnxruntime(path, {"x": x})["y"])


def test_a_branch_that_a_shape_rules_out_need_not_be_supported(tmp_path):
    path = choose_by_batch(tmp_path / "model.onnx", node("Det", "x", "a"))
    assert [refused.op for refused in octavo.load(path).unsupported] == ["Det"]
    assert octavo.load(path, shape={"x": (3, 2)}).unsupported == []


def with_functions(path, calls, bodies):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    default = [helper.make_attribute("slope", 0.5)]
    functions = [
        helper.make_function("local", name, ["p"], ["q"], body, opsets, attribute_protos=default)
        for name, body in bodies.items()
    ]
    return edit(one_output(path, calls, [4]), lambda model: model.functions.extend(functions))


def test_functions_are_inlined(tmp_path):
    leaky = node("LeakyRelu", "p", "q")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    calls = [
        node("Leak", "x", "p", domain="local", slope=0.25),
        node("Outer", "p", "y", domain="local"),
    ]
    bodies = {"Leak": [leaky], "Outer": [node("Leak", "p", "q", domain="local")]}
    path = with_functions(tmp_path / "model.onnx", calls, bodies)
    assert octavo.Engine(path).run(floats(-8, -16, 0, 3))["y"].tolist() == [-1, -2, 0, 3]


def test_endless_functions_are_refused(tmp_path):
    bodies = {"Again": [node("Again", "p", "q", domain="local")]}
    path = with_functions(
        tmp_path / "model.onnx", [node("Again", "x", "y", domain="local")], bodies
    )
    with pytest.raises(octavo.InputError, match="functions nest"):
        octavo.load(path)


def test_everything_unsupported_is_listed_at_once(tmp_path):
    nodes = [
        node("Relu", "x", "a", sharpness=2),
        node("Sigmoid", "a", "b"),
        node("Mystery", "b", "c", domain="vendor"),
        node("Det", "c", "y"),
    ]
    model = octavo.load(one_output(tmp_path / "model.onnx", nodes, [4]))
    assert model.unsupported == [
        ("a", "Relu", "the attribute 'sharpness' is not supported"),
        ("c", "vendor.Mystery", "Octavo does not have this op"),
        ("y", "Det", "Octavo does not have this op"),
    ]


@pytest.mark.parametrize("reader", [node("Shape", "a", "y"), node("Softmax", "a", "y", axis=5)])
def test_declared_shapes_do_not_hide_an_unsupported_node(tmp_path, reader):
    path = one_output(tmp_path / "model.onnx", [node("Det", "x", "a"), reader], [2, 3, 3])
    edit(path, lambda model: model.graph.value_info.append(value("a", [7])))
    assert [refused.op for refused in octavo.load(path).unsupported] == ["Det"]


@pytest.mark.parametrize(("op", "shape"), [("Relu", None), ("Squeeze", ["n", 3])])
def test_missing_sizes_ask_for_a_shape(tmp_path, op, shape):
    path = one_output(tmp_path / "model.onnx", [node(op, "x", "y")], shape)
    with pytest.raises(octavo.UnsupportedError, match="--shape"):
        octavo.Engine(path)
    assert octavo.load(path, shape={"x": [2, 3]}).outputs[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x y", "a"), node("Relu", "a", "y")], "cycle"),
        ([node("Relu", "x", "y"), node("Neg", "x", "y")], "'y' is made twice"),
        ([node("Add", "x nothing", "y")], "nothing makes the value 'nothing'"),
        ([node("Transpose", "x", "y", perm=[7])], "Transpose node 'y': (?!Transpose)"),
        ([node("Softmax", "x", "y", axis=3)], "Softmax node 'y': axis 3 is out of range"),
        ([node("Constant", "", "s", value_ints=[-1, 5]), node("Split", "x s", "y z")], "found -1"),
        (
            [node("Constant", "", "s", value_ints=[2] * 6), node("AffineGrid", "x s", "y")],
            "expected 4 or 5 sizes, found 6",
        ),
    ],
)
def test_broken_graphs(tmp_path, nodes, message):
    with pytest.raises(octavo.InputError, match=message):
        octavo.load(one_output(tmp_path / "model.onnx", nodes, [4]))


def save_mixed_network(path):
    """One of each op that ONNX Runtime's quantizer has an integer form for."""
    nodes = [
        node("Conv", "image w1 b1", "conv", pads=[1, 1, 1, 1]),
        node("LeakyRelu", "conv", "leaky", alpha=0.2),
        node("Sigmoid", "conv", "gate"),
        node("Mul", "leaky gate", "gated"),
        node("Add", "gated conv", "sum"),
        node("Concat", "sum gate", "joined", axis=1),
        node("AveragePool", "joined", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("GlobalAveragePool", "pooled", "mean"),
        node("Flatten", "mean", "flat"),
        node("MatMul", "flat w2", "hidden"),
        node("Gemm", "hidden w3 b3", "logits", transB=1),
        node("Softmax", "logits", "scores"),
    ]
    weights = {
        "w1": normal(8, 3, 3, 3, scale=0.3, seed=1),
        "b1": normal(8, seed=2),
        "w2": normal(16, 12, scale=0.3, seed=3),
        "w3": normal(5, 12, scale=0.3, seed=4),
        "b3": normal(5, seed=5),
    }
    outputs = [value("pooled", ["n", 16, 8, 8]), value("scores", ["n", 5])]
    return save_model(path, nodes, [value("image", ["n", 3, 16, 16])], outputs, weights)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(("activations", "per_channel"), [("QUInt8", True), ("QInt8", False)])
def test_files_from_onnxruntimes_quantizer(tmp_path, form, activations, per_channel):
    path = tmp_path / "int8.onnx"
    quantization.quantize_static(
        save_mixed_network(tmp_path / "float.onnx"),
        path,
        calibration_reader([IMAGE]),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        per_channel=per_channel,
        reduce_range=True,  # ONNX Runtime's own sums saturate without VNNI.
    )
    # A value near a tie may round the other way.
    assert_matches_onnxruntime(path, IMAGE, decibels=40)


def test_dynamically_quantized_files(tmp_path):
    path = tmp_path / "int8.onnx"
    source = save_mixed_network(tmp_path / "float.onnx")
    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    assert_matches_onnxruntime(path, IMAGE, decibels=50)


def test_slices_of_open_sizes_run_in_onnxruntime(tmp_path):
    nodes = [
        node("Slice", "x start end axis", "part"),
        node("Clip", "x low", "clipped"),
        node("Sin", "part", "wave"),
        node("Mul", "clipped clipped", "squares"),
        node("Neg", "wave", "negated"),
        node("Concat", "negated squares", "y", axis=1),
    ]
    weights = {"start": np.int64([0]), "end": np.int64([3]), "axis": np.int64([1])}
    path = one_output(tmp_path / "m.onnx", nodes, ["n", "w"], {**weights, "low": np.float32(-1)})
    assert_matches_onnxruntime(path, {"x": normal(2, 8)})
    assert onnx.load(path.with_name("saved.onnx")).opset_import[0].version == 11


def test_ceil_mode_over_one_open_and_one_fixed_size(tmp_path):
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    nodes = [node("MaxPool", "x", "y", ceil_mode=1, **window)]
    path = one_output(tmp_path / "m.onnx", nodes, [1, 2, "h", 5])
    assert_matches_onnxruntime(path, {"x": normal(1, 2, 6, 5)})


@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    ("window", "pads"),
    [
        ({"kernel_shape": [3, 2], "dilations": [2, 2]}, [2, 1, 2, 1]),
        ({"kernel_shape": [1, 2], "strides": [4, 3]}, [0, 0, 0, 1]),
    ],
    ids=["dilated", "shorter than its stride"],
)
def test_same_padding_that_onnxruntime_misreads_is_made_explicit(tmp_path, op, window, pads):
    def save(name, **padding):
        nodes = [node(op, "x w" if op == "Conv" else "x", "y", **window, **padding)]
        weights = {"w": normal(3, 2, *window["kernel_shape"])}
        return one_output(tmp_path / name, nodes, [1, 2, "h", "w"], weights, opset=19)

    model, oracle = octavo.load(save("same.onnx", auto_pad="SAME_UPPER")), save("p.onnx", pads=pads)
    model.save(saved := tmp_path / "saved.onnx")
    for size in (7, 8, 9):
        feeds = {"x": normal(1, 2, size, size)}
        expected = run_onnxruntime(oracle, feeds)["y"]
        assert sqnr(octavo.Engine(model).run(feeds)["y"], expected) > 90
        assert sqnr(run_onnxruntime(saved, feeds)["y"], expected) > 90


@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool", "counted"])
@pytest.mark.parametrize(("size", "dilation", "stride"), [(3, 2, 2), (3, 1, 6)])
@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
def test_same_padding_that_varies_with_the_size_is_computed(
    tmp_path, op, size, dilation, stride, side
):
    window = {"kernel_shape": [size] * 2, "dilations": [dilation] * 2, "strides": [stride] * 2}
    if op == "counted":
        op, window = "AveragePool", {**window, "count_include_pad": 1}

    def save(name, **padding):
        nodes = [node(op, "x w" if op == "Conv" else "x", "y", **window, **padding)]
        weights = {"w": normal(3, 2, size, size)}
        return one_output(tmp_path / name, nodes, [1, 2, "h", "w"], weights, opset=19)

    octavo.load(save("same.onnx", auto_pad=f"SAME_{side}")).save(saved := tmp_path / "saved.onnx")
    for side_length in range(7, 13):
        total = max((size - 1) * dilation - (side_length - 1) % stride, 0)
        before = (total + (side == "LOWER")) // 2
        oracle = save("p.onnx", pads=[before] * 2 + [total - before] * 2)
        feeds = {"x": normal(1, 2, side_length, side_length)}
        assert sqnr(run_onnxruntime(saved, feeds)["y"], run_onnxruntime(oracle, feeds)["y"]) > 90


def test_any_byte_but_zero_of_a_bool_array_is_true(tmp_path):
    ends = [value("x", [3], bool)], [value("y", [3])]
    path = save_model(tmp_path / "m.onnx", [node("Cast", "x", "y", to=TensorProto.FLOAT)], *ends)
    mask = np.uint8([0, 2, 255]).view(bool)
    np.testing.assert_array_equal(octavo.Engine(path).run(mask)["y"], mask.astype(np.float32))


def test_long_integer_sums_are_exact(tmp_path):
    random = np.random.default_rng(0)
    x, w = (random.integers(200, 256, shape, np.uint8) for shape in [(3, 5000), (5000, 4)])
    ports = [value("x", x.shape, np.uint8)], [value("y", [3, 4], np.int32)]
    path = save_model(
        tmp_path / "model.onnx", [node("MatMulInteger", "x w", "y")], *ports, {"w": w}
    )
    np.testing.assert_array_equal(octavo.Engine(path).run(x)["y"], x.astype(np.int64) @ w)


def test_a_hard_sigmoid_without_an_offset_is_right_in_openvino(tmp_path):
    nodes = [node("HardSigmoid", "x", "y", alpha=1 / 6, beta=0.0)]
    path = save_model(tmp_path / "model.onnx", nodes, [value("x", [5])], [value("y", [5])])
    octavo.load(path).save(tmp_path / "saved.onnx")
    feeds = {"x": np.float32([-1, 0, 1e-20, 3, 7])}
    for run in (run_onnxruntime, run_openvino):
        found = run(tmp_path / "saved.onnx", feeds)["y"]
        np.testing.assert_array_equal(found, run_onnxruntime(path, feeds)["y"])
    # Any other offset would cost the TFLite file an ADD.
    for source in (path, tmp_path / "saved.onnx"):
        octavo.load(source).save(source.with_suffix(".tflite"))
    before, after = (
        octavo.load(tmp_path / name).layers for name in ("model.tflite", "saved.tflite")
    )
    assert [layer.op for layer in after] == [layer.op for layer in before]


@pytest.mark.parametrize("opset", [None, 13, 17, 21])
def test_saved_files_run_in_openvino(tmp_path, opset):
    nodes = [
        node("GroupNormalization", "x a b", "grouped", num_groups=2),
        node("HardSwish", "grouped", "swished"),
        node("LayerNormalization", "swished a b", "normal"),
        node("Gelu", "normal", "bent"),
        node("Softmax", "bent", "y", axis=1),
    ]
    path = one_output(tmp_path / "model.onnx", nodes, ["n", 4, 3, 4], PARAMETERS, opset=21)
    saved = tmp_path / "saved.onnx"
    octavo.load(path).save(saved, opset=opset)
    assert onnx.load(saved).opset_import[0].version == (opset or 9)
    feeds = {"x": normal(2, 4, 3, 4)}
    assert sqnr(run_openvino(saved, feeds)["y"], run_onnxruntime(path, feeds)["y"]) > 80
