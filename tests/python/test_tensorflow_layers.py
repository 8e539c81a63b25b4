"""The layers of Keras 2 and 3, as the ops that each version traces them to."""

import numpy as np
import pytest

import octavo
from helpers import normal

tf = pytest.importorskip("tensorflow")
freezing = pytest.importorskip("tensorflow.python.framework.convert_to_constants")

ACTIVATIONS = "elu exponential gelu hard_sigmoid mish relu selu softmax softplus softsign swish"
NEW_ACTIVATIONS = (
    "celu glu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu6 "
    "soft_shrink sparse_plus sparse_sigmoid squareplus tanh_shrink"
)


def attend(layer, **options):
    return lambda x: layer(x, x, **options)


def merge(layer):
    return lambda x: layer([x, tf.reverse(x, [1])])


def image_layers(layers, _):
    return [
        layers.Conv2D(4, 3, 2, "same", activation="relu"),
        layers.Conv2D(4, 3, padding="same", dilation_rate=(2, 3)),
        layers.Conv2D(4, 2, groups=2),
        layers.DepthwiseConv2D(3, depth_multiplier=2, dilation_rate=2),
        layers.SeparableConv2D(4, 3, 2, "same"),
        layers.Conv2DTranspose(4, 3, 2, "same"),
        layers.Conv2DTranspose(4, (2, 4), 3),
        layers.MaxPooling2D(3, 2, "same"),
        layers.AveragePooling2D(2),
        layers.GlobalAveragePooling2D(keepdims=True),
        layers.GlobalMaxPooling2D(),
        layers.UpSampling2D((2, 3)),
        layers.UpSampling2D(2, interpolation="bilinear"),
        layers.ZeroPadding2D(((0, 1), (2, 0))),
        layers.Cropping2D(((1, 0), (2, 1))),
        layers.Resizing(5, 11),
        layers.Rescaling(1 / 255, -1),
        layers.Normalization(mean=np.arange(6), variance=np.arange(1, 7)),
        layers.BatchNormalization(),
        layers.LayerNormalization(),
        layers.GroupNormalization(3),
        layers.UnitNormalization(),
        layers.PReLU(shared_axes=[1, 2]),
        layers.SpatialDropout2D(0.5),
        layers.RandomFlip(),
        layers.Dense(5),
        layers.Softmax((1, 2)),
    ]


def fixed_image_layers(layers, _):
    return [
        layers.Flatten(),
        layers.Reshape((-1, 4)),
        layers.Permute((3, 1, 2)),
        layers.CenterCrop(4, 5),
        layers.Resizing(4, 6, crop_to_aspect_ratio=True),
        layers.Conv2DTranspose(4, 3, padding="same", dilation_rate=2),
        layers.LayerNormalization((1, 2, 3)),
        layers.TimeDistributed(layers.Conv1D(3, 2)),
    ]


def sequence_layers(layers, new):
    names = f"{ACTIVATIONS} {NEW_ACTIVATIONS}" if new else ACTIVATIONS
    merges = "Add Subtract Multiply Average Maximum Minimum Concatenate"
    return [
        layers.Conv1D(4, 3, padding="causal", dilation_rate=2),
        layers.Conv1D(4, 3, 2, "same"),
        layers.SeparableConv1D(4, 3),
        layers.DepthwiseConv1D(2, 2),
        layers.Conv1DTranspose(4, 3, 2),
        layers.MaxPooling1D(),
        layers.AveragePooling1D(3, 1, "same"),
        layers.GlobalAveragePooling1D(),
        layers.UpSampling1D(3),
        layers.ZeroPadding1D((2, 1)),
        layers.Cropping1D((1, 2)),
        layers.EinsumDense("abc,cde->abde", (None, 2, 3), "relu", bias_axes="de"),
        attend(layers.MultiHeadAttention(2, 4)),
        attend(layers.MultiHeadAttention(2, 4), use_causal_mask=True),
        merge(layers.Attention(use_scale=True)),
        merge(layers.AdditiveAttention()),
        merge(layers.Dot((1, 1), normalize=True)),
        layers.ReLU(2.0, 0.1, 0.5),
        layers.LeakyReLU(),
        layers.Masking(),
        layers.Discretization([-1.0, 0.0, 0.5]),
        *(merge(getattr(layers, name)()) for name in merges.split()),
        *(layers.Activation(name) for name in names.split()),
        *([layers.RMSNormalization(), attend(layers.GroupQueryAttention(4, 4, 2))] if new else []),
    ]


def recurrent_layers(layers, _):
    return [
        layers.SimpleRNN(3, unroll=True, go_backwards=True),
        layers.GRU(3, unroll=True, return_sequences=True),
        layers.Bidirectional(layers.LSTM(3, unroll=True)),
    ]


def volume_layers(layers, _):
    return [
        layers.Conv3D(4, 2, 2, "same"),
        layers.Conv3D(4, 2, dilation_rate=2),
        layers.Conv3DTranspose(2, 3, 2, "same"),
        layers.MaxPooling3D(),
        layers.AveragePooling3D(2, padding="same"),
        layers.GlobalAveragePooling3D(),
        layers.UpSampling3D((1, 2, 2)),
        layers.ZeroPadding3D(),
        layers.Cropping3D(),
    ]


def token_layers(layers, _):
    embedding = layers.Embedding(7, 4, mask_zero=True)
    mean, repeat = layers.GlobalAveragePooling1D(), layers.RepeatVector(2)
    modes = ("multi_hot", "count")
    return [
        embedding,
        lambda x: repeat(mean(embedding(x))),
        *(layers.CategoryEncoding(7, mode) for mode in modes),
    ]


# The layers, an input, and the input's shape in the graph.
FAMILIES = {
    "images": (image_layers, normal(2, 9, 8, 6), (None, None, None, 6)),
    "fixed images": (fixed_image_layers, normal(2, 9, 8, 6), (None, 9, 8, 6)),
    "sequences": (sequence_layers, normal(2, 7, 6), (None, None, 6)),
    "recurrent": (recurrent_layers, normal(2, 3, 4), (None, 3, 4)),
    "volumes": (volume_layers, normal(2, 4, 5, 6, 3), (None, 4, 5, 6, 3)),
    "tokens": (token_layers, np.array([[1, 6, 1, 0], [3, 2, 0, 0]], np.int32), (None, None)),
}


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("family", FAMILIES)
def test_layers_agree_with_keras(tmp_path, package, family):
    make, x, shape = FAMILIES[family]
    layers = make(pytest.importorskip(package).layers, package == "keras")
    training = {"RandomFlip": {"training": False}}

    def apply(x):
        return [layer(x, **training.get(type(layer).__name__, {})) for layer in layers]

    apply(tf.constant(x))
    traced = tf.function(apply, autograph=False).get_concrete_function(
        tf.TensorSpec(shape, x.dtype)
    )
    for seed, variable in enumerate(traced.variables):
        if variable.dtype.is_floating:
            noise = normal(*variable.shape, scale=0.3, seed=seed)
            variable.assign(np.abs(noise) if "variance" in variable.name else noise)
    frozen = freezing.convert_variables_to_constants_v2(traced, lower_control_flow=False)
    path = tmp_path / "layers.pb"
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    model = octavo.load(path, outputs=[y.name for y in frozen.outputs])
    assert model.unsupported == []
    actual = octavo.Engine(model, threads=1).run(x).values()
    for layer, found, wanted in zip(layers, actual, apply(tf.constant(x)), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-4, err_msg=str(layer), strict=True)
