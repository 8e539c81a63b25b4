"""Command-line options that the benchmarks share."""

import argparse
from pathlib import Path

from catalog import BENCH, CALIBRATION_SAMPLES


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_folder_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="holds photos in imagenet/calibration and imagenet/evaluation",
    )
    parser.add_argument(
        "--cache",
        type=Path,
        default=BENCH.parent / "build" / "models",
        metavar="FOLDER",
        help="where exported models and the rivals' files are kept (default: build/models)",
    )


def add_samples_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--samples",
        type=positive,
        default=CALIBRATION_SAMPLES,
        help=f"to calibrate on ({CALIBRATION_SAMPLES})",
    )
