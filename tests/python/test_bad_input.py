"""Wrong models, data and arguments get one clear error, and cost the user nothing."""

import os
import resource
import subprocess

import numpy as np
import pytest

import octavo
from helpers import (
    COMMAND,
    command_error,
    command_json,
    node,
    normal,
    run_command,
    save_classifier,
    save_model,
    value,
)


def assert_mentions(message, *parts):
    assert [part for part in parts if part not in str(message)] == [], message


def refusal(call, *arguments, error=octavo.InputError, **options):
    with pytest.raises(error) as caught:
        call(*arguments, **options)
    return str(caught.value)


@pytest.fixture
def unknown_ops(tmp_path):
    nodes = [
        node("Conv", "x w", "conv"),
        node("Sparkle", "conv", "first", domain="com.example"),
        node("Shimmer", "first", "y", domain="com.example", name="second"),
    ]
    shape = [1, 3, 8, 8]
    weights = {"w": normal(3, 3, 1, 1)}
    return save_model(
        tmp_path / "unknown.onnx", nodes, [value("x", shape)], [value("y", shape)], weights
    )


def test_errors_are_also_pythons_own():
    assert issubclass(octavo.InputError, octavo.Error)
    assert issubclass(octavo.InputError, ValueError)
    assert issubclass(octavo.UnsupportedError, octavo.Error)
    assert issubclass(octavo.UnsupportedError, NotImplementedError)


def test_the_rows_of_one_image_are_not_samples(tmp_path):
    nodes = [node("Transpose", "photo", "planes", perm=[0, 3, 1, 2]), node("Conv", "planes w", "y")]
    path = save_model(
        tmp_path / "m.onnx",
        nodes,
        [value("photo", [1, 28, 28, 3])],
        [value("y", [1, 4, 28, 28])],
        {"w": normal(4, 3, 1, 1)},
    )
    message = refusal(octavo.quantize, path, ([row[None]] for row in normal(28, 28, 3)))
    assert_mentions(message, "sample 0", "'photo'", "[1,28,3]", "[1,28,28,3]", "row")
    message = refusal(octavo.quantize, path, [normal(1, 28, 28, 3), normal(1, 32, 32, 3)])
    assert_mentions(message, "sample 1", "'photo'", "[1,32,32,3]", "[1,28,28,3]")


def test_unknown_ops_are_all_listed_before_any_data_is_read(unknown_ops, tmp_path):
    def samples():
        raise AssertionError("the data was read")

    listed = ("Sparkle", "'first'", "Shimmer", "'second'")
    for job in (octavo.quantize, octavo.evaluate):
        assert_mentions(refusal(job, unknown_ops, samples, error=octavo.UnsupportedError), *listed)
    assert_mentions(refusal(octavo.Engine, unknown_ops, error=octavo.UnsupportedError), *listed)
    out = tmp_path / "out.onnx"
    assert_mentions(command_error("quantize", unknown_ops, "--data", "absent", "-o", out), *listed)
    assert_mentions(command_error("convert", unknown_ops, "-o", out), *listed)


def test_unknown_ops_can_be_inspected_and_cut_off(unknown_ops):
    nodes = command_json("inspect", unknown_ops)["unsupported"]
    assert [node["name"] for node in nodes] == ["first", "second"]
    assert_mentions(run_command("inspect", unknown_ops).stdout, "Unsupported", "Sparkle")
    assert command_json("bench", unknown_ops, "--outputs", "conv", "--runs", "1")["runs"] == 1


def test_no_data_is_an_error(classifier, tmp_path):
    for nothing in ([], iter(()), lambda: iter(()), np.zeros((0, 3, 16, 16), np.float32), tmp_path):
        assert "no " in refusal(octavo.quantize, classifier, nothing)
    assert "needs data" in refusal(octavo.quantize, classifier, None)
    assert "sample 1 is None" in refusal(octavo.quantize, classifier, [normal(1, 3, 16, 16), None])
    assert "--data" in command_error("quantize", classifier, "-o", tmp_path / "out.onnx")


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("index", [0, 7, 39])
def test_a_sample_that_is_not_finite_is_named(classifier, poison, index):
    images = normal(40, 3, 16, 16)
    images[index, 1, 2, 3] = poison
    for data in (images, list(images[:, None])):
        assert_mentions(refusal(octavo.quantize, classifier, data), f"sample {index}", "'image'")


def test_data_that_never_varies_is_refused(classifier):
    blank = np.zeros((20, 3, 16, 16), np.float32)
    assert_mentions(refusal(octavo.quantize, classifier, blank), "'image'", "constant")


