"""What the device "cuda" does on a machine that lacks it."""

import ctypes

import pytest

import octavo
from helpers import command_error, command_json, run_command

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def has_driver():
    try:
        return ctypes.CDLL("libcuda.so.1") is not None
    except OSError:
        return False


@pytest.mark.parametrize(
    "line",
    [
        "bench",
        "run --data absent -o out.npz",
        "eval --data absent",
        "quantize --data absent -o out.onnx",
    ],
)
def test_the_missing_piece_is_named_before_any_data_is_read(classifier, line, tmp_path):
    words = [tmp_path / word if word.startswith("out.") else word for word in line.split()]
    message = command_error(*words, classifier, "--device", "cuda", env=NO_GPU)
    driver_or_gpu = "needs a GPU" if has_driver() else "NVIDIA's driver"
    assert driver_or_gpu in message or "module liboctavo_cuda.so" in message


def test_inspect_shows_where_each_layer_would_run(with_cpu_op, classifier):
    result = command_json("inspect", with_cpu_op, "--device", "cuda", env=NO_GPU)
    devices = {layer["name"]: layer["device"] for layer in result["layers"]}
    assert devices == {"before": "cuda", "middle": "cpu", "y": "cuda"}
    assert [step["name"] for step in result["cpu_steps"]] == ["middle"]
    text = run_command("inspect", with_cpu_op, "--device", "cuda", env=NO_GPU).stdout
    assert "middle" in text.split("On the CPU in every call (1 step)")[1]

    result = command_json("inspect", classifier, "--device", "cuda", env=NO_GPU)
    assert {layer["device"] for layer in result["layers"]} == {"cuda"}
    assert result["cpu_steps"] == []


def test_half_precision_is_refused_on_the_cpu(classifier, classifier_samples):
    with pytest.raises(octavo.InputError, match="'fp16' needs the device 'cuda'"):
        octavo.Engine(classifier, precision="fp16")
    with pytest.raises(octavo.InputError, match="'fp16' needs the device 'cuda'"):
        octavo.evaluate(classifier, classifier_samples, precision="fp16")
