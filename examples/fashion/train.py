"""Trains the demo's Fashion-MNIST classifier, and writes model.onnx and the sample images."""

import argparse
import gzip
import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

# Each becomes a folder's name. Folders take their labels in sorted order, hence the digits.
CLASSES = ["0-t-shirt", "1-trouser", "2-pullover", "3-dress", "4-coat"]
CLASSES += ["5-sandal", "6-shirt", "7-sneaker", "8-bag", "9-ankle-boot"]
EPOCHS = 4
BATCH = 128


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The images (N x 1 x 28 x 28 bytes) and labels of a pair of IDX files."""

    def read(kind: str, header_size: int) -> torch.Tensor:
        content = gzip.decompress((folder / f"{split}-{kind}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header_size))

    return read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8).long()


def conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = conv(1, 16, 3, stride=2)
        self.widen = conv(16, 32, 3)
        self.residual1 = conv(32, 32, 3)
        self.residual2 = conv(32, 32, 3)
        self.depthwise = conv(32, 32, 3, groups=32)
        self.pointwise = conv(32, 64, 1)
        self.classifier = nn.Linear(64 * 7 * 7, len(CLASSES))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.stem(image).relu()
        x = nn.functional.max_pool2d(self.widen(x).relu(), 2)
        x = (x + self.residual2(self.residual1(x).relu())).relu()
        x = self.pointwise(self.depthwise(x).relu()).relu()
        return self.classifier(x.flatten(1))


def train(images: torch.Tensor, labels: torch.Tensor) -> Network:
    network = Network()
    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(images)).split(BATCH)]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=len(batches))
    for rows in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(images[rows] / 255), labels[rows])
        loss.backward()
        optimizer.step()
        schedule.step()
    network.eval()
    return network


def write_samples(folder: Path, images: torch.Tensor, labels: torch.Tensor, each: int) -> None:
    """The first `each` images of every class, one sub-folder a class."""
    shutil.rmtree(folder, ignore_errors=True)
    for label, name in enumerate(CLASSES):
        (folder / name).mkdir(parents=True)
        for i, image in enumerate(images[labels == label][:each]):
            Image.fromarray(image[0].numpy()).save(folder / name / f"{i:02}.png", optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    args = parser.parse_args()
    here = Path(__file__).parent
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Sums are rounded differently at each thread count.

    train_images, train_labels = read_split(args.data, "train")
    test_images, test_labels = read_split(args.data, "t10k")
    network = train(train_images, train_labels)
    with torch.no_grad():
        guesses = torch.cat([network(part / 255).argmax(1) for part in test_images.split(BATCH)])
    print(f"top-1 on the test set: {(guesses == test_labels).float().mean():.1%}")

    torch.onnx.export(
        network,
        (torch.zeros(1, 1, 28, 28),),
        here / "model.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    write_samples(here / "calibration", train_images, train_labels, each=10)
    write_samples(here / "evaluation", test_images, test_labels, each=20)


if __name__ == "__main__":
    main()
