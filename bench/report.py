"""Accuracy measures, and the forms in which results are printed."""

import importlib.metadata
import platform
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from engines import Engine
from samples import Array

Outputs = Sequence[Sequence[Array]]  # for each call, each of the model's outputs
Row = dict[str, Any]

# Stands for an exact match, as JSON has no infinity.
EXACT_DB = 200.0
# Any model that works at all is above this.
MIN_INT8_DB = 10

TARGET_COLUMNS = {"target": ("Target", ""), "found": ("Found", ""), "result": ("Result", "")}
COST_COLUMNS = {"seconds": ("Seconds", ".1f"), "peak_mb": ("Peak memory, MB", ".0f")}


def sqnr(found: Outputs, expected: Outputs) -> float:
    """The ratio of signal to error over all calls, in dB, for the worst output."""

    def flattened(outputs: Outputs) -> list[Array]:
        return [
            np.concatenate([x.ravel() for x in output], dtype=np.float64)
            for output in zip(*outputs, strict=True)
        ]

    def shapes(outputs: Outputs) -> list[tuple[int, ...]]:
        return [x.shape for call in outputs for x in call]

    if shapes(found) != shapes(expected):
        raise ValueError(f"expected outputs of {shapes(expected[:1])}, found {shapes(found[:1])}")
    with np.errstate(all="ignore"):
        ratios = [
            EXACT_DB if np.array_equal(a, b) else 10 * np.log10(np.sum(b**2) / np.sum((a - b) ** 2))
            for a, b in zip(flattened(found), flattened(expected), strict=True)
        ]
    return float(np.nan_to_num(ratios, nan=-EXACT_DB).clip(-EXACT_DB, EXACT_DB).min())


def agreement(found: Outputs, expected: Outputs) -> float:
    """The share of a classifier's calls with the same top class."""
    pairs = zip(found, expected, strict=True)
    return float(np.mean([a[0].argmax() == b[0].argmax() for a, b in pairs]))


def closeness(found: Outputs, expected: Outputs, labels: Sequence[int] | None = None) -> Row:
    """A classifier's SQNR and agreement, and its top-1 given labels."""
    row = {"sqnr_db": sqnr(found, expected), "agreement": agreement(found, expected)}
    if labels is not None:
        row["top1"] = float(np.mean(np.equal([call[0].argmax() for call in found], labels)))
    return row


def verdict(target: str, found: str, met: bool) -> Row:
    return {"target": target, "found": found, "result": "met" if met else "missed"}


def exit_status(verdicts: Iterable[Row]) -> int:
    return int(any(row["result"] == "missed" for row in verdicts))


def machine(engines: Iterable[Engine], **others: str) -> dict[str, str]:
    """The CPU, and the versions of the engines and of other packages."""
    text = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", text)
    extensions = sorted(set(re.findall(r"\b(avx2|avx\w*_vnni|amx_int8|asimddp|i8mm)\b", text)))
    cpu = f"{model[1] if model else platform.machine()} ({', '.join(extensions)})"
    packages = {each.name: each.package for each in engines} | others
    return {"CPU": cpu} | {name: importlib.metadata.version(x) for name, x in packages.items()}


def sentence(facts: Mapping[str, str]) -> str:
    return "; ".join(f"{name} {value}" for name, value in facts.items()) + "."


def table_lines(
    rows: Iterable[Row], columns: Mapping[str, tuple[str, str]], missing: str = ""
) -> Iterator[str]:
    """Markdown, with each row as it comes. `columns` gives each key's heading and format."""

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    yield line(heading for heading, _ in columns.values())
    yield line(["---"] * len(columns))
    for row in rows:
        yield line(
            missing if row.get(key) is None else format(row[key], form)
            for key, (_, form) in columns.items()
        )


def table(rows: Iterable[Row], columns: Mapping[str, tuple[str, str]], missing: str = "") -> str:
    return "\n".join(table_lines(rows, columns, missing))
