"""`tf.lite`, for scripts that convert models: change the import, and they run on Octavo.

>>> from octavo import lite
>>> converter = lite.TFLiteConverter.from_saved_model("saved_model")
>>> converter.optimizations = [lite.Optimize.DEFAULT]
>>> content = converter.convert()
"""

from __future__ import annotations

import importlib.util
import types
from typing import Any

from octavo._frameworks.calls import require
from octavo.lite._converter import TFLiteConverter
from octavo.lite._settings import OpsSet, Optimize, RepresentativeDataset, TargetSpec

__all__ = ["OpsSet", "Optimize", "RepresentativeDataset", "TFLiteConverter", "TargetSpec"]


def __getattr__(name: str) -> Any:
    """`Interpreter`, and what it takes from `experimental`, are LiteRT's or else TensorFlow's."""
    if name not in ("Interpreter", "experimental"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    has_only_tensorflow = not importlib.util.find_spec("ai_edge_litert") and (
        importlib.util.find_spec("tensorflow")
    )
    module = require(
        "tensorflow.lite.python.interpreter"
        if has_only_tensorflow
        else "ai_edge_litert.interpreter",
        f"octavo.lite.{name}",
        "ai-edge-litert",
    )
    if name == "Interpreter":
        return module.Interpreter
    return types.SimpleNamespace(
        OpResolverType=module.OpResolverType, load_delegate=module.load_delegate
    )
