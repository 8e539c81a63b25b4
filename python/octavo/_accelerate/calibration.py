"""Making segments INT8 in place, and checking the whole model against TensorFlow."""

from __future__ import annotations

import dataclasses
import fnmatch
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from octavo import _core
from octavo._accelerate.feeds import Feeds
from octavo._accelerate.graph import Graph, Ref
from octavo._accelerate.plan import Placement, Plan
from octavo._accelerate.planner import Segment
from octavo._accelerate.program import Program
from octavo._accelerate.recording import Recorder
from octavo._accelerate.spool import Spool
from octavo._data import DataOptions, native_source
from octavo._errors import Error, InputError, UnsupportedError
from octavo._jobs import Progress

_EXACT_SQNR = 200.0
_RETRIES = 2
_MARGIN_DB = 1.0
_CHOICES = ("NonMaxSuppression", "CombinedNonMaxSuppression", "TopK", "Where", "ArgM")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The options of `octavo.quantize` that apply to a segment."""

    samples: int | None = None
    target: str | None = None
    activations: str = "int8"
    method: str = "auto"
    effort: str | None = None
    keep_float: Sequence[str] = ()
    strict: bool = False
    min_sqnr: float = 15
    max_drop: float | None = None

    def __post_init__(self) -> None:
        if self.target not in (None, "onnx", "native"):
            raise InputError(f"a segment's target must be onnx or native; found '{self.target}'")
        if self.samples is not None and self.samples < 1:
            raise InputError(f"samples must be at least 1; found {self.samples}")
        if not 0 <= self.min_sqnr < math.inf:
            raise InputError(f"min_sqnr must be 0 dB or more; found {self.min_sqnr}")
        self.native()

    def native(self) -> _core.Recipe:
        return _core.Recipe(
            self.target or "",
            self.method,
            self.effort,
            self.samples,
            self.min_sqnr,
            self.max_drop,
            list(self.keep_float),
            self.strict,
            self.activations,
            None,
            None,
            False,
            False,
        )

    def for_segment(self, segment: Segment) -> Recipe:
        """`quantize` refuses a pattern that matches no layer."""
        names = [name for name, _, _ in segment.model.layers()]
        patterns = [each for each in self.keep_float if fnmatch.filter(names, each)]
        return dataclasses.replace(self, keep_float=patterns)


class _Comparison:
    """Of one output with TensorFlow's. As in `quantize`, a final softmax is undone."""

    def __init__(self, is_softmax: bool) -> None:
        self._is_softmax = is_softmax
        self._signal = self._noise = 0.0

    def add(self, expected: Any, found: Any) -> None:
        if np.shape(expected) != np.shape(found):
            self._noise = math.nan
            return
        pair = np.array([expected, found], np.float64)
        if self._is_softmax and pair.size:
            pair = np.log(np.maximum(pair, np.finfo(np.float32).tiny))
            pair -= pair.mean(axis=-1, keepdims=True)
        pair = pair.reshape(2, -1)
        pair = pair[:, np.isfinite(pair[0])]
        self._signal += np.square(pair[0]).sum()
        self._noise += np.square(pair[1] - pair[0]).sum()

    @property
    def sqnr(self) -> float:
        if self._noise == 0:
            return _EXACT_SQNR
        ratio = self._signal / self._noise
        return min(10 * math.log10(ratio), _EXACT_SQNR) if ratio > 0 else -_EXACT_SQNR


