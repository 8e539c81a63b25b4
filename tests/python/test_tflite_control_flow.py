"""Loops, branches and suppression: written from ONNX, and read from TensorFlow's converter."""

from itertools import product

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from onnx import helper

import octavo
from helpers import node, normal, run_onnxruntime, save_model, value
from litert import KERNELS, interpreter, operator_names, run_litert, unpack
from tflite_builder import Net
from written import assert_agrees, run_as_written, write

CONSTANTS = {
    "w": normal(3, 3, scale=0.6, seed=1),
    "yes": np.array(True),
    "none": np.zeros((0, 3), np.float32),
    "zero": np.float32(0),
    "two": np.float32(2),
    "nine": np.float32(9),
    "i0": np.int64(0),
    "i2": np.int64(2),
    "front": np.int64([0]),
}


def graph(inputs, nodes, outputs):
    """A body, whose ports are names between spaces."""
    ports = [[onnx.ValueInfoProto(name=name) for name in x.split()] for x in (inputs, outputs)]
    for port, dtype in zip(ports[0], (np.int64, bool), strict=False):
        port.CopyFrom(value(port.name, [], dtype))
    return helper.make_graph(nodes, "body", *ports)


def over_steps(nodes, carried="", results="row", outputs="y", initial="", level=""):
    """A Loop over the first axis of x, in which `step` is that part of it."""
    i, go = f"i{level}_", f"go{level}"
    begin = [node("Gather", f"x {i}", f"step{level}"), node("Identity", go, f"on{level}")]
    body = graph(f"{i} {go} {carried}", begin + nodes, f"on{level} {results}")
    return node("Loop", f"steps yes {initial}", outputs, body=body)


def choice(condition, outputs, then, otherwise):
    """Each branch's results are the outputs of its last nodes."""
    count = len(outputs.split())
    branches = [
        graph("", nodes, " ".join(each.output[0] for each in nodes[-count:]))
        for nodes in (then, otherwise)
    ]
    return node("If", condition, outputs, then_branch=branches[0], else_branch=branches[1])


def is_positive(name):
    return [node("ReduceSum", name, "sum", keepdims=0), node("Less", "zero sum", "positive")]


RNN_STEP = [
    node("MatMul", "h w", "product"),
    node("Add", "product step", "total"),
    node("Tanh", "total", "next"),
    node("Identity", "next", "row"),
]
FIRST = node("Gather", "x i0", "first")
# From x [steps, batch, 3].
WRITTEN = {
    "map": [over_steps([node("MatMul", "step w", "row")])],
    "rnn": [FIRST, over_steps(RNN_STEP, "h", "next row", "z y", "first")],
    "swap": [
        FIRST,
        node("Neg", "first", "second"),
        over_steps(
            [node("Identity", "b", "c"), node("Add", "a step", "d")],
            "a b",
            "c d",
            "y z",
            "first second",
        ),
    ],
    "arithmetic on the iteration": [
        over_steps(
            [
                node("Add", "i_ i2", "later"),
                node("Div", "later i2", "row"),
                node("Less", "step zero", "flags"),
                node("Cast", "flags", "bytes", to=onnx.TensorProto.UINT8),
            ],
            results="row bytes",
            outputs="y z",
        )
    ],
    "growing from nothing": [
        over_steps(
            [node("ReduceMax", "step", "top", axes=[0]), node("Concat", "all top", "more", axis=0)],
            "all",
            "more",
            initial="none",
        )
    ],
    "until": [
        node("Abs", "x", "start"),
        node(
            "Loop",
            "i_limit yes start",
            "y z",
            body=graph(
                "i go v",
                [
                    node("Mul", "v two", "next"),
                    node("ReduceMax", "next", "top", keepdims=0),
                    node("Less", "top nine", "on"),
                    node("Neg", "v", "row"),
                ],
                "on next row",
            ),
        ),
    ],
    "nested": [
        over_steps(
            [over_steps([node("Mul", "step step2", "part")], "", "part", "row", level="2")],
        )
    ],
    "branch": [
        FIRST,
        *is_positive("first"),
        choice(
            "positive",
            "y z",
            [node("MatMul", "x w", "a"), node("Identity", "first", "b")],
            [node("Concat", "x x", "c", axis=0), node("Identity", "w", "d")],
        ),
    ],
    "branch in a loop": [
        over_steps(
            [
                *is_positive("step"),
                choice("positive", "row", [node("Exp", "step", "a")], [node("Neg", "step", "b")]),
            ]
        )
    ],
}


