"""Choosing the framework for an object, by the packages that its classes come from."""

from __future__ import annotations

from typing import Any

from octavo import _core
from octavo._errors import UnsupportedError
from octavo._frameworks import keras_model, tf_function, torch_module


def load(source: Any, options: _core.LoadOptions, example_inputs: object) -> _core.Model:
    # First, as a Keras model is also a module of its back end.
    if keras_model.package_of(source):
        return keras_model.load(source, options, example_inputs)
    if torch_module.is_module(source):
        return torch_module.load(source, options, example_inputs)
    if tf_function.is_concrete(source) or hasattr(source, "get_concrete_function"):
        return tf_function.load(source, options, example_inputs)
    raise UnsupportedError(
        "expected a model's path, a Keras model, a tf.function or a torch.nn.Module, found a "
        f"{type(source).__name__}"
    )
