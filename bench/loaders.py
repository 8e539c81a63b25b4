"""Each data loader's form of the recipes that pipeline.py times. All give normalized float32.

`loaders.py LOADER` reads a Task as JSON, and prints the size of each batch until it is killed. It
imports only that loader, so it also runs in DALI's own environment.
"""

import importlib
import itertools
import json
import math
import random
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

MEAN = [123.675, 116.28, 103.53]
STD = [58.395, 57.12, 57.375]
SIDE, SHORTER = 224, 256


@dataclass(frozen=True)
class Task:
    recipe: str  # "train": random crop and mirror; "eval": resize and centre; "small": mirror.
    files: list[str]
    batch_size: int
    threads: int
    records: str = ""  # A TFRecord of the files, to read instead. Its index is beside it.


def dali_style(task: Task, package: str, **options: object) -> Iterable[object]:
    library = importlib.import_module(package)
    fn, tfrecord = library.fn, importlib.import_module(f"{package}.tfrecord")
    reading = {"random_shuffle": task.recipe != "eval", "initial_fill": min(len(task.files), 256)}
    pipeline = library.Pipeline(task.batch_size, task.threads, device_id=None, seed=1)
    with pipeline:
        if task.records:
            features = {
                "image": tfrecord.FixedLenFeature((), tfrecord.string, ""),
                "label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
            }
            reader = fn.readers.tfrecord(path=task.records, features=features, **reading, **options)
            files, labels = reader["image"], reader["label"]
        else:
            files, labels = fn.readers.file(files=task.files, **reading)
        last: dict[str, object] = {"mirror": fn.random.coin_flip()}
        if task.recipe == "train":
            images = fn.resize(fn.decoders.image_random_crop(files), size=(SIDE, SIDE))
        elif task.recipe == "eval":
            images = fn.resize(fn.decoders.image(files), resize_shorter=SHORTER)
            last = {"crop": (SIDE, SIDE)}
        else:
            images = fn.decoders.image(files)
        pipeline.set_outputs(fn.crop_mirror_normalize(images, mean=MEAN, std=STD, **last), labels)
    pipeline.build()
    while True:
        yield pipeline.run()[0]


def octavo(task: Task) -> Iterable[object]:
    return dali_style(task, "octavo.data")


def dali(task: Task) -> Iterable[object]:
    return dali_style(task, "nvidia.dali", index_path=f"{task.records}.index")


