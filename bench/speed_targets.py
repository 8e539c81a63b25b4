"""The speed that Octavo promises, and whether the rows of each table show it."""

import statistics
from collections.abc import Callable, Iterator

from lineups import HEADLINE_MODELS, HEADLINE_SETUPS
from report import MIN_INT8_DB, Row, verdict

SPEEDUPS = {"default": 1.4, "native": 2.0}  # by target, as a geometric mean
MAX_TIME_RATIO = 1.05  # to the fastest rival in any row, which allows for noise
MAX_CALL_MICROSECONDS = 10
MAX_QUANTIZE_RATIO = 0.5


def for_all(target: str, rows: list[Row], fault: Callable[[Row], str | None]) -> Row:
    """Met unless `fault` describes what is wrong with some row."""
    faults = [
        f"{', '.join(str(row[key]) for key in ('model', 'case', 'threads') if key in row)}: {found}"
        for row in rows
        if (found := fault(row))
    ]
    return verdict(target, "; ".join(faults) or f"all {len(rows)} rows", not faults)


def wrong_outputs(row: Row, prefix: str) -> str | None:
    """Speed counts only with a result that has not collapsed, unless the rival's has too."""
    ours, theirs = row.get(f"{prefix}_db"), row.get("rival_db")
    if ours is None:
        return "outputs not compared"
    collapsed = ours < MIN_INT8_DB and (theirs is None or theirs >= MIN_INT8_DB)
    return f"{ours:.1f} dB" if collapsed else None


def none_behind(rows: list[Row], subject: str, prefix: str = "default") -> Iterator[Row]:
    def fault(row: Row) -> str | None:
        speedup = row.get(f"{prefix}_speedup")
        if speedup is None:
            return "no rival ran" if f"{prefix}_ms" in row else "Octavo did not run"
        if wrong := wrong_outputs(row, prefix):
            return wrong
        return f"{speedup:.2f}x" if speedup * MAX_TIME_RATIO < 1 else None

    yield for_all(f"{subject}: no row behind by over {MAX_TIME_RATIO - 1:.0%}", rows, fault)


def geometric_mean(rows: list[Row], target: str) -> Row:
    """Rows that are missing could be the slow ones, so only all of them can meet it."""
    speedups = [speedup for row in rows if (speedup := row.get(f"{target}_speedup"))]
    mean = statistics.geometric_mean(speedups)
    wanted = len(HEADLINE_MODELS) * len(HEADLINE_SETUPS)
    found = f"{mean:.2f}x over {len(speedups)} of {wanted} rows"
    for case, threads in dict.fromkeys((row["case"], row["threads"]) for row in rows):
        alike = [x for x in rows if (x["case"], x["threads"]) == (case, threads)]
        if part := [speedup for row in alike if (speedup := row.get(f"{target}_speedup"))]:
            found += f"; {case}, {threads} thread(s): {statistics.geometric_mean(part):.2f}x"
    text = f"INT8, {target} target: {SPEEDUPS[target]}x the fastest rival, as a geometric mean"
    result = verdict(text, found, mean >= SPEEDUPS[target])
    return result if len(speedups) == wanted else result | {"result": "incomplete"}


def judge_int8(rows: list[Row]) -> Iterator[Row]:
    for target in SPEEDUPS:
        if not any(row.get(f"{target}_speedup") for row in rows):
            yield {"target": f"INT8, {target} target", "found": "no rows", "result": "incomplete"}
            continue

        def noisier(row: Row, key: str = f"{target}_db") -> str | None:
            ours, theirs = row.get(key), row.get("rival_db")
            if ours is None or theirs is None:
                return "not measured"
            return f"{ours:.1f} dB against {theirs:.1f}" if ours < theirs else None

        yield geometric_mean(rows, target)
        yield for_all(f"INT8, {target} target: SQNR no worse than that rival's", rows, noisier)
        yield from none_behind(rows, f"INT8, {target} target", target)


def judge_loading(rows: list[Row]) -> Iterator[Row]:
    for unit, subject in {"ms": "Load to first result", "mb": "Peak memory"}.items():

        def worse(row: Row, unit: str = unit) -> str | None:
            limit = row[f"rival_{unit}"]
            figures = {file: row.get(f"{file}_{unit}", 0) for file in ("float", *SPEEDUPS)}
            return ", ".join(f"{file} {x / limit:.2f}" for file, x in figures.items() if x > limit)

        yield for_all(f"{subject}: at most ONNX Runtime's on the float model", rows, worse)


def judge_call(rows: list[Row]) -> Iterator[Row]:
    found, limit = rows[0]["us"], MAX_CALL_MICROSECONDS
    yield verdict(f"A Python call: under {limit} µs", f"{found:.1f} µs", found < limit)


def judge_quantizing(rows: list[Row]) -> Iterator[Row]:
    ours, theirs = rows
    ratio, limit = ours["seconds"] / theirs["seconds"], MAX_QUANTIZE_RATIO
    yield verdict(f"Quantizing: {limit} of ONNX Runtime's time", f"{ratio:.2f}", ratio <= limit)
