"""ONNX's own node tests, and how their results are judged."""

import functools
import re
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

# Cases whose expected values ONNX Runtime does not give either. It is their oracle instead.
DISPUTED = re.compile(
    # ONNX aligns the corners of a size before it is rounded down. Exporters mean the size after.
    r"resize_downsample_scales_\w+_align_corners"
    # Spelled out, this takes the logarithm of 1 + 3e-8 in float32, yet expects 3e-8.
    r"|logsoftmax_small_log_probability_float(32|64).*_expanded(_ver18)?$"
)


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def assert_right(actual, expected, case, slack=0):
    dtype, rtol = expected.dtype, case.rtol
    if dtype.name == "bfloat16":
        # It comes back as float32. The tolerance is that of ONNX's own runner: two steps.
        dtype, rtol = np.float32, max(rtol, 2**-6)
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    np.testing.assert_allclose(
        actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol + slack
    )


def with_constant_operands(case):
    """The case with every input after the first as a constant, as most are in real models."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port, value in zip(model.graph.input[1:], case.data_sets[0][0][1:], strict=True):
        if port.type.HasField("tensor_type"):
            model.graph.initializer.append(numpy_helper.from_array(as_array(value), port.name))
    return model
