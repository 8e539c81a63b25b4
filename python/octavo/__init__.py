"""Octavo makes neural networks INT8, checks them, and runs them.

>>> model = octavo.load("resnet50.onnx")
>>> octavo.quantize(model, "photos/", preprocess="torchvision").save("int8.onnx")
>>> outputs = octavo.Engine("int8.onnx").run({"input": batch})
"""

from octavo._core import CudaArray
from octavo._core import version as __version__
from octavo._engine import Engine
from octavo._errors import Error, InputError, UnsupportedError
from octavo._jobs import evaluate, quantize
from octavo._model import Layer, Model, TensorInfo, UnsupportedNode, load
from octavo._nms import nms

__all__ = [
    "CudaArray",
    "Engine",
    "Error",
    "InputError",
    "Layer",
    "Model",
    "TensorInfo",
    "UnsupportedError",
    "UnsupportedNode",
    "__version__",
    "evaluate",
    "load",
    "nms",
    "quantize",
]
