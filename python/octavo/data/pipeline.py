"""`Pipeline` and `pipeline_def`."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, overload

from octavo import _core
from octavo._errors import InputError, UnsupportedError
from octavo._model import StrPath
from octavo.data._batch import TensorList
from octavo.data._feed import Feed
from octavo.data._graph import DataNode, Node, add_graph
from octavo.data.types import LastBatchPolicy

__all__ = ["DataNode", "Pipeline", "pipeline_def"]

Outputs = tuple[TensorList, ...]

# DALI's options for its own executor, none of which changes a batch.
_HINTS = frozenset(
    {"bytes_per_sample", "enable_checkpointing", "exec_async", "exec_dynamic", "exec_pipelined"}
)


def _text(stored: str | bytes) -> str:
    if not isinstance(stored, str | bytes):
        raise InputError(f"expected bytes or text, found {type(stored).__name__}")
    return os.fsdecode(stored)


def _word(policy: LastBatchPolicy | str) -> str:
    return policy.value if isinstance(policy, LastBatchPolicy) else str(policy)


class Pipeline:
    """Makes batches ahead on its own threads. One pass of a `for` loop is one epoch.

    `pipeline_def` makes one from a function. Or call `set_outputs`, or override `define_graph`.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        *,
        prefetch_queue_depth: int | None = None,
        last_batch_policy: LastBatchPolicy | str | None = None,
        skip_errors: bool | None = None,
        checkpoint: str | bytes | None = None,
        **hints: object,
    ) -> None:
        if unknown := sorted(hints.keys() - _HINTS):
            raise UnsupportedError(f"Pipeline: the argument '{unknown[0]}' is not supported")
        options = {
            "batch_size": batch_size,
            "num_threads": num_threads,
            "device_id": device_id,
            "seed": seed,
            "prefetch_queue_depth": prefetch_queue_depth,
            "skip_errors": skip_errors,
        }
        # In DALI, -1 also means that an option is not given.
        self._options = {name: value for name, value in options.items() if value not in (None, -1)}
        self._policy = last_batch_policy
        self._start = checkpoint
        self._stored: str | None = None
        self._outputs: tuple[DataNode, ...] | None = None
        self._feeds: dict[Node, Feed] = {}
        self._native: _core.Pipeline | None = None

    @property
    def batch_size(self) -> int:
        return self._settings().batch_size

    max_batch_size = batch_size

    @property
    def num_threads(self) -> int:
        return self._settings().num_threads

    @property
    def device_id(self) -> int:
        return self._settings().device_id

    @property
    def seed(self) -> int:
        return self._settings().seed

    def define_graph(self) -> Any:
        """For a subclass to override: returns the outputs."""
        raise InputError("the pipeline has no outputs; call set_outputs, or use pipeline_def")

    def iter_setup(self) -> None:
        """For a subclass to override: called before each batch, so that it can `feed_input`."""

    def set_outputs(self, *outputs: DataNode) -> None:
        if self._native is not None:
            raise InputError("the pipeline has been built, so its outputs cannot change")
        for index, output in enumerate(outputs):
            if not isinstance(output, DataNode):
                raise InputError(
                    f"expected an op's result as output {index} of the pipeline, found "
                    f"{type(output).__name__}"
                )
        self._outputs = outputs

    def _set_result(self, result: Any) -> None:
        self.set_outputs(*(result if isinstance(result, list | tuple) else [result]))

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def _settings(self) -> _core.Definition:
        if self._stored is None and "batch_size" not in self._options:
            raise InputError("the pipeline needs a batch_size")
        stored = self._stored
        definition = _core.Definition() if stored is None else _core.Definition.parse(stored)
        for name, value in self._options.items():
            try:
                setattr(definition, name, value)
            except TypeError:
                raise InputError(f"cannot use {value!r} for the option {name}") from None
        if self._policy is not None:
            definition.set_last_batch_policy(_word(self._policy))
        return definition

    def _definition(self) -> _core.Definition:
        definition = self._settings()
        if self._stored is None:
            if self._outputs is None:
                self._set_result(self.define_graph())
            add_graph(definition, self._outputs or (), self._feed_of)
        if any(feed.fed is not None for feed in self._feeds.values()):
            definition.prefetch_queue_depth = 0  # Nothing can be made before it has been fed.
        return definition

    def _feed_of(self, node: Node) -> Feed:
        assert node.source is not None
        return self._feeds.setdefault(node, Feed(node.source))

    def _built(self) -> _core.Pipeline:
        if self._native is None:
            native = _core.Pipeline(self._definition())
            if self._start is not None:
                native.restore(_text(self._start))
            self._native = native
        return self._native

    def build(self) -> None:
        """Checks the ops and lists the files. Whatever needs that does it if it is not done."""
        self._built()

    def _take(self, take: Callable[[], list[_core.Batch] | None]) -> Outputs:
        self.iter_setup()
        batches = take()
        if batches is None:
            raise StopIteration
        return tuple(TensorList(batch) for batch in batches)

    def run(self, **inputs: Any) -> Outputs:
        """A full batch of each output, running on into the next epoch. `inputs` are fed first."""
        for name, data in inputs.items():
            self.feed_input(name, data)
        return self._take(self._built().run)

    def __iter__(self) -> Epoch:
        return Epoch(self)

    def __len__(self) -> int:
        """The batches in an epoch."""
        count = self._built().batches_per_epoch()
        if count is None:
            raise TypeError("a pipeline without a reader has no length")
        return count

    def __bool__(self) -> bool:
        return True

    def reset(self) -> None:
        """Goes on to the next epoch, if this one has begun."""
        self._built().begin_epoch()

    def epoch_size(self, name: str | None = None) -> int:
        """The samples in all shards. Readers go in step, so it is the same for any `name`."""
        size = self._built().epoch_size()
        if size is None:
            raise InputError("the pipeline has no reader")
        return size

    def set_last_batch_policy(self, policy: LastBatchPolicy | str) -> None:
        self._built().set_last_batch_policy(_word(policy))
        self._policy = policy

    @property
    def skipped(self) -> int:
        """How many samples `skip_errors` has left out."""
        return self._built().skipped().count

    @property
    def skip_reasons(self) -> list[str]:
        """The first hundred different errors that `skip_errors` has passed over."""
        return self._built().skipped().reasons

    def feed_input(self, data_node: DataNode | str, data: Any) -> None:
        """Queues a batch for the `external_source`, without a source, that has this name."""
        self.build()
        for node, feed in self._feeds.items():
            named = (
                node is data_node.node
                if isinstance(data_node, DataNode)
                else node.name == data_node
            )
            if named and feed.fed is not None:
                feed.fed.append(feed.copy(data))
                return
        raise InputError(f"the outputs use no external_source {data_node!r:.80} without a source")

    def serialize(self, *, filename: StrPath | None = None) -> bytes:
        """The definition as versioned JSON, also written to `filename` if that is given."""
        stored = self._definition().serialize().encode()
        if filename is not None:
            _core.write_file(filename, stored)
        return stored

    @classmethod
    def deserialize(
        cls,
        serialized_pipeline: str | bytes | None = None,
        filename: StrPath | None = None,
        **options: Any,
    ) -> Pipeline:
        """The reverse of `serialize`. `options` replace the stored ones."""
        if serialized_pipeline is None and filename is not None:
            serialized_pipeline = Path(filename).read_bytes()
        elif serialized_pipeline is None or filename is not None:
            raise InputError("give one of serialized_pipeline and filename")
        pipeline = Pipeline(**options)
        pipeline._stored = _text(serialized_pipeline)
        pipeline._settings()
        return pipeline

    def checkpoint(self, filename: StrPath | None = None) -> bytes:
        """The place after the last batch taken, also written to `filename` if that is given."""
        stored = self._built().checkpoint().encode()
        if filename is not None:
            _core.write_file(filename, stored)
        return stored

    def restore(self, checkpoint: str | bytes) -> None:
        """Goes to a checkpoint of the same pipeline. The next pass is the rest of its epoch."""
        self._built().restore(_text(checkpoint))

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes on from the same place; one with an external source starts afresh."""
        start = self._start if self._native is None or self._feeds else self.checkpoint()
        return {**self.__dict__, "_native": None, "_feeds": {}, "_start": start}


class Epoch(Iterator[Outputs]):
    """One pass over a pipeline. Unlike a generator, it can go on after an error."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._ended = False
        self.batches = pipeline._built().begin_epoch()  # In this pass; None if not known.

    def __next__(self) -> Outputs:
        if self._ended:
            raise StopIteration
        try:
            return self._pipeline._take(self._pipeline._built().next)
        except StopIteration:
            self._ended = True
            raise


_OPTIONS = _HINTS | inspect.signature(Pipeline).parameters.keys() - {"hints"}


@overload
def pipeline_def(function: Callable[..., Any], /, **options: Any) -> Callable[..., Pipeline]: ...
@overload
def pipeline_def(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Pipeline]]: ...
def pipeline_def(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Turns a function that returns ops' results into one that returns a `Pipeline`.

    The options of `Pipeline` may be given here, or to the call.
    """
    if function is None:
        return functools.partial(pipeline_def, **options)
    own = inspect.signature(function).parameters

    @functools.wraps(function)
    def make(*positional: Any, **named: Any) -> Pipeline:
        given = {name: value for name, value in named.items() if name in _OPTIONS}
        pipeline = Pipeline(**(options | given))
        passed = {name: value for name, value in named.items() if name in own or name not in given}
        pipeline._set_result(function(*positional, **passed))
        return pipeline

    return make
