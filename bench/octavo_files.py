"""Octavo's quantized models, kept for as long as the build that made them is the one installed."""

import importlib.util
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from caching import digest, written_whole
from catalog import UNTRAINED_MODELS, Workload
from processes import progress, run_octavo
from samples import save_calls


@cache
def build_key() -> str:
    package = importlib.util.find_spec("octavo")
    assert package is not None
    folders = map(Path, package.submodule_search_locations or [])
    files = sorted(file for folder in folders for file in folder.rglob("*"))
    return digest(*(file for file in files if file.suffix in (".so", ".py")))


def quantized_by_octavo(workload: Workload, native: bool, ready: Path | None) -> Path:
    """From the very calls that the rivals' quantizers get, unless the folder `ready` has it."""
    name = f"{workload.name}{'.native' if native else ''}.onnx"
    if ready and (ready / name).exists():
        return ready / name
    path = workload.cache / "octavo" / build_key() / workload.fingerprint / name
    if not path.exists():
        progress(f"quantizing {name} with Octavo")
        options = ["--target", "native"] if native else []
        if workload.name in UNTRAINED_MODELS:  # Random weights could leave layers in float.
            options += ["--effort", "fast", "--min-sqnr", "0"]
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory() as scratch, written_whole(path) as out:
            data = save_calls(workload.calibration_calls(), Path(scratch))
            run_octavo("quantize", workload.model, "--data", data, "-o", out, *options)
    return path
