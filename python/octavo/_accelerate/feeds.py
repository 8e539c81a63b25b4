"""From a user's data to calls of a signature."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from octavo import _core
from octavo._accelerate.program import running_as
from octavo._accelerate.spool import Spool
from octavo._data import DataOptions, each_call, is_whole, native_options, native_source
from octavo._errors import InputError, UnsupportedError
from octavo._frameworks.calls import failing_as
from octavo._jobs import Progress

_MOST_CALLS = 1_000_000


class Call(NamedTuple):
    name: str
    inputs: dict[str, Any]
    labels: list[int]


def _padded(key: str) -> str:
    """Sorts as `inspect` lists a signature's keys: "x_2" before "x_10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), key)


def _sizes(info: Any) -> list[int]:
    return [dim.size for dim in info.tensor_shape.dim]


def _fixed_value(key: str, info: Any, value: object) -> Any:
    """A scalar of the input's type. The command gives values as text."""
    dtype, text = tf.as_dtype(info.dtype), str(value)
    if -1 in _sizes(info)[1:]:
        raise InputError(f"one value does not tell the size of '{key}'; give it with the data")
    if dtype == tf.string:
        return np.array(value if isinstance(value, bytes) else text, object)
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    with contextlib.suppress(ValueError, OverflowError):
        number = int(text) if dtype.is_integer or dtype.is_bool else float(text)
        scalar = np.array(number).astype(dtype.as_numpy_dtype)
        if np.isfinite(scalar) if isinstance(number, float) else scalar == number:
            return scalar
    raise InputError(f"input '{key}' is {dtype.name}, so it cannot be set to {value}")


class _Given:
    """Calls with strings or inputs of unknown rank, which only TensorFlow can check."""

    def __init__(self, data: Any, inputs: Mapping[str, Any], options: DataOptions) -> None:
        fixed = options.get("set") or {}
        for option in (key for key, value in options.items() if value is not None and key != "set"):
            raise InputError(
                f"the option {option} needs inputs of numbers with known ranks; set their shapes, "
                "or leave it out"
            )
        for key in (key for key in fixed if key not in inputs):
            raise InputError(f"there is no input '{key}' to set; the inputs are {list(inputs)}")
        self._inputs = inputs
        self._keys = [key for key in inputs if key not in fixed]
        if not self._keys:
            raise InputError("the model has no input left for the data to feed")
        self._fixed = {key: _fixed_value(key, inputs[key], value) for key, value in fixed.items()}
        self._spool = Spool()
        for number, call in enumerate(self._whole(data) if is_whole(data) else each_call(data)):
            if number == _MOST_CALLS:
                raise InputError(f"the data has given {number} samples and may never end")
            with failing_as(f"sample {number}"):
                self._spool.append(self._arrays(call, number))
        if not self._spool:
            raise InputError("the data gave no samples")

    def _arrays(self, call: Any, number: int) -> dict[str, Any]:
        if isinstance(call, Mapping):
            call = [call[key] for key in self._keys if key in call]
        elif not isinstance(call, list | tuple) or all(isinstance(x, str | bytes) for x in call):
            call = [call] if len(self._keys) == 1 else call
        if len(call) != len(self._keys):
            raise InputError(f"sample {number}: expected the inputs {self._keys}")
        arrays = {}
        for key, value in zip(self._keys, call, strict=True):
            dtype = tf.as_dtype(self._inputs[key].dtype)
            array = np.asarray(value, dtype=object if dtype == tf.string else None)
            if dtype == tf.string and array.ndim == 0 and len(_sizes(self._inputs[key])) == 1:
                array = array[None]
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise InputError(f"sample {number}: input '{key}' holds NaN or infinity")
            arrays[key] = array.astype(dtype.as_numpy_dtype, casting="same_kind")
        batch = next((len(array) for array in arrays.values() if array.ndim), 1)
        for key, value in self._fixed.items():
            shape = [batch if size < 0 else size for size in _sizes(self._inputs[key])]
            arrays[key] = np.full(shape, value)
        return arrays

    def _whole(self, data: Any) -> Iterator[Any]:
        """One item to a call. A string takes a folder's files, or a TFRecord's records."""
        if isinstance(data, str | bytes | os.PathLike):
            path = Path(os.fsdecode(data))
            with failing_as(f"cannot read '{path}'"):
                if path.suffix in (".npy", ".npz"):
                    data = np.load(path)
                elif [self._inputs[key].dtype for key in self._keys] != [tf.string]:
                    raise UnsupportedError(
                        "for these inputs, the data must be a .npy or a .npz; if an input has no "
                        "rank, set its shape"
                    )
                elif path.is_dir():
                    files = (each for each in sorted(path.rglob("[!.]*")) if each.is_file())
                    yield from (each.read_bytes() for each in files)
                    return
                else:
                    yield from tf.compat.v1.io.tf_record_iterator(str(path))
                    return
        named = data if isinstance(data, Mapping) else {self._keys[0]: data}
        with failing_as("cannot read the data"):
            arrays = {key: np.asarray(named[key]) for key in self._keys if key in named}
        lengths = {array.shape[:1] for array in arrays.values()}
        if len(lengths) > 1 or () in lengths:
            shapes = {key: array.shape for key, array in arrays.items()}
            raise InputError(f"expected arrays with a row for each sample, found {shapes}")
        for index in range(max(map(len, arrays.values()), default=0)):
            yield {
                key: array[index] if self._is_scalar(key) else array[index : index + 1]
                for key, array in arrays.items()
            }

    def _is_scalar(self, key: str) -> bool:
        return bool(tf.TensorShape(self._inputs[key].tensor_shape).rank == 0)

    def __len__(self) -> int:
        return len(self._spool)

    def __getitem__(self, index: int) -> tuple[str, Sequence[Any], list[int]]:
        arrays = self._spool[index]
        return f"sample {index}", [arrays[key] for key in self._inputs], []


