"""What `octavo.accelerate` gives to the engine, and that TensorFlow's results stay the same."""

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
    unsupported,
)
from helpers import normal  # noqa: E402
from tensorflow_files import run_saved_model, save_function, save_session, v1  # noqa: E402


@pytest.mark.parametrize("keep", [(), "Sigmoid"])
def test_swish_between_a_cast_and_an_addition(tmp_path, keep):
    kernel = tf.Variable(normal(3, 3, 3, 8, seed=3) / 255)

    def model(image):
        x = tf.cast(tf.reshape(image, [-1, 8, 8, 3]), tf.float32)
        return {"y": tf.nn.swish(tf.nn.conv2d(x, kernel, 1, "SAME")) + 1}

    spec = tf.TensorSpec([None, 192], tf.uint8)
    source = save_function(tmp_path / "m", model, {"image": spec}, kernel)
    images = np.random.default_rng(0).integers(0, 256, (3, 192), np.uint8)
    summary, output = accelerate(
        source, {"image": images}, {"image": images[:1]}, keep_in_tf=keep, min_segment=2
    )
    assert len(summary.segments) == (2 if keep else 1)
    assert kept_ops(summary) == ([keep] if keep else [])
    assert not {"Conv2D", "VarHandleOp"} & set(op_counts(output))


@pytest.mark.parametrize("cause", ["constant", "state"])
def test_a_control_edge_between_two_segments(tmp_path, cause):
    def build():
        x = v1.placeholder(tf.float32, [None, 4])
        total = v1.get_variable("total", initializer=0.0)
        first = layer(x)
        with tf.control_dependencies([first]):
            between = tf.constant(2.0) if cause == "constant" else total.assign_add(1.0)
        middle = unsupported(first)
        with tf.control_dependencies([between]):
            second = layer(middle) + first
        with tf.control_dependencies([second]):
            doubled = total.assign(total.read_value() * 2)
        return {"x": x}, {"y": second, "total": tf.identity(doubled)}

    summary, output = accelerate(save_session(tmp_path / "m", build), {"x": X})
    assert len(summary.segments) == 2
    loaded = tf.saved_model.load(str(output))
    totals = [call(loaded, {"x": X})["total"] for _ in range(3)]
    assert totals == ([0, 0, 0] if cause == "constant" else [2, 6, 14])


TRAINING = {
    "constant": lambda: tf.constant(False),
    "default": lambda: v1.placeholder_with_default(False, []),
    "variable": lambda: v1.get_variable("training", initializer=False).read_value(),
}


@pytest.mark.parametrize("training", TRAINING)
def test_dilated_convolutions_with_dropout_are_one_segment(tmp_path, switches, training):
    def build():
        x = y = v1.placeholder(tf.float32, [None, None, 4])
        is_training = TRAINING[training]()
        for depth in range(6):
            kernel = v1.get_variable(f"w{depth}", initializer=normal(2, 4, 4, seed=depth) / 2)
            padded = tf.pad(y, [[0, 0], [2**depth, 0], [0, 0]])
            z = tf.nn.relu(tf.nn.convolution(padded, kernel, dilations=[2**depth]))
            y += v1.cond(is_training, lambda z=z: tf.nn.dropout(z, 0.5), lambda z=z: z)
        return {"x": x}, {"y": y}

    source = save_session(tmp_path / "m", build)
    assert {"SpaceToBatchND", "BatchToSpaceND", "Switch", "Merge"} <= set(op_counts(source))
    summary, _ = accelerate(source, {"x": normal(2, 50, 4)}, {"x": normal(1, 7, 4)})
    assert (len(summary.segments), kept_ops(summary)) == (1, [])


def test_dropout_that_a_caller_can_turn_on_still_works(tmp_path, switches):
    def build():
        x, training = v1.placeholder(tf.float32, [None, 4]), v1.placeholder(tf.bool, [])
        y = layer(x)
        y = v1.cond(training, lambda: tf.nn.dropout(y, 0.5, seed=0), lambda: layer(y))
        return {"x": x, "training": training}, {"y": y + 0}

    _, output = accelerate(save_session(tmp_path / "m", build), {"x": X, "training": False})
    dropped = run_saved_model(output, {"x": normal(50, 4), "training": True})["y"]
    assert 60 < (dropped == 0).sum() < 140


