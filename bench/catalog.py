"""The models that the benchmarks fetch or build, and their samples."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from caching import digest
from processes import progress, run
from samples import IMAGENET_RECIPES, Feeds, Recipe, imagenet_labels, imagenet_photos, spread

BENCH = Path(__file__).resolve().parent
TEXT_CALLS = "text"
MAX_TOKENS = 128
CALIBRATION_SAMPLES = 100


@dataclass(frozen=True)
class Pretrained:
    repository: str  # on Hugging Face
    preprocess: str | None  # a key of IMAGENET_RECIPES; None for a model that reads text
    transformer: bool = False


MODELS = {
    "resnet18": Pretrained("timm/resnet18.a1_in1k", "torchvision"),
    "resnet50": Pretrained("timm/resnet50.a1_in1k", "torchvision"),
    "mobilenet_v2": Pretrained("timm/mobilenetv2_100.ra_in1k", "torchvision"),
    "mobilenet_v3_small": Pretrained("timm/mobilenetv3_small_100.lamb_in1k", "torchvision"),
    "mobilenet_v3_large": Pretrained("timm/mobilenetv3_large_100.ra_in1k", "torchvision"),
    "efficientnet_b0": Pretrained("timm/efficientnet_b0.ra_in1k", "torchvision"),
    "vit_b": Pretrained("google/vit-base-patch16-224", "keras-tf", transformer=True),
    "minilm": Pretrained("Xenova/all-MiniLM-L6-v2", None, transformer=True),
}

# DETR, exported for images of this height and width, and for those of any size.
DETR_REPOSITORY = "facebook/detr-resnet-50"
DETR_MODELS = {"detr": (480, 640), "detr_open_sizes": None}


@dataclass(frozen=True)
class Published:
    """A float model in the data folder."""

    file: str  # under DATA/models
    recipe: Recipe
    first_class: int | None = None  # where ImageNet's classes start, if it has them
    detector: bool = False  # with the outputs that detections.py decodes


PUBLISHED_MODELS = {
    "mobilenet_v1_025": Published(
        "imagenet-mobilenet-v1-025-224/float.tflite", IMAGENET_RECIPES["keras-tf"], first_class=1
    ),
    "mobilenet_vww": Published("mobilenet-vww96/float.tflite", Recipe(96, 96, std=(255,))),
    "squeezenet": Published(
        "imagenet-squeezenet-fp16/model.onnx", IMAGENET_RECIPES["keras-caffe"], first_class=0
    ),
    "fastestdet": Published(
        "fastestdet-coco/model.onnx", Recipe(352, 352, std=(255,), channels="BGR"), detector=True
    ),
}


# torchvision's architectures with random weights, and the height and width of their images.
UNTRAINED_MODELS = {
    "resnet34": (161, 225),
    "mnasnet1_3": (136, 200),
    "regnet_y_400mf": (192, 256),
    "densenet121": (128, 160),
    "convnext_tiny": (96, 160),
}
# The same, for jobs.py: one with few weights, one with many nodes, and one with many weights.
JOB_MODELS = {"shufflenet_v2_x0_5": (128, 128), "swin_t": (224, 224), "vgg11": (224, 224)}
UNTRAINED_SIZES = UNTRAINED_MODELS | JOB_MODELS


def model_path(cache: Path, name: str) -> Path:
    return cache / f"{name}.onnx"


@dataclass(frozen=True)
class Workload:
    """A model that this file names, with the folders in which it and its samples are found."""

    name: str
    data: Path
    cache: Path
    calibration_samples: int = CALIBRATION_SAMPLES

    @property
    def model(self) -> Path:
        return model_path(self.cache, self.name)

    @property
    def transformer(self) -> bool:
        return self.name in MODELS and MODELS[self.name].transformer

    @property
    def detector(self) -> bool:
        return self.name in PUBLISHED_MODELS and PUBLISHED_MODELS[self.name].detector

    @property
    def recipe(self) -> Recipe | None:
        """None for a model that reads text."""
        if self.name in PUBLISHED_MODELS:
            return PUBLISHED_MODELS[self.name].recipe
        if self.name in UNTRAINED_SIZES:
            height, width = UNTRAINED_SIZES[self.name]
            return replace(IMAGENET_RECIPES["torchvision"], height=height, width=width)
        preprocess = MODELS[self.name].preprocess
        return IMAGENET_RECIPES[preprocess] if preprocess else None

    def files(self, split: str, count: int) -> list[Path]:
        if self.recipe:
            return imagenet_photos(self.data, split, count)
        return spread(sorted((self.cache / TEXT_CALLS / split).glob("*.npz")), count)

    def calls(self, split: str, count: int) -> Iterator[Feeds]:
        """Up to `count` calls from "calibration" or "evaluation", which share none."""
        for file in self.files(split, count):
            yield {"image": self.recipe(file)} if self.recipe else dict(np.load(file))

    def calibration_calls(self) -> Iterator[Feeds]:
        return self.calls("calibration", self.calibration_samples)

    def at_full_length(self, feeds: Feeds) -> Feeds:
        """A paragraph repeated or cut to MAX_TOKENS. An image stays as it is."""
        return (
            feeds if self.recipe else {k: np.resize(x, (1, MAX_TOKENS)) for k, x in feeds.items()}
        )

    def labels(self, count: int) -> list[int] | None:
        """Of the evaluation calls, for a model that has ImageNet's classes."""
        first = PUBLISHED_MODELS[self.name].first_class if self.name in PUBLISHED_MODELS else 0
        if first is None or not self.recipe:
            return None
        return [first + label for label in imagenet_labels(self.data, "evaluation", count)]

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the model and with its calibration samples."""
        return digest(self.model, self.recipe, *self.files("calibration", self.calibration_samples))


# The smallest member of each family in keras.applications, and the side of its images.
KERAS_MODELS = {
    "ResNet50": 224,
    "MobileNetV2": 224,
    "MobileNet": 96,
    "MobileNetV3Small": 96,
    "EfficientNetB0": 96,
    "EfficientNetV2B0": 96,
    "ConvNeXtTiny": 64,
    "ResNet50V2": 64,
    "DenseNet121": 64,
    "InceptionV3": 107,
    "Xception": 71,
    "VGG16": 64,
    "VGG19": 32,
    "NASNetMobile": 64,
    "InceptionResNetV2": 107,
}
# For jobs.py: one with few weights, one with many nodes, and one with many weights.
KERAS_JOB_MODELS = ("MobileNetV3Small", "NASNetMobile", "VGG16")
# These have their usual size and softmax; the others give logits. Values name IMAGENET_RECIPES.
TIMED_KERAS_MODELS = {"ResNet50": "keras-caffe", "MobileNetV2": "keras-tf"}


@dataclass(frozen=True)
class KerasFiles:
    """What keras_models.py leaves in a folder."""

    folder: Path

    @property
    def archive(self) -> Path:
        return self.folder / "model.keras"

    @property
    def saved_model(self) -> Path:
        return self.folder / "saved_model"

    @property
    def tflite(self) -> Path:
        """Float, from TensorFlow's converter. jobs.py makes it."""
        return self.folder / "model.tflite"

    @property
    def calibration(self) -> Path:
        return self.folder / "calibration.npy"

    @property
    def input(self) -> Path:
        return self.folder / "input.npy"

    @property
    def expected(self) -> Path:
        return self.folder / "expected.npy"


def keras_files(cache: Path, name: str) -> KerasFiles:
    return KerasFiles(cache / "keras" / name)


def is_exported(cache: Path, name: str) -> bool:
    reads_text = name in MODELS and MODELS[name].preprocess is None
    has_samples = not reads_text or (cache / TEXT_CALLS).exists()
    return has_samples and model_path(cache, name).exists()


def export_missing(cache: Path, names: Iterable[str]) -> None:
    """Runs the exporter in a process of its own, and only if it is needed: it loads PyTorch."""
    if missing := [name for name in names if not is_exported(cache, name)]:
        progress(f"exporting {', '.join(missing)} to {cache}")
        run([sys.executable, BENCH / "models.py", cache, "--models", *missing])


def build_missing(data: Path, cache: Path, names: Iterable[str]) -> None:
    """As `export_missing`, for KERAS_MODELS."""
    if missing := [name for name in names if not keras_files(cache, name).folder.exists()]:
        progress(f"building {', '.join(missing)} in {cache}")
        folders = ["--data", data, "--cache", cache]
        run([sys.executable, BENCH / "keras_models.py", *folders, "--models", *missing])
