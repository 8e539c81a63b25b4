"""A quantized .tflite detector must find what LiteRT finds, and so must the files made from it.

Rounding reorders detections with close scores, so whole models are compared box by box. The
post-processing alone must be exact.
"""

from pathlib import Path

import numpy as np

import octavo
from checks.findings import MIN_FLOAT_DB
from checks.written import Trial
from detections import ious
from engines import open_litert, open_octavo, open_onnxruntime
from lite import Ports, interpreter
from report import Outputs, sqnr

POST_PROCESS = "TFLite_Detection_PostProcess"
SURE_SCORE = 0.55
SAME_IOU = 0.8
MIN_FOUND = 0.9


def is_detector(path: Path) -> bool:
    operators = interpreter(path)._get_ops_details() if path.suffix == ".tflite" else []
    return any(operator["op_name"] == POST_PROCESS for operator in operators)


def share_found(found: Outputs, expected: Outputs) -> float:
    """Of the sure detections, those that have one of the same class in about the same place."""
    matches = [
        bool((ious(box, theirs[0][0])[theirs[1][0] == label] > SAME_IOU).any())
        for theirs, (boxes, classes, scores, _) in zip(found, expected, strict=True)
        for box, label, score in zip(boxes[0], classes[0], scores[0], strict=True)
        if score > SURE_SCORE
    ]
    if not matches:
        raise ValueError("LiteRT is sure of nothing in these photos")
    return float(np.mean(matches))


def match_post_process(trial: Trial, path: Path) -> None:
    """Gives Octavo the boxes and scores that LiteRT's network computes."""
    from ai_edge_litert.interpreter import Interpreter

    lite = Interpreter(str(path), experimental_preserve_all_tensors=True)
    lite.allocate_tensors()
    last = next(x for x in lite._get_ops_details() if x["op_name"] == POST_PROCESS)
    names = {tensor["index"]: tensor["name"] for tensor in lite.get_tensor_details()}
    heads = {names[index]: index for index in last["inputs"][:2]}
    engine, ports = octavo.Engine(octavo.load(path, inputs=list(heads)), threads=1), Ports(path)
    found, expected = [], []
    for feeds in trial.calls:
        lite.set_tensor(ports.inputs[0]["index"], *ports.stored(feeds).values())
        lite.invoke()
        expected.append([lite.get_tensor(port["index"]) for port in ports.outputs])
        outputs = engine.run({name: lite.get_tensor(index) for name, index in heads.items()})
        found.append(list(outputs.values()))
    trial.findings.require("source", "the post-processing", sqnr(found, expected), MIN_FLOAT_DB)


def check_detector(trial: Trial, path: Path) -> None:
    match_post_process(trial, path)
    ports = Ports(path)
    expected = trial.outputs(open_litert(path, 1, {}), ports)
    runs = {
        "the source": open_octavo(path, 1, {}),
        "int8.tflite": open_litert(trial.write("int8.tflite", trial.model), 1, {}),
        "int8.onnx": open_onnxruntime(trial.write("int8.onnx", trial.model), 1, {}),
    }
    for name, run in runs.items():
        share = share_found(trial.outputs(run, ports), expected)
        if share < MIN_FOUND:
            trial.findings.problems.append(f"{name}: {share:.0%} of LiteRT's sure detections")
