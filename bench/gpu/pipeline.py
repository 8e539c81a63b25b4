"""Times the ImageNet training recipe, from files to a batch on the GPU, and prints a table.

Each contender reads and decodes a photo, takes a random resized crop with antialiasing, mirrors it
half the time, and normalizes it to float32. It needs only PyTorch, torchvision, Pillow and Octavo.
"""

import argparse
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torchvision
from PIL import Image
from torchvision.io import ImageReadMode, decode_jpeg, read_file
from torchvision.transforms import v2

from octavo.data import DataNode, fn, pipeline_def, to_torch

TARGET = 2
BATCH = 256
SIDE = 224
MEAN = [255 * level for level in (0.485, 0.456, 0.406)]
STD = [255 * level for level in (0.229, 0.224, 0.225)]
SECONDS = 1.0  # For each contender.
EPOCH = 100 * BATCH  # The list of photos is repeated to this length.

Batches = Iterator[torch.Tensor]


def with_octavo(files: Sequence[str], device: str, threads: int) -> Batches:
    @pipeline_def(batch_size=BATCH, num_threads=threads, seed=1)
    def train() -> tuple[DataNode, DataNode]:
        encoded, labels = fn.readers.file(files=files, random_shuffle=True)
        images = fn.random_resized_crop(fn.decoders.image(encoded, device=device), size=SIDE)
        mirror = fn.random.coin_flip()
        return fn.crop_mirror_normalize(images.gpu(), mirror=mirror, mean=MEAN, std=STD), labels

    epoch = to_torch(train())
    return (images for _ in itertools.count() for images, _ in epoch)


def finished(crops: torch.Tensor) -> torch.Tensor:
    """Mirrors and normalizes a whole batch at once, which is quicker than image by image."""
    mean, std = (torch.tensor(each).cuda(non_blocking=True)[:, None, None] for each in (MEAN, STD))
    mirror = torch.rand(len(crops), 1, 1, 1, device="cuda") < 0.5
    return (torch.where(mirror, crops.flip(-1), crops) - mean).div_(std)


def with_nvjpeg(files: Sequence[str]) -> Batches:
    crop = v2.RandomResizedCrop(SIDE, antialias=True)
    for start in itertools.cycle(range(0, len(files), BATCH)):
        encoded = [read_file(file) for file in files[start : start + BATCH]]
        images = decode_jpeg(encoded, mode=ImageReadMode.RGB, device="cuda")
        yield finished(torch.stack([crop(image) for image in images]))


class Crops:
    def __init__(self, files: Sequence[str]) -> None:
        self.files = files
        self.crop = v2.RandomResizedCrop(SIDE, antialias=True)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.crop(decode_jpeg(read_file(self.files[index]), mode=ImageReadMode.RGB))


def with_loader(files: Sequence[str], workers: int) -> Batches:
    """Its workers make quarter batches, so that they are up to speed within the time allowed."""
    loader = torch.utils.data.DataLoader(
        Crops(files), BATCH // 4, shuffle=True, num_workers=workers, pin_memory=True
    )
    return (finished(crops.cuda(non_blocking=True)) for _ in itertools.count() for crops in loader)


def images_per_second(batches: Batches, warm_up: int) -> float:
    """The warm-up takes all that a contender has made ahead."""
    for _ in range(warm_up):
        next(batches)
    torch.cuda.synchronize()
    begin, count = time.perf_counter(), 0
    while time.perf_counter() - begin < SECONDS:
        count += len(next(batches))
    torch.cuda.synchronize()
    return count / (time.perf_counter() - begin)


def photos_in(folder: Path) -> list[str]:
    """The JPEGs that every contender can decode."""
    found = []
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in (".jpg", ".jpeg"):
            with Image.open(path) as image:
                found += [str(path)] * (image.format == "JPEG" and image.mode != "CMYK")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    photos = photos_in(parser.parse_args().photos)
    if not photos:
        parser.error("the folder has no JPEGs")
    files = list(itertools.islice(itertools.cycle(photos), EPOCH))
    cores = len(os.sched_getaffinity(0))
    print(
        f"The training recipe on {torch.cuda.get_device_name()} and {cores} cores, beside "
        f"torchvision {torchvision.__version__}: {len(photos)} photos, in batches of {BATCH}\n"
    )
    rivals = {
        f"DataLoader, {cores} workers": images_per_second(with_loader(files, cores), 3 * cores),
        "decode_jpeg and transforms on the GPU": images_per_second(with_nvjpeg(files), 2),
    }
    best = max(rivals.values())
    print("| Pipeline | Images/s | Ratio to torchvision's best | Target |\n|---|---:|---:|---|")
    for name, speed in rivals.items():
        print(f"| torchvision: {name} | {speed:,.0f} | {speed / best:.1f} | |")
    for device, threads in ("cpu", cores), ("mixed", 2), ("mixed", cores):
        speed = images_per_second(with_octavo(files, device, threads), 8)
        verdict = "" if device == "cpu" else "met" if speed >= TARGET * best else "missed"
        name = f'Octavo: device="{device}", {threads} threads'
        print(f"| {name} | {speed:,.0f} | {speed / best:.1f} | {verdict} |")


if __name__ == "__main__":
    main()
