"""octavo.ray on a local cluster, against one process."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import ray

import octavo
from helpers import node, normal, run_command, run_onnxruntime, save_classifier, save_model, value

FASHION = Path(__file__).parents[2] / "examples" / "fashion"
IMAGES = normal(45, 3, 16, 16, seed=3)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        ray.init(
            "local",
            num_cpus=4,
            include_dashboard=False,
            log_to_driver=False,
            object_store_memory=300 << 20,
            _node_ip_address="127.0.0.1",
        )
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield
        ray.shutdown()


def rows_of(**columns):
    """A data set of several blocks, with each row's number as 'id'."""
    count = len(next(iter(columns.values())))
    rows = [{"id": i} | {name: cells[i] for name, cells in columns.items()} for i in range(count)]
    return ray.data.from_items(rows, override_num_blocks=min(count, 5))


def in_order(dataset, key="id"):
    return sorted(dataset.take_all(), key=lambda row: row[key])


def stored(ranges, folder):
    ranges.save(folder / "ranges.stats")
    return (folder / "ranges.stats").read_bytes()


@pytest.mark.parametrize("batch", ["batch", 4])
def test_arrays_give_what_one_process_does(tmp_path, batch):
    path = save_classifier(tmp_path / "m.onnx", batch)
    ranges = octavo.ray.calibrate(path, rows_of(image=IMAGES), batch_size=2, workers=2)
    assert ranges.samples == len(IMAGES)
    assert stored(ranges, tmp_path) == stored(octavo.calibrate(path, IMAGES), tmp_path)

    octavo.quantize(path, ranges=ranges).save(tmp_path / "int8.onnx")
    rows = in_order(octavo.ray.run(tmp_path / "int8.onnx", rows_of(image=IMAGES), batch_size=7))
    np.save(tmp_path / "x.npy", IMAGES)
    run_command(
        "run", tmp_path / "int8.onnx", "--data", tmp_path / "x.npy", "-o", tmp_path / "y.npz"
    )
    assert set(rows[0]) == {"id", "logits"}
    np.testing.assert_array_equal(
        [row["logits"] for row in rows], np.load(tmp_path / "y.npz")["logits"]
    )


@pytest.mark.parametrize(
    "read",
    [
        ray.data.read_binary_files,
        lambda *paths, **options: ray.data.read_images(*paths, mode="RGB", **options),
    ],
)
def test_images_are_prepared_as_files_are(tmp_path, read):
    model, folder = FASHION / "model.onnx", FASHION / "calibration"
    photos = read(str(folder), include_paths=True, override_num_blocks=4)
    ranges = octavo.ray.calibrate(model, photos, preprocess="unit", batch_size=16)
    alone = octavo.calibrate(model, folder, preprocess="unit")
    assert stored(ranges, tmp_path) == stored(alone, tmp_path)

    small = octavo.quantize(model, ranges=ranges)
    small.save(tmp_path / "int8.onnx")
    run_command("run", tmp_path / "int8.onnx", "--data", folder, "-o", tmp_path / "y.npz")
    name = small.outputs[0].name
    rows = in_order(octavo.ray.run(small, photos), "path")
    np.testing.assert_array_equal([row[name] for row in rows], np.load(tmp_path / "y.npz")[name])


def test_rows_of_any_length_with_results_of_any_length(tmp_path):
    nodes = [
        node("Mul", "x weight", "y"),
        node("Greater", "y zero", "positive"),
        node("NonZero", "positive", "places"),
        node("Transpose", "places", "found"),
    ]
    inputs = [value("x", ["n", "t"]), value("weight", ["n", "t"])]
    outputs = [value("y", ["n", "t"]), value("found", ["k", 2], np.int64)]
    path = save_model(tmp_path / "m.onnx", nodes, inputs, outputs, {"zero": np.float32(0)})
    # The first finds one place, so that 'found' seems to have a batch axis.
    cells = [[1.0], [2.0, -1.0], [3.0, 4.0], [-1.0], [5.0, 6.0, -7.0], [1.0, 1.0], [2.0, 2.0]]
    data = rows_of(x=cells, w=[[2.0] * len(cell) for cell in cells])
    rows = in_order(octavo.ray.run(path, data, columns={"weight": "w"}, batch_size=2))
    for row, cell in zip(rows, cells, strict=True):
        x = np.array([cell], np.float32)
        expected = run_onnxruntime(path, {"x": x, "weight": np.full_like(x, 2)})
        np.testing.assert_array_equal(row["y"], expected["y"][0], strict=True)
        np.testing.assert_array_equal(row["found"], expected["found"], strict=True)