def save_written(path, name, shape):
    nodes = [node("Shape", "x", "sizes"), node("Gather", "sizes i0", "steps"), *WRITTEN[name]]
    made = [x for each in nodes for x in each.output]
    outputs = [onnx.ValueInfoProto(name=x) for x in "yz" if x in made]
    weights = CONSTANTS | {"i_limit": np.int64(2**63 - 1)}
    return save_model(path, nodes, [value("x", shape)], outputs, weights)


def carried_counts(model, folder):
    """How many values each of a model's outermost loops carries."""
    model.save(folder / "counted.onnx")
    nodes = onnx.load(folder / "counted.onnx").graph.node
    return [len(each.input) - 2 for each in nodes if each.op_type == "Loop"]


@pytest.mark.parametrize("shape", [(4, 2, 3), (None, None, 3)])
@pytest.mark.parametrize("name", WRITTEN)
def test_written_and_read_back(name, shape, tmp_path):
    source = save_written(tmp_path / "m.onnx", name, shape)
    path = write(source)
    assert {"WHILE", "IF"} & set(operator_names(path))
    interpreter(path).allocate_tensors()
    again = octavo.Engine(path, threads=1)
    for sizes, sign in product([shape] if shape[0] else [(1, 1, 3), (5, 2, 3)], (1, -1)):
        feeds = {"x": sign * normal(*sizes)}
        assert_agrees(path, source, feeds)
        for port, wanted in run_as_written(source, feeds).items():
            np.testing.assert_allclose(again.run(feeds)[port], wanted, 1e-5, 2e-5, strict=True)


@pytest.mark.parametrize("shape", [(4, 2, 3), (None, None, 3)])
@pytest.mark.parametrize(("name", "carried"), [("map", 0), ("rnn", 1)])
def test_rows_are_written_in_place_and_read_as_rows(name, carried, shape, tmp_path):
    path = write(save_written(tmp_path / "m.onnx", name, shape))
    assert "DYNAMIC_UPDATE_SLICE" in operator_names(path, 2)
    assert carried_counts(octavo.load(path), tmp_path) == [carried]


def test_one_interpreter_takes_changing_lengths_and_none(tmp_path):
    source = save_written(tmp_path / "m.onnx", "map", (None, 2, 3))
    path = write(source)
    runners = [interpreter(path, kernels).get_signature_runner() for kernels in KERNELS]
    again = octavo.Engine(path, threads=1)

    def result(run, x):
        """LiteRT's Python interface cannot fetch a loop's result that has no elements."""
        if len(x):
            return run(x=x)["y"]
        with pytest.raises(ValueError, match="Invalid tensor size"):
            run(x=x)
        return np.empty(run.get_output_details()["y"]["shape"], np.float32)

    for steps in (3, 0, 1, 7):
        x = normal(steps, 2, 3)
        for y in [result(run, x) for run in runners] + [again.run(x)["y"]]:
            np.testing.assert_allclose(y, x @ CONSTANTS["w"], 0, 1e-5, strict=True)


def test_what_a_body_lacks_is_listed_with_the_rest(tmp_path):
    body = [node("Cast", "step", "wide", to=onnx.TensorProto.DOUBLE), node("Exp", "wide", "row")]
    nodes = [over_steps(body), node("Sqrt", "y", "z")]
    ports = [value("x", [4, 3])], [value("z", None, np.float64)]
    source = save_model(tmp_path / "m.onnx", nodes, *ports, CONSTANTS | {"steps": np.int64(4)})
    with pytest.raises(octavo.UnsupportedError, match=r"(?s)row'.*float64.*'z'.*float64"):
        write(source)


def suppression(path, shape, limit, is_open=False, **attributes):
    images, _, count = [None] * 3 if is_open else shape
    inputs = [value("boxes", [images, count, 4]), value("scores", [images, shape[1], count])]
    nodes = [node("NonMaxSuppression", "boxes scores limit iou least", "y", **attributes)]
    weights = {"limit": np.int64([limit]), "least": np.float32([0.25])}
    outputs = [value("y", None, np.int64)]
    return save_model(path, nodes, [*inputs, value("iou", [1])], outputs, weights)


