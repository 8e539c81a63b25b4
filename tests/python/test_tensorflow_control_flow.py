"""Loops, branches and lists in both of TensorFlow's forms, compared with TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import convert_to_constants
from tensorflow.python.ops import control_flow_ops

import octavo
import per_class_nms
from helpers import normal
from per_class_nms import control_flow
from tensorflow_files import run_graph, run_saved_model, save_function, save_graph, v1
from tensorflow_flow_cases import CASES, ONLY_TF2, W, repeat

CALLS = [{"x": normal(3 + n % 2, 4, seed=n), "n": np.array(n, np.int32)} for n in range(4)]
SPECS = {"x": tf.TensorSpec([None, 4]), "n": tf.TensorSpec([], tf.int32)}


def save_case(path, function, version, edit=None):
    """Gives the names of its outputs."""
    names = []

    def build():
        inputs = [v1.placeholder(spec.dtype, spec.shape, name) for name, spec in SPECS.items()]
        names.extend(tf.identity(y, f"y{i}").op.name for i, y in enumerate(function(*inputs)))

    with control_flow(version):
        save_graph(path, build, edit)
    return names


def assert_calls_match(model, expected, calls=CALLS):
    engine = octavo.Engine(model, threads=1)
    names = [port.name for port in model.inputs]
    for feeds, wanted in zip(calls, expected, strict=True):
        found = engine.run({name: feeds[name] for name in names})
        for name, array in wanted.items():
            np.testing.assert_allclose(found[name], array, 1e-4, 1e-5, err_msg=name, strict=True)


def assert_graph_matches(path, outputs):
    model = octavo.load(path, outputs=outputs)
    assert_calls_match(model, run_graph(path, CALLS, outputs))
    return model


@pytest.mark.parametrize(
    ("name", "version"), [(n, v) for n in CASES for v in (2, 1) if v == 2 or n not in ONLY_TF2]
)
def test_case(tmp_path, name, version):
    path = tmp_path / "model.pb"
    assert_graph_matches(path, save_case(path, CASES[name], version))


@pytest.mark.parametrize(
    "name", ["nested_mapping", "branches_in_a_loop", "loops_in_branches", "a_choice_by_index"]
)
def test_a_function_that_tensorflow_lowered_to_frames(tmp_path, name):
    traced = tf.function(CASES[name], autograph=False).get_concrete_function(**SPECS)
    frozen = convert_to_constants.convert_variables_to_constants_v2(traced, lower_control_flow=True)
    definition = frozen.graph.as_graph_def()
    assert "Merge" in {node.op for node in definition.node}
    (tmp_path / "model.pb").write_bytes(definition.SerializeToString())
    assert_graph_matches(tmp_path / "model.pb", [output.op.name for output in frozen.outputs])


def test_variables_stay_constants_in_bodies(tmp_path):
    weights, table = tf.Variable(W), tf.Variable(normal(4, 4, seed=1))

    @tf.function(autograph=False)
    def layer(y, i):
        return tf.cond(i > 0, lambda: y @ weights, lambda: y) + tf.gather(table, i)

    def model(x, n):
        return {"y": repeat(n, lambda i, y: repeat(2, lambda j, z: [layer(z, i)], y), x)[0]}

    save_function(tmp_path, model, SPECS, weights, table)
    expected = [run_saved_model(tmp_path, feeds) for feeds in CALLS]
    assert_calls_match(octavo.load(tmp_path), expected)


@pytest.mark.parametrize("version", [1, 2])
def test_a_map_is_one_loop_that_carries_nothing(tmp_path, version):
    path = tmp_path / "model.pb"
    outputs = save_case(path, lambda x, n: [tf.map_fn(tf.tanh, x)], version)
    text = assert_graph_matches(path, outputs).text()
    assert text.count("Loop") == 1
    assert not any(word in text for word in ("carried", "Pad", "Scatter")), text


@pytest.mark.parametrize(
    "name", ["mapping", "a_list_read_and_written", "a_list_written_in_a_branch"]
)
def test_the_older_tensor_arrays(tmp_path, name):
    """Their flow starts as a constant."""

    def edit(graph):
        graph.versions.producer = 20
        arrays = {f"{node.name}:1" for node in graph.node if node.op == "TensorArrayV3"}
        for node in graph.node:
            node.input[:] = ["flow" if source in arrays else source for source in node.input]
            if node.op.startswith("TensorArray"):
                node.op = node.op.replace("V3", "V2")
                node.attr.pop("identical_element_shapes", None)
            if "T" in node.attr and node.attr["T"].type == tf.resource.as_datatype_enum:
                node.attr["T"].type = tf.string.as_datatype_enum
        flow = graph.node.add(name="flow", op="Const")
        flow.attr["dtype"].type = tf.float32.as_datatype_enum
        flow.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(0.0))

    path = tmp_path / "model.pb"
    assert_graph_matches(path, save_case(path, CASES[name], 1, edit))


def test_conditionals_that_share_a_switch(tmp_path):
    def chain(x, n):
        condition = n > 1
        low, high = control_flow_ops.switch(x, condition)
        for _ in range(3):
            x, index = control_flow_ops.merge([high * 2, low + 1])
            other_low, other_high = control_flow_ops.switch(x, condition)
            low, high = low * other_low, high - other_high
        return x, index

    path = tmp_path / "model.pb"
    assert_graph_matches(path, save_case(path, chain, 1))


def test_branches_that_are_not_nested_are_refused(tmp_path):
    def crossed(x, n):
        a, b = control_flow_ops.switch(x, n > 1), control_flow_ops.switch(x, n > 2)
        return control_flow_ops.merge([a[1] + b[1], a[0]])[:1]

    save_case(tmp_path / "model.pb", crossed, 1)
    (node,) = octavo.load(tmp_path / "model.pb").unsupported
    assert (node.op, "not nested" in node.reason) == ("Merge", True)


@pytest.mark.parametrize("version", [1, 2])
def test_only_the_results_that_need_an_unsupported_op_are_refused(tmp_path, version):
    def body(i, a, b):
        return tf.cond(i > 0, lambda: [a * 2, tf.math.digamma(b)], lambda: [a + 1, b])

    path = tmp_path / "model.pb"
    save_case(path, lambda x, n: repeat(n, body, x, x), version)
    assert_graph_matches(path, ["y0"])
    assert [node.op for node in octavo.load(path, outputs="y1").unsupported] == ["Digamma"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_loop_whose_test_is_unsupported_lists_its_body_too(tmp_path, version):
    def model(x, n):
        return tf.while_loop(
            lambda y: tf.math.lgamma(y)[0, 0] < 3, lambda y: [tf.math.digamma(y)], [x]
        )

    outputs = save_case(tmp_path / "model.pb", model, version)
    nodes = octavo.load(tmp_path / "model.pb", outputs=outputs).unsupported
    assert sorted(node.op for node in nodes) == ["Digamma", "Lgamma"]


def test_loops_nested_without_bound_are_refused(tmp_path):
    def nested(depth, x, n):
        if depth == 0:
            return [tf.concat([x, x], 0)]
        return repeat(n, lambda i, y: nested(depth - 1, y, n), tf.zeros([1, 4]), shapes=[[None, 4]])

    outputs = save_case(tmp_path / "model.pb", lambda x, n: nested(20, x, n), 1)
    with pytest.raises(octavo.InputError, match="nested too deeply"):
        octavo.load(tmp_path / "model.pb", outputs=outputs)


@pytest.mark.parametrize("version", [1, 2])
def test_suppression_mapped_over_eighty_classes(tmp_path, version):
    with control_flow(version):
        path = save_graph(tmp_path / "model.pb", per_class_nms.build)
    calls = [per_class_nms.feeds(count, seed=count) for count in (60, 1, 25, 0)]
    expected = run_graph(path, calls, per_class_nms.OUTPUTS)
    assert 0 < expected[0]["mask"].any(axis=1).sum() < per_class_nms.CLASSES
    model = octavo.load(path)
    for threads in (1, 2):
        engine = octavo.Engine(model, threads=threads)
        for feeds, wanted in [*zip(calls, expected, strict=True)] * 5:
            outputs = engine.run(feeds)
            for name, array in wanted.items():
                np.testing.assert_array_equal(outputs[name], array, strict=True)


@pytest.mark.parametrize("version", [1, 2])
def test_dilated_convolutions_with_dropout_behind_a_switch(tmp_path, version):
    def model(x, n):
        y = x[None]
        for rate in (1, 2, 4, 8):
            z = tf.nn.relu(tf.nn.convolution(y, normal(3, 4, 4, seed=rate), 1, "SAME", None, rate))
            y += tf.cond(n > 9, lambda z=z: tf.nn.dropout(z, 0.5), lambda z=z: z)
        return [y]

    path = tmp_path / "model.pb"
    outputs = save_case(path, model, version)
    assert {node.op for node in octavo.load(path).unsupported} == {"RandomUniform"}
    model = octavo.load(path, set={"n": 0})
    assert [layer.op for layer in model.layers].count("Conv") == 4
    assert_calls_match(model, run_graph(path, CALLS, outputs))
