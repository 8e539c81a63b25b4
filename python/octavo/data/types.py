"""The constants that ops take. Each one's value is the word that may be given instead."""

from enum import Enum
from typing import NamedTuple


class DALIDataType(Enum):
    FLOAT = "float32"
    FLOAT16 = "float16"
    FLOAT64 = "float64"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    BOOL = "bool"


class DALIInterpType(Enum):
    INTERP_NN = "nn"
    INTERP_LINEAR = "linear"
    INTERP_TRIANGULAR = "triangular"
    INTERP_CUBIC = "cubic"
    INTERP_LANCZOS3 = "lanczos3"
    INTERP_GAUSSIAN = "gaussian"


class DALIImageType(Enum):
    RGB = "rgb"
    BGR = "bgr"
    GRAY = "gray"
    YCbCr = "ycbcr"
    ANY_DATA = "any_data"


class LastBatchPolicy(Enum):
    """What becomes of an epoch's last batch when too few samples are left for it."""

    FILL = "fill"
    DROP = "drop"
    PARTIAL = "partial"


class SampleInfo(NamedTuple):
    """For an external source that is called for each sample."""

    idx_in_epoch: int
    idx_in_batch: int
    iteration: int
    epoch_idx: int


class BatchInfo(NamedTuple):
    """For an external source with `batch_info=True`."""

    iteration: int
    epoch_idx: int


FLOAT, FLOAT16, FLOAT64, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, BOOL = (
    DALIDataType
)
INTERP_NN, INTERP_LINEAR, INTERP_TRIANGULAR, INTERP_CUBIC, INTERP_LANCZOS3, INTERP_GAUSSIAN = (
    DALIInterpType
)
RGB, BGR, GRAY, YCbCr, ANY_DATA = DALIImageType
NCHW, NHWC, SAME = "CHW", "HWC", ""
CPU_ONLY_DEVICE_ID = None
