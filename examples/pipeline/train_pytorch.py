"""Trains a small classifier in PyTorch from a folder of images, and evaluates it."""

from pathlib import Path

import torch

from octavo.data import DataNode, fn, pipeline_def, to_torch, types

FASHION = Path(__file__).parents[1] / "fashion"


@pipeline_def(batch_size=20, seed=1)
def clothes(folder: Path, training: bool) -> tuple[DataNode, DataNode]:
    files, labels = fn.readers.file(file_root=folder, random_shuffle=training)
    images = fn.decoders.image(files, output_type=types.GRAY)
    if training:
        images = fn.random_resized_crop(images, size=28, random_area=(0.85, 1.0))
    mirror = fn.random.coin_flip() if training else False
    return fn.crop_mirror_normalize(images, mirror=mirror, mean=73, std=90), labels


def main() -> float:
    torch.manual_seed(1)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(1, 16, 5, stride=2),
        torch.nn.ReLU(),
        torch.nn.Flatten(),
        torch.nn.Linear(16 * 12 * 12, 10),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    batches = to_torch(clothes(FASHION / "calibration", training=True))
    for _ in range(10):
        for images, labels in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels[:, 0].long()).backward()
            optimizer.step()

    batches = to_torch(clothes(FASHION / "evaluation", training=False))
    hits = torch.cat([model(images).argmax(1) == labels[:, 0] for images, labels in batches])
    return float(hits.float().mean())


if __name__ == "__main__":
    print(f"accuracy: {main():.0%}")
