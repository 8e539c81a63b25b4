"""Statistics that are stored, merged and used again."""

import os
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import octavo
from helpers import (
    command_error,
    command_json,
    node,
    normal,
    run_command,
    run_onnxruntime,
    save_model,
    sqnr,
    value,
)
from pipelines import save_pngs
from qdq import write_cache


def save_gated(path):
    """A model with steps that targets spell in different ways, and parts in its output."""
    nodes = [
        node("Conv", "x w1 b", "stem", pads=[1, 1, 1, 1]),
        node("HardSwish", "stem", "swish"),
        node("GlobalAveragePool", "swish", "mean"),
        node("Conv", "mean w2 b", "excite"),
        node("HardSigmoid", "excite", "gate"),
        node("Mul", "swish gate", "gated"),
        node("Conv", "gated w3", "project"),
        node("Sigmoid", "project", "sigmoid"),
        node("Mul", "project sigmoid", "silu"),
        node("MaxPool", "silu", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "pool w4", "boxes"),
        node("Conv", "pool w2", "logits"),
        node("Sigmoid", "logits", "scores"),
        node("Concat", "boxes scores", "y", axis=1),
    ]
    weights = {
        "w1": normal(8, 3, 3, 3, scale=0.2, seed=1),
        "w2": normal(8, 8, 1, 1, scale=0.4, seed=2),
        "w3": normal(8, 8, 1, 1, scale=0.4, seed=3),
        "w4": normal(4, 8, 1, 1, scale=100, seed=4),
        "b": normal(8, seed=5),
    }
    inputs, outputs = [value("x", ["batch", 3, 8, 8])], [value("y", ["batch", 12, 4, 4])]
    return save_model(path, nodes, inputs, outputs, weights)


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    """The model, its samples, and the files of statistics for two shards of those."""
    folder = tmp_path_factory.mktemp("gated")
    model, samples = save_gated(folder / "model.onnx"), normal(24, 3, 8, 8)
    shards = [folder / "a.stats", folder / "b.stats"]
    for path, part in zip(shards, (samples[10:], samples[:10]), strict=True):
        octavo.calibrate(model, part).save(path)
    return model, samples, shards


