"""The drop-in converter. LiteRT runs what it makes, and TensorFlow says what should come out."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from ai_edge_litert.interpreter import Interpreter

import octavo
from helpers import normal, sqnr
from litert import interpreter, operator_names, ports, run_litert, to_real, to_stored
from octavo import lite

IMAGES = normal(24, 12, 12, 3)
INT8_OPS = [lite.OpsSet.TFLITE_BUILTINS_INT8]
WIDE_OPS = [lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]
TARGET_SETTINGS = ("supported_ops", "supported_types", "experimental_supported_backends")


def images():
    for image in IMAGES:
        yield [image[None]]


def configured(converter, **settings):
    for name, setting in {"optimizations": [lite.Optimize.DEFAULT], **settings}.items():
        setattr(converter.target_spec if name in TARGET_SETTINGS else converter, name, setting)
    return converter


def from_function(function, *shapes, **settings):
    concrete = tf.function(function, autograph=False).get_concrete_function(
        *map(tf.TensorSpec, shapes)
    )
    return configured(lite.TFLiteConverter.from_concrete_functions([concrete]), **settings)


def run_real(content, feeds, signature=None):
    """The outputs in LiteRT, with real numbers at both ends."""
    inputs, outputs = ports(content, signature)
    stored = {name: to_stored(feed, inputs[name]) for name, feed in feeds.items()}
    results = run_litert(content, stored, signature=signature)
    return {name: to_real(result, outputs[name]) for name, result in results.items()}


def tensor_types(content, rank):
    details = interpreter(content, "builtin").get_tensor_details()
    return {np.dtype(each["dtype"]).name for each in details if len(each["shape"]) == rank}


@pytest.fixture(scope="module")
def cnn():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((12, 12, 3), name="image"),
            keras.layers.Conv2D(48, 3, activation="relu"),
            keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10),
        ]
    )


@pytest.fixture(scope="module")
def saved_cnn(cnn, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved_cnn")
    cnn.export(folder, verbose=False)
    return folder


@pytest.fixture
def convert(saved_cnn):
    return lambda **settings: configured(
        lite.TFLiteConverter.from_saved_model(saved_cnn), **settings
    ).convert()


def integer_only(dtype):
    return {
        "representative_dataset": images,
        "supported_ops": INT8_OPS,
        "inference_input_type": dtype,
        "inference_output_type": dtype,
    }


@pytest.mark.parametrize(
    ("settings", "port_type", "image_types", "least_sqnr"),
    [
        ({"optimizations": []}, "float32", "float32", 90),
        ({}, "float32", "float32 int8", 30),
        ({"supported_types": [tf.float16]}, "float32", "float32 float16", 55),
        ({"representative_dataset": images}, "float32", "float32 int8", 28),
        (integer_only(tf.int8), "int8", "int8", 28),
        (integer_only(tf.uint8), "uint8", "uint8 int8", 28),
        (integer_only(np.int8) | {"supported_ops": None}, "int8", "int8", 28),
        (
            {"representative_dataset": images, "supported_ops": WIDE_OPS},
            "float32",
            "float32 int16 int8",
            38,
        ),
        (
            integer_only(tf.int16) | {"supported_ops": [*WIDE_OPS, lite.OpsSet.TFLITE_BUILTINS]},
            "int16",
            "int16 int8",
            38,
        ),
    ],
    ids=["float", "dynamic", "fp16", "fallback", "int8", "uint8", "ports", "16x8", "16x8-ports"],
)
def test_the_recipes_of_the_guide(settings, port_type, image_types, least_sqnr, cnn, convert):
    content = convert(**settings)
    assert type(content) is bytes
    assert tensor_types(content, rank=4) == set(image_types.split())
    runner = lite.Interpreter(model_content=content)
    for detail in runner.get_input_details() + runner.get_output_details():
        assert detail["dtype"] == np.dtype(port_type)
    assert runner.get_signature_list() == {
        "serving_default": {"inputs": ["image"], "outputs": ["output_0"]}
    }
    assert sqnr(run_real(content, {"image": IMAGES[:4]})["output_0"], cnn(IMAGES[:4])) > least_sqnr


@pytest.mark.parametrize(("last", "floats"), [(tf.nn.softmax, set()), (tf.sin, {"float32"})])
def test_integer_ports_leave_in_float_only_what_has_no_integer_form(last, floats):
    def function(x):
        return last(x @ normal(6, 4, scale=0.3))

    x = normal(64, 6)
    settings = integer_only(tf.int8) | {"representative_dataset": iter([[x]]), "supported_ops": []}
    content = from_function(function, [None, 6], **settings).convert()
    assert tensor_types(content, rank=2) == {"int8"} | floats
    assert [port["dtype"] for end in ports(content) for port in end.values()] == [np.int8] * 2
    assert sqnr(run_real(content, {"x": x})["output_0"], function(x)) > 28


def test_every_form_of_dataset_and_tensorflows_own_names_give_the_same_file(convert):
    def reusing_one_buffer():
        buffer = np.empty_like(IMAGES[:1])
        for image in IMAGES:
            buffer[0] = image
            yield (buffer,)

    batches = tf.data.Dataset.from_tensor_slices(IMAGES).batch(1)
    expected = convert(**integer_only("int8"))
    for dataset in (
        reusing_one_buffer,
        batches,
        lite.RepresentativeDataset(lambda: ([batch] for batch in batches)),
        tf.lite.RepresentativeDataset(lambda: ({"image": batch} for batch in batches)),
        lambda: (("serving_default", {"image": batch}) for batch in batches),
    ):
        content = convert(
            optimizations={tf.lite.Optimize.OPTIMIZE_FOR_SIZE},
            representative_dataset=dataset,
            target_spec=tf.lite.TargetSpec([tf.lite.OpsSet.TFLITE_BUILTINS_INT8], [tf.int8]),
            inference_input_type=tf.int8,
            inference_output_type=tf.int8,
        )
        assert content == expected


@pytest.mark.parametrize("place", [0, 150, 299])
def test_every_sample_counts(place):
    samples = [[np.full((1, 4), 100 if i == place else i % 2, np.float32)] for i in range(300)]
    settings = integer_only(tf.int8) | {"representative_dataset": samples}
    options = {"method": "minmax", "min_sqnr": 0}
    converter = from_function(lambda x: x @ normal(4, 2), [1, 4], **options, **settings)
    scale, _ = ports(converter.convert())[0]["x"]["quantization"]
    assert scale == pytest.approx(100 / 255, rel=0.01)
    assert converter.reports["serving_default"]["calibration_samples"] == 300


def with_nan():
    for index, (image,) in enumerate(images()):
        yield [np.where(image > 2, np.float32("nan"), image) if index == 5 else image]


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (lambda: ([row[None]] for row in IMAGES[0]), r"sample 0.*'image'.*12,12,3\].*\[1,12,3\]"),
        (lambda: [[normal(1, 32, 32, 3)]], r"sample 0.*'image'.*12,12,3\].*\[1,32,32,3\]"),
        (lambda: iter(()), "no samples"),
        (None, "set representative_dataset"),
        (with_nan, "sample 5.*'image'.*NaN"),
        (lambda: [[np.zeros((1, 12, 12, 3), np.float32)]] * 5, "constant.*'image'"),
        ("photos/", "the path 'photos/'"),
        (lambda: [({"image": IMAGES}, 1)], "sample 0.*without labels"),
        (lambda: [("other", {"image": IMAGES})], "sample 0.*'other'.*serving_default"),
    ],
    ids=["rows", "size", "empty", "none", "nan", "constant", "path", "labels", "signature"],
)
def test_bad_samples_are_named(dataset, message, convert):
    with pytest.raises(octavo.InputError, match=message):
        convert(**integer_only(tf.int8) | {"representative_dataset": dataset})


def test_unknown_ops_are_all_listed_before_any_sample_is_read():
    def function(x):
        features = tf.nn.conv2d(x, normal(3, 3, 3, 4), 1, "SAME")
        return tf.math.lgamma(features, name="first") + tf.math.digamma(features, name="second")

    converter = from_function(
        function,
        [1, 12, 12, 3],
        representative_dataset=lambda: pytest.fail("the data was read"),
        supported_ops=[lite.OpsSet.TFLITE_BUILTINS, lite.OpsSet.SELECT_TF_OPS],
        allow_custom_ops=True,
    )
    with pytest.raises(octavo.UnsupportedError) as caught:
        converter.convert()
    for word in ("Lgamma", "first", "Digamma", "second"):
        assert word in str(caught.value)


@pytest.mark.parametrize(
    ("k", "output_names"), [(keras, ["output_0", "output_1"]), (tf_keras, ["y", "b"])]
)
@pytest.mark.parametrize("as_dict", [False, True])
def test_samples_bind_by_name_or_in_the_keras_models_order(k, output_names, as_dict):
    k.utils.set_random_seed(0)
    small, large = k.Input((4,), name="z_small"), k.Input((4,), name="a_large")
    outputs = [k.layers.Dense(2, name="y")(small), k.layers.Dense(3, name="b")(large)]

    def dataset():
        for row in np.linspace(0, 1, 80, dtype=np.float32).reshape(20, 1, 4):
            yield {"a_large": row * 100, "z_small": row} if as_dict else [row, row * 100]

    converter = lite.TFLiteConverter.from_keras_model(k.Model([small, large], outputs))
    settings = integer_only(tf.int8) | {"representative_dataset": dataset}
    content = configured(converter, **settings).convert()
    runner = interpreter(content)
    scales = {each["name"]: each["quantization"][0] for each in runner.get_input_details()}
    assert list(scales) == ["z_small", "a_large"]
    assert list(scales.values()) == pytest.approx([1 / 255, 100 / 255], rel=0.05)
    assert [each["name"] for each in runner.get_output_details()] == output_names


class Codec(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(normal(6, 4))

    @tf.function(input_signature=[tf.TensorSpec([None, 6])])
    def encode(self, x):
        return {"code": x @ self.weights}

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def decode(self, code):
        return {"x": tf.matmul(code, self.weights, transpose_b=True)}


def test_each_signature_takes_its_own_samples(tmp_path):
    codec = Codec()
    functions = {key: getattr(codec, key).get_concrete_function() for key in ("encode", "decode")}
    tf.saved_model.save(codec, tmp_path, signatures=functions)
    feeds = {"encode": {"x": normal(40, 6)}, "decode": {"code": normal(40, 4, scale=50)}}
    for converter in (
        lite.TFLiteConverter.from_saved_model(tmp_path, tags={tf.saved_model.SERVING}),
        lite.TFLiteConverter.from_concrete_functions(functions.values(), codec),
    ):
        content = configured(converter, representative_dataset=iter(feeds.items())).convert()
        for key, feed in feeds.items():
            ((name, expected),) = functions[key](**feed).items()
            assert sqnr(run_real(content, feed, key)[name], expected) > 30
    with pytest.raises(octavo.InputError, match="sample 0 does not say which"):
        configured(converter, representative_dataset=feeds.values()).convert()

    one = lite.TFLiteConverter.from_saved_model(tmp_path, signature_keys=["decode"]).convert()
    assert list(interpreter(one).get_signature_list()) == ["decode"]
    with pytest.raises(octavo.InputError, match=r"'absent'.*decode"):
        lite.TFLiteConverter.from_saved_model(tmp_path, ["absent"])
    with pytest.raises(octavo.Error, match="train"):
        lite.TFLiteConverter.from_saved_model(tmp_path, tags=["train"])

    assert sorted(octavo.signatures(tmp_path)) == ["decode", "encode"]
    octavo.save_signatures(functions, tmp_path / "both.tflite")
    assert octavo.load(tmp_path / "both.tflite", signature="encode").outputs[0].name == "code"


def trained_with_scales(x):
    fake = tf.quantization.fake_quant_with_min_max_vars
    weights = fake(normal(6, 4, scale=0.3), -1.0, 1.0, narrow_range=True)
    return fake(fake(x, -4.0, 6.0) @ weights, -8.0, 8.0)


@pytest.mark.parametrize("dataset", [None, [[normal(1, 6)]]])
def test_a_quantization_aware_model_keeps_its_scales(dataset):
    settings = integer_only(tf.int8) | {"representative_dataset": dataset}
    content = from_function(trained_with_scales, [None, 6], **settings).convert()
    assert operator_names(content) == ["FULLY_CONNECTED"]
    assert ports(content)[0]["x"]["quantization"] == pytest.approx((10 / 255, -26))
    x = normal(9, 6)
    error = run_real(content, {"x": x})["output_0"] - trained_with_scales(x)
    assert np.abs(error).max() <= 1.01 * 16 / 255

    partly = from_function(lambda x: trained_with_scales(x) @ normal(4, 2), [None, 6])
    assert "DEQUANTIZE" in operator_names(partly.convert())
    with pytest.raises(octavo.UnsupportedError, match="FULLY_CONNECTED"):
        configured(partly, supported_ops=INT8_OPS).convert()


@pytest.mark.parametrize("port_type", [tf.float32, tf.int8])
def test_samples_complete_a_partly_trained_model(port_type):
    def function(x):
        trained = trained_with_scales(tf.nn.relu(x @ normal(5, 6, scale=0.5)))
        return tf.reshape(trained * trained, [-1, 2]) @ normal(2, 3)

    x = normal(64, 5)
    settings = integer_only(port_type) | {"representative_dataset": [[x]], "supported_ops": []}
    content = from_function(function, [None, 5], **settings).convert()
    at_ports = ["QUANTIZE"] if port_type == tf.float32 else []
    assert [name for name in operator_names(content) if name == "QUANTIZE"] == at_ports
    details = interpreter(content, "builtin").get_tensor_details()
    scales = [each["quantization"][0] for each in details]
    for trained_scale in (10 / 255, 1 / 127, 16 / 255):
        assert pytest.approx(trained_scale) in scales
    assert sqnr(run_real(content, {"x": x})["output_0"], function(x)) > 25


@pytest.mark.parametrize("activation", [tf.nn.softmax, tf.sigmoid, tf.tanh])
def test_trained_scales_are_completed_with_those_that_tflite_prescribes(activation):
    def function(x):
        return activation(trained_with_scales(x))

    settings = integer_only(tf.int8) | {"representative_dataset": None}
    content = from_function(function, [None, 6], **settings).convert()
    assert tensor_types(content, rank=2) == {"int8"}
    x = normal(9, 6)
    assert sqnr(run_real(content, {"x": x})["output_0"], function(x)) > 35


def with_attention(k, attend):
    ids = k.Input((12,), dtype="int32", name="x")
    words = k.layers.Embedding(50, 16, "random_normal", mask_zero=True)(ids)
    model = k.Model(ids, k.layers.Dense(3, name="output_0")(attend(k.layers, words)))
    model.set_weights([normal(*w.shape, scale=0.4) for w in model.get_weights()])
    lengths = np.arange(40).reshape(-1, 1) % 9 + 4
    return model, np.int32(np.arange(480).reshape(40, 12) % 49 + 1) * (np.arange(12) < lengths)


def in_sequence(shape, make_layers):
    model = keras.Sequential([keras.Input(shape, name="x"), *make_layers(keras.layers)])
    return model, normal(40, *(size or 6 for size in shape))


def heads(layers, x):
    return layers.MultiHeadAttention(2, 8)(x, x)


def dot_product(layers, x):
    return layers.Attention()([x, x])


INTEGER_ONLY_MODELS = {
    "masked heads": lambda: with_attention(keras, heads),
    "masked heads of Keras 2": lambda: with_attention(tf_keras, heads),
    "masked attention": lambda: with_attention(keras, dot_product),
    "masked attention of Keras 2": lambda: with_attention(tf_keras, dot_product),
    "unrolled": lambda: in_sequence((3, 4), lambda a: [a.LSTM(8, unroll=True)]),
    "repeated": lambda: in_sequence((5, 4), lambda a: [a.Conv1D(4, 2), a.UpSampling1D(3)]),
    "decoder": lambda: in_sequence(
        (8,), lambda a: [a.Dense(48), a.Reshape((3, 4, 4)), a.UpSampling2D(), a.Flatten()]
    ),
    "open sizes": lambda: in_sequence(
        (None, None, 3), lambda a: [a.Conv2D(4, 1), a.UpSampling2D()]
    ),
}


@pytest.mark.parametrize("name", INTEGER_ONLY_MODELS)
def test_keras_idioms_have_integer_forms(name):
    keras.utils.set_random_seed(0)
    model, x = INTEGER_ONLY_MODELS[name]()
    settings = integer_only(tf.int8) | {"representative_dataset": [[x]]}
    content = configured(lite.TFLiteConverter.from_keras_model(model), **settings).convert()
    assert "DEQUANTIZE" not in operator_names(content)
    assert sqnr(run_real(content, {"x": x})["output_0"], model(x)) > 24
    pinned = octavo.load(model, shape={"x": x[:1].shape})
    octavo.quantize(pinned, x, target="tflite-micro", effort="fast")  # Refuses what Micro lacks.


def test_single_samples_calibrate_a_model_that_kept_its_first_batch_size():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(3)])
    x = normal(16, 4)
    expected = model(x)
    converter = lite.TFLiteConverter.from_keras_model(model)
    content = configured(converter, representative_dataset=[[row[None]] for row in x]).convert()
    assert sqnr(run_real(content, {model.inputs[0].name: x})["output_0"], expected) > 30


def test_a_refusal_names_the_setting_that_allows_float():
    converter = from_function(tf.sin, [None, 12, 12, 3], **integer_only(tf.int8))
    with pytest.raises(octavo.UnsupportedError, match=r"(?s)Sin.*TFLITE_BUILTINS"):
        converter.convert()


def test_a_collapse_falls_back_to_float_or_is_an_error():
    def function(x):  # It reads only what the input's scale rounds away.
        return tf.nn.relu(x @ np.float32([[0, 0], [1, -1]])) @ normal(2, 3)

    x = normal(64, 2) * np.float32([1e4, 1])
    converter = from_function(function, [None, 2], representative_dataset=[[x]])
    assert sqnr(run_real(converter.convert(), {"x": x})["output_0"], function(x)) > 15
    with pytest.raises(octavo.Error, match=r"(?s)dB.*min_sqnr"):
        configured(converter, supported_ops=INT8_OPS).convert()
    content = configured(converter, min_sqnr=0).convert()
    assert "FULLY_CONNECTED" in operator_names(content)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"optimisations": []}, "optimisations"),
        ({"_experimental_disable_per_channel": True}, "disable_per_channel"),
        ({"experimental_supported_backends": ["GPU"]}, "backends"),
        ({"optimizations": [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]}, "SPARSITY"),
        ({"optimizations": ["fast"]}, "optimizations"),
        ({"supported_ops": [tf.lite.OpsSet.EXPERIMENTAL_STABLEHLO_OPS]}, "STABLEHLO"),
        ({"supported_types": [tf.bfloat16]}, "bfloat16"),
        ({"inference_input_type": tf.float16}, "inference_input_type"),
        ({"inference_output_type": tf.uint8}, "representative_dataset"),
        ({"optimizations": [], "representative_dataset": images}, "Optimize.DEFAULT"),
        ({"optimizations": [], "supported_types": [tf.float16]}, "Optimize.DEFAULT"),
        ({"supported_types": [tf.float16], "representative_dataset": images}, "only float"),
        ({"effort": "fast"}, "effort.*representative_dataset"),
    ],
)
def test_a_setting_that_is_not_honoured_is_an_error(settings, named, convert):
    with pytest.raises(octavo.Error, match=named):
        convert(**settings)


def test_a_setting_that_is_met_changes_nothing(convert):
    assert convert() == convert(
        experimental_new_converter=True,
        allow_custom_ops=True,
        _experimental_lower_tensor_list_ops=False,
        supported_ops=[tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS],
        inference_input_type=tf.float32,
    )


def test_a_saved_model_needs_no_tensorflow(saved_cnn, convert):
    script = """