def random_model(seed):
    """Each effect appends its digit to a variable, in an order that control edges fix."""
    random = np.random.default_rng(seed)
    steps = [
        lambda a, b: a + b,
        lambda a, b: tf.tanh(a * b),
        lambda a, b: layer(a),
        lambda a, b: tf.reshape(tf.transpose(a), tf.shape(b)),
        lambda a, b: tf.maximum(a, tf.constant(W[0])),
        lambda a, b: tf.split(tf.concat([a, b], 1), 2, 1)[1],
        lambda a, b: unsupported(a),
    ]
    x = v1.placeholder(tf.float32, [None, 4])
    log = v1.get_variable("log", initializer=np.int64(0))
    values, waits, last, digits = [x], [x.op], [], 0
    for _ in range(30):
        a, b = (values[-1 - index] for index in random.integers(0, min(len(values), 6), 2))
        after = [waits[index] for index in random.integers(0, len(waits), random.integers(0, 3))]
        is_effect = random.random() < 0.2 and digits < 9
        with tf.control_dependencies(after + last * is_effect):
            if is_effect:
                digits += 1
                effect = log.assign(log.read_value() * 10 + digits, read_value=False)
                with tf.control_dependencies([effect]):
                    values.append(tf.sin(a))
                last = [values[-1]]
            elif random.random() < 0.1:
                waits.append(tf.constant(1.0).op if random.random() < 0.5 else tf.no_op())
            else:
                values.append(steps[random.integers(len(steps))](a, b))
        waits.append(values[-1].op)
    with tf.control_dependencies(last):
        outputs = {"log": log.read_value(), "y": values[-1], "z": values[len(values) // 2] + 1}
    return {"x": x}, outputs


def effects_before(folder):
    """For each assignment of the signature, those that the graph runs before it."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(folder))
    before = {}
    for op in graph.get_operations():
        sources = [tensor.op for tensor in op.inputs] + op.control_inputs
        before[op.name] = set().union(*(before[source.name] for source in sources))
        before[op.name] |= {each.name for each in sources if each.type == "AssignVariableOp"}
    return {name: others for name, others in before.items() if name.startswith("AssignVariableOp")}


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_keep_their_values_and_the_order_of_effects(tmp_path, seed):
    source = save_session(tmp_path / "m", lambda: random_model(seed))
    summary, output = accelerate(source, {"x": X}, min_segment=1 + seed % 3)
    assert summary.segments
    found = effects_before(output)
    assert all(others <= found[name] for name, others in effects_before(source).items())


def test_prints_and_assertions_keep_their_order(tmp_path):
    log = tmp_path / "log.txt"

    def model(x):
        tf.print("first", output_stream=f"file://{log}")
        y = layer(x)
        tf.debugging.Assert(tf.reduce_max(x) < 100, ["too large"])
        tf.print("then", tf.shape(y)[0], output_stream=f"file://{log}")
        return {"y": layer(tf.debugging.check_numerics(y, "lost"))}

    summary, output = accelerate(save_function(tmp_path / "m", model, {"x": [None, 4]}), {"x": X})
    assert {"Assert", "PrintV2", "CheckNumerics"} <= set(kept_ops(summary))
    loaded = tf.saved_model.load(str(output))
    log.unlink()
    call(loaded, {"x": X})
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        call(loaded, {"x": X + 200})
    assert log.read_text().split("\n") == ["first", "then 3", "first", ""]


def counted_loop(step):
    def model(x, n):
        body = lambda i, y: (i + 1, step(y))  # noqa: E731
        return {"y": layer(tf.while_loop(lambda i, y: i < n, body, (0, layer(x)))[1])}

    return model


def branch(step):
    return lambda x, n: {"y": layer(tf.cond(n > 1, lambda: step(layer(x)), lambda: -layer(x)))}


def mapped(step):
    return lambda x, n: {"y": layer(tf.map_fn(lambda row: step(row[None])[0], layer(x)))}


@pytest.mark.parametrize("form", ["functions", "switches"])
@pytest.mark.parametrize("structure", [counted_loop, branch, mapped])
@pytest.mark.parametrize("whole", [False, True])
def test_loops_and_branches(tmp_path, request, form, structure, whole):
    def model(x, n, weights):
        between = tf.identity if whole else unsupported
        return structure(lambda y: layer(between(layer(y, weights)), weights))(x, n)

    if form == "switches":
        request.getfixturevalue("switches")

        def build():
            inputs = {"x": v1.placeholder(tf.float32, [None, 4]), "n": v1.placeholder(tf.int32, [])}
            return inputs, model(**inputs, weights=v1.get_variable("w", initializer=W.T))

        source = save_session(tmp_path / "m", build)
    else:
        weights = tf.Variable(W.T)
        specs = {"x": [None, 4], "n": tf.TensorSpec([], tf.int32)}
        source = save_function(tmp_path / "m", lambda x, n: model(x, n, weights), specs, weights)
    summary, output = accelerate(source, *({"x": X, "n": np.int32(n)} for n in (0, 1, 5)))
    assert "MatMul" not in op_counts(output)
    assert all(port.shape != [4, 4] for segment in summary.segments for port in segment.inputs)
    if whole:
        assert (len(summary.segments), kept_ops(summary)) == (1, [])


def test_a_loop_whose_result_rests_on_a_later_input_does_not_deadlock(tmp_path, switches):
    def build():
        x = v1.placeholder(tf.float32, [3, 4])
        step = lambda i, a, b: (i + 1, unsupported(b), b)  # noqa: E731
        _, a, _ = tf.while_loop(lambda i, a, b: i < 2, step, (0, x, layer(x)))
        return {"x": x}, {"y": layer(a)}

    summary, _ = accelerate(save_session(tmp_path / "m", build), {"x": X})
    assert len(summary.segments) == 2


CASES = {
    "too small": (lambda x: unsupported(x * 2 + 1), {}, 0, ["AddV2", "BesselI0e", "Mul"]),
    "small allowed": (lambda x: unsupported(x * 2 + 1), {"min_segment": 2}, 1, ["BesselI0e"]),
    "no work": (lambda x: tf.squeeze(tf.reshape(x, [-1, 1, 2])[None], [0]), {}, 0, None),
    "side by side": (
        lambda x: unsupported(layer(x)) + layer(-x) * 2,
        {},
        1,
        ["AddV2", "BesselI0e"],
    ),
    "shared constant": (lambda x: layer(unsupported(layer(x)), tf.transpose(W)), {}, 2, None),
    "shape crosses": (
        lambda x: layer(tf.reshape(unsupported(tf.reshape(layer(x), [-1])), tf.shape(x))),
        {},
        2,
        ["BesselI0e"],
    ),
    "op on a constant": (lambda x: layer(x, unsupported(W)), {}, 1, ["BesselI0e"]),
    "kept": (lambda x: layer(layer(x) * 3) * 2, {"keep_in_tf": ["MatMul"]}, 2, ["MatMul"] * 2),
    "strings": (
        lambda x: layer(tf.strings.to_number(tf.strings.as_string(layer(x), 7))),
        {},
        2,
        ["AsString", "StringToNumber"],
    ),
    "complex inside": (lambda x: tf.abs(tf.signal.rfft(layer(x))), {}, 1, []),
    "complex outside": (lambda x: tf.math.angle(tf.signal.rfft(layer(x))), {}, 1, None),
    "unknown rank": (lambda x: tf.sin(tf.exp(tf.squeeze(layer(x))) + 1), {}, 1, None),
    "compiled": (tf.function(layer, jit_compile=True), {}, 1, []),
    "half": (lambda x: tf.cast(layer(x), tf.float16), {"tolerance": 2e-3}, 1, []),
    "half that overflows": (
        lambda x: tf.cast(layer(x) * 1e6, tf.float16),
        {"tolerance": 2e-3},
        1,
        [],
    ),
    "double": (
        lambda x: layer(tf.cast(x, tf.float64), W.astype(float)),
        {"tolerance": 1e-12},
        1,
        [],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_segments(tmp_path, name):
    function, options, count, kept = CASES[name]
    source = save_function(tmp_path / "m", lambda x: {"y": function(x)}, {"x": [None, 4]})
    summary, _ = accelerate(source, {"x": X}, {"x": X[:1]}, {"x": X[:0]}, **options)
    assert len(summary.segments) == count
    assert kept is None or kept_ops(summary) == kept
    assert all(node.reason for node in summary.tensorflow)


def test_a_shape_check_still_fails(tmp_path):
    model = lambda x: {"y": layer(tf.ensure_shape(layer(x), [3, 4]))}  # noqa: E731
    _, output = accelerate(save_function(tmp_path / "m", model, {"x": [None, 4]}), {"x": X})
    with pytest.raises(tf.errors.InvalidArgumentError, match="not compatible"):
        run_saved_model(output, {"x": X[:2]})


def test_an_input_of_unknown_rank_can_be_given_a_shape(tmp_path):
    model = lambda x: {"y": tf.sin(tf.exp(x) + 1)}  # noqa: E731
    source = save_function(tmp_path / "m", model, {"x": tf.TensorSpec(None)})
    summary, _ = accelerate(source, {"x": X}, {"x": X[0]})
    assert not summary.segments
    assert "rank" in summary.tensorflow[0].reason
    assert len(accelerate(source, {"x": X}, shape={"x": [None, 4]})[0].segments) == 1


def test_a_name_that_many_calls_ask_for_is_numbered_in_linear_time():
    from octavo._accelerate.graph import Graph, Library, Node

    graph = Graph(Library(v1.GraphDef()), [Node("layer_3", "NoOp")])
    names = [graph.add(Node("layer", "NoOp")).node for _ in range(100_000)]
    assert (names[:3], names[-1]) == (["layer", "layer_2", "layer_4"], "layer_100001")


def test_the_steps_can_be_taken_one_by_one(tmp_path):
    from octavo._accelerate.accelerator import Accelerator

    source = save_function(tmp_path / "m", lambda x: {"y": layer(layer(x))}, {"x": [None, 4]})
    expected = run_saved_model(source, {"x": X})
    accelerator = Accelerator(source)
    before = accelerator.function()
    with pytest.raises(octavo.InputError, match="sample 0"):
        accelerator.calibrate([normal(1, 5)])
    assert accelerator.summary().segments[0].precision == "fp32"
    accelerator.calibrate(normal(40, 4), effort="fast")
    assert accelerator.summary().segments[0].precision == "int8"
    after = accelerator.function()
    del accelerator
    assert_same({"y": before(x=tf.constant(X))["y"].numpy()}, expected)
    assert 1e-5 < np.abs(after(x=tf.constant(X))["y"] - expected["y"]).max() < 0.1
