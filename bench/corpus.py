"""Checks Octavo on real models: FOLDER/models/*/*.onnx, and the pretrained ones.

Each must match ONNX Runtime in float, quantize to a valid file that ONNX Runtime and OpenVINO run
as well as Octavo does, and leave no step to a reference kernel. The exit status is 1 if one fails.
"""

import argparse
import json
import multiprocessing
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import octavo
from catalog import MODELS, Workload, add_folder_options, export_missing, model_path, positive
from engines import OCTAVO, ONNX_RUNTIME, OPENVINO, open_octavo, open_onnxruntime, open_openvino
from processes import progress, run_octavo
from report import Row, machine, sentence, sqnr, table
from samples import Array, Feeds, Recipe, imagenet_photos, save_calls

MIN_FLOAT_DB = 60
# Engines round differently, so on one INT8 file they come about equally near the float model,
# not to the same bits. OpenVINO's default bfloat16 layers bound what it can reach.
RIVAL_SLACK_DB = 3
RIVAL_CEILING_DB = 30
# A model that is refused for one of these is reported, and is not a failure.
RECURRENT_OPS = re.compile(r"\b(If|Loop|Scan|LSTM|GRU|RNN)\b")

# By the model's folder. Sizes apply only where the model leaves them open.
RECIPES = {
    "fastestdet-coco": Recipe(std=(255,), channels="BGR"),
    "imagenet-squeezenet-fp16": Recipe(crop=True),
    "ppocr-cls": Recipe(48, 192, mean=(127.5,), std=(127.5,)),
    "style-candy": Recipe(),
}
DEFAULT_RECIPE = Recipe(std=(255,))

COLUMNS = {
    "model": ("Model", ""),
    "float_db": ("Float, against ONNX Runtime", ".1f"),
    "int8_db": ("INT8 in Octavo, against float", ".1f"),
    "onnxruntime_db": ("In ONNX Runtime", ".1f"),
    "openvino_db": ("In OpenVINO", ".1f"),
    "onnxruntime_to_octavo_db": ("ONNX Runtime against Octavo", ".1f"),
    "openvino_to_octavo_db": ("OpenVINO against Octavo", ".1f"),
    "result": ("Result", ""),
}


def mnist_digits(data: Path, split: str, count: int) -> list[Array]:
    rows = np.loadtxt(data / "samples" / "mnist" / "test-100.csv", np.float32, delimiter=",")
    return list(rows[split == "evaluation" :: 2, 1:].reshape(-1, 1, 1, 28, 28)[:count])


