"""What the checks of one model measure, and the limits that they share."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from processes import run_octavo
from report import MIN_INT8_DB, Row
from samples import Feeds

MIN_FLOAT_DB = 60
# Engines round differently, so on one INT8 file they come about equally near the float model,
# not to the same bits. OpenVINO's default bfloat16 layers bound what it can reach.
INT8_SLACK_DB = 3
INT8_CEILING_DB = 30


def least_int8_db(yardstick_db: float) -> float:
    return max(min(yardstick_db, INT8_CEILING_DB) - INT8_SLACK_DB, MIN_INT8_DB)


@dataclass
class Findings:
    figures: Row = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def require(self, key: str, subject: str, found_db: float, least_db: float) -> None:
        """Keeps the lowest figure under each key."""
        self.figures[key] = min(found_db, self.figures.get(key, found_db))
        if found_db < least_db:
            self.problems.append(f"{subject}: {found_db:.1f} dB, below {least_db:.1f}")

    @contextmanager
    def attempting(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Any engine may throw anything; the other checks still count.
            self.problems.append(f"{subject}: {' '.join(str(error).split())}")

    def require_fast_kernels(self, subject: str, model: Path, feeds: Feeds) -> None:
        shapes = [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in feeds.items()]
        profile = run_octavo("bench", model, "--profile", "--runs", 1, "--threads", 1, *shapes)
        if slow := Counter(x["op"] for x in profile["layers"] if x["kernel"] == "reference"):
            listed = ", ".join(f"{count} {op}" for op, count in slow.items())
            self.problems.append(f"reference kernels in {subject}: {listed}")
