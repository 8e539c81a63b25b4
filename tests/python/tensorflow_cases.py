"""A small function and its inputs for each use of the TensorFlow ops that map or move elements."""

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
CUBE = normal(3, 4, 5, scale=3)
ROWS = normal(4, 6, seed=1)
EDGES = np.array([-np.inf, -2.5, -1, -0.5, -0.0, 0, 1e-9, 0.5, 1.5, np.inf, np.nan], np.float32)
SIGNED = np.arange(-12, 12, dtype=np.int32).reshape(4, 6)
DIVISORS = ints(1, -1, 2, -3, 5, -7)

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
    "angles of every class of float": Case(lambda x: tf.atan2(x[:, None], x), EDGES),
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
    "bias": Case(lambda x: tf.nn.bias_add(x, ROWS[0], "NCHW"), PLANES, most_open="batch"),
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
    "buckets and bins of every class of float": Case(
        lambda x: [
            raw.Bucketize(input=x, boundaries=[0.0, 1.0]),
            raw.Bincount(arr=np.arange(len(EDGES), dtype=np.int32) // 2, size=6, weights=x),
        ],
        EDGES,
    ),
    "lists of axes": Case(
        lambda order: [
            raw.InvertPermutation(x=order),
            tuple(raw.ListDiff(x=[4, 1, 3, 1], y=[3, 9])),
        ],
        ints(2, 0, 3, 1),
    ),
}

ELEMENT_CASES = ELEMENTWISE | MOVEMENT | INDEXING