def image_calls(model: Path, data: Path, split: str, count: int) -> list[Feeds]:
    """Digits for an MNIST model, and photos for any other that takes one image."""
    graph = onnx.load(model, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    source, *others = (value for value in graph.input if value.name not in weights)
    shape = [dim.dim_value for dim in source.type.tensor_type.shape.dim]
    if others or len(shape) != 4 or shape[1] not in (1, 3):
        raise ValueError("there are samples only for models that take one image, channels first")
    if "mnist" in model.parent.name:
        images = mnist_digits(data, split, count)
    else:
        recipe = RECIPES.get(model.parent.name, DEFAULT_RECIPE)
        if min(shape[2:]) > 0:
            recipe = replace(recipe, height=shape[2], width=shape[3])
        if shape[1] == 1:
            recipe = replace(recipe, channels="L")
        images = [recipe(photo) for photo in imagenet_photos(data, split, count)]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    return [{source.name: image.astype(dtype)} for image in images]


def reference_steps(model: Path, feeds: Feeds) -> list[str]:
    """The op of each step that runs on a reference kernel."""
    shapes = [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in feeds.items()]
    profile = run_octavo("bench", model, "--profile", "--runs", 1, *shapes)["layers"]
    return [step["op"] for step in profile if step["kernel"] == "reference"]


def examine(name: str, model: Path, args: argparse.Namespace, row: Row) -> list[str]:
    """Fills `row` as far as it gets, and returns what is wrong."""

    def calls(split: str, count: int) -> list[Feeds]:
        if name in MODELS:
            return list(Workload(name, args.data, args.cache).calls(split, count))
        return image_calls(model, args.data, split, count)

    problems = []
    run_float = open_octavo(model, 0, {})
    evaluation = calls("evaluation", args.evaluation_samples)
    expected = list(map(open_onnxruntime(model, 0, {}), evaluation))
    row["float_db"] = sqnr(list(map(run_float, evaluation)), expected)
    if row["float_db"] < MIN_FLOAT_DB:
        problems.append(f"float is below {MIN_FLOAT_DB} dB")

    with TemporaryDirectory() as scratch:
        int8 = Path(scratch) / "int8.onnx"
        data = save_calls(calls("calibration", args.samples), Path(scratch) / "calls")
        run_octavo("quantize", model, "--data", data, "-o", int8)
        onnx.checker.check_model(int8, full_check=True)
        ours = list(map(open_octavo(int8, 0, {}), evaluation))
        row["int8_db"] = sqnr(ours, expected)
        for engine, open_default in ((ONNX_RUNTIME, open_onnxruntime), (OPENVINO, open_openvino)):
            theirs = list(map(open_default(int8, 0, {}), evaluation))
            row[f"{engine.package}_db"] = sqnr(theirs, expected)
            row[f"{engine.package}_to_octavo_db"] = sqnr(theirs, ours)
            wanted = min(row["int8_db"], RIVAL_CEILING_DB) - RIVAL_SLACK_DB
            if row[f"{engine.package}_db"] < wanted:
                problems.append(f"INT8 is worse in {engine.name}")
        for precision, file in (("float", model), ("INT8", int8)):
            if steps := Counter(reference_steps(file, evaluation[0])):
                listed = ", ".join(f"{count} {op}" for op, count in steps.items())
                problems.append(f"reference kernels in {precision}: {listed}")
    return problems


def check(name: str, model: Path, args: argparse.Namespace) -> Row:
    row: Row = {"model": name}
    try:
        problems = examine(name, model, args, row)
    except Exception as error:  # Any engine may throw anything; the other models are still wanted.
        recurrent = sorted(set(RECURRENT_OPS.findall(str(error))))
        if isinstance(error, octavo.UnsupportedError) and recurrent:
            return row | {"passed": True, "result": f"refused by name: {', '.join(recurrent)}"}
        problems = [" ".join(str(error).split())]
    return row | {"passed": not problems, "result": "; ".join(problems) or "ok"}


def check_in_new_process(name: str, model: Path, args: argparse.Namespace) -> Row:
    progress(f"checking {name}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(check, name, model, args).result()
        except BrokenProcessPool:
            return {"model": name, "passed": False, "result": "an engine crashed"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_options(parser)
    parser.add_argument("--models", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--samples", type=positive, default=48, help="to quantize with (48)")
    parser.add_argument("--evaluation-samples", type=positive, default=8, help="to compare on (8)")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")
    args = parser.parse_args()

    folder = args.data / "models"
    models = {
        str(path.relative_to(folder).with_suffix("")).removesuffix("/model"): path
        for path in sorted(folder.rglob("*.onnx"))
    }
    if not models:
        parser.error(f"expected .onnx files under {folder}, found none")
    models |= {name: model_path(args.cache, name) for name in MODELS}
    names = args.models or list(models)
    if unknown := [name for name in names if name not in models]:
        parser.error(f"there is no model '{unknown[0]}'; choose from {', '.join(models)}")
    export_missing(args.cache, [name for name in names if name in MODELS])

    rows = [check_in_new_process(name, models[name], args) for name in names]
    facts = machine([OCTAVO, ONNX_RUNTIME, OPENVINO])
    if args.json:
        print(json.dumps({"machine": facts, "models": rows}, indent=2))
    else:
        print(f"{sentence(facts)} Figures are SQNR in dB.", table(rows, COLUMNS), sep="\n\n")
    return 0 if all(row["passed"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
