"""Hand-made .tflite files: old and rare forms, names and sizes, and damage."""

import zipfile

import numpy as np
import pytest

import octavo
from helpers import command_json, normal
from litert import pack, ports, run_litert, schema, to_stored
from tflite_builder import Net, table

STRIDES = {"strideW": 1, "strideH": 1}
IMAGE = (1, 5, 6, 4)


def integers(dtype, low, high, *shape):
    return np.random.default_rng(sum(shape)).integers(low, high + 1, shape).astype(dtype)


def feeds_for(path):
    inputs, _ = ports(path)
    return {
        name: to_stored(normal(*port["shape"], seed=len(name)), port)
        for name, port in inputs.items()
    }


def assert_matches_litert(path, tolerance=1e-5, kernels="reference"):
    feeds = feeds_for(path)
    expected, actual = run_litert(path, feeds, kernels), octavo.Engine(path).run(feeds)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape)
        assert len(np.unique(array)) > 1 or array.size == 1
        np.testing.assert_allclose(actual[name].astype(float), array, 0, tolerance, err_msg=name)


def dense(net, weights, shape=(2, 32), bias=-1):
    net.op("FULLY_CONNECTED", [net.input("x", shape), weights, bias], [net.output("y", [2, 8])])


def uint8_layers(net):
    x = net.input("x", IMAGE, "uint8", 0.02, 120)
    filters = net.constant(integers(np.uint8, 0, 255, 8, 3, 3, 4), scale=0.004, zero_point=141)
    bias = net.constant(integers(np.int32, -9000, 9000, 8), scale=0.02 * 0.004)
    conv = net.output("conv", [1, 5, 6, 8], "uint8", 0.03, 9)
    net.op("CONV_2D", [x, filters, bias], [conv], "Conv2D", fusedActivationFunction=3, **STRIDES)
    filters = net.constant(integers(np.uint8, 0, 255, 1, 3, 3, 8), scale=0.004, zero_point=99)
    depthwise = net.output("depthwise", [1, 5, 6, 8], "uint8", 0.03, 128)
    net.op("DEPTHWISE_CONV_2D", [x, filters, bias], [depthwise], "DepthwiseConv2D", **STRIDES)
    joined = net.output("joined", [1, 5, 6, 8], "uint8", 0.05, 77)
    other = net.input("other", IMAGE, "uint8", 0.03, 100)
    net.op("CONCATENATION", [x, other], [joined], "Concatenation", axis=-1)
    for kind in net.model.operatorCodes:
        kind.builtinCode = 0


def int8_convolution(net, filters, scales, bias_axis=0):
    x = net.input("x", IMAGE, "int8", 0.02, -5)
    bias = net.constant(integers(np.int32, -90, 90, 8), scale=0.02 * scales, axis=bias_axis)
    y = net.output("y", [1, 5, 6, 8], "int8", 0.05, 3)
    net.op("CONV_2D", [x, filters, bias], [y], "Conv2D", **STRIDES)


def scale_of_zero(net):
    scales = np.array([0.003, 0, 0.002, 0.001] * 2)
    int8_convolution(
        net, net.constant(integers(np.int8, -127, 127, 8, 3, 3, 4), scale=scales), scales
    )


def int4_weights(net):
    scales = np.linspace(0.02, 0.05, 8)
    nibbles = integers(np.uint8, 0, 255, 8 * 3 * 3 * 2)
    int8_convolution(
        net, net.constant(nibbles, shape=[8, 3, 3, 4], dtype="int4", scale=scales), scales
    )


def bias_beyond_int32(net):
    x = net.input("x", [2, 32], "int16", 1e-4)
    weights = net.constant(integers(np.int8, -127, 127, 8, 32), scale=1e-6)
    bias = net.constant(integers(np.int64, -(10**10), 10**10, 8), scale=1e-10)
    y, int64 = net.output("y", [2, 8], "int16", 1e-4), schema.TensorType.INT64
    net.op("FULLY_CONNECTED", [x, weights, bias], [y], "FullyConnected", quantizedBiasType=int64)


def copies_ignore_scales(net):
    x = net.input("x", [2, 6], "int8", 0.02, 7)
    y = net.output("y", [3, 4], "int8", 0.5, -20)
    net.op("RESHAPE", [x], [y], "Reshape", newShape=[3, -1])
    net.op("DEQUANTIZE", [y], [net.output("real", [3, 4])])


