"""Recurrent and detection operators, in files made by hand and compared with LiteRT."""

from itertools import product

import numpy as np
import pytest
from flatbuffers import flexbuffers

import octavo
from helpers import normal, run_onnxruntime
from litert import KERNELS, ports, run_litert, schema, to_real, to_stored
from tflite_builder import Net
from written import write

TANH, RELU = schema.ActivationFunctionType.TANH, schema.ActivationFunctionType.RELU
BATCH, STEPS, DEPTH, CELLS = 2, 5, 3, 6


class Layer(Net):
    """Stores weights as floats, or as int8 for a hybrid or an integer kernel."""

    def __init__(self, kind="float"):
        super().__init__()
        self.kind = kind

    def noise(self, *shape):
        return normal(*shape, scale=0.7, seed=len(self.graph.tensors))

    def quantized(self, real, dtype, scale=None):
        scale = scale or np.abs(real).max() / np.iinfo(dtype).max
        return self.constant(np.rint(real / scale).astype(dtype), scale=scale)

    def weights(self, *shape, dtype=np.int8):
        real = self.noise(*shape)
        return self.constant(real) if self.kind == "float" else self.quantized(real, dtype)

    def scale(self, tensor):
        quantization = self.graph.tensors[tensor].quantization
        return 1 if quantization is None else quantization.scale[0]

    def bias(self, size, scale=None):
        real = self.noise(size)
        return self.quantized(real, np.int32, scale) if self.kind == "int8" else self.constant(real)

    def state(self, size, *quantization):
        name = f"state_{len(self.graph.tensors)}"
        return self.tensor(name, [BATCH, size], *self.scaled(*quantization), isVariable=True)

    def scaled(self, *quantization):
        return quantization if self.kind == "int8" else ()

    def cell(self, features):
        """An LSTM's tensors from weights to projection, its norms, and its output's size."""
        gates = [gate > 0 or "cifg" not in features for gate in range(4)]
        has_integer_peepholes = self.kind == "int8" and "peephole" in features
        size = 4 if "projection" in features and not has_integer_peepholes else CELLS
        wide = np.int16 if self.kind == "int8" else np.int8
        inputs = [self.weights(CELLS, DEPTH) if has else -1 for has in gates]
        recurrent = (CELLS,) if "diagonal" in features else (CELLS, size)
        states = [self.weights(*recurrent) if has else -1 for has in gates]
        peepholes = [
            self.weights(CELLS, dtype=wide) if has and "peephole" in features else -1
            for has in gates[:3]
        ]
        norms = [-1] * 4
        if "norm" in features:
            make = self.weights if self.kind == "int8" else lambda n, **_: self.bias(n)
            norms = [make(CELLS, dtype=np.int16) if has else -1 for has in gates]
        scales = [
            self.scale(norm) / 1024 if norm >= 0 else self.scale(0) * self.scale(weights)
            for norm, weights in zip(norms, inputs, strict=True)
        ]
        biases = [self.bias(CELLS, x) if has else -1 for has, x in zip(gates, scales, strict=True)]
        projection = [-1, -1]
        if "projection" in features:
            projection[0] = self.weights(size, CELLS)
            projection[1] = self.bias(size, self.scale(projection[0]) / 128)
        return inputs + states + peepholes + biases + projection, norms, size


def sequence_shape(features, size):
    return [STEPS, BATCH, size] if "time_major" in features else [BATCH, STEPS, size]


def clips(features):
    return {"cellClip": 0.8, "projClip": 0.6} if "clips" in features else {}


def lstm(net, features):
    is_sequence = "one_step" not in features

    def shape(size):
        return sequence_shape(features, size) if is_sequence else [BATCH, size]

    x = net.input("x", shape(DEPTH), *net.scaled("int8", 1 / 32, -5))
    tensors, norms, size = net.cell(features)
    stored = ("int8", 1 / 48, 7) if "projection" in features else ("int8", 1 / 128, 0)
    states = [net.state(size, *stored), net.state(CELLS, "int16", 2.0**-14)]
    options = clips(features) | {"fusedActivationFunction": RELU if "relu" in features else TANH}
    names = ("LSTM", "LSTM")
    if is_sequence:
        names = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM")
        options["timeMajor"] = "time_major" in features
        options["diagonalRecurrentTensors"] = "diagonal" in features
    y = net.output("y", shape(size), *net.scaled(*stored))
    made = net.op(names[0], [x, *tensors, *states, *norms], [y], names[1], **options)
    if net.kind == "int8":
        made.intermediates = [net.tensor(f"gate_{i}", [0], "int16", 2.0**-11) for i in range(4)]
        made.intermediates.append(net.tensor("hidden", [0], "int8", 1 / 128))
    if "last_cell" in features:
        net.op("NEG", [states[1]], [net.output("cell", [BATCH, CELLS])])


