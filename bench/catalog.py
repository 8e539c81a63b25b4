"""The models that the benchmarks fetch or build, and their samples."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from processes import progress, run
from samples import IMAGENET_RECIPES, Feeds, imagenet_photos, spread

BENCH = Path(__file__).resolve().parent
TEXT_CALLS = "minilm_calls"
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
    "vit_b": Pretrained("google/vit-base-patch16-224", "keras-tf", transformer=True),
    "minilm": Pretrained("Xenova/all-MiniLM-L6-v2", None, transformer=True),
}


def model_path(cache: Path, name: str) -> Path:
    return cache / f"{name}.onnx"


@dataclass(frozen=True)
class Workload:
    """One of MODELS, with the folders in which it and its samples are found."""

    name: str
    data: Path
    cache: Path

    @property
    def model(self) -> Path:
        return model_path(self.cache, self.name)

    @property
    def transformer(self) -> bool:
        return MODELS[self.name].transformer

    def calls(self, split: str, count: int) -> Iterator[Feeds]:
        """Up to `count` calls from "calibration" or "evaluation", which share none."""
        if preprocess := MODELS[self.name].preprocess:
            for photo in imagenet_photos(self.data, split, count):
                yield {"image": IMAGENET_RECIPES[preprocess](photo)}
        else:
            files = sorted((self.cache / TEXT_CALLS).glob("*.npz"))
            for file in spread(files[split == "evaluation" :: 2], count):
                yield dict(np.load(file))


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


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_folder_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="holds photos in imagenet/calibration and imagenet/evaluation",
    )
    parser.add_argument(
        "--cache",
        type=Path,
        default=BENCH.parent / "build" / "models",
        metavar="FOLDER",
        help="where exported models and the rivals' files are kept (default: build/models)",
    )


def export_missing(cache: Path, names: Iterable[str]) -> None:
    """Runs the exporter in a process of its own, and only if it is needed: it loads PyTorch."""
    if missing := [name for name in names if not model_path(cache, name).exists()]:
        progress(f"exporting {', '.join(missing)} to {cache}")
        run([sys.executable, BENCH / "models.py", cache, "--models", *missing])


def build_missing(data: Path, cache: Path, names: Iterable[str]) -> None:
    """As `export_missing`, for KERAS_MODELS."""
    if missing := [name for name in names if not keras_files(cache, name).folder.exists()]:
        progress(f"building {', '.join(missing)} in {cache}")
        folders = ["--data", data, "--cache", cache]
        run([sys.executable, BENCH / "keras_models.py", *folders, "--models", *missing])


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a name to write to, so that an interrupted job is not taken for a finished one."""
    partial = path.with_suffix(".partial" + path.suffix)
    yield partial
    partial.rename(path)
