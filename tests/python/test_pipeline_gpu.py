"""The pipeline's ops and batches on the GPU."""

import pickle

import numpy as np
import pytest
from PIL import Image

import octavo
from devices import is_emulated, library_on_gpu
from octavo.data import fn, pipeline_def, to_tf, to_torch, types
from pipelines import given, mean_error, photo, pipeline_of, result_of, samples_of, save_photos

pytestmark = pytest.mark.cuda

PIXELS = np.asarray(photo(43, 37))
NORMAL = {"mean": [124, 116, 104], "std": [58, 57, 56]}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return save_photos(tmp_path_factory.mktemp("photos"), 7, size=(70, 50))


@pipeline_def(batch_size=3, num_threads=2, seed=1)
def train(paths, device="mixed", size=16):
    files, labels = fn.readers.file(files=paths, random_shuffle=True)
    images = fn.random_resized_crop(fn.decoders.image(files, device=device), size=size)
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **NORMAL), labels


def epochs(pipeline, count=2):
    return np.array([sample for _ in range(count) for sample in samples_of(pipeline)])


def test_the_training_recipe_gives_the_cpus_numbers_on_any_number_of_threads(photos):
    expected = epochs(train(photos, "cpu"))
    for threads in 1, 4:
        np.testing.assert_array_equal(epochs(train(photos, num_threads=threads)), expected)
    np.testing.assert_array_equal(epochs(pickle.loads(pickle.dumps(train(photos)))), expected)


@pytest.mark.parametrize(
    ("interp", "pillows"),
    [
        (types.INTERP_NN, Image.Resampling.NEAREST),
        (types.INTERP_LINEAR, Image.Resampling.BILINEAR),
        (types.INTERP_CUBIC, Image.Resampling.BICUBIC),
        (types.INTERP_LANCZOS3, Image.Resampling.LANCZOS),
    ],
)
@pytest.mark.parametrize("size", [(12, 17), (80, 70), (1, 1)])
def test_a_batch_of_different_sizes_is_resized_as_pillow_does(interp, pillows, size):
    images = [photo(*each) for each in [(43, 37), (5, 90), (200, 130), (1, 1)]]
    arrays = given(*map(np.asarray, images))
    outputs = [fn.resize(x, size=size, interp_type=interp) for x in (arrays.gpu(), arrays)]
    ours, theirs = pipeline_of(*outputs, batch_size=4).run()
    np.testing.assert_array_equal(ours, theirs)
    for actual, image in zip(ours, images, strict=True):
        assert mean_error(actual, image.resize(size[::-1], pillows)) < 1


def normalized(**options):
    return lambda x: fn.crop_mirror_normalize(x, **{**NORMAL, **options})


def resized(x):
    return fn.resize(x, size=(20, 30))


# What to do, and by how much a number may then differ from the CPU's.
RECIPES = {
    "copy": (fn.copy, 0),
    "crop": (lambda x: fn.crop(x, crop=(9, 11), crop_pos_x=0.2), 0),
    "flips": (lambda x: fn.flip(resized(x), vertical=1), 0),
    "flip, then resize": (lambda x: resized(fn.flip(x)), 0),
    "two resizes": (lambda x: fn.resize(resized(x), size=(31, 9), antialias=False), 0),
    "float16": (normalized(dtype=types.FLOAT16, mirror=1, output_layout="HWC"), 0),
    "int8": (normalized(dtype=types.INT8, scale=90), 0),
    "uint8": (normalized(dtype=types.UINT8, scale=90, shift=128), 0),
    "four channels": (normalized(pad_output=True, output_layout="HWC"), 0),
    "padded crop": (normalized(crop=(50, 30), out_of_bounds_policy="pad", fill_values=-3), 0),
    "resize of floats": (lambda x: resized(normalized()(x)), 1e-6),
    "cast": (lambda x: fn.cast(fn.flip(x), dtype=types.INT64), 0),
    "two casts": (lambda x: fn.cast(normalized(dtype=types.FLOAT16)(x), dtype=types.INT16), 0),
    "pad": (lambda x: fn.pad(fn.flip(x), align=8, fill_value=7), 0),
    "pad planes": (lambda x: fn.pad(normalized()(x), axis_names="CW", shape=(5, 50)), 0),
    "color_twist": (lambda x: fn.color_twist(resized(x), hue=40, contrast=1.6), 0),
    "twist to floats": (lambda x: fn.color_twist(x, saturation=0.3, dtype=types.FLOAT), 1e-4),
    "rotate": (lambda x: fn.rotate(x, angle=31, fill_value=300), 1),
    "right angle": (lambda x: fn.rotate(x, angle=90, interp_type=types.INTERP_NN), 0),
    "rotated planes": (lambda x: fn.rotate(normalized()(x), angle=-70, keep_size=True), 1e-5),
    "a long chain": (
        lambda x: normalized(crop=8)(fn.color_twist(fn.rotate(resized(x), angle=180), hue=9)),
        0,
    ),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_op_gives_what_it_does_on_the_cpu(recipe):
    work, tolerance = RECIPES[recipe]
    images = given(PIXELS, PIXELS[::-1, 3:], np.asarray(photo(35, 48)), layout="HWC")
    ours, theirs = pipeline_of(work(images.gpu()), work(images), batch_size=3).run()
    assert (ours.device, ours.layout(), ours.shape()) == ("gpu", theirs.layout(), theirs.shape())
    for actual, expected in zip(ours, theirs, strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "float16", "float64"])
