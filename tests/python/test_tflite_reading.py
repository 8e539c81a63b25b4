"""Files from TensorFlow's converter, compared with the LiteRT interpreter.

A conversion takes seconds, so each file holds a whole table of cases, one for each output.
"""

import numpy as np
import onnx
import pytest
import tensorflow as tf

import octavo
from helpers import normal, run_onnxruntime, sqnr
from litert import operator_names, ports, run_litert, schema, to_stored, unpack

SHAPE = (2, 6, 8, 4)
nn, raw = tf.nn, tf.raw_ops


def weights(*shape):
    return normal(*shape, scale=0.3, seed=sum(shape))


def batch(x):
    return tf.shape(x)[0]


def rows(x, width):
    return tf.reshape(x, [-1, width])


def whole(x):
    return tf.cast(x * 20, tf.int32)


def upsample(x, size, stride, padding, height, width):
    shape = [batch(x), height, width, 5]
    return nn.conv2d_transpose(x, weights(size, size, 5, 4), shape, stride, padding)


def resize_v1(function, **options):
    return lambda x, y: getattr(tf.compat.v1.image, function)(x, [9, 5], **options)


def segments(function):
    """An empty segment holds the largest float, which would drown the others."""
    return lambda x, y: tf.tanh(function(x[0], [2, -3, 0, 2, 0, 0], 4))


