"""A model of Keras 3 or of Keras 2, traced for inference."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from octavo import _core
from octavo._errors import InputError, UnsupportedError
from octavo._frameworks import nests, tf_function
from octavo._frameworks.calls import failing_as


def package_of(source: object) -> Any:
    """keras or tf_keras, if `source` is a model or a layer of it, and else None."""
    for name in ("keras", "tf_keras"):
        package = sys.modules.get(name)
        if package is not None and isinstance(source, package.layers.Layer):
            return package
    return None


def is_keras_2(package: ModuleType) -> bool:
    return bool(package.__version__.startswith("2."))


def require_tensorflow_backend(package: ModuleType) -> None:
    backend = package.backend.backend()
    if backend != "tensorflow":
        raise UnsupportedError(
            f"Keras is running on {backend}, and Octavo needs it on TensorFlow; give the model's "
            ".keras file to the octavo command, or load it with KERAS_BACKEND=tensorflow"
        )


@contextlib.contextmanager
def _in_full_precision(model: Any, keras_2: bool) -> Iterator[None]:
    """Mixed precision is a way to train. Its weights are float32, and so is the model meant."""

    def assign(layer: Any, policy: object) -> None:
        if keras_2:
            layer._set_dtype_policy(policy)
        else:
            layer.dtype_policy = policy

    with contextlib.ExitStack() as restore:
        for layer in model._flatten_layers():
            if layer.dtype_policy.name.startswith("mixed_"):
                restore.callback(assign, layer, layer.dtype_policy)
                assign(layer, "float32")
        yield


def _declared_arguments(model: Any, package: ModuleType) -> tuple[Any] | None:
    """The symbolic inputs of a functional model or a built Sequential."""
    inputs = getattr(model, "inputs", None)
    if not inputs or not getattr(model, "outputs", None):
        return None
    is_single = isinstance(model, package.Sequential) and len(inputs) == 1
    return (inputs[0] if is_single else model.input,)


def _declared_specs(arguments: tuple[Any, ...], example_inputs: object) -> Any:
    """The model's own types and sizes, with an example's for those that are open, but the batch."""
    import tensorflow as tf

    tensors = [tensor for _, tensor in nests.leaves(arguments)]
    shapes = [tf.TensorShape(tensor.shape) for tensor in tensors]
    if example_inputs is not None:
        if isinstance(example_inputs, Mapping) and not isinstance(arguments[0], Mapping):
            example_inputs = [example_inputs.get(_layer_name(tensor)) for tensor in tensors]
        found = [tf_function.spec_of(leaf).shape for _, leaf in nests.leaves(example_inputs)]
        sizes = [tf.TensorShape([None]).concatenate(shape[1:]) for shape in found]
        if len(sizes) != len(shapes) or not all(
            map(tf.TensorShape.is_compatible_with, shapes, sizes)
        ):
            expected, given = (", ".join(map(str, each)) for each in (shapes, found))
            raise InputError(f"expected example_inputs of the shapes {expected}, found {given}")
        shapes = list(map(tf.TensorShape.merge_with, shapes, sizes))
    specs = map(tf.TensorSpec, shapes, (tensor.dtype for tensor in tensors))
    return nests.map_leaves(lambda _: next(specs), arguments)


def _remembered_examples(model: Any, keras_2: bool) -> tuple[Any, ...]:
    """Stand-ins for what a subclassed model was first called with."""
    import numpy as np

    def example(shape: Any, dtype: Any) -> Any:
        import tensorflow as tf

        if None in tuple(shape):
            return tf.TensorSpec(shape, dtype)
        return np.broadcast_to(np.zeros((), tf.as_dtype(dtype).as_numpy_dtype), tuple(shape))

    def from_shapes(nest: Any) -> Any:
        if isinstance(nest, Mapping):
            return {key: from_shapes(child) for key, child in nest.items()}
        if all(size is None or isinstance(size, int) for size in nest):
            return example(nest, model.variable_dtype)  # Keras 3 remembers no types.
        return [from_shapes(child) for child in nest]

    if keras_2 and (saved := hasattr(model, "save_spec") and model.save_spec(dynamic_batch=False)):
        return tuple(nests.map_leaves(lambda spec: example(spec.shape, spec.dtype), saved[0]))
    config = model.get_build_config() or {}
    if config.get("input_shape") is not None:
        return (from_shapes(config["input_shape"]),)
    if config.get("shapes_dict"):
        return tuple(map(from_shapes, config["shapes_dict"].values()))
    raise InputError(
        f"the Keras model '{model.name}' does not know its inputs, as it has never been called; "
        "use octavo.load(model, example_inputs=x)"
    )


def _trace(model: Any, specs: tuple[Any, ...]) -> Any:
    import tensorflow as tf

    def call(*tensors: Any) -> Any:
        remaining = iter(tensors)
        outputs = model(*nests.map_leaves(lambda _: next(remaining), specs), training=False)
        return nests.map_leaves(lambda output: output, outputs)  # As plain lists and dicts.

    flat = [tf.TensorSpec(spec.shape, spec.dtype) for _, spec in nests.leaves(specs)]
    return tf.function(call, autograph=False).get_concrete_function(*flat)


def _layer_name(tensor: Any) -> str:
    return str(tensor._keras_history[0].name)


def _argument_names(model: Any, arguments: tuple[Any, ...]) -> list[str]:
    """For each tensor, after the parameter of `call` that takes it."""
    parameters = list(inspect.signature(model.call).parameters)
    return [
        name
        for index, argument in enumerate(arguments)
        for name in nests.numbered(
            parameters[min(index, len(parameters) - 1)], len(list(nests.leaves(argument)))
        )
    ]


def _names(
    model: Any, arguments: tuple[Any, ...], results: list[nests.Path], is_declared: bool
) -> tuple[list[str], list[str]]:
    """Of inputs and outputs: their dicts' keys, else their layers' or `call`'s parameters'."""
    if is_declared:
        inputs = [_layer_name(tensor) for _, tensor in nests.leaves(arguments)]
        outputs = [_layer_name(tensor) for tensor in model.outputs]
    else:
        inputs = _argument_names(model, arguments)
        outputs = nests.numbered("output", len(results))
    paths = (path for path, _ in nests.leaves(arguments))
    return nests.names_by_key(paths, inputs), nests.names_by_key(results, outputs)


def _exported_names(
    model: Any, arguments: tuple[Any, ...], results: list[nests.Path], is_declared: bool
) -> tuple[list[str], list[str]]:
    """Those in the signature of what TensorFlow's converter makes of the model."""
    paths, tensors = zip(*nests.leaves(arguments), strict=True)
    if not is_keras_2(package_of(model)):
        inputs = nests.distinct(tensor.name if is_declared else "args_0" for tensor in tensors)
        return inputs, nests.names_by_key(results, (f"output_{i}" for i in itertools.count()))
    if is_declared:
        return [_layer_name(tensor) for tensor in tensors], list(model.output_names)
    return (
        nests.names_by_key(paths, (f"input_{i}" for i in itertools.count(1))),
        nests.names_by_key(results, (f"output_{i}" for i in itertools.count(1))),
    )


def load(
    model: Any, options: _core.LoadOptions, example_inputs: object, *, as_exported: bool = False
) -> _core.Model:
    package = package_of(model)
    require_tensorflow_backend(package)
    keras_2 = is_keras_2(package)
    problem = f"cannot trace the Keras model '{model.name}'"
    arguments: tuple[Any, ...] | None = _declared_arguments(model, package)
    is_declared = arguments is not None
    if arguments is None and example_inputs is not None:
        arguments = nests.as_arguments(example_inputs)
    elif arguments is None:
        arguments = _remembered_examples(model, keras_2)
        problem += " without example_inputs"
    with failing_as(problem), _in_full_precision(model, keras_2):
        trace = functools.partial(_trace, model)
        if is_declared:
            function = trace(_declared_specs(arguments, example_inputs))
        else:
            function = tf_function.trace_with_open_batch(trace, arguments)
    names = _exported_names if as_exported else _names
    inputs, outputs = names(model, arguments, tf_function.output_paths(function), is_declared)
    return tf_function.read(function, inputs, outputs, options)