@pytest.mark.parametrize("channels", [(), (1,), (5,)])
def test_images_have_any_type_and_channels(dtype, channels):
    pixels = np.random.default_rng(0).uniform(0, 120, (9, 8, *channels)).astype(dtype)
    np.testing.assert_array_equal(result_of(fn.flip(given(pixels).gpu())), pixels[:, ::-1])
    ours, theirs = (result_of(fn.resize(given(pixels), size=5, device=d)) for d in ("gpu", "cpu"))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_samples_of_one_batch_may_take_different_steps():
    images, flips = given(*[PIXELS] * 4), given(*np.array([0, 1, 1, 0]))
    outputs = [resized(fn.flip(x, horizontal=flips)) for x in (images.gpu(), images)]
    np.testing.assert_array_equal(*pipeline_of(*outputs, batch_size=4).run())


def test_any_array_goes_to_the_gpu():
    arrays = [np.arange(size, dtype=np.int16).reshape(-1, 1) for size in (8, 0, 3, 40_000)]
    outputs = given(*arrays).gpu(), given(*arrays, device="gpu"), given(*[arrays[1]] * 4).gpu()
    *batches, empty = pipeline_of(*outputs, batch_size=4).run()
    assert empty.as_array().shape == (4, 0, 1)
    for batch in batches:
        assert batch.device == "gpu"
        assert [sample.tolist() for sample in batch] == [array.tolist() for array in arrays]


def test_a_batch_too_large_for_one_launch_is_made_in_parts():
    if is_emulated():
        pytest.skip("needs a real GPU")
    numbers = np.arange(70_000)
    (batch,) = pipeline_of(given(*numbers).gpu(), batch_size=len(numbers)).run()
    np.testing.assert_array_equal(batch, numbers)

    images = [PIXELS + index for index in range(12)]
    large = fn.rotate(given(*images).gpu(), angle=0, size=(6001, 6001))
    (batch,) = pipeline_of(fn.crop(large, crop=(37, 43)), batch_size=len(images)).run()
    np.testing.assert_array_equal(batch, images)


def test_each_output_knows_its_device_and_outlives_its_pipeline(photos):
    pipeline = train(photos)
    images, labels = pipeline.run()
    assert (images.device, labels.device) == ("gpu", "cpu")
    assert (images.__dlpack_device__(), labels.__dlpack_device__()) == ((2, 0), (1, 0))
    held, copy = images.as_tensor(), images.as_array()
    assert isinstance(held, octavo.CudaArray)
    del images
    for _ in range(10):
        pipeline.run()
    del pipeline
    np.testing.assert_array_equal(held.numpy(), copy)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: fn.decoders.image(x, device="gpu"), "device='mixed'"),
        (lambda x: fn.decoders.image(x.gpu(), device="mixed"), "input on the host"),
        (lambda x: fn.flip(x, device="mixed"), "only a decoder"),
        (lambda x: fn.flip(x.gpu(), device="cpu"), "input on the host"),
        (lambda x: x.gpu().cpu(), r"as_cpu\(\)"),
        (
            lambda x: fn.flip(x, horizontal=fn.random.coin_flip().gpu()),
            "'horizontal' is on the GPU",
        ),
        (lambda x: fn.random.coin_flip(device="gpu"), r"\.gpu\(\)"),
        (lambda x: fn.cast(fn.flip(x.gpu()), dtype="bfloat16"), "bfloat16"),
    ],
)
def test_what_cannot_run_where_it_is_placed_is_refused(make, message):
    with pytest.raises(octavo.Error, match=message):
        result_of(make(given(PIXELS)))


def test_another_gpu_is_chosen_by_the_environment(photos):
    with pytest.raises(octavo.UnsupportedError, match="CUDA_VISIBLE_DEVICES"):
        train(photos, device_id=1).run()


@pytest.mark.parametrize(("device", "kind"), [(None, "cuda"), ("cuda", "cuda"), ("cpu", "cpu")])
def test_torch_gets_labels_where_it_gets_images(photos, device, kind):
    library_on_gpu("torch")
    batches = zip(to_torch(train(photos), device=device), train(photos, "cpu"), strict=True)
    for tensors, expected in batches:
        for tensor, batch in zip(tensors, expected, strict=True):
            assert tensor.device.type == kind
            np.testing.assert_array_equal(tensor.cpu(), batch)


def test_tensorflow_gets_batches_from_both_devices(photos):
    pytest.importorskip("tensorflow")
    for tensors, expected in zip(to_tf(train(photos)), train(photos, "cpu"), strict=True):
        for tensor, batch in zip(tensors, expected, strict=True):
            np.testing.assert_array_equal(tensor.numpy(), batch)


def test_a_batch_may_be_dropped_while_a_stream_has_yet_to_read_it(photos):
    torch = library_on_gpu("torch")
    pipeline, copies = train(photos, size=128), []
    pipeline.build()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        for _ in range(30):
            copies.append(torch.from_dlpack(pipeline.run()[0]).clone())
    torch.cuda.synchronize()
    expected = train(photos, "cpu", size=128)
    for copy in copies:
        np.testing.assert_array_equal(copy.cpu(), expected.run()[0])


def test_the_gpus_memory_stays_flat(photos):
    torch = library_on_gpu("torch")
    pipeline = train(photos, size=512)
    addresses = {torch.from_dlpack(pipeline.run()[0]).data_ptr() for _ in range(300)}
    assert len(addresses) < 100
