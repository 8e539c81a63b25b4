"""usage: job_calls.py JOB MODEL DATA OUT octavo|rival

Does one job from file to file, and prints its seconds without those of the imports.
"""

import importlib
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converters import converter_for

BATCH = 8


@dataclass(frozen=True)
class Files:
    model: str
    data: str  # a .npz with "image" and "labels", or for KERAS_JOBS a .npy
    out: str


Call = Callable[[ModuleType, Files], object]


@dataclass(frozen=True)
class Job:
    command: str | None  # with the fields of Files in braces
    octavo: Call
    rival_name: str
    rival_module: str  # which `rival` is given
    rival: Call
    suffix: str = ".onnx"  # of the output
    source: str = "saved_model"  # for KERAS_JOBS: which of KerasFiles is the model


def arrays(files: Files) -> list[NDArray[np.float32]]:
    images = np.load(files.data) if files.data.endswith(".npy") else np.load(files.data)["image"]
    return [images[first : first + BATCH] for first in range(0, len(images), BATCH)]


def batches(files: Files) -> list[dict[str, Any]]:
    return [{"image": images} for images in arrays(files)]


def reader(files: Files) -> SimpleNamespace:
    calls = iter(batches(files))
    return SimpleNamespace(get_next=lambda: next(calls, None))


def run_in_octavo(octavo: ModuleType, files: Files) -> None:
    engine = octavo.Engine(files.model)
    np.savez(files.out, np.concatenate([engine.run(x).popitem()[1] for x in arrays(files)]))


def logits(onnxruntime: ModuleType, files: Files) -> NDArray[np.float32]:
    session = onnxruntime.InferenceSession(files.model)
    return np.concatenate([session.run(None, x)[0] for x in batches(files)])


def save_simplified(onnxruntime: ModuleType, files: Files) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = files.out
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(files.model, options)


def save_halved(float16: ModuleType, files: Files) -> None:
    source = float16.onnx.load(files.model)
    halved = float16.convert_float_to_float16(source, keep_io_types=True, disable_shape_infer=True)
    float16.onnx.save(halved, files.out)


def save_ranges(quantization: ModuleType, files: Files) -> None:
    calibrator = quantization.create_calibrator(files.model, augmented_model_path=f"{files.out}.m")
    calibrator.collect_data(reader(files))
    calibrator.compute_data()


def interpreter_for(litert: ModuleType, files: Files) -> Any:  # noqa: ANN401
    interpreter = litert.Interpreter(files.model, num_threads=len(os.sched_getaffinity(0)))
    (port,) = interpreter.get_input_details()
    interpreter.resize_tensor_input(port["index"], [BATCH, *port["shape"][1:]])
    interpreter.allocate_tensors()
    return interpreter


def run_in_litert(litert: ModuleType, files: Files) -> None:
    interpreter, results = interpreter_for(litert, files), []
    for images in arrays(files):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], images)
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    np.savez(files.out, np.concatenate(results))


def run_in_tensorflow(tf: ModuleType, files: Files) -> None:
    model = tf.saved_model.load(files.model)
    np.savez(files.out, np.concatenate([model.serve(images) for images in arrays(files)]))


def save_tflite(tf: ModuleType, files: Files, *, calibrated: bool = False) -> None:
    samples = list(np.load(files.data)[:, None]) if calibrated else None
    Path(files.out).write_bytes(converter_for(tf.lite, Path(files.model), samples).convert())


def save_keras_as_tflite(tf: ModuleType, files: Files) -> None:
    model = tf.keras.models.load_model(files.model)
    Path(files.out).write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())


def save_frozen(tf: ModuleType, files: Files) -> None:
    """What TF-TRT does besides building engines. It needs a GPU and an old TensorFlow."""
    freezing = importlib.import_module("tensorflow.python.framework.convert_to_constants")
    model = tf.saved_model.load(files.model)
    frozen = freezing.convert_variables_to_constants_v2(model.signatures["serving_default"])
    tf.saved_model.save(tf.Module(), files.out, signatures=frozen)


def load_and_save(octavo: ModuleType, files: Files) -> None:
    octavo.load(files.model).save(files.out)


def quantize(octavo: ModuleType, files: Files, **options: str) -> None:
    octavo.quantize(files.model, files.data, effort="fast", min_sqnr=0, **options).save(files.out)


