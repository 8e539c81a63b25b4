"""Makes a rival's file with that rival's own tools.

Each file is made in a process of its own. Each function imports its own tools, so that one
rival's time and memory do not include another's.
"""

import argparse
import importlib.metadata
import inspect
import json
import math
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import onnx

import no_telemetry  # noqa: F401
from caching import digest, written_whole
from catalog import MODELS, PUBLISHED_MODELS, UNTRAINED_MODELS, Workload
from converters import with_tensorflow, with_tensorflow_dynamically
from options import add_folder_options, add_samples_option
from placement import LAYERS, attention_products, tail, unround_tail
from processes import progress, run
from samples import Feeds, for_tensorflow

PER_CHANNEL_OPSET = 13
NCNN_CALIBRATION_SAMPLES = 8


def preprocess_for_onnxruntime(workload: Workload, out: Path) -> None:
    from onnxruntime.quantization import quant_pre_process

    model = onnx.load(workload.model)
    if model.opset_import[0].version < PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    quant_pre_process(model, out, auto_merge=True, guess_output_rank=True)


class Reader:
    """The calibration calls, as ONNX Runtime asks for them."""

    def __init__(self, workload: Workload) -> None:
        self.calls = workload.calibration_calls()
        self.count = len(workload.files("calibration", workload.calibration_samples))
        self.stride: Iterator[Feeds] = self.calls

    def __len__(self) -> int:
        return self.count

    def set_range(self, start_index: int, end_index: int) -> None:
        self.stride = islice(self.calls, end_index - start_index)

    def get_next(self) -> Feeds | None:
        return next(self.stride, None)


def quantize_for_onnxruntime(
    workload: Workload,
    out: Path,
    form: str = "QDQ",
    activations: str = "QUInt8",
    method: str = "MinMax",
    **options: object,
) -> None:
    from onnxruntime import quantization as ort

    # Its default, every op, also rounds a transformer's attention masks and normalizations.
    options.setdefault("op_types_to_quantize", list(LAYERS) if workload.transformer else None)
    ort.quantize_static(
        PREPROCESSED.cached(workload),
        out,
        Reader(workload),
        quant_format=ort.QuantFormat[form],
        per_channel=True,
        activation_type=ort.QuantType[activations],
        weight_type=ort.QuantType.QInt8,
        calibrate_method=ort.CalibrationMethod[method],
        **options,
    )


def quantize_closely_for_onnxruntime(
    workload: Workload, out: Path, method: str, percentile: float, layers_only: bool
) -> None:
    """With the float parts that Octavo has, and with `layers_only` many more."""
    model = PREPROCESSED.cached(workload)
    in_float = attention_products(model) + [node.name for node in tail(onnx.load(model).graph)]
    # Its histograms are made from all the activations at once, which must have one shape.
    stride = math.gcd(len(Reader(workload)), 10) if workload.recipe else 1
    extra: dict[str, object] = {"CalibStridedMinMax": stride, "CalibPercentile": percentile}
    options: dict[str, Any] = {"nodes_to_exclude": in_float, "extra_options": extra}
    if workload.transformer:
        extra["OpTypesToExcludeOutputQuantization"] = list(LAYERS)
    elif layers_only:
        options["op_types_to_quantize"] = [*LAYERS, "Relu", "Clip"]
    # The ranges for every operator also serve the layers alone.
    ranges = model.with_suffix(f".{method}-{percentile}.json")
    if ranges.exists() or workload.transformer or not layers_only:
        options["calibration_cache_path"] = ranges
    quantize_for_onnxruntime(workload, out, method=method, **options)
    unround_tail(out)


def optimize_for_onnxruntime(workload: Workload, out: Path) -> None:
    """Fuses a transformer's attention, normalization and GELU."""
    from onnxruntime.transformers.optimizer import optimize_model

    kind = "vit" if workload.recipe else "bert"
    optimize_model(str(workload.model), kind, opt_level=0).save_model_to_file(str(out))


