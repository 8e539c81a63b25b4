"""The commands, on input that is right."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import octavo
from helpers import (
    COMMAND,
    command_json,
    node,
    normal,
    run_command,
    run_onnxruntime,
    save_classifier,
    save_model,
    sqnr,
    value,
)

FASHION = Path(__file__).parents[2] / "examples" / "fashion"


def test_version():
    assert run_command("--version").stdout == f"octavo {octavo.__version__}\n"


@pytest.mark.parametrize(
    "command", ["quantize", "run", "eval", "bench", "inspect", "convert", "calibrate", "accelerate"]
)
def test_help_has_an_example_and_the_manual_has_every_option(command):
    assert f"\n  {command} " in run_command("--help").stdout
    text = run_command(command, "--help").stdout
    assert f"Example:\n  octavo {command} " in text
    assert max(map(len, text.splitlines())) <= 100
    page = "accelerate.md" if command == "accelerate" else "command-line.md"
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join((docs / name).read_text() for name in {"command-line.md", page})
    options = {word.split(",")[-1] for word in text.split() if word.startswith("--")}
    assert [option for option in options - {""} if f"`{option}" not in manual] == []


def test_the_main_job_on_images(tmp_path):
    model, out = FASHION / "model.onnx", tmp_path / "int8.onnx"
    process = run_command(
        "quantize", model, "--data", FASHION / "calibration", "--preprocess", "unit", "-o", out
    )
    assert "SQNR" in process.stdout
    assert f"Wrote {out}" in process.stdout
    assert "\r" not in process.stderr
    onnx.checker.check_model(out, full_check=True)

    # Only the quantized model knows the preprocessing, on either side of the comparison.
    result = command_json("eval", out, "--data", FASHION / "evaluation", "--against", model)
    swapped = command_json("eval", model, "--data", FASHION / "evaluation", "--against", out)
    assert 0.8 < result["top1"] <= result["top5"] <= 1
    assert result["agreement"] == swapped["agreement"] > 0.95
    assert result["reference_top1"] == swapped["top1"]
    ran = command_json("run", out, "--data", FASHION / "evaluation", "-o", tmp_path / "out.npz")
    assert ran["samples"] == result["samples"]


def test_the_command_and_python_write_the_same_file(classifier, classifier_samples, tmp_path):
    report = command_json(
        *["quantize", classifier, "--data", classifier_samples, "-o", tmp_path / "command.onnx"],
        *["--method", "mse", "--effort", "fast", "--samples", "20", "--threads", "2"],
        *["--keep-float", "conv1", "--keep-float", "logit?", "--opset", "17"],
    )
    options = {"method": "mse", "effort": "fast", "samples": 20, "keep_float": ["conv1", "logit?"]}
    small = octavo.quantize(classifier, classifier_samples, threads=1, **options)
    small.save(tmp_path / "python.onnx", opset=17)
    assert report == small.report
    assert [layer["name"] for layer in report["float_layers"]] == ["conv1", "logits"]
    assert (tmp_path / "command.onnx").read_bytes() == (tmp_path / "python.onnx").read_bytes()


def test_eval_data_is_what_the_result_is_checked_on(classifier, classifier_samples, tmp_path):
    np.save(tmp_path / "check.npy", normal(7, 3, 16, 16, seed=5))
    report = command_json(
        *["quantize", classifier, "--data", classifier_samples, "-o", tmp_path / "int8.onnx"],
        *["--eval-data", tmp_path / "check.npy"],
    )
    assert (report["calibration_samples"], report["check"]["samples"]) == (48, 7)


def test_inspect_lists_ports_and_precisions(quantized):
    result = command_json("inspect", quantized)
    assert result["inputs"] == [{"name": "image", "dtype": "float32", "shape": [-1, 3, 16, 16]}]
    assert result["outputs"] == [{"name": "logits", "dtype": "float32", "shape": [-1, 10]}]
    assert {"name": "conv2", "op": "Conv", "precision": "int8"} in result["layers"]
    assert "[?,3,16,16]" in run_command("inspect", quantized).stdout
    assert "Dequantize" in run_command("inspect", quantized, "--graph").stdout


@pytest.mark.parametrize("batch", ["batch", 1, 5])
def test_run_saves_one_row_for_each_sample(classifier, classifier_samples, tmp_path, batch):
    model = save_classifier(tmp_path / "m.onnx", batch)
    result = command_json("run", model, "--data", classifier_samples, "-o", tmp_path / "out.npz")
    assert result["outputs"] == [{"name": "logits", "dtype": "float32", "shape": [48, 10]}]
    expected = run_onnxruntime(classifier, {"image": np.load(classifier_samples)})["logits"]
    assert sqnr(np.load(tmp_path / "out.npz")["logits"], expected) > 90


def test_run_keeps_all_the_rows_of_a_whole_call(tmp_path):
    nodes = [node("Mul", "x gain", "y")]
    inputs = [value("x", [None, 2]), value("gain", [])]
    model = save_model(tmp_path / "m.onnx", nodes, inputs, [value("y", [None, 2])])
    calls = [normal(3, 2, seed=1), normal(5, 2, seed=2)]
    (tmp_path / "calls").mkdir()
    for index, call in enumerate(calls):
        np.savez(tmp_path / "calls" / f"{index}.npz", x=call)
    out = tmp_path / "out.npz"
    run_command("run", model, "--data", tmp_path / "calls", "--set", "gain=-2", "-o", out)
    np.testing.assert_array_equal(np.load(out)["y"], -2 * np.concatenate(calls))


def test_a_model_against_itself_is_exact(classifier, classifier_samples):
    words = ["eval", classifier, "--data", classifier_samples, "--against", classifier]
    assert command_json(*words, "--samples", "010")["samples"] == 10
    assert command_json(*words)["agreement"] == 1
    assert "exact" in run_command(*words).stdout


@pytest.mark.parametrize(
    "flags",
    [
        ["--mean", "10,10,10", "--std", "2"],
        ["--mean", "10", "10", "10", "--std", "2.0"],
        ["--mean=[10, 10, 10]", "--std=2,2,2"],
    ],
)
def test_lists_of_numbers_may_be_typed_in_any_usual_way(tmp_path, flags):
    shape = [1, 3, 28, 28]
    model = save_model(
        tmp_path / "m.onnx", [node("Identity", "x", "y")], [value("x", shape)], [value("y", shape)]
    )
    words = ["--data", FASHION / "calibration", "--samples", "2", "--preprocess", "raw"]
    run_command("run", model, *words, "-o", tmp_path / "raw.npz")
    run_command("run", *flags, model, *words, "-o", tmp_path / "shifted.npz")
    expected = (np.load(tmp_path / "raw.npz")["y"] - 10) / 2
    np.testing.assert_allclose(np.load(tmp_path / "shifted.npz")["y"], expected, atol=1e-5)


def test_bench_times_calls_and_layers(quantized):
    result = command_json(
        *["bench", quantized, "--runs", "9", "--threads", "1", "--profile"],
        *["--shape", "image=4x3x16x16"],
        env={"OCTAVO_ISA": "scalar"},
    )
    assert (result["runs"], result["threads"], result["isa"]) == (9, 1, "scalar")
    assert 0 < result["min_ms"] <= result["median_ms"] <= result["p90_ms"] <= result["p99_ms"]
    assert result["samples_per_second"] == pytest.approx(4 * 1000 / result["mean_ms"])
    assert result["peak_memory_bytes"] > result["arena_bytes"] > 0
    assert {"conv1", "conv2"} <= {layer["name"] for layer in result["layers"]}


def test_a_profile_holds_each_layer_against_the_measured_peak(tmp_path):
    nodes = [node("Conv", "x w", "c", name="conv"), node("Softmax", "c", "y", name="softmax")]
    ports = [value("x", [2, 8, 12, 12])], [value("y", [2, 16, 10, 10])]
    model = save_model(tmp_path / "m.onnx", nodes, *ports, {"w": normal(16, 8, 3, 3)})
    result = command_json("bench", model, "--runs", 20, "--profile")
    conv, *others = sorted(result["layers"], key=lambda layer: -layer["products"])
    products = (2 * 16 * 10 * 10) * (8 * 3 * 3)
    assert (conv["name"], conv["products"]) == ("conv", products)
    assert conv["tactic"]
    assert 0 < conv["min_ms"] <= conv["median_ms"]
    assert {layer["ms_at_peak"] for layer in others} == {0}
    peak = result["peak_products_per_second"]["float32"]
    assert result["ms_at_peak"] == conv["ms_at_peak"] == pytest.approx(1000 * products / peak)
    assert "% of peak" in run_command("bench", model, "--runs", 2, "--profile").stdout


def test_bench_states_the_sizes_that_it_assumes(tmp_path):
    model = save_model(
        tmp_path / "m.onnx",
        [node("Gather", "table ids", "y")],
        [value("ids", ["batch", "length"], np.int64)],
        [value("y", ["batch", "length", 4])],
        {"table": normal(1, 4)},
    )
    text = run_command("bench", model, "--seconds", "0.01").stdout
    assert "[1,128]" in text
    assert "--shape" in text


def test_convert_cuts_and_pins(classifier, tmp_path):
    out = tmp_path / "cut.onnx"
    run_command(
        "convert", classifier, "--outputs", "relu1,logits", "--shape", "image=2,3,16,16", "-o", out
    )
    feeds = {"image": normal(2, 3, 16, 16)}
    outputs = run_onnxruntime(out, feeds)
    assert [array.shape for array in outputs.values()] == [(2, 8, 16, 16), (2, 10)]
    assert sqnr(outputs["logits"], run_onnxruntime(classifier, feeds)["logits"]) > 90


def test_odd_bytes_in_names_are_harmless(tmp_path):
    path = save_model(
        tmp_path / "m.onnx",
        [node("Relu", "in_____", "y")],
        [value("in_____", [1])],
        [value("y", [1])],
    )
    path.write_bytes(path.read_bytes().replace(b"in_____", b"\x1b[2J\xff\xc2\x9b"))
    assert command_json("inspect", path)["inputs"][0]["name"] == "\x1b[2J\ufffd\x9b"
    shown = run_command("inspect", path).stdout + run_command("inspect", path, "--graph").stdout
    shown += run_command("inspect", path, "--shape", "other=1", status=2).stderr
    assert "\\x1b[2J\\xff\\x9b" in shown
    assert shown.isascii()
    assert "\x1b" not in shown
    engine = octavo.Engine(path)
    assert engine.run({engine.inputs[0].name: np.float32([3])})["y"] == 3


def test_names_in_any_script_are_shown_as_they_are(tmp_path):
    name = 'entrée\\"入力"'
    ports = [value(name, [1])], [value("y", [1])]
    path = save_model(tmp_path / "m.onnx", [node("Relu", name, "y")], *ports)
    assert name in run_command("inspect", path).stdout


def test_a_terminal_gets_a_bar_that_is_erased(classifier, classifier_samples, tmp_path):
    screen, terminal = pty.openpty()
    words = ["run", classifier, "--data", classifier_samples, "-o", tmp_path / "out.npz"]
    subprocess.run(
        [*COMMAND, *words], stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True
    )
    shown = os.read(screen, 1 << 16)
    os.close(terminal)
    os.close(screen)
    assert b" 0/48" in shown
    assert shown.endswith(b"\r\x1b[K")


@pytest.mark.parametrize(("command", "name"), [("run", "out.npz"), ("quantize", "out.onnx")])
def test_ctrl_c_leaves_the_earlier_output_and_nothing_else(tmp_path, command, name):
    model = save_classifier(tmp_path / "m.onnx", size=1024)
    image = next((FASHION / "calibration").rglob("*.png"))
    (tmp_path / "list.txt").write_text(f"{image} 0\n" * 10_000)
    (tmp_path / name).write_text("earlier")
    before = set(tmp_path.iterdir())
    words = [command, model, "--data", tmp_path / "list.txt", "-o", tmp_path / name]
    words += ["--preprocess", "yolo", "--samples", "10000", "--threads", "1"]
    with subprocess.Popen(
        [*COMMAND, *words],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stderr.readline()  # The first stage has begun.
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == -signal.SIGINT
    assert set(tmp_path.iterdir()) == before
    assert (tmp_path / name).read_text() == "earlier"


@pytest.mark.parametrize(
    ("ending", "calls"),
    [
        ([node("Relu", "h", "y")], 5),
        # Samples that were joined would change each other's results.
        ([node("Softmax", "h", "s", axis=0), node("Mul", "s h", "y")], 35),
        ([node("ReduceMax", "h", "m"), node("Div", "h m", "y")], 35),
    ],
)
def test_a_model_with_heavy_weights_takes_samples_in_batches_where_that_is_sound(
    tmp_path, ending, calls
):
    nodes = [node("MatMul", "x w", "h"), *ending]
    ports = [value("x", ["n", 2100])], [value("y", ["n", 1000])]
    model = save_model(tmp_path / "m.onnx", nodes, *ports, {"w": normal(2100, 1000, scale=0.02)})
    x = normal(35, 2100, seed=1)
    session = onnxruntime.InferenceSession(model)
    expected = np.concatenate([session.run(None, {"x": row[None]})[0] for row in x])
    labels = np.where(np.arange(35) < 28, expected.argmax(1), expected.argmin(1))
    np.savez(tmp_path / "data.npz", x=x, labels=labels)

    run_command("run", model, "--data", tmp_path / "data.npz", "-o", tmp_path / "y.npz")
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"], expected, atol=1e-5)
    steps = []
    found = octavo.evaluate(
        model, tmp_path / "data.npz", against=model, progress=lambda *step: steps.append(step)
    )
    assert (found["samples"], found["top1"], found["agreement"]) == (35, 0.8, 1)
    assert steps[-1] == ("evaluating", calls, calls)
