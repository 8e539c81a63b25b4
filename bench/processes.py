"""Running other programs."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

OCTAVO_COMMAND = [sys.executable, "-m", "octavo"]


class CommandError(Exception):
    pass


def exit_with(main: Callable[[], int | None]) -> NoReturn:
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(str(error))


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(command: Sequence[object]) -> str:
    """What the command prints. Its messages are shown only if it fails."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise CommandError(
            f"status {result.returncode} from {' '.join(words)}:\n{result.stderr.strip()}"
        )
    return result.stdout


def run_octavo(*arguments: object) -> dict[str, Any]:
    return dict(json.loads(run([*OCTAVO_COMMAND, *arguments, "--json"])))


def seconds_and_megabytes(command: Sequence[object]) -> tuple[float, float]:
    """A command's wall time and peak resident memory."""
    # Through GNU time, because a child's peak counts the memory of the process that started it.
    with tempfile.NamedTemporaryFile("r") as report:
        run(["/usr/bin/time", "--format", "%e %M", "--output", report.name, *command])
        seconds, kibibytes = map(float, report.read().split())
    return seconds, kibibytes * 1024 / 1e6


def compare_commands(commands: Mapping[str, Sequence[object]], rounds: int) -> list[dict[str, Any]]:
    """Runs them in turn, and gives each one's median time and highest peak memory."""
    costs = [list(map(seconds_and_megabytes, commands.values())) for _ in range(rounds)]
    return [
        {
            "tool": tool,
            "seconds": statistics.median(seconds for seconds, _ in runs),
            "peak_mb": max(megabytes for _, megabytes in runs),
        }
        for tool, runs in zip(commands, zip(*costs, strict=True), strict=True)
    ]