def both_outputs(net, features, size):
    if "merged" in features:
        return [net.output("y", sequence_shape(features, 2 * size))]
    return [net.output(name, sequence_shape(features, size)) for name in ("y", "z")]


def directions(features):
    return {"timeMajor": "time_major" in features, "mergeOutputs": "merged" in features}


def second_input(net, features, weights):
    """With weights, both directions read it. Without, it is the backward one's input."""
    shape = sequence_shape(features, DEPTH)
    tensors = [net.input("second", shape) if {"stacked", "parallel"} & features else -1]
    return tensors + [
        net.weights(CELLS, DEPTH) if "stacked" in features else -1 for _ in range(weights)
    ]


def bidirectional_lstm(net, features):
    x = net.input("x", sequence_shape(features, DEPTH))
    (forward, _, size), (backward, _, _) = net.cell(features), net.cell(features)
    states = [net.state(each) for each in (size, CELLS, size, CELLS)]
    net.op(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *forward, *backward, *states, *second_input(net, features, 8)],
        both_outputs(net, features, size),
        "BidirectionalSequenceLSTM",
        fusedActivationFunction=TANH,
        **clips(features) | directions(features),
    )


def rnn(net, features):
    def cell():
        tensors = [net.weights(CELLS, DEPTH), net.weights(CELLS, CELLS), net.bias(CELLS)]
        return [*tensors, net.state(CELLS)]

    options = {"fusedActivationFunction": RELU if "relu" in features else TANH}
    if "one_step" in features:
        x, y = net.input("x", [BATCH, DEPTH]), net.output("y", [BATCH, CELLS])
        return net.op("RNN", [x, *cell()], [y], "RNN", **options)
    inputs = [net.input("x", sequence_shape(features, DEPTH)), *cell()]
    if "both" not in features:
        y = net.output("y", sequence_shape(features, CELLS))
        options["timeMajor"] = "time_major" in features
        return net.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, [y], "SequenceRNN", **options)
    return net.op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [*inputs, *cell(), *second_input(net, features, 2)],
        both_outputs(net, features, CELLS),
        "BidirectionalSequenceRNN",
        **options | directions(features),
    )


# They keep clear of the faults of LiteRT's that docs/tflite.md lists.
LSTM_FEATURES = ["", "time_major clips", "cifg peephole", "projection clips", "norm"]
LSTM_FEATURES += ["cifg peephole projection norm", "one_step peephole projection"]
RECURRENT = [
    *product([lstm], ["float", "hybrid", "int8"], LSTM_FEATURES),
    *product([lstm], ["float"], ["relu", "diagonal", "last_cell"]),
    *product(
        [bidirectional_lstm],
        ["float", "hybrid"],
        ["time_major merged", "time_major cifg peephole projection clips", "stacked", "parallel"],
    ),
    *product(
        [rnn],
        ["float", "hybrid"],
        ["", "one_step", "time_major relu", "both merged", "both stacked"],
    ),
    (rnn, "float", "both time_major parallel"),
]


def real_outputs(path, outputs):
    return {name: to_real(outputs[name], port) for name, port in ports(path)[1].items()}


@pytest.mark.parametrize(("build", "kind", "features"), RECURRENT)
def test_recurrent_layers(build, kind, features, tmp_path):
    net = Layer(kind)
    build(net, set(features.split()))
    path = net.save(tmp_path)
    feeds = {
        name: to_stored(normal(*port["shape"], seed=seed), port)
        for seed, (name, port) in enumerate(ports(path)[0].items())
    }
    expected = real_outputs(path, run_litert(path, feeds, "builtin"))
    model = octavo.load(path)
    model.save(tmp_path / "copy.onnx")
    engine = octavo.Engine(model, threads=1)
    results = [engine.run(feeds), engine.run(feeds), run_onnxruntime(tmp_path / "copy.onnx", feeds)]
    results.append(run_litert(write(path), feeds))
    # LiteRT's hybrid kernels round their inputs, and its integer ones their gates.
    error = {"float": 2e-5, "hybrid": 0.06, "int8": 0.045}[kind]
    for outputs, (name, wanted) in product(results, expected.items()):
        assert wanted.std() > 0.15
        np.testing.assert_allclose(real_outputs(path, outputs)[name], wanted, 0, error)


