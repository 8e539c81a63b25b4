"""What the tests of the device "cuda" share. It is a GPU, or the emulator of tests/emulator."""

import ctypes
import functools
from pathlib import Path

import numpy as np
import pytest

import octavo
from helpers import node, save_model, value


@functools.cache
def why_no_cuda(folder):
    """None if the device works."""
    ports = [value("x", [1])], [value("y", [1])]
    path = save_model(folder / "probe.onnx", [node("Relu", "x", "y")], *ports)
    try:
        octavo.Engine(path, device="cuda")
    except octavo.UnsupportedError as error:
        return str(error)
    return None


def is_emulated():
    return "emulator/liboctavo_cuda.so" in Path("/proc/self/maps").read_text()


def library_on_gpu(name):
    """PyTorch, CuPy or JAX. The test is skipped unless that shares a real GPU with Octavo."""
    if is_emulated():
        pytest.skip("needs a real GPU")
    return pytest.importorskip(name)


class EmulatedArray:
    """Another library's array on the emulator, whose memory is the host's."""

    def __init__(self, array, gpu=0):
        self.array, self.gpu, self.dtype = array, gpu, array.dtype
        self.streams = []

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = 2  # The device follows the address.
        return capsule


def to_gpu(array):
    """A copy on the device, as another library would hold it."""
    if is_emulated():
        return EmulatedArray(np.array(array))
    return library_on_gpu("torch").tensor(array).cuda()
