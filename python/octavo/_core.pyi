from collections.abc import Callable
from os import PathLike
from typing import Any

from numpy.typing import NDArray

version: str

class Resources:
    def __init__(self, threads: int, device: str, /) -> None: ...

class DataOptions:
    samples: int | None

class Recipe:
    def __init__(
        self,
        target: str,
        method: str,
        effort: str,
        samples: int | None,
        min_sqnr: float,
        keep_float: list[str],
        strict: bool,
    ) -> None: ...

class Model:
    def inputs(self) -> list[tuple[str, str, list[int]]]: ...
    def outputs(self) -> list[tuple[str, str, list[int]]]: ...
    def layers(self) -> list[tuple[str, str, str]]: ...
    def unsupported(self) -> list[tuple[str, str, str]]: ...
    def metadata(self) -> dict[str, str]: ...
    def text(self) -> str: ...
    def report_json(self) -> str: ...
    def save(self, path: str | PathLike[str], opset: int | None) -> None: ...

class Engine:
    def __init__(self, model: Model, resources: Resources, /) -> None: ...
    def inputs(self) -> list[tuple[str, str, list[int]]]: ...
    def outputs(self) -> list[tuple[str, str, list[int]]]: ...
    def threads(self) -> int: ...
    def isa(self) -> str: ...
    def run(self, inputs: object) -> dict[str, NDArray[Any]]: ...

def load(
    path: str | PathLike[str],
    shapes: dict[str, list[int]],
    inputs: list[str],
    outputs: list[str],
    /,
) -> Model: ...
def quantize(
    model: Model,
    source: object,
    data_options: DataOptions,
    recipe: Recipe,
    eval_source: object,
    resources: Resources,
    progress: Callable[[str, int, int], object] | None,
) -> Model: ...
def evaluate_json(
    model: Model,
    source: object,
    data_options: DataOptions,
    against: Model | None,
    resources: Resources,
    progress: Callable[[str, int, int], object] | None,
) -> str: ...
def run_command(words: list[str], /) -> int: ...