def test_rows_that_are_whole_calls(tmp_path):
    nodes = [node("Relu", "x", "y")]
    path = save_model(tmp_path / "m.onnx", nodes, [value("x", ["t", 3])], [value("y", ["t", 3])])
    calls = normal(6, 5, 3)
    rows = in_order(octavo.ray.run(path, rows_of(x=calls)))
    np.testing.assert_array_equal([row["y"] for row in rows], np.maximum(calls, 0))


def test_shards_may_hold_the_same_samples(classifier, tmp_path):
    twice = np.concatenate([IMAGES[:5]] * 5)
    ranges = octavo.ray.calibrate(classifier, rows_of(image=twice), batch_size=5)
    assert stored(ranges, tmp_path) == stored(octavo.calibrate(classifier, twice), tmp_path)


def killing_its_worker(dataset, marker):
    """Ray fuses this step into the actor that follows, which dies once, in a later block."""

    def step(batch):
        if 30 in batch["id"] and not marker.exists():
            marker.write_text(Path("/proc/self/cmdline").read_text())
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    return dataset.map_batches(step, batch_size=None, num_cpus=1, num_gpus=0)


def test_a_killed_worker_changes_nothing(classifier, tmp_path):
    data = killing_its_worker(rows_of(image=IMAGES), tmp_path / "calibrating")
    ranges = octavo.ray.calibrate(classifier, data, batch_size=4, workers=2)
    assert "_Calibrator" in (tmp_path / "calibrating").read_text()
    assert stored(ranges, tmp_path) == stored(octavo.calibrate(classifier, IMAGES), tmp_path)

    data = killing_its_worker(rows_of(image=IMAGES), tmp_path / "running")
    rows = in_order(octavo.ray.run(classifier, data, batch_size=4, workers=2))
    assert "_Runner" in (tmp_path / "running").read_text()
    engine = octavo.Engine(classifier)
    expected = [engine.run(image[np.newaxis])["logits"][0] for image in IMAGES]
    np.testing.assert_array_equal([row["logits"] for row in rows], expected)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": IMAGES, "b": IMAGES}, {}, r"no column 'image'.*only 'id', 'a', 'b'; choose one"),
        ({"image": IMAGES}, {"columns": {"x": "image"}}, "no input 'x' to feed; it has 'image'"),
        ({"image": IMAGES, "logits": IMAGES}, {}, "would overwrite the column"),
        ({"image": IMAGES}, {"state": {"logits": "image"}}, "in one process"),
        ({"image": IMAGES}, {"batch_size": 0}, "batch_size must be at least 1"),
        ({"image": IMAGES}, {"device": "tpu"}, "'tpu'"),
    ],
)
def test_mistakes_are_refused_before_a_worker_starts(classifier, columns, options, message):
    with pytest.raises(octavo.InputError, match=message):
        octavo.ray.run(classifier, rows_of(**columns), **options)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"image": IMAGES[:2, :2]}, {}, r"input 'image'.*\[.*2,16,16\]"),
        ({"image": ["a.png"]}, {}, "found str.*read_binary_files"),
        ({"bytes": [b"no picture"], "path": ["a.png"]}, {"preprocess": "unit"}, r"'a\.png'"),
        ({"image": np.zeros((1, 9, 9), np.uint8)}, {"preprocess": "unit"}, "mode 'RGB'"),
    ],
)
def test_a_bad_row_is_named(classifier, columns, options, message):
    with pytest.raises(octavo.InputError, match=message):
        octavo.ray.calibrate(classifier, rows_of(**columns), **options)