def test_one_constant_input_is_normal(tmp_path):
    nodes = [node("Mul", "x mask", "masked"), node("MatMul", "masked w", "y")]
    inputs = [value("x", [1, 16]), value("mask", [1, 16])]
    path = save_model(
        tmp_path / "m.onnx", nodes, inputs, [value("y", [1, 8])], {"w": normal(16, 8)}
    )
    small = octavo.quantize(path, {"x": normal(40, 16), "mask": np.ones((40, 16), np.float32)})
    assert small.report["check"]["sqnr_db"] > 25


@pytest.mark.parametrize(
    ("inputs", "parts"),
    [
        ({"imgae": normal(1, 3, 16, 16)}, ["'imgae'", "'image'"]),
        ({}, ["'image' is missing"]),
        ({0: normal(1, 3, 16, 16)}, ["names", "0"]),
        ([normal(1, 3, 16, 16)] * 2, ["'image'", "found 2"]),
        (np.zeros((1, 3, 16, 16)), ["'image'", "float32", "float64"]),
        (np.zeros((1, 3, 16, 16), np.uint8), ["'image'", "float32", "uint8"]),
        (normal(3, 16, 16), ["'image'", "[3,16,16]", "[?,3,16,16]"]),
        ({"image": "cat.jpg"}, ["'image'", "str"]),
        ({"image": np.zeros(3, np.complex64)}, ["'image'", "complex64"]),
        ({"image": [[1], [2, 3]]}, ["'image'", "list"]),
        (None, ["NoneType"]),
    ],
)
def test_an_engine_says_what_is_wrong_with_an_input(classifier, inputs, parts):
    assert_mentions(refusal(octavo.Engine(classifier).run, inputs), *parts)


@pytest.mark.parametrize(
    ("options", "error", "part"),
    [
        ({"device": "cuda:1"}, octavo.InputError, "CUDA_VISIBLE_DEVICES"),
        ({"target": "native", "activations": "int16"}, octavo.UnsupportedError, "native"),
        ({"method": "best"}, octavo.InputError, "minmax"),
        ({"threads": -1}, octavo.InputError, "threads"),
        ({"samples": 0}, octavo.InputError, "samples"),
        ({"mean": "grey"}, octavo.InputError, "mean"),
        ({"mean": "128"}, octavo.InputError, "cannot use '128' for the option mean"),
        ({"preprocess": "torchvision"}, octavo.InputError, "preprocess"),
        ({"keep_float": "nothing*"}, octavo.InputError, "nothing*"),
        ({"colour": True}, TypeError, "colour"),
    ],
)
def test_an_option_is_never_ignored(classifier, classifier_samples, options, error, part):
    assert part in refusal(octavo.quantize, classifier, classifier_samples, error=error, **options)


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("", ["quantize", "--help"]),
        ("quantise MODEL", ["'quantise'"]),
        ("inspect", ["MODEL"]),
        ("inspect MODEL MODEL", ["did not expect"]),
        ("inspect absent.onnx", ["absent.onnx", "No such file"]),
        ("inspect MODEL --shape 1x3", ["--shape", "x=1x3x224x224"]),
        ("inspect MODEL --shape image=1xtwo", ["--shape", "'two'"]),
        ("inspect MODEL --shape image=1x3", ["'image'", "[1,3]"]),
        ("inspect MODEL --shape image=1 --shape image=2", ["twice"]),
        ("inspect MODEL --outputs logit", ["'logit'", "logits"]),
        ("bench MODEL --fast", ["'--fast'", "octavo bench --help"]),
        ("bench MODEL --device gpu", ["'gpu'", "'cuda'"]),
        ("bench MODEL --precision int8", ["--precision", "'fp16'", "quantized"]),
        ("bench MODEL --precision fp16", ["'fp16'", "'cuda'"]),
        ("inspect MODEL --precision fp16", ["'fp16'", "'cuda'"]),
        ("bench MODEL --threads 1.5", ["--threads", "'1.5'"]),
        ("bench MODEL --threads 1 --threads 2", ["--threads"]),
        ("bench MODEL --seconds nan", ["--seconds", "'nan'"]),
        ("bench MODEL --shape image=2000000000x3x16x16", ["memory"]),
        ("eval MODEL --data DATA", ["labels", "--against"]),
        ("run MODEL --data DATA -o out.txt", ["out.txt", ".npz"]),
        ("run MODEL --data absent -o absent/out.npz", ["absent/out.npz"]),
        ("quantize MODEL --data absent -o absent/out.onnx", ["absent/out.onnx"]),
        ("quantize MODEL --data absent -o out.engine", ["out.engine", ".onnx or .tflite"]),
        ("quantize MODEL --data absent -o out.onnx --opset 7", ["opset", "7"]),
        ("quantize MODEL --data DATA -o MODEL", ["input model"]),
        ("quantize MODEL --data DATA -o out.onnx --samples 0", ["--samples", "at least 1"]),
    ],
)
def test_a_wrong_command_line(classifier, classifier_samples, tmp_path, monkeypatch, line, parts):
    monkeypatch.chdir(tmp_path)
    paths = {"MODEL": classifier, "DATA": classifier_samples}
    assert_mentions(command_error(*(paths.get(word, word) for word in line.split())), *parts)
    assert list(tmp_path.iterdir()) == []