class Feeds:
    """The samples of `data`, for a signature. A list of inputs is in the order of their keys."""

    def __init__(
        self,
        signature: Any,
        data: Any,
        options: DataOptions,
        *,
        wanted: int | None,
        classifier: _core.Model | None,
        progress: Progress | None,
    ) -> None:
        self._signature = signature
        options = options.copy()
        self._state = dict(options.pop("state", None) or {})
        for output, key in self._state.items():
            if output not in signature.outputs or key not in signature.inputs:
                raise InputError(
                    f"state {output}={key}: expected an output among {sorted(signature.outputs)} "
                    f"and an input among {sorted(signature.inputs)}"
                )
        keys = sorted(signature.inputs.keys() - set(self._state.values()), key=_padded)
        self._inputs = inputs = {key: signature.inputs[key] for key in keys}
        for key in (key for key, info in inputs.items() if not info.name):
            raise UnsupportedError(f"data cannot be given for '{key}', which is sparse or ragged")
        self._samples: _core.Samples | _Given
        if any(
            info.dtype == tf.string or info.tensor_shape.unknown_rank for info in inputs.values()
        ):
            self._samples = _Given(data, inputs, options)
            return
        native = native_options(options)
        if not is_whole(data) and not self._state:
            native.samples = wanted
        ports = [(key, tf.as_dtype(info.dtype).name, _sizes(info)) for key, info in inputs.items()]
        self._samples = _core.open_samples(native_source(data), ports, native, classifier, progress)

    def __len__(self) -> int:
        return len(self._samples)

    @property
    def is_stream(self) -> bool:
        return bool(self._state)

    def run(
        self, session: Any, indices: Sequence[int], outputs: Mapping[str, str]
    ) -> Iterator[tuple[Call, dict[str, Any]]]:
        """Each call with its results. `outputs` has the session's tensor for each of their keys."""
        ports = self._signature.inputs
        state = {
            key: np.zeros(
                [abs(size) for size in _sizes(ports[key])],
                tf.as_dtype(ports[key].dtype).as_numpy_dtype,
            )
            for key in self._state.values()
        }
        for index in indices:
            name, arrays, labels = self._samples[index]
            call = Call(name, dict(zip(self._inputs, arrays, strict=True)) | state, labels)
            with running_as(f"the model fails on {name}"):
                results = session.run(
                    outputs, {ports[key].name: x for key, x in call.inputs.items()}
                )
            state = {key: results[output] for output, key in self._state.items()}
            yield call, results
