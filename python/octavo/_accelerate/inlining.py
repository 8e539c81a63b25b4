"""Flattening a graph: calls give way to their functions, and settled branches to the one taken."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from octavo._accelerate.contexts import Contexts
from octavo._accelerate.graph import (
    CALLS,
    CONTROL,
    ENTERS,
    MERGES,
    SWITCHES,
    Attr,
    Graph,
    Library,
    Node,
    Ref,
    constant,
    identity,
    type_list,
)
from octavo._errors import UnsupportedError

_MOST_DEPTH = 100
_MOST_NODES = 1_000_000


def is_compiled(node: Node, library: Library) -> bool:
    """Whether XLA compiles the call. Some ops work only there, and the engine's does not."""
    functions = [library.functions[name].attr for name in library.called_by(node)]
    key = "_XlaMustCompile"
    return any(key in attrs and attrs[key].b for attrs in (node.attrs, *functions))


def _can_inline(node: Node, library: Library) -> bool:
    if node.op not in CALLS and node.op not in library.functions:
        return False
    is_generic = library.functions[library.called_by(node)[0]].signature.attr
    return not is_generic and not is_compiled(node, library)


def _expand(graph: Graph, call: Node, function: str, arguments: Sequence[Ref]) -> dict[Ref, Ref]:
    """Returns what to read for each output of the call, whose own node only gathers them."""
    body = graph.library.body(function)
    scope, slash, leaf = call.name.rpartition("/")
    prefix = scope + slash if "PartitionedCall" in leaf else f"{call.name}/"

    def join(leaf: str, controls: Sequence[Ref]) -> list[Ref]:
        if not controls:
            return []
        return [Ref(graph.add(Node(f"{call.name}/{leaf}", "NoOp", tuple(controls))).node, CONTROL)]

    given = dict(zip(body.arguments, arguments, strict=True))
    inner = [node for node in body.graph.values() if node.name not in given]
    names = {node.name: graph.add(Node(prefix + node.name, "NoOp")).node for node in inner}

    def moved(ref: Ref) -> Ref:
        if ref.node not in given:
            return Ref(names[ref.node], ref.port)
        return Ref(given[ref.node].node, CONTROL) if ref.port == CONTROL else given[ref.node]

    start = join("start", call.controls)
    for node in inner:
        is_first = all(ref.node in given for ref in node.inputs)
        inputs = (*map(moved, node.inputs), *(start if is_first else []))
        attrs = dict(node.attrs)
        if node.op in ENTERS:
            attrs["frame_name"] = Attr(s=f"{call.name}/".encode() + attrs["frame_name"].s)
        graph.put(Node(names[node.name], node.op, inputs, attrs, node.device or call.device))

    done = join("done", [*map(moved, body.effects), *start])
    dtypes = [output.type for output in graph.library.functions[function].signature.output_arg]
    outputs = [
        graph.add(identity(f"{call.name}/output_{port}", dtype, [moved(result), *done]))
        for port, (dtype, result) in enumerate(zip(dtypes, body.results, strict=True))
    ]
    shapes = {key: value for key, value in call.attrs.items() if key == "_output_shapes"}
    if outputs:
        graph.put(Node(call.name, "IdentityN", tuple(outputs), {"T": type_list(dtypes), **shapes}))
    else:
        graph.put(Node(call.name, "NoOp", tuple(done)))
    return {Ref(call.name, port): output for port, output in enumerate(outputs)}


def _redirect(graph: Graph, moved: Mapping[Ref, Ref]) -> None:
    for node in list(graph.values()):
        if any(ref in moved for ref in node.inputs):
            graph.put(node.reading(moved.get(ref, ref) for ref in node.inputs))


def inline_calls(graph: Graph, roots: Sequence[Ref]) -> None:
    """Those that the roots need, but for calls in TF1's loops and branches."""
    library = graph.library
    for _ in range(_MOST_DEPTH):
        needed = graph.needed_by(roots)
        contexts = Contexts(needed)
        moved: dict[Ref, Ref] = {}
        calls = [
            node
            for node in needed.values()
            if _can_inline(node, library) and not contexts.of(Ref(node.name)).conditions
        ]
        if not calls:
            return
        for call in calls:
            moved |= _expand(graph, call, library.called_by(call)[0], call.data)
            if len(graph) > _MOST_NODES:
                raise UnsupportedError(f"its functions expand to more than {_MOST_NODES:,} nodes")
        _redirect(graph, moved)
    raise UnsupportedError(f"its functions call each other more than {_MOST_DEPTH} deep")


def predicate_of(node: Node) -> Ref:
    """Of a Switch, an If or a Case."""
    return node.inputs[1 if node.op in SWITCHES else 0]


def _function_taken(node: Node, value: Any) -> str:
    if "branches" in node.attrs:
        branches = node.attrs["branches"].list.func
        return str(branches[int(value) if 0 <= value < len(branches) else -1].name)
    is_true = bool(value) if np.ndim(value) == 0 else np.size(value) > 0
    return str(node.attrs["then_branch" if is_true else "else_branch"].func.name)


def _forwarding(node: Node, inputs: Iterable[Ref]) -> Node:
    op = "RefIdentity" if node.op.startswith("Ref") else "Identity"
    return Node(node.name, op, tuple(inputs), {"T": node.attrs["T"]}, node.device)


def take_branches(graph: Graph, predicates: Mapping[str, Any]) -> None:
    """`predicates` has, by node, the value that a Switch, an If or a Case gets in every call."""
    moved: dict[Ref, Ref] = {}
    dead_ports = set()
    for name, value in predicates.items():
        node = graph[name]
        if node.op in SWITCHES:
            dead_ports.add(Ref(name, int(not value)))
            moved[Ref(name, 1)] = Ref(name)
            graph.put(_forwarding(node, [node.inputs[0], *node.controls]))
        else:
            moved |= _expand(graph, node, _function_taken(node, value), node.data[1:])

    dead: set[str] = set()
    for node in graph.needed_by(map(Ref, graph)).values():
        live = [ref for ref in node.inputs if ref not in dead_ports and ref.node not in dead]
        if len(live) == len(node.inputs):
            continue
        values = [ref for ref in live if ref.port != CONTROL and not graph.is_back_edge(ref)]
        if node.op not in MERGES or not values:
            dead.add(node.name)
        elif len(values) == 1 and not any(map(graph.is_back_edge, live)):
            graph.put(_forwarding(node, live))
            name, after = f"{node.name}/index", [Ref(node.name, CONTROL)]
            index = constant(name, node.inputs.index(values[0]), tf.int32, after)
            moved[Ref(node.name, 1)] = graph.add(index)
        else:
            # Any value keeps the place of a dead one, as the first of equals is the one reported.
            inputs = [ref if ref in live else values[0] for ref in node.data]
            graph.put(node.reading([*inputs, *(ref for ref in node.controls if ref in live)]))
    for name in dead:
        del graph[name]
    _redirect(graph, moved)
