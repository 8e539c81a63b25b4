"""The pipeline's ops, against Pillow, NumPy and values that DALI 1.53 gave."""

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
    result_of,
    samples_of,
    save_turned,
    upright,
)

FILTERS = {
    types.INTERP_NN: Image.Resampling.NEAREST,
    types.INTERP_LINEAR: Image.Resampling.BILINEAR,
    types.INTERP_TRIANGULAR: Image.Resampling.BILINEAR,
    types.INTERP_CUBIC: Image.Resampling.BICUBIC,
    types.INTERP_LANCZOS3: Image.Resampling.LANCZOS,
}
PIXELS = np.asarray(photo(83, 71))
MEAN, STD = np.array([124, 116, 104]), np.array([58, 57, 56])


@pytest.mark.parametrize("interp", FILTERS)
@pytest.mark.parametrize("size", [(24, 31), (150, 140), (3, 200), (1, 1), (71, 40)])
def test_each_filter_is_pillows(interp, size):
    noise = np.random.default_rng(0).integers(0, 2, PIXELS.shape, np.uint8) * 255
    # For a flat size Pillow takes the columns first, and so clips the noise's overshoot elsewhere.
    for pixels in PIXELS, PIXELS[..., 0], *([] if size == (3, 200) else [noise]):
        actual = result_of(fn.resize(given(pixels), size=size, interp_type=interp))
        assert mean_error(actual, Image.fromarray(pixels).resize(size[::-1], FILTERS[interp])) < 0.3


def test_floats_are_resized_as_floats():
    pixels = PIXELS[..., 0].astype(np.float32) / 255
    expected = Image.fromarray(pixels).resize((30, 20), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(
        result_of(fn.resize(given(pixels), size=(20, 30))), expected, atol=1e-4
    )


def test_antialiasing_can_be_turned_off():
    row = np.array([[0, 10, 30, 200, 0, 50, 70, 200]], np.uint8)
    assert result_of(fn.resize(given(row), size=(1, 2), antialias=False)).tolist() == [[20, 60]]


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ({"resize_x": 40}, (20, 40)),
        ({"resize_x": 40, "mode": "stretch"}, (60, 40)),
        ({"resize_shorter": 30}, (30, 60)),
        ({"resize_longer": 30}, (15, 30)),
        ({"size": 32}, (32, 32)),
        ({"size": (48, 64), "mode": "not_larger"}, (32, 64)),
        ({"size": 80, "mode": "not_smaller", "max_size": 140}, (70, 140)),
    ],
)
def test_ways_to_give_a_size(arguments, shape):
    assert result_of(fn.resize(given(np.zeros((60, 120), np.uint8)), **arguments)).shape == shape


def test_a_rounded_size_keeps_the_scale_unless_told_not_to():
    image = Image.fromarray(PIXELS)  # 83 wide becomes 37.4.
    margin = (83 - 37 * 71 / 32) / 2
    for subpixel, box in (True, (margin, 0, 83 - margin, 71)), (False, None):
        actual = result_of(fn.resize(given(PIXELS), resize_shorter=32, subpixel_scale=subpixel))
        assert mean_error(actual, image.resize((37, 32), Image.Resampling.BILINEAR, box)) < 0.1


JPEG_FORMS = [
    {},
    {"subsampling": 0, "quality": 100},
    {"subsampling": 1, "optimize": True},
    {"progressive": True},
    {"restart_marker_blocks": 3},
    {"restart_marker_rows": 1, "mode": "L", "quality": 98},
    {"mode": "CMYK"},
]


