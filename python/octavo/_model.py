from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from octavo import _core
from octavo._errors import InputError, UnsupportedError

StrPath = str | os.PathLike[str]


class TensorInfo(NamedTuple):
    """An input or output of a model."""

    name: str
    dtype: str
    """NumPy's name for the type, such as "float32"."""
    shape: tuple[int, ...]
    """-1 where each call may choose the size."""


class Layer(NamedTuple):
    name: str
    op: str
    precision: str
    """"int8" if the model lets it run on 8-bit integers, else the type that it works on."""


class UnsupportedNode(NamedTuple):
    name: str
    op: str
    reason: str


def _infos(rows: Iterable[tuple[str, str, list[int]]]) -> list[TensorInfo]:
    return [TensorInfo(name, dtype, tuple(shape)) for name, dtype, shape in rows]


class Ports:
    """The inputs and outputs of a Model or an Engine."""

    _native: _core.Model | _core.Engine

    @property
    def inputs(self) -> list[TensorInfo]:
        return _infos(self._native.inputs())

    @property
    def outputs(self) -> list[TensorInfo]:
        return _infos(self._native.outputs())

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name!r} {dtype}{list(shape)}" for name, dtype, shape in infos)
            for infos in (self.inputs, self.outputs)
        )
        return f"<octavo.{type(self).__name__} {inputs} -> {outputs}>"


class Model(Ports):
    """A network, float or quantized, from `load` or `quantize`. It never changes."""

    _native: _core.Model

    def __init__(self, native: _core.Model) -> None:
        self._native = native

    @property
    def layers(self) -> list[Layer]:
        """In running order, after simplification, without the nodes that only carry scales."""
        return [Layer(*row) for row in self._native.layers()]

    @property
    def unsupported(self) -> list[UnsupportedNode]:
        """Unless this is empty, the model can be inspected, but not run, quantized or saved."""
        return [UnsupportedNode(*row) for row in self._native.unsupported()]

    @property
    def metadata(self) -> dict[str, str]:
        return self._native.metadata()

    @property
    def report(self) -> dict[str, Any] | None:
        """For a result of `quantize`, what `octavo quantize --json` prints."""
        report: dict[str, Any] | None = json.loads(self._native.report_json())
        return report

    def text(self) -> str:
        """The whole graph, one node a line."""
        return self._native.text()

    def save(self, path: StrPath, *, opset: int | None = None) -> None:
        """Writes a .onnx file, by default in the lowest opset that holds the model.

        `path` is replaced whole or not at all.
        """
        self._native.save(path, opset)


def as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def load(
    path: StrPath,
    *,
    shape: Mapping[str, Sequence[int | None]] | None = None,
    inputs: str | Iterable[str] = (),
    outputs: str | Iterable[str] = (),
) -> Model:
    """Reads an ONNX file and simplifies its graph.

    Args:
        shape: Sizes for inputs, by name, in place of open ones. None or -1 leaves one open.
        inputs, outputs: The names of the tensors at which to cut the graph.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise UnsupportedError(
            f"expected the path of an ONNX file, found a {type(path).__name__}; save the model as "
            "ONNX first"
        )
    try:
        shapes = {
            name: [-1 if size is None else operator.index(size) for size in sizes]
            for name, sizes in (shape or {}).items()
        }
    except (AttributeError, TypeError):
        raise InputError(
            f"expected shape as {{'x': (1, 3, 224, 224)}}, by input name; found {shape!r}"
        ) from None
    return Model(_core.load(path, shapes, as_list(inputs), as_list(outputs)))


def native_model(model: Model | StrPath) -> _core.Model:
    return (model if isinstance(model, Model) else load(model))._native
