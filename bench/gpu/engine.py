"""INT8 ResNet-50 on Octavo beside PyTorch's FP16 with CUDA graphs.

Each figure is the median of whole Python calls that end when the GPU has finished. Inputs and
outputs are on the GPU. PyTorch gets the INT8 file's own weights, with batch norms folded, and an
input that is already float16 and channels-last.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.numpy_helper import to_array
from PIL import Image
from torchvision.models import ResNet50_Weights

import octavo

# MLPerf Inference v3.0, offline, on one H100 with batches of 2,048.
TENSORRT_IMAGES_PER_SECOND = 91_826
BLOCKS = (3, 4, 6, 3)
ROUNDS = 10
SECONDS_A_ROUND = 0.04

Weights = tuple[torch.Tensor, torch.Tensor]
Call = Callable[[], object]


def read_layers(path: Path) -> list[Weights]:
    """Each layer's dequantized weights and bias, in running order."""
    graph = onnx.load(path).graph
    constants = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    producers = {node.output[0]: node for node in graph.node}

    def dequantized(name: str) -> torch.Tensor:
        integers, scales = (constants[operand] for operand in producers[name].input[:2])
        values = torch.from_numpy((integers.T * scales).T.astype(np.float16)).cuda()
        return values.contiguous(memory_format=torch.channels_last) if values.ndim == 4 else values

    layers = (node for node in graph.node if node.op_type in ("Conv", "Gemm"))
    return [(dequantized(node.input[1]), dequantized(node.input[2])) for node in layers]


def resnet50(layers: Iterator[Weights], x: torch.Tensor, fused: bool) -> torch.Tensor:
    """With `fused`, cuDNN also does each bias, residual and ReLU."""

    def convolve(
        x: torch.Tensor, layer: Weights, stride: int = 1, residual: torch.Tensor | None = None
    ) -> torch.Tensor:
        weights, bias = layer
        window = ([stride] * 2, [weights.shape[2] // 2] * 2, [1, 1], 1)
        if fused and residual is None:
            return torch.cudnn_convolution_relu(x, weights, bias, *window)
        if fused:
            return torch.cudnn_convolution_add_relu(x, weights, residual, 1, bias, *window)
        y = torch.conv2d(x, weights, bias, *window)
        return (y if residual is None else y.add_(residual)).relu_()

    x = torch.max_pool2d(convolve(x, next(layers), 2), 3, 2, 1)
    for stage, count in enumerate(BLOCKS):
        for block in range(count):
            stride = 2 if stage > 0 and block == 0 else 1
            y = convolve(convolve(x, next(layers)), next(layers), stride)
            weights, bias = next(layers)
            if block == 0:
                shortcut, shortcut_bias = next(layers)
                x, bias = torch.conv2d(x, shortcut, None, stride), bias + shortcut_bias
            x = convolve(y, (weights, bias), residual=x)
    return torch.nn.functional.linear(x.mean((2, 3)), *next(layers))


def as_cuda_graph(layers: list[Weights], images: torch.Tensor, fused: bool) -> Call:
    x = images.half().contiguous(memory_format=torch.channels_last)
    resnet50(iter(layers), x, fused)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = resnet50(iter(layers), x, fused)

    def call(held: torch.Tensor = x) -> torch.Tensor:
        graph.replay()
        torch.cuda.synchronize()
        return logits

    return call


def medians_ms(calls: dict[str, Call]) -> dict[str, float]:
    """The calls take turns, so that the GPU's heat and clocks treat them alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            call()
            end = time.perf_counter() + SECONDS_A_ROUND
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(seconds) for name, seconds in times.items()}


def sqnr(signal: torch.Tensor, other: torch.Tensor) -> float:
    signal = signal.float()
    return float(10 * torch.log10(signal.square().sum() / (signal - other).square().sum()))


def compare(engine: octavo.Engine, layers: list[Weights], images: torch.Tensor) -> str:
    calls = {
        "Octavo": lambda: engine.run(images)[engine.outputs[0].name],
        "plain": as_cuda_graph(layers, images, fused=False),
        "fused": as_cuda_graph(layers, images, fused=True),
    }
    agreement = sqnr(calls["fused"](), torch.from_dlpack(calls["Octavo"]()))
    ours, plain, fused = medians_ms(calls).values()
    return (
        f"| {len(images)} | {ours:.3f} | {plain:.3f} | {fused:.3f} "
        f"| {min(plain, fused) / ours:.2f}x | {1000 * len(images) / ours:,.0f} | {agreement:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="ResNet-50, as octavo quantize wrote it")
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 256])
    arguments = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    prepare = ResNet50_Weights.IMAGENET1K_V1.transforms()
    files = sorted(path for path in arguments.photos.rglob("*") if path.is_file())[:64]
    photos = torch.stack([prepare(Image.open(path).convert("RGB")) for path in files]).cuda()
    engine = octavo.Engine(arguments.model, device="cuda")
    layers = read_layers(arguments.model)

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Batch | Octavo INT8, ms | PyTorch FP16, ms | With cuDNN's fused ops, ms ", end="")
    print("| Speed-up | Images/s | SQNR against FP16, dB |\n" + "|---" * 7 + "|")
    for batch in arguments.batches:
        print(compare(engine, layers, photos[torch.arange(batch) % len(photos)]), flush=True)
    print(f"\nTensorRT's published figure is {TENSORRT_IMAGES_PER_SECOND:,} images/s.")


if __name__ == "__main__":
    main()