@pytest.mark.parametrize(
    ("orientation", "form"), [*((1, form) for form in JPEG_FORMS), *((o, {}) for o in range(2, 9))]
)
def test_decoding_a_crop_gives_that_part_of_the_whole(tmp_path, orientation, form):
    image = photo(203, 155).convert(form.get("mode", "RGB"))
    path = save_turned(image, tmp_path / "a.jpg", orientation, **form)
    whole = result_of(decoded(path))
    np.testing.assert_allclose(whole, upright(path), atol=1)
    y, x = fn.random.uniform(range=(0, 1)), fn.random.uniform(range=(0, 1))
    crops = fn.crop(decoded(*[path] * 48), crop=(17, 18), crop_pos_y=y, crop_pos_x=x)
    for crop, *place in zip(*pipeline_of(crops, y, x, batch_size=48).run(), strict=True):
        top, left = np.round(np.array(place) * (np.array(whole.shape[:2]) - (17, 18))).astype(int)
        np.testing.assert_array_equal(crop, whole[top : top + 17, left : left + 18])


@pytest.mark.parametrize("form", JPEG_FORMS[:3] + JPEG_FORMS[4:6])
def test_a_jpeg_with_changed_codes_is_refused_or_read_as_in_pillow(tmp_path, form):
    path = tmp_path / "a.jpg"
    photo(203, 155).convert(form.get("mode", "RGB")).save(path, **form)
    good = np.fromfile(path, np.uint8)
    random = np.random.default_rng(0)
    outcomes = set()
    for _ in range(60):
        changed = good.copy()
        at = random.integers(700, len(good) - 8)
        changed[at : at + 4] = random.integers(0, 256, 4)
        changed.tofile(path)
        try:
            actual = result_of(decoded(path))
        except octavo.InputError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            np.testing.assert_allclose(actual, upright(path), atol=1)
    assert "read" in outcomes


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_of_sharp_colours_shrinks_as_in_pillow(tmp_path, orientation):
    y, x = np.indices((701, 803))
    stripes = Image.fromarray(np.stack([x % 7 < 3, y % 5 < 2, x < 0], 2).astype(np.uint8) * 255)
    path = save_turned(stripes, tmp_path / "a.jpg", orientation)
    expected = upright(path).resize((50, 50), Image.Resampling.BILINEAR)
    assert mean_error(result_of(fn.resize(decoded(path), size=50)), expected) < 0.3


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_colour_orders(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    photo(30, 20).save(path)
    image = upright(path)
    assert mean_error(result_of(decoded(path, output_type=types.BGR))[..., ::-1], image) < 0.1
    assert (
        mean_error(result_of(decoded(path, output_type=types.GRAY))[..., 0], image.convert("L"))
        < 0.1
    )


@pytest.mark.parametrize("source", [np.uint8, np.float32])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8", "int16"])
def test_crop_mirror_normalize(source, layout, dtype):
    node = fn.crop_mirror_normalize(
        given(PIXELS.astype(source)),
        **{"crop": (41, 33), "mirror": True, "mean": MEAN, "std": STD, "scale": 90, "shift": 3},
        **{"dtype": dtype, "output_layout": layout},
    )
    expected = 90 * (PIXELS[15:56, 25:58][:, ::-1] - MEAN) / STD + 3
    expected = expected.transpose(2, 0, 1) if layout == "CHW" else expected
    actual = result_of(node)
    assert actual.dtype == dtype
    if "int" in dtype:
        expected = expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=0.501 if "int" in dtype else 1e-3)


def test_padding_is_in_the_results_units_and_a_fourth_channel_is_zero():
    pixels = np.array([[[2, 4, 6]]], np.uint8)
    options = {"out_of_bounds_policy": "pad", "fill_values": (7, 8, 9), "pad_output": True}
    actual = result_of(
        fn.crop_mirror_normalize(given(pixels), crop=(1, 2), std=2, mirror=1, **options)
    )
    assert actual[:, 0].tolist() == [[1, 7], [2, 8], [3, 9], [0, 0]]


@pytest.mark.parametrize(
    ("width", "options", "expected"),
    [
        (2, {}, [2, 3]),
        (2, {"rounding": "truncate"}, [1, 2]),
        (8, {"out_of_bounds_policy": "pad", "fill_values": 9}, [9, 9, 0, 1, 2, 3, 4, 9]),
        (8, {"out_of_bounds_policy": "trim_to_shape"}, [0, 1, 2, 3, 4]),
    ],
)
def test_where_a_crop_lies(width, options, expected):
    row = given(np.arange(5, dtype=np.uint8).reshape(1, 5, 1))
    assert result_of(fn.crop(row, crop_w=width, **options)).ravel().tolist() == expected


