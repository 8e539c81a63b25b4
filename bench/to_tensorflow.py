"""Rebuilds a plain ONNX CNN as a SavedModel, with the same weights, for LiteRT's own converter.

The result is channels-last throughout, as if it had been trained in Keras: a general converter
would leave transposes for LiteRT to run.
"""

from pathlib import Path
from typing import Any

import onnx
import tensorflow as tf
from onnx import helper, numpy_helper


def padded(x: tf.Tensor, attributes: dict[str, Any]) -> tuple[tf.Tensor, str]:
    """The input and padding mode that give a window the source's padding."""
    top, left, bottom, right = attributes["pads"]
    centred = [(size - 1) // 2 for size in attributes["kernel_shape"]] * 2
    if not any(attributes["pads"]):
        return x, "VALID"
    if attributes["strides"] == [1, 1] and attributes["pads"] == centred:
        return x, "SAME"
    return tf.pad(x, [[0, 0], [top, bottom], [left, right], [0, 0]]), "VALID"


def translate(node: onnx.NodeProto, inputs: list[tf.Tensor]) -> tf.Tensor:
    """The node's result. Constants are NumPy arrays, which TensorFlow takes for tensors."""
    attributes = {field.name: helper.get_attribute_value(field) for field in node.attribute}
    match node.op_type, inputs:
        case "Constant", []:
            return numpy_helper.to_array(attributes["value"])
        case "Conv", [x, weights, bias]:
            x, padding = padded(x, attributes)
            strides = [1, *attributes["strides"], 1]
            if attributes["group"] == 1:
                return tf.nn.conv2d(x, weights.transpose(2, 3, 1, 0), strides, padding) + bias
            return tf.nn.depthwise_conv2d(x, weights.transpose(2, 3, 0, 1), strides, padding) + bias
        case "MaxPool", [x] if x.op.type == "Relu":  # so that padding with zeros changes nothing
            x, padding = padded(x, attributes)
            return tf.nn.max_pool2d(x, attributes["kernel_shape"], attributes["strides"], padding)
        case "Relu", [x]:
            return tf.nn.relu(x)
        case "Clip", [x, low, high] if (low, high) == (0, 6):
            return tf.nn.relu6(x)
        case "Add", [a, b]:
            return a + b
        case "GlobalAveragePool", [x]:
            return tf.reduce_mean(x, [1, 2])
        case "Flatten", [x] if x.shape.rank == 2:
            return x
        case "Gemm", [x, weights, bias] if attributes["transB"]:
            return tf.matmul(x, weights.T) + bias
    raise NotImplementedError(f"{node.name}: this form of {node.op_type} has no translation")


def export(model: Path, saved_model: Path) -> None:
    graph = onnx.load(model).graph
    source = graph.input[0]
    _, channels, height, width = (dim.dim_value for dim in source.type.tensor_type.shape.dim)

    def network(image: tf.Tensor) -> tf.Tensor:
        values = {weights.name: numpy_helper.to_array(weights) for weights in graph.initializer}
        values[source.name] = image
        for node in graph.node:
            values[node.output[0]] = translate(node, [values[name] for name in node.input])
        return values[graph.output[0].name]

    image = tf.TensorSpec([1, height, width, channels], name=source.name)
    traced = tf.function(network, autograph=False).get_concrete_function(image)
    tf.saved_model.save(tf.Module(), str(saved_model), signatures=traced)