def test_a_sequence_of_open_length_is_a_loop(tmp_path):
    net = Layer()
    lstm(net, {"peephole", "projection", "norm"})
    net.graph.tensors[0].shapeSignature = [BATCH, -1, DEPTH]
    path = net.save(tmp_path)
    engine, copy = octavo.Engine(path, threads=1), write(path)
    for steps in (1, 9):
        feeds = {"x": normal(BATCH, steps, DEPTH)}
        for outputs in (engine.run(feeds), run_litert(copy, feeds)):
            np.testing.assert_allclose(outputs["y"], run_litert(path, feeds)["y"], 0, 2e-5)


def test_gates_of_different_sizes_are_an_error(tmp_path):
    net = Layer()
    lstm(net, set())
    net.graph.operators[0].inputs[2] = net.weights(CELLS + 1, DEPTH)
    with pytest.raises(octavo.InputError, match=r"SEQUENCE_LSTM.*input 3 must have.*\[7,3\]"):
        octavo.load(net.save(tmp_path))


BOXES, CLASSES = 60, 4


def detector(folder, anchors, dtype="float32", columns=CLASSES + 1, **changes):
    net = Net()

    def scaled(*quantization):
        return ("uint8", *quantization) if dtype == "uint8" else ()

    inputs = [net.input("offsets", [1, len(anchors), 4], *scaled(1 / 32, 128))]
    inputs.append(net.input("scores", [1, len(anchors), columns], *scaled(1 / 256)))
    if dtype == "uint8":
        inputs.append(net.constant(np.uint8(anchors * 128), scale=1 / 128))
    else:
        inputs.append(net.constant(np.float32(anchors)))
    options = {"max_detections": 12, "max_classes_per_detection": 1, "num_classes": CLASSES}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    outputs = [net.output(name, []) for name in ("boxes", "classes", "best", "count")]
    made = net.op("TFLite_Detection_PostProcess", inputs, outputs)
    made.customOptions = np.frombuffer(flexbuffers.Dumps(options | changes), np.uint8)
    return net.save(folder)


def everywhere(path):
    """Ways to run a file's model: our engine, and the files that we convert it to."""
    model, onnx = octavo.load(path), path.with_suffix(".onnx")
    model.save(onnx)
    copy = write(path)
    return [
        octavo.Engine(model, threads=1).run,
        lambda feeds: run_onnxruntime(onnx, feeds),
        *(lambda feeds, kernels=kernels: run_litert(copy, feeds, kernels) for kernels in KERNELS),
    ]


