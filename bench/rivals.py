"""Makes a rival's file with that rival's own tools.

compare.py runs this in a process for each file. Each function imports its own tools, so that one
rival's time and memory do not include another's.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from catalog import CALIBRATION_SAMPLES, MODELS, Workload, add_folder_options, written_whole
from converters import with_tensorflow
from engines import LITERT, ONNX_RUNTIME, OPENVINO, Contender
from processes import progress, run
from samples import channels_last


def preprocess_for_onnxruntime(workload: Workload, out: Path) -> None:
    from onnxruntime.quantization import quant_pre_process

    quant_pre_process(workload.model, out, auto_merge=True, guess_output_rank=True)


def quantize_for_onnxruntime(workload: Workload, out: Path, form: str, activations: str) -> None:
    from onnxruntime import quantization as ort

    calls = workload.calls("calibration", CALIBRATION_SAMPLES)
    ort.quantize_static(
        PREPROCESSED.path(workload),
        out,
        SimpleNamespace(get_next=lambda: next(calls, None)),
        quant_format=ort.QuantFormat[form],
        per_channel=True,
        activation_type=ort.QuantType[activations],
        weight_type=ort.QuantType.QInt8,
        # Its default, every op, also rounds a transformer's attention masks and normalizations.
        op_types_to_quantize=["Conv", "Gemm", "MatMul"] if workload.transformer else None,
    )


def quantize_for_openvino(workload: Workload, out: Path) -> None:
    import nncf
    import openvino

    calls = list(workload.calls("calibration", CALIBRATION_SAMPLES))
    model = nncf.quantize(
        openvino.Core().read_model(workload.model),
        nncf.Dataset(calls),
        subset_size=len(calls),
        model_type=nncf.ModelType.TRANSFORMER if workload.transformer else None,
    )
    # The weights go beside the .xml under its final name, which is where OpenVINO looks for them.
    openvino.serialize(model, out, out.with_suffix("").with_suffix(".bin"))


def rebuild_in_tensorflow(workload: Workload, out: Path) -> None:
    from to_tensorflow import export

    export(workload.model, out)


def convert_for_litert(workload: Workload, out: Path, int8: bool) -> None:
    calls = workload.calls("calibration", CALIBRATION_SAMPLES)
    images = (channels_last(feeds["image"]) for feeds in calls)
    with_tensorflow(SAVED_MODEL.cached(workload), images if int8 else None, out)


@dataclass(frozen=True)
class RivalFile:
    suffix: str
    make: Callable[[Workload, Path], None]

    def path(self, workload: Workload) -> Path:
        return workload.cache / "rivals" / f"{workload.name}.{self.suffix}"

    def command(self, workload: Workload, out: Path) -> list[str]:
        folders = ["--data", str(workload.data), "--cache", str(workload.cache)]
        return [sys.executable, __file__, self.suffix, workload.name, str(out), *folders]

    def cached(self, workload: Workload) -> Path:
        path = self.path(workload)
        if not path.exists():
            progress(f"making {path}")
            path.parent.mkdir(exist_ok=True)
            with written_whole(path) as out:
                run(self.command(workload, out))
        return path


def onnxruntime_file(form: str, activations: str) -> RivalFile:
    make = partial(quantize_for_onnxruntime, form=form, activations=activations)
    return RivalFile(f"{form}-{activations}.onnx".lower(), make)


PREPROCESSED = RivalFile("preprocessed.onnx", preprocess_for_onnxruntime)
QDQ_INT8 = onnxruntime_file("QDQ", "QInt8")
QDQ_UINT8 = onnxruntime_file("QDQ", "QUInt8")
QOPERATOR = onnxruntime_file("QOperator", "QUInt8")
NNCF = RivalFile("nncf.xml", quantize_for_openvino)
SAVED_MODEL = RivalFile("saved_model", rebuild_in_tensorflow)
TFLITE_INT8 = RivalFile("int8.tflite", partial(convert_for_litert, int8=True))
TFLITE_FLOAT = RivalFile("float.tflite", partial(convert_for_litert, int8=False))
FILES = [PREPROCESSED, QDQ_INT8, QDQ_UINT8, QOPERATOR, NNCF, SAVED_MODEL, TFLITE_INT8, TFLITE_FLOAT]


def rivals(workload: Workload, precision: str) -> list[Contender]:
    """Every rival with every setting that may be its fastest. Makes the files that are missing."""
    if precision == "fp32":
        found = [
            Contender(ONNX_RUNTIME, workload.model),
            Contender(OPENVINO, workload.model),
        ]
    else:
        PREPROCESSED.cached(workload)
        found = [
            Contender(ONNX_RUNTIME, QDQ_INT8.cached(workload), "QDQ, int8"),
            Contender(ONNX_RUNTIME, QDQ_UINT8.cached(workload), "QDQ, uint8"),
            Contender(ONNX_RUNTIME, QOPERATOR.cached(workload), "QOperator, uint8"),
            Contender(OPENVINO, NNCF.cached(workload), "NNCF"),
        ]
    if not workload.transformer:  # to_tensorflow.py translates CNNs only.
        file = TFLITE_FLOAT if precision == "fp32" else TFLITE_INT8
        found.append(Contender(LITERT, file.cached(workload), "XNNPACK"))
    return found


def main() -> None:
    files = {file.suffix: file for file in FILES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=files)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("out", type=Path)
    add_folder_options(parser)
    args = parser.parse_args()
    files[args.kind].make(Workload(args.model, args.data, args.cache), args.out)


if __name__ == "__main__":
    main()
