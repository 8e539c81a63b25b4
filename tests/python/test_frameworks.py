"""Keras, TensorFlow and PyTorch objects and Keras files, each against its own framework."""

import json
import subprocess
import sys
import zipfile
from collections import namedtuple

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch

import octavo
from helpers import command_error, normal, run_command, sqnr

both_versions = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])
both_formats = pytest.mark.parametrize("suffix", [".keras", ".h5"])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def ports(infos):
    return [(info.name, info.shape) for info in infos]


def run(model, inputs):
    return list(octavo.Engine(model, threads=1).run(inputs).values())


def assert_close(actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        assert sqnr(found, wanted) > 90


def depthwise_model(k):
    k.utils.set_random_seed(1)
    image = k.Input((8, 8, 3), name="image")
    x = k.layers.DepthwiseConv2D(3, activation="relu")(image)
    x = k.layers.Dropout(0.5)(k.layers.BatchNormalization()(x))
    if k is tf_keras:  # These become layers that name a function of TensorFlow's.
        x = tf.nn.relu6(x[:, 1:] * 2 + 1)
    x = k.layers.GlobalAveragePooling2D()(x)
    return k.Model(image, k.layers.Dense(4, name="logits")(x))


@both_versions
@both_formats
def test_a_file_loads_through_the_keras_that_wrote_it(k, suffix, tmp_path):
    model = depthwise_model(k)
    model.compile("sgd", lambda truth, guess: tf.reduce_mean(guess))  # Training needs no trust.
    model.save(str(tmp_path / f"model{suffix}"))
    loaded = octavo.load(tmp_path / f"model{suffix}")
    assert ports(loaded.inputs) == [("image", (-1, 8, 8, 3))]
    assert ports(loaded.outputs) == [("logits", (-1, 4))]
    x = normal(3, 8, 8, 3)
    assert_close(run(loaded, x), [model(x)])


@pytest.mark.parametrize("name", ["old.keras", "model.HDF5"])
def test_content_decides_the_format(name, tmp_path):
    depthwise_model(tf_keras).save(tmp_path / "model.h5")
    assert octavo.load((tmp_path / "model.h5").rename(tmp_path / name)).outputs[0].name == "logits"


@both_versions
def test_inputs_and_outputs_keep_their_names_and_order(k):
    k.utils.set_random_seed(0)
    z, a = k.Input((None, 2), name="z"), k.Input((3,), batch_size=5, name="a")
    y, b = k.layers.Dense(4, name="y")(z), k.layers.Dense(6, name="b")(a)
    feeds = {"z": normal(2, 7, 2), "a": normal(5, 3)}

    listed = k.Model([z, a], [y, b])
    model = octavo.load(listed)
    assert ports(model.inputs) == [("z", (-1, -1, 2)), ("a", (5, 3))]
    assert ports(model.outputs) == [("y", (-1, -1, 4)), ("b", (5, 6))]
    y_value, b_value = listed(list(feeds.values()))
    assert_close(run(model, feeds), [y_value, b_value])
    assert octavo.load(listed, example_inputs=feeds).inputs[0].shape == (-1, 7, 2)

    nested = octavo.load(k.Model({"text": z, "meta": a}, {"pair": [y, b], "last": b}))
    assert [info.name for info in nested.outputs] == ["last", "pair_0", "pair_1"]
    outputs = run(nested, {"text": feeds["z"], "meta": feeds["a"]})
    assert_close(outputs, [b_value, y_value, b_value])


@both_versions
def test_subclassed_and_unbuilt_models(k):
    class Net(k.Model):
        def __init__(self):
            super().__init__()
            self.dense = k.layers.Dense(2)

        def call(self, features, training=None):
            return self.dense(features) + (100 if training else 0)

    k.utils.set_random_seed(0)
    x = normal(3, 5)
    for model in (k.Sequential([k.layers.Dense(2)]), Net()):
        with pytest.raises(octavo.InputError, match="example_inputs"):
            octavo.load(model)
        assert_close(run(octavo.load(model, example_inputs=x[:1]), x), [model(x)])
    called = Net()
    expected = called(x)
    assert ports(octavo.load(called).inputs) == [("features", (-1, 5))]
    assert_close(run(called, x), [expected])


@both_versions
def test_training_does_not_change_a_loaded_model(k):
    k.utils.set_random_seed(0)
    layers = [k.layers.Embedding(300, 64), k.layers.BatchNormalization(), k.layers.Dense(64)]
    model = k.Sequential([k.Input((4,), dtype="int32"), *layers])
    model.compile(k.optimizers.SGD(1.0), "mse", run_eagerly=True)
    ids = np.arange(8, dtype=np.int32).reshape(2, 4)
    for _ in range(2):  # A sparse update changes how TensorFlow shares a variable's memory.
        before, loaded = model(ids), octavo.load(model)
        model.train_on_batch(ids, normal(2, 4, 64))
        assert sqnr(model(ids), before) < 40
        assert_close(run(loaded, ids), [before])


@both_versions
def test_mixed_precision_loads_as_float32(k):
    plain = depthwise_model(k)
    k.mixed_precision.set_global_policy("mixed_float16")
    try:
        mixed = depthwise_model(k)
    finally:
        k.mixed_precision.set_global_policy("float32")
    mixed.set_weights(plain.get_weights())
    x = normal(2, 8, 8, 3)
    assert_close(run(mixed, x), [plain(x)])
    assert mixed(x).dtype == tf.float16


def test_tensorflow_functions():
    weights, offset = tf.Variable(normal(3, 2)), tf.constant(normal(200, 2))

    @tf.function
    def affine(Rows, gain):
        return {"sum": Rows @ weights * gain + tf.reduce_sum(offset, 0)}

    feeds = (normal(4, 3), np.float32(2))
    concrete = affine.get_concrete_function(tf.TensorSpec([None, 3]), tf.TensorSpec([]))
    for model in (octavo.load(concrete), octavo.load(affine, example_inputs=feeds)):
        assert ports(model.inputs) == [("Rows", (-1, 3)), ("gain", ())]
        assert ports(model.outputs) == [("sum", (-1, 2))]
        assert_close(run(model, feeds), [affine(*feeds)["sum"]])
    with pytest.raises(octavo.InputError, match="example_inputs"):
        octavo.load(affine)

    fixed = tf.function(lambda x: tf.reshape(x, [x.shape[0] * 3]))
    assert octavo.load(fixed, example_inputs=feeds[0]).inputs[0].shape == (4, 3)


@both_versions
@both_formats
def test_a_lambda_runs_only_when_allowed(k, suffix, tmp_path, capsys):
    double = k.layers.Lambda(lambda x: print("ran") or x * 2, output_shape=(3,), name="twice")
    inner = k.Sequential([k.layers.TimeDistributed(double)])
    path = tmp_path / f"model{suffix}"
    k.Sequential([k.Input((2, 3)), inner]).save(str(path))
    capsys.readouterr()
    with pytest.raises(octavo.InputError, match=r"Lambda layer in 'twice'.*allow_code=True"):
        octavo.load(path)
    assert "ran" not in capsys.readouterr().out
    x = normal(1, 2, 3)
    assert_close(run(octavo.load(path, allow_code=True), x), [x * 2])


def function(module, name):
    return {"module": module, "class_name": "function", "config": name, "registered_name": name}


def layer(name, module=None, **config):
    return {"module": module, "class_name": name, "config": config, "registered_name": None}


@pytest.mark.parametrize("version", ["3.1.0", "2.15.0"])
@pytest.mark.parametrize(
    ("entry", "named"),
    [
        (layer("Activation", activation=function("this", "s")), "this.s"),
        (layer("Activation", activation=function("builtins", "print")), "print"),
        (layer("Activation", activation=function("keras.utils", "plot_model")), "plot_model"),
        (layer("Activation", activation=layer("__lambda__")), "lambda"),
        (layer("Zen", "this"), "this.Zen"),
        (layer("model_from_json", "keras.models"), "model_from_json"),
        (layer("os.getcwd", "keras.src.models.model"), "os.getcwd"),
        (layer("Other", "keras.layers") | {"registered_name": "Lambda"}, "Lambda"),
        (layer("TFSMLayer", "keras.layers"), "TFSMLayer"),
        (layer("TorchModuleWrapper", "keras.layers"), "TorchModuleWrapper"),
        (layer("ResidualWrapper", residual_fn_type="lambda"), "lambda"),
        (layer("TFOpLambda", function="io.read_file"), "tf.io.read_file"),
        (layer("TensorFlowOpLayer", node_def={"op": "PrintV2"}), "PrintV2"),
    ],
)
def test_a_config_that_names_code_is_refused(version, entry, named, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": version}))
        archive.writestr("config.json", json.dumps(layer("Sequential", "keras", layers=[entry])))
    with pytest.raises(octavo.InputError, match=f"{named}.*allow_code=True"):
        octavo.load(tmp_path / "model.keras")
    assert "this" not in sys.modules


@both_versions
@both_formats
def test_custom_layers(k, suffix, tmp_path):
    class Triple(k.layers.Layer):
        def call(self, x):
            return x * 3

    path = tmp_path / f"model{suffix}"
    k.Sequential([k.Input((3,)), Triple()]).save(str(path))
    with pytest.raises(octavo.InputError, match=r"Triple.*custom_object"):
        octavo.load(path)
    x = normal(2, 3)
    assert_close(run(octavo.load(path, custom_objects={"Triple": Triple}), x), [x * 3])


def test_files_that_are_not_whole_models(tmp_path):
    model = depthwise_model(keras)
    model.save_weights(tmp_path / "only.weights.h5")
    for name in ("cut.h5", "cut.keras", "hollow.h5"):
        model.save(tmp_path / name)
    for name in ("cut.h5", "cut.keras"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:5000])
    with h5py.File(tmp_path / "hollow.h5", "a") as file:
        del file["model_weights/logits"]
    (tmp_path / "empty.keras").touch()
    torch.save({}, tmp_path / "weights.pth")
    for name, advice in {
        "only.weights.h5": "load_weights",
        "cut.h5": "truncated",
        "cut.keras": "zip",
        "hollow.h5": "logits",
        "empty.keras": "not a Keras model",
        "weights.pth": "octavo.load",
    }.items():
        with pytest.raises(octavo.Error, match=f"{name}.*{advice}"):
            octavo.load(tmp_path / name)


@pytest.mark.parametrize(
    ("k", "missing", "package"),
    [
        (keras, "tensorflow", "tensorflow"),
        (keras, "keras", "keras"),
        (keras, "h5py", "h5py"),
        (tf_keras, "tf_keras", "tf_keras"),
    ],
)
def test_a_missing_framework_is_named(k, missing, package, tmp_path, monkeypatch):
    k.Sequential([k.Input((3,)), k.layers.Dense(1)]).save(tmp_path / "model.h5")
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(octavo.UnsupportedError, match=f"pip install .*{package}"):
        octavo.load(tmp_path / "model.h5")


def test_another_back_end_says_what_to_do(monkeypatch):
    model = depthwise_model(keras)
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(octavo.UnsupportedError, match="KERAS_BACKEND=tensorflow"):
        octavo.load(model)


def test_importing_needs_no_framework():
    script = "import sys, octavo; octavo.lite.TFLiteConverter; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"tensorflow", "keras", "torch", "h5py", "ai_edge_litert"} & set(loaded)


def test_the_command_loads_keras_files_quietly(tmp_path):
    noisy = tf_keras.layers.Lambda(lambda x: print("noise") or x)
    model = tf_keras.Sequential([depthwise_model(tf_keras), noisy])
    model.save(tmp_path / "model.h5")
    octavo.load(model).save(tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", normal(2, 8, 8, 3))
    process = run_command(
        *("eval", tmp_path / "model.onnx", "--against", tmp_path / "model.h5", "--allow-code"),
        *("--data", tmp_path / "x.npy", "--json"),
        env={"KERAS_BACKEND": "torch", "TF_CPP_MIN_LOG_LEVEL": "0"},
    )
    assert json.loads(process.stdout)["sqnr_db"] > 90
    assert process.stderr == "evaluating...\n"

    model.save_weights(tmp_path / "weights.h5")
    message = command_error("inspect", tmp_path / "weights.h5")
    assert "load_weights" in message
    assert message.count("\n") == 1


Detections = namedtuple("Detections", "boxes scores")


class TwoHeads(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout()]
        self.body = torch.nn.Sequential(*layers)

    def forward(self, image, shift, gain=2):
        features = self.body(image).flatten(1)
        return Detections(features * gain, features[:, :5] + shift)


def test_a_torch_module_is_exported_for_inference_with_an_open_batch(capfd):
    module = TwoHeads()
    module.body[0].eval()
    modes = [part.training for part in module.modules()]
    example = {"shift": torch.ones(5), "image": torch.ones(1, 3, 6, 6)}
    model = octavo.load(module, example_inputs=example)
    assert capfd.readouterr().out == ""
    assert [part.training for part in module.modules()] == modes
    assert module.body[1].num_batches_tracked == 0
    assert ports(model.inputs) == [("image", (-1, 3, 6, 6)), ("shift", (5,))]
    assert ports(model.outputs) == [("boxes", (-1, 64)), ("scores", (-1, 5))]
    for batch in (1, 3):
        feeds = [normal(batch, 3, 6, 6), normal(5)]
        with torch.no_grad():
            assert_close(run(model, feeds), module.eval()(*map(torch.from_numpy, feeds)))


@pytest.mark.parametrize("forward", [lambda x: x.view(1, 6), lambda x: x + (len(x) == 1)])
def test_a_torch_module_that_depends_on_its_batch_keeps_it(forward):
    class Net(torch.nn.Module):
        def forward(self, x):
            return forward(x) * 2

    x = normal(1, 2, 3)
    model = octavo.load(Net(), example_inputs=x)
    assert ports(model.inputs) == [("x", (1, 2, 3))]
    assert_close(run(model, x), [Net()(torch.from_numpy(x))])


def test_a_torch_module_may_take_a_dict_that_holds_one_tensor_twice():
    class Net(torch.nn.Module):
        def forward(self, batch):
            return (batch["z"] - batch["a"]).view(6)

    x = torch.ones(2, 3)
    model = octavo.load(Net(), example_inputs={"z": x, "a": x})
    z, a = normal(2, 2, 3)
    assert_close(run(model, {"a": a, "z": z}), [(z - a).ravel()])


def test_what_a_torch_module_needs_is_named(monkeypatch):
    module = torch.nn.Linear(3, 2)
    with pytest.raises(octavo.InputError, match="example_inputs=x"):
        octavo.Engine(module)
    with pytest.raises(octavo.InputError, match=r"cannot call Linear.*1x4"):
        octavo.load(module, example_inputs=torch.ones(1, 4))
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(octavo.UnsupportedError, match="pip install onnxscript"):
        octavo.load(module, example_inputs=torch.ones(1, 3))
