"""For the extension, which imports this for arrays that it cannot read by itself."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo._errors import InputError


def dense_copy(value: object, key: str | int) -> NDArray[Any]:
    """The same values, row-major, aligned and in this machine's byte order.

    `key` is the name or the position under which the user gave them.
    """
    problem = f"input {key!r}: expected an array of real numbers, found {type(value).__name__}"
    if getattr(value, "requires_grad", False):
        value = value.detach()  # type: ignore[attr-defined]
    try:
        exports_only = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if exports_only else np.asarray(value)  # type: ignore[arg-type]
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{problem}: {error}") from error
    if array.dtype.name == "bfloat16":  # From ml_dtypes.
        return np.array(array, order="C")
    if array.dtype.char not in "?bBhHiIlLqQefd":
        raise InputError(f"{problem} of type {array.dtype}")
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


def gpu_capsule(value: Any, key: str | int, stream: int) -> object:  # noqa: ANN401
    """A DLPack capsule, whose elements are there for work that is queued on `stream`."""
    if getattr(value, "requires_grad", False):
        value = value.detach()
    try:
        return value.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"input {key!r}: cannot read this {type(value).__name__} on the GPU: {error}"
        ) from error


def dense_gpu_capsule(value: object, key: str | int, stream: int) -> object:
    """The same for a row-major copy, which PyTorch or CuPy makes."""
    densify = getattr(value, "contiguous", None) or getattr(value, "copy", None)
    return gpu_capsule(densify() if densify else value, key, stream)
