"""A small function for each use of a TensorFlow op, with inputs to call it on."""

import inspect
from functools import partial

import numpy as np
import pytest

from helpers import normal

tf = pytest.importorskip("tensorflow")
raw = tf.raw_ops


class Case:
    """`most_open` is the most that may be open in the first `open_inputs` inputs. `becomes` names
    the layers that the model must have. `reference` stands in where the CPU lacks a kernel."""

    def __init__(
        self,
        function,
        *inputs,
        most_open="sizes",
        open_inputs=9,
        becomes="",
        tolerance=2e-5,
        reference=None,
    ):
        self.function = function
        self.inputs = [np.asarray(array) for array in inputs]
        self.most_open = most_open
        self.open_inputs = open_inputs
        self.becomes = becomes
        self.tolerance = tolerance
        self.reference = reference


def ints(*values):
    return np.array(values, np.int32)


def call(name, *arguments, **options):
    """The raw op of this name, with operands by position."""
    op = getattr(raw, name)
    return op(**dict(zip(inspect.signature(op).parameters, arguments, strict=False)), **options)


def each(names, *arguments):
    return [call(name, *arguments) for name in names.split()]


IMAGE = normal(2, 9, 8, 6)
PLANES = IMAGE.transpose(0, 3, 1, 2).copy()
VOLUME = normal(2, 5, 6, 4, 3)
CUBE = normal(3, 4, 5, scale=3)
ROWS = normal(4, 6, seed=1)
EDGES = np.array([-np.inf, -2.5, -1, -0.5, -0.0, 0, 1e-9, 0.5, 1.5, np.inf, np.nan], np.float32)
SIGNED = np.arange(-12, 12, dtype=np.int32).reshape(4, 6)
DIVISORS = ints(1, -1, 2, -3, 5, -7)
FILTER = normal(3, 2, 6, 4, scale=0.3, seed=2)
BIAS = normal(4, seed=3)
SCALE, OFFSET, MEAN, VARIANCE = (np.abs(normal(6, seed=seed)) + 0.1 for seed in range(4))

ELEMENTWISE = {
    "functions": Case(
        partial(
            each,
            "Abs Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv LeakyRelu Neg "
            "Reciprocal Relu Relu6 Rint Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Square "
            "Tan Tanh OnesLike ZerosLike",
        ),
        CUBE,
    ),
    "bounded functions": Case(
        lambda x: each("Acos Asin Atanh Log Log1p Rsqrt Sqrt", x) + each("Acosh", x + 1),
        np.linspace(0.01, 0.95, 24, dtype=np.float32),
    ),
    "classes of floats": Case(partial(each, "IsFinite IsInf IsNan Rint"), EDGES),
    "operators": Case(
        partial(
            each,
            "Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateDiv Maximum Minimum Atan2 "
            "SquaredDifference Less LessEqual Greater GreaterEqual Equal NotEqual",
        ),
        CUBE,
        normal(4, 1, seed=1),
    ),
    "integer operators": Case(
        partial(
            each,
            "AddV2 Mul Div FloorDiv FloorMod Mod TruncateDiv TruncateMod BitwiseAnd BitwiseOr "
            "BitwiseXor Maximum GreaterEqual NotEqual",
        ),
        SIGNED,
        DIVISORS,
    ),
    "integer functions": Case(partial(each, "Abs Neg Sign Invert Square Round Relu"), SIGNED),
    "angles on the axes": Case(lambda x: tf.atan2(x[:, None], x), EDGES[1:-2]),
    "guarded by zero": Case(
        lambda x: each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py", x[:, None], x),
        np.array([0, 0.5, 3], np.float32),
    ),
    "logic": Case(lambda x: [*each("LogicalAnd LogicalOr Equal", x > 0, x < 1), ~(x > 0)], CUBE),
    "powers": Case(lambda x: [tf.abs(x) ** x, x**2, x**3, tf.add_n([x, x, -x * x])], ROWS),
    "clips": Case(lambda x: [tf.clip_by_value(x, -1, 2), *each("ClipByValue", x, -1.0, 0.5)], CUBE),
    "selects": Case(
        lambda x: [tf.compat.v1.where(x[:, 0, 0] > 0, x, -x), tf.where(x[0, 0] > 0, x, 2.0)], CUBE
    ),
    "casts": Case(
        lambda x: [
            *(tf.cast(x, to) for to in (tf.int32, tf.int64, tf.int8, tf.bool, tf.float64)),
            *(tf.cast(tf.cast(x, half), tf.float32) for half in (tf.float16, tf.bfloat16)),
        ],
        CUBE,
    ),
    "bias": Case(lambda x: tf.nn.bias_add(x, SCALE, "NCHW"), PLANES, most_open="batch"),
    "gelu": Case(tf.nn.gelu, CUBE, becomes="Gelu"),
    "approximate gelu": Case(partial(tf.nn.gelu, approximate=True), CUBE, becomes="GeluTanh"),
    "swish": Case(tf.nn.silu, CUBE, becomes="Silu"),
}