class Calibration:
    """One run of it, which changes the `content` of the plan's segments."""

    def __init__(
        self,
        program: Program,
        plan: Plan,
        key: str,
        recipe: Recipe,
        resources: _core.Resources,
        progress: Progress | None,
    ) -> None:
        self._program = program
        self._plan = plan
        self._key = key
        self._signature = program.source.signatures[key]
        self._recipe = recipe
        self._resources = resources
        self._progress = progress
        self._segments = self._choose_segments()

    def _choose_segments(self) -> list[Segment]:
        """All that can be known to go wrong is raised here, before any data is read."""
        recipe, chosen, matched = self._recipe, [], set[str]()
        for segment in self._plan.segments:
            own = recipe.for_segment(segment)
            matched.update(own.keep_float)
            try:
                _core.require_quantizable(
                    segment.model, dataclasses.replace(own, max_drop=None, strict=False).native()
                )
            except Error as error:
                segment.why_float = str(error).partition(";")[0]
            else:
                chosen.append(segment)
        for pattern in (each for each in recipe.keep_float if each not in matched):
            raise InputError(f"keep_float '{pattern}' matches no layer of any segment")
        if recipe.max_drop is not None:
            if len(chosen) != 1 or chosen[0] not in self._plan.own_segments:
                raise UnsupportedError(
                    f"max_drop needs a classifier whose layers are in one segment, and there are "
                    f"{len(chosen)} to quantize; use min_sqnr"
                )
            _core.require_quantizable(chosen[0].model, recipe.for_segment(chosen[0]).native())
        return chosen

    def _report(self, stage: str, done: int, total: int) -> None:
        if self._progress:
            self._progress(stage, done, total)

    def _open(self, data: Any, options: DataOptions, wanted: int | None) -> Feeds:
        classifier = None if self._recipe.max_drop is None else self._segments[0].model
        return Feeds(
            self._signature,
            data,
            options,
            wanted=wanted,
            classifier=classifier,
            progress=self._progress,
        )

    def _variant(self, placement: Placement) -> tuple[Graph, dict[str, str]]:
        graph, roots = self._plan.rewritten(placement)
        moved = dict(zip(self._plan.scope.results, roots, strict=True))
        outputs = {key: moved[ref].tensor_name for key, ref in self._outputs.items()}
        return graph, outputs

    @property
    def _outputs(self) -> dict[str, Ref]:
        infos = sorted(self._signature.outputs.items())
        return {key: Ref.parse(info.name) for key, info in infos if info.name}

    def _record(self, feeds: Feeds, indices: Sequence[int]) -> Recorder:
        recorder = Recorder(self._segments)
        graph, outputs = self._variant(Placement(tap=recorder.tap))
        with self._program.session(graph) as session:
            for done, (call, _) in enumerate(feeds.run(session, indices, outputs), 1):
                recorder.end_sample(call.labels)
                self._report("feeding segments", done, len(indices))
        return recorder

    def run(self, data: Any, eval_data: Any, options: DataOptions) -> dict[str, float]:
        """Returns the SQNR of each float output."""
        recipe = self._recipe
        needs_all = recipe.max_drop is not None and eval_data is None
        most = (recipe.samples or _core.usual_samples) + _core.most_held_out
        feeds = checked = self._open(data, options, None if needs_all else most)
        used, held_out = _core.split_samples(len(feeds), recipe.samples)
        used = sorted(used + held_out)
        if feeds.is_stream:
            used = held_out = list(range(len(used)))
        if eval_data is not None:
            checked = self._open(eval_data, options, None)
            held_out = list(range(len(checked)))
        if not self._segments:
            return {}
        recorded = self._record(feeds, range(len(feeds)) if needs_all else used)
        for_check = None if eval_data is None else self._record(checked, held_out)
        for segment in self._segments:
            if not recorded.count(segment):
                segment.why_float = f"the data does not reach it through '{self._key}'"
        self._segments = [each for each in self._segments if recorded.count(each)]
        return self._quantize_to_floor(recorded, for_check, checked, held_out or used)

    def _quantize_to_floor(
        self, recorded: Recorder, for_check: Recorder | None, feeds: Feeds, indices: Sequence[int]
    ) -> dict[str, float]:
        """Errors add up, and TensorFlow's ops can magnify them, so segments may need more."""
        expected = Spool()
        outputs = {key: ref.tensor_name for key, ref in self._outputs.items()}
        with self._program.session(self._program.graph) as session:
            for _, results in feeds.run(session, indices, outputs):
                expected.append(results)
        floor = least = self._recipe.min_sqnr
        pending = self._segments
        for _ in range(1 + _RETRIES):
            self._quantize(pending, recorded, for_check, floor)
            sqnr = self._compare(feeds, indices, expected)
            judged = {key: sqnr[key] for key in sqnr if self._is_smooth(self._outputs[key])}
            worst = min(judged, key=judged.__getitem__, default=None)
            quality = {
                each: each.report["check"].get("sqnr_db", _EXACT_SQNR)
                for each in self._segments
                if each.report
            }
            if not least or worst is None or judged[worst] >= least or not quality:
                return sqnr
            if self._recipe.strict:
                break
            floor = max(floor, min(quality.values())) + least - judged[worst] + _MARGIN_DB
            pending = [each for each in quality if quality[each] < floor]
        raise InputError(
            f"output '{worst}' is at {sqnr[str(worst)]:.1f} dB against TensorFlow's, below the "
            f"floor of {least:g} dB; lower min_sqnr, or use int16 activations"
        )

    def _quantize(
        self,
        segments: Sequence[Segment],
        recorded: Recorder,
        for_check: Recorder | None,
        floor: float,
    ) -> None:
        recipe = dataclasses.replace(self._recipe, min_sqnr=floor)
        labelled = recipe.max_drop is not None
        for segment in segments:
            has_check = for_check is not None and for_check.count(segment) > 0
            check = for_check.calls(segment, labelled=labelled) if for_check and has_check else None

            def progress(stage: str, done: int, total: int, name: str = segment.name) -> None:
                self._report(f"{name}: {stage}", done, total)

            try:
                model = _core.quantize(
                    segment.model,
                    native_source(recorded.calls(segment, labelled=labelled)),
                    _core.DataOptions(),
                    recipe.for_segment(segment).native(),
                    None if check is None else native_source(check),
                    self._resources,
                    progress,
                    None,
                    None,
                )
            except Error as error:
                is_retry = floor > self._recipe.min_sqnr
                others = [
                    each for each in self._segments if each is not segment and not each.why_float
                ]
                if recipe.strict or not (others or is_retry):
                    raise type(error)(f"{segment.name}: {error}") from None
                segment.content, segment.report = _core.save_onnx_bytes(segment.model), None
                segment.why_float = str(error).partition(";")[0]
            else:
                segment.content = _core.save_onnx_bytes(model)
                segment.report = json.loads(model.report_json())

    def _compare(self, feeds: Feeds, indices: Sequence[int], expected: Spool) -> dict[str, float]:
        scope = self._plan.scope
        comparisons = {
            key: _Comparison(self._last_op(ref) == "Softmax")
            for key, ref in self._outputs.items()
            if scope.dtype(ref).is_floating
        }
        graph, outputs = self._variant(Placement())
        with self._program.session(graph) as session:
            for done, (_, results) in enumerate(feeds.run(session, indices, outputs)):
                reference: Mapping[str, Any] = expected[done]
                for key, comparison in comparisons.items():
                    comparison.add(reference[key], results[key])
                self._report("checking against TensorFlow", done + 1, len(indices))
        return {key: comparison.sqnr for key, comparison in comparisons.items()}

    def _last_op(self, ref: Ref) -> str:
        graph = self._plan.scope.graph
        while graph[ref.node].op in ("Identity", "IdentityN"):
            ref = graph[ref.node].inputs[ref.port]
        return graph[ref.node].op

    def _is_smooth(self, output: Ref) -> bool:
        """Whether its SQNR means anything: not if chance, or a choice of boxes, is in it."""
        scope = self._plan.scope
        graph, library = scope.graph, scope.graph.library
        noisy = {name for each in self._segments if each.report for name in each.members}
        for plan in self._plan.plans():
            if plan.path and any(each.report for each in plan.own_segments):
                noisy.add(plan.path[0])
        while graph[output.node].op == "IdentityN":
            output = graph[output.node].inputs[output.port]
        for node in graph.needed_by([output], lambda node: node.data).values():
            inner = [node, *library.nodes_inside(node)]
            if any("Random" in each.op or "Multinomial" in each.op for each in inner):
                return False
            sources = [ref for ref in node.data if ref.node in noisy]
            if any(scope.dtype(ref).is_integer or scope.dtype(ref).is_bool for ref in sources):
                return False
            if sources and not node.op.startswith(("Shape", "Size", "Rank")):
                noisy.add(node.name)
            if node.name in noisy and any(each.op.startswith(_CHOICES) for each in inner):
                return False
        return True
