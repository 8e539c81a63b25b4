"""A TensorFlow, Keras or TFLite model must match its own framework, and convert to every form."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import octavo
from catalog import KerasFiles
from checks.findings import MIN_FLOAT_DB, Findings
from checks.inputs import digits, tensorflow_samples
from checks.oracles import expected_outputs
from checks.tflite_detectors import check_detector, is_detector
from checks.written import FloatModelChecks, Trial, check_quantized_file
from engines import open_litert
from lite import interpreter
from report import Outputs, sqnr
from samples import Array, Feeds, spread

# By the model's folder.
SHAPES = {"espcn-x2": {"IteratorGetNext": (1, 96, 128, 1)}}  # The file gives no rank.
SETTINGS = {"tf1-lstm": {"keep_prob": 1}}  # Its dropout was left in.
MTCNN_OPTIONS = {"min_size": 40, "thresholds": [0.6, 0.7, 0.7], "factor": 0.709}
MTCNN_PHOTOS = ["face.jpg", "astronaut.png", "owl.jpg"]
MLPERF_TINY = {"dscnn-kws", "mobilenet-vww96", "resnet8-cifar10", "streaming-wakeword"}

COLUMNS = {
    "model": ("Model", ""),
    "source": ("Against its framework", ".1f"),
    "int8.tflite to float": ("INT8 .tflite against float", ".1f"),
    "float.tflite": ("Against LiteRT: float", ".1f"),
    "fp16.tflite": ("fp16", ".1f"),
    "dynamic.tflite": ("Dynamic range", ".1f"),
    "int8.tflite": ("INT8", ".1f"),
    "ports.tflite": ("With int8 ports", ".1f"),
    "micro.tflite": ("For Micro, also run there", ".1f"),
    "float.onnx": ("Against ONNX Runtime and OpenVINO: float", ".1f"),
    "int8.onnx": ("INT8", ".1f"),
    "result": ("Result", ""),
}


def find_models(folder: Path) -> list[Path]:
    files = [x for suffix in ("tflite", "h5", "keras") for x in folder.glob(f"*/*.{suffix}")]
    graphs = folder.glob("*/*.pb")
    return sorted([*files, *graphs, *(x.parent for x in folder.glob("*/*/saved_model.pb"))])


def is_quantized(path: Path) -> bool:
    tensors = interpreter(path).get_tensor_details() if path.suffix == ".tflite" else []
    return any(tensor["dtype"] in (np.int8, np.uint8) for tensor in tensors)


def calls_of(model: octavo.Model, samples: list[Array]) -> list[Feeds]:
    (source,) = model.inputs
    return [{source.name: sample} for sample in samples]


def match_framework(trial: Trial, expected: Outputs) -> None:
    engine = octavo.Engine(trial.model, threads=1)
    found = [list(engine.run(feeds).values()) for feeds in trial.calls]
    trial.findings.require("source", "the source", sqnr(found, expected), MIN_FLOAT_DB)


def examine_cascade(path: Path, args: argparse.Namespace, findings: Findings) -> None:
    """MTCNN finds its own number of faces in each photo, so only floats can be compared."""
    model = octavo.load(path)
    options = {name: np.array(value, np.float32) for name, value in MTCNN_OPTIONS.items()}
    calls: list[Feeds] = []
    for name in MTCNN_PHOTOS:
        pixels = np.asarray(Image.open(args.data / "samples/photos" / name).convert("RGB"))
        calls.append({"input": pixels[..., ::-1].astype(np.float32, order="C")} | options)
    outputs = [output.name for output in model.outputs]
    expected = [expected_outputs(path, [feeds], outputs, args.cache)[0] for feeds in calls]
    with TemporaryDirectory() as scratch:
        # OpenVINO refuses its branches, whose rank it cannot infer.
        trial = Trial(model, calls, Path(scratch), findings, with_openvino=False)
        match_framework(trial, expected)
        with findings.attempting("float.onnx"):
            checks = FloatModelChecks(trial, expected, [], "fast")
            checks.check(trial.write("float.onnx", model), MIN_FLOAT_DB)


def examine_file(_name: str, path: Path, args: argparse.Namespace, findings: Findings) -> None:
    """For a model in the data folder."""
    folder = path.parent.name
    if folder == "mtcnn":
        examine_cascade(path, args, findings)
        return
    settings = SETTINGS.get(folder, {})
    model = octavo.load(path, shape=SHAPES.get(folder), set=settings)
    octavo.Engine(model, threads=1)  # A refusal comes here, before samples are looked for.

    def calls(split: str, count: int) -> list[Feeds]:
        shape = model.inputs[0].shape
        if folder == "tf1-lstm":
            images = [x / 255 for x in digits(args.data, shape, split, count)]
            if split == "calibration":
                # Every digit's top row is blank, which would leave the first step without a range.
                images.append(np.roll(images[0], images[0].size // 2))
            return calls_of(model, images)
        return calls_of(model, tensorflow_samples(args.data, folder, shape, split, count))

    with TemporaryDirectory() as scratch:
        trial = Trial(model, calls("evaluation", args.evaluation_samples), Path(scratch), findings)
        if path.suffix == ".tflite":
            findings.require_fast_kernels("the source", path, trial.calls[0])
        if is_detector(path):
            check_detector(trial, path)
            return
        if is_quantized(path):
            check_quantized_file(trial, path)
            return
        if path.suffix == ".tflite":
            expected: Outputs = list(map(open_litert(path, 1, {}), trial.calls))
        else:
            outputs = [output.name for output in model.outputs]
            fixed = {name: np.array(value, np.float32) for name, value in settings.items()}
            whole = [feeds | fixed for feeds in trial.calls]
            expected = expected_outputs(path, whole, outputs, args.cache)
        match_framework(trial, expected)
        calibration = calls("calibration", args.samples)
        FloatModelChecks(trial, expected, calibration, "full").check_all(folder in MLPERF_TINY)


def examine_family(_name: str, path: Path, args: argparse.Namespace, findings: Findings) -> None:
    """For a model from keras_models.py. Its two files hold one network, so one is converted."""
    files = KerasFiles(path.parent)
    model = octavo.load(path)
    expected = [[row[None]] for row in np.load(files.expected)]
    with TemporaryDirectory() as scratch:
        evaluation = calls_of(model, list(np.load(files.input)[:, None]))
        trial = Trial(model, evaluation, Path(scratch), findings)
        match_framework(trial, expected)
        if path == files.saved_model:
            samples = spread(list(np.load(files.calibration)[:, None]), args.samples)
            checks = FloatModelChecks(trial, expected, calls_of(model, samples), "fast")
            checks.check_all(micro=False)
