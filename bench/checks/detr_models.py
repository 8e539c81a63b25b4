"""An exported DETR must match PyTorch, and so must the file that Octavo writes from it."""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import octavo
from catalog import DETR_MODELS
from checks.findings import MIN_FLOAT_DB, Findings
from engines import open_octavo, open_onnxruntime
from report import sqnr
from samples import IMAGENET_RECIPES, imagenet_photos

COLUMNS = {
    "model": ("DETR", ""),
    "float_db": ("Float, against PyTorch", ".1f"),
    "written_db": ("Written again, in ONNX Runtime", ".1f"),
    "result": ("Result", ""),
}
# For the export whose sizes are open. None is the size that it was traced with.
OPEN_SIZES = [(480, 640), (333, 250), (256, 417)]


def examine(name: str, model: Path, args: argparse.Namespace, findings: Findings) -> None:
    import torch

    from detr import pretrained_detr

    fixed = DETR_MODELS[name]
    sizes = [fixed] * len(OPEN_SIZES) if fixed else OPEN_SIZES
    photos = imagenet_photos(args.data, "evaluation", len(sizes))
    recipe = replace(IMAGENET_RECIPES["torchvision"], crop=False)
    calls = [
        {"image": replace(recipe, height=height, width=width)(photo)}
        for (height, width), photo in zip(sizes, photos, strict=False)
    ]
    network = pretrained_detr()
    with torch.no_grad():
        expected = [[y.numpy() for y in network(torch.from_numpy(x["image"]))] for x in calls]

    ours = list(map(open_octavo(model, 1, {}), calls))
    findings.require("float_db", "float", sqnr(ours, expected), MIN_FLOAT_DB)
    with TemporaryDirectory() as scratch:
        written = Path(scratch) / "float.onnx"
        octavo.load(model).save(written)
        theirs = list(map(open_onnxruntime(written, 1, {}), calls))
        findings.require_fast_kernels("the written file", written, calls[0])
    findings.require("written_db", "the written file", sqnr(theirs, expected), MIN_FLOAT_DB)
    findings.require_fast_kernels("float", model, calls[0])
