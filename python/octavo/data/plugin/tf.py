"""DALI's op for TensorFlow graphs. For a `tf.data.Dataset`, use `octavo.data.to_tf`."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from octavo._errors import InputError
from octavo.data.pipeline import Pipeline


class DALIIterator:
    """Calling it makes an op that gives a full batch each time that it runs, eagerly or not."""

    def __call__(
        self,
        pipeline: Pipeline | None = None,
        serialized_pipeline: bytes | None = None,
        *,
        shapes: Sequence[Sequence[int | None] | None] = (),
        dtypes: Sequence[Any],
        device_id: int | None = None,
    ) -> list[Any]:
        tf = importlib.import_module("tensorflow")
        source = pipeline or Pipeline.deserialize(serialized_pipeline, device_id=device_id)
        source.build()
        # An empty shape stands for any, as it does in DALI.
        wanted = [tf.TensorShape(shape or None) for shape in shapes or [None] * len(dtypes)]

        def run() -> list[Any]:
            arrays = [batch.as_array() for batch in source.run()]
            if len(arrays) != len(dtypes):
                raise InputError(
                    f"the pipeline has {len(arrays)} outputs, and {len(dtypes)} dtypes"
                )
            return [_fit(*each) for each in zip(arrays, wanted, dtypes, strict=True)]

        # TensorFlow moves each tensor to the device of the op that uses it.
        tensors = tf.numpy_function(run, [], list(dtypes))
        return [
            tf.ensure_shape(*each) for each in zip(tf.nest.flatten(tensors), wanted, strict=True)
        ]


def _fit(array: Any, shape: Any, dtype: Any) -> Any:
    """Labels may be asked for without their last axis, and in a wider type."""
    if shape.rank == array.ndim - 1 and array.shape[-1] == 1:
        array = array[..., 0]
    if not np.can_cast(array.dtype, dtype.as_numpy_dtype):
        raise InputError(f"an output is {array.dtype}, which {dtype.name} cannot hold")
    return array.astype(dtype.as_numpy_dtype, copy=False)