def flattening_dense(net):
    dense(net, net.constant(normal(8, 32)), (4, 2, 8), net.constant(normal(1, 8)))


def old_scalar_shape(net):
    net.op("RESHAPE", [net.input("x", [1, 1])], [net.output("y", [])], "Reshape", newShape=[0])


def rare_operators(net):
    x = net.input("x", IMAGE)
    window = {"filterWidth": 2, "filterHeight": 3, "fusedActivationFunction": 2}
    net.op("L2_POOL_2D", [x], [net.output("pool", IMAGE)], "Pool2D", **window, **STRIDES)
    net.op("L2_NORMALIZATION", [x], [net.output("unit", IMAGE)], "L2Norm")
    net.op("SOFTMAX", [x], [net.output("softmax", IMAGE)], "Softmax", beta=2.5)
    net.op("FAKE_QUANT", [x], [net.output("fake", IMAGE)], "FakeQuant", min=-1, max=2, numBits=8)
    net.op("RANK", [x], [net.output("rank", [], "int32")])
    operands = [x, net.input("update", [1, 2, 3, 4]), net.constant([0, 1, 9, -2])]
    net.op("DYNAMIC_UPDATE_SLICE", operands, [net.output("updated", IMAGE)])
    operands = [x, *map(net.constant, ([0, 1, 2, 0], [1, 3, 2, 4], [1, 1, 1, 2]))]
    net.op("STRIDED_SLICE", operands, [net.output("part", [])], "StridedSlice", offset=True)
    zeros = net.tensor("zeros", IMAGE)
    net.op("ZEROS_LIKE", [x], [zeros])
    net.op("MAXIMUM", [x, zeros], [net.output("positive", IMAGE)])
    rows = net.constant(integers(np.int8, -127, 127, 6, 4), scale=np.linspace(0.1, 0.6, 6))
    net.op("EMBEDDING_LOOKUP", [net.constant([5, 0, 2]), rows], [net.output("rows", [3, 4])])


def operators_that_the_converter_rewrites(net):
    x, other = net.input("x", IMAGE), net.input("other", IMAGE)
    net.op("DIV", [x, other], [net.output("ratio", IMAGE)], "Div", fusedActivationFunction=3)
    net.op("RELU_0_TO_1", [x], [clipped := net.output("clipped", IMAGE)])
    net.op("SQRT", [clipped], [net.output("root", IMAGE)])
    net.op("GELU", [x], [net.output("gelu", IMAGE)], "Gelu")
    net.op("PRELU", [x, net.constant(normal(1, 6, 4))], [net.output("prelu", IMAGE)])
    net.op("GREATER_EQUAL", [clipped, x], [kept := net.tensor("kept", IMAGE, "bool")])
    net.op("LOGICAL_NOT", [kept], [net.output("lowered", IMAGE, "bool")])
    net.op("SQUEEZE", [x], [net.output("squeezed", IMAGE[1:])], "Squeeze")
    shapes = [net.constant([5, 1, 3]), net.constant([4, 1])]
    net.op("BROADCAST_ARGS", shapes, [net.output("shape", [3], "int32")])


def nearest_resize(net):
    operands = [net.input("x", IMAGE), net.constant([9, 4])]
    net.op("RESIZE_NEAREST_NEIGHBOR", operands, [net.output("y", [1, 9, 4, 4])])


def subgraph_calls(net):
    x, inner = net.input("x", [2, 3]), net.tensor("inner", [2, 3])
    options = {"name": "odml.sine", "decompositionSubgraphIndex": 1, "compositeAttributes": [0]}
    net.op("STABLEHLO_COMPOSITE", [x], [inner], "StableHLOComposite", **options)
    operands = [net.constant(np.array([False])), inner]
    net.op(
        "IF", operands, [net.output("y", [2, 3])], "If", thenSubgraphIndex=1, elseSubgraphIndex=2
    )
    for name in ("SIN", "EXP"):
        net.next_subgraph()
        net.op(name, [net.input("a", [2, 3])], [net.output("b", [2, 3])])


