"""The manual's examples, run page by page on small stand-ins for their files, and its links."""

import re
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import octavo
import op_page
from chart import chart
from helpers import node, normal, run_command, save_classifier, save_model, value
from octavo.data import fn, pipeline_def, types

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SIZE = 32
# Examples that hold one of these need more than stand-ins. Other tests do what they show.
NEEDS_MORE = {
    "a GPU": ["cuda", 'device="mixed"'],
    "a cluster": ["octavo.ray"],
    "a tokenizer": ["tokenizer("],
}


def examples(page):
    """Each block of Python, and each command of Octavo's as a list of words."""
    for language, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL):
        pieces = {"python": [code], "sh": code.replace("\\\n", "").splitlines()}.get(language, [])
        for piece in pieces:
            if any(mark in piece for marks in NEEDS_MORE.values() for mark in marks):
                continue
            if language == "python":
                yield piece
            elif piece.startswith("octavo "):
                yield shlex.split(piece, comments=True)[1:]


def keras_classifier():
    keras.utils.set_random_seed(0)
    image = keras.Input((SIZE, SIZE, 3), name="image")
    features = keras.layers.Conv2D(8, 3, activation="relu")(image)
    return keras.Model(image, keras.layers.Dense(10)(keras.layers.GlobalMaxPool2D()(features)))


def save_tensorflow_models(folder):
    model = keras_classifier()
    model.save(folder / "model.keras")
    model.export(folder / "saved_model", verbose=False)
    with tf.Graph().as_default() as graph:
        image = tf.compat.v1.placeholder(tf.float32, [None, None, None, 3])
        tf.reduce_mean(tf.identity(image * 2, "resized"), [1, 2], name="logits")
    (folder / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())


def save_onnx_models(folder):
    for name in ("model", "resnet50"):
        save_classifier(folder / f"{name}.onnx", size=SIZE)
    nodes = [node("Conv", "images w", "p3"), node("Relu", "p3", "p4")]
    ports = [value("images", ["n", 3, 640, 640])], [value("p4", ["n", 4, 640, 640])]
    save_model(folder / "detector.onnx", nodes, *ports, {"w": normal(4, 3, 1, 1)})

    nodes = [node("MatMul", "input w", "heard"), node("Add", "heard state", "sum")]
    nodes += [node("Tanh", "sum", "stateN"), node("Sigmoid", "sum", "output")]
    inputs = [value("input", [1, 16]), value("state", [1, 8]), value("sr", [], np.int64)]
    outputs = [value("output", [1, 8]), value("stateN", [1, 8])]
    save_model(folder / "silero_vad.onnx", nodes, inputs, outputs, {"w": normal(16, 8, scale=0.2)})


@pipeline_def(batch_size=4)
def evaluation(folder):
    files, _ = fn.readers.file(file_root=folder)
    images = fn.resize(fn.decoders.image(files), size=(SIZE, SIZE))
    return fn.crop_mirror_normalize(images, std=[255.0] * 3, dtype=types.FLOAT)


def save_data(folder):
    fashion = ROOT / "examples" / "fashion" / "calibration"
    for name in ("photos", "more-photos", "images"):
        shutil.copytree(fashion, folder / name, ignore=shutil.ignore_patterns("0[2-9].png"))
    photos = sorted(folder.glob("photos/*/*"))
    (folder / "labels.txt").write_text("".join(f"{p} {p.parent.name[0]}\n" for p in photos))
    for seed, name in enumerate(["part0", "part1"]):
        np.save(folder / name, normal(20, 3, SIZE, SIZE, seed=seed))
    for name in ("chunks", "more-chunks"):
        np.save(folder / name, normal(100, 16))
    evaluation(str(folder / "photos")).serialize(filename=folder / "pipeline.json")


def save_labelled(folder):
    """A list of photos, each with the class that the stand-in gives it."""
    photos = sorted(ROOT.glob("examples/fashion/evaluation/*/*"))
    (folder / "labelled").write_text("".join(f"{photo}\n" for photo in photos))
    data = ["--data", folder / "labelled", "--preprocess", "torchvision"]
    run_command("run", folder / "model.onnx", *data, "-o", folder / "scores.npz")
    classes = np.load(folder / "scores.npz")["logits"].argmax(1)
    lines = (f"{photo} {label}\n" for photo, label in zip(photos, classes, strict=True))
    (folder / "labelled").write_text("".join(lines))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    save_tensorflow_models(folder)
    save_onnx_models(folder)
    save_data(folder)
    save_labelled(folder)
    model = octavo.load(folder / "model.onnx")
    model.save(folder / "model.tflite")
    ranges = octavo.calibrate(model, folder / "photos", preprocess="torchvision")
    ranges.save(folder / "model.cache")
    octavo.quantize(model, ranges=ranges).save(folder / "int8.onnx")
    return folder


def variables(page):
    """What the page's Python takes for granted."""
    is_tensorflow = page.stem in ("accelerate", "lite", "tf-trt")
    images = normal(20, SIZE, SIZE, 3)
    batch = images[:2] if is_tensorflow else normal(2, 3, SIZE, SIZE)
    return {
        "octavo": octavo,
        "torch": torch,
        "Path": Path,
        "images": images,
        "batch": batch,
        "labels": np.array([3, 7]),
        "batches": np.split(images, 10),
        "frames": [batch, batch],
        "folders": ["photos/0-t-shirt", "photos/1-trouser"],
        "boxes": np.abs(normal(50, 4)),
        "scores": normal(50),
        "keras_model": keras_classifier(),
        "torch_module": torch.nn.Conv2d(3, 4, 1),
    }


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.stem)
def test_examples_run(page, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    names = variables(page)
    for example in examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            run_command(*example)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "bench" / "README.md"],
    ids=lambda p: str(p.relative_to(ROOT)),
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_chart_shows_the_readmes_figures():
    drawn = (ROOT / "docs" / "speed.svg").read_text()
    assert drawn == chart((ROOT / "README.md").read_text()), "run python bench/chart.py"


def test_the_page_of_ops_is_up_to_date(tmp_path):
    assert op_page.PAGE.read_text() == op_page.page(tmp_path), "run tests/python/op_page.py"
