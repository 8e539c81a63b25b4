"""Calling into a framework, with its failures as Octavo's errors."""

from __future__ import annotations

import contextlib
import importlib
import re
from collections.abc import Iterator
from types import ModuleType

from octavo._errors import Error, InputError, UnsupportedError

_MOST_CHARACTERS = 600


def require(module: str, purpose: str, packages: str) -> ModuleType:
    """Imports `module`, or says that `purpose` needs these packages."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs {module}, which cannot be imported ({error}); run: pip install "
            f"{packages}"
        ) from error


def _summary(error: BaseException) -> str:
    """The cause on one line. Keras wraps it in colours, and in the config of each layer above."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).rpartition("Exception encountered:")[2]
    text = re.split("Full object config|Arguments received by", text)[0]
    line = " ".join(text.split()).rstrip(".") or type(error).__name__
    return line if len(line) <= _MOST_CHARACTERS else line[:_MOST_CHARACTERS] + "..."


@contextlib.contextmanager
def failing_as(problem: str) -> Iterator[None]:
    """Frameworks, and users' code under them, raise exceptions of every class."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{problem}: {_summary(error)}") from error