import sys
sys.modules["tensorflow"] = sys.modules["keras"] = sys.modules["ai_edge_litert"] = None
from octavo import lite
sys.stdout.buffer.write(lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())
lite.Interpreter
"""
    command = [sys.executable, "-c", script, saved_cnn]
    process = subprocess.run(command, capture_output=True, check=False)
    assert process.stdout == convert(optimizations=[])
    assert b"pip install ai-edge-litert" in process.stderr


def test_the_interpreter_is_litert_or_else_tensorflows(monkeypatch):
    assert lite.Interpreter is Interpreter
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert lite.Interpreter is tf.lite.Interpreter
    assert lite.experimental.OpResolverType is tf.lite.experimental.OpResolverType


def test_the_packages_own_options_for_tflite(saved_cnn, tmp_path):
    path = tmp_path / "model.tflite"
    small = octavo.quantize(saved_cnn, IMAGES, target="tflite")
    assert small.input_scales == {}
    for model in (
        small.with_io("int8", input_type="uint8"),
        octavo.quantize(saved_cnn, IMAGES, target="tflite", io="uint8", output_type="int8"),
    ):
        model.save(path)
        inputs, outputs = ports(path)
        assert (inputs["image"]["dtype"], outputs["output_0"]["dtype"]) == (np.uint8, np.int8)
        assert model.input_scales == {"image": inputs["image"]["quantization"]}
        assert model.output_scales == {"output_0": outputs["output_0"]["quantization"]}
    octavo.load(saved_cnn).save(path, weights="fp16")
    assert "float16" in tensor_types(path, rank=4)
