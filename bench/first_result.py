"""Prints the seconds from a model's file to its first result, and this process's peak memory.

Importing the engine is not timed. Its memory counts, as does that of Python and NumPy.
"""

import argparse
import importlib
import json
import re
import time
from pathlib import Path

import numpy as np

from engines import OCTAVO, ONNX_RUNTIME


def main() -> None:
    engines = {engine.package: engine for engine in (OCTAVO, ONNX_RUNTIME)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=engines)
    parser.add_argument("model", type=Path)
    parser.add_argument("feeds", type=Path, help="a .npz")
    parser.add_argument("threads", type=int)
    args = parser.parse_args()
    importlib.import_module(args.engine)
    feeds = dict(np.load(args.feeds))
    start = time.perf_counter()
    run = engines[args.engine].open(args.model, args.threads, {})
    run(feeds)
    seconds = time.perf_counter() - start
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps({"ms": 1000 * seconds, "mb": int(kibibytes) * 1024 / 1e6}))


if __name__ == "__main__":
    main()
