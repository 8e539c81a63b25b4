"""Exports the benchmarks' models to ONNX. The pretrained ones come from Hugging Face."""

import argparse
import shutil
from functools import partial
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download

from caching import written_whole
from catalog import (
    DETR_MODELS,
    MAX_TOKENS,
    MODELS,
    TEXT_CALLS,
    UNTRAINED_SIZES,
    is_exported,
    model_path,
)
from detr import pretrained_detr
from samples import save_calls

LICENCES = Path("/usr/share/common-licenses")
PHRASE = 8  # No run of this many words is in both the calibration and the evaluation text.


def export_classifier(
    network: torch.nn.Module, path: Path, size: tuple[int, int] = (224, 224)
) -> None:
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 3, *size),),
        path,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def export_detr(path: Path, size: tuple[int, int] | None) -> None:
    torch.onnx.export(
        pretrained_detr(),
        (torch.zeros(1, 3, *(size or (224, 320))),),
        path,
        input_names=["image"],
        output_names=["logits", "boxes"],
        dynamic_axes=None if size else {"image": {0: "batch", 2: "height", 3: "width"}},
        opset_version=17,
        dynamo=False,
    )


def paragraphs(licences: list[str]) -> list[str]:
    texts = [(LICENCES / name).read_text() for name in licences]
    return [part for text in texts for part in text.split("\n\n") if len(part.split()) >= PHRASE]


def phrases(paragraph: str) -> set[str]:
    words = paragraph.lower().split()
    return {" ".join(words[i : i + PHRASE]) for i in range(len(words) - PHRASE + 1)}


def save_text_calls(folder: Path) -> None:
    """Paragraphs of English as MiniLM's tokens, unpadded, so that their lengths differ."""
    calibration = paragraphs(["Apache-2.0", "GPL-3"])
    seen = set().union(*map(phrases, calibration))
    others = paragraphs(["Artistic", "CC0-1.0", "GFDL-1.3", "MPL-2.0"])
    evaluation = [paragraph for paragraph in others if seen.isdisjoint(phrases(paragraph))]
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokens = partial(tokenizer, truncation=True, max_length=MAX_TOKENS, return_tensors="np")
    folder.mkdir(exist_ok=True)
    for split, texts in {"calibration": calibration, "evaluation": evaluation}.items():
        save_calls(map(dict, map(tokens, texts)), folder / split)


def untrained(name: str) -> torch.nn.Module:
    """With seeded weights, and batch norms that have seen noise, so that no layer is idle."""
    torch.manual_seed(0)
    network = torchvision.models.get_model(name).train()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        network(torch.randn(2, 3, *UNTRAINED_SIZES[name]))
    return network


def export(name: str, folder: Path) -> None:
    repository = MODELS[name].repository if name in MODELS else None
    with written_whole(model_path(folder, name)) as path:
        if name in DETR_MODELS:
            export_detr(path, DETR_MODELS[name])
        elif not repository:
            export_classifier(untrained(name), path, UNTRAINED_SIZES[name])
        elif repository.startswith("timm/"):
            export_classifier(timm.create_model(f"hf_hub:{repository}", pretrained=True), path)
        elif MODELS[name].preprocess:
            load = transformers.AutoModelForImageClassification.from_pretrained
            export_classifier(load(repository, attn_implementation="eager"), path)
        else:
            shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), path)
            save_text_calls(folder / TEXT_CALLS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where NAME.onnx goes; existing ones are kept")
    parser.add_argument(
        "--models",
        nargs="+",
        choices=[*MODELS, *UNTRAINED_SIZES, *DETR_MODELS],
        default=list(MODELS),
    )
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        if not is_exported(args.folder, name):
            export(name, args.folder)


if __name__ == "__main__":
    main()
