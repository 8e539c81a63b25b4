"""A residual network with two inputs and two heads, and ways to look into what becomes of it."""

import struct

import numpy as np
import onnx
from onnx import numpy_helper

from helpers import node, normal, save_model, value


def save_residual_network(path, gain=1.0):
    """'a' and 'b' [n,4,8,8] to a Tanh 'angle' [n,3] and a Softmax 'classes' [n,5]."""
    same = {"pads": [1, 1, 1, 1]}
    nodes = [
        node("Conv", "a wa", "conv_a", **same),
        node("BatchNormalization", "conv_a gamma beta mean variance", "normed"),
        node("Relu", "normed", "stem"),
        node("Conv", "b wb", "shortcut"),
        node("Conv", "stem w1 bias", "conv1", **same),
        node("Add", "shortcut conv1", "joined"),
        node("Relu", "joined", "block"),
        node("Conv", "block w2", "conv2", **same),
        node("Sigmoid", "conv2", "gate"),
        node("Mul", "conv2 gate", "silu"),
        node("Dropout", "silu", "kept"),
        node("Pad", "kept pads", "padded"),
        node("Conv", "padded w3 bias", "conv3"),
        node("Add", "conv3 block", "sum"),
        node("Clip", "sum zero six", "clipped"),
        node("AveragePool", "clipped", "pooled", kernel_shape=[4, 4], strides=[4, 4]),
        node("Flatten", "pooled", "flat"),
        node("Gemm", "flat w4", "turn", transB=1),
        node("Tanh", "turn", "angle"),
        node("Gemm", "flat w5", "logits"),
        node("Softmax", "logits", "classes"),
    ]
    weights = {f"w{i}": normal(8, 8, 3, 3, scale=0.1, seed=i) for i in (1, 2, 3)} | {
        "wa": normal(8, 4, 3, 3, scale=0.2 * gain, seed=4),
        "wb": normal(8, 4, 1, 1, scale=0.2 * gain, seed=5),
        "w4": normal(3, 32, scale=0.2, seed=6),
        "w5": normal(32, 5, scale=0.2, seed=7),
        "gamma": np.full(8, 1.5, np.float32),
        "variance": np.full(8, 0.5, np.float32),
        "pads": np.array([0, 0, 1, 1] * 2),
        "zero": np.float32(0),
        "six": np.float32(6),
    }
    weights |= {n: normal(8, scale=0.1, seed=len(n)) for n in ("beta", "mean", "bias")}
    inputs = [value(name, ["n", 4, 8, 8]) for name in "ab"]
    outputs = [value("angle", ["n", 3]), value("classes", ["n", 5])]
    return save_model(path, nodes, inputs, outputs, weights)


def residual_samples():
    return {"a": normal(64, 4, 8, 8, seed=1), "b": normal(64, 4, 8, 8, scale=2, seed=2)}


def read_cache(path):
    """The scales of a clean cache, by name."""
    pairs = (line.rsplit(": ", 1) for line in path.read_text().splitlines()[1:])
    return {name: struct.unpack(">f", bytes.fromhex(bits.zfill(8)))[0] for name, bits in pairs}


def write_cache(path, scales):
    lines = [f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scales.items()]
    path.write_text("TRT-8601-EntropyCalibration2\n" + "".join(lines))
    return path


class Qdq:
    """An ONNX file, which must be valid."""

    def __init__(self, path):
        self.model = onnx.load(path)
        onnx.checker.check_model(self.model, full_check=True)
        graph = self.model.graph
        self.constants = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        self.producers = {name: n for n in graph.node for name in n.output}

    def nodes(self, *ops):
        return [n for n in self.model.graph.node if n.op_type in ops]

    def input_ops(self, name):
        """The op that makes each input of the node that makes `name`, or None."""
        sources = map(self.producers.get, self.producers[name].input)
        return [source and source.op_type for source in sources]

    def scales(self):
        """Of each activation that is quantized, by name."""
        quantizers = [n for n in self.nodes("QuantizeLinear") if n.input[0] not in self.constants]
        return {n.input[0]: self.constants[n.input[1]].item() for n in quantizers}
