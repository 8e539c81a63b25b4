"""Runs the bundle's checks side by side, then its benchmarks one at a time, and sums them up."""

import argparse
import importlib.machinery
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parent
MODEL = ROOT / "data" / "resnet50.int8.onnx"
PHOTOS = ROOT / "data" / "photos"
# Processes take turns on the GPU, so more of them soon stop helping.
SHARDS = {"cuda_backend_test": 3}
LINES_OF_A_FAILURE = 30

# Left out under the sanitizer: the C++ tests that make most of the launches and reach no kernel
# that others miss, and the fork, which it cannot follow.
UNSANITIZED = [
    "Layers.RequantizationRoundsTiesToEven",
    "Layers.IntegerSumsAreExactOnAwkwardShapes",
    "Layers.ArbitraryScalesGiveTheSameBytesOnEveryInstructionSet",
    "GpuElementwise.RandomGraphsKeepTheirValuesApart",
    "*Fork*",
]
# The pipeline's kernels have their tests in Python. Those that load a framework add none.
SANITIZED_FILES = "test_pipeline_gpu*.py"
UNSANITIZED_WORDS = "torch or tensorflow or stream or memory"


@dataclass(frozen=True)
class Job:
    name: str
    command: list[str | Path]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    job: Job
    problem: str  # Empty if there was none.
    output: str
    seconds: float


def gtest_jobs(*options: str) -> Iterator[Job]:
    for program in sorted((ROOT / "tests").glob("*_test")):
        shards = SHARDS.get(program.name, 1)
        for shard in range(shards):
            environment = {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(shard)}
            yield Job(f"{program.name}.{shard}", [program, *options], environment)


def pytest_jobs(pattern: str = "test_*.py", *options: str) -> Iterator[Job]:
    for file in sorted((ROOT / "tests" / "python").glob(pattern)):
        if "mark.cuda" in file.read_text():
            selection: list[str | Path] = ["-m", "cuda", "--require-cuda", *options, file]
            form = ["-q", "--tb=short", "-rfEs", "-p", "no:cacheprovider"]
            yield Job(file.stem, [sys.executable, "-m", "pytest", *form, *selection])


def sanitizer_jobs(tool: str) -> Iterator[Job]:
    program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    prefix = [program, "--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=octavo"]
    for job in chain(
        gtest_jobs("--gtest_filter=-" + ":".join(UNSANITIZED)),
        pytest_jobs(SANITIZED_FILES, "-k", f"not ({UNSANITIZED_WORDS})"),
    ):
        yield replace(job, command=[*prefix, *job.command])


CHECKS: dict[str, Callable[[], Iterator[Job]]] = {
    "conformance": gtest_jobs,
    "python": pytest_jobs,
    "memcheck": partial(sanitizer_jobs, "memcheck"),
    "racecheck": partial(sanitizer_jobs, "racecheck"),
}
# The arguments of each script in bench/.
BENCHMARKS = {"engine": [MODEL, PHOTOS], "nms": [], "pipeline": [PHOTOS]}


def shared_environment() -> dict[str, str]:
    """PyTorch's wheels bring cuDNN and cuBLAS, where the system may have none."""
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations or [] if wheels else []
    libraries = [ROOT / "lib", ROOT / "lib" / "octavo" / "cuda"]
    libraries += [folder for root in roots for folder in sorted(Path(root).glob("*/lib"))]
    inherited = filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    return os.environ | {
        "LD_LIBRARY_PATH": ":".join([*map(str, libraries), *inherited]),
        "PYTHONPATH": str(ROOT / "python"),
        "PYTHONUNBUFFERED": "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }


def execute(job: Job, log: Path, limit: float) -> Outcome:
    start = time.monotonic()
    environment = shared_environment() | job.environment
    with log.open("w") as file:
        try:
            process = subprocess.Popen(
                job.command, stdout=file, stderr=file, env=environment, start_new_session=True
            )
        except OSError as error:
            return Outcome(job, str(error), "", 0)
    try:
        problem = f"exit status {process.returncode}" if process.wait(limit) else ""
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        problem = f"stopped after {limit:g} s"
    return Outcome(job, problem, log.read_text(errors="replace"), time.monotonic() - start)


def count_tests(outcomes: list[Outcome]) -> str:
    """From the last lines of GoogleTest and pytest."""
    text = "\n".join(outcome.output for outcome in outcomes)
    counts = {
        word: sum(
            int(gtest or pytest)
            for gtest, pytest in re.findall(
                rf"^\[ +{word.upper()} +\] (\d+) test|\b(\d+) {word}\b(?=.* in [\d.]+s)", text, re.M
            )
        )
        for word in ("passed", "failed", "skipped")
    }
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count)


def summarize(results: dict[str, list[Outcome]]) -> Iterator[str]:
    for part, outcomes in results.items():
        for outcome in outcomes:
            if outcome.problem:
                yield f"## {part}, {outcome.job.name}: {outcome.problem}\n"
                yield from outcome.output.splitlines()[-LINES_OF_A_FAILURE:]
                yield ""
    for part, outcomes in results.items():
        if part in BENCHMARKS and not outcomes[0].problem:
            yield f"## {part}\n\n{outcomes[0].output}"
    yield "## Summary\n\n| Part | Result | Tests | Seconds |\n|---|---|---|---|"
    for part, outcomes in results.items():
        success = "ran" if part in BENCHMARKS else "passed"
        result = "FAILED" if any(outcome.problem for outcome in outcomes) else success
        seconds = max(outcome.seconds for outcome in outcomes)
        yield f"| {part} | {result} | {count_tests(outcomes)} | {seconds:.0f} |"


def require_matching_python() -> None:
    [extension] = (ROOT / "python" / "octavo").glob("_core.*.so")
    if extension.name.removeprefix("_core") not in importlib.machinery.EXTENSION_SUFFIXES:
        sys.exit(
            f"error: Python {sys.version.split()[0]} cannot load {extension.name}. Name another "
            "in the variable PYTHON, or pack the bundle again with --python"
        )


def main() -> int:
    names = [*CHECKS, *BENCHMARKS]
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(names)}; default: all"
    )
    parser.add_argument("--logs", type=Path, default=ROOT / "logs", metavar="FOLDER")
    parser.add_argument(
        "--limit", type=float, default=120, metavar="SECONDS", help="for each program; default: 120"
    )
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in names]:
        parser.error(f"there is no part '{unknown[0]}'; choose from {', '.join(names)}")
    chosen = [name for name in names if name in (args.parts or names)]
    require_matching_python()
    args.logs.mkdir(parents=True, exist_ok=True)

    def run_job(part: str, job: Job) -> Outcome:
        outcome = execute(job, args.logs / f"{part}.{job.name}.log", args.limit)
        verdict = outcome.problem or "done"
        print(f"{outcome.seconds:5.1f} s  {part}, {job.name}: {verdict}", file=sys.stderr)
        return outcome

    jobs = {part: list(CHECKS[part]()) for part in chosen if part in CHECKS}
    with ThreadPoolExecutor(1 + sum(map(len, jobs.values()))) as pool:
        started = {part: pool.map(partial(run_job, part), jobs[part]) for part in jobs}
        results = {part: list(outcomes) for part, outcomes in started.items()}
    for part in chosen:
        if part in BENCHMARKS:
            script = ROOT / "bench" / f"{part}.py"
            results[part] = [run_job(part, Job(part, [sys.executable, script, *BENCHMARKS[part]]))]

    print("\n".join(summarize(results)))
    return int(any(outcome.problem for outcomes in results.values() for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