def sparse_blocks(net):
    """Blocks of 2 by 4, of which the second row has none."""

    def level(size=0, starts=None, positions=None):
        made = table("DimensionMetadata", denseSize=size)
        if starts:
            made.format = schema.DimensionType.SPARSE_CSR
            made.arraySegmentsType = schema.SparseIndexVector.Int32Vector
            made.arraySegments = table("Int32Vector", values=starts)
            made.arrayIndicesType = schema.SparseIndexVector.Uint16Vector
            made.arrayIndices = table("Uint16Vector", values=positions)
        return made

    levels = [level(4), level(0, [0, 2, 2, 3, 5], [1, 7, 0, 3, 4]), level(2), level(4)]
    sparsity = table(
        "SparsityParameters", traversalOrder=[0, 1, 2, 3], blockMap=[0, 1], dimMetadata=levels
    )
    stored = net.constant(normal(40), shape=[8, 32], sparsity=sparsity)
    net.op("DENSIFY", [stored], [weights := net.tensor("weights", [8, 32])])
    dense(net, weights)


def block_scales(net):
    scales = net.constant(np.linspace(0.01, 0.05, 16).astype(np.float16).reshape(8, 2))
    blocks = table("BlockwiseQuantization", scales=scales, zeroPoints=-1, blockSize=32)
    quantization = table("QuantizationParameters", detailsType=2, details=blocks)
    nibbles = integers(np.uint8, 0, 255, 8 * 32)
    dense(
        net, net.constant(nibbles, shape=[8, 64], dtype="int4", quantization=quantization), (2, 64)
    )


def signed_weights_declared_unsigned(net):
    dense(net, net.constant(integers(np.int8, -127, 127, 8, 32), dtype="uint8", scale=0.002))


def mediapipe_upsampling(net):
    operands = [net.input("x", IMAGE), net.constant(normal(3, 4, 2, 4)), net.constant(normal(3))]
    operator = net.op("Convolution2DTransposeBias", operands, [net.output("y", [1, 10, 12, 3])])
    operator.customOptions = np.array([1, 2, 2], np.int32).view(np.uint8)


def made(build):
    net = Net()
    build(net)
    return net


# With the largest difference from LiteRT, and the kernels that can run it.
FORMS = {
    uint8_layers: (1, "reference"),
    scale_of_zero: (1, "reference"),
    int4_weights: (1, "reference"),
    bias_beyond_int32: (1, "reference"),
    copies_ignore_scales: (0, "reference"),
    flattening_dense: (1e-5, "reference"),
    old_scalar_shape: (0, "reference"),
    rare_operators: (1e-5, "reference"),
    operators_that_the_converter_rewrites: (1e-5, "reference"),
    nearest_resize: (0, "reference"),
    subgraph_calls: (1e-5, "builtin"),
    sparse_blocks: (1e-5, "reference"),
    mediapipe_upsampling: (1e-5, "xnnpack"),
    # LiteRT rounds the inputs of these two to 8 bits.
    block_scales: (0.03, "xnnpack"),
    signed_weights_declared_unsigned: (0.03, "builtin"),
}


@pytest.mark.parametrize("build", FORMS)
def test_rare_forms(build, tmp_path):
    assert_matches_litert(made(build).save(tmp_path), *FORMS[build])


@pytest.mark.parametrize("build", [uint8_layers, scale_of_zero, int4_weights])
def test_quantized_layers_run_as_integers(build, tmp_path):
    result = command_json("bench", made(build).save(tmp_path), "--profile", "--seconds", "0.01")
    kernels = [step["kernel"] for step in result["layers"]]
    assert "conv int8" in kernels
    assert not [kernel for kernel in kernels if "float32" in kernel or "reference" in kernel]


def test_a_bias_may_have_the_axis_of_its_weights_as_older_converters_gave_it(tmp_path):
    def layer(net, bias_axis):
        scales = np.linspace(0.002, 0.005, 8)
        filters = net.constant(integers(np.int8, -127, 127, 8, 3, 3, 4), scale=scales)
        int8_convolution(net, filters, scales, bias_axis)

    feeds = {"x": integers(np.int8, -128, 127, *IMAGE)}
    expected = run_litert(made(lambda net: layer(net, 0)).save(tmp_path), feeds, "reference")
    (found,) = octavo.Engine(made(lambda net: layer(net, 3)).save(tmp_path)).run(feeds).values()
    np.testing.assert_allclose(found.astype(int), expected["y"], atol=1)


