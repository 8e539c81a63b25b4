"""Small ONNX models, chosen to reach each way in which the .tflite writer restates an op."""

import copy
from typing import NamedTuple

import numpy as np
from onnx import helper

from helpers import node, normal, save_model, value


class Case(NamedTuple):
    """Nodes from 'x' to 'y'. `integer` says that calibration leaves no operator in float."""

    shape: tuple
    nodes: list
    weights: dict | None = None
    integer: bool = True

    @property
    def is_one_operator(self):
        return [each.op_type for each in self.nodes[1:]] in ([], ["Relu"])

    def save(self, path, open_axes=()):
        shape = [None if axis in open_axes else size for axis, size in enumerate(self.shape)]
        ports = [value("x", shape)], [value("y", None)]
        return save_model(path, self.nodes, *ports, self.weights, opset=21)


def single(op, shape, *operands, integer=True, **attributes):
    """One node. An operand is a constant, or None to leave it out."""
    weights = {f"c{i}": np.asarray(c) for i, c in enumerate(operands) if c is not None}
    made = node(op, "x", "y", **attributes)
    made.input.extend("" if c is None else f"c{i}" for i, c in enumerate(operands))
    return Case(shape, [made], weights, integer)


def conv(shape, outputs, *window, op="Conv", group=1, integer=True, **attributes):
    """A convolution with a bias, and a ReLU."""
    sizes = (outputs, shape[1] // group) if op == "Conv" else (shape[1], outputs // group)
    nodes = [node(op, "x w b", "sum", group=group, **attributes), node("Relu", "sum", "y")]
    weights = {"w": normal(*sizes, *window, scale=0.3, seed=1), "b": normal(outputs, seed=2)}
    return Case(shape, nodes, weights, integer)


def deconv(*arguments, **attributes):
    return conv(*arguments, op="ConvTranspose", **attributes)


def pool(kind, shape, *window, **attributes):
    return single(f"{kind}Pool", shape, kernel_shape=window, **attributes)


def resize(shape, mode, *scales, coordinates="half_pixel", **attributes):
    attributes |= {"mode": mode, "coordinate_transformation_mode": coordinates}
    return single("Resize", shape, None, np.float32([1, 1, *scales]), **attributes)


def after_conv(*nodes, integer=True, **weights):
    """`nodes` read 'map', a [2,8,6,5] result that the writer holds channels-last."""
    first = node("Conv", "x first", "map", pads=[1] * 4)
    weights["first"] = normal(8, 3, 3, 3, scale=0.3, seed=3)
    return Case((2, 3, 6, 5), [first, *nodes], weights, integer)


def shuffle(x, y):
    """ShuffleNet's, given the shapes 'split' and 'whole'."""
    return [
        node("Reshape", f"{x} split", f"{y}.groups"),
        node("Transpose", f"{y}.groups", f"{y}.mixed", perm=[0, 2, 1, 3, 4]),
        node("Reshape", f"{y}.mixed whole", y),
    ]


def with_layer(case):
    """The case behind a layer that changes nothing, if it has no weights to quantize."""
    if case.nodes[0].op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return case
    nodes = [copy.copy(each) for each in case.nodes]
    for each in nodes:
        each.input[:] = ["same" if name == "x" else name for name in each.input]
    weights = (case.weights or {}) | {"identity": np.eye(case.shape[-1], dtype=np.float32)}
    return case._replace(nodes=[node("MatMul", "x identity", "same"), *nodes], weights=weights)


class RandomScales:
    """Puts a case's one op between Quantize and Dequantize nodes, such as any tool might leave."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], {}
        self.usual_type = self.pick(np.int8, np.int8, np.uint8, np.uint8, np.int16)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def constants(self, name, **arrays):
        self.weights |= {f"{name}.{role}": array for role, array in arrays.items()}
        return " ".join(f"{name}.{role}" for role in arrays)

    def activation(self, source, name):
        """Returns the scale."""
        dtype = self.pick(*[self.usual_type] * 20, np.int8, np.uint8, np.int16, np.uint16)
        limits = np.iinfo(dtype)
        spread = self.pick(0.5, 0.5, 2, 5)
        scale = np.float32(2.0 ** (3 - limits.bits) * 10 ** self.random.uniform(-spread, spread))
        anywhere = self.random.integers(limits.min, limits.max + 1)
        zero = self.pick(anywhere, anywhere, limits.min, *[0] * (12 if dtype == np.int16 else 1))
        parameters = self.constants(name, scale=scale, zero=dtype(zero))
        self.nodes.append(node("QuantizeLinear", f"{source} {parameters}", f"{name}.q"))
        self.nodes.append(node("DequantizeLinear", f"{name}.q {parameters}", name))
        return scale

    def stored(self, name, real, axis):
        """Weights, with a scale for each index along `axis` or just one."""
        count = self.pick((), (real.shape[axis],)) if axis is not None else ()
        dtype, zero = self.pick((np.int8, 0), (np.int8, 0), (np.uint8, 128), (np.uint8, 99))
        steps = self.random.integers(-99, 128, real.shape)
        scale = (10 ** self.random.uniform(-3.5, -1.5, count)).astype(np.float32)
        parameters = self.constants(
            name, q=(steps + zero).astype(dtype), scale=scale, zero=np.full(count, zero, dtype)
        )
        self.nodes.append(node("DequantizeLinear", parameters, name, axis=axis or 0))

    def apply(self, case):
        """The quantized case, an input that reaches beyond its range, and the result's scale."""
        op = copy.copy(case.nodes[0])
        self.weights |= case.weights or {}
        for index, name in enumerate(op.input):
            real = np.asarray(self.weights.get(name, 0))
            if name == "x":
                op.input[index] = f"x{index}"
                self.activation("x", f"x{index}")
            elif index == 1 and real.ndim > 1 and real.dtype == np.float32:
                axis = {"Conv": 0, "Gemm": 0, "ConvTranspose": 1, "MatMul": 1}.get(op.op_type)
                self.stored(name, self.weights.pop(name), axis)
        op.name = op.output[0] = "result"
        low, high = self.pick((0, np.inf), (0, 6), (-1, 1), (-0.3, 0.7), *[(-np.inf, np.inf)] * 4)
        bounds = self.constants("clip", low=np.float32(low), high=np.float32(high))
        self.nodes += [op, node("Clip", f"result {bounds}", "clipped")]
        scale = self.activation("clipped", "y")
        reach = self.weights["x0.scale"] * 256.0 ** self.weights["x0.zero"].itemsize
        spread = reach * 10 ** self.random.uniform(-2.5, 0, case.shape[-1])
        x = (self.random.standard_normal(case.shape) * spread).astype(np.float32)
        return Case(case.shape, self.nodes, self.weights), x, scale


def widened(case):
    """A single layer with more channels on both sides, so that its weights are worth storing."""
    (layer, *_), shape, factor = copy.deepcopy(case.nodes), list(case.shape), 16
    is_depthwise = (
        "Conv" in layer.op_type and helper.get_node_attr_value(layer, "group") == shape[1]
    )
    if is_depthwise:
        factor = 128
        next(each for each in layer.attribute if each.name == "group").i *= factor
    shape[1 if "Conv" in layer.op_type else -1] *= factor
    weights = {
        name: normal(
            *(size * (factor if i < 2 - is_depthwise else 1) for i, size in enumerate(array.shape))
        )
        for name, array in case.weights.items()
    }
    return Case(shape, [layer, *case.nodes[1:]], weights)


LINE, MAP, VOLUME = (2, 4, 11), (2, 4, 10, 9), (2, 4, 5, 6, 7)
HALVED = {"strides": [2, 2], "pads": [1] * 4}

CASES = {
    "conv valid": conv(MAP, 6, 3, 2),
    "conv same": conv(MAP, 6, 3, 3, pads=[1] * 4),
    "conv halved": conv(MAP, 6, 3, 3, **HALVED),
    "conv uneven pads": conv(MAP, 6, 3, 2, pads=[2, 0, 1, 3], strides=[1, 3]),
    "conv same lower": conv(MAP, 6, 2, 4, auto_pad="SAME_LOWER", strides=[3, 2]),
    "conv same upper": conv(MAP, 6, 4, 3, auto_pad="SAME_UPPER", strides=[2, 3]),
    "conv dilated": conv(MAP, 6, 3, 3, dilations=[2, 3], pads=[2, 3, 2, 3]),
    "conv grouped": conv(MAP, 6, 3, 3, group=2, pads=[1] * 4),
    "conv depthwise": conv(MAP, 4, 3, 3, group=4, **HALVED),
    "conv depthwise doubling": conv(MAP, 8, 3, 2, group=4, dilations=[2, 1]),
    "conv line": conv(LINE, 6, 3, pads=[2, 0], dilations=[2]),
    "conv volume": conv(VOLUME, 6, 3, 2, 3, pads=[1, 0, 2] * 2, strides=[2, 1, 3]),
    "conv volume grouped": conv(VOLUME, 6, 3, 3, 3, pads=[1] * 6, group=2),
    "conv volume depthwise": conv(VOLUME, 4, 2, 1, 3, dilations=[3, 1, 1], group=4),
    "conv volume same": conv(VOLUME, 6, 4, 1, 1, auto_pad="SAME_UPPER", strides=[3, 1, 2]),
    "deconv full": deconv(MAP, 6, 3, 2, strides=[2, 3]),
    "deconv same": deconv(MAP, 6, 4, 4, **HALVED),
    "deconv cut": deconv(MAP, 6, 3, 3, output_padding=[1, 1], **HALVED),
    "deconv lengthened": deconv(MAP, 6, 2, 2, strides=[3, 2], output_padding=[2, 1]),
    "deconv dilated": deconv(MAP, 6, 3, 2, dilations=[2, 3], **HALVED),
    "deconv grouped": deconv(MAP, 6, 3, 2, group=2, **HALVED),
    "deconv depthwise": deconv(MAP, 4, 4, 4, group=4, **HALVED),
    "deconv line": deconv(LINE, 6, 5, strides=[3], pads=[2, 1]),
    "deconv volume": deconv(
        VOLUME, 3, 2, 3, 4, strides=[2, 1, 3], pads=[0, 1, 1] * 2, integer=False
    ),
    "max halved": pool("Max", MAP, 3, 3, **HALVED),
    "max ceil": pool("Max", MAP, 3, 2, strides=[2, 2], ceil_mode=1),
    "max dilated": pool("Max", MAP, 2, 3, dilations=[3, 2], **HALVED),
    "max line": pool("Max", LINE, 4, strides=[3], pads=[2, 1]),
    "max volume": pool("Max", VOLUME, 2, 3, 2, strides=[2, 2, 1], pads=[1] * 6),
    "mean same": pool("Average", MAP, 3, 3, pads=[1] * 4),
    "mean halved": pool("Average", MAP, 3, 3, **HALVED),
    "mean counted": pool("Average", MAP, 3, 3, count_include_pad=1, **HALVED),
    "mean counted ceil": pool("Average", MAP, 3, 3, count_include_pad=1, ceil_mode=1, **HALVED),
    "mean far pads": pool("Average", MAP, 3, 3, pads=[2, 0, 0, 2], integer=False),
    "mean dilated": pool("Average", MAP, 2, 2, dilations=[2, 3], integer=False),
    "mean volume": pool("Average", VOLUME, 3, 3, 2, pads=[1, 1, 0] * 2, integer=False),
    "nearest": resize(MAP, "nearest", 2, 3, coordinates="asymmetric", nearest_mode="floor"),
    "nearest many": resize(MAP, "nearest", 2, 41, coordinates="asymmetric", nearest_mode="floor"),
    "nearest centred": resize(MAP, "nearest", 2, 3),
    "nearest line": resize(LINE, "nearest", 3),
    "linear": resize(MAP, "linear", 2, 3),
    "linear corners": resize(MAP, "linear", 2, 2, coordinates="align_corners"),
    "linear asymmetric": resize(MAP, "linear", 4, 2, coordinates="asymmetric"),
    "dense": single("Gemm", (3, 20), normal(7, 20), normal(7), transB=1),
    "dense tokens": single("MatMul", (2, 5, 20), normal(20, 7)),
    "batched product": Case(
        MAP, [node("Transpose", "x", "t", perm=[0, 1, 3, 2]), node("MatMul", "x t", "y")]
    ),
    "softmax": after_conv(node("Softmax", "map", "y", axis=1)),
    "softmax inner": single("Softmax", MAP, axis=1),
    "sigmoid": single("Sigmoid", MAP),
    "tanh": single("Tanh", MAP),
    "leaky": single("LeakyRelu", MAP, alpha=0.2),
    "prelu": after_conv(node("PRelu", "map slope", "y"), slope=normal(8, 1, 1)),
    "clip": after_conv(node("Clip", "map low high", "y"), low=np.float32(-0.5), high=np.float32(2)),
    "shared relu6": after_conv(
        node("Clip", "map low high", "c"),
        node("Sub", "c map", "y"),
        low=np.float32(0),
        high=np.float32(6),
    ),
    "residual": after_conv(
        node("Tanh", "map", "t"), node("Add", "map t", "sum"), node("Relu", "sum", "y")
    ),
    "gate": after_conv(node("GlobalAveragePool", "map", "mean"), node("Mul", "map mean", "y")),
    "expanded gate": after_conv(
        node("GlobalAveragePool", "map", "mean"),
        node("Shape", "map", "sizes"),
        node("Expand", "mean sizes", "wide"),
        node("Mul", "wide map", "y"),
    ),
    "join": after_conv(node("Sigmoid", "map", "s"), node("Concat", "s map", "y", axis=1)),
    "long join": after_conv(
        node("Tanh", "map", "t"), node("Concat", "t map map " * 9, "y", axis=1)
    ),
    "pixel shuffle": after_conv(node("DepthToSpace", "map", "y", blocksize=2, mode="CRD")),
    "reflect": single("Pad", MAP, [0, 0, 2, 1, 0, 0, 3, 0], mode="reflect"),
    "edge": single("Pad", MAP, [0, 0, 2, 1, 0, 0, 3, 0], mode="edge"),
    "wrap": single("Pad", MAP, [0, 0, 2, 1, 0, 0, 3, 0], mode="wrap"),
    "fill and crop": single("Pad", MAP, [0, 1, -2, 1, 0, 0, 3, -1], np.float32(0.5)),
    "slice backwards": single("Slice", MAP, [-2, 1], [-99, 99], [2, 3], [-3, 2]),
    "every other channel": after_conv(
        node("Slice", "map one far one two", "y"), one=[1], far=[99], two=[2]
    ),
    "gather from the end": single("Gather", MAP, [[-1, 0], [2, -3]], axis=2),
    "tile": single("Tile", MAP, [1, 2, 1, 3]),
    "many axes": Case(
        (2, 3, 2, 3, 2, 4, 3),
        [
            node("Transpose", "x", "t", perm=[6, 0, 4, 2, 3, 1, 5]),
            node("Pad", "t pads", "p"),
            node("Slice", "p one far axis", "s"),
            node("Concat", "s s", "twice", axis=2),
            node("ReduceMax", "twice one", "most"),
            node("Mul", "most factors", "y"),
        ],
        {
            "pads": [1] + [0] * 12 + [2],
            "one": [1],
            "far": [99],
            "axis": [4],
            "factors": normal(3, 1),
        },
    ),
}

# The integer kernel holds positions in ten fractional bits, which cannot say a third.
INEXACT = ("linear", "linear corners")
SQUARE = (2, 3, 8, 8)
SINGLE_OPS = [
    *(case for name, case in CASES.items() if case.is_one_operator and name not in INEXACT),
    *(Case(SQUARE, [node(op, "x x", "y")]) for op in ["Add", "Sub", "Mul", "Max", "MatMul"] * 2),
    *(single(op, SQUARE, normal(3, 1, 8)) for op in ["Add", "Sub", "Mul", "Min", "PRelu"]),
    *(single(op, SQUARE) for op in ["Abs", "Neg", "Elu", "HardSwish", "Gelu", "LogSoftmax"]),
    *(single(f"Reduce{kind}", SQUARE, [2, 3]) for kind in ["Mean", "Sum", "Max"]),
    single("Identity", SQUARE),
    Case(SQUARE, [node("Concat", "x x", "y", axis=1)]),
]

# These need their sizes.
FIXED_CASES = {
    "nearest ceil": resize(MAP, "nearest", 1.7, 0.6, nearest_mode="ceil"),
    "nearest fractional": resize(MAP, "nearest", 1.5, 5 / 3, nearest_mode="round_prefer_ceil"),
    "nearest corners": resize(MAP, "nearest", 2, 2, coordinates="align_corners"),
    "linear fractional": resize(MAP, "linear", 1.55, 0.7, integer=False),
    "cubic": resize(MAP, "cubic", 2, 2, integer=False),
    "trilinear": resize(VOLUME, "linear", 2, 2, 2, integer=False),
    "flatten": after_conv(
        node("Flatten", "map", "flat"), node("Gemm", "flat w", "y"), w=normal(240, 7)
    ),
    "channel shuffle": after_conv(
        *shuffle("map", "shuffled"),
        node("Conv", "shuffled w", "y"),
        split=[2, 2, 4, 6, 5],
        whole=[2, 8, 6, 5],
        w=normal(4, 8, 1, 1),
    ),
    "shuffle units": after_conv(
        *shuffle("map", "once"),
        node("Split", "once", "kept changed", axis=1, num_outputs=2),
        node("Conv", "changed w", "new"),
        node("Concat", "kept new", "joined", axis=1),
        *shuffle("joined", "twice"),
        node("Conv", "twice each b", "filtered", group=8),
        node("PRelu", "filtered slope", "bent"),
        node("Conv", "bent last", "y"),
        split=[2, 2, 4, 6, 5],
        whole=[2, 8, 6, 5],
        w=normal(4, 4, 1, 1, scale=0.4),
        each=normal(8, 1, 2, 2, scale=0.4),
        b=normal(8),
        slope=normal(8, 1, 1, scale=0.3),
        last=normal(3, 8, 1, 1),
    ),
    "windows": Case(
        (1, 4, 6, 3),
        [
            node("Reshape", "x split", "blocks"),
            node("Transpose", "blocks", "y", perm=[0, 3, 1, 5, 2, 4]),
        ],
        {"split": [1, 2, 2, 3, 2, 3]},
    ),
}
