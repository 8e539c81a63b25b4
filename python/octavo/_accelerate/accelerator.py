"""`octavo.accelerate`, a step at a time."""

from __future__ import annotations

import collections
import math
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import octavo.tensorflow  # noqa: F401
from octavo import _core
from octavo._accelerate import writing
from octavo._accelerate.calibration import Calibration, Recipe
from octavo._accelerate.graph import Graph, Node, Ref, is_numeric
from octavo._accelerate.plan import Placement, Plan
from octavo._accelerate.planner import Rules, Segment
from octavo._accelerate.program import Program
from octavo._accelerate.scope import Scope
from octavo._accelerate.source import Source, tensors_of
from octavo._accelerate.summary import KeptNode, Port, SegmentSummary, Summary
from octavo._data import DataOptions, native_options
from octavo._errors import InputError
from octavo._frameworks.calls import failing_as
from octavo._jobs import Progress
from octavo._load import native_shapes
from octavo._model import StrPath, as_list

if TYPE_CHECKING:
    from octavo._data import Data

# Engines are part of saved_model.pb, which holds 2 GB.
MOST_CONSTANT_BYTES = 1900 << 20


def _bytes_of(variable: Node) -> int:
    count = tf.TensorShape(variable.attrs["shape"].shape).num_elements() or 0
    return int(count * tf.as_dtype(variable.attrs["dtype"].type).size)


def _divide_by_size(variables: Iterable[Node]) -> tuple[list[Node], list[Node]]:
    """Those of numbers: the ones that engines have room for, and the largest, which they lack."""
    room, fitting, others = MOST_CONSTANT_BYTES, list[Node](), list[Node]()
    for node in sorted(variables, key=_bytes_of):
        if is_numeric(tf.as_dtype(node.attrs["dtype"].type)):
            room -= _bytes_of(node)
            (fitting if room >= 0 else others).append(node)
    return fitting, others


def _layers_of(variables: Iterable[Node], graph: Graph) -> list[str]:
    """The nodes that compute with them."""
    readers, layers, carriers = graph.readers(), [], list(variables)
    for reader in (each for carrier in carriers for each in readers[carrier.name]):
        if reader.op in ("Identity", "ReadVariableOp"):
            carriers.append(reader)
        else:
            layers.append(reader.name)
    return layers


def _needed_for(signature: Any, graph: Graph) -> Graph:
    fed = set(tensors_of(signature.inputs))
    outputs = [ref for ref in tensors_of(signature.outputs) if ref not in fed]
    return graph.needed_by(outputs, lambda node: [ref for ref in node.inputs if ref not in fed])