def quantize_dynamically_for_onnxruntime(workload: Workload, out: Path) -> None:
    from onnxruntime import quantization as ort

    ort.quantize_dynamic(
        OPTIMIZED.cached(workload),
        out,
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def quantize_for_openvino(
    workload: Workload, out: Path, float_attention: bool = False, **options: object
) -> None:
    import nncf
    import openvino

    calls = list(workload.calibration_calls())
    shapes = {name: list(x.shape) for name, x in calls[0].items()}
    # From `read_model`, biases are not yet constants, and NNCF silently corrects none.
    model = openvino.convert_model(workload.model, input=shapes if workload.recipe else None)
    attention = [
        op.get_friendly_name()
        for op in model.get_ordered_ops()
        if op.get_type_name() in ("MatMul", "ScaledDotProductAttention")
        and op.input_value(1).get_node().get_type_name() != "Constant"
    ]
    model = nncf.quantize(
        model,
        nncf.Dataset(calls),
        subset_size=len(calls),
        model_type=nncf.ModelType.TRANSFORMER if workload.transformer else None,
        ignored_scope=nncf.IgnoredScope(names=attention) if float_attention else None,
        **options,
    )
    # The weights go beside the .xml under its final name, which is where OpenVINO looks for them.
    openvino.serialize(model, out, out.with_suffix("").with_suffix(".bin"))


def quantize_closely_for_openvino(
    workload: Workload, out: Path, accurate: bool, ranges: str, smoothing: float
) -> None:
    """With weights of all 8 bits, and attention in float."""
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    advanced = nncf.AdvancedQuantizationParameters(
        overflow_fix=nncf.OverflowFix.DISABLE,
        smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=smoothing),
    )
    if ranges != "default":
        advanced.activations_range_estimator_params = getattr(RangeEstimatorParametersSet, ranges)
    quantize_for_openvino(
        workload,
        out,
        float_attention=True,
        preset=nncf.QuantizationPreset.MIXED,
        fast_bias_correction=not accurate,
        advanced_parameters=advanced,
    )


def rebuild_in_tensorflow(workload: Workload, out: Path, batch: int | None = 1) -> None:
    from to_tensorflow import export

    export(workload.model, out, workload.transformer, batch)


def convert_for_litert(workload: Workload, out: Path, int8: bool) -> None:
    calls: Iterator[Feeds] = map(for_tensorflow, workload.calibration_calls())
    calls = map(workload.at_full_length, calls)  # Its calibrator fails if lengths vary.
    with_tensorflow(SAVED_MODEL.cached(workload), calls if int8 else None, out)


def quantize_dynamically_for_litert(workload: Workload, out: Path) -> None:
    with_tensorflow_dynamically(SAVED_MODEL.cached(workload), out)


def convert_for_ncnn(workload: Workload, out: Path) -> None:
    from to_ncnn import convert

    convert(workload.model, workload.at_full_length(next(workload.calibration_calls())), out)


def quantize_for_ncnn(workload: Workload, out: Path) -> None:
    from to_ncnn import quantize

    count = (
        1 if workload.transformer else NCNN_CALIBRATION_SAMPLES
    )  # Products find their own range.
    calls = map(workload.at_full_length, workload.calls("calibration", count))
    quantize(NCNN_FLOAT.cached(workload), calls, out)