def computed_pads(x):
    missing = -tf.shape(x)[1:3] % 4
    return tf.pad(x, [[0, 0], [0, missing[0]], [1, missing[1]], [0, 0]])


def blocks_and_back(x):
    blocks = tf.space_to_batch(x, [2, 3], [[1, 0], [2, 2]])
    return blocks, tf.batch_to_space(tf.cumsum(blocks, 1), [2, 3], [[0, 2], [1, 3]])


MOVEMENT = {
    "sizes": Case(
        lambda x: [
            tf.shape(x, tf.int64),
            *each("Shape Size Rank", x),
            *raw.ShapeN(input=[x, x[0]]),
            tf.broadcast_dynamic_shape(tf.shape(x[:, :1]), [7, 1]),
        ],
        CUBE,
    ),
    "reshapes": Case(
        lambda x: [
            tf.reshape(x, [-1]),
            tf.reshape(x, [tf.shape(x)[0], -1, 2]),
            tf.reshape(x[:0], [5, 0]),
            tf.reshape(x[0, 0, :1], []),
            tf.expand_dims(x, -2),
            tf.squeeze(x[:, :1, None], [-3, 2]),
            tf.transpose(x),
            tf.transpose(x, [1, 2, 0]),
        ],
        CUBE,
    ),
    "squeeze all": Case(tf.squeeze, normal(1, 3, 1), most_open="fixed"),
    "shape arithmetic folds": Case(
        lambda x: tf.reshape(x, [tf.shape(x)[0], tf.reduce_prod(tf.shape(x)[1:3]) // 2, 12]),
        IMAGE,
        most_open="batch",
        becomes="Reshape",
    ),
    "joins": Case(
        lambda x: [
            tf.concat([x, x[:, :1], x[:, :0]], -2),
            raw.Concat(concat_dim=0, values=[x, -x]),
            *(tf.stack([x, -x], axis) for axis in (0, 2, -1)),
        ],
        CUBE,
    ),
    "parts": Case(
        lambda x: [
            tf.unstack(x, axis=-1),
            tf.split(x, 3, 1),
            tf.split(x, [2, -1, 0, 1], 2),
            tf.split(x, [1, tf.shape(x)[1] - 1], 1),
        ],
        IMAGE,
    ),
    "slices": Case(
        lambda x: [tf.slice(x, [1, 0, 2], [-1, 3, 2]), tf.slice(x, [0, 1, 0], tf.shape(x) - 1)],
        CUBE,
    ),
    "crop of an open batch": Case(
        lambda x: tf.slice(x, [0, 1, 0], [tf.shape(x)[0], 2, -1]), CUBE, becomes="Slice"
    ),
    "computed bounds": Case(
        lambda x, n: [x[n[0]], x[:, n[1] :], x[..., n[2] :: -1], tf.slice(x, [0, 1, 0], n // 9)],
        CUBE,
        ints(-1, 2, -9),
        open_inputs=1,
    ),
    "reversals": Case(
        lambda x: [
            tf.reverse(x, [0, -1]),
            tf.roll(x, [-1, 7], [1, 2]),
            tf.reverse_sequence(x, [0, 4, 2], 1, 0),
        ],
        CUBE,
    ),
    "pads": Case(
        lambda x: [
            tf.pad(x, [[0, 0], [1, 2], [3, 0]]),
            tf.pad(x, [[1, 0], [0, 0], [0, 1]], constant_values=2.5),
            tf.pad(x, [[0, 0], [3, 2], [1, 4]], "REFLECT"),
            tf.pad(x, [[0, 0], [4, 2], [0, 5]], "SYMMETRIC"),
            tf.pad(x, [[1, 0], [1, 1], [0, 0]], "SYMMETRIC"),
        ],
        CUBE,
    ),
    "computed pads keep the channels known": Case(
        lambda x: tf.squeeze(tf.reduce_sum(computed_pads(x)[..., :1], (0, 1, 2))), IMAGE
    ),
    "pads as an input": Case(
        lambda x, pads: [tf.pad(x, pads, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")],
        ROWS,
        ints([0, 2], [3, 1]),
        open_inputs=1,
    ),
    "copies": Case(
        lambda x: [
            tf.fill(tf.shape(x), x[0, 0]),
            tf.broadcast_to(x[:, :1], tf.concat([[2], tf.shape(x)], 0)),
            tf.tile(x, [2, tf.shape(x)[0]]),
            tf.repeat(x, 3, 1),
        ],
        ROWS,
    ),
    "ranges": Case(
        lambda x: [
            tf.range(tf.shape(x)[0]),
            tf.range(5.0, x[0, 0], -0.75),
            tf.linspace(x[0, 0], 3.0, 5),
            *(raw.LinSpace(start=x[0, 0], stop=3.0, num=n) for n in (1, 2, 7)),
        ],
        ROWS,
    ),
    "depth and space": Case(
        lambda x: [tf.nn.space_to_depth(x, 2), tf.nn.depth_to_space(x, 2)], normal(2, 4, 6, 8)
    ),
    "blocks": Case(blocks_and_back, IMAGE),
    "square blocks": Case(
        lambda x: raw.BatchToSpace(
            input=raw.SpaceToBatch(input=x, paddings=[[1, 0], [0, 0]], block_size=2),
            crops=[[0, 1], [1, 1]],
            block_size=2,
        ),
        IMAGE,
    ),
}

INDEXING = {
    "gathers": Case(
        lambda x, i: [
            tf.gather(x, i),
            tf.gather(x, 2, axis=-1),
            tf.gather(x, i, batch_dims=1),
            tf.gather(x, i, axis=2, batch_dims=1),
            tf.gather(x, tf.cast(i[:, 0], tf.int64), axis=2, batch_dims=1),
            tf.gather_nd(x, i),
            tf.gather_nd(x, i[:, :, None], batch_dims=1),
            raw.Gather(params=x, indices=i),
        ],
        CUBE,
        ints([0, 2], [1, 1], [2, 0]),
    ),
    "scatters": Case(
        lambda x: [
            tf.scatter_nd([[1], [3], [1], [0]], x, [5, 6]),
            *each("TensorScatterAdd TensorScatterSub", x, [[2], [2]], x[:2]),
            *each("TensorScatterUpdate TensorScatterMax TensorScatterMin", x, [[3, 1]], x[0, :1]),
            *each("SparseToDense", [[0, 1], [2, 0]], [3, 2], x[0, :2], -1.0),
            *each("SparseToDense", [1, 3], [5], x[0, 0], 0.0),
        ],
        ROWS,
    ),
    "one hot": Case(
        lambda i: [tf.one_hot(i, 4), tf.one_hot(i, 3, 7, -1, 1), tf.one_hot(i[0, 0], 2, axis=0)],
        ints([0, -1, 3], [4, 2, 1]),
    ),
    "extremes": Case(
        lambda x: [
            tf.argmax(x, 1),
            tf.argmin(x, -1, tf.int32),
            tf.argmax(x > 0, 0),
            tuple(tf.math.top_k(x, 3)),
            tf.argsort(x, 1, stable=True),
            tf.where(x > 0),
        ],
        np.round(CUBE / 2),
    ),
    "diagonals": Case(
        lambda x: [
            tf.linalg.band_part(x, -1, 0),
            tf.linalg.band_part(x, 1, 2),
            tf.linalg.diag(x, padding_value=2),
            tf.eye(tf.shape(x)[1]),
            raw.MatrixDiag(diagonal=x),
        ],
        CUBE,
    ),
    "searches": Case(
        lambda x: [tf.searchsorted(tf.sort(x), x, side) for side in ("left", "right")],
        np.round(ROWS),
    ),
    "lists of axes": Case(
        lambda order: [
            raw.InvertPermutation(x=order),
            tuple(raw.ListDiff(x=[4, 1, 3, 1], y=[3, 9])),
        ],
        ints(2, 0, 3, 1),
    ),
}


def channels_first(function):
    """What `function` gives channels last, for an input and output with channels first."""

    def moved(x):
        last = function(tf.transpose(x, [0, *range(2, x.ndim), 1]))
        return tf.transpose(last, [0, x.ndim - 1, *range(1, x.ndim - 1)])

    return moved


def both_layouts(function, **options):
    """`function` takes x and a data format."""
    first = partial(function, data_format="NCHW")
    reference = channels_first(partial(function, data_format="NHWC"))
    return Case(first, PLANES, reference=reference, most_open="batch", **options)


def batch_norm(op, x, is_training, data_format="NHWC"):
    statistics = ([], []) if is_training else (MEAN, VARIANCE)
    options = {"epsilon": 0.01, "data_format": data_format, "is_training": is_training}
    return call(op, x, SCALE, OFFSET, *statistics, **options)[0]


def node_of(op, inputs, **attributes):
    """The output of an op that only TensorFlow's optimizer or its old versions would add."""
    graph = tf.compat.v1.get_default_graph()
    values = {"T": tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)}
    for name, given in attributes.items():
        values[name] = tf.compat.v1.AttrValue(**given)
    inputs = [tf.convert_to_tensor(operand) for operand in inputs]
    return graph.create_op(op, inputs, name="layer", attrs=values).outputs[0]


def fused(op, x, weights, bias, activation, **attributes):
    steps = {"list": {"s": [b"BiasAdd", activation]}}
    return node_of(op, [x, weights, bias], fused_ops=steps, num_args={"i": 1}, **attributes)


UNIT_WINDOW = {"strides": {"list": {"i": [1, 1, 1, 1]}}, "padding": {"s": b"SAME"}}
ONE_OPERAND = {"TArgs": {"list": {"type": [1]}}, "num_host_args": {"i": 0}}

REDUCTIONS = {
    "reductions": Case(
        lambda x: [
            each("Sum Mean Max Min Prod EuclideanNorm", x, axes, keep)
            + each("Any All", x > -2, axes, keep)
            for axes, keep in [(-1, False), ([2, 0], True), (ints(), False)]
        ],
        CUBE,
    ),
    "whole reductions": Case(
        lambda x: [tf.reduce_mean(x), tf.nn.l2_loss(x), tf.reduce_logsumexp(x, 1)], CUBE
    ),
    "integer reductions": Case(lambda x: each("Sum Mean Max Min", x, 1), SIGNED),
    "running sums": Case(
        lambda x: [tf.cumsum(x, -2, a, b) for a in (False, True) for b in (False, True)], CUBE
    ),
    "softmax": Case(lambda x: [tf.nn.softmax(x), tf.nn.softmax(x, 1), tf.nn.log_softmax(x)], CUBE),
    "products": Case(
        lambda x: [
            tf.matmul(x[0], x[1], transpose_a=True),
            tf.matmul(x[0], x[1], transpose_b=True),
            tf.matmul(x, normal(5, 2)),
            tf.matmul(x[0], normal(5, 2), b_is_sparse=True),
            tf.matmul(x[:, None], x, adjoint_a=True),
            tf.matmul(x, tf.transpose(x, [0, 2, 1]), adjoint_a=True, adjoint_b=True),
            tf.tensordot(x, normal(5, 2, 3), 1),
            tf.einsum("abc,cde->abde", x, normal(5, 2, 3)),
            tf.einsum("...ij,...kj->...ki", x, x),
            tf.einsum("abc->ca", x),
        ],
        CUBE,
    ),
    "attention scores": Case(
        lambda x: tf.einsum("aec,abc->abe", x[:, 1:], x), CUBE, becomes="Slice MatMul"
    ),
    "projection": Case(
        lambda x: tf.einsum("abc,cd->abd", x, FILTER[0, 0, :5]), CUBE, becomes="MatMul"
    ),
    "widening product": Case(
        lambda x: tf.matmul(x, x, transpose_b=True, output_type=tf.int32),
        (SIGNED * 10).astype(np.int8)[None],
    ),
    "fused product": Case(
        lambda x: fused("_FusedMatMul", x, FILTER[0, 0], BIAS, b"Relu6"),
        ROWS,
        reference=lambda x: tf.nn.relu6(x @ FILTER[0, 0] + BIAS),
    ),
    "normalizations": Case(
        lambda x: [tf.math.l2_normalize(x, -1), tf.nn.lrn(x, 2, 1.5, 0.3, 0.75), tf.nn.lrn(x)],
        IMAGE,
    ),
    "batch norms": Case(
        lambda x: [
            batch_norm("FusedBatchNorm" + version, x, is_training)
            for version in ("", "V2", "V3")
            for is_training in (False, True)
        ],
        IMAGE,
    ),
    "batch norm, channels first": both_layouts(
        partial(batch_norm, "FusedBatchNormV3", is_training=False)
    ),
    "batch statistics, channels first": both_layouts(
        partial(batch_norm, "FusedBatchNormV3", is_training=True)
    ),
}


def atrous_depthwise(x):
    """As TF-Slim has it, with the bias on the blocks."""

    def on_blocks(blocks, *_, **__):
        convolved = tf.nn.depthwise_conv2d(blocks, FILTER[..., :1], [1, 1, 1, 1], "VALID")
        return tf.nn.relu(convolved + OFFSET)

    return tf.nn.with_space_to_batch(x, [2, 3], "SAME", on_blocks, filter_shape=FILTER.shape)


def position_on_blocks(x):
    blocks = tf.space_to_batch(x, [2, 2], [[1, 0], [0, 0]])
    shifted = tf.nn.conv2d(blocks, FILTER, 1, "SAME") + normal(5, 1, 1)
    return tf.batch_to_space(shifted, [2, 2], [[0, 0], [0, 0]])


def doubled(x):
    shape = tf.shape(x)
    wanted = [shape[0], shape[1] * 2, (shape[2] - 1) * 2 + 1, 4]
    return tf.nn.conv2d_transpose(x, FILTER.swapaxes(2, 3), wanted, 2, "SAME")


def resizes(op, x):
    options = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    sizes = [(4, 13), (1, 8), tf.shape(x)[1:3] * [2, 3]]
    return [op(images=x, size=size, **option) for size in sizes for option in options]


EXPLICIT = [[0, 0], [2, 1], [0, 1], [0, 0]]
WIDE = normal(3, 6, 4, seed=4)

SPATIAL = {
    "convolution with bias": Case(
        lambda x: tf.nn.bias_add(tf.nn.conv2d(x, FILTER, 2, "SAME"), BIAS), IMAGE, becomes="Conv"
    ),
    "explicit padding": Case(
        lambda x: [
            tf.nn.conv2d(x, FILTER, 2, EXPLICIT),
            tf.nn.depthwise_conv2d(x, FILTER, [1, 1, 1, 1], EXPLICIT),
            tf.nn.max_pool2d(x, 3, 2, EXPLICIT),
            raw.Conv2DBackpropInput(
                input_sizes=tf.shape(x),
                filter=FILTER,
                out_backprop=tf.nn.conv2d(x, FILTER, 2, EXPLICIT),
                strides=[1, 2, 2, 1],
                padding="EXPLICIT",
                explicit_paddings=np.ravel(EXPLICIT).tolist(),
            ),
        ],
        IMAGE,
    ),
    "groups": Case(lambda x: tf.nn.conv2d(x, FILTER[:, :, :3], 1, "SAME"), IMAGE, becomes="Conv"),
    "computed filter": Case(
        lambda x, w: tf.nn.conv2d(x, w, 1, "VALID"), IMAGE, FILTER, open_inputs=1
    ),
    "convolution, channels first": both_layouts(
        lambda x, data_format: tf.nn.conv2d(x, FILTER, [2, 1], "SAME", data_format)
    ),
    "dilation, channels first": both_layouts(
        lambda x, data_format: tf.nn.convolution(x, FILTER, 1, "SAME", data_format, [2, 3]),
        becomes="Conv",
    ),
    "pooling, channels first": both_layouts(
        lambda x, data_format: tf.nn.avg_pool2d(x, [3, 2], [2, 1], "SAME", data_format)
    ),
    "volumes": Case(
        lambda x: [
            tf.nn.conv3d(x, normal(2, 3, 1, 3, 4), [1, 2, 1, 2, 1], "SAME"),
            tf.nn.conv3d_transpose(x, normal(2, 3, 3, 4, 3), [2, 9, 12, 8, 4], 2, "SAME"),
            tf.nn.max_pool3d(x, 2, [1, 2, 2], "VALID"),
            tf.nn.avg_pool3d(x, 3, 2, "SAME"),
        ],
        VOLUME,
    ),
    "pooling by inputs": Case(
        lambda x: each("MaxPoolV2", x, [1, 2, 3, 1], [1, 2, 1, 1], "SAME"), IMAGE
    ),
    "dilation": Case(lambda x: tf.nn.atrous_conv2d(x, FILTER, 3, "SAME"), IMAGE, becomes="Conv"),
    "dilation with a bias inside": Case(atrous_depthwise, IMAGE, becomes="Conv Relu"),
    "dilation of a sequence": Case(
        lambda x: tf.nn.convolution(x, WIDE, padding="SAME", dilations=4), IMAGE[0], becomes="Conv"
    ),
    "blocks that are no dilation": Case(position_on_blocks, IMAGE),
    "dilated transpose": Case(
        lambda x: tf.nn.atrous_conv2d_transpose(x, FILTER.swapaxes(2, 3), [2, 9, 8, 4], 2, "SAME"),
        IMAGE,
        most_open="fixed",
    ),
    "transpose to a computed shape": Case(doubled, IMAGE, becomes="ConvTranspose"),
    "fused convolution": Case(
        lambda x: fused("_FusedConv2D", x, FILTER, BIAS, b"Elu", **UNIT_WINDOW, **ONE_OPERAND),
        IMAGE,
        reference=lambda x: tf.nn.elu(tf.nn.conv2d(x, FILTER, 1, "SAME") + BIAS),
    ),
    "fused depthwise convolution": Case(
        lambda x: fused(
            "_FusedDepthwiseConv2dNative", x, FILTER[..., :1], OFFSET, b"Relu", **UNIT_WINDOW
        ),
        IMAGE,
        reference=lambda x: tf.nn.relu(
            tf.nn.depthwise_conv2d(x, FILTER[..., :1], [1, 1, 1, 1], "SAME") + OFFSET
        ),
    ),
    "convolution fused with its padding": Case(
        lambda x: [
            each("FusedPadConv2D", x, EXPLICIT, FILTER, "REFLECT", [1, 1, 1, 1], "VALID"),
            each(
                "FusedResizeAndPadConv2D",
                x,
                [5, 11],
                EXPLICIT,
                FILTER,
                "SYMMETRIC",
                [1] * 4,
                "SAME",
            ),
        ],
        IMAGE[:1],  # TensorFlow's kernels are wrong beyond the first image.
    ),
    "bilinear": Case(partial(resizes, raw.ResizeBilinear), IMAGE),
    "bilinear bytes": Case(
        lambda x: tf.image.resize(x, (5, 5)), (IMAGE * 20 + 99).astype(np.uint8)
    ),
    "nearest": Case(partial(resizes, raw.ResizeNearestNeighbor), IMAGE),
    # TensorFlow looks its weights up in a table of 1,024 positions.
    "bicubic": Case(partial(resizes, raw.ResizeBicubic), IMAGE, tolerance=5e-3),
    "upsampling": Case(
        lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"), IMAGE, becomes="Resize"
    ),
    "other filters": Case(
        lambda x: [
            tf.image.resize(x, size, method, antialias=antialias)
            for method in ("area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
            for size in [(4, 13), (9, 3)]
            for antialias in (False, True)
        ],
        IMAGE,
        most_open="batch",
    ),
    "area with aligned corners": Case(
        lambda x: each("ResizeArea", x, (4, 13), True), IMAGE, most_open="batch"
    ),
    "scaling and translation": Case(
        lambda x: [
            call("ScaleAndTranslate", x, (7, 9), (0.6, 1.7), (1.2, -2.3), kernel)
            for kernel in ("lanczos1", "triangle", "keyscubic")
        ],
        IMAGE,
        most_open="batch",
    ),
    "antialiasing": Case(
        lambda x: [tf.image.resize(x, (4, 13), m, antialias=True) for m in ("bilinear", "bicubic")],
        IMAGE,
        most_open="batch",
    ),
}

QUANTIZER = tf.quantization
LOWS, HIGHS = -SCALE, OFFSET * 2


def fake_quants(x):
    return [
        [
            QUANTIZER.fake_quant_with_min_max_args(x, -1.3, 2.1, bits, narrow),
            QUANTIZER.fake_quant_with_min_max_vars(x, 0.3, 1.7, bits, narrow),
            QUANTIZER.fake_quant_with_min_max_vars(x, 0.0, 0.0, bits, narrow),
            QUANTIZER.fake_quant_with_min_max_vars_per_channel(x, LOWS, HIGHS, bits, narrow),
        ]
        for bits in (2, 4, 8, 10, 16)
        for narrow in (False, True)
    ]


def quantize_and_dequantize(x, range_given=True):
    return [
        [
            call("QuantizeAndDequantizeV2", x, -1.3, 2.1, **options),
            call("QuantizeAndDequantizeV3", x, LOWS, HIGHS, axis=1, **options),
            call("QuantizeAndDequantizeV4", x, -2.1, 1.3, **options),
        ]
        for options in [
            {"num_bits": 8, "range_given": range_given},
            {"num_bits": 8, "range_given": range_given, "narrow_range": True},
            {"num_bits": 5, "range_given": range_given, "signed_input": False},
        ]
    ]


def quantized_depthwise(x):
    ends = np.abs(FILTER).max((0, 1, 2))
    weights = QUANTIZER.fake_quant_with_min_max_vars_per_channel(FILTER, -ends, ends, 8, True)
    return tf.nn.depthwise_conv2d(x, weights, [1, 1, 1, 1], "SAME")


def quantized_dilation(x):
    snap = partial(QUANTIZER.fake_quant_with_min_max_args, min=-16, max=15.875)
    blocks = snap(tf.space_to_batch(x, [2, 2], [[1, 2], [2, 2]]))
    convolved = snap(tf.nn.conv2d(blocks, FILTER, 1, "VALID"))
    return tf.batch_to_space(convolved, [2, 2], [[0, 1], [0, 0]])


TIES = np.arange(-12, 12, dtype=np.float32).reshape(4, 6) / 2

QUANTIZED = {
    "fake quantization": Case(fake_quants, ROWS * 2, tolerance=1e-6),
    "fake quantization of constants": Case(
        lambda x: [x, fake_quants(ROWS * 2)], ROWS, tolerance=1e-6
    ),
    "quantize and dequantize": Case(quantize_and_dequantize, ROWS * 2, tolerance=1e-6),
    "measured constants": Case(lambda x: [x, quantize_and_dequantize(np.abs(ROWS), False)], ROWS),
    "ties in constants": Case(
        lambda x: [
            x + QUANTIZER.fake_quant_with_min_max_args(TIES, -128, 127),
            each("QuantizeAndDequantizeV2", TIES, -128.0, 127.0, True, 8, True, "HALF_UP"),
            each("QuantizeAndDequantizeV2", TIES, -128.0, 127.0, True, 8, True, "HALF_TO_EVEN"),
        ],
        ROWS,
    ),
    "quantized dilation": Case(quantized_dilation, IMAGE, becomes="Conv"),
    "quantized depthwise weights": Case(quantized_depthwise, IMAGE),
}

CASES = ELEMENTWISE | MOVEMENT | INDEXING | REDUCTIONS | SPATIAL | QUANTIZED