def tf_data(task: Task) -> Iterable[object]:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)

    def prepare(file: tf.Tensor) -> tf.Tensor:
        if task.recipe == "train":
            corner, size, _ = tf.image.sample_distorted_bounding_box(
                tf.io.extract_jpeg_shape(file),
                tf.zeros((1, 0, 4)),
                min_object_covered=0,
                area_range=(0.08, 1),
                max_attempts=10,
                use_image_if_no_bounding_boxes=True,
            )
            image = tf.io.decode_and_crop_jpeg(file, tf.concat([corner[:2], size[:2]], 0), 3)
            image = tf.image.resize(image, (SIDE, SIDE), antialias=True)
        elif task.recipe == "eval":
            size = tf.io.extract_jpeg_shape(file)[:2]
            side = tf.fill([2], tf.reduce_min(size) * SIDE // SHORTER)
            image = tf.io.decode_and_crop_jpeg(file, tf.concat([(size - side) // 2, side], 0), 3)
            return tf.image.resize(image, (SIDE, SIDE), antialias=True)
        else:
            image = tf.ensure_shape(tf.io.decode_png(file, 3), (32, 32, 3))
        return tf.image.random_flip_left_right(image)

    def read(item: tf.Tensor) -> tf.Tensor:
        if not task.records:
            return tf.io.read_file(item)
        features = {"image": tf.io.FixedLenFeature((), tf.string)}
        return tf.io.parse_single_example(item, features)["image"]

    def normalize(batch: tf.Tensor) -> tf.Tensor:
        # Along whole rows, since broadcasting along three channels is several times slower.
        width = batch.shape[2]
        rows = tf.reshape(tf.cast(batch, tf.float32), (-1, width * 3))
        return tf.reshape((rows - MEAN * width) / (STD * width), batch.shape)

    options = tf.data.Options()
    options.threading.private_threadpool_size = task.threads
    options.deterministic = False
    source = tf.data.TFRecordDataset(task.records) if task.records else None
    items = (tf.data.Dataset.from_tensor_slices(task.files) if source is None else source).repeat()
    images = items.shuffle(256).map(lambda item: prepare(read(item)), tf.data.AUTOTUNE)
    batches = images.batch(task.batch_size, drop_remainder=True).map(normalize, tf.data.AUTOTUNE)
    yield from (batches.prefetch(2).with_options(options))


def pytorch(task: Task) -> Iterable[object]:
    """torchvision's decoder and uint8 transforms, which are faster than Pillow's."""
    import torch
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    transform = v2.Compose(
        {
            "train": [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()],
            "eval": [v2.Resize(SHORTER), v2.CenterCrop(SIDE)],
            "small": [v2.RandomHorizontalFlip()],
        }[task.recipe]
    )
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))

    def collate(indices: list[int]) -> torch.Tensor:
        files = (task.files[index % len(task.files)] for index in indices)
        return torch.stack([transform(decode_image(file, "RGB")) for file in files])

    # One endless epoch, and bytes between the processes rather than floats.
    loader = torch.utils.data.DataLoader(
        range(10**9),
        task.batch_size,
        num_workers=task.threads,
        collate_fn=collate,
        multiprocessing_context="fork",
    )
    return (batch.float().sub_(mean).div_(std) for batch in loader)


def ffmpeg_filters(recipe: str) -> str:
    """FFmpeg's scaler antialiases."""
    mirror = ["hflip"] if recipe != "eval" and random.random() < 0.5 else []
    scale = f"scale={SIDE}:{SIDE}:flags=bilinear"
    if recipe == "train":
        area, ratio = random.uniform(0.08, 1), math.exp(random.uniform(-0.288, 0.288))
        size = f"'min(iw,sqrt(iw*ih*{area * ratio}))':'min(ih,sqrt(iw*ih*{area / ratio}))'"
        steps = [f"crop={size}:(iw-ow)*{random.random()}:(ih-oh)*{random.random()}", *mirror, scale]
    elif recipe == "eval":
        steps = [f"crop='min(iw,ih)*{SIDE / SHORTER}':ow", scale]
    else:
        steps = mirror
    return ",".join([*steps, "format=pix_fmts=rgb24"])


def spdl(task: Task) -> Iterable[object]:
    io: ModuleType = importlib.import_module("spdl.io")

    def decode(file: str) -> object:
        return io.decode_packets(io.demux_image(file), filter_desc=ffmpeg_filters(task.recipe))

    def load(files: list[str]) -> object:
        images = io.to_numpy(io.convert_frames([decode(file) for file in files]))
        width = images.shape[2]
        rows = images.reshape(-1, width * 3).astype(np.float32)
        rows -= np.array(MEAN * width, np.float32)
        rows /= np.array(STD * width, np.float32)
        return rows.reshape(images.shape)

    # A whole batch for each task, which spares its scheduler.
    batches = (random.choices(task.files, k=task.batch_size) for _ in itertools.count())
    builder = importlib.import_module("spdl.pipeline").PipelineBuilder().add_source(batches)
    stages = builder.pipe(load, concurrency=task.threads, max_failures=0).add_sink(2)
    pipeline = stages.build(num_threads=task.threads)
    with pipeline.auto_stop():
        yield from pipeline


LOADERS: dict[str, Callable[[Task], Iterable[object]]] = {
    "Octavo": octavo,
    "DALI": dali,
    "tf.data": tf_data,
    "SPDL": spdl,
    "PyTorch": pytorch,
}

if __name__ == "__main__":
    for made in LOADERS[sys.argv[1]](Task(**json.load(sys.stdin))):
        print(len(made), flush=True)  # type: ignore[arg-type]
