from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from octavo import _core
from octavo._errors import InputError

_DLPACK_CPU = 1


class TensorList:
    """One output for a batch of samples. It stays valid for as long as it, or a view, is held.

    If the samples have one shape, `numpy.from_dlpack` and `torch.from_dlpack` share its memory.
    """

    def __init__(self, native: _core.Batch) -> None:
        self._native = native
        self._array: Any = native.array()
        self._ragged = [tuple(shape) for shape in native.ragged_shapes]
        self._starts = [0, *accumulate(map(math.prod, self._ragged))]

    @property
    def device(self) -> str:
        """Where it lies: "cpu" or "gpu"."""
        return "cpu" if self.__dlpack_device__()[0] == _DLPACK_CPU else "gpu"

    def layout(self) -> str:
        return self._native.layout

    def shape(self) -> list[tuple[int, ...]]:
        """Each sample's."""
        return self._ragged or [tuple(self._array.shape[1:])] * len(self)

    def is_dense_tensor(self) -> bool:
        return not self._ragged

    def as_cpu(self) -> TensorList:
        return self if self.device == "cpu" else TensorList(self._native.on_host())

    def as_tensor(self) -> Any:
        """The samples along the first axis, where they lie."""
        if self._ragged:
            other = next(shape for shape in self._ragged if shape != self._ragged[0])
            raise InputError(
                f"the batch's samples differ in shape, such as {self._ragged[0]} and {other}; "
                "resize, crop or pad them, or take them one by one with at()"
            )
        return self._array

    def as_array(self) -> NDArray[Any]:
        """The samples along the first axis, on the host."""
        return np.asarray(self.as_cpu().as_tensor())

    def at(self, index: int) -> NDArray[Any]:
        """One sample, on the host. From the GPU, each call copies the whole batch."""
        index = range(len(self))[index]
        array: NDArray[Any] = self.as_cpu()._array
        if not self._ragged:
            return array[index, ...]
        return array[self._starts[index] : self._starts[index + 1]].reshape(self._ragged[index])

    __getitem__ = at

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return map(self.as_cpu().at, range(len(self)))

    def __len__(self) -> int:
        return len(self._ragged) or int(self._array.shape[0])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.as_array(), dtype) if copy else np.asarray(self.as_array(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.as_tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, number = self._array.__dlpack_device__()
        return kind, number

    def __repr__(self) -> str:
        shape = "various shapes" if self._ragged else self.shape()[0]
        return f"<TensorList of {len(self)} x {shape}, {self._array.dtype}, on the {self.device}>"
