"""Cases for TensorFlow's reductions, layers and simulated quantization."""

from functools import partial

import numpy as np

from helpers import normal
from tensorflow_cases import CUBE, IMAGE, PLANES, ROWS, SIGNED, Case, call, each, ints, raw, tf

VOLUME = normal(2, 5, 6, 4, 3)
FILTER = normal(3, 2, 6, 4, scale=0.3, seed=2)
BIAS = normal(4, seed=3)
SCALE, OFFSET, MEAN, VARIANCE = (np.abs(normal(6, seed=seed)) + 0.1 for seed in range(4))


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
    "spectrogram": Case(
        lambda x: tf.abs(tf.signal.stft(x, 15, 8)), normal(2, 47), tolerance=1e-4, most_open="batch"
    ),
    "parts of a spectrum": Case(
        lambda x: [part(tf.signal.rfft(x, [9])) for part in (tf.math.real, tf.math.imag)],
        normal(2, 3, 12),
        tolerance=1e-4,
    ),
    "spectrum of no frames": Case(lambda x: tf.abs(tf.signal.rfft(x, [4])), normal(2, 0, 4)),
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

LAYER_CASES = REDUCTIONS | SPATIAL | QUANTIZED
