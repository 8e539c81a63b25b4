"""TensorFlow's files when they are damaged, incomplete, or made to exhaust a reader."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import octavo
from helpers import normal
from tensorflow_files import assert_gives, save_function, save_graph, save_session, v1

MODEL = "saved_model.pb"
INDEX = "variables/variables.index"
DATA = "variables/variables.data-00000-of-00001"


def save_layer(folder, channels):
    kernel, training = tf.Variable(normal(3, 3, 2, channels)), tf.Variable(False)

    def model(x):
        x = tf.nn.swish(tf.nn.conv2d(x, kernel, 2, "SAME"))
        return {"y": tf.cond(training, lambda: x * 2, lambda: tf.reshape(x, [-1, channels]))}

    return save_function(folder, model, {"x": [1, 4, 4, 2]}, kernel, training)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_layer(tmp_path_factory.mktemp("original"), 16)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def flipped(content):
    return content[:20] + bytes([content[20] ^ 1]) + content[21:]


@pytest.mark.parametrize("name", [INDEX, DATA])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (None, "missing"),
        (lambda content: b"", "cut off"),
        (lambda content: content[: len(content) // 2], "cut off"),
        (lambda content: content[:-1], "cut off"),
        (flipped, "checksum"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_variables_file_is_named(folder, name, damage, cause):
    path = folder / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(octavo.InputError, match=f"{name}' .*{cause}"):
        octavo.load(folder)


def test_another_models_variables_are_refused(folder, tmp_path):
    other = save_layer(tmp_path / "other", 8)
    shutil.copytree(other / "variables", folder / "variables", dirs_exist_ok=True)
    with pytest.raises(octavo.InputError, match=r"variables.index' is not this model's"):
        octavo.load(folder)


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        (["1/saved_model.pb"], "one level down: give '.*1'"),
        (["saved_model.pbtxt"], "as_text=False"),
        (["checkpoint", "model.ckpt.index", "model.ckpt.meta"], "holds a checkpoint"),
        (["config.json", "model.weights.h5"], "Keras model's weights"),
        (["frozen.pb"], "such as '.*frozen.pb'"),
        (["fingerprint.pb", INDEX], "whole folder again"),
        ([], "has no saved_model.pb"),
    ],
)
def test_another_kind_of_folder_is_explained(tmp_path, files, advice):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(octavo.InputError, match=advice):
        octavo.load(tmp_path)


def test_a_model_without_a_signature_is_explained(tmp_path):
    tf.saved_model.save(tf.Module(), tmp_path)
    with pytest.raises(octavo.InputError, match="no signature; save it again"):
        octavo.load(tmp_path)


def test_a_graph_that_was_not_frozen_is_explained(tmp_path):
    def build():
        return v1.placeholder(tf.float32, [2]) * v1.Variable([1.0, 2.0], name="scale")

    with pytest.raises(octavo.InputError, match=r"'scale'.*freeze the graph"):
        octavo.load(save_graph(tmp_path / "model.pb", build))


def test_an_input_of_strings_can_be_cut_off(tmp_path):
    def build():
        file = v1.placeholder(tf.string, [])
        pixels = tf.io.decode_png(file, channels=3, name="pixels")
        return {"file": file}, {"y": tf.cast(pixels, tf.float32) / 4}

    folder = save_session(tmp_path / "model", build)
    with pytest.raises(octavo.UnsupportedError, match=r"DecodePng.*--inputs"):
        octavo.Engine(folder)
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    model = octavo.load(folder, inputs="pixels")
    assert_gives(model, {"pixels": pixels}, {"y": np.float32(pixels / 4)})


def graph_of(path, *nodes, functions=()):
    """A graph of an input 'x' and nodes given as (name, op, inputs...)."""

    def edit(graph):
        for name, op, *inputs in nodes:
            graph.node.add(name=name, op=op, input=inputs)
        for name, callees in functions:
            function = graph.library.function.add()
            function.signature.name = name
            function.signature.input_arg.add(name="a")
            function.signature.output_arg.add(name="b")
            last = "a"
            for index, callee in enumerate(callees):
                function.node_def.add(name=f"call{index}", op=callee, input=[last])
                last = f"call{index}:b:0"
            function.ret["b"] = last

    return save_graph(path / "model.pb", lambda: v1.placeholder(tf.float32, [1], "x"), edit)


def test_a_deep_graph_needs_no_deep_stack(tmp_path):
    chain = [(f"n{i}", "Identity", f"n{i + 1}") for i in range(100_000)]
    path = graph_of(tmp_path, *chain, ("n100000", "Neg", "x"))
    assert_gives(octavo.load(path), {"x": np.float32([2])}, {"n0": np.float32([-2])})


@pytest.mark.parametrize(
    ("nodes", "functions", "fault"),
    [
        ([("a", "Add", "x", "b"), ("b", "Neg", "a"), ("y", "Neg", "b")], [], "depends on itself"),
        ([("y", "Neg", "absent")], [], "nothing makes the tensor 'absent'"),
        ([("x", "Neg", "x")], [], "two nodes are named 'x'"),
        ([("y", "f", "x")], [("f", ["f"])], "more than 100 deep"),
        ([("y", "f", "x", "x")], [("f", [])], "takes 1 arguments, and is given 2"),
        (
            [("y", "f30", "x")],
            [("f0", []), *((f"f{i + 1}", [f"f{i}"] * 2) for i in range(30))],
            "too many nodes",
        ),
    ],
)
def test_a_malformed_graph_is_refused(tmp_path, nodes, functions, fault):
    with pytest.raises(octavo.InputError, match=fault):
        octavo.load(graph_of(tmp_path, *nodes, functions=functions))


def test_a_depthwise_filter_with_scales_on_a_fifth_axis_is_refused(tmp_path):
    def build():
        x, ends = v1.placeholder(tf.float32, [1, 4, 4, 1]), np.float32([1, 2])
        tf.quantization.fake_quant_with_min_max_vars_per_channel(
            normal(1, 1, 1, 64, 2), -ends, ends, name="filter"
        )
        tf.nn.depthwise_conv2d(x, normal(1, 1, 1, 64), [1, 1, 1, 1], "SAME")

    def edit(graph):
        graph.node[-1].input[1] = "filter"

    with pytest.raises(octavo.InputError, match="the filter must have 4 axes"):
        octavo.load(save_graph(tmp_path / "model.pb", build, edit))


def test_a_short_constant_cannot_fill_the_memory(tmp_path):
    def edit(graph):
        graph.node[1].attr["value"].tensor.tensor_shape.dim[0].size = 1 << 32

    path = save_graph(tmp_path / "model.pb", lambda: v1.placeholder(tf.float32, []) * [1.0], edit)
    (node,) = octavo.load(path).unsupported
    assert "repeat one value" in node.reason


@pytest.mark.parametrize(("name", "rounds"), [(MODEL, 1000), (INDEX, 200)])
def test_changed_bytes_give_an_error_or_a_model(folder, name, rounds):
    content = (folder / name).read_bytes()
    random = np.random.default_rng(1)
    errors = 0
    for _ in range(rounds):
        changed = bytearray(content)
        for place in random.integers(len(content), size=random.integers(1, 4)):
            changed[place] = random.integers(256)
        (folder / name).write_bytes(changed)
        try:
            octavo.load(folder)
        except (octavo.InputError, octavo.UnsupportedError):
            errors += 1
    assert 0 < errors < rounds
