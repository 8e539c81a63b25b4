"""Tensors in nested lists, tuples and dicts, and the flat lists of names that stand for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Path = tuple[str | int, ...]


def _children(nest: Any, sort: bool) -> list[tuple[Any, Any]] | None:
    if isinstance(nest, Mapping):
        return [(key, nest[key]) for key in (sorted(nest) if sort else nest)]
    if isinstance(nest, list | tuple):
        return list(zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True))
    return None


def leaves(nest: Any, *, sort: bool = True, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """All but those that are None. TensorFlow and Keras sort a dict's keys; PyTorch does not."""
    children = _children(nest, sort)
    if children is None and nest is not None:
        yield path, nest
    for key, child in children or ():
        yield from leaves(child, sort=sort, path=(*path, key))


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Calls `function` in the sorted order of `leaves`, and keeps the order of each dict."""
    children = _children(nest, sort=True)
    if children is None:
        return None if nest is None else function(nest)
    mapped = {key: map_leaves(function, child) for key, child in children}
    if isinstance(nest, Mapping):
        return {key: mapped[key] for key in nest}
    if hasattr(nest, "_fields"):
        return type(nest)(**mapped)
    return tuple(mapped.values()) if isinstance(nest, tuple) else list(mapped.values())


def as_arguments(example_inputs: object) -> tuple[Any, ...]:
    return example_inputs if type(example_inputs) is tuple else (example_inputs,)


def numbered(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{index}" for index in range(count)]


def distinct(names: Iterable[str]) -> list[str]:
    """With a number after each that would be a repeat."""
    result: list[str] = []
    for name in names:
        candidate, number = name, 0
        while candidate in result:
            number += 1
            candidate = f"{name}_{number}"
        result.append(candidate)
    return result


def names_by_key(paths: Iterable[Path], defaults: Iterable[str]) -> list[str]:
    """A leaf under a dict's key goes by that key, and by any place below it: "boxes_0"."""

    def name(path: Path, default: str) -> str:
        start = next((i for i, key in enumerate(path) if isinstance(key, str)), len(path))
        return "_".join(map(str, path[start:])) or default

    return distinct(map(name, paths, defaults))
