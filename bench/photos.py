"""Photos as model inputs, made with Pillow so that no engine under test shapes its own input."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Recipe:
    """How a photo becomes a batch of one, channels first. `mean` and `std` are in pixel units."""

    height: int = 224
    width: int = 224
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    channels: str = "RGB"  # or "BGR", or "L" for grey
    crop: bool = False  # ImageNet's 87.5% centre crop; otherwise the photo is stretched

    def __call__(self, path: Path) -> Floats:
        image = Image.open(path).convert("L" if self.channels == "L" else "RGB")
        box = None
        if self.crop:
            side = 0.875 * min(image.size)
            left, top = (image.width - side) / 2, (image.height - side) / 2
            box = (left, top, left + side, top + side)
        image = image.resize((self.width, self.height), Image.Resampling.BILINEAR, box)
        pixels = np.atleast_3d(np.asarray(image))
        if self.channels == "BGR":
            pixels = pixels[..., ::-1]
        normalized = (pixels - self.mean) / self.std
        return np.ascontiguousarray(normalized.transpose(2, 0, 1)[None], dtype=np.float32)


# Keyed by the name that `octavo --preprocess` gives the same recipe.
IMAGENET_RECIPES = {
    "torchvision": Recipe(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375), crop=True),
    "keras-tf": Recipe(mean=(127.5,), std=(127.5,), crop=True),
}


def imagenet_photos(data: Path, split: str, count: int) -> list[Path]:
    """Up to `count` photos spread over DATA/imagenet/SPLIT, which is sorted by class."""
    folder = data / "imagenet" / split
    photos = sorted(folder.glob("*"))
    if not photos:
        raise SystemExit(f"expected photos in {folder}, found none")
    count = min(count, len(photos))
    return [photos[i * len(photos) // count] for i in range(count)]