STEPS = [
    lambda x: fn.resize(x, size=(40, 52)),
    lambda x: fn.crop(x, crop=(30, 21), crop_pos_x=0.2, crop_pos_y=0.9),
    lambda x: fn.crop(x, crop=(35, 90), out_of_bounds_policy="pad", fill_values=(1, 2, 3)),
    lambda x: fn.flip(x, vertical=1),
    lambda x: fn.cast(x, dtype=types.INT8),
    lambda x: fn.crop_mirror_normalize(x, mean=MEAN, std=0.3, mirror=1),
]


def test_fusing_ops_never_changes_the_result():
    for steps in itertools.product(STEPS, repeat=3):
        fused = given(PIXELS, layout="HWC")
        apart, layout = PIXELS, "HWC"
        for step in steps:
            fused = step(fused)
            (batch,) = pipeline_of(step(given(apart, layout=layout)), num_threads=1).run()
            apart, layout = batch.at(0), batch.layout()
        np.testing.assert_array_equal(result_of(fused), apart)


def test_flip():
    np.testing.assert_array_equal(result_of(fn.flip(given(PIXELS))), PIXELS[:, ::-1])
    actual = result_of(fn.flip(given(PIXELS), horizontal=0, vertical=1))
    np.testing.assert_array_equal(actual, PIXELS[::-1])


def test_cast_rounds_and_saturates():
    values = given(np.array([0.4, 1.6, -1.6, 300, -300], np.float32))
    assert result_of(fn.cast(values, dtype=types.INT8)).tolist() == [0, 2, -2, 127, -128]


@pytest.mark.parametrize(
    ("arguments", "shapes"),
    [
        ({}, [(5, 4), (5, 4)]),
        ({"axes": -1}, [(2, 4), (5, 4)]),
        ({"axis_names": "H", "shape": 3, "align": 2}, [(4, 4), (6, 3)]),
    ],
)
def test_pad(arguments, shapes):
    arrays = np.arange(8).reshape(2, 4), np.arange(15).reshape(5, 3)
    node = fn.pad(given(*arrays, layout="HW"), fill_value=-1, **arguments)
    results = samples_of(pipeline_of(node, batch_size=2))
    for result, array, shape in zip(results, arrays, shapes, strict=True):
        ends = [(0, size) for size in np.subtract(shape, array.shape)]
        np.testing.assert_array_equal(result, np.pad(array, ends, constant_values=-1))


def test_rotate():
    np.testing.assert_array_equal(result_of(fn.rotate(given(PIXELS), angle=90)), np.rot90(PIXELS))
    sizes = [result_of(fn.rotate(given(PIXELS[:11, :20]), angle=a)).shape[:2] for a in (10, 45, 60)]
    assert sizes == [(15, 22), (22, 23), (24, 21)]
    for interp in types.INTERP_NN, types.INTERP_LINEAR:
        node = fn.rotate(given(PIXELS), angle=25, keep_size=True, fill_value=7, interp_type=interp)
        actual = result_of(node)
        expected = np.asarray(Image.fromarray(PIXELS).rotate(25, FILTERS[interp]))
        assert mean_error(actual[15:-15, 15:-15], expected[15:-15, 15:-15]) < 0.6
        assert actual[0, 0].tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"hue": 90}, [[13.1, 62.7, -95.0], [25.7, 55.2, 163.5], [61.1, -17.9, 31.8]]),
        ({"saturation": 0}, [[29.9] * 3, [58.7] * 3, [11.4] * 3]),
        ({"contrast": 0.5, "brightness": 2}, np.eye(3) * 100 + 128),
    ],
)
def test_color_twist(arguments, expected):
    primaries = np.tile(np.eye(3, dtype=np.uint8) * 100, (7, 1, 1))
    floats = result_of(fn.color_twist(given(primaries), dtype=types.FLOAT, **arguments))
    # DALI's YIQ coefficients differ in their third digit, and tint grey.
    np.testing.assert_allclose(floats, [expected] * 7, atol=0.5)
    levels = result_of(fn.color_twist(given(primaries), **arguments))
    np.testing.assert_array_equal(levels, floats.clip(0, 255).round())