LAYERS = {
    "conv": lambda x, y: nn.relu(nn.conv2d(x, weights(3, 3, 4, 32), 1, "SAME") + weights(32)),
    "conv_strided": lambda x, y: nn.relu6(nn.conv2d(x * 3, weights(3, 2, 4, 6), [2, 3], "SAME")),
    "conv_dilated": lambda x, y: nn.conv2d(x, weights(2, 3, 4, 5), 1, "VALID", dilations=[3, 2]),
    "conv_grouped": lambda x, y: nn.conv2d(x, weights(1, 3, 2, 6), 1, "SAME"),
    "depthwise": lambda x, y: nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
    "transposed_same": lambda x, y: nn.relu(upsample(x, 3, 2, "SAME", 12, 15) + weights(5)),
    "transposed_valid": lambda x, y: upsample(x, 2, [2, 3], "VALID", 13, 23),
    "dense": lambda x, y: rows(x, 192) @ weights(192, 10) + weights(10),
    "dense_of_images": lambda x, y: nn.relu(x @ weights(4, 7)),
}
# These have kernels for int8 and for int16.
INTEGER_CASES = LAYERS | {
    "add": lambda x, y: nn.relu(x + y),
    "sub": lambda x, y: weights(4) - x,
    "mul": lambda x, y: x * y,
    "average_pool": lambda x, y: nn.avg_pool2d(x, [3, 2], [2, 1], "SAME"),
    "max_pool": lambda x, y: nn.max_pool2d(x, [2, 3], [1, 2], "VALID"),
    "mean": lambda x, y: tf.reduce_mean(x, [1, 2]),
    "largest": lambda x, y: tf.reduce_max(x, -1, keepdims=True),
    "leaky_relu": lambda x, y: nn.leaky_relu(x, 0.1),
    "relu": lambda x, y: nn.relu(y),
    "relu6": lambda x, y: nn.relu6(y),
    "abs": lambda x, y: tf.abs(x),
    "concat": lambda x, y: tf.concat([x, y], -2),
    "pad": lambda x, y: tf.pad(x, [[0, 0], [1, 2], [0, 1], [3, 0]]),
    "reshape": lambda x, y: rows(y, 16),
    "transpose": lambda x, y: tf.transpose(x, [0, 3, 1, 2]),
    "strided_slice": lambda x, y: x[:, 1, ::-2, -3:],
    "slice": lambda x, y: tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]),
    "split": lambda x, y: tf.split(x, 2, 3)[1],
    "pack": lambda x, y: tf.stack([x, y], 1),
    "gather": lambda x, y: tf.gather(x, [[3, 0], [1, 1]], axis=2),
    "nearest": lambda x, y: tf.image.resize(x, [9, 5], "nearest"),
}
INT8_CASES = INTEGER_CASES | {
    "sigmoid": lambda x, y: tf.sigmoid(x),
    "tanh": lambda x, y: tf.tanh(x),
    "softmax": lambda x, y: nn.softmax(x),
    "log_softmax": lambda x, y: nn.log_softmax(x),
    "hard_swish": lambda x, y: x * nn.relu6(x + 3) * (1 / 6),
    "gelu": lambda x, y: nn.gelu(x, approximate=True),
    "prelu": lambda x, y: nn.relu(x) + -weights(4) * nn.relu(-x),
    "maximum": lambda x, y: tf.maximum(x, y),
    "minimum": lambda x, y: tf.minimum(x, y),
    "squared_difference": lambda x, y: tf.math.squared_difference(x, y),
    "sum": lambda x, y: tf.reduce_sum(x, 1),
    "batch_matmul": lambda x, y: tf.matmul(x, y, transpose_b=True),
    "bilinear": lambda x, y: tf.image.resize(x, [12, 16]),
    "pad_with": lambda x, y: tf.pad(x, [[0, 0], [1, 0], [0, 1], [0, 0]], constant_values=1.5),
    "reflect": lambda x, y: tf.pad(x, [[0, 0], [2, 1], [0, 3], [0, 0]], "REFLECT"),
    "depth_to_space": lambda x, y: nn.depth_to_space(x, 2),
    "space_to_depth": lambda x, y: nn.space_to_depth(x, 2),
    "space_to_batch": lambda x, y: tf.space_to_batch(x, [2, 3], [[1, 1], [0, 1]]),
    "split_v": lambda x, y: tf.split(x, [1, -1, 2], 1)[1],
    "unpack": lambda x, y: tf.unstack(x, axis=-1)[2],
    "arg_max": lambda x, y: tf.argmax(x, 2),
    "less": lambda x, y: x < y,
}
FLOAT_CASES = INT8_CASES | {
    "conv_3d": lambda x, y: nn.conv3d(
        x[..., None], weights(2, 3, 2, 1, 3), [1, 1, 2, 1, 1], "SAME"
    ),
    "transposed_3d": lambda x, y: nn.conv3d_transpose(
        x[..., None], weights(2, 3, 2, 3, 1), [batch(x), 6, 16, 4, 3], [1, 2, 1], "SAME"
    ),
    "matmul_of_columns": lambda x, y: tf.matmul(x, y, adjoint_a=True),
    "local_response": lambda x, y: nn.local_response_normalization(x, 1, 1.5, 0.3, 0.6),
    "l2_normalize": lambda x, y: x * tf.math.rsqrt(tf.reduce_sum(tf.square(x), 3, keepdims=True)),
    "bilinear_corners": resize_v1("resize_bilinear", align_corners=True),
    "bilinear_legacy": resize_v1("resize_bilinear"),
    "nearest_corners": resize_v1("resize_nearest_neighbor", align_corners=True),
    "nearest_legacy": resize_v1("resize_nearest_neighbor"),
    "roundings": lambda x, y: tf.floor(x * 3) + tf.math.ceil(y * 3) * tf.round(x * 5) + tf.sign(y),
    "waves": lambda x, y: tf.sin(x) + tf.cos(-y) + tf.atan2(x, y),
    "powers": lambda x, y: tf.math.log(tf.exp(x) + 1) / tf.sqrt(tf.exp(y)) + tf.exp(y) ** x,
    "rsqrt": lambda x, y: tf.math.rsqrt(tf.square(y) + 1),
    "elu": lambda x, y: nn.elu(x),
    "clips": lambda x, y: tf.clip_by_value(x, -1, 1) * tf.clip_by_value(y, 0, 1),
    "add_n": lambda x, y: tf.add_n([x, y, x * y]),
    "floor_div": lambda x, y: whole(x) // 7 + whole(y) % -3,
    "bits": lambda x, y: tf.bitwise.right_shift(whole(x) ^ whole(y), whole(y) % 4),
    "logic": lambda x, y: (x > y) & ~(x >= 1) | (y <= -1) & tf.not_equal(whole(x), whole(y)),
    "select": lambda x, y: tf.where(tf.equal(whole(x), 0), x, y[:, :1]),
    "select_rows": lambda x, y: raw.Select(condition=x[:, 0, 0, 0] > 0, x=x, y=y),
    "product": lambda x, y: tf.reduce_prod(x, 3) + tf.reduce_min(y, -1),
    "any_all": lambda x, y: tf.reduce_any(x > 1, 3) & tf.reduce_all(y > -1, 3),
    "arg_min": lambda x, y: tf.argmin(x, -1, tf.int32),
    "cumsum": lambda x, y: tf.cumsum(x, 2, exclusive=True, reverse=True),
    "top_values": lambda x, y: tf.math.top_k(x, 2).values,
    "top_indices": lambda x, y: tf.math.top_k(x, 2).indices,
    "where": lambda x, y: tf.where(x > 1),
    "one_hot": lambda x, y: tf.one_hot(whole(x), 3, 2.0, -1.0, axis=1),
    "gather_batched": lambda x, y: tf.gather(x, tf.argmax(y, 1)[:, 0], axis=1, batch_dims=1),
    "gather_nd": lambda x, y: tf.gather_nd(x, [[0, 5], [0, 2]]),
    "scatter_nd": lambda x, y: tf.scatter_nd([[1], [4], [1]], x[0, :3], [5, 8, 4]),
    "sparse_to_dense": lambda x, y: raw.SparseToDense(
        sparse_indices=[[0, 1], [2, 2]],
        output_shape=[3, 4],
        sparse_values=x[0, 0, 0, :2],
        default_value=7.0,
    ),
    "diagonal": lambda x, y: raw.MatrixDiag(diagonal=x),
    "set_diagonal": lambda x, y: raw.MatrixSetDiag(input=x, diagonal=y[:, :, 0]),
    "segment_sum": lambda x, y: tf.math.segment_sum(x[0], [0, 0, 1, 2, 2, 2]),
    "unsorted_sum": segments(tf.math.unsorted_segment_sum),
    "unsorted_product": segments(tf.math.unsorted_segment_prod),
    "unsorted_min": segments(tf.math.unsorted_segment_min),
    "unsorted_max": segments(tf.math.unsorted_segment_max),
    "symmetric": lambda x, y: tf.pad(x, [[0, 0], [2, 1], [0, 3], [0, 0]], "SYMMETRIC"),
    "batch_to_space": lambda x, y: tf.batch_to_space(
        tf.concat([x, y], 0), [1, 2], [[1, 0], [2, 1]]
    ),
    "reverse": lambda x, y: tf.reverse(x, [2]),
    "reverse_sequence": lambda x, y: tf.reverse_sequence(x, tf.range(batch(x)) + 3, 2, 0),
    "tile": lambda x, y: tf.tile(x, [1, 2, 1, 3]),
    "axes_of_one": lambda x, y: tf.expand_dims(tf.squeeze(x[:, :1], 1), -1),
    "broadcast": lambda x, y: tf.broadcast_to(x[:, :1], tf.shape(y)),
    "fill": lambda x, y: tf.fill([batch(x), 2], x[0, 0, 0, 0]),
}