DETECTORS = {
    "fast": {},
    "no background": {"columns": CLASSES, "nms_score_threshold": 0.0, "max_detections": 70},
    "few": {"nms_score_threshold": 0.875, "nms_iou_threshold": 0.01},
    "none": {"nms_score_threshold": 1.0},
    "two classes": {"max_classes_per_detection": 2},
    "more classes than there are": {"max_classes_per_detection": 6},
    "regular": {"use_regular_nms": True},
    "regular and few": {"use_regular_nms": True, "detections_per_class": 2},
    "regular with room": {"use_regular_nms": True, "max_classes_per_detection": 2},
}


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("name", DETECTORS)
def test_detection_post_process(name, dtype, tmp_path):
    options, random = DETECTORS[name], np.random.default_rng(1)
    anchors = random.uniform(0.2, 0.7, (BOXES, 4))
    anchors[::9, 2] = 0
    path = detector(tmp_path, anchors, dtype, **options)
    inputs, runs = ports(path)[0], everywhere(path)
    is_fast = "use_regular_nms" not in options
    width = options.get("max_classes_per_detection", 1) if is_fast else 1
    for seed in range(4):
        # Many scores are equal, and some equal the threshold. LiteRT has no order for one box's.
        scores = random.integers(0, 8, inputs["scores"]["shape"]) / 8
        if width > 1:
            scores += np.arange(CLASSES + 1) / 64
        scores[0, ::7] = 0
        real = {"offsets": normal(1, BOXES, 4, seed=seed), "scores": scores}
        feeds = {port: to_stored(values, inputs[port]) for port, values in real.items()}
        expected = run_litert(path, feeds)
        assert (expected["count"] > 0) == (name != "none")
        places = np.arange(expected["best"].shape[1])
        is_filled = (places // width < expected["count"]) & (places % width < CLASSES)
        for run in runs:
            outputs = run(feeds)
            np.testing.assert_array_equal(outputs["count"], expected["count"], strict=True)
            for port in ("boxes", "classes", "best"):
                assert outputs[port].shape == expected[port].shape
                wanted = expected[port][0, is_filled]
                np.testing.assert_allclose(outputs[port][0, is_filled], wanted, 0, 1e-6)
                assert not outputs[port][0, ~is_filled].any()


@pytest.mark.parametrize("is_regular", [False, True])
def test_of_identical_boxes_the_first_is_detected(is_regular, tmp_path):
    path = detector(tmp_path, np.full((3, 4), 0.5), use_regular_nms=is_regular)
    offsets = np.zeros((1, 3, 4), np.float32)
    offsets[0, :, 0] = [1e-3, 0, -1e-3]  # Only to tell them apart.
    feeds = {"offsets": offsets, "scores": np.tile(np.float32([0, 0, 0.9, 0, 0]), (1, 3, 1))}
    for run in [lambda feeds: run_litert(path, feeds), *everywhere(path)]:
        outputs = run(feeds)
        assert outputs["count"] == 1
        assert outputs["boxes"][0, 0, 0] == pytest.approx(0.25005, abs=1e-6)


def test_flipped_corners_are_an_error_as_in_litert(tmp_path):
    path = detector(tmp_path, np.array([[0.5, 0.5, 0.2, 0.2], [0.5, 0.5, -0.25, 0.2]]))
    feeds = {"offsets": normal(1, 2, 4), "scores": normal(1, 2, CLASSES + 1)}
    with pytest.raises(RuntimeError, match="ValidateBoxes"):
        run_litert(path, feeds)
    with pytest.raises(octavo.InputError, match=r"corners are flipped.*-0\.25"):
        octavo.Engine(path).run(feeds)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nms_iou_threshold": 0.0}, "nms_iou_threshold must be above 0"),
        ({"max_detections": -1}, "max_detections must be from 1"),
        ({"max_detections": 1 << 20, "max_classes_per_detection": 1 << 20}, "at most"),
        ({"num_classes": 2}, r"scores \[1,B,2 or 3\]"),
    ],
)
def test_a_detector_with_bad_options(changes, message, tmp_path):
    with pytest.raises(octavo.InputError, match=f"Detection_PostProcess.*{message}"):
        octavo.load(detector(tmp_path, np.ones((2, 4)), **changes))


def suppressor(folder, count, sigma):
    net = Net()
    inputs = [net.input("boxes", [count, 4]), net.input("scores", [count])]
    inputs += [net.constant(np.int32(8)), net.input("iou", []), net.constant(np.float32(0.2))]
    outputs = [net.output("kept", [8], "int32")]
    if sigma is not None:
        inputs.append(net.constant(np.float32(sigma)))
        outputs.append(net.output("best", [8]))
    outputs.append(net.output("count", [], "int32"))
    net.op(f"NON_MAX_SUPPRESSION_V{4 if sigma is None else 5}", inputs, outputs)
    return net.save(folder)


@pytest.mark.parametrize("sigma", [None, 0, 0.5])
def test_non_max_suppression(sigma, tmp_path):
    """Whole corners make IoUs that equal the threshold. LiteRT has no order for equal scores."""
    path, random = suppressor(tmp_path, 20, sigma), np.random.default_rng(0)
    runs = everywhere(path)
    for iou in (0, 0.25, 1 / 3, 0.5, 1):
        corners = random.integers(0, 2, (20, 2))
        boxes = np.float32(np.hstack([corners, corners + random.integers(1, 3, (20, 2))]))
        boxes[::3] = boxes[::3, [2, 1, 0, 3]]
        feeds = {"boxes": boxes, "scores": random.random(20, np.float32)}
        feeds["iou"] = np.array(iou, np.float32)
        for run, (name, wanted) in product(runs, run_litert(path, feeds).items()):
            np.testing.assert_allclose(run(feeds)[name], wanted, 1e-5, strict=True)


@pytest.mark.parametrize("sigma", [None, 0.5])
def test_of_identical_boxes_the_first_is_kept(sigma, tmp_path):
    path = suppressor(tmp_path, 3, sigma)
    feeds = {"boxes": np.float32([[0, 0, 1, 1]] * 3), "scores": np.float32([0.5] * 3)}
    feeds["iou"] = np.array(0.5, np.float32)
    for run in [lambda feeds: run_litert(path, feeds), *everywhere(path)]:
        outputs = run(feeds)
        assert (outputs["count"], outputs["kept"][0]) == (1, 0)
