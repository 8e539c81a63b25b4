"""Each runtime on this processor and on one without VNNI, as (runtime, emulator, env)."""

import shutil

import pytest

QEMU = shutil.which("qemu-x86_64")
PROCESSORS = [
    pytest.param("onnxruntime", [], {}, id="onnxruntime"),
    pytest.param("openvino", [], {}, id="openvino"),
    pytest.param("openvino", [], {"ONEDNN_MAX_CPU_ISA": "AVX2"}, id="openvino-avx2"),
    pytest.param(
        "onnxruntime",
        [QEMU, "-cpu", "Haswell"],
        {},
        id="onnxruntime-avx2",
        marks=pytest.mark.skipif(QEMU is None, reason="needs qemu-user"),
    ),
]
