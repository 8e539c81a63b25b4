"""Naming and writing the files that are kept between runs."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def digest(*parts: object) -> str:
    """A name for something made from `parts`. A path stands for its file's bytes."""
    state = hashlib.sha256()
    for part in parts:
        content = part.read_bytes() if isinstance(part, Path) else part
        state.update(content if isinstance(content, bytes) else repr(content).encode())
    return state.hexdigest()[:16]


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a name to write to, so that an interrupted job is not taken for a finished one."""
    partial = path.with_suffix(".partial" + path.suffix)
    yield partial
    partial.rename(path)