def test_the_data_is_never_the_output(classifier, tmp_path):
    data = tmp_path / "data.npz"
    np.savez(data, image=normal(2, 3, 16, 16))
    (tmp_path / "link.npz").symlink_to(data)
    assert "the data" in command_error(
        "run", classifier, "--data", data, "-o", tmp_path / "link.npz"
    )
    assert list(np.load(data)) == ["image"]


def test_a_label_that_is_not_a_class(classifier, tmp_path):
    np.savez(tmp_path / "data.npz", image=normal(3, 3, 16, 16), labels=[0, 10, 9])
    assert_mentions(
        command_error("eval", classifier, "--data", tmp_path / "data.npz"), "classes are 0 to 9"
    )


@pytest.mark.parametrize(
    ("name", "damage", "part"),
    [
        ("empty.onnx", lambda model: b"", "empty"),
        ("half.onnx", lambda model: model[: len(model) // 2], "cut"),
        ("almost.onnx", lambda model: model[:-1], "cut"),
        ("page.onnx", lambda model: b"<!DOCTYPE html><html></html>\n", "ONNX"),
        ("noise.onnx", lambda model: np.random.default_rng(1).bytes(4096), "ONNX"),
        ("mobile.tflite", lambda model: b"\x1c\0\0\0TFL3" + bytes(64), "TFLite"),
        ("keras.h5", lambda model: b"\x89HDF\r\n\x1a\n" + bytes(64), "Keras"),
    ],
)
def test_a_bad_model_leaves_the_earlier_output(
    classifier, classifier_samples, tmp_path, name, damage, part
):
    model, out = tmp_path / name, tmp_path / "out.onnx"
    model.write_bytes(damage(classifier.read_bytes()))
    out.write_text("earlier")
    message = command_error("quantize", model, "--data", classifier_samples, "-o", out, "--json")
    assert name in message
    assert part in message.replace(name, "")
    assert out.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {model, out}


def test_a_model_cut_at_any_length_is_refused(tmp_path):
    whole = save_classifier(tmp_path / "whole.onnx").read_bytes()
    for length in [*range(0, len(whole), 41), *range(len(whole) - 40, len(whole))]:
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        assert "cut.onnx" in refusal(octavo.load, tmp_path / "cut.onnx", error=octavo.Error)


def test_a_full_disk_leaves_the_earlier_output(classifier, tmp_path):
    out = tmp_path / "out.onnx"
    out.write_text("earlier")
    process = subprocess.run(
        [*COMMAND, "convert", classifier, "-o", out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 2
    assert_mentions(process.stderr, "cannot write", "out.onnx")
    assert out.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [out]


def test_a_closed_pipe_is_an_error_and_not_a_signal(classifier):
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run(
        [*COMMAND, "inspect", classifier], stdout=writer, stderr=subprocess.PIPE, check=False
    )
    os.close(writer)
    assert process.returncode == 2
    assert process.stderr == b"octavo: error: cannot write to standard output: Broken pipe\n"


def test_messages_never_land_in_a_file_when_stderr_is_closed(
    classifier, classifier_samples, tmp_path
):
    words = ["run", classifier, "--data", classifier_samples, "-o"]
    run_command(*words, tmp_path / "usual.npz")
    subprocess.run(
        [*COMMAND, *words, tmp_path / "quiet.npz"], preexec_fn=lambda: os.close(2), check=True
    )
    assert (tmp_path / "quiet.npz").read_bytes() == (tmp_path / "usual.npz").read_bytes()


@pytest.mark.parametrize("shape", [(1, 3, 16, 16), {"image": "1x3x16x16"}, {"image": [1.5]}])
def test_shapes_are_whole_numbers_by_input_name(classifier, shape):
    assert "by input name" in refusal(octavo.load, classifier, shape=shape)