def convert(folder, cases, shape=SHAPE, **settings):
    """The path of a model from 'x' and 'y' to an output for each case."""
    specs = [tf.TensorSpec(shape, name=name) for name in "xy"]
    module = tf.Module()
    module.call = tf.function(
        lambda x, y: {name: case(x, y) for name, case in cases.items()}, specs, autograph=False
    )
    function = module.call.get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], module)
    for name, setting in settings.items():
        setattr(converter.target_spec if "supported" in name else converter, name, setting)
    path = folder / "model.tflite"
    path.write_bytes(converter.convert())
    return path


def calibrated(dtype, ops):
    return {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "representative_dataset": lambda: [real_feeds()],
        "supported_ops": [ops],
        "inference_input_type": dtype,
        "inference_output_type": dtype,
    }


def real_feeds(count=2):
    return {"x": normal(count, *SHAPE[1:], seed=1), "y": normal(count, *SHAPE[1:], seed=2) * 2}


def outputs_of_both(path, count=2, kernels="builtin"):
    """Octavo's outputs and LiteRT's, which have the same names, types and shapes."""
    inputs, _ = ports(path)
    feeds = {name: to_stored(real, inputs[name]) for name, real in real_feeds(count).items()}
    actual, expected = octavo.Engine(path).run(feeds), run_litert(path, feeds, kernels)
    assert {n: (a.dtype, a.shape) for n, a in actual.items()} == {
        n: (e.dtype, e.shape) for n, e in expected.items()
    }
    return actual, expected


def below(decibels, actual, expected):
    """The outputs that are further from the expected ones than that."""
    ratios = {name: sqnr(actual[name], array) for name, array in expected.items()}
    return {name: ratio for name, ratio in ratios.items() if not ratio >= decibels}


def beyond(steps, actual, expected):
    """The outputs that have an integer further off than that. Indices and flags must be equal."""
    gaps = {name: np.abs(actual[name].astype(int) - a).max() for name, a in expected.items()}
    return {
        name: gap
        for name, gap in gaps.items()
        if gap > (steps if expected[name].dtype in (np.int8, np.int16) else 0)
    }


@pytest.fixture(scope="module")
def int8_model(tmp_path_factory):
    settings = calibrated(tf.int8, tf.lite.OpsSet.TFLITE_BUILTINS_INT8)
    return convert(tmp_path_factory.mktemp("int8"), INT8_CASES, **settings)


