"""Pulls batches from the user's code for `external_source`."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo._errors import InputError
from octavo.data.types import BatchInfo, SampleInfo

Batches = list[list[NDArray[Any]]]  # [output][sample]


@dataclass(frozen=True)
class Source:
    """The arguments of `external_source` that concern Python."""

    origin: Any
    num_outputs: int | None
    batch: bool
    batch_info: bool
    endless: bool
    dtype: Any
    ndim: int | None


def _takes_argument(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


class Feed:
    """One pipeline's way through a source. The extension calls it for each batch."""

    def __init__(self, source: Source) -> None:
        origin = source.origin
        if not (origin is None or callable(origin) or isinstance(origin, Iterable)):
            raise InputError(
                f"external_source: expected a function or an iterable, found {origin!r:.80}"
            )
        self._source = source
        self._iterates = inspect.isgeneratorfunction(origin) or isinstance(origin, Iterable)
        self._wants_place = callable(origin) and not self._iterates and _takes_argument(origin)
        self._items: Iterator[Any] | None = None
        self._epoch = -1
        self._iteration = 0
        self._ended = False
        self.fed: deque[Batches] | None = deque() if origin is None else None

    def __call__(self, epoch: int, first: int, count: int) -> Batches | None:
        if epoch != self._epoch:
            self._epoch, self._iteration, self._ended = epoch, 0, False
            if not self._source.endless:
                self._items = None
        if self.fed is not None:
            if not self.fed:
                raise InputError("external_source: it has no source, so call feed_input first")
            return self.fed.popleft()
        parts: list[Batches] = []
        while not self._ended and len(parts) < (1 if self._source.batch else count):
            try:
                parts.append(self.copy(self._pull(first, len(parts))))
            except StopIteration:
                self._ended = True
        self._iteration += 1
        return [list(chain(*output)) for output in zip(*parts, strict=True)] or None

    def copy(self, item: Any) -> Batches:
        """What the source gave, checked and copied, since it may fill the same buffer again."""
        count = self._source.num_outputs
        if count is not None and (not isinstance(item, list | tuple) or len(item) != count):
            raise InputError(
                f"external_source: expected a tuple of {count} outputs from the source"
            )
        return [
            self._samples(output if self._source.batch else [output], index)
            for index, output in enumerate([item] if count is None else item)
        ]

    def _pull(self, first: int, place: int) -> Any:
        source = self._source
        if self._iterates:
            return self._next_item()
        if not self._wants_place:
            return source.origin()
        if not source.batch:
            return source.origin(SampleInfo(first + place, place, self._iteration, self._epoch))
        info = BatchInfo(self._iteration, self._epoch)
        return source.origin(info if source.batch_info else info.iteration)

    def _next_item(self) -> Any:
        if self._items is not None:
            try:
                return next(self._items)
            except StopIteration:
                if not self._source.endless:
                    raise
        origin = self._source.origin
        self._items = iter(origin if isinstance(origin, Iterable) else origin())
        return next(self._items)

    def _samples(self, batch: Any, output: int) -> list[NDArray[Any]]:
        if isinstance(batch, bytes | str) or not hasattr(batch, "__len__"):
            raise InputError(
                f"external_source: expected a batch, found {type(batch).__name__}; if the source "
                "gives one sample at a time, pass batch=False"
            )
        return [self._checked(_array(sample), output) for sample in batch]

    def _checked(self, sample: NDArray[Any], output: int) -> NDArray[Any]:
        for name, found in ("dtype", sample.dtype.name), ("ndim", sample.ndim):
            wanted = getattr(self._source, name)
            wanted = wanted[output] if isinstance(wanted, list | tuple) else wanted
            wanted = getattr(wanted, "value", wanted)
            if wanted is not None and found != (np.dtype(wanted) if name == "dtype" else wanted):
                raise InputError(f"external_source: expected the {name} {wanted}, found {found}")
        return sample


def _array(value: Any) -> NDArray[Any]:
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(bytes(value), np.uint8)
    return np.asarray(value).copy()
