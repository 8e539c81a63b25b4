"""SavedModels and frozen graphs that TensorFlow wrote, compared with TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import convert_to_constants, function
from tensorflow.python.ops import control_flow_ops

import octavo
from helpers import command_error, normal, run_command
from tensorflow_files import (
    assert_gives,
    assert_matches_graph,
    assert_matches_saved_model,
    run_saved_model,
    save_function,
    save_graph,
    save_session,
    v1,
)

X = {"x": normal(2, 4)}


def placeholder(shape=(None, 4), name="x", dtype=tf.float32):
    return v1.placeholder(dtype, shape, name)


def refused(path, **options):
    return {node.op: node for node in octavo.load(path, **options).unsupported}


def test_swish_between_a_cast_and_a_sum(tmp_path):
    kernel = tf.Variable(normal(3, 3, 3, 8, scale=0.01))

    def model(pixels):
        image = tf.cast(tf.reshape(pixels, [-1, 8, 8, 3]), tf.float32)
        return {"y": tf.nn.swish(tf.nn.conv2d(image, kernel, 1, "SAME")) + 1}

    save_function(tmp_path, model, {"pixels": tf.TensorSpec([None, 192], tf.uint8)}, kernel)
    pixels = np.random.default_rng(0).integers(0, 256, (2, 192), np.uint8)
    assert_matches_saved_model(tmp_path, {"pixels": pixels})


def test_a_keras_export_keeps_its_layers_names(tmp_path):
    image = keras.Input((8, 8, 3), name="image")
    x = keras.layers.Conv2D(4, 3, name="stem")(image)
    x = keras.layers.Dropout(0.5)(keras.layers.BatchNormalization()(x))
    x = keras.layers.Dense(5, name="head")(keras.layers.GlobalAveragePooling2D()(x))
    network = keras.Model(image, x, name="net")
    network.set_weights([abs(normal(*w.shape, seed=i)) for i, w in enumerate(network.weights)])
    network.export(tmp_path, verbose=False)
    model = assert_matches_saved_model(tmp_path, {"image": normal(2, 8, 8, 3)})
    assert model.inputs == [("image", "float32", (-1, 8, 8, 3))]
    assert any("stem" in layer.name for layer in model.layers)
    assert "PartitionedCall" not in model.text()


def test_variables_of_one_name_and_captured_constants(tmp_path):
    a, b, c = (tf.Variable(normal(4, 4, seed=seed), name="w") for seed in range(3))
    offset = tf.constant(normal(4, seed=5))

    def model(x, rows):
        chosen = tf.gather(b, rows) * tf.cast(tf.shape(b)[0], tf.float32)
        return {"y": x @ c @ a + offset, "rows": chosen, "cell": b.gather_nd([[1, 2]]) + x}

    specs = {"x": [None, 4], "rows": tf.TensorSpec([3], tf.int32)}
    save_function(tmp_path, model, specs, c, b, a)
    assert_matches_saved_model(tmp_path, X | {"rows": np.int32([3, 0, 3])})


def test_ports_are_in_the_order_of_their_keys(tmp_path):
    def model(z, in10, in2):
        return {f"out{i}": z * i + in10 - 2 * in2 for i in (10, 9, 1)}

    save_function(tmp_path, model, {"z": [2], "in10": [2], "in2": [2]})
    feeds = {name: normal(2, seed=i) for i, name in enumerate(["in2", "in10", "z"])}
    model = assert_matches_saved_model(tmp_path, feeds)
    assert [port.name for port in model.inputs] == ["in2", "in10", "z"]
    assert [port.name for port in model.outputs] == ["out1", "out9", "out10"]


def test_signatures_are_chosen_by_key(tmp_path):
    def signature(factor):
        scaled = tf.function(lambda x: {"y": x * factor}, autograph=False)
        return scaled.get_concrete_function(tf.TensorSpec([2, 4]))

    tf.saved_model.save(tf.Module(), tmp_path, {"double": signature(2), "triple": signature(3)})
    with pytest.raises(octavo.InputError, match="signatures 'double', 'triple'; choose"):
        octavo.load(tmp_path)
    model = octavo.load(tmp_path, signature="triple")
    assert_gives(model, X, run_saved_model(tmp_path, X, "triple"))
    assert model.metadata["octavo.signature"] == "triple"


def test_nested_calls_can_be_cut_inside(tmp_path):
    weights = tf.Variable(normal(4, 4))

    @tf.function(autograph=False)
    def block(x):
        values, indices = tf.math.top_k(tf.matmul(x, weights, name="product"), 4)
        return tf.tanh(values, name="squashed"), indices

    def model(x):
        once, _ = block(x)
        twice, indices = block(once)
        return {"once": once, "twice": twice, "indices": indices}

    save_function(tmp_path, model, {"x": [None, 4]}, weights)
    names = [layer.name for layer in assert_matches_saved_model(tmp_path, X).layers]
    assert {"product", "product@2"} < set(names)
    expected = run_saved_model(tmp_path, X)
    (first,) = (name for name in names[:3] if name.startswith("squashed"))
    assert_gives(octavo.load(tmp_path, outputs=first), X, {first: expected["once"]})
    rest = octavo.load(tmp_path, inputs=first, outputs="twice")
    assert rest.inputs == [(first, "float32", (-1, 4))]
    assert_gives(rest, {first: expected["once"]}, {"twice": expected["twice"]})
    with pytest.raises(octavo.InputError, match=r"'twise'; the nearest names are 'twice'"):
        octavo.load(tmp_path, outputs="twise")


@pytest.mark.parametrize("index", [0, 1, 7])
def test_branches_on_constants_are_inlined(tmp_path, index):
    choice, count = tf.Variable(index), tf.Variable(0.0)

    def model(x):
        def training():
            count.assign_add(1.0)
            return x * tf.random.uniform([4])

        x = tf.cond(choice < 0, training, lambda: x + 1)
        x = tf.cond(choice > 0, lambda: x * 3, lambda: x - 3)
        return {"y": tf.switch_case(choice + 0, [lambda: -x, lambda: x * x, lambda: tf.tanh(x)])}

    save_function(tmp_path, model, {"x": [None, 4]}, choice, count)
    assert_matches_saved_model(tmp_path, X)


def test_checks_that_always_fail_refuse_the_model(tmp_path):
    def model(x):
        tf.debugging.assert_less(x, 100.0)
        tf.debugging.assert_equal(tf.shape(x)[0], 2, name="two_rows")
        x = tf.debugging.check_numerics(tf.ensure_shape(x, [None, 4]), "not finite")
        return {"y": tf.raw_ops.Snapshot(input=tf.stop_gradient(x)) * 2}

    save_function(tmp_path, model, {"x": [None, None]})
    assert_matches_saved_model(tmp_path, X)
    with pytest.raises(octavo.InputError, match=r"assertion 'two_rows.* fails in every call"):
        octavo.load(tmp_path, shape={"x": (3, 4)})
    with pytest.raises(octavo.InputError, match=r"EnsureShape.*expected \[\?,4\], found \[2,5\]"):
        octavo.load(tmp_path, shape={"x": (2, 5)})


@pytest.mark.parametrize("place", ["before", "after", "unread", "call", "branch", "loop"])
def test_a_write_to_a_variable_is_refused(tmp_path, place):
    state = tf.Variable(normal(4))

    def write():
        state.assign_add(tf.ones(4), name="remember")
        return 1

    def model(x):
        y = x if place == "unread" else x + state
        if place == "call":
            tf.function(write, autograph=False)()
        elif place == "branch":
            tf.cond(x[0] > 0, write, lambda: 0)
        elif place == "loop":
            tf.while_loop(lambda i: i < 2, lambda i: [i + write()], [0])
        else:
            write()
        return {"y": x + state if place == "before" else -y}

    save_function(tmp_path, model, {"x": [4]}, state)
    with pytest.raises(octavo.UnsupportedError, match=r"AssignAdd.*remember.*changes a variable"):
        octavo.Engine(tmp_path)


def test_everything_unsupported_is_listed_at_once(tmp_path):
    def model(x):
        x = tf.map_fn(tf.math.digamma, x)
        x = tf.cond(x[0, 0] > 0, lambda: tf.math.lgamma(x), lambda: x)
        return {"y": tf.linalg.cholesky(tf.tanh(x), name="last")}

    nodes = refused(save_function(tmp_path, model, {"x": [4, 4]}))
    assert set(nodes) == {"Digamma", "Lgamma", "Cholesky"}
    assert nodes["Cholesky"].name == "last"


def test_a_layer_can_be_cut_out_of_a_loop(tmp_path):
    weights = normal(4, 4)
    variable = tf.Variable(weights)

    def body(i, x):
        return i + 1, tf.matmul(tf.tanh(x, name="start"), variable, name="end")

    def model(x):
        return {"y": tf.while_loop(lambda i, x: i < 3, body, [0, x], name="loop")[1]}

    save_function(tmp_path, model, {"x": [None, 4]}, variable)
    start, end = "loop/loop/start", "loop/loop/end"
    model = octavo.load(tmp_path, inputs=start, outputs=end)
    assert_gives(model, {start: X["x"]}, {end: X["x"] @ weights})
    assert "cut open" in octavo.load(tmp_path, outputs=end).unsupported[0].reason


def test_half_precision_keeps_its_ports(tmp_path):
    weights = tf.Variable(normal(4, 3).astype(np.float16))
    specs = {"x": tf.TensorSpec([2, 4], tf.float16)}
    save_function(tmp_path, lambda x: {"y": x @ weights}, specs, weights)
    feeds = {"x": X["x"].astype(np.float16)}
    assert_gives(octavo.load(tmp_path), feeds, run_saved_model(tmp_path, feeds), tolerance=4e-3)


def test_variables_in_several_files(tmp_path):
    first, second = tf.Variable(normal(4, 300)), tf.Variable(normal(300, 7, seed=1))
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=1500)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    specs = {"x": [None, 4]}
    save_function(
        tmp_path, lambda x: {"y": x @ first @ second}, specs, first, second, options=options
    )
    assert len(list(tmp_path.glob("variables/variables.data-*"))) > 4
    assert_matches_saved_model(tmp_path, X)


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_partitioned_variables_of_a_session(tmp_path, use_resource, axis):
    def build():
        weights = v1.get_variable(
            "weights",
            [4, 20000],
            initializer=v1.glorot_uniform_initializer(seed=0),
            partitioner=v1.fixed_size_partitioner(3, axis),
            use_resource=use_resource,
        )
        bias = v1.get_variable("bias", initializer=normal(20000), use_resource=use_resource)
        x = placeholder()
        y = tf.matmul(x, weights) * v1.placeholder_with_default(2.0, []) + bias
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y))
        return {"x": x}, {"y": y}

    assert_matches_saved_model(save_session(tmp_path / "model", build), X)


def masked_checksum(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (crc & 1) * 0x82F63B78
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def test_a_compressed_index(tmp_path):
    """TensorFlow no longer writes them, so its last block is wrapped as one Snappy literal."""
    folder = save_session(tmp_path / "model", dense)
    index = folder / "variables/variables.index"
    content = index.read_bytes()
    *empty_block, offset, size = content[-48:-44]
    assert max(*empty_block, offset) < 128
    block = bytes([size, (size - 1) << 2]) + content[offset : offset + size] + b"\1"
    footer = bytes([*empty_block, offset, size + 2]) + content[-44:]
    index.write_bytes(content[:offset] + block + masked_checksum(block) + footer)
    assert_matches_saved_model(folder, X)


def dense():
    x = placeholder()
    return {"x": x}, {"y": x @ v1.Variable(normal(4, 3), name="weights")}


def test_the_graph_for_serving_is_chosen(tmp_path):
    folder = save_session(tmp_path / "one", dense, tags=[["train"], ["serve", "gpu"], ["serve"]])
    model = octavo.load(folder)
    assert model.metadata["octavo.signature"] == "other"
    assert_gives(model, X, run_saved_model(folder, X, "other"))
    with pytest.raises(octavo.UnsupportedError, match="none of its 2 graphs has the tag 'serve'"):
        octavo.load(save_session(tmp_path / "two", dense, tags=[["train"], ["eval"]]))


def test_a_variable_that_is_set_at_startup_is_refused(tmp_path):
    folder = save_session(tmp_path / "model", dense, main_op=v1.global_variables_initializer)
    (node,) = octavo.load(folder).unsupported
    assert node.name == "weights"


def test_a_frozen_graph_finds_its_own_ends(tmp_path):
    def build():
        b, a, _ = (placeholder(name=name) for name in ("b", "a", "unused"))
        tf.constant([1.0]) + 1
        v1.summary.scalar("log", tf.reduce_sum(a - b, name="total"))
        tf.split(a * b, 2, axis=1, name="halves")
        tf.no_op()

    path = save_graph(tmp_path / "model.pb", build)
    feeds = {"b": normal(2, 4), "a": normal(2, 4, seed=1)}
    assert_matches_graph(path, feeds, ["total", "halves", "halves:1"])
    assert_matches_graph(path, feeds, ["halves:1", "sub:0"], outputs=["halves:1", "sub:0"])
    assert_matches_graph(path, {"mul": feeds["a"]}, ["halves"], inputs="mul", outputs="halves")
    with pytest.raises(octavo.InputError, match="no output depends on 'unused'"):
        octavo.load(path, inputs="unused")
    with pytest.raises(octavo.InputError, match="the nearest names are 'halves'"):
        octavo.load(path, outputs="halfes")


@pytest.mark.parametrize(
    ("last", "count"),
    [
        (lambda x: tf.math.top_k(x, 2, name="y"), 2),
        (lambda x: tf.unstack(x, axis=1, name="y"), 4),
        (lambda x: tf.unique(x[0], name="y"), 2),
        (lambda x: tf.unique_with_counts(x[0], name="y"), 3),
        (lambda x: tf.dynamic_partition(x, [2, 0], 3, name="y"), 3),
        (
            lambda x: tf.raw_ops.NonMaxSuppressionV4(
                boxes=x,
                scores=x[:, 0],
                max_output_size=2,
                iou_threshold=0.5,
                score_threshold=-9.0,
                name="y",
            ),
            2,
        ),
    ],
)
def test_each_output_of_a_last_node_is_a_result(tmp_path, last, count):
    path = save_graph(tmp_path / "model.pb", lambda: last(placeholder()))
    assert_matches_graph(path, X, ["y", *(f"y:{index}" for index in range(1, count))])


def test_a_constant_can_become_the_input(tmp_path):
    path = save_graph(tmp_path / "model.pb", lambda: tf.tanh(tf.constant(normal(2, 4), name="x")))
    with pytest.raises(octavo.InputError, match="no result in it depends on a placeholder"):
        octavo.load(path)
    assert_matches_graph(path, {"x": normal(2, 4, seed=1)}, ["Tanh"], inputs="x")


@pytest.mark.parametrize("lower", [False, True])
def test_a_function_that_tensorflow_froze(tmp_path, lower):
    weights, choice = tf.Variable(normal(4, 4)), tf.Variable(1)

    @tf.function(autograph=False)
    def model(x):
        y = tf.cond(choice > 0, lambda: x @ weights, lambda: x)
        return tf.switch_case(choice + 0, [lambda: y, lambda: tf.nn.swish(y)])

    traced = model.get_concrete_function(tf.TensorSpec([None, 4]))
    frozen = convert_to_constants.convert_variables_to_constants_v2(traced, lower)
    (tmp_path / "model.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    assert_matches_graph(tmp_path / "model.pb", X, ["Identity"])


def test_a_function_that_is_called_by_its_name(tmp_path):
    @function.Defun(tf.float32, out_names=["low", "high"])
    def inner(x):
        return x - 1, x + 1

    @function.Defun(tf.float32)
    def outer(x):
        low, high = inner(x)
        return low * tf.tanh(high)

    path = save_graph(tmp_path / "model.pb", lambda: outer(placeholder(), name="y"))
    assert_matches_graph(path, X, ["y"])


@pytest.mark.parametrize(
    "dtype",
    ["float16", "bfloat16", "float32", "float64", "bool"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)],
)
def test_every_spelling_of_a_constant(tmp_path, dtype):
    dtype = tf.as_dtype(dtype)
    values = [True, False, True] if dtype.is_bool else [3, 100 if dtype.is_unsigned else -100, 7]

    def build():
        x = placeholder([6])
        for name in ("short", "empty"):
            tf.add(x, tf.cast(tf.constant(values[0], dtype, [6], f"{name}_list"), tf.float32), name)
        tf.add(x, tf.cast(tf.constant(values * 2, dtype), tf.float32), "whole")

    def edit(graph):
        short, empty = (n.attr["value"].tensor for n in graph.node if n.name.endswith("_list"))
        ((field, _),) = (f for f in empty.ListFields() if f[0].name.endswith("_val"))
        empty.ClearField(field.name)
        short.ClearField(field.name)
        for value in values:
            getattr(short, field.name).extend(
                getattr(tf.make_tensor_proto(value, dtype), field.name)
            )

    path = save_graph(tmp_path / "model.pb", build, edit)
    assert_matches_graph(path, {"x": normal(6)}, ["short", "empty", "whole"])


def test_an_input_without_a_shape(tmp_path):
    def build():
        image = placeholder(None, "image") / 255
        tf.nn.conv2d(image, normal(3, 3, 2, 4), 1, "SAME", name="y")

    path = save_graph(tmp_path / "layer.pb", build)
    model = assert_matches_graph(path, {"image": normal(1, 5, 6, 2)}, ["y"])
    assert model.inputs[0].shape == (-1, -1, -1, 2)
    path = save_graph(tmp_path / "any.pb", lambda: tf.tanh(placeholder(None), name="y"))
    with pytest.raises(octavo.UnsupportedError, match=r"input 'x'.*no shape.*--shape x="):
        octavo.load(path)
    assert_matches_graph(path, X, ["y"], shape={"x": (None, 4)})


def test_an_input_without_a_shape_can_be_pinned_and_set(tmp_path):
    path = save_graph(
        tmp_path / "model.pb", lambda: tf.matmul(placeholder(), placeholder(None, "w"), name="y")
    )
    model = octavo.load(path, shape={"w": (4, 3)}, set={"w": 2})
    assert_gives(model, X, {"y": X["x"] @ np.full((4, 3), 2, np.float32)})


@pytest.mark.usefixtures("switches")
@pytest.mark.parametrize("has_default", [False, True])
def test_dropout_behind_the_learning_phase(tmp_path, has_default):
    def build():
        name = "dropout/keras_learning_phase"
        if has_default:
            training = v1.placeholder_with_default(False, [], name)
        else:
            training = placeholder(None, name, tf.bool)
        x = placeholder()
        x = v1.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * 2)
        tf.add(x, v1.cond(training, lambda: 5.0, lambda: 1.0), "y")

    model = octavo.load(save_graph(tmp_path / "model.pb", build))
    assert_gives(model, X, {"y": X["x"] * 2 + 1})


@pytest.mark.usefixtures("switches")
def test_layers_can_be_cut_out_of_loops_and_branches(tmp_path):
    kernel = normal(1, 1, 3, 3)

    def build():
        weights = tf.constant(kernel)

        def layer(x):
            return tf.nn.conv2d(tf.math.digamma(x, name="start"), weights, 1, "SAME", name="end")

        x = placeholder([1, 4, 4, 3])
        _, x = v1.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, layer(x)), [0, x])
        tf.identity(v1.cond(x[0, 0, 0, 0] > 0, lambda: layer(x), lambda: x), "y")

    path = save_graph(tmp_path / "model.pb", build)
    nodes = {(node.op, node.name) for node in octavo.load(path).unsupported}
    assert nodes == {("Digamma", "while/start"), ("Digamma", "cond/start")}
    image = normal(1, 2, 5, 3)
    for scope in ("while", "cond"):
        model = octavo.load(path, inputs=f"{scope}/start", outputs=f"{scope}/end")
        assert_gives(model, {f"{scope}/start": image}, {f"{scope}/end": image @ kernel[0, 0]})


def test_a_write_behind_a_control_edge_is_refused(tmp_path):
    def build():
        x, calls = placeholder(), v1.Variable(0, use_resource=False)
        y = control_flow_ops.with_dependencies([v1.assign_add(calls, 1, name="count")], x)
        return {"x": x}, {"y": y}

    assert refused(save_session(tmp_path / "model", build))["AssignAdd"].name == "count"


def floor_dropout(x, keep_prob):
    return x / keep_prob * tf.floor(keep_prob + v1.random_uniform(tf.shape(x)))


@pytest.mark.parametrize("dropout", [v1.nn.dropout, floor_dropout])
def test_dropout_is_refused_unless_it_is_set_to_keep_everything(tmp_path, dropout):
    def build():
        tf.exp(dropout(placeholder(), keep_prob=placeholder([], "keep_prob")), name="y")

    path = save_graph(tmp_path / "model.pb", build)
    for settings in ({}, {"keep_prob": 0.99}):
        assert "--set keep_prob=1" in refused(path, set=settings)["RandomUniform"].reason
    engine = octavo.Engine(octavo.load(path, set={"keep_prob": 1}))
    np.testing.assert_allclose(engine.run(X)["y"], np.exp(X["x"]), 1e-6)


def test_an_input_that_is_set_chooses_its_branch(tmp_path, switches):
    def build():
        x, training = placeholder(), placeholder(None, "training", tf.bool)
        tf.identity(tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * 3), "y")

    path = save_graph(tmp_path / "model.pb", build)
    np.save(tmp_path / "x.npy", X["x"])
    run = ["run", path, "--outputs", "y", "--data", tmp_path / "x.npy", "-o", tmp_path / "y.npz"]
    run_command(*run, "--set", "training=false")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], X["x"] * 3)
    assert "RandomUniform" in command_error(*run, "--set", "training=true")
    for settings, part in [({"training": 0.5}, "bool"), ({"train": 0}, "'training'")]:
        with pytest.raises(octavo.InputError, match=part):
            octavo.load(path, set=settings)
