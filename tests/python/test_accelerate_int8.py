"""Segments that are calibrated in place, and the check against TensorFlow."""

import numpy as np
import pytest

tf = pytest.importorskip("tensorflow")

import octavo  # noqa: E402
from accelerated import W, X, accelerate, layer, unsupported  # noqa: E402
from helpers import normal, sqnr  # noqa: E402
from pipelines import save_pngs  # noqa: E402
from tensorflow_files import run_saved_model, save_function  # noqa: E402

DATA = normal(40, 4, seed=5)


def saved(folder, function, spec=(None, 4)):
    return save_function(folder / "m", lambda x: {"y": function(x)}, {"x": spec})


def precisions(summary):
    return [segment.precision for segment in summary.segments]


def test_a_segment_is_calibrated_on_what_tensorflow_gives_it(tmp_path):
    """Its inputs are a thousand times those of the model."""
    source = saved(tmp_path, lambda x: layer(tf.math.cumulative_logsumexp(layer(x) * 1e3, 1) / 1e3))
    summary, output = accelerate(source, {"x": DATA}, data=DATA, tolerance=0.1)
    assert precisions(summary) == ["int8", "int8"]
    expected, found = (run_saved_model(folder, {"x": DATA})["y"] for folder in (source, output))
    assert 25 < sqnr(found, expected) < 60
    assert summary.sqnr_db["y"] == pytest.approx(sqnr(found, expected), abs=4)
    assert "CumulativeLogsumexp" in str(summary).partition("Left in TensorFlow")[2]


def test_segments_in_a_loop_and_in_a_branch_that_the_data_never_takes(tmp_path):
    def model(x):
        step = lambda i, y: (i + 1, layer(unsupported(y)))  # noqa: E731
        y = tf.while_loop(lambda i, y: i < 30, step, (0, x))[1]
        return tf.cond(tf.reduce_max(x) > 99, lambda: layer(unsupported(x)), lambda: y)

    summary, _ = accelerate(saved(tmp_path, model), {"x": X}, data=DATA, tolerance=0.05)
    by_place = {segment.inside: segment for segment in summary.segments}
    assert by_place["while"].precision == "int8"
    assert "does not reach" in by_place["cond"].why_float


def test_noise_that_tensorflow_magnifies_raises_layers_to_float(tmp_path):
    source = saved(tmp_path, lambda x: tf.math.special.bessel_j0(layer(x) * 2000))
    summary, _ = accelerate(source, data=DATA, min_sqnr=0)
    assert summary.sqnr_db["y"] < 15
    summary, _ = accelerate(source, {"x": X}, data=DATA, tolerance=0.01)
    assert summary.sqnr_db["y"] >= 15
    with pytest.raises(octavo.InputError, match=r"output 'y' is at .* below the floor"):
        accelerate(source, data=DATA, strict=True)


def test_a_segment_with_nothing_to_quantize_stays_in_float(tmp_path):
    source = saved(tmp_path, lambda x: layer(unsupported(tf.sin(x * 2 + 1))))
    summary, _ = accelerate(source, {"x": X}, data=iter(DATA[:, None]), tolerance=0.05)
    assert precisions(summary) == ["fp32", "int8"]
    assert summary.segments[0].why_float


def test_images_are_preprocessed_or_given_as_files(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)
    photos = save_pngs(tmp_path / "photos", pixels)

    def network(x):
        return tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 3, 4) / 4, 1, "SAME") + 1)

    def decoding(file):
        return network(tf.cast(tf.io.decode_png(file, 3), tf.float32)[None] / 255)

    source = saved(tmp_path / "a", network, [None, 8, 8, 3])
    feeds = {"x": pixels / np.float32(255)}
    summary, _ = accelerate(source, feeds, data=photos, preprocess="unit", tolerance=0.05)
    assert precisions(summary) == ["int8"]
    source = saved(tmp_path / "b", decoding, tf.TensorSpec([], tf.string))
    feeds = {"x": (photos / "0.png").read_bytes()}
    summary, _ = accelerate(source, feeds, data=photos, tolerance=0.05)
    assert precisions(summary) == ["int8"]


def test_a_state_is_carried_and_a_scalar_is_set(tmp_path):
    """With a state of zeros in every call, the ranges would be far too small."""

    def model(x, state, gain):
        total = state + tf.abs(x) * gain
        return {"y": tf.matmul(total, W), "next": total}

    source = save_function(tmp_path / "m", model, {"x": [1, 4], "state": [1, 4], "gain": []})
    feeds = {"x": X[:1], "state": np.full((1, 4), 40, np.float32), "gain": np.float32(2)}
    options = {"data": DATA, "state": {"next": "state"}, "set": {"gain": 2}}
    assert precisions(accelerate(source, feeds, tolerance=0.1, **options)[0]) == ["int8"]


@pytest.fixture(scope="module")
def with_strings(tmp_path_factory):
    """Tests only read it. A call fails unless the values in SETTINGS arrive."""

    def model(x, text, shift, flag):
        tf.debugging.assert_equal(shift, [-3], summarize=1)
        tf.debugging.Assert(flag, ["not set"])
        return {"y": layer(x * tf.strings.to_number(text)[:, None])}

    specs = {
        "x": [None, 4],
        "text": tf.TensorSpec([None], tf.string),
        "shift": tf.TensorSpec([1], tf.int32),
        "flag": tf.TensorSpec([], tf.bool),
    }
    return save_function(tmp_path_factory.mktemp("strings") / "m", model, specs)


TEXTS = np.array(["1.5"] * len(DATA))
SETTINGS = {"shift": "-3", "flag": 1}


@pytest.mark.parametrize("text", [{}, {"text": "1.5"}])
def test_inputs_beside_a_string_are_set_in_their_own_type_and_shape(with_strings, tmp_path, text):
    data = {"x": DATA, "text": TEXTS}
    summary = octavo.accelerate(with_strings, tmp_path, data=data, set=SETTINGS | text)
    assert precisions(summary) == ["int8"]


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ({}, {"shif": 1}, "no input 'shif'"),
        ({}, {"shift": 0.5}, "'shift' is int32, so it cannot be set to 0.5"),
        ({}, {"flag": 2}, "'flag' is bool"),
        ({}, {"x": 1, "text": "1"}, "no input left"),
        ({"text": TEXTS[:9]}, {}, r"a row for each sample.*\(9,\)"),
        ({"text": "1.5"}, {}, r"a row for each sample.*\(\)"),
    ],
)
def test_bad_data_beside_a_string_is_refused(with_strings, tmp_path, data, settings, message):
    data = {"x": DATA, "text": TEXTS} | data
    with pytest.raises(octavo.InputError, match=message):
        octavo.accelerate(with_strings, tmp_path, data=data, set=SETTINGS | settings)


def test_labels_reach_a_classifier_behind_an_op_of_tensorflow(tmp_path):
    source = saved(tmp_path, lambda x: tf.nn.softmax(tf.matmul(layer(unsupported(x) * 9 - 5), W)))
    x = normal(300, 4, seed=6)
    labelled = {"x": x, "labels": run_saved_model(source, {"x": x})["y"].argmax(1)}
    summary, _ = accelerate(source, data=DATA, eval_data=labelled, max_drop=10)
    check = summary.segments[0].report["check"]
    assert (check["samples"], check["reference_top1"]) == (300, 1)
    assert check["top1"] >= 0.9