@pytest.mark.parametrize(
    ("shape", "limit", "options"),
    [
        ((1, 1, 40), 9, {}),
        ((1, 1, 40), 2**63 - 1, {"is_open": True}),
        ((1, 1, 9), 0, {}),
        ((2, 3, 25), 6, {}),
        ((2, 3, 25), 100, {"is_open": True, "center_point_box": 1}),
    ],
)
def test_suppression_keeps_the_same_boxes(shape, limit, options, tmp_path):
    """With equal scores, IoUs that equal the threshold, and boxes that are flipped or flat."""
    source = suppression(tmp_path / "m.onnx", shape, limit, **options)
    path, random = write(source), np.random.default_rng(0)
    again = octavo.Engine(path, threads=1)
    for iou, most in product((0, 0.25, 1 / 3, 0.5, 1), (2, 5)):
        scores = np.float32(random.integers(0, most, shape) / 4)
        scores[-1, 0, : shape[2] // (1 + limit % 2)] = 0
        feeds = {"boxes": np.float32(random.integers(0, 4, (shape[0], shape[2], 4)))}
        feeds |= {"scores": scores, "iou": np.float32([iou])}
        assert_agrees(path, source, feeds, 0)
        np.testing.assert_array_equal(again.run(feeds)["y"], run_as_written(source, feeds)["y"])


def test_of_identical_boxes_the_first_is_kept(tmp_path):
    path = write(suppression(tmp_path / "m.onnx", (1, 1, 3), 3))
    assert "NON_MAX_SUPPRESSION_V4" in operator_names(path)
    feeds = {"boxes": np.float32([[[0, 0, 1, 1]] * 3]), "scores": np.float32([[[0.5] * 3]])}
    for kernels in KERNELS:
        outputs = run_litert(path, feeds | {"iou": np.float32([0.5])}, kernels)
        assert outputs["y"].tolist() == [[0, 0, 0]]


def doubled_until(x):
    def double(count, v):
        return count + 1, v * 2

    return tf.while_loop(lambda count, v: tf.reduce_max(v) < 9, double, [0, tf.abs(x)])[1]


def appended(x):
    def append(i, rows):
        return i + 1, tf.concat([rows, x[i, :1] * 2], 0)

    shapes = [tf.TensorShape([]), tf.TensorShape([None, 3])]
    return tf.while_loop(lambda i, rows: i < tf.shape(x)[0], append, [0, x[0]], shapes)[1]


def every_other(x):
    def fill(i, rows):
        return i + 2, rows.write(i, x[i] + 1)

    rows = tf.TensorArray(tf.float32, tf.shape(x)[0], element_shape=x.shape[1:])
    return tf.while_loop(lambda i, rows: i < tf.shape(x)[0], fill, [0, rows])[1].stack()


def converted_cases():
    """Each with what its loops should carry."""
    tf_keras.utils.set_random_seed(0)
    gru = tf_keras.layers.GRU(4, return_sequences=True, time_major=True, go_backwards=True)
    lstm = tf_keras.layers.RNN(tf_keras.layers.LSTMCell(4), return_sequences=True, time_major=True)
    return {
        "map": (lambda x: tf.map_fn(lambda row: tf.tanh(row) * 2, x), [0]),
        "nested": (lambda x: tf.map_fn(lambda row: tf.map_fn(tf.sin, row), x), [0]),
        "scan": (lambda x: tf.scan(lambda total, row: total * 0.5 + row, x), [1]),
        "until": (doubled_until, [1]),
        "appended": (appended, [0]),
        "every_other": (every_other, [2]),
        "gru": (gru, [1]),
        "lstm": (lstm, [2]),
        "reversed": (lambda x: tf.scan(tf.multiply, x, reverse=True), None),
        "branch": (lambda x: tf.cond(x[0, 0, 0] > 0, lambda: tf.cumsum(x), lambda: x[1:]), []),
        "branches": (
            lambda x: tf.map_fn(
                lambda row: tf.cond(row[0, 0] > 0, lambda: tf.exp(row), lambda: -row), x
            ),
            [0],
        ),
    }


@pytest.mark.parametrize(("steps", "updates"), [(5, False), (None, False), (5, True)])
def test_tensorflows_converter(steps, updates, tmp_path):
    cases, module = converted_cases(), tf.Module()
    module.layers = [case for case, _ in cases.values() if isinstance(case, tf.Module)]
    function = tf.function(lambda x: {name: case(x) for name, (case, _) in cases.items()})
    traced = function.get_concrete_function(tf.TensorSpec([steps, 2, 3]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], module)
    converter._experimental_enable_dynamic_update_slice = updates
    path = tmp_path / "m.tflite"
    path.write_bytes(converter.convert())
    subgraphs = range(len(unpack(path).subgraphs))
    assert any("DYNAMIC_UPDATE_SLICE" in operator_names(path, i) for i in subgraphs) == updates

    model = octavo.load(path)
    model.save(tmp_path / "m.onnx")
    engine, copy = octavo.Engine(model, threads=1), write(path)
    for length, sign in [(5, 1), (5, -1)] if steps else [(2, 1), (7, -1)]:
        feeds = {"x": sign * normal(length, 2, 3)}
        results = engine.run(feeds), run_onnxruntime(tmp_path / "m.onnx", feeds)
        expected = run_litert(path, feeds, "builtin")
        for outputs, name in product([*results, run_litert(copy, feeds)], cases):
            np.testing.assert_allclose(outputs[name], expected[name], 1e-5, 1e-5, err_msg=name)
    for name, (_, carried) in cases.items():
        if carried is not None:
            assert carried_counts(octavo.load(path, outputs=[name]), tmp_path) == carried, name


def counting(rows, fill_body, body=2, first=0):
    """A WHILE that counts to the input n, and carries a list of so many rows."""
    net = Net()

    def ports(make):
        return [make("i", [], "int32"), make("n", [], "int32"), make("list", [rows])]

    inputs = [net.constant(np.int32(first)), net.input("n", [], "int32"), net.input("x", [rows])]
    outputs = [net.tensor("count", [], "int32"), net.tensor("m", [], "int32")]
    outputs.append(net.output("y", [rows]))
    net.op("WHILE", inputs, outputs, "While", condSubgraphIndex=1, bodySubgraphIndex=body)
    net.next_subgraph()
    net.op("LESS", ports(net.input)[:2], [net.output("go", [], "bool")])
    net.next_subgraph()
    i, n, before = ports(net.input)
    net.op("ADD", [i, net.constant(np.int32(1))], [net.output("j", [], "int32")], "Add")
    net.graph.outputs.append(n)
    fill_body(net, i, before, net.output("after", [rows]))
    return net


@pytest.mark.parametrize("first", [0, 1, 3, 6])
def test_updates_past_the_end_of_a_list_land_on_its_last_row(tmp_path, first):
    def update(net, i, before, after):
        net.op("RESHAPE", [i, net.constant([1])], [start := net.tensor("start", [1], "int32")])
        net.op("CAST", [start], [row := net.tensor("row", [1])])
        net.op("DYNAMIC_UPDATE_SLICE", [before, row, start], [after])

    path = counting(4, update, first=first).save(tmp_path)
    assert carried_counts(octavo.load(path), tmp_path) == [0]
    engine = octavo.Engine(path, threads=1)
    for count in (0, 2, 4, 7, 9):
        feeds = {"n": np.array(count, np.int32), "x": normal(4)}
        np.testing.assert_array_equal(engine.run(feeds)["y"], run_litert(path, feeds)["y"])


def test_an_operator_in_a_body_is_refused_by_name(tmp_path):
    net = counting(4, lambda net, i, before, after: net.op("Mystery", [before], [after]))
    assert "Mystery" in [each.op for each in octavo.load(net.save(tmp_path)).unsupported]


def test_a_loop_that_calls_itself_is_an_error(tmp_path):
    def again(net, i, before, after):
        outputs = [net.tensor("a", [], "int32"), net.tensor("b", [], "int32"), after]
        net.op("WHILE", [i, i, before], outputs, "While", condSubgraphIndex=1, bodySubgraphIndex=2)

    with pytest.raises(octavo.InputError, match="subgraphs may nest 32 deep"):
        octavo.load(counting(4, again).save(tmp_path))
    with pytest.raises(octavo.InputError, match=r"WHILE.*3 inputs and 3 outputs, but subgraph 1"):
        octavo.load(counting(4, again, body=1).save(tmp_path))
