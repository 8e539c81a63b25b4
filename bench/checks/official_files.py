"""Octavo's INT8 file must be as close to a float model as the one published with that model."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import octavo
from catalog import CALIBRATION_SAMPLES
from checks.findings import Findings
from checks.inputs import labelled_rows, tensorflow_samples
from engines import open_litert_with_real_ports
from report import Outputs, closeness
from samples import Array, imagenet_labels

# By the float model's folder, which they share.
OFFICIAL_FILES = {
    "resnet8-cifar10": "int8.tflite",
    "mobilenet-vww96": "int8.tflite",
    "imagenet-mobilenet-v1-025-224": "uint8.tflite",
}
PHOTOS = 375

COLUMNS = {
    "model": ("Beside the official INT8 file, in LiteRT", ""),
    "ours_sqnr_db": ("SQNR: Octavo's", ".1f"),
    "official_sqnr_db": ("Official", ".1f"),
    "ours_agreement": ("Agreement: Octavo's", ".1%"),
    "official_agreement": ("Official", ".1%"),
    "float_top1": ("Top-1: float", ".1%"),
    "ours_top1": ("Octavo's", ".1%"),
    "official_top1": ("Official", ".1%"),
    "result": ("Result", ""),
}


def cifar_training_images(data: Path) -> list[Array]:
    import tensorflow as tf

    records = tf.data.TFRecordDataset(str(data / "samples" / "cifar10" / "train.tfrecord"))
    examples = map(tf.train.Example.FromString, records.as_numpy_iterator())
    files = [example.features.feature["image"].bytes_list.value[0] for example in examples]
    return [np.asarray(tf.io.decode_png(file), np.float32)[None] for file in files]


def samples(
    data: Path, folder: str, shape: tuple[int, ...]
) -> tuple[list[Array], list[Array], list[int] | None]:
    """Those to calibrate on, others to score, and their labels if there are any."""
    if "cifar10" in folder:
        labels, rows = labelled_rows(data, "cifar10")
        return cifar_training_images(data), list(rows.reshape(-1, *shape)), labels
    calibration = tensorflow_samples(data, folder, shape, "calibration", CALIBRATION_SAMPLES)
    scored = tensorflow_samples(data, folder, shape, "evaluation", PHOTOS)
    if "imagenet" not in folder:
        return calibration, scored, None
    # Class 0 is the background.
    return calibration, scored, [x + 1 for x in imagenet_labels(data, "evaluation", PHOTOS)]


def examine(_name: str, official: Path, args: argparse.Namespace, findings: Findings) -> None:
    source = official.with_name("float.tflite")
    model = octavo.load(source)
    shape = (1, *model.inputs[0].shape[1:])
    calibration, scored, labels = samples(args.data, source.parent.name, shape)

    def outputs(file: Path) -> Outputs:
        run = open_litert_with_real_ports(file, 1, {})
        return [run({"image": image}) for image in scored]

    with TemporaryDirectory() as scratch:
        ours = Path(scratch) / "ours.tflite"
        octavo.quantize(model, calibration, target="tflite", io="int8").save(ours)
        found = {"float": outputs(source), "ours": outputs(ours), "official": outputs(official)}
    figures = findings.figures
    for maker, results in found.items():
        measures = closeness(results, found["float"], labels)
        figures |= {f"{maker}_{measure}": value for measure, value in measures.items()}
    findings.require("ours_sqnr_db", "SQNR", figures["ours_sqnr_db"], figures["official_sqnr_db"])