@pytest.mark.parametrize("method", ["auto", "minmax", "entropy", "percentile"])
@pytest.mark.parametrize(
    "options",
    [
        {"target": "onnx"},
        {"target": "onnx", "keep_float": "pool"},
        {"target": "onnx", "io": "uint8", "split_outputs": True},
        {"target": "onnx", "activations": "int16"},
        {"target": "tensorrt"},
        {"target": "tflite"},
        {"target": "tflite", "strict": True},
        {"target": "tflite", "keep_float": "excite"},
        {"target": "tflite", "activations": "int16"},
        {"target": "tflite-micro", "split_outputs": True},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_statistics_give_the_model_that_their_samples_give(tmp_path, gated, options, method):
    model, samples, shards = gated
    options = options | {"method": method, "effort": "fast", "min_sqnr": 0}
    suffix = ".tflite" if "tflite" in options["target"] else ".onnx"
    direct, stored = tmp_path / f"direct{suffix}", tmp_path / f"stored{suffix}"
    octavo.quantize(model, samples, eval_data=samples[:2], **options).save(direct)
    octavo.quantize(model, ranges=shards, **options).save(stored)
    assert stored.read_bytes() == direct.read_bytes()


@pytest.mark.parametrize("suffix", [".stats", ".cache"])
def test_merged_shards_are_the_file_of_one_pass(tmp_path, gated, suffix):
    model, samples, shards = gated
    paths = [tmp_path / f"{i}{suffix}" for i in range(4)]
    octavo.calibrate(model, samples, threads=1).save(paths[0])
    octavo.calibrate(model, samples, threads=3).save(paths[1])
    octavo.load_ranges(shards).save(paths[2])
    octavo.load_ranges(shards[::-1]).save(paths[3])
    assert len({path.read_bytes() for path in paths}) == 1


def test_statistics_hold_what_onnx_runtime_computes(gated):
    model, samples, shards = gated
    y = run_onnxruntime(model, {"x": samples})["y"]
    ranges = octavo.load_ranges(shards)
    assert ranges.samples == 24
    assert ranges.tensors["x"] == (samples.min(), samples.max())
    assert ranges.tensors["boxes"] == pytest.approx((y[:, :4].min(), y[:, :4].max()), rel=1e-4)
    assert ranges.tensors["scores"] == pytest.approx((0, y[:, 4:].max()), rel=1e-4)


def test_statistics_are_refused_for_other_models_and_weights(tmp_path, gated, classifier):
    model, _, (shard, _) = gated
    proto = onnx.load(model)
    weights = onnx.numpy_helper.to_array(proto.graph.initializer[2]).copy()
    weights.flat[5] += 1e-3
    proto.graph.initializer[2].CopyFrom(onnx.numpy_helper.from_array(weights, "w3"))
    onnx.save(proto, tmp_path / "retrained.onnx")
    out = tmp_path / "out.onnx"

    def error(path, *more):
        return command_error("quantize", path, "--ranges", shard, *more, "-o", out)

    assert "same architecture but other weights" in error(tmp_path / "retrained.onnx")
    assert "another model, with a different architecture" in error(classifier)
    assert "count the same 14 samples" in error(model, "--ranges", shard)
    assert not out.exists()
    run_command("quantize", model, "--shape", "x=4x3x8x8", "--ranges", shard, "-o", out)


def save_positional(path, seed=0, age=-600):
    """Pinning the length folds its table. The weights lie beside it, in the same places for all."""
    nodes = [
        node("Shape", "x", "length", start=1, end=2),
        node("Slice", "table zero length", "positions"),
        node("Add", "x positions", "placed"),
        node("MatMul", "placed w1", "logits"),
        node("HardSigmoid", "logits", "gate"),
        node("Mul", "gate placed", "gated"),
        node("MatMul", "gated w2", "hidden"),
        node("MatMul", "hidden w1", "y"),
    ]
    weights = {
        "table": normal(16, 8, seed=1),
        "zero": np.array([0]),
        "w1": normal(8, 8, seed=2),
        "w2": normal(8, 8, seed=3 + seed),
    }
    ports = [value("x", ["batch", "length", 8])], [value("y", ["batch", "length", 8])]
    path.parent.mkdir(exist_ok=True)
    proto, data = onnx.load(save_model(path, nodes, *ports, weights)), path.with_name("weights")
    data.unlink(missing_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location=data.name, size_threshold=64)
    for file in (path, data):
        os.utime(file, (time.time() - age,) * 2)
    return path


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("target", ["onnx", "tensorrt", "tflite"])
@pytest.mark.parametrize("options", [{"shape": {"x": (1, 5, 8)}}, {"outputs": "hidden"}], ids=str)
def test_statistics_serve_their_file_pinned_or_cut(tmp_path, target, strict, options):
    samples = normal(8, 5, 8)
    ranges = octavo.calibrate(save_positional(tmp_path / "a" / "model.onnx"), samples)
    model = octavo.load(save_positional(tmp_path / "b" / "copy.onnx", age=60), **options)
    recipe = {"target": target, "strict": strict, "effort": "fast", "min_sqnr": 0}
    direct = octavo.quantize(model, samples, eval_data=samples[:2], **recipe)
    suffix = ".tflite" if "tflite" in target else ".onnx"
    direct.save(tmp_path / f"direct{suffix}")
    octavo.quantize(model, ranges=ranges, **recipe).save(tmp_path / f"stored{suffix}")
    written = (tmp_path / f"stored{suffix}").read_bytes()
    assert written == (tmp_path / f"direct{suffix}").read_bytes()
    assert b"octavo.source" not in written


@pytest.mark.parametrize("age", [-600, 60])
def test_a_file_does_not_vouch_for_other_weights(tmp_path, age):
    path, samples = tmp_path / "model.onnx", normal(8, 5, 8)
    first = octavo.load(save_positional(path, age=age))
    first_bytes, early = path.read_bytes(), octavo.calibrate(first, samples)
    second = octavo.load(save_positional(path, seed=1, age=age // 2))
    assert path.read_bytes() == first_bytes
    late = octavo.calibrate(first, samples)
    for model, ranges in [
        (second, early),
        (second, late),
        (first, octavo.calibrate(path, samples)),
    ]:
        with pytest.raises(octavo.InputError, match="other weights"):
            octavo.quantize(model, ranges=ranges)
    octavo.quantize(first, ranges=late)


def test_statistics_keep_a_method_as_their_default(tmp_path, gated):
    model, samples, (shard, other) = gated
    kept, outs = tmp_path / "kept.stats", [tmp_path / f"{i}.onnx" for i in range(4)]
    octavo.load_ranges(shard).save(kept, method="entropy")
    octavo.calibrate(model, samples[10:], method="entropy").save(tmp_path / "same.stats")
    assert (tmp_path / "same.stats").read_bytes() == kept.read_bytes()
    cases = [(kept, "auto"), (shard, "entropy"), (kept, "minmax"), (shard, "minmax")]
    for out, (ranges, method) in zip(outs, cases, strict=True):
        octavo.quantize(model, ranges=ranges, method=method).save(out)
    a, b, c, d = (out.read_bytes() for out in outs)
    assert a == b != c == d
    with pytest.raises(octavo.InputError, match="has the method 'entropy'"):
        octavo.load_ranges([kept, other])


def test_shards_that_overlap_are_one_pass_over_their_data_joined(tmp_path, gated):
    model, samples, _ = gated
    parts = [samples[:6], samples[4:9]]
    octavo.load_ranges([octavo.calibrate(model, part) for part in parts]).save(tmp_path / "a.stats")
    octavo.calibrate(model, np.concatenate(parts)).save(tmp_path / "b.stats")
    assert (tmp_path / "a.stats").read_bytes() == (tmp_path / "b.stats").read_bytes()


@pytest.mark.parametrize("option", ["--graph", "--shape=x=1x3x8x8", "--device=cuda", "--outputs=y"])
def test_inspect_refuses_a_models_options_for_ranges(gated, option):
    assert "is for a model" in command_error("inspect", gated[2][0], option)


def test_a_check_on_the_calibrated_samples_is_not_called_held_out(gated):
    model, samples, (shard, _) = gated
    for data, held_out in [(samples[:10], True), (samples[10:], False)]:
        report = octavo.quantize(model, data, ranges=shard, min_sqnr=0).report
        assert report["check_held_out"] == held_out


def test_the_wrong_kind_of_file_is_named(tmp_path, gated):
    model, samples, (shard, _) = gated
    out = tmp_path / "out.onnx"
    assert "found a model" in command_error("quantize", model, "--ranges", model, "-o", out)
    assert "a file of statistics" in command_error("convert", shard, "-o", out)
    with pytest.raises(octavo.InputError, match="already quantized"):
        octavo.calibrate(octavo.quantize(model, ranges=shard), samples)


def save_chain(path, gain=1):
    """Its batch norms are untrained, so their last steps add 0, and rules drop them."""
    nodes, weights = [], {"one": np.ones(3, np.float32), "zero": np.zeros(3, np.float32)}
    for i in range(4):
        nodes += [
            node("Conv", f"t{i} w{i}", f"conv{i}"),
            node("BatchNormalization", f"conv{i} one zero zero one", f"norm{i}"),
            node("Add", f"norm{i} zero_map", f"t{i + 1}"),
        ]
        weights[f"w{i}"] = normal(3, 3, 1, 1, seed=i) * np.float32(gain)
    weights["zero_map"] = np.zeros((3, 1, 1), np.float32)
    ports = [value("t0", ["batch", 3, 8, 8])], [value("t4", ["batch", 3, 8, 8])]
    return save_model(path, nodes, *ports, weights)


def test_a_cache_serves_tensors_whose_last_step_does_nothing(tmp_path):
    model, cache = save_chain(tmp_path / "m.onnx"), tmp_path / "m.cache"
    write_cache(cache, {f"t{i}": 0.125 for i in range(4)})
    out = tmp_path / "out.onnx"
    report = command_json("quantize", model, "--ranges", cache, "--preprocess", "unit", "-o", out)
    assert report["integer_layers"] == 4
    assert "octavo.preprocessing" in {entry.key for entry in onnx.load(out).metadata_props}


def test_a_cache_that_clips_much_of_the_data_is_from_other_weights(tmp_path):
    samples, cache = normal(24, 3, 8, 8), tmp_path / "m.cache"
    octavo.calibrate(save_chain(tmp_path / "a.onnx"), samples).save(cache, method="minmax")
    with pytest.raises(octavo.InputError, match="other weights"):
        octavo.quantize(save_chain(tmp_path / "b.onnx", gain=2.5), samples, ranges=cache)


def test_the_preprocessing_goes_from_the_statistics_to_the_model(tmp_path, classifier):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)
    photos = save_pngs(tmp_path / "photos", pixels)
    unit, raw, out = tmp_path / "unit.stats", tmp_path / "raw.stats", tmp_path / "out.onnx"
    for path in (unit, raw):
        run_command(
            "calibrate", classifier, "--data", photos, "--preprocess", path.stem, "-o", path
        )
    run_command("quantize", classifier, "--ranges", unit, "-o", out)
    run_command("run", out, "--data", photos, "-o", tmp_path / "y.npz")
    expected = run_onnxruntime(
        classifier, {"image": pixels.transpose(0, 3, 1, 2) / np.float32(255)}
    )
    assert sqnr(np.load(tmp_path / "y.npz")["logits"], expected["logits"]) > 25
    given = ["quantize", classifier, "--ranges", unit, "-o", out, "--preprocess"]
    run_command(*given, "unit")
    assert "are of images prepared as" in command_error(*given, "raw")
    merged = ["--ranges", unit, "--ranges", raw]
    assert "same preprocessing" in command_error("quantize", classifier, *merged, "-o", out)


def test_damaged_statistics_give_one_error(tmp_path, gated):
    whole = gated[2][0].read_bytes()
    places = [*range(40), *range(40, len(whole), 997), len(whole) - 1]
    damaged = [whole[:size] for size in places] + [whole + b"\n", whole.replace(b"\n", b"\r\n")]
    damaged += [whole[:i] + bytes([whole[i] ^ 0x40]) + whole[i + 1 :] for i in places]
    path = tmp_path / "damaged.stats"
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(octavo.InputError, match=r"damaged\.stats.* is damaged"):
            octavo.load_ranges(path)
    path.write_bytes(whole.replace(b"statistics 1\n", b"statistics 12\n"))
    with pytest.raises(octavo.UnsupportedError, match="version 12"):
        octavo.load_ranges(path)


def test_ranges_are_saved_only_as_what_they_are(tmp_path, gated):
    ranges = octavo.load_ranges(gated[2])
    ranges.save(tmp_path / "a.cache", method="minmax")
    cache = octavo.load_ranges(tmp_path / "a.cache")
    assert cache.scales["x"] == np.abs(gated[1]).max() / np.float32(127)
    cache.save(tmp_path / "b.cache")
    assert (tmp_path / "b.cache").read_bytes() == (tmp_path / "a.cache").read_bytes()
    for refused, message in [
        (lambda: ranges.save(tmp_path / "a.txt"), "must end in .stats"),
        (lambda: ranges.save(tmp_path / "a.stats", tensorrt_version="8.6.1"), "for a .cache only"),
        (lambda: cache.save(tmp_path / "a.stats"), "no statistics"),
        (lambda: cache.save(tmp_path / "c.cache", method="mse"), "finished scales"),
        (lambda: octavo.load_ranges([ranges, cache]), "cannot be merged"),
    ]:
        with pytest.raises(octavo.InputError, match=message):
            refused()


def saw(*shape, period):
    """Numbers from -1 to 1 that no library's version can change."""
    steps = np.arange(np.prod(shape)) * 7 % period
    return (steps / period * 2 - 1).astype(np.float32).reshape(shape)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
@pytest.mark.parametrize("output", ["y", "mean"])
def test_a_file_of_the_first_version_still_serves(target, output):
    """If this fails, users' files fail too. Never write either file again."""
    path, samples = Path(__file__).with_name("version1.onnx"), saw(8, 2, 4, 4, period=37)
    ranges = octavo.load_ranges(path.with_suffix(".stats"))
    assert ranges.samples == 8
    assert ranges.tensors["x"] == (samples.min(), samples.max())
    model = octavo.load(path, outputs=output)
    quantized = octavo.quantize(model, ranges=ranges, target=target)
    expected = octavo.Engine(model).run({"x": samples})[output]
    assert sqnr(octavo.Engine(quantized).run({"x": samples})[output], expected) > 25
