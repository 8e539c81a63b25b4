"""TensorFlow's traced functions: the graph and the values that it captures go to C++ in memory."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo import _core
from octavo._errors import InputError, UnsupportedError
from octavo._frameworks import nests
from octavo._frameworks.calls import failing_as


def is_concrete(source: object) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(source, tf.types.experimental.ConcreteFunction)


def spec_of(example: Any) -> Any:
    """The TensorSpec of an array. float64, which is NumPy's default, becomes TensorFlow's."""
    import tensorflow as tf

    if isinstance(example, tf.TensorSpec):
        return example
    if not hasattr(example, "shape"):
        raise InputError(
            f"expected arrays or TensorSpecs in example_inputs, found {type(example).__name__}"
        )
    dtype = tf.as_dtype(example.dtype)
    is_default = isinstance(example, np.ndarray) and dtype == tf.float64
    return tf.TensorSpec(example.shape, tf.float32 if is_default else dtype)


def trace_with_open_batch(trace: Callable[[Any], Any], examples: Any) -> Any:
    """`trace(specs)`, with the first axis of each array open, unless the code needs its size."""
    import tensorflow as tf

    def opened(example: Any) -> Any:
        spec = spec_of(example)
        if spec is example or not spec.shape.rank:
            return spec
        return tf.TensorSpec([None, *spec.shape[1:]], spec.dtype)

    try:
        return trace(nests.map_leaves(opened, examples))
    except (TypeError, ValueError):
        return trace(nests.map_leaves(spec_of, examples))


def _captures(function: Any) -> dict[str, NDArray[Any]]:
    """By placeholder. What is neither a number nor a variable is left for the reader to refuse.

    The arrays share TensorFlow's memory. It copies a variable before it writes to one that has
    other readers, so training changes none of them.
    """
    import tensorflow as tf

    variables = {id(variable.handle): variable for variable in function.variables}
    first = len(function.inputs) - len(function.captured_inputs)
    values = {}
    for placeholder, value in zip(function.inputs[first:], function.captured_inputs, strict=True):
        if id(value) in variables:
            value = variables[id(value)].read_value()
        if value.dtype.is_floating or value.dtype.is_integer or value.dtype == tf.bool:
            values[placeholder.op.name] = np.asarray(value)
    return values


def read(
    function: Any, inputs: Sequence[str], outputs: Sequence[str], options: _core.LoadOptions
) -> _core.Model:
    """A concrete function, with these names for its inputs and outputs."""
    import tensorflow as tf

    if not tf.executing_eagerly():
        raise UnsupportedError(
            "the values of variables cannot be read without eager execution; save a SavedModel "
            "and load that"
        )

    def ports(names: Sequence[str], tensors: Sequence[Any]) -> list[tuple[str, str]]:
        return [(name, tensor.name) for name, tensor in zip(names, tensors, strict=False)]

    return _core.load_traced(
        function.graph.as_graph_def(add_shapes=True).SerializeToString(deterministic=True),
        ports(inputs, function.inputs),
        ports(outputs, function.outputs),
        _captures(function),
        options,
    )


def output_paths(function: Any) -> list[nests.Path]:
    """Of each of its first `outputs`, in what it returns."""
    import tensorflow as tf

    results = list(nests.leaves(function.structured_outputs))
    if not results:
        raise InputError("the model returns no tensor")
    for _, result in results:
        if not isinstance(result, tf.Tensor | tf.TensorSpec):
            raise UnsupportedError(f"the model returns a {type(result).__name__}, not a tensor")
    return [path for path, _ in results]


def _concrete(source: Any, example_inputs: object) -> Any:
    if is_concrete(source) or source.input_signature is not None:
        if example_inputs is not None:
            raise InputError("example_inputs is not for a function with a signature; use shape=")
        return source if is_concrete(source) else source.get_concrete_function()
    if example_inputs is None:
        raise InputError(
            "this tf.function has no input_signature; use octavo.load(function, example_inputs=x)"
        )
    return trace_with_open_batch(
        lambda specs: source.get_concrete_function(*specs), nests.as_arguments(example_inputs)
    )


def load(source: Any, options: _core.LoadOptions, example_inputs: object) -> _core.Model:
    """A tf.function or a concrete one, with the names that a SavedModel's signature would have."""
    with failing_as("cannot trace the function"):
        function = _concrete(source, example_inputs)
    placeholders = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    inputs = nests.distinct(_given_name(placeholder.op) for placeholder in placeholders)
    paths = output_paths(function)
    outputs = nests.names_by_key(paths, (f"output_{index}" for index in range(len(paths))))
    return read(function, inputs, outputs, options)


def _given_name(placeholder: Any) -> str:
    """Its argument's or TensorSpec's. The node's own is that in lower case, without symbols."""
    given = placeholder.node_def.attr["_user_specified_name"].s.decode()
    return str(given or placeholder.name)
