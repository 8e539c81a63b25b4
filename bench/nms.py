"""Times octavo.nms beside ONNX Runtime, TensorFlow and torchvision on the CPU, and prints a table.

Each is called from Python with arrays of its own kind. The process is held to one CPU, since the
rivals suppress on one thread. The exit status is 1 if Octavo keeps other boxes than ONNX Runtime
or TensorFlow, or misses the target.
"""

import argparse
import os
import sys
from functools import cache, partial

os.environ.update(CI="true", ORT_DISABLE_TELEMETRY="1", TF_CPP_MIN_LOG_LEVEL="3")

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import torch
from numpy.typing import NDArray

from gpu.nms import (
    IOU,
    MIN_SCORE,
    SCENES,
    Call,
    Case,
    Torchvision,
    cases,
    microseconds,
    scene,
    with_octavo,
)

TARGET = 4
Floats = NDArray[np.float32]


@cache
def session_for(case: Case) -> onnxruntime.InferenceSession:
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        nms (float[1,B,4] boxes, float[1,C,B] scores) => (int64[K,3] kept)
        <int64 limit = {{{case.limit or case.boxes}}}, float iou = {{{IOU}}},
         float floor = {{{MIN_SCORE}}}>
        {{ kept = NonMaxSuppression(boxes, scores, limit, iou, floor) }}""")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def with_onnxruntime(case: Case, boxes: Floats, scores: Floats) -> Call:
    feeds = {"boxes": boxes[None], "scores": scores.reshape(1, case.classes, -1)}
    return partial(session_for(case).run, ["kept"], feeds)


def with_tensorflow(case: Case, boxes: Floats, scores: Floats) -> Call:
    """One call for each class. Its combined op ranks all classes together, and pads."""
    limit, iou, floor = map(tf.constant, (case.limit or case.boxes, IOU, MIN_SCORE))
    suppress = partial(
        tf.raw_ops.NonMaxSuppressionV3,
        boxes=tf.constant(boxes),
        max_output_size=limit,
        iou_threshold=iou,
        score_threshold=floor,
    )
    rows = [tf.constant(row) for row in np.atleast_2d(scores)]
    return lambda: [suppress(scores=row) for row in rows]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boxes", type=int, nargs="+", default=[100, 300, 1_000, 10_000, 100_000])
    parser.add_argument("--seconds", type=float, default=0.3, help="for each engine in each row")
    parser.add_argument("--scenes", type=int, default=SCENES, help="that the calls take in turn")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    print(
        "| Boxes | Classes | Limit | Kept | Octavo µs | ONNX Runtime µs | TensorFlow µs "
        "| torchvision µs | Ratio | Target |\n" + "|---:" * 9 + "|---|"
    )
    ratios = []
    for case in cases(arguments.boxes):
        scenes = [scene(case, seed, "cpu") for seed in range(arguments.scenes)]
        contenders = [
            [make(case, boxes.numpy(), scores.numpy()) for boxes, scores in scenes]
            for make in (with_octavo, with_onnxruntime, with_tensorflow)
        ]
        kept, (in_onnxruntime,), in_tensorflow = (calls[0]() for calls in contenders)
        rows = kept.reshape(len(kept), -1)
        if not (
            np.array_equal(rows, in_onnxruntime[:, -rows.shape[1] :])
            and np.array_equal(rows[:, -1], np.concatenate(in_tensorflow))
        ):
            sys.exit(f"Octavo keeps other boxes than its rivals in {case!r}")
        contenders.append([Torchvision(case, *each).call for each in scenes])
        times = microseconds(contenders, arguments.seconds)
        ratio = min(times[1:]) / times[0]
        ratios.append(ratio)
        print(
            f"{case} {len(kept):,} | {' | '.join(f'{time:,.1f}' for time in times)} "
            f"| {ratio:.1f} | {'met' if ratio >= TARGET else 'missed'} |",
            flush=True,
        )
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
