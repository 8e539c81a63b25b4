"""What takes a pipeline's batches: PyTorch, TensorFlow, the examples and `--data`."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import octavo
from helpers import command_error, node, run_command, save_model, value
from octavo.data import LastBatchPolicy, fn, pipeline_def, tfrecord, to_tf, to_torch, types
from octavo.data.plugin.pytorch import DALIClassificationIterator
from pipelines import pipeline_of, samples_of, save_photos

EXAMPLES = Path(__file__).parents[2] / "examples"
FASHION = EXAMPLES / "fashion"


@pytest.fixture
def five(tmp_path):
    files, labels = fn.readers.file(files=save_photos(tmp_path, 5))
    return pipeline_of(fn.resize(fn.decoders.image(files), size=(6, 8)), labels, batch_size=2)


def test_to_torch_gives_an_epoch_in_each_pass(five):
    import torch

    expected = np.stack(samples_of(five))
    loader = to_torch(five)
    assert len(loader) == 3
    for _ in range(2):
        images, labels = map(torch.cat, zip(*loader, strict=True))
        np.testing.assert_array_equal(images, expected)
        assert labels.tolist() == [[0], [1], [2], [3], [4]]


def test_to_tf_gives_an_epoch_in_each_pass(five):
    expected = np.stack(samples_of(five))
    dataset = to_tf(five)
    assert [spec.shape.as_list() for spec in dataset.element_spec] == [[None, 6, 8, 3], [None, 1]]
    assert len(dataset) == 3
    for _ in range(2):
        np.testing.assert_array_equal(np.concatenate([images for images, _ in dataset]), expected)


def test_to_tf_says_what_to_do_about_shapes_that_vary():
    import tensorflow as tf

    source = fn.external_source([np.zeros((1, 2)), np.zeros((1, 3))])
    with pytest.raises(tf.errors.OpError, match="output_shapes"):
        list(to_tf(pipeline_of(source)))
    dataset = to_tf(pipeline_of(source), output_shapes=[(1, None)])
    assert [batch.shape[1] for (batch,) in dataset] == [2, 3]


def test_an_adapter_refuses_a_gpu_that_is_not_there(five, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("tensorflow.config.list_logical_devices", lambda kind: [])
    for adapter, device in (to_torch, "cuda"), (to_tf, "/GPU:0"):
        with pytest.raises(octavo.UnsupportedError, match="needs a GPU"):
            adapter(five, device=device)


@pytest.mark.parametrize(
    ("options", "last"), [({}, [4, 0]), ({"last_batch_policy": LastBatchPolicy.PARTIAL}, [4])]
)
def test_dalis_iterator_for_pytorch(five, options, last):
    loader = DALIClassificationIterator(five, reader_name="Reader", **options)
    for _ in range(2):
        assert [data[0]["label"].ravel().tolist() for data in loader] == [[0, 1], [2, 3], last]
        loader.reset()


def test_an_imagenet_script_for_dali_runs_with_its_hints(tmp_path):
    @pipeline_def
    def imagenet(training):
        reading = {"shard_id": 1, "num_shards": 2, "pad_last_batch": True, "name": "Reader"}
        files, labels = fn.readers.file(file_root=tmp_path, random_shuffle=training, **reading)
        decoding = {"device": "cpu", "output_type": types.RGB, "host_memory_padding": 0}
        if training:
            images = fn.decoders.image_random_crop(
                files, preallocate_width_hint=0, random_area=[0.1, 1], num_attempts=100, **decoding
            )
            images = fn.resize(
                images, resize_x=24, resize_y=24, interp_type=types.INTERP_TRIANGULAR
            )
        else:
            images = fn.resize(fn.decoders.image(files, **decoding), size=28, mode="not_smaller")
        mirror = training and fn.random.coin_flip(probability=0.5)
        return fn.crop_mirror_normalize(images, crop=(24, 24), std=[58] * 3, mirror=mirror), labels

    save_photos(tmp_path, 5)
    for training in True, False:
        pipeline = imagenet(batch_size=2, num_threads=2, device_id=0, seed=13, training=training)
        loader = DALIClassificationIterator(
            pipeline, auto_reset=True, last_batch_policy=LastBatchPolicy.PARTIAL
        )
        assert [data[0]["data"].shape for data in loader] == [(2, 3, 24, 24), (1, 3, 24, 24)]
        assert loader.size == 4


@pytest.mark.parametrize("name", ["train_pytorch", "train_keras", "class_form"])
def test_an_example_learns(name):
    accuracy = runpy.run_path(str(EXAMPLES / "pipeline" / f"{name}.py"))["main"]()
    assert accuracy > 0.5  # Of ten classes.


@pytest.fixture(scope="module")
def baseline():
    return evaluate(FASHION / "evaluation", preprocess="unit")


def evaluate(data, **options):
    return octavo.evaluate(octavo.load(FASHION / "model.onnx"), data, **options)["top1"]


def fashion(files, *labels):
    images = fn.decoders.image(files, output_type=types.GRAY)
    return pipeline_of(fn.crop_mirror_normalize(images, std=255), *labels, batch_size=32)


def test_a_saved_pipeline_is_data(tmp_path, baseline):
    saved = tmp_path / "pipeline.json"
    reader = fn.readers.file(file_root=FASHION / "evaluation", random_shuffle=True)
    fashion(*reader).serialize(filename=saved)
    assert evaluate(saved) == baseline > 0.8
    run_command("quantize", FASHION / "model.onnx", "--data", saved, "-o", tmp_path / "int8.onnx")

    arguments = ["eval", FASHION / "model.onnx", "--data", saved]
    fashion(reader[0]).serialize(filename=saved)
    assert "the pipeline has no labels" in command_error(*arguments)
    saved.write_bytes(saved.read_bytes()[:100])
    assert "pipeline.json': this is not an Octavo pipeline" in command_error(*arguments)


def test_a_saved_pipeline_gives_the_samples_of_its_first_epoch(tmp_path):
    save_photos(tmp_path / "photos", 5)
    files, _ = fn.readers.file(file_root=tmp_path / "photos", random_shuffle=True)
    pipeline = pipeline_of(fn.random_resized_crop(fn.decoders.image(files), size=8), batch_size=2)
    pipeline.serialize(filename=tmp_path / "saved")
    ends = [[value(name, ["n", 8, 8, 3], np.uint8)] for name in "xy"]
    model = save_model(tmp_path / "identity.onnx", [node("Identity", "x", "y")], *ends)
    run_command("run", model, "--data", tmp_path / "saved", "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as outputs:
        np.testing.assert_array_equal(outputs["y"], samples_of(pipeline))


def test_a_saved_pipeline_does_not_feed_a_scalar_input(tmp_path):
    files, labels = fn.readers.file(files=save_photos(tmp_path, 2))
    images = fn.cast(fn.decoders.image(files), dtype=types.FLOAT)
    pipeline = pipeline_of(images, labels)
    pipeline.serialize(filename=tmp_path / "saved")
    x, y = (value(name, ["n", 30, 40, 3]) for name in "xy")
    model = save_model(tmp_path / "gain.onnx", [node("Mul", "x k", "y")], [x, value("k", [])], [y])
    arguments = ["run", model, "--data", tmp_path / "saved", "-o", tmp_path / "out.npz"]
    assert "--set k=VALUE" in command_error(*arguments)
    run_command(*arguments, "--set", "k=2")
    np.testing.assert_array_equal(
        np.load(tmp_path / "out.npz")["y"], 2 * np.stack(samples_of(pipeline))
    )


@pytest.mark.parametrize(
    ("compression", "image", "label"),
    [("", "image/encoded", "image/class/label"), ("GZIP", "png", "label")],
)
def test_a_tfrecord_is_data(tmp_path, baseline, compression, image, label):
    import tensorflow as tf

    path = tmp_path / "records"
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for file in sorted((FASHION / "evaluation").glob("*/*.png")):
            example = tf.train.Example()
            example.features.feature["name"].bytes_list.value.append(file.name.encode())
            example.features.feature["width"].int64_list.value.append(28)
            example.features.feature[image].bytes_list.value.append(file.read_bytes())
            example.features.feature[label].int64_list.value.append(int(file.parent.name[0]))
            writer.write(example.SerializeToString())
    assert evaluate(path, preprocess="unit") == baseline

    features = {
        image: tfrecord.FixedLenFeature((), tfrecord.string),
        label: tfrecord.FixedLenFeature((), tfrecord.int64),
    }
    fashion(*fn.readers.tfrecord(path=path, features=features).values()).serialize(
        filename=tmp_path / "saved"
    )
    assert evaluate(tmp_path / "saved") == baseline

    (tmp_path / "shards").mkdir()
    shards = [shutil.copy(path, tmp_path / "shards" / f"a.tfrecord-{index}") for index in range(2)]
    assert evaluate(tmp_path / "shards", preprocess="unit") == baseline
    shards[1].write_bytes(path.read_bytes()[:-9])
    with pytest.raises(octavo.InputError, match=r"a\.tfrecord-1.*cut off"):
        evaluate(tmp_path / "shards", preprocess="unit")
