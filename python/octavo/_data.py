"""Puts users' data and its options into the forms that the extension takes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, TypedDict, cast

from octavo import _core
from octavo._errors import InputError
from octavo._model import StrPath

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from octavo._engine import Inputs

    Data = (
        StrPath
        | ArrayLike
        | Mapping[str, ArrayLike]
        | Iterable[Inputs]
        | Callable[[], Iterable[Inputs]]
    )


class DataOptions(TypedDict, total=False):
    """How samples become a model's inputs. Each is named as its flag is."""

    set: Mapping[str, float] | None
    state: Mapping[str, str] | None
    preprocess: StrPath | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    bgr: bool | None
    fit: str | None
    classes: StrPath | None
    label_offset: int | None


def _numbers(values: Real | Iterable[float] | str) -> list[float]:
    if isinstance(values, str | bytes):  # "128" would be read as 1, 2 and 8.
        raise TypeError
    return [float(values)] if isinstance(values, Real) else [float(value) for value in values]


_CONVERTERS: dict[str, Callable[[Any], object]] = {
    "set": lambda values: {name: str(value).lower() for name, value in values.items()},
    "state": dict,
    "preprocess": os.fspath,
    "mean": _numbers,
    "std": _numbers,
}


def native_options(options: DataOptions) -> _core.DataOptions:
    native = _core.DataOptions()
    for name, value in options.items():
        if name not in DataOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is None:
            continue
        try:
            setattr(native, name, _CONVERTERS[name](value) if name in _CONVERTERS else value)
        except (AttributeError, TypeError, ValueError):
            raise InputError(f"cannot use {value!r} for the option {name}") from None
    return native


def is_whole(data: object) -> bool:
    """Whether `data` holds all the samples at once, as a path or as arrays."""
    return isinstance(data, str | bytes | os.PathLike | Mapping) or any(
        hasattr(data, protocol) for protocol in ("__array__", "__dlpack__")
    )


def each_call(data: object) -> Iterator[object]:
    if callable(data) and not isinstance(data, Iterable):
        data = data()
    if not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise InputError(
            "expected data as a path, an array, a dict of arrays, an iterable or a function that "
            f"returns one; found {type(data).__name__}"
        )
    for index, call in enumerate(cast("Iterable[object]", data)):
        if call is None:
            raise InputError(f"sample {index} is None; expected an array, a list or a dict")
        yield call


def native_source(data: Data) -> object:
    """`data` itself, or a function that gives the next call's inputs, and None at the end.

    No code of the user's runs before that function is first called.
    """
    if is_whole(data):
        return data
    calls = each_call(data)
    return lambda: next(calls, None)
