"""silero-vad, as it is published, must match ONNX Runtime over a stream of calls."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import octavo
from checks.findings import MIN_FLOAT_DB, Findings, least_int8_db
from engines import open_octavo, open_onnxruntime
from processes import run_octavo
from report import Outputs, sqnr
from samples import Array, Run

NAMES = ["silero-vad"]
COLUMNS = {
    "model": ("Voice detector, over a stream", ""),
    "float_db": ("Float, against ONNX Runtime", ".1f"),
    "written_db": ("Written again, in ONNX Runtime", ".1f"),
    "int8_db": ("INT8 in Octavo, against float", ".1f"),
    "onnxruntime_db": ("In ONNX Runtime", ".1f"),
    "result": ("Result", ""),
}
RATE = 16000
HOP, CONTEXT = 512, 64  # A call takes the next samples, after a few that it has had.
CALLS = 200
FORMANTS = [(730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480)]


def syllables(seed: int) -> Array:
    """[CALLS, samples] of made-up vowels and pauses, since there are no recordings."""
    rng = np.random.default_rng(seed)
    length = CALLS * HOP + CONTEXT
    time = np.arange(RATE // 4) / RATE
    pieces: list[Array] = []
    while len(pieces) * len(time) < length:
        pitch = rng.uniform(90, 200)
        phase = 2 * np.pi * pitch * (time + rng.uniform(-0.5, 0.5) * time**2)
        harmonics = np.arange(1, 3800 // pitch)[:, None]
        formants = np.array(FORMANTS[rng.integers(len(FORMANTS))])
        gains = (1 / (1 + ((harmonics * pitch - formants) / 80) ** 2)).sum(1) / harmonics[:, 0]
        vowel = gains @ np.sin(harmonics * phase) * np.hanning(len(time))
        pieces.append(vowel * (0.5 if len(pieces) % 8 < 5 else 0))
    signal = np.concatenate(pieces)[:length] + rng.normal(0, 0.002, length)
    windows = np.lib.stride_tricks.sliding_window_view(signal, HOP + CONTEXT)[::HOP]
    return windows.astype(np.float32)


def streamed(run: Run, chunks: Array) -> Outputs:
    """`chunks` is [calls, streams, samples]. The engine carries its own state."""
    state = np.zeros((2, chunks.shape[1], 128), np.float32)
    outputs = []
    for chunk in chunks:
        speech, state = run({"input": chunk, "state": state, "sr": np.array(RATE)})
        outputs.append([speech, state])
    return outputs


def examine(_name: str, model: Path, _args: argparse.Namespace, findings: Findings) -> None:
    chunks = np.stack([syllables(1), syllables(2)], axis=1)

    def outputs(file: Path) -> tuple[Outputs, Outputs]:
        """Octavo's and ONNX Runtime's."""
        onnx.checker.check_model(file, full_check=True)
        return streamed(open_octavo(file, 1, {}), chunks), streamed(
            open_onnxruntime(file, 1, {}), chunks
        )

    ours, expected = outputs(model)
    findings.require("float_db", "float", sqnr(ours, expected), MIN_FLOAT_DB)
    with TemporaryDirectory() as scratch:
        written, int8, data = (Path(scratch) / x for x in ("float.onnx", "int8.onnx", "x.npy"))
        octavo.load(model).save(written)
        found = sqnr(outputs(written)[1], expected)
        findings.require("written_db", "the written file", found, MIN_FLOAT_DB)

        np.save(data, syllables(0))
        stream = ["--data", data, "--state", "stateN=state", "--set", f"sr={RATE}"]
        run_octavo("quantize", model, *stream, "-o", int8)
        ours, theirs = outputs(int8)
        findings.figures["int8_db"] = sqnr(ours, expected)
        least = least_int8_db(findings.figures["int8_db"])
        findings.require("onnxruntime_db", "INT8 in ONNX Runtime", sqnr(theirs, expected), least)
        least = least_int8_db(findings.figures["onnxruntime_db"])
        findings.require("int8_db", "INT8 in Octavo", findings.figures["int8_db"], least)
