"""What the pipeline's tests share."""

import numpy as np
from PIL import Image, ImageOps

from octavo.data import Pipeline, fn


def photo(width, height, seed=None):
    """Smooth colours under sharp noise, so that a shift or a missing filter shows."""
    random = np.random.default_rng(width if seed is None else seed)
    smooth = Image.fromarray(random.integers(0, 192, (5, 7, 3), np.uint8)).resize((width, height))
    return Image.fromarray(smooth + random.integers(0, 64, (height, width, 3), np.uint8))


def save_photos(folder, count, size=(40, 30)):
    """JPEGs in the class folders 'a' and 'b'. Returns their paths, in the order they are read."""
    paths = [folder / "ab"[2 * index // count] / f"{index:03}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        photo(*size, seed=index).save(path, quality=90)
    return paths


def save_pngs(folder, images):
    folder.mkdir()
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return folder


def upright(path):
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def save_turned(image, path, orientation, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(path, exif=exif, **options)
    return path


def pipeline_of(*outputs, batch_size=1, **options):
    pipeline = Pipeline(batch_size, **options)
    pipeline.set_outputs(*outputs)
    return pipeline


def samples_of(pipeline):
    """The first output's samples for one epoch."""
    return [sample for batches in pipeline for sample in batches[0]]


def decoded(*paths, **options):
    return fn.decoders.image(fn.readers.file(files=paths)[0], **options)


def given(*arrays, **options):
    return fn.external_source([list(arrays)], **options)


def result_of(node):
    """The only sample of a pipeline with this output."""
    (sample,) = samples_of(pipeline_of(node))
    return sample


def mean_error(actual, expected):
    assert actual.shape == np.shape(expected)
    return np.abs(actual.astype(np.float64) - expected).mean()
