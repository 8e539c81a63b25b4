"""TensorFlow's graphs and function bodies in one form that is cheap to edit."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from octavo._errors import InputError, UnsupportedError

CONTROL = -1
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("While", "StatelessWhile")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
SWITCHES = ("Switch", "RefSwitch")
MERGES = ("Merge", "RefMerge")
ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")
BACK_EDGES = ("NextIteration", "RefNextIteration")

Attr = tf.compat.v1.AttrValue


class Ref(NamedTuple):
    """An output of a node, or with the port CONTROL, that the node has run."""

    node: str
    port: int = 0

    @staticmethod
    def parse(text: str) -> Ref:
        if text.startswith("^"):
            return Ref(text[1:], CONTROL)
        node, _, port = text.partition(":")
        return Ref(node, int(port or 0))

    @property
    def tensor_name(self) -> str:
        return f"{self.node}:{self.port}"

    def __str__(self) -> str:
        return {CONTROL: f"^{self.node}", 0: self.node}.get(self.port) or self.tensor_name


@dataclasses.dataclass(frozen=True)
class Node:
    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    attrs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    device: str = ""

    @staticmethod
    def parse(proto: Any, ref_of: Callable[[str], Ref] = Ref.parse) -> Node:
        # A hint to share a device would name nodes that are renamed or gone.
        attrs = {key: proto.attr[key] for key in sorted(proto.attr) if key != "_class"}
        return Node(proto.name, proto.op, tuple(map(ref_of, proto.input)), attrs, proto.device)

    def write(self, proto: Any, text_of: Callable[[Ref], str] = str) -> None:
        proto.name, proto.op, proto.device = self.name, self.op, self.device
        proto.input.extend(map(text_of, [*self.data, *dict.fromkeys(self.controls)]))
        for key, value in self.attrs.items():
            proto.attr[key].CopyFrom(value)

    @property
    def data(self) -> list[Ref]:
        return [ref for ref in self.inputs if ref.port != CONTROL]

    @property
    def controls(self) -> list[Ref]:
        return [ref for ref in self.inputs if ref.port == CONTROL]

    def reading(self, inputs: Iterable[Ref]) -> Node:
        return dataclasses.replace(self, inputs=tuple(inputs))

    def flag(self, key: str) -> bool:
        return key in self.attrs and bool(self.attrs[key].b)


def is_numeric(dtype: Any) -> bool:
    return bool(dtype.is_floating or dtype.is_integer or dtype.is_bool)


def type_list(dtypes: Iterable[int]) -> Any:
    return Attr(list=Attr.ListValue(type=list(dtypes)))


def identity(name: str, dtype: int, inputs: Iterable[Ref]) -> Node:
    return Node(name, "Identity", tuple(inputs), {"T": Attr(type=dtype)})


def placeholder(name: str, dtype: int, shape: Any) -> Node:
    attrs = {"dtype": Attr(type=dtype), "shape": Attr(shape=tf.TensorShape(shape).as_proto())}
    return Node(name, "Placeholder", (), attrs)


def constant(name: str, value: Any, dtype: Any, controls: Iterable[Ref] = ()) -> Node:
    tensor = tf.make_tensor_proto(value, dtype)
    attrs = {"dtype": Attr(type=tensor.dtype), "value": Attr(tensor=tensor)}
    return Node(name, "Const", tuple(controls), attrs)


def _candidates(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(2))


def free_name(name: str, taken: Container[str]) -> str:
    return next(each for each in _candidates(name) if each not in taken)


class Body(NamedTuple):
    """A function, with a placeholder for each argument."""

    graph: Graph
    arguments: list[str]
    results: list[Ref]
    effects: list[Ref]
    """Control edges from the nodes that must run, though no result may need them."""


class Library:
    """The functions of a model, and what is known of its ops."""

    def __init__(self, graph_def: Any) -> None:
        self.functions = {each.signature.name: each for each in graph_def.library.function}
        self.versions = graph_def.versions
        self._bodies: dict[str, Body] = {}

    def op_def(self, node: Node) -> Any:
        if node.op in self.functions:
            return self.functions[node.op].signature
        if (definition := op_def_registry.get(node.op)) is None:
            raise UnsupportedError(
                f"node '{node.name}' has the op {node.op}, which this TensorFlow does not know; "
                "import the package that defines it, and then call octavo.accelerate in Python"
            )
        return definition

    def called_by(self, node: Node) -> list[str]:
        names = [node.op]
        for value in node.attrs.values():
            kind = value.WhichOneof("value")
            if kind in ("func", "list"):
                names += [
                    each.name for each in (value.list.func if kind == "list" else [value.func])
                ]
        return [name for name in names if name in self.functions]

    def reached_from(self, nodes: Iterable[Node]) -> list[str]:
        """The functions that these nodes call, at any depth, each once."""
        names: dict[str, None] = {}
        callers = list(nodes)
        for name in (each for caller in callers for each in self.called_by(caller)):
            if name not in names:
                names[name] = None
                callers += self.body(name).graph.values()
        return list(names)

    def nodes_inside(self, node: Node) -> Iterator[Node]:
        for name in self.reached_from([node]):
            yield from self.body(name).graph.values()

    def _outputs_of(self, node: Node) -> list[str]:
        """How a function refers to each output of the node."""
        definition = self.op_def(node)
        attrs = {each.name: each.default_value for each in definition.attr} | dict(node.attrs)
        names = []
        for output in definition.output_arg:
            count = attrs[output.number_attr].i if output.number_attr else 1
            if output.type_list_attr:
                count = len(attrs[output.type_list_attr].list.type)
            names += [f"{node.name}:{output.name}:{index}" for index in range(count)]
        return names

    def body(self, name: str) -> Body:
        if name not in self._bodies:
            self._bodies[name] = self._read_body(self.functions[name])
        return self._bodies[name]

    def _read_body(self, function: Any) -> Body:
        signature = function.signature
        graph = Graph(self)
        listed = (
            function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else []
        )
        for index, argument in enumerate(signature.input_arg):
            shapes = listed[index : index + 1]
            if index in function.arg_attr and "_output_shapes" in function.arg_attr[index].attr:
                shapes = function.arg_attr[index].attr["_output_shapes"].list.shape
            graph.put(placeholder(argument.name, argument.type, shapes[0] if shapes else None))
        refs = {name: Ref(name) for name in graph}
        for proto in function.node_def:
            outputs = self._outputs_of(Node.parse(proto, Ref))
            refs |= {text: Ref(proto.name, port) for port, text in enumerate(outputs)}

        def ref_of(text: str) -> Ref:
            return Ref.parse(text) if text.startswith("^") else refs[text]

        for proto in function.node_def:
            graph.put(Node.parse(proto, ref_of))
        return Body(
            graph,
            [argument.name for argument in signature.input_arg],
            [refs[function.ret[output.name]] for output in signature.output_arg],
            [Ref(name, CONTROL) for name in self._effects_of(function, graph)],
        )

    def _effects_of(self, function: Any, graph: Graph) -> list[str]:
        """Older functions list none, and all their stateful nodes run."""
        if function.control_ret or any(node.op in SWITCHES for node in graph.values()):
            return sorted(function.control_ret.values())
        read = {ref.node for node in graph.values() for ref in node.inputs}
        unread = (node for node in graph.values() if node.name not in read)
        return [node.name for node in unread if self.op_def(node).is_stateful]

    def add_variant(self, original: str, body: Body) -> str:
        """Adds a function with the signature of `original`, and returns its name."""
        function = type(self.functions[original])()
        function.CopyFrom(self.functions[original])
        name = function.signature.name = free_name(f"octavo_{original}", self.functions)
        for field in ("node_def", "ret", "control_ret"):
            function.ClearField(field)
        function.signature.ClearField("control_output")

        def text_of(ref: Ref) -> str:
            if ref.port == CONTROL or ref.node in body.arguments:
                return str(ref)
            return self._outputs_of(body.graph[ref.node])[ref.port]

        for node in body.graph.values():
            if node.name not in body.arguments:
                node.write(function.node_def.add(), text_of)
        for output, result in zip(function.signature.output_arg, body.results, strict=True):
            function.ret[output.name] = text_of(result)
        for effect in dict.fromkeys(body.effects):
            if effect.node not in body.arguments:
                function.signature.control_output.append(effect.node)
                function.control_ret[effect.node] = effect.node
        self.functions[name] = function
        return name


class Graph(dict[str, Node]):
    """Nodes by name."""

    def __init__(self, library: Library, nodes: Iterable[Node] = ()) -> None:
        super().__init__((node.name, node) for node in nodes)
        self.library = library
        # Every call of a function asks for the same names, so each search goes on from the last.
        self._untried: dict[str, Iterator[str]] = {}

    def __missing__(self, name: str) -> Node:
        raise InputError(f"the model is damaged: it refers to a node '{name}' that it lacks")

    def put(self, node: Node) -> Ref:
        self[node.name] = node
        return Ref(node.name)

    def add(self, node: Node) -> Ref:
        """With a number after its name, if that is taken."""
        if node.name not in self:
            return self.put(node)
        untried = self._untried.setdefault(node.name, _candidates(node.name))
        name = next(each for each in untried if each not in self)
        return self.put(dataclasses.replace(node, name=name))

    def is_back_edge(self, ref: Ref) -> bool:
        return ref.port != CONTROL and self[ref.node].op in BACK_EDGES

    def needed_by(
        self, roots: Iterable[Ref], inputs_of: Callable[[Node], Iterable[Ref]] | None = None
    ) -> Graph:
        """The roots' nodes and all that they depend on, each after its inputs but for loops."""
        result = Graph(self.library)
        seen = set()
        starts = list(roots)
        for start in starts:
            stack = [(start.node, False)]
            while stack:
                name, is_ready = stack.pop()
                if is_ready:
                    result.put(self[name])
                elif name not in seen:
                    seen.add(name)
                    stack.append((name, True))
                    inputs = inputs_of(self[name]) if inputs_of else self[name].inputs
                    for ref in reversed(list(inputs)):
                        if self.is_back_edge(ref):
                            starts.append(ref)
                        else:
                            stack.append((ref.node, False))
        return result

    def readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {name: [] for name in self}
        for node in self.values():
            for name in dict.fromkeys(ref.node for ref in node.data):
                readers[name].append(node)
        return readers

    def origin(self, ref: Ref, through: Container[str] = ("Identity",)) -> Ref:
        """Where a value comes from, before the ops that pass on their first input."""
        for _ in self:
            if self[ref.node].op not in through:
                break
            ref = self[ref.node].inputs[0]
        return ref

    def write(self, graph_def: Any) -> Any:
        for node in self.values():
            node.write(graph_def.node.add())
        for name in self.library.reached_from(self.values()):
            graph_def.library.function.add().CopyFrom(self.library.functions[name])
        graph_def.versions.CopyFrom(self.library.versions)
        return graph_def

    def imported(self) -> Any:
        """As a tf.Graph, which knows each tensor's type and infers its shape."""
        for node in self.values():
            self.library.op_def(node)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(self.write(tf.compat.v1.GraphDef()), name="")
        return graph
