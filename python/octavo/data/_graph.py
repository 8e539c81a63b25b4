"""The graph that calls of `fn` make, and its translation for the extension."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from octavo import _core
from octavo._errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from octavo.data._feed import Source


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[DataNode, ...]
    arguments: Mapping[str, list[float] | list[str] | DataNode]
    device: str
    name: str | None
    source: Source | None


@dataclass(frozen=True, eq=False)
class DataNode:
    """An output of an op. It stands for a value that each sample will have."""

    node: Node
    output: int = 0

    @property
    def device(self) -> str:
        """Where the value lies: "cpu" or "gpu"."""
        return "cpu" if self.node.device == "cpu" else "gpu"

    def gpu(self) -> DataNode:
        return self if self.device == "gpu" else call("copy", [self], {"device": "gpu"})

    def cpu(self) -> DataNode:
        return self if self.device == "cpu" else call("copy", [self], {"device": "cpu"})

    def __bool__(self) -> NoReturn:
        raise UnsupportedError(
            "a pipeline cannot branch on an op's result; pass it as an argument, as in mirror=coin"
        )

    def _refuse_arithmetic(self, other: object) -> NoReturn:
        raise UnsupportedError(
            "arithmetic on an op's result is not supported; to scale and shift an image, use "
            "crop_mirror_normalize"
        )

    __add__ = __sub__ = __mul__ = __truediv__ = _refuse_arithmetic
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse_arithmetic


def _word(value: object) -> str | None:
    if isinstance(value, Enum):
        return str(value.value)
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return str(np.dtype(value).name)
    return None


def _argument(op: str, name: str, value: Any) -> list[float] | list[str] | DataNode:
    if isinstance(value, DataNode):
        return value
    if (word := _word(value)) is not None:
        return [word]
    try:
        array = isinstance(value, np.ndarray) or not isinstance(value, Iterable)
        items = np.ravel(value).tolist() if array else list(value)
        words = [word for item in items if (word := _word(item)) is not None]
        if words and len(words) == len(items):
            return words
        return [float(item) for item in items]
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{op}: expected numbers, text or another op's result for '{name}', "
            f"found {value!r:.200}"
        ) from None


def call(
    op: str, inputs: Sequence[object], arguments: Mapping[str, Any], source: Source | None = None
) -> DataNode:
    """Adds an op. Its arguments are checked when the pipeline is built; None means not given."""
    nodes = tuple(value for value in inputs if isinstance(value, DataNode))
    if len(nodes) != len(inputs):
        found = ", ".join(type(value).__name__ for value in inputs)
        raise InputError(f"{op}: expected another op's result as its input, found {found}")
    given = {name: value for name, value in arguments.items() if value is not None}
    device = given.pop("device", "gpu" if any(node.device == "gpu" for node in nodes) else "cpu")
    name = given.pop("name", None)
    converted = {key: _argument(op, key, value) for key, value in given.items()}
    return DataNode(Node(op, nodes, converted, str(device), name, source))


def add_graph(
    definition: _core.Definition, outputs: Iterable[DataNode], feed_of: Callable[[Node], object]
) -> None:
    """Adds the nodes that `outputs` need, each after those that it uses."""
    numbers: dict[Node, int] = {}

    def port(value: DataNode) -> _core.Port:
        node = value.node
        if node not in numbers:
            inputs = [port(source) for source in node.inputs]
            arguments = {
                name: port(argument) if isinstance(argument, DataNode) else argument
                for name, argument in sorted(node.arguments.items())
            }
            feed = feed_of(node) if node.source else None
            numbers[node] = definition.add(node.op, inputs, arguments, node.device, feed)
        return _core.Port(numbers[node], value.output)

    definition.outputs = [port(output) for output in outputs]