def test_float_operators(tmp_path):
    path = convert(tmp_path, FLOAT_CASES)
    assert len(set(operator_names(path))) >= 85
    assert below(100, *outputs_of_both(path)) == {}


def test_float_operators_with_an_open_batch(tmp_path):
    path = convert(tmp_path, FLOAT_CASES, (None, *SHAPE[1:]))
    assert [port.shape for port in octavo.load(path).inputs] == [(-1, *SHAPE[1:])] * 2
    for count in (1, 3):
        assert below(100, *outputs_of_both(path, count)) == {}
    pinned = octavo.load(path, shape=dict.fromkeys("xy", (3, *SHAPE[1:])))
    assert {port.name for port in pinned.outputs if -1 in port.shape} == {"where"}


def test_int8_operators(int8_model):
    assert beyond(1, *outputs_of_both(int8_model, kernels="reference")) == {}


def test_int8_scales_are_kept_in_onnx(int8_model, tmp_path):
    saved = tmp_path / "model.onnx"
    octavo.load(int8_model).save(saved)
    inputs, _ = ports(int8_model)
    feeds = {name: to_stored(real, inputs[name]) for name, real in real_feeds().items()}
    assert (
        beyond(1, run_onnxruntime(saved, feeds), run_litert(int8_model, feeds, "reference")) == {}
    )

    arrays = map(onnx.numpy_helper.to_array, onnx.load(saved).graph.initializer)
    kept = {array.tobytes() for array in arrays}
    tensors = unpack(int8_model).subgraphs[0].tensors
    scales = {t.name: t.quantization.scale for t in tensors if t.quantization.scale is not None}
    assert len(scales) > len(INT8_CASES)
    assert [name for name, scale in scales.items() if scale.tobytes() not in kept] == []


def test_int16_operators(tmp_path):
    ops = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
    path = convert(tmp_path, INTEGER_CASES, **calibrated(tf.int16, ops))
    assert beyond(2, *outputs_of_both(path, kernels="reference")) == {}


def test_float16_weights(tmp_path):
    settings = {"optimizations": [tf.lite.Optimize.DEFAULT], "supported_types": [tf.float16]}
    path = convert(tmp_path, LAYERS, **settings)
    assert octavo.load(path).metadata == {"octavo.weights": "fp16"}
    assert below(100, *outputs_of_both(path)) == {}


def test_dynamic_range_weights(tmp_path):
    """LiteRT also rounds the inputs of these layers to 8 bits, and Octavo does not."""
    cases = LAYERS | {"embedding": lambda x, y: tf.gather(weights(300, 8), tf.abs(whole(x)))}
    path = convert(tmp_path, cases, optimizations=[tf.lite.Optimize.DEFAULT])
    stored = [t for t in unpack(path).subgraphs[0].tensors if t.type == schema.TensorType.INT8]
    assert octavo.load(path).text().count("Dequantize(int8") == len(stored) >= 3
    assert below(38, *outputs_of_both(path)) == {}


@pytest.mark.parametrize("block", [(1, 1), (1, 4)])
def test_sparse_weights(tmp_path, block):
    kept = np.kron(normal(16 // block[0], 192 // block[1]) > 1, np.ones(block))
    sparse = (weights(16, 192) * kept).astype(np.float32)
    cases = {
        "dense": lambda x, y: rows(x, 192) @ sparse.T,
        "conv": lambda x, y: nn.conv2d(
            y, sparse.reshape(64, 3, 4, 4).transpose(1, 2, 3, 0), 1, "SAME"
        ),
    }
    path = convert(tmp_path, cases, optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY])
    assert sum(t.sparsity is not None for t in unpack(path).subgraphs[0].tensors) == 2
    assert below(100, *outputs_of_both(path)) == {}


def test_what_cannot_be_read_is_listed_at_once(tmp_path):
    cases = {
        "branch": lambda x, y: tf.cond(x[0, 0, 0, 0] > 0, lambda: tf.math.erf(x), lambda: y),
        "borrowed": lambda x, y: tf.unique(tf.reshape(tf.linalg.det((x + y)[:, :, :4]), [-1])).y,
    }
    ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    model = octavo.load(convert(tmp_path, cases, supported_ops=ops))
    assert {node.op for node in model.unsupported} == {"FlexErf", "FlexMatrixDeterminant", "UNIQUE"}
    with pytest.raises(octavo.UnsupportedError, match=r"FlexErf .* try the SavedModel"):
        octavo.Engine(model)