def test_weights_and_an_archive_after_the_flatbuffer(tmp_path):
    net, weights = Net(), normal(8, 32)
    dense(net, net.constant(weights))
    net.model.buffers[1] = table("Buffer", offset=2**31 + 64, size=weights.nbytes)
    path = net.save(tmp_path)
    with path.open("r+b") as file:
        file.seek(2**31 + 64)
        file.write(weights.tobytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    x = normal(2, 32, seed=1)
    np.testing.assert_allclose(octavo.Engine(path).run(x)["y"], x @ weights.T, atol=1e-5)


def test_signatures_name_the_ends_in_the_order_of_the_subgraph(tmp_path):
    net = Net()
    b, a, y = net.input("b:0", [2]), net.input("a:0", [2]), net.output("y:0", [2])
    net.op("SUB", [b, a], [y], "Sub")
    net.signature("subtract", {"left": a, "right": b}, {"result": y, "same": y})
    net.next_subgraph()
    net.op("NEG", [x := net.input("x:0", [3])], [y := net.output("y:0", [3])])
    net.signature("negate", {"value": x}, {"negative": y})
    path = net.save(tmp_path)

    assert octavo.signatures(path) == ["subtract", "negate"]
    with pytest.raises(octavo.InputError, match="signatures 'subtract', 'negate'; choose"):
        octavo.load(path)
    for key, feeds in [
        ("subtract", {"right": normal(2), "left": normal(2, seed=1)}),
        ("negate", {"value": normal(3)}),
    ]:
        model = octavo.load(path, signature=key)
        assert [port.name for port in model.inputs] == list(feeds)
        assert model.metadata == {"octavo.signature": key}
        expected = run_litert(path, feeds, signature=key)
        np.testing.assert_equal(octavo.Engine(model).run(feeds), expected)


def test_missing_and_repeated_names_are_made_distinct(tmp_path):
    net = Net()
    x = net.input("", [2])
    for name in ("NEG", "ABS"):
        net.op(name, [x], [net.output("y", [2])])
    model = octavo.load(net.save(tmp_path))
    assert [port.name for port in model.inputs + model.outputs] == ["tensor_0", "y", "y_2"]


def test_only_octavos_metadata_is_kept(tmp_path):
    net = made(flattening_dense)
    entries = {"octavo.note": b"a", "octavo.user.author": b"b", "min_runtime_version": b"1.5\0"}
    for name, text in entries.items():
        net.model.metadata.append(table("Metadata", name=name, buffer=net.buffer(text)))
    assert octavo.load(net.save(tmp_path)).metadata == {"octavo.note": "a", "author": "b"}


@pytest.mark.parametrize(("target", "batch"), [([-1, 6], -1), ([1, 6], 1), ([3, 4], 2)])
def test_a_batch_is_open_only_if_the_reshapes_allow(target, batch, tmp_path):
    net = Net()
    net.op("RESHAPE", [net.input("x", [-1, 2, 3]), net.constant(target)], [net.output("y", target)])
    assert octavo.load(net.save(tmp_path)).inputs[0].shape == (batch, 2, 3)


def test_an_input_of_unknown_rank_needs_a_shape(tmp_path):
    net = Net()
    net.op("ADD", [net.input("x", []), net.input("s", [], hasRank=True)], [net.output("y", [])])
    path = net.save(tmp_path)
    with pytest.raises(octavo.UnsupportedError, match=r"input 'x'.*--shape"):
        octavo.load(path)
    assert octavo.load(path, shape={"x": (2, 5)}).outputs[0].shape == (2, 5)


def test_reading_goes_on_after_a_refused_operator(tmp_path):
    net = Net()
    x, boxes, found = net.input("x", IMAGE), net.tensor("boxes", IMAGE), net.tensor("found", [])
    net.op("TANH", [x], [boxes])
    net.op("FindBoxes", [boxes], [found])
    net.op("TRANSPOSE", [found, net.constant([1, 0])], [turned := net.tensor("turned", [4, 9])])
    state = net.tensor("state", [4, 9], isVariable=True)
    net.op("SVDF", [turned, -1, state], [net.output("y", [4, 9])])
    net.op("ADD", [x, x], [net.output("z", IMAGE)], "Add", fusedActivationFunction=4)
    net.op("ABS", [x], [net.output("future", IMAGE)])
    net.model.operatorCodes[-1].builtinCode = 999
    path = net.save(tmp_path)
    assert [(node.name, node.op) for node in octavo.load(path).unsupported] == [
        ("found", "FindBoxes"),
        ("y", "SVDF"),
        ("z", "ADD"),
        ("future", "builtin operator 999"),
    ]
    image = normal(*IMAGE)
    outputs = octavo.Engine(octavo.load(path, outputs=["boxes"])).run(image)
    np.testing.assert_allclose(outputs["boxes"], np.tanh(image), atol=1e-5)


def levels(net):
    return net.graph.tensors[0].sparsity.dimMetadata


DAMAGE = {
    "it refers to tensor 77": (flattening_dense, lambda n: (n.graph.operators[0], "inputs", [77])),
    "input 2 is missing": (flattening_dense, lambda n: (n.graph.operators[0], "inputs", [2])),
    "it refers to buffer 9": (flattening_dense, lambda n: (n.graph.tensors[0], "buffer", 9)),
    "operator code 5": (flattening_dense, lambda n: (n.graph.operators[0], "opcodeIndex", 5)),
    "it refers to subgraph 0": (flattening_dense, lambda n: (n.model, "subgraphs", [])),
    "version 4": (flattening_dense, lambda n: (n.model, "version", 4)),
    "take 1152 bytes, found 1024": (
        flattening_dense,
        lambda n: (n.graph.tensors[0], "shape", [9, 32]),
    ),
    "negative size": (flattening_dense, lambda n: (n.graph.tensors[0], "shape", [-8, -32])),
    "has no data": (flattening_dense, lambda n: (n.graph.tensors[0], "buffer", 0)),
    "the file ends at": (flattening_dense, lambda n: (n.model.buffers[1], "offset", 2**63)),
    "made twice": (flattening_dense, lambda n: (n.graph.operators[0], "outputs", [2])),
    "a scale must be finite": (
        uint8_layers,
        lambda n: (n.graph.tensors[0].quantization, "scale", [np.nan]),
    ),
    "8 scales and 2 zero points": (
        int4_weights,
        lambda n: (n.graph.tensors[0].quantization, "zeroPoint", [0, 0]),
    ),
    "may nest 32 deep": (
        subgraph_calls,
        lambda n: (
            n.model.subgraphs[0].operators[0].builtinOptions2,
            "decompositionSubgraphIndex",
            0,
        ),
    ),
    "a row of 8 has an entry at 8": (
        sparse_blocks,
        lambda n: (levels(n)[1].arrayIndices, "values", [1, 8, 0, 3, 4]),
    ),
    "does not share its 5 entries": (
        sparse_blocks,
        lambda n: (levels(n)[1].arraySegments, "values", [0, 3, 2, 3, 5]),
    ),
    "a size must not be negative": (
        nearest_resize,
        lambda n: (n.model.buffers[1], "data", np.array([9, -5], np.int32).view(np.uint8)),
    ),
    "blocks of 3 do not fit": (sparse_blocks, lambda n: (levels(n)[2], "denseSize", 3)),
    "too large for a file": (sparse_blocks, lambda n: (n.graph.tensors[0], "shape", [8, 2**30])),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message, tmp_path):
    build, change = DAMAGE[message]
    net = made(build)
    setattr(*change(net))
    with pytest.raises(octavo.Error, match=f"model.tflite.*{message}"):
        octavo.load(net.save(tmp_path))


def test_a_file_cut_short_is_refused(tmp_path):
    whole, path = pack(made(uint8_layers).model), tmp_path / "cut.tflite"
    # The last few bytes are padding.
    for length in range(0, len(whole) - 16, 7):
        path.write_bytes(whole[:length])
        with pytest.raises(octavo.InputError, match=r"cut\.tflite"):
            octavo.load(path)


@pytest.mark.parametrize("build", FORMS)
def test_changed_bytes_give_an_error_or_a_result(build, tmp_path):
    whole, path = pack(made(build).model), tmp_path / "changed.tflite"
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(200):
        changed = bytearray(whole)
        for place in random.integers(len(whole), size=random.integers(1, 4)):
            changed[place] = random.choice([0, 1, 2, 127, 128, 255, random.integers(256)])
        path.write_bytes(changed)
        try:
            model = octavo.load(path)
            shapes = [port.shape for port in model.inputs + model.outputs]
            if all(np.prod(np.abs(shape), dtype=float) < 10**5 for shape in shapes):
                feeds = [
                    np.ones(np.abs(port.shape).astype(int), port.dtype) for port in model.inputs
                ]
                octavo.Engine(model, threads=1).run(feeds)
            outcomes.add("result")
        except (octavo.InputError, octavo.UnsupportedError):
            outcomes.add("error")
    assert outcomes == {"result", "error"}
