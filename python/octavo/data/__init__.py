"""A data pipeline with the names, arguments and defaults of NVIDIA DALI.

>>> @pipeline_def(batch_size=64, seed=1)
... def train():
...     files, labels = fn.readers.file(file_root="images", random_shuffle=True)
...     return fn.random_resized_crop(fn.decoders.image(files), size=224), labels
>>> for images, labels in to_torch(train()): ...
"""

from octavo.data import fn, ops, tfrecord, types
from octavo.data._adapters import to_tf, to_torch
from octavo.data._batch import TensorList
from octavo.data._graph import DataNode
from octavo.data.pipeline import Pipeline, pipeline_def
from octavo.data.types import LastBatchPolicy

__all__ = [
    "DataNode",
    "LastBatchPolicy",
    "Pipeline",
    "TensorList",
    "fn",
    "ops",
    "pipeline_def",
    "tfrecord",
    "to_tf",
    "to_torch",
    "types",
]
