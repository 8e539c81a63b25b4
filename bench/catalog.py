"""The pretrained models that the benchmarks use."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Pretrained:
    repository: str  # on Hugging Face
    preprocess: str | None  # a key of IMAGENET_RECIPES; None for a model that reads text


MODELS = {
    "resnet18": Pretrained("timm/resnet18.a1_in1k", "torchvision"),
    "resnet50": Pretrained("timm/resnet50.a1_in1k", "torchvision"),
    "minilm": Pretrained("Xenova/all-MiniLM-L6-v2", None),
    "vit_b": Pretrained("google/vit-base-patch16-224", "keras-tf"),
    "mobilenet_v2": Pretrained("timm/mobilenetv2_100.ra_in1k", "torchvision"),
}

TEXT_CALLS = "minilm_calls"


def model_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.onnx"
