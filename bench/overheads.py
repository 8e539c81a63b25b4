"""What Octavo costs beside its kernels, and where the kernels' time goes."""

import json
import statistics
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from catalog import BENCH, CALIBRATION_SAMPLES, MODELS
from engines import OCTAVO, ONNX_RUNTIME, OPENVINO, Contender
from lineups import HEADLINE_MODELS, Scope, batches_of
from processes import OCTAVO_COMMAND, compare_commands, run, run_octavo
from report import Row
from rival_files import PREPROCESSED, QDQ_UINT8
from timing import measure

QUANTIZED_MODEL = "resnet50"
PROCESS_ROUNDS = 3
KERNELS_SHOWN = 5


def loading(scope: Scope) -> Iterator[Row]:
    """From each of Octavo's files to a first result, beside ONNX Runtime on the float model."""
    for workload in scope.workloads(HEADLINE_MODELS):
        contenders = {
            "rival": Contender(ONNX_RUNTIME, workload.model),
            "float": Contender(OCTAVO, workload.model),
            **scope.quantized(workload),
        }
        runs: dict[str, list[Row]] = {prefix: [] for prefix in contenders}
        with TemporaryDirectory() as scratch:
            feeds = Path(scratch) / "feeds.npz"
            np.savez(feeds, allow_pickle=False, **batches_of(workload, 1, 1)[0])
            for _ in range(PROCESS_ROUNDS):
                for prefix, each in contenders.items():
                    job = [each.engine.package, each.model, feeds, max(scope.threads)]
                    printed = run([sys.executable, BENCH / "first_result.py", *job])
                    runs[prefix].append(json.loads(printed))
        yield {"model": workload.name} | {
            f"{prefix}_{unit}": statistics.median(result[unit] for result in results)
            for prefix, results in runs.items()
            for unit in ("ms", "mb")
        }


def python_call(scope: Scope, seconds: float) -> Iterator[Row]:
    """The whole time of a call that has next to nothing to compute."""
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "call", [x], [y])
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8
    )
    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "relu.onnx"
        onnx.save(model, path)
        contenders = [Contender(engine, path) for engine in (OCTAVO, ONNX_RUNTIME, OPENVINO)]
        calls = [{"x": np.ones(4, np.float32)}]
        for result in measure(contenders, calls, max(scope.threads), seconds):
            yield {"engine": result.contender.engine.name, "us": 1000 * result.median_ms}


def quantizing(scope: Scope) -> Iterator[Row]:
    """Both start from JPEG files. ONNX Runtime's pre-processing of the model is not counted."""
    for workload in scope.workloads([QUANTIZED_MODEL]):
        PREPROCESSED.cached(workload)
        with TemporaryDirectory() as scratch:
            out = Path(scratch) / "out.onnx"
            ours = [*OCTAVO_COMMAND, "quantize", workload.model, "-o", out, "--effort", "fast"]
            ours += ["--data", workload.data / "imagenet" / "calibration"]
            ours += ["--samples", CALIBRATION_SAMPLES]
            ours += ["--preprocess", MODELS[workload.name].preprocess]
            commands: dict[str, Sequence[object]] = {
                "octavo quantize --effort fast": ours,
                "ONNX Runtime's quantize_static, min/max": QDQ_UINT8.command(workload, out),
            }
            yield from compare_commands(commands, PROCESS_ROUNDS)


def profiles(scope: Scope, seconds: float) -> Iterator[Row]:
    """At batch 1 on one thread."""
    for workload in scope.workloads(HEADLINE_MODELS):
        for target, contender in scope.quantized(workload).items():
            options = ["--profile", "--threads", 1, "--seconds", seconds]
            result = run_octavo("bench", contender.model, *options)
            spent: Counter[str] = Counter()
            limit: Counter[str] = Counter()
            for layer in result["layers"]:
                kernel = ", ".join(filter(None, [layer["kernel"], layer["tactic"]]))
                spent[kernel] += layer["median_ms"]
                limit[kernel] += layer["ms_at_peak"]
            shares = [
                f"{kernel} {ms / spent.total():.0%}"
                + (f" at {limit[kernel] / ms:.0%}" if limit[kernel] else "")
                for kernel, ms in spent.most_common(KERNELS_SHOWN)
            ]
            yield {
                "model": workload.name,
                "target": target,
                "ms": result["median_ms"],
                "ms_at_peak": result["ms_at_peak"],
                "of_peak": result["ms_at_peak"] / result["median_ms"],
                "kernels": "; ".join(shares),
            }
