"""A pipeline's batches as PyTorch's and TensorFlow's tensors. Each is imported on demand."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from octavo._errors import InputError, UnsupportedError
from octavo.data.pipeline import Epoch, Outputs, Pipeline
from octavo.data.types import LastBatchPolicy


def _need_gpu(device: object, framework: str, has_gpu: bool) -> None:
    if not has_gpu:
        raise UnsupportedError(
            f"device '{device}' needs a GPU, and {framework} finds none; leave the device out"
        )


class TorchBatches:
    """What `to_torch` returns. Like a DataLoader, it gives one epoch in each pass."""

    def __init__(self, pipeline: Pipeline, device: Any) -> None:
        self._torch = importlib.import_module("torch")
        self._pipeline = pipeline
        self._device = None if device is None else self._torch.device(device)
        self._epoch: Epoch | None = None
        if self._device is not None and self._device.type == "cuda":
            _need_gpu(device, "PyTorch", self._torch.cuda.is_available())

    def __len__(self) -> int:
        return len(self._pipeline)

    def __iter__(self) -> TorchBatches:
        self._epoch = None
        return self

    def __next__(self) -> tuple[Any, ...]:
        self._epoch = self._epoch or iter(self._pipeline)
        tensors = [self._torch.from_dlpack(batch) for batch in next(self._epoch)]
        device = self._device or next((t.device for t in tensors if t.is_cuda), "cpu")
        # Labels that are sent without waiting do not hold up the work queued on the GPU.
        return tuple(tensor.to(device, non_blocking=not tensor.is_cuda) for tensor in tensors)


def to_torch(
    pipeline: Pipeline,
    *,
    device: Any = None,
    last_batch_policy: LastBatchPolicy | str | None = None,
) -> TorchBatches:
    """Gives a tuple of tensors for each batch, sharing its memory.

    All are moved to `device`; without one, to the GPU if any of them is there.
    """
    if last_batch_policy is not None:
        pipeline.set_last_batch_policy(last_batch_policy)
    return TorchBatches(pipeline, device)


def to_tf(
    pipeline: Pipeline,
    *,
    device: str | None = None,
    last_batch_policy: LastBatchPolicy | str | None = None,
    output_shapes: Sequence[Sequence[int | None]] | None = None,
) -> Any:
    """A `tf.data.Dataset` of one epoch, with a tuple of tensors for each batch.

    They are on the host, or on `device`. Their shapes are the first batch's with an open batch
    axis, unless `output_shapes` says otherwise.
    """
    tf = importlib.import_module("tensorflow")
    if device is not None and "gpu" in device.lower():
        _need_gpu(device, "TensorFlow", bool(tf.config.list_logical_devices("GPU")))
    if last_batch_policy is not None:
        pipeline.set_last_batch_policy(last_batch_policy)

    epoch = iter(pipeline)
    first = list(islice(epoch, 1))
    if not first:
        raise InputError("the pipeline gave no batch")
    arrays = [batch.as_array() for batch in first[0]]
    shapes = output_shapes or [(None, *array.shape[1:]) for array in arrays]
    specs = tuple(tf.TensorSpec(s, array.dtype) for s, array in zip(shapes, arrays, strict=True))
    begun: list[Iterator[Outputs]] = [chain(first, epoch)]

    def batches() -> Iterator[tuple[Any, ...]]:
        for outputs in begun.pop() if begun else pipeline:
            given = tuple(batch.as_array() for batch in outputs)
            for array, spec in zip(given, specs, strict=True):
                if not spec.shape.is_compatible_with(array.shape):
                    raise InputError(
                        f"to_tf: expected a batch of shape {spec.shape}, found {array.shape}; "
                        "pass output_shapes, with None for the sizes that vary"
                    )
            yield given

    dataset = tf.data.Dataset.from_generator(batches, output_signature=specs)
    if epoch.batches is not None and epoch.batches == len(pipeline):
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(epoch.batches))
    if device is not None:
        dataset = dataset.apply(tf.data.experimental.prefetch_to_device(device))
    return dataset
