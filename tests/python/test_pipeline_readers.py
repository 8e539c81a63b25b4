"""The pipeline's readers, on files that Pillow, NumPy, TensorFlow and tarfile wrote."""

import gzip
import io
import tarfile

import numpy as np
import pytest
from PIL import Image

import octavo
from octavo.data import Pipeline, fn, tfrecord, types
from pipelines import mean_error, photo, pipeline_of, samples_of, save_turned, upright


def read(*outputs, **options):
    """For each sample of an epoch, its outputs: as bytes if they are uint8, else as lists."""
    return [
        tuple(s.tobytes() if s.dtype == np.uint8 else s.tolist() for s in samples)
        for batches in pipeline_of(*outputs, batch_size=2, **options)
        for samples in zip(*batches, strict=True)
    ]


def write_files(folder, *names):
    """Each holds its own name."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def test_a_label_is_the_folders_place(tmp_path):
    write_files(tmp_path, "dog/b.jpg", "dog/deep/a.PNG", "cat/z.jpg", "cow/notes.txt", "cover.jpg")
    assert read(*fn.readers.file(file_root=tmp_path)) == [
        (b"cat/z.jpg", [0]),
        (b"dog/b.jpg", [2]),
        (b"dog/deep/a.PNG", [2]),
    ]
    assert read(*fn.readers.file(file_root=tmp_path, file_filters="*.txt")) == [
        (b"cow/notes.txt", [1])
    ]
    reader = fn.readers.file(file_root=tmp_path, dir_filters=["d*"], file_filters=["*.png"])
    assert read(*reader) == [(b"dog/deep/a.PNG", [0])]
    assert read(*fn.readers.file(file_root=tmp_path / "cat")) == [(b"cat/z.jpg", [0])]
    with pytest.raises(octavo.InputError, match="cow' has no samples"):
        read(*fn.readers.file(file_root=tmp_path / "cow"))


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
def test_a_folder_as_people_have_them_decodes_as_in_pillow(tmp_path):
    folder = tmp_path / "class"
    write_files(folder, ".DS_Store", "._x.jpg", "README")
    image = photo(37, 22)
    image.save(folder / "0.JPEG", "png")
    save_turned(image, folder / "1.jpg", 6)
    for name in "L.jpg", "CMYK.jpg", "P.png", "RGBA.png", "RGB.webp", "RGB.bmp", "RGB.tiff":
        image.convert(name.split(".")[0]).save(folder / f"2{name}")
    expected = [upright(path) for path in sorted(folder.glob("[012]*"))]
    Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257).save(folder / "3.png")
    expected.append(image.convert("L").convert("RGB"))

    images = fn.decoders.image(fn.readers.file(file_root=tmp_path)[0])
    for actual, picture in zip(
        samples_of(pipeline_of(images, batch_size=4)), expected, strict=True
    ):
        assert mean_error(actual, picture) < 0.1


@pytest.mark.parametrize(
    "text",
    [
        "my cat 2.jpg 3\nsub/é.jpg 14\n",
        "my cat 2.jpg 3\r\nsub/é.jpg 14\r\n",
        "\ufeffmy cat 2.jpg 3\nsub/é.jpg 14",
        "my cat 2.jpg\t3\nsub/é.jpg\t\t14\t\n",
        "\n\nmy cat 2.jpg 3\n  \n  sub/é.jpg   14  \n\n",
        '"my cat 2.jpg",3.0\nsub\\é.jpg;14\n',
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    write_files(tmp_path / "data", "my cat 2.jpg", "sub/é.jpg")
    expected = [(b"my cat 2.jpg", [3]), ("sub/é.jpg".encode(), [14])]
    for path, root in (tmp_path / "data/list", None), (tmp_path / "list", tmp_path / "data"):
        path.write_bytes(text.encode())
        assert read(*fn.readers.file(file_list=path, file_root=root)) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a.jpg 1\n\nb.jpg cat\n", "line 3.*b.jpg cat"),
        ("a.jpg 1\n".encode("utf-16"), "UTF-16"),
        (b"\n", "no samples"),
    ],
)
def test_a_list_that_cannot_be_read_says_why(tmp_path, content, words):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(octavo.InputError, match=words):
        read(*fn.readers.file(file_list=tmp_path / "list"))


def test_numpy_readers_go_in_step(tmp_path):
    for index in range(5):
        np.save(tmp_path / f"{index}.x.npy", np.asfortranarray([[index, 1], [2, 3]], ">f4"))
        np.save(tmp_path / f"{index}.y.npy", index)
    x, y = (
        fn.readers.numpy(file_root=tmp_path, file_filter=f"*.{name}.npy", random_shuffle=True)
        for name in "xy"
    )
    assert sorted(read(x, y)) == [([[index, 1], [2, 3]], index) for index in range(5)]
    (tmp_path / "list").write_text("3.y.npy\r\n1.y.npy\r\n")
    listed = fn.readers.numpy(file_list=tmp_path / "list")
    assert read(listed) == [(3,), (1,)]
    with pytest.raises(octavo.InputError, match=r"in step.*5 and 2"):
        read(x, listed)


FEATURES = {
    "image": tfrecord.FixedLenFeature((), tfrecord.string, ""),
    "label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
    "boxes": tfrecord.VarLenFeature(tfrecord.float32, 0.0),
    "absent": tfrecord.FixedLenFeature([2], tfrecord.int64, 7),
}


def write_records(path, compression=""):
    """Returns what FEATURES should read."""
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for index in range(3):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(b"abc" * (index + 5))
            example.features.feature["label"].int64_list.value.append(index - 1)
            example.features.feature["boxes"].float_list.value.extend([0.5] * index)
            writer.write(example.SerializeToString())
    return [(b"abc" * (index + 5), [index - 1], [0.5] * index, [7, 7]) for index in range(3)]


def read_records(path, features=FEATURES, **options):
    return read(*fn.readers.tfrecord(path=path, features=features, **options).values())


def test_tfrecords_plain_and_compressed(tmp_path):
    paths = [tmp_path / name for name in ("plain", "gzip", "zlib")]
    for path, compression in zip(paths, ("", "GZIP", "ZLIB"), strict=True):
        expected = write_records(path, compression)
    assert read_records(paths) == expected * 3
    (tmp_path / "joined").write_bytes(paths[1].read_bytes() * 2)
    assert read_records(tmp_path / "joined") == expected * 2

    first = int.from_bytes(paths[0].read_bytes()[:8], "little") + 16
    (tmp_path / "index").write_text(f"0 {first}\n")
    assert read_records(paths[0], index_path=tmp_path / "index") == expected[:1]
    for feature, words in [
        ({"lable": tfrecord.FixedLenFeature([], tfrecord.int64)}, "no 'lable'.*'label'"),
        ({"label": tfrecord.FixedLenFeature([], tfrecord.float32)}, "float32, found int64"),
        ({"label": tfrecord.FixedLenFeature([2], tfrecord.int64)}, r"1 values.*\[2\]"),
    ]:
        with pytest.raises(octavo.InputError, match=words):
            read_records(paths[0], feature)


def test_any_changed_byte_of_a_tfrecord_is_an_error_with_file_and_offset(tmp_path):
    path = tmp_path / "data.tfrecord"
    write_records(path)
    good = path.read_bytes()
    second = int.from_bytes(good[:8], "little") + 16
    for at in range(second + 20):
        path.write_bytes(good[:at] + bytes([good[at] ^ 0x40]) + good[at + 1 :])
        offset = 0 if at < second else second
        with pytest.raises(octavo.InputError, match=rf"data\.tfrecord', offset {offset}:"):
            read_records(path)
    for content in good[:-5], gzip.compress(good)[:-20]:
        path.write_bytes(content)
        with pytest.raises(octavo.InputError, match=r"data\.tfrecord.*cut off"):
            read_records(path)


def write_tar(path, names, mode="w", form=tarfile.PAX_FORMAT):
    """Each member holds the last four letters of its name."""
    with tarfile.open(path, mode, format=form) as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = 4
            tar.addfile(member, io.BytesIO(name[-4:].encode()))
    return path


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_webdataset(tmp_path, mode, form):
    long = "v1.0" * 30
    names = ["a.cls", "._a.jpg", "a.jpg", f"{long}/b.png", f"{long}/b.cls", "c.jpg", "README"]
    tar = write_tar(tmp_path / "shard.tar", names, mode, form)
    options = {"paths": tar, "ext": ["jpg;png", "cls"]}
    whole = [(b".jpg", b".cls"), (b".png", b".cls")]
    assert read(*fn.readers.webdataset(**options)) == [*whole, (b".jpg", b"")]
    assert read(*fn.readers.webdataset(**options, missing_component_behavior="skip")) == whole
    with pytest.raises(octavo.InputError, match=r"'c' in .*'cls'"):
        read(*fn.readers.webdataset(**options, missing_component_behavior="error"))
    typed = fn.readers.webdataset(
        paths=tar, ext="CLS", case_sensitive_extensions=False, dtypes=types.INT32
    )
    assert read(typed)[0] == ([int.from_bytes(b".cls", "little")],)


def test_a_damaged_tar_is_an_error_with_file_and_offset(tmp_path):
    tar = write_tar(tmp_path / "shard.tar", ["a.jpg", "b.jpg"])
    good = tar.read_bytes()
    for content in good[:1024], good[:1538], good[:1024] + b"x" + good[1025:]:
        tar.write_bytes(content)
        with pytest.raises(octavo.InputError, match=r"shard\.tar', offset 1024"):
            read(fn.readers.webdataset(paths=tar, ext="jpg"))


def numbers_in_one_buffer():
    buffer = np.zeros((), np.int64)
    for number in range(3):
        buffer[...] = number
        yield buffer


def number_at(info):
    if info.idx_in_epoch == 3:
        raise StopIteration
    return info.idx_in_epoch


def batch_at(iteration):
    if iteration == 2:
        raise StopIteration
    return np.arange(3)[2 * iteration : 2 * iteration + 2]


@pytest.mark.parametrize(
    ("source", "batch"),
    [([[0, 1], [2]], True), (batch_at, True), (numbers_in_one_buffer, False), (number_at, False)],
)
def test_an_external_source_gives_an_epoch_in_each_pass(source, batch):
    pipeline = pipeline_of(fn.external_source(source, batch=batch), batch_size=2)
    for _ in range(2):
        assert [numbers.as_array().tolist() for (numbers,) in pipeline] == [[0, 1], [2]]


def test_an_external_source_with_two_outputs_can_cycle():
    outputs = fn.external_source([(1, b"a"), (2, b"bc")], 2, batch=False, cycle=True)
    numbers, texts = pipeline_of(*outputs, batch_size=3).run()
    assert [(n, t.tobytes()) for n, t in zip(numbers, texts, strict=True)] == [
        (1, b"a"),
        (2, b"bc"),
        (1, b"a"),
    ]


def test_feed_input():
    with Pipeline(batch_size=2) as pipeline:
        pipeline.set_outputs(fn.cast(fn.external_source(name="x"), dtype=types.FLOAT))
    pipeline.feed_input("x", [1, 2])
    assert pipeline.run()[0].as_array().tolist() == [1, 2]
    with pytest.raises(octavo.InputError, match="call feed_input"):
        pipeline.run()
    assert pipeline.run(x=np.array([3]))[0].as_array().tolist() == [3]


@pytest.mark.parametrize(
    ("source", "options", "error", "words"),
    [
        (lambda: 1 / 0, {}, ZeroDivisionError, "division"),
        (lambda: np.zeros((9, 9)), {}, octavo.InputError, "2 samples, found 9.*batch=False"),
        (lambda: [1.5], {"dtype": types.FLOAT}, octavo.InputError, "float32, found float64"),
        (lambda: [1, 2.5], {}, octavo.InputError, "int64 and of float64"),
        (lambda: [1], {"layout": "HWC"}, octavo.InputError, "'HWC' does not fit"),
    ],
)
def test_an_external_source_that_goes_wrong(source, options, error, words):
    pipeline = pipeline_of(fn.external_source(source, **options), batch_size=2)
    with pytest.raises(error, match=words):
        pipeline.run()
    with pytest.raises(octavo.UnsupportedError, match="external_source"):
        pipeline.checkpoint()
