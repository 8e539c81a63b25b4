from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from octavo import _core
from octavo._model import Model, Ports, StrPath, native_model

if TYPE_CHECKING:  # NumPy is imported on first use, so that the command starts without it.
    from numpy.typing import ArrayLike, NDArray

    Inputs = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]


class Engine(Ports):
    """A model compiled for this machine.

    Any number of threads may call `run` at once, and so may the child of a fork.

    Args:
        model: A Model, or the path of one.
        threads: How many one call may use. Default: the CPUs that the process may use.
    """

    _native: _core.Engine

    def __init__(
        self, model: Model | StrPath, *, threads: int | None = None, device: str = "cpu"
    ) -> None:
        self._native = _core.Engine(native_model(model), _core.Resources(threads or 0, device))

    @property
    def threads(self) -> int:
        return self._native.threads()

    @property
    def isa(self) -> str:
        """The instruction set of its kernels, as OCTAVO_ISA names it."""
        return self._native.isa()

    def run(self, inputs: Inputs) -> dict[str, NDArray[Any]]:
        """The outputs by name, in the model's order, as new arrays.

        `inputs` is a dict by name, a list in the model's order, or the one array of a model that
        takes one. Each must have its input's type. Dense arrays are read in place.
        """
        return self._native.run(inputs)