ONNX_JOBS = {
    "inspect": Job(
        "inspect {model}",
        lambda octavo, files: octavo.load(files.model).layers,
        "onnx, inferring shapes",
        "onnx",
        lambda onnx, files: onnx.shape_inference.infer_shapes(onnx.load(files.model)),
    ),
    "Engine": Job(
        None,
        lambda octavo, files: octavo.Engine(files.model),
        "ONNX Runtime",
        "onnxruntime",
        lambda onnxruntime, files: onnxruntime.InferenceSession(files.model),
    ),
    "convert": Job(
        "convert {model} -o {out}",
        load_and_save,
        "ONNX Runtime's optimizer",
        "onnxruntime",
        save_simplified,
    ),
    "convert fp16": Job(
        "convert {model} --weights fp16 -o {out}",
        lambda octavo, files: octavo.load(files.model).save(files.out, weights="fp16"),
        "convert_float_to_float16",
        "onnxruntime.transformers.float16",
        save_halved,
    ),
    "convert int8": Job(
        "convert {model} --weights int8 -o {out}",
        lambda octavo, files: octavo.load(files.model).save(files.out, weights="int8"),
        "quantize_dynamic",
        "onnxruntime.quantization",
        lambda ort, files: ort.quantize_dynamic(files.model, files.out, per_channel=True),
    ),
    "run": Job(
        "run {model} --data {data} -o {out}",
        run_in_octavo,
        "ONNX Runtime",
        "onnxruntime",
        lambda onnxruntime, files: np.savez(files.out, logits(onnxruntime, files)),
        ".npz",
    ),
    "eval": Job(
        "eval {model} --data {data}",
        lambda octavo, files: octavo.evaluate(files.model, files.data),
        "ONNX Runtime",
        "onnxruntime",
        lambda ort, files: np.mean(logits(ort, files).argmax(1) == np.load(files.data)["labels"]),
    ),
    "calibrate": Job(
        "calibrate {model} --data {data} -o {out}",
        lambda octavo, files: octavo.calibrate(files.model, files.data).save(files.out),
        "ONNX Runtime, min/max",
        "onnxruntime.quantization",
        save_ranges,
        ".stats",
    ),
    "quantize": Job(
        "quantize {model} --data {data} --effort fast --min-sqnr 0 -o {out}",
        quantize,
        "quantize_static, min/max",
        "onnxruntime.quantization",
        lambda ort, files: ort.quantize_static(
            files.model, files.out, reader(files), per_channel=True
        ),
    ),
}

KERAS_JOBS = {
    "inspect SavedModel": replace(
        ONNX_JOBS["inspect"],
        rival_name="tf.saved_model.load",
        rival_module="tensorflow",
        rival=lambda tf, files: tf.saved_model.load(files.model),
    ),
    "run SavedModel": replace(
        ONNX_JOBS["run"],
        rival_name="TensorFlow",
        rival_module="tensorflow",
        rival=run_in_tensorflow,
    ),
    "convert SavedModel": Job(
        "convert {model} -o {out}",
        load_and_save,
        "TFLite's converter",
        "tensorflow",
        save_tflite,
        ".tflite",
    ),
    "convert .keras": Job(
        "convert {model} -o {out}",
        load_and_save,
        "TFLite's converter",
        "tensorflow",
        save_keras_as_tflite,
        ".tflite",
        "archive",
    ),
    "quantize SavedModel": Job(
        ONNX_JOBS["quantize"].command,
        partial(quantize, target="tflite"),
        "TFLite's converter",
        "tensorflow",
        partial(save_tflite, calibrated=True),
        ".tflite",
    ),
    "accelerate": Job(
        "accelerate {model} -o {out}",
        lambda octavo, files: octavo.accelerate(files.model, files.out),
        "TensorFlow, freezing and saving",
        "tensorflow",
        save_frozen,
        "",
    ),
    "Engine .tflite": replace(
        ONNX_JOBS["Engine"],
        rival_name="LiteRT",
        rival_module="ai_edge_litert.interpreter",
        rival=interpreter_for,
        source="tflite",
    ),
    "run .tflite": replace(
        ONNX_JOBS["run"],
        rival_name="LiteRT",
        rival_module="ai_edge_litert.interpreter",
        rival=run_in_litert,
        source="tflite",
    ),
}
JOBS = ONNX_JOBS | KERAS_JOBS


def main() -> None:
    name, *paths, tool = sys.argv[1:]
    job = JOBS[name]
    module, call = ("octavo", job.octavo) if tool == "octavo" else (job.rival_module, job.rival)
    imported = importlib.import_module(module)
    if job.source == "archive" or name == "accelerate":  # Octavo imports it too, but on demand.
        importlib.import_module("tensorflow")
    start = time.perf_counter()
    _result = call(imported, Files(*paths))  # To free it is no part of the job.
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
