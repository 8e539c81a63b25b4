"""What a model receives, seen through `octavo run` on an identity, against Pillow and NumPy."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from helpers import command_error, node, normal, run_command, save_model, value
from pipelines import photo, save_turned, upright

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


def centre(image, width, height, rounding=round):
    left, top = rounding((image.width - width) / 2), rounding((image.height - height) / 2)
    return np.asarray(image.crop((left, top, left + width, top + height)), np.float64)


def assert_within_half_a_level(actual, expected, level=1.0):
    assert actual.shape == np.shape(expected)
    assert np.mean(np.abs(actual.astype(np.float64) - expected) / level) < 0.5


@pytest.fixture
def arguments(tmp_path):
    def make(data, shape, *flags, dtype=np.float32):
        ends = [[value(name, shape, dtype)] for name in "xy"]
        model = save_model(tmp_path / "identity.onnx", [node("Identity", "x", "y")], *ends)
        return ["run", model, "--data", data, "-o", tmp_path / "out.npz", *flags]

    return make


@pytest.fixture
def received(arguments, tmp_path):
    def run(*parts, **options):
        run_command(*arguments(*parts, **options))
        with np.load(tmp_path / "out.npz") as outputs:
            return dict(outputs)

    return run


@pytest.fixture
def picture(tmp_path):
    """A 125x93 image and its file."""
    image = photo(125, 93)
    image.save(tmp_path / "photo.png")
    return image, tmp_path / "photo.png"


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
def test_every_form_of_image_decodes_as_in_pillow(tmp_path, received):
    folder = tmp_path / "images"
    folder.mkdir()
    rgb = photo(37, 22)
    rgba = rgb.copy()
    rgba.putalpha(rgb.getchannel("G"))
    modes = {
        "jpeg": "L RGB CMYK",
        "png": "1 L LA P RGB RGBA",
        "webp": "RGB RGBA",
        "bmp": "1 L P RGB RGBA",
        "tiff": "1 L LA P RGB RGBA CMYK",
    }
    for kind, names in modes.items():
        for mode in names.split():
            rgba.convert(mode).save(folder / f"{kind}-{mode}.JPEG", kind)
        for orientation in range(2, 9) if kind != "bmp" else ():
            save_turned(rgb, folder / f"{kind}-{orientation}", orientation, format=kind)
    rgb.save(folder / "progressive.jpg", progressive=True)
    rgb.save(folder / "lzw.tif", compression="tiff_lzw")
    rgb.save(folder / "moving.webp", save_all=True, append_images=[ImageOps.mirror(rgb)])

    outputs = received(folder, [1, "h", "w", 3], "--preprocess", "raw", dtype=np.uint8)
    files = sorted(folder.iterdir())
    assert len(outputs) == len(files)
    for index, file in enumerate(files):
        expected = np.asarray(upright(file), int)
        np.testing.assert_allclose(outputs[f"y/{index}"][0], expected, atol=1, err_msg=file.name)


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_sixteen_bit_levels_are_scaled(tmp_path, received, name):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(levels * 257).save(tmp_path / name)
    outputs = received(tmp_path / name, ["n", 1, 16, 16], "--preprocess", "raw")
    np.testing.assert_array_equal(outputs["y"][0, 0], levels)


@pytest.mark.parametrize(("name", "problem"), [("a.gif", "GIF"), ("a.tif", "cut off")])
def test_an_unreadable_image_is_named(tmp_path, arguments, name, problem):
    path = tmp_path / name
    photo(40, 40).save(path)
    path.write_bytes(path.read_bytes()[:-1000])
    message = command_error(*arguments(path, [1, 40, 40, 3], "--preprocess", "raw"))
    assert name in message
    assert problem in message


@pytest.mark.parametrize(
    ("flags", "colours", "mean", "std"),
    [
        ("--preprocess torchvision", 1, IMAGENET_MEAN * 255, IMAGENET_STD * 255),
        ("--preprocess keras-tf", 1, 127.5, 127.5),
        ("--preprocess keras-caffe", -1, [103.939, 116.779, 123.68], 1),
        ("--preprocess unit --fit crop", 1, 0, 255),
        ("--preprocess raw --fit crop --bgr --mean 10,20,30 --std 2", -1, [10, 20, 30], 2),
    ],
)
def test_imagenet_recipes(picture, received, flags, colours, mean, std):
    image, path = picture
    pixels = centre(image.resize((43, 32), BILINEAR), 28, 28)[..., ::colours]
    actual = received(path, ["n", 3, 28, 28], *flags.split())["y"][0].transpose(1, 2, 0)
    assert_within_half_a_level(actual, (pixels - mean) / std, 1 / std)


def test_yolo_letterboxes_in_half_precision(picture, received):
    image, path = picture
    expected = Image.new("RGB", (64, 64), (114, 114, 114))
    expected.paste(image.resize((64, 48), BILINEAR), (0, 8))
    actual = received(path, [1, 64, 64, 3], "--preprocess", "yolo", dtype=np.float16)["y"]
    assert actual.dtype == np.float16
    assert_within_half_a_level(actual[0], np.asarray(expected) / 255, 1 / 255)


def test_a_grey_model_without_a_batch_axis_gets_luma(picture, received):
    image, path = picture
    actual = received(path, [20, 30, 1], "--preprocess", "raw", "--fit", "stretch")["y"]
    assert_within_half_a_level(actual[..., 0], image.convert("L").resize((30, 20), BILINEAR))


@pytest.mark.parametrize("resample", [Image.Resampling(number) for number in range(6)])
@pytest.mark.parametrize("size", [(40, 31), (200, 150)])
def test_each_filter_matches_pillow(tmp_path, picture, received, resample, size):
    image, path = picture
    config = {"size": {"width": size[0], "height": size[1]}, "resample": resample}
    config |= {"do_rescale": False, "do_normalize": False}
    (tmp_path / "config.json").write_text(json.dumps(config))
    actual = received(path, [1, "h", "w", 3], "--preprocess", tmp_path / "config.json")["y"]
    assert_within_half_a_level(actual[0], image.resize(size, resample))


def hugging_face(name, **settings):
    numbers = {"image_mean": list(IMAGENET_MEAN), "image_std": list(IMAGENET_STD), "resample": 3}
    return {"image_processor_type": f"{name}ImageProcessor"} | numbers | settings


def timm(**settings):
    numbers = {"mean": list(IMAGENET_MEAN), "std": list(IMAGENET_STD), "interpolation": "bicubic"}
    return {"pretrained_cfg": {"input_size": [3, 56, 56]} | numbers | settings}


@pytest.mark.parametrize(
    ("config", "resized", "rounding"),
    [
        (hugging_face("ViT", size=56), (56, 56), int),
        (hugging_face("CLIP", size=56, crop_size=56), (75, 56), int),
        (hugging_face("DeiT", size=64, crop_size=56), (64, 64), int),
        (hugging_face("ConvNext", size={"shortest_edge": 56}, crop_pct=0.8), (94, 70), int),
        (hugging_face("Levit", size={"shortest_edge": 56}, crop_size=56), (86, 64), int),
        (hugging_face("PoolFormer", size=56, crop_size=56, crop_pct=0.9), (83, 62), int),
        (timm(crop_pct=0.9), (83, 62), round),
        (timm(crop_pct=0.9, crop_mode="squash"), (62, 62), round),
    ],
)
def test_a_config_gives_the_geometry_and_the_open_sizes(
    tmp_path, picture, received, config, resized, rounding
):
    image, path = picture
    (tmp_path / "config.json").write_text(json.dumps(config))
    pixels = centre(image.resize(resized, BICUBIC), 56, 56, rounding)
    actual = received(path, list("nchw"), "--preprocess", tmp_path / "config.json")["y"]
    levels = (actual[0].transpose(1, 2, 0) * IMAGENET_STD + IMAGENET_MEAN) * 255
    assert_within_half_a_level(levels, pixels)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        (hugging_face("Detr", size={"shortest_edge": 800, "longest_edge": 1333}), "longest_edge"),
        (hugging_face("Donut", size={"height": 8, "width": 8}, do_thumbnail=True), "do_thumbnail"),
        (hugging_face("CLIP", size=56), "crop_size"),
        ({"architectures": ["ViTModel"]}, "preprocessor_config.json"),
        (timm(crop_pct=0), "crop_pct"),
        (timm(crop_pct="0.9"), "crop_pct"),
        (timm(mean=["0.5", "0.5", "0.5"]), "mean"),
        (hugging_face("ViT", size={"height": "8", "width": 8}), "size/height"),
        (timm(mean=json.loads("[" * 100 + "]" * 100)), "nested"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(tmp_path, picture, arguments, config, problem):
    (tmp_path / "c.json").write_text(json.dumps(config))
    message = command_error(
        *arguments(picture[1], [1, 3, 8, 8], "--preprocess", tmp_path / "c.json")
    )
    assert "c.json" in message
    assert problem in message


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("plain.npy", np.save),
        ("fortran.npy", lambda path, x: np.save(path, np.asfortranarray(x))),
        ("swapped.npy", lambda path, x: np.save(path, x.astype(">f8"))),
        ("named.npz", lambda path, x: np.savez(path, x=x, notes=np.array([{}]))),
        ("unnamed.npz", np.savez),
        ("compressed.npz", lambda path, x: np.savez_compressed(path, x=x)),
    ],
)
def test_arrays_arrive_unchanged_whatever_the_batch_size(tmp_path, received, name, save):
    samples = normal(7, 2, 5)
    save(tmp_path / name, samples)
    np.testing.assert_array_equal(received(tmp_path / name, [3, 2, 5])["y"], samples)
