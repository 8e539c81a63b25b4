"""Downloads the benchmarks' pretrained models from Hugging Face and exports them to ONNX."""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

from catalog import MODELS, TEXT_CALLS, model_path, written_whole
from samples import Feeds, save_calls, spread

LICENCES = Path("/usr/share/common-licenses")


def export_classifier(network: torch.nn.Module, path: Path) -> None:
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 3, 224, 224),),
        path,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def text_calls(count: int = 96) -> Iterator[Feeds]:
    """Paragraphs of English as MiniLM's tokens, unpadded, so that their lengths differ."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = [(LICENCES / name).read_text() for name in ("Apache-2.0", "GPL-3", "MPL-2.0")]
    paragraphs = [part for text in texts for part in text.split("\n\n") if len(part.split()) >= 8]
    for paragraph in spread(paragraphs, count):
        yield dict(tokenizer(paragraph, truncation=True, max_length=128, return_tensors="np"))


def export(name: str, folder: Path) -> None:
    repository = MODELS[name].repository
    with written_whole(model_path(folder, name)) as path:
        if repository.startswith("timm/"):
            export_classifier(timm.create_model(f"hf_hub:{repository}", pretrained=True), path)
        elif MODELS[name].preprocess:
            load = transformers.AutoModelForImageClassification.from_pretrained
            export_classifier(load(repository, attn_implementation="eager"), path)
        else:
            shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), path)
            save_calls(text_calls(), folder / TEXT_CALLS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where NAME.onnx goes; existing ones are kept")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        if not model_path(args.folder, name).exists():
            export(name, args.folder)


if __name__ == "__main__":
    main()
