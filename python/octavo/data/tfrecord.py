"""What `fn.readers.tfrecord` is told about the features to read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

string, int64, float32 = "string", "int64", "float32"


class FixedLenFeature(NamedTuple):
    """A record without it gets `default_value`, or is an error if that is None."""

    shape: Sequence[int]
    dtype: str
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """A vector of any length, which is empty in a record without it."""

    dtype: str
    default_value: Any = None  # As in DALI, it has no use.
