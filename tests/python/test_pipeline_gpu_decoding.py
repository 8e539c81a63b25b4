"""Decoding with device="mixed", against Pillow and against the CPU's errors."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image

import octavo
from octavo.data import fn, types
from pipelines import (
    decoded,
    given,
    mean_error,
    photo,
    pipeline_of,
    samples_of,
    save_photos,
    save_turned,
    upright,
)

pytestmark = pytest.mark.cuda

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 170, 3), np.uint8))
FLAT = Image.new("RGB", (1100, 700), "teal")


def jpeg(image, **options):
    file = io.BytesIO()
    image.save(file, "JPEG", **options)
    return file.getvalue()


def transposed(file):
    """Swaps the sampling factors of a 4:2:2 file whose sides are multiples of 16, to get 4:4:0."""
    luma = file.index(b"\xff\xc0") + 11
    return file[:luma] + b"\x12" + file[luma + 1 :]


def restarting(image, **options):
    file = jpeg(image, **options)
    if b"\xff\xdd" not in file:
        pytest.skip("this Pillow writes no restart markers")
    return file


def with_shared_tables(image):
    """No code then shows which component it belongs to, so a wrong guess is never put right."""
    file = jpeg(image, keep_rgb=True, quality=90)
    # Without Adobe's marker, and with other names for the components, it is taken as YCbCr.
    file = file.replace(b"Adobe", b"Other", 1).replace(b"R\x11\0G\x11\0B", b"\1\x11\0\2\x11\0\3", 1)
    return file.replace(b"R\0G\0B\0", b"\1\0\2\0\3\0", 1)


FORMS = {
    "4:4:4": lambda: jpeg(photo(131, 97), subsampling=0, quality=95),
    "4:2:2": lambda: jpeg(photo(131, 97), subsampling=1),
    "4:2:0": lambda: jpeg(photo(131, 97), subsampling=2),
    "4:2:0 of even size": lambda: jpeg(photo(130, 98), subsampling=2, optimize=True),
    "4:4:0": lambda: transposed(jpeg(photo(128, 96), subsampling=1)),
    "grey": lambda: jpeg(photo(131, 97).convert("L")),
    "subsampled grey": lambda: jpeg(photo(131, 97).convert("L"), subsampling=2),
    "long codes": lambda: jpeg(NOISE, quality=100, subsampling=0),
    "coarse steps": lambda: jpeg(NOISE, qtables=[[300] * 64] * 2),
    "shared tables": lambda: with_shared_tables(photo(131, 97)),
    "flat": lambda: jpeg(FLAT),
    "restart rows": lambda: restarting(photo(131, 197), restart_marker_rows=1),
    "many restarts": lambda: restarting(photo(300, 270), restart_marker_blocks=2, subsampling=0),
    "data after the end": lambda: jpeg(photo(131, 97)) + b"a video\xff\xd8\xff",
}


def decoding(*files, device="mixed", **options):
    arrays = [np.frombuffer(file, np.uint8) for file in files]
    return fn.decoders.image(given(*arrays), device=device, **options)


def results(node, count=1):
    return samples_of(pipeline_of(node, batch_size=count))


@pytest.mark.parametrize("form", FORMS)
def test_the_gpu_decodes_to_pillows_pixels(form):
    file = FORMS[form]()
    expected = np.asarray(upright(io.BytesIO(file)))
    np.testing.assert_array_equal(results(decoding(file))[0], expected)
    small, exact = (
        results(fn.resize(x, size=(7, 7)))[0] for x in (decoding(file), given(expected))
    )
    np.testing.assert_array_equal(small, exact)


@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_pictures_of_a_few_pixels(subsampling):
    sizes = list(itertools.product([1, 2, 4, 5, 8, 17], [1, 2, 3, 16]))
    files = [jpeg(NOISE.crop((0, 0, *size)), subsampling=subsampling) for size in sizes]
    for actual, file in zip(results(decoding(*files), len(files)), files, strict=True):
        np.testing.assert_array_equal(actual, upright(io.BytesIO(file)))


@pytest.mark.parametrize("colours", [types.RGB, types.BGR, types.GRAY])
def test_crops_of_turned_pictures_are_the_cpus(tmp_path, colours):
    paths = [
        save_turned(photo(53, 42), tmp_path / f"{turn}{kind}.jpg", turn, subsampling=kind)
        for turn, kind in itertools.product(range(1, 9), range(3))
    ]
    files, _ = fn.readers.file(files=paths * 3)
    crops = [
        fn.decoders.image_random_crop(files, device=device, output_type=colours, seed=3)
        for device in ("mixed", "cpu")
    ]
    for ours, theirs in pipeline_of(*crops, batch_size=24):
        assert (ours.device, theirs.device) == ("gpu", "cpu")
        for actual, expected in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_other_files_go_through_the_cpus_decoders(tmp_path):
    image = photo(45, 38)
    image.save(tmp_path / "baseline.jpg")
    image.save(tmp_path / "progressive.jpg", progressive=True)
    image.convert("CMYK").save(tmp_path / "inks.jpg")
    image.convert("P").save(tmp_path / "palette.JPEG", "PNG")
    image.save(tmp_path / "lossless.webp", lossless=True)
    image.save(tmp_path / "plain.bmp")
    save_turned(image, tmp_path / "turned.jpg", 6, progressive=True)
    paths = sorted(tmp_path.iterdir())
    for actual, path in zip(results(decoded(*paths, device="mixed"), 7), paths, strict=True):
        assert mean_error(actual, upright(path)) < (0.5 if path.name == "inks.jpg" else 1e-9)


DAMAGE = {
    "cut off": lambda file, at: file[:at],
    "cut off and closed": lambda file, at: file[:at] + b"\xff\xd9",
    "a part missing": lambda file, at: file[:at] + file[at + 700 :],
    "a stray marker": lambda file, at: file[:at] + b"\xff\xd5" + file[at:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_as_on_the_cpu(tmp_path, damage):
    paths = save_photos(tmp_path, 5, size=(120, 90))
    file = paths[1].read_bytes()
    paths[1].write_bytes(DAMAGE[damage](file, len(file) // 2))
    messages = []
    for device in "cpu", "mixed":
        pipeline = pipeline_of(decoded(*paths, device=device), batch_size=3)
        with pytest.raises(octavo.InputError, match=r"001\.jpg") as error:
            pipeline.run()
        messages.append(str(error.value))
        np.testing.assert_array_equal(pipeline.run()[0].at(0), upright(paths[3]))
    assert messages[0] == messages[1]

    files, labels = fn.readers.file(files=paths)
    images = fn.decoders.image(files, device="mixed")
    skipping = pipeline_of(labels.gpu(), images, labels, batch_size=3, skip_errors=True)
    moved, images, labels = skipping.run()
    assert moved.as_array().tolist() == labels.as_array().tolist() == [[0], [2]]
    np.testing.assert_array_equal(images.as_array(), [upright(paths[0]), upright(paths[2])])


@pytest.mark.parametrize("form", ["4:2:0", "restart rows", "grey"])
def test_changed_bytes_give_the_cpus_picture_or_its_error(form):
    random, clean = np.random.default_rng(1), FORMS[form]()
    first = clean.index(b"\xff\xc4")
    files = [np.frombuffer(clean, np.uint8).copy() for _ in range(60)]
    for index, file in enumerate(files):
        count = 1 + index // 4
        file[random.integers(first, len(clean), count)] = random.integers(256, size=count)
    numbers = given(*np.arange(len(files)))
    options = {"batch_size": len(files), "skip_errors": True}
    (ours, our_numbers), (theirs, their_numbers) = (
        pipeline_of(decoding(*files, device=device), numbers, **options).run()
        for device in ("mixed", "cpu")
    )
    assert 0 < len(theirs) < len(files)
    np.testing.assert_array_equal(our_numbers.as_array(), their_numbers.as_array())
    np.testing.assert_array_equal(ours.as_array(), theirs.as_array())