class Accelerator:
    """A SavedModel, divided between Octavo's engine and TensorFlow.

    Making one plans the segments, which are then in float. `calibrate` makes them INT8. `summary`,
    `function` and `save` can be called at any time and in any order, and show the segments as they
    are then. The source must stay in place meanwhile, and is never written to.

    The arguments are those of `octavo.accelerate`. `tags` chooses among the model's graphs.
    """

    def __init__(
        self,
        saved_model: StrPath,
        *,
        signature: str | None = None,
        tags: Iterable[str] | None = None,
        shape: Mapping[str, Sequence[int | None]] | None = None,
        min_segment: int = 3,
        keep_in_tf: str | Iterable[str] = (),
        device: str = "cpu",
        precision: str | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        rules = Rules(min_segment, frozenset(as_list(keep_in_tf)))
        if not 1 <= min_segment < math.inf:
            raise InputError(f"min_segment must be at least 1; found {min_segment}")
        for op in sorted(rules.keep_in_tf):
            if op_def_registry.get(op) is None:
                raise InputError(f"keep_in_tf: TensorFlow has no op '{op}'; give a type, as Conv2D")
        _core.require_available(_core.Resources(threads or 0, device, precision))
        self._resources = _core.Resources(threads or 0, device, "fp32")
        self._placement = Placement(device, precision or "fp32")
        self._progress = progress
        self._signature = signature
        self._sqnr: dict[str, float] = {}
        self._activations = "int8"
        if progress:
            progress("planning segments", 0, 0)
        self._source = source = Source(saved_model, tags)
        keys = list(source.signatures) if signature is None else [source.choose(signature)]
        for name, sizes in native_shapes(shape).items():
            source.pin(keys, name, sizes)
        with failing_as(f"'{source.folder}' is damaged"):
            self._program = Program(source)
        self._plan = Plan(self._scope_of(keys), rules)
        for number, segment in enumerate(self._plan.segments):
            segment.name = f"OctavoEngine_{number}"

    def _scope_of(self, keys: Sequence[str]) -> Scope:
        source, graph = self._source, self._program.graph
        users = collections.defaultdict[str, tuple[str, ...]](tuple)
        for key, signature in source.signatures.items():
            for name in _needed_for(signature, graph):
                users[name] += (key,)
        startup = graph.needed_by(source.startup)
        wanted = {
            name: each
            for name, each in users.items()
            if name not in startup and set(each) & set(keys)
        }
        variables, too_large = _divide_by_size(
            node for node in self._program.unwritten if set(users[node.name]) & set(keys)
        )
        reason = "its weights would take the graph past 2 GB"
        reserved = dict.fromkeys(_layers_of(too_large, graph), reason)
        fed = {ref.node for ref in source.inputs}
        return Scope(graph, source.roots, self._program.values_of(variables), fed, reserved, wanted)

    def input_types(self) -> dict[str, Any]:
        """By name, for the signature that `calibrate` feeds."""
        inputs = self._source.signatures[self._source.choose(self._signature)].inputs
        return {name: tf.as_dtype(info.dtype) for name, info in inputs.items()}

    def calibrate(self, data: Data, *, eval_data: Data | None = None, **options: Any) -> None:
        """Makes the segments that `data` reaches INT8, starting from float again if they were.

        `data` is for the signature that was chosen, else for the default one. `options` are those
        of `octavo.accelerate` for the recipe and for the data. If it fails, nothing has changed.
        """
        recipe, data_options = split_options(options)
        segments = self._plan.segments
        before = [(each.content, each.report, each.why_float) for each in segments]
        try:
            for segment in segments:
                if segment.report:
                    segment.content = _core.save_onnx_bytes(segment.model)
                segment.report, segment.why_float = None, ""
            key = self._source.choose(self._signature)
            calibration = Calibration(
                self._program, self._plan, key, recipe, self._resources, self._progress
            )
            self._sqnr = calibration.run(data, eval_data, data_options)
        except BaseException:
            for segment, state in zip(segments, before, strict=True):
                segment.content, segment.report, segment.why_float = state
            raise
        self._activations = recipe.activations

    def save(self, output: StrPath) -> None:
        """Writes a SavedModel. `output` is replaced whole or not at all."""
        graph, roots = self._plan.rewritten(self._placement)
        moved = dict(zip(self._plan.scope.results, roots, strict=True))
        writing.write(output, self._program, graph, moved)

    def function(self, signature: str | None = None) -> Any:
        """The signature as `tf.saved_model.load` would give it after `save`.

        It works for as long as it is kept, and has variables of its own.
        """
        key = self._source.choose(signature or self._signature)
        folder = tempfile.TemporaryDirectory(prefix="octavo-")
        self.save(folder.name)
        loaded = tf.saved_model.load(folder.name, list(self._source.meta.meta_info_def.tags))
        function = loaded.signatures[key]
        function.octavo_owners = loaded, folder
        return function

    def summary(self) -> Summary:
        plans = list(self._plan.plans())
        return Summary(
            self._placement.device,
            list(self._source.signatures),
            [self._summary_of(plan, segment) for plan in plans for segment in plan.own_segments],
            [
                KeptNode("/".join([*plan.path, node.name]), node.op, reason)
                for plan in plans
                for node, reason in plan.kept()
            ],
            dict(self._sqnr),
        )

    def _summary_of(self, plan: Plan, segment: Segment) -> SegmentSummary:
        def port(ref: Ref) -> Port:
            shape = plan.scope.shape(ref)
            sizes = None if shape.rank is None else [-1 if size is None else size for size in shape]
            return Port(str(ref), plan.scope.dtype(ref).name, sizes)

        users = self._plan.scope.users[plan.path[0] if plan.path else segment.members[0]]
        return SegmentSummary(
            segment.name,
            self._placement.device,
            self._activations if segment.report else self._placement.precision,
            list(cast("tuple[str, ...]", users)),
            "/".join(plan.path),
            len(segment.ops),
            dict(collections.Counter(segment.ops).most_common()),
            list(map(port, segment.inputs)),
            list(map(port, segment.outputs)),
            len(segment.content),
            segment.report,
            segment.why_float,
        )


def split_options(options: Mapping[str, Any]) -> tuple[Recipe, DataOptions]:
    """Raises for any that is unknown or wrong."""
    recipe = {key: value for key, value in options.items() if key in Recipe.__annotations__}
    others = cast("DataOptions", {key: options[key] for key in options if key not in recipe})
    native_options(others)
    recipe["keep_float"] = as_list(recipe.get("keep_float", ()))
    return Recipe(**recipe), others
