"""Accelerates SavedModels, and compares them with their sources in TensorFlow."""

import collections

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import octavo
import octavo.tensorflow
from helpers import normal
from tensorflow_files import run_saved_model

X = normal(3, 4, seed=1)
W = normal(4, 4, seed=2) / 2


def layer(x, weights=W):
    return tf.tanh(tf.matmul(x, weights) + 0.5)


def unsupported(x):
    """An op that the engine lacks, which keeps the shape and gives tame numbers."""
    return tf.math.bessel_i0e(x)


def stored(folder):
    return saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())


def op_counts(folder):
    graph = stored(folder).meta_graphs[0].graph_def
    lists = [graph.node, *(function.node_def for function in graph.library.function)]
    return collections.Counter(node.op for nodes in lists for node in nodes)


def ports(folder):
    return {
        key: [
            {name: (info.dtype, info.tensor_shape) for name, info in infos.items()}
            for infos in (signature.inputs, signature.outputs)
        ]
        for key, signature in stored(folder).meta_graphs[0].signature_def.items()
        if not key.startswith("__")
    }


def call(loaded, feeds, key="serving_default"):
    results = loaded.signatures[key](**{name: tf.constant(x) for name, x in feeds.items()})
    return {name: result.numpy() for name, result in results.items()}


def assert_same(found, expected, tolerance=1e-4):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        if np.asarray(array).dtype.kind == "f":
            np.testing.assert_allclose(found[name], array, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(
                found[name], array, strict=np.asarray(array).dtype.kind in "biu"
            )


def accelerate(source, *calls, tolerance=1e-4, **options):
    """Checks each call through both of TensorFlow's loaders. Returns the summary and the folder."""
    output = source.with_name(source.name + "-accelerated")
    summary = octavo.accelerate(source, output, **options)
    assert op_counts(output)["OctavoEngine"] == len(summary.segments)
    assert "shape" in options or ports(output) == ports(source)
    loaded = tf.saved_model.load(str(output), ["serve"])
    assert set(loaded.signatures) == set(ports(source))
    for feeds in calls:
        expected = run_saved_model(source, feeds)
        assert_same(call(loaded, feeds), expected, tolerance)
    if calls:
        assert_same(run_saved_model(output, feeds), expected, tolerance)
    return summary, output


def kept_ops(summary):
    return sorted(node.op for node in summary.tensorflow)
