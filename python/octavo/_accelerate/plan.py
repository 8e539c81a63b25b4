"""The segments of a graph and of the bodies in it, and the graph with an op in place of each."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from octavo._accelerate.graph import (
    BRANCHES,
    CONTROL,
    LOOPS,
    Attr,
    Body,
    Graph,
    Node,
    Ref,
    free_name,
    identity,
    type_list,
)
from octavo._accelerate.inlining import inline_calls
from octavo._accelerate.planner import Planner, Rules, Segment
from octavo._accelerate.scope import Scope
from octavo._accelerate.state import is_invariant

_OP_VERSION = 1
_MOST_DEPTH = 16

Tap = Callable[[Segment, Node], Node]
"""Given a segment and its op, makes a node that is to run before it."""


@dataclasses.dataclass(frozen=True)
class Placement:
    device: str = "cpu"
    precision: str = "fp32"
    tap: Tap | None = None


class Plan:
    """`path` names the loops and branches that the scope is in."""

    def __init__(self, scope: Scope, rules: Rules, path: Sequence[str] = ()) -> None:
        self.scope = scope
        self.path = path
        self._planner = Planner(scope, rules)
        self.own_segments = self._planner.segments
        self._bodies: dict[str, dict[str, tuple[Body, Plan]]] = {}
        for node in scope.graph.values():
            has_bodies = node.op in (*LOOPS, *BRANCHES) and len(path) < _MOST_DEPTH
            if has_bodies and self._planner.may_enter(node):
                called = scope.graph.library.called_by(node)
                functions = [node.attrs["body"].func.name] if node.op in LOOPS else called
                self._bodies[node.name] = {
                    name: self._plan_body(node, name, rules) for name in functions
                }

    def _value_of(self, ref: Ref) -> Any:
        """None unless it is a constant of numbers, or a variable that is one."""
        scope = self.scope
        if ref.node not in self._planner.copies:
            return None
        node = scope.graph[scope.graph.origin(ref, ("Identity", "ReadVariableOp")).node]
        if node.op == "Const" and scope.holds_numbers(ref):
            return tf.make_ndarray(node.attrs["value"].tensor)
        return scope.constants.get(node.name)

    def _plan_body(self, node: Node, function: str, rules: Rules) -> tuple[Body, Plan]:
        library = self.scope.graph.library
        body = library.body(function)
        is_loop = node.op in LOOPS
        constants = {}
        for index, ref in enumerate(node.data if is_loop else node.data[1:]):
            is_steady = not is_loop or is_invariant(library, node, index)
            if is_steady and (value := self._value_of(ref)) is not None:
                constants[body.arguments[index]] = value
        graph, results = Graph(library, body.graph.values()), list(body.results)
        if body.effects:
            done = graph.add(Node("effects", "NoOp", tuple(body.effects)))
            results.append(Ref(done.node, CONTROL))
        inline_calls(graph, results)
        graph = graph.needed_by(results)
        scope = Scope(graph, results, constants, set(), {}, dict.fromkeys(graph))
        return body, Plan(scope, rules, [*self.path, node.name])

    def plans(self) -> Iterator[Plan]:
        """This one, and those of the bodies in it."""
        yield self
        for bodies in self._bodies.values():
            for _, plan in bodies.values():
                yield from plan.plans()

    @property
    def segments(self) -> list[Segment]:
        return [segment for plan in self.plans() for segment in plan.own_segments]

    def kept(self) -> list[tuple[Node, str]]:
        return self._planner.kept()

    def _engine(self, segment: Segment, name: str, placement: Placement) -> Node:
        scope = self.scope
        shapes = [scope.shape(ref).as_proto() for ref in segment.outputs]
        attrs = {
            "Tin": type_list(scope.dtype(ref).as_datatype_enum for ref in segment.inputs),
            "Tout": type_list(scope.dtype(ref).as_datatype_enum for ref in segment.outputs),
            "model": Attr(s=segment.content),
            "version": Attr(i=_OP_VERSION),
            "engine_device": Attr(s=placement.device.encode()),
            "precision": Attr(s=placement.precision.encode()),
            "_output_shapes": Attr(list=Attr.ListValue(shape=shapes)),
        }
        return Node(name, "OctavoEngine", (*segment.inputs, *segment.controls), attrs)

    def _with_new_bodies(self, node: Node, placement: Placement) -> Node:
        attrs = dict(node.attrs)
        for function, (body, plan) in self._bodies[node.name].items():
            if not plan.segments:
                continue
            graph, roots = plan.rewritten(placement)
            results, effects = roots[: len(body.results)], roots[len(body.results) :]
            new = Body(graph, body.arguments, results, effects)
            name = graph.library.add_variant(function, new)
            for key in ("body", "then_branch", "else_branch", "branches"):
                if key in attrs:
                    attrs[key] = value = Attr.FromString(attrs[key].SerializeToString())
                    for each in value.list.func if key == "branches" else [value.func]:
                        each.name = name if each.name == function else each.name
        return dataclasses.replace(node, attrs=attrs)

    def rewritten(self, placement: Placement) -> tuple[Graph, list[Ref]]:
        """The graph with its engines, and where each of the scope's results is in it."""
        scope = self.scope
        graph = Graph(scope.graph.library, scope.graph.values())
        for name in self._bodies:
            graph.put(self._with_new_bodies(graph[name], placement))
        moves: dict[Ref, Ref] = {}
        for segment in self.own_segments:
            engine = self._engine(segment, free_name(segment.name, graph), placement)
            if placement.tap:
                tap = graph.put(placement.tap(segment, engine))
                engine = engine.reading([*engine.inputs, Ref(tap.node, CONTROL)])
            graph.put(engine)
            moves |= {ref: Ref(engine.name, i) for i, ref in enumerate(segment.outputs)}
            for name in segment.members:
                moves[Ref(name, CONTROL)] = Ref(engine.name, CONTROL)
        for segment in self.own_segments:
            for name in segment.members:
                del graph[name]
        for node in list(graph.values()):
            inputs = self._planner.copies.without_waiting(node).inputs
            graph.put(node.reading(moves.get(ref, ref) for ref in inputs))

        def kept_by_name(ref: Ref) -> Ref:
            if ref.port != 0 or ref not in moves:
                return moves.get(ref, ref)
            dtype = scope.dtype(ref).as_datatype_enum
            return graph.put(identity(ref.node, dtype, [moves[ref]]))

        roots = [kept_by_name(ref) for ref in scope.results]
        return graph.needed_by(roots), roots