# For each function, the packages that decide its result, and that result's suffix.
MAKERS: dict[Callable[..., None], tuple[list[str], str]] = {
    preprocess_for_onnxruntime: (["onnxruntime"], ".onnx"),
    quantize_for_onnxruntime: (["onnxruntime"], ".onnx"),
    quantize_closely_for_onnxruntime: (["onnxruntime"], ".onnx"),
    quantize_for_openvino: (["nncf", "openvino"], ".xml"),
    quantize_closely_for_openvino: (["nncf", "openvino"], ".xml"),
    rebuild_in_tensorflow: (["tensorflow-cpu"], ".saved_model"),
    convert_for_litert: (["tensorflow-cpu"], ".tflite"),
    quantize_dynamically_for_litert: (["tensorflow-cpu"], ".tflite"),
    optimize_for_onnxruntime: (["onnxruntime"], ".onnx"),
    quantize_dynamically_for_onnxruntime: (["onnxruntime"], ".onnx"),
    convert_for_ncnn: (["pnnx"], ".param"),
    quantize_for_ncnn: (["pnnx", "ncnn"], ".param"),
}
HELPERS = [
    Path(__file__).with_name(f"{name}.py")
    for name in ("converters", "placement", "to_ncnn", "to_tensorflow")
]


class RivalFile:
    """What one of MAKERS writes with these settings."""

    def __init__(self, make: Callable[..., None], **settings: object) -> None:
        self.make = make
        self.settings = settings

    def path(self, workload: Workload) -> Path:
        packages, suffix = MAKERS[self.make]
        versions = list(map(importlib.metadata.version, packages))
        key = digest(
            workload.fingerprint, inspect.getsource(self.make), self.settings, versions, *HELPERS
        )
        return workload.cache / "rivals" / workload.name / f"{key}{suffix}"

    def command(self, workload: Workload, out: Path) -> list[object]:
        job = [self.make.__name__, json.dumps(self.settings), workload.name, out]
        folders = ["--data", workload.data, "--cache", workload.cache]
        samples = ["--samples", workload.calibration_samples, "--fingerprint", workload.fingerprint]
        return [sys.executable, __file__, *job, *folders, *samples]

    def cached(self, workload: Workload) -> Path:
        path = self.path(workload)
        if not path.exists():
            progress(f"{workload.name}: {self.make.__name__} {self.settings}")
            path.parent.mkdir(parents=True, exist_ok=True)
            with written_whole(path) as out:
                run(self.command(workload, out))
        return path


PREPROCESSED = RivalFile(preprocess_for_onnxruntime)
QDQ_INT8 = RivalFile(quantize_for_onnxruntime, activations="QInt8")
QDQ_UINT8 = RivalFile(quantize_for_onnxruntime)
QOPERATOR = RivalFile(quantize_for_onnxruntime, form="QOperator")
NNCF = RivalFile(quantize_for_openvino)
SAVED_MODEL = RivalFile(rebuild_in_tensorflow)
SAVED_MODEL_FOR_ANY_BATCH = RivalFile(rebuild_in_tensorflow, batch=None)
TFLITE_INT8 = RivalFile(convert_for_litert, int8=True)
TFLITE_FLOAT = RivalFile(convert_for_litert, int8=False)
TFLITE_DYNAMIC = RivalFile(quantize_dynamically_for_litert)
OPTIMIZED = RivalFile(optimize_for_onnxruntime)
DYNAMIC = RivalFile(quantize_dynamically_for_onnxruntime)
NCNN_FLOAT = RivalFile(convert_for_ncnn)
NCNN_INT8 = RivalFile(quantize_for_ncnn)


def main() -> None:
    makers = {make.__name__: make for make in MAKERS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maker", choices=makers)
    parser.add_argument("settings", type=json.loads, help="its keyword arguments, in JSON")
    parser.add_argument("model", choices=[*MODELS, *PUBLISHED_MODELS, *UNTRAINED_MODELS])
    parser.add_argument("out", type=Path)
    add_folder_options(parser)
    add_samples_option(parser)
    parser.add_argument("--fingerprint", required=True, help="since to hash the files takes time")
    args = parser.parse_args()
    workload = Workload(args.model, args.data, args.cache, args.samples)
    vars(workload)["fingerprint"] = args.fingerprint
    makers[args.maker](workload, args.out, **args.settings)


if __name__ == "__main__":
    main()
