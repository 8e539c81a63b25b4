"""What an accelerated SavedModel keeps of its source: signatures, state, files and graphs."""

import shutil
import sys

import numpy as np
import pytest

tf = pytest.importorskip("tensorflow")

import octavo  # noqa: E402
from accelerated import (  # noqa: E402
    W,
    X,
    accelerate,
    assert_same,
    call,
    kept_ops,
    layer,
    op_counts,
    stored,
    unsupported,
)
from helpers import command_json, normal  # noqa: E402
from tensorflow_files import run_saved_model, save_function, save_session, v1  # noqa: E402


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def saved_keys(folder):
    return [key for key, _ in tf.train.list_variables(str(folder / "variables" / "variables"))]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Tests only read it."""
    weights = tf.Variable(W)
    model = lambda x: {"y": layer(unsupported(layer(x, weights)), weights)}  # noqa: E731
    return save_function(tmp_path_factory.mktemp("plain") / "m", model, {"x": [None, 4]}, weights)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_keras_model_is_one_segment(tmp_path, package):
    keras = pytest.importorskip(package)
    layers = keras.layers
    keras.utils.set_random_seed(0)
    image = keras.Input([None, None, 3], name="image")
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, activation="swish")(image))
    x = layers.Dropout(0.5)(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(image, layers.Dense(5, activation="softmax")(x))
    source = tmp_path / "m"
    model.export(source) if package == "keras" else model.save(source)
    calls = ({"image": normal(*shape, 3)} for shape in ([2, 8, 8], [1, 5, 9]))
    summary, output = accelerate(source, *calls)
    assert (len(summary.segments), kept_ops(summary)) == (1, [])
    assert summary.segments[0].signatures == summary.signatures
    assert not list((output / "variables").iterdir())


def test_a_variable_that_any_signature_writes_stays_one(tmp_path):
    module = tf.Module()
    module.weights, module.scale = tf.Variable(W), tf.Variable(3.0)

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def serve(x):
        return {"y": layer(x, module.weights) * module.scale}

    @tf.function(input_signature=[tf.TensorSpec([])])
    def rescale(by):
        if by > 0:
            module.scale.assign(module.scale * by)
        return {"y": by}

    source = tmp_path / "m"
    tf.saved_model.save(module, source, {"serving_default": serve, "rescale": rescale})
    _, output = accelerate(source, {"x": X})
    assert [key.split("/")[0] for key in saved_keys(output)] == ["scale"]
    loaded, untouched = (tf.saved_model.load(output) for _ in range(2))
    call(loaded, {"by": 2.0}, "rescale")
    assert_same(call(loaded, {"x": X}), {"y": 2 * call(untouched, {"x": X})["y"]})
    assert [variable.numpy() for variable in loaded.variables] == [6]

    with tf.Graph().as_default(), v1.Session() as session:
        saver = v1.train.Saver(
            saver_def=v1.saved_model.load(session, ["serve"], str(output)).saver_def
        )
        prefix = saver.save(session, str(tmp_path / "again"), write_meta_graph=False)
    assert tf.train.load_variable(prefix, saved_keys(output)[0]) == 3


def test_tables_and_assets_outlive_the_source(tmp_path):
    words = tmp_path / "words.txt"
    words.write_text("a\nb\nc\n")
    index = tf.lookup.TextFileIndex
    initializer = tf.lookup.TextFileInitializer(
        str(words), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    table, asset = tf.lookup.StaticHashTable(initializer, 3), tf.saved_model.Asset(words)
    counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    counts.insert(["b"], [5.0])
    embedding = tf.Variable(W)

    def model(word):
        y = layer(tf.gather(embedding, table.lookup(word))) + counts.lookup(word)[:, None]
        return {"y": y, "text": tf.io.read_file(asset)}

    specs = {"word": tf.TensorSpec([None], tf.string)}
    source = save_function(tmp_path / "m", model, specs, table, asset, counts, embedding)
    (source / "assets.extra").mkdir()
    (source / "assets.extra" / "warmup").write_text("kept")
    feeds = {"word": np.array([b"b", b"c", b"z"], object)}
    expected = run_saved_model(source, feeds)
    summary, output = accelerate(source, feeds)
    assert len(summary.segments) == 1
    shutil.rmtree(source)
    words.unlink()
    assert_same(call(tf.saved_model.load(output), feeds), expected)
    assert (output / "assets.extra" / "warmup").read_text() == "kept"


def test_tf1_references_partitions_and_an_init_op(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [None, 4], "x")
        count = v1.get_variable("count", initializer=4.0, use_resource=False)
        split = v1.fixed_size_partitioner(2)
        v1.set_random_seed(0)
        read, kept = (
            tf.convert_to_tensor(
                v1.get_variable(name, [4, 4], partitioner=split, use_resource=False)
            )
            for name in ("read", "kept")
        )
        local = v1.get_variable(
            "local", initializer=7.0, collections=[v1.GraphKeys.LOCAL_VARIABLES]
        )
        y = tf.add(layer(x, read), v1.assign_add(count, 1.0) + local, "logits")
        return {"x": x}, {"y": y, "kept": kept}

    source = save_session(tmp_path / "m", build, main_op=v1.local_variables_initializer)
    summary, output = accelerate(source, {"x": X})
    assert len(summary.segments) == 1
    assert saved_keys(output) == ["count", "kept"]
    assert (
        stored(output).meta_graphs[0].signature_def["serving_default"].outputs["y"].name
        == "logits:0"
    )


def test_tf1_signatures_that_share_a_graph(tmp_path):
    source = tmp_path / "m"
    with tf.Graph().as_default(), v1.Session() as session:
        x, other = (v1.placeholder(tf.float32, [None, 4]) for _ in range(2))
        features = layer(x)
        trunk = layer(features)
        ports = {
            "serving_default": ({"x": x}, {"y": layer(trunk)}),
            "pair": ({"x": x, "other": other}, {"y": layer(trunk + other)}),
            "head": ({"x": features}, {"y": trunk}),
        }
        signatures = {key: v1.saved_model.predict_signature_def(*ports[key]) for key in ports}
        builder = v1.saved_model.Builder(str(source))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    for options, count in [({"min_segment": 2}, 4), ({"signature": "head"}, 1)]:
        summary, output = accelerate(source, **options)
        assert len(summary.segments) == count
        for key, (inputs, _) in ports.items():
            feeds = dict.fromkeys(inputs, X)
            assert_same(run_saved_model(output, feeds, key), run_saved_model(source, feeds, key))


def test_graphs_with_other_tags_are_kept(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [None, 4])
        return {"x": x}, {"y": layer(x, v1.get_variable("w", initializer=W))}

    source = save_session(tmp_path / "m", build, tags=(("serve",), ("eval",)))
    _, output = accelerate(source, {"x": X})
    found = call(tf.saved_model.load(output, ["eval"]), {"x": X}, "other")
    assert_same(found, run_saved_model(source, {"x": X}))


def test_variables_past_the_size_of_a_graph_stay_in_the_checkpoint(tmp_path, monkeypatch):
    from octavo._accelerate import accelerator

    monkeypatch.setattr(accelerator, "MOST_CONSTANT_BYTES", 1000)
    large, small = tf.Variable(normal(4, 100)), tf.Variable(W)
    model = lambda x: {"y": tf.matmul(layer(x, small), large)}  # noqa: E731
    source = save_function(tmp_path / "m", model, {"x": [None, 4]}, large, small)
    summary, output = accelerate(source, {"x": X})
    assert len(saved_keys(output)) == op_counts(output)["MatMul"] == len(summary.segments) == 1
    assert any("2 GB" in node.reason for node in summary.tensorflow)


def test_the_output_is_replaced_whole_and_is_the_same_each_time(plain, tmp_path):
    before, output = contents(plain), tmp_path / "a" / "b"
    octavo.accelerate(plain, output)
    first = contents(output)
    (output / "variables" / "stale").write_text("")
    octavo.accelerate(plain / "saved_model.pb", output)
    assert contents(output) == first
    assert contents(plain) == before
    assert list(output.parent.iterdir()) == [output]
    with pytest.raises(octavo.UnsupportedError, match="accelerated already"):
        octavo.accelerate(output, tmp_path / "twice")


def test_a_failure_while_writing_leaves_the_old_output(plain, tmp_path):
    source, output = (
        shutil.copytree(plain, tmp_path / "m"),
        shutil.copytree(plain, tmp_path / "out"),
    )
    (source / "assets" / "dangling").symlink_to(tmp_path / "nothing")
    with pytest.raises(octavo.InputError, match=r"cannot write .*dangling"):
        octavo.accelerate(source, output)
    assert contents(output) == contents(plain)
    assert sorted(tmp_path.iterdir()) == [source, output]


def test_outputs_that_would_destroy_something_are_refused(plain, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "link").symlink_to(plain)
    for output, message in [
        (plain, "holds the input model"),
        (tmp_path / "link", "holds the input model"),
        (plain.parent, "holds the input model"),
        (plain / "variables", "inside the input model"),
        (tmp_path, "not a SavedModel"),
        (tmp_path / "notes.txt", "is a file"),
    ]:
        with pytest.raises(octavo.InputError, match=message):
            octavo.accelerate(plain, output)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_segment": 0}, "at least 1"),
        ({"keep_in_tf": "conv2d"}, "no op 'conv2d'"),
        ({"signature": "other"}, "no signature 'other'; it has 'serving_default'"),
        ({"shape": {"z": [1, 4]}}, "the inputs are 'x'"),
        ({"shape": {"x": [1, 5]}}, r"input 'x' has the shape \(None, 4\)"),
        ({"precision": "fp16"}, "fp16"),
        ({"method": "mse"}, "method is for INT8"),
        ({"data": X, "method": "best"}, "best"),
        ({"data": X, "target": "tflite"}, "onnx or native"),
        ({"data": X, "keep_float": "nothing*"}, "matches no layer"),
        ({"data": []}, "no samples"),
        ({"data": X * np.nan}, "NaN"),
        ({"data": X * 0}, "constant"),
        ({"data": X, "max_drop": 1}, "one segment"),
    ],
)
def test_bad_options(plain, tmp_path, options, message):
    with pytest.raises(octavo.Error, match=message):
        octavo.accelerate(plain, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def without_first_call(folder):
    model = stored(folder)
    del model.meta_graphs[0].graph_def.node[0]
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())


def with_unknown_op(folder):
    path = folder / "saved_model.pb"
    path.write_bytes(path.read_bytes().replace(b"BesselI0e", b"Homegrown"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "saved_model.pb").unlink(), "no saved_model.pb"),
        (lambda folder: (folder / "saved_model.pb").write_bytes(b"\x08\x01\x12\xff"), "damaged"),
        (lambda folder: shutil.rmtree(folder / "variables"), "cannot restore"),
        (without_first_call, "damaged"),
        (with_unknown_op, "Homegrown, which this TensorFlow does not know"),
    ],
)
def test_bad_models(plain, tmp_path, damage, message):
    source = shutil.copytree(plain, tmp_path / "m")
    damage(source)
    with pytest.raises(octavo.Error, match=message):
        octavo.accelerate(source, tmp_path / "out")


def test_the_command(tmp_path):
    def model(x):
        tf.print("noise", output_stream=sys.stdout)
        return {"y": layer(unsupported(layer(x)))}

    source, output = save_function(tmp_path / "m", model, {"x": [None, 4]}), tmp_path / "out"
    np.save(tmp_path / "x.npy", normal(30, 4))
    words = [source, "-o", output, "--data", tmp_path / "x.npy", "--effort", "fast"]
    words += ["--keep-in-tf", "Tanh,Sin", "--min-segment", "2", "--samples", "9"]
    summary = command_json("accelerate", *words)
    segments = [(each["device"], each["precision"]) for each in summary["segments"]]
    assert segments == [("cpu", "int8")] * 2
    assert summary["segments"][0]["report"]["calibration_samples"] == 9
    assert {"Tanh", "BesselI0e", "PrintV2"} <= {node["op"] for node in summary["tensorflow"]}
    assert_same(run_saved_model(output, {"x": X}), run_saved_model(source, {"x": X}), 0.05)