def test_random_numbers_have_their_distributions():
    nodes = (
        fn.random.coin_flip(probability=0.2),
        fn.random.uniform(),
        fn.random.uniform(),
        fn.random.uniform(values=[3, 5], shape=[2]),
    )
    coins, first, second, chosen = map(np.from_dlpack, pipeline_of(*nodes, batch_size=4000).run())
    assert (coins.dtype, first.dtype, chosen.shape) == (np.int32, np.float32, (4000, 2))
    assert coins.mean() == pytest.approx(0.2, abs=0.03)
    np.testing.assert_allclose(np.quantile(first, [0, 0.25, 0.5, 1]), [-1, -0.5, 0, 1], atol=0.06)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
    assert np.unique(chosen).tolist() == [3, 5]


def test_random_crops_keep_to_their_ranges_and_one_seed_gives_one_window(tmp_path):
    path = tmp_path / "places.png"
    Image.fromarray(np.indices((120, 160, 1), np.uint8)[..., 0].transpose(1, 2, 0)).save(path)
    files, _ = fn.readers.file(files=[path] * 200)
    windows = fn.decoders.image_random_crop(files, seed=3)
    resized = fn.random_resized_crop(fn.decoders.image(files), size=(32, 48), seed=3)
    pairs = list(zip(*pipeline_of(windows, resized, batch_size=200).run(), strict=True))
    heights, widths = np.array([window.shape[:2] for window, _ in pairs]).T
    assert 0.075 < min(heights * widths) / (120 * 160) < 0.12
    assert max(heights * widths) / (120 * 160) > 0.85
    assert 0.73 < min(widths / heights) < 0.78
    assert 1.29 < max(widths / heights) < 1.37
    for window, small in pairs:
        expected = Image.fromarray(window).resize((48, 32), Image.Resampling.BILINEAR)
        assert mean_error(small, expected) < 0.1


def test_a_random_crop_of_a_sliver_falls_back_to_the_largest_that_fits(tmp_path):
    photo(300, 3).save(tmp_path / "a.png")
    files, _ = fn.readers.file(files=[tmp_path / "a.png"])
    assert result_of(fn.decoders.image_random_crop(files)).shape == (3, 4, 3)


@pytest.mark.parametrize(
    ("op", "arguments", "words"),
    [
        (fn.resize, {"size": 8, "roi_start": (0, 0)}, "resize.*'roi_start' is not supported"),
        (fn.resize, {"sise": 8, "resize_x": 3}, "'sise'.*'size'"),
        (fn.resize, {"size": 8, "resize_x": 8}, "only one of"),
        (fn.resize, {}, "give one of"),
        (fn.resize, {"size": 1e12}, "'size' must be"),
        (fn.resize, {"size": 1e6}, "pixels|memory"),
        (fn.resize, {"size": float("nan")}, "finite"),
        (fn.resize, {"size": "big"}, "expected numbers for 'size'"),
        (
            fn.resize,
            {"size": 8, "interp_type": types.INTERP_GAUSSIAN},
            "'gaussian' is not supported",
        ),
        (fn.crop, {"crop": (100, 10)}, "sample 0.*100 high.*only 71"),
        (fn.crop_mirror_normalize, {"mean": (1, 2)}, "one value or 3 for 'mean'"),
        (fn.crop_mirror_normalize, {"std": 0}, "'std' cannot be 0"),
        (fn.random_resized_crop, {"size": 8, "random_area": (2, 1)}, "'random_area'"),
        (fn.decoders.image, {}, "bytes of a file"),
        (fn.cast, {}, "'dtype' is required"),
        (fn.flip, {"device": "tpu"}, "'tpu'"),
    ],
)
def test_a_wrong_argument_is_named(op, arguments, words):
    with pytest.raises(octavo.Error, match=words):
        result_of(op(given(PIXELS), **arguments))
