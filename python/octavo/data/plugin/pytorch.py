"""DALI's iterators for PyTorch. Each batch is a list with one dict of tensors for each pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from octavo._errors import InputError, UnsupportedError
from octavo.data._adapters import TorchBatches, to_torch
from octavo.data.pipeline import Pipeline
from octavo.data.types import LastBatchPolicy

__all__ = ["DALIClassificationIterator", "DALIGenericIterator", "LastBatchPolicy"]


class DALIGenericIterator:
    """Each pass is one epoch of the readers, so `reader_name` and `auto_reset` change nothing."""

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: bool | str = False,
        *,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
    ) -> None:
        self._pipelines = [pipelines] if isinstance(pipelines, Pipeline) else list(pipelines)
        if size not in (-1, self._pipelines[0].epoch_size() if size > 0 else -1):
            raise UnsupportedError("an epoch is as long as the reader's; leave out 'size'")
        self._names = list(output_map)
        self._sources: list[TorchBatches] = [
            to_torch(pipeline, last_batch_policy=last_batch_policy) for pipeline in self._pipelines
        ]
        self.batch_size = self._pipelines[0].batch_size

    @property
    def size(self) -> int:
        """The samples in an epoch, counting each batch as full."""
        return len(self) * self.batch_size

    _size = size  # DALI's ImageNet script reads this.

    def __len__(self) -> int:
        return len(self._sources[0])

    def __iter__(self) -> DALIGenericIterator:
        self.reset()
        return self

    def __next__(self) -> list[dict[str, Any]]:
        batches = [next(source) for source in self._sources]
        if len(batches[0]) != len(self._names):
            raise InputError(f"the pipeline has {len(batches[0])} outputs, named {self._names}")
        return [dict(zip(self._names, batch, strict=True)) for batch in batches]

    def reset(self) -> None:
        for source in self._sources:
            iter(source)


class DALIClassificationIterator(DALIGenericIterator):
    """Names a pipeline's two outputs "data" and "label"."""

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], *rest: Any, **named: Any) -> None:
        super().__init__(pipelines, ["data", "label"], *rest, **named)
