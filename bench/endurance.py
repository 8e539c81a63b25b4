"""Whether Octavo holds up: in a long run, and on jobs of ten times the usual size."""

import argparse
import json
import resource
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import helper, numpy_helper

import octavo
from processes import OCTAVO_COMMAND, compare_commands, exit_with
from report import COST_COLUMNS, TARGET_COLUMNS, Row, exit_status, table, verdict

FASHION = Path(__file__).parents[1] / "examples" / "fashion"
CALLERS = 8
ROUNDS = 10
# More than an engine remembers at first, so that plans are also dropped and made again.
SHAPES = [
    (batch, 1, height, width)
    for batch in (1, 2, 3)
    for height in range(8, 24)
    for width in range(8, 24)
]
MOST_GROWTH_MB = 8
FACTOR = 10
# A job may take this much more than its share: caches hold less of a large one.
SLACK = 1.5


def save_chain(path: Path, blocks: int, size: int | str) -> Path:
    """Residual blocks of three nodes, with random weights."""
    random = np.random.default_rng(0)

    def conv(source: str, result: str, channels: int, scale: float) -> onnx.NodeProto:
        values = random.normal(0, scale, (16, channels, 3, 3)).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"{result}.w"))
        return helper.make_node("Conv", [source, f"{result}.w"], [result], pads=[1] * 4)

    weights: list[onnx.TensorProto] = []
    nodes = [conv("x", "v0", 1, 0.3)]
    for i in range(blocks):
        nodes.append(conv(f"v{i}", f"c{i}", 16, 0.05 / blocks))
        nodes.append(helper.make_node("Relu", [f"c{i}"], [f"r{i}"]))
        nodes.append(helper.make_node("Add", [f"v{i}", f"r{i}"], [f"v{i + 1}"]))
    sizes = [size, size] if isinstance(size, int) else ["height", "width"]
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", channels, *sizes])]
        for name, channels in (("x", 1), (f"v{blocks}", 16))
    ]
    graph = helper.make_graph(nodes, "chain", ports[0], ports[1], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def resident_mb() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6


def soak(folder: Path, calls: int) -> Iterator[Row]:
    random = np.random.default_rng(1)
    inputs = [random.random(shape, np.float32) for shape in SHAPES]
    model = octavo.quantize(save_chain(folder / "soak.onnx", 2, "open"), inputs, effort="fast")
    alone = octavo.Engine(model, threads=1)
    expected = [alone.run(x).popitem()[1].tobytes() for x in inputs]
    engine = octavo.Engine(model)

    def count_wrong(seed: int) -> int:
        picks = np.random.default_rng(seed).integers(len(inputs), size=calls // ROUNDS // CALLERS)
        return sum(engine.run(inputs[i]).popitem()[1].tobytes() != expected[i] for i in picks)

    wrong, memory, start = 0, [], time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as pool:
        for turn in range(ROUNDS):
            wrong += sum(pool.map(count_wrong, range(turn * CALLERS, (turn + 1) * CALLERS)))
            memory.append(resident_mb())
    seconds = time.perf_counter() - start
    job = f"{calls:,} calls from {CALLERS} threads with {len(SHAPES)} shapes"
    yield verdict(
        f"{job} give one thread's bytes", f"{wrong} differ, in {seconds:.0f} s", not wrong
    )
    yield verdict(
        f"Memory grows by under {MOST_GROWTH_MB} MB after the first tenth",
        " ".join(f"{mb:.0f}" for mb in memory) + " MB",
        max(memory) - memory[0] < MOST_GROWTH_MB,
    )


def growth(folder: Path) -> Iterator[Row]:
    def samples(count: int, size: int = 28) -> Path:
        path = folder / f"{count}x{size}.npy"
        np.save(path, np.random.default_rng(2).random((count, 1, size, size), np.float32))
        return path

    def chain(nodes: int) -> Path:
        return save_chain(folder / f"{nodes}.onnx", nodes // 3, 8)

    def files(count: int) -> Path:
        images = sorted(FASHION.rglob("*.png"))
        path = folder / f"{count} files"
        path.mkdir()
        for index in range(count):
            shutil.copyfile(images[index % len(images)], path / f"{index}.png")
        return path

    model, few = FASHION / "model.onnx", samples(32, 8)
    to_int8 = ["--min-sqnr", "0", "-o", folder / "out.onnx"]
    to_npz = ["-o", folder / "out.npz"]
    jobs: dict[tuple[str, int], Callable[[int], list[object]]] = {
        ("convert, nodes", 3000): lambda n: ["convert", chain(n), "-o", folder / "out.tflite"],
        ("run, nodes", 3000): lambda n: ["run", chain(n), "--data", few, *to_npz],
        ("quantize --effort fast, nodes", 900): lambda n: [
            *("quantize", chain(n), "--data", few, "--effort", "fast", *to_int8)
        ],
        ("quantize, nodes", 300): lambda n: ["quantize", chain(n), "--data", few, *to_int8],
        ("quantize, samples", 500): lambda n: [
            *("quantize", model, "--data", samples(n), "--samples", n, *to_int8)
        ],
        ("run, files", 5000): lambda n: [
            *("run", model, "--data", files(n), "--preprocess", "unit", *to_npz)
        ],
    }
    for (name, usual), words in jobs.items():
        commands = {str(n): [*OCTAVO_COMMAND, *words(n)] for n in (usual, usual * FACTOR)}
        commands["nothing"] = [*OCTAVO_COMMAND, "--version"]
        *costs, start_up = compare_commands(commands, rounds=3)
        small, large = ({key: cost[key] - start_up[key] for key in COST_COLUMNS} for cost in costs)
        yield verdict(
            f"{name}: {usual:,} to {usual * FACTOR:,} costs under {FACTOR * SLACK:.0f}x",
            f"{small['seconds']:.2f} to {large['seconds']:.2f} s, "
            f"{small['peak_mb']:.0f} to {large['peak_mb']:.0f} MB",
            all(large[key] < small[key] * FACTOR * SLACK for key in COST_COLUMNS),
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=["soak", "growth"], default=["soak", "growth"]
    )
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        rows = list(soak(Path(name), args.calls)) if "soak" in args.parts else []
        rows += growth(Path(name)) if "growth" in args.parts else []
    print(json.dumps({"targets": rows}) if args.json else table(rows, TARGET_COLUMNS))
    return exit_status(rows)


if __name__ == "__main__":
    exit_with(main)
