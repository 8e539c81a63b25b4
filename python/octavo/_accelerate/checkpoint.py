"""The part of a model's checkpoint that a graph still needs, with ops to restore and save it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import variable_pb2

from octavo._accelerate.graph import (
    CONTROL,
    Attr,
    Graph,
    Node,
    Ref,
    constant,
    identity,
    placeholder,
    type_list,
)
from octavo._accelerate.inlining import inline_calls
from octavo._accelerate.source import Source
from octavo._accelerate.state import VARIABLES, resource_key
from octavo._errors import UnsupportedError


def _is_resource(node: Node, graph: Graph) -> bool:
    outputs = graph.library.op_def(node).output_arg
    return not node.data and any(each.is_ref or each.type == tf.resource for each in outputs)


class Checkpoint:
    """The source's saver, from which one for fewer variables and tables can be cut."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._graph = graph = source.graph
        self._lists: dict[str, Sequence[bytes]] = {}
        saver = source.meta.saver_def
        self._restoring = self._saving = Graph(graph.library)
        if saver.restore_op_name:
            restore, save = (
                Ref.parse(name) for name in (saver.restore_op_name, saver.save_tensor_name)
            )
            inline_calls(graph, [restore, save])
            self._restoring, self._saving = graph.needed_by([restore]), graph.needed_by([save])

    def _strings(self, ref: Ref) -> Sequence[bytes]:
        node = self._graph[self._graph.origin(ref).node]
        if node.op != "Const":
            raise UnsupportedError(f"the names in its checkpoint are computed, by '{node.name}'")
        if node.name not in self._lists:
            self._lists[node.name] = list(tf.make_ndarray(node.attrs["value"].tensor))
        return self._lists[node.name]

    def add_to(self, graph: Graph) -> Saver:
        """Adds nodes that restore and save the resources that `graph` has."""
        saver = Saver(graph, self._source.checkpoint)
        live = {resource_key(node): node for node in graph.values() if _is_resource(node, graph)}
        source = self._graph
        resources = {
            node.name: live[resource_key(node)]
            for node in (self._restoring | self._saving).values()
            if _is_resource(node, source) and resource_key(node) in live
        }
        names = {name: node.name for name, node in resources.items()}

        def copy(ref: Ref) -> Ref:
            """Without the order that the source keeps among all its variables."""
            needed = source.needed_by([ref], lambda node: node.data * (node.op != "RestoreV2"))
            for node in needed.values():
                if node.op != "RestoreV2" and node.name not in names:
                    names[node.name] = saver.add(node.reading(map(copied, node.data))).node
            return copied(ref)

        def copied(ref: Ref) -> Ref:
            node = source[ref.node]
            if node.op != "RestoreV2":
                return Ref(names[ref.node], ref.port)
            key, part = (self._strings(each)[ref.port] for each in node.data[1:])
            return saver.read(key, part, node.attrs["dtypes"].list.type[ref.port])

        readers = self._restoring.readers()
        for name, resource in resources.items():
            aliases = [name]
            for reader in (each for alias in aliases for each in readers.get(alias, [])):
                if reader.op == "Identity":
                    aliases.append(reader.name)
                else:
                    saver.writers[copy(Ref(reader.name)).node] = resource
        for node in (node for node in self._saving.values() if node.op == "SaveV2"):
            keys, parts = map(self._strings, node.data[1:3])
            dtypes = node.attrs["dtypes"].list.type
            for key, part, ref, dtype in zip(keys, parts, node.data[3:], dtypes, strict=True):
                if key in saver.keys:
                    saver.saved.append((key, part, copy(ref), dtype))
        return saver


class Saver:
    """Nodes that have been added to a graph."""

    def __init__(self, graph: Graph, source_prefix: str) -> None:
        self._graph = graph
        self._source_prefix = source_prefix
        self.prefix = self.add(placeholder("prefix", tf.string.as_datatype_enum, []))
        self.keys: dict[bytes, int] = {}
        """With their types."""
        self.writers: dict[str, Node] = {}
        """By the name of a node that restores: its resource."""
        self.saved: list[tuple[bytes, bytes, Ref, int]] = []

    def add(self, node: Node) -> Ref:
        return self._graph.add(Node(f"octavo_saver/{node.name}", node.op, node.inputs, node.attrs))

    def _lists(self, leaf: str, keys: Sequence[bytes], parts: Sequence[bytes]) -> list[Ref]:
        lists = {f"{leaf}/keys": keys, f"{leaf}/parts": parts}
        return [self.add(constant(name, list(texts), tf.string)) for name, texts in lists.items()]

    def read(self, key: bytes, part: bytes, dtype: int) -> Ref:
        leaf = f"read_{len(self._graph)}"
        self.keys[key] = dtype
        inputs = (self.prefix, *self._lists(leaf, [key], [part]))
        return self.add(Node(leaf, "RestoreV2", inputs, {"dtypes": type_list([dtype])}))

    def restore(self, session: Any) -> None:
        session.run(list(self.writers), {self.prefix.tensor_name: self._source_prefix})

    def describe(self, meta: Any) -> None:
        """Completes the graph, and gives `meta` its saver and its list of variables."""
        if not self.writers:
            del self._graph[self.prefix.node]
            return
        restore = Node("restore", "NoOp", tuple(Ref(name, CONTROL) for name in self.writers))
        keys, parts, values, dtypes = zip(*self.saved, strict=True) if self.saved else [()] * 4
        inputs = (self.prefix, *self._lists("save", keys, parts), *values)
        save = Node("save", "SaveV2", inputs, {"dtypes": type_list(dtypes)})
        after = [Ref(self.add(save).node, CONTROL)] if self.saved else []
        saved = identity("saved", tf.string.as_datatype_enum, [self.prefix, *after])
        meta.saver_def.filename_tensor_name = self.prefix.tensor_name
        meta.saver_def.save_tensor_name = self.add(saved).tensor_name
        meta.saver_def.restore_op_name = self.add(restore).node
        meta.saver_def.version = meta.saver_def.V2
        variables = {node.name: name for name, node in self.writers.items() if node.op in VARIABLES}
        for name, writer in variables.items():
            variable = variable_pb2.VariableDef(
                variable_name=Ref(name).tensor_name,
                initializer_name=writer,
                snapshot_name=add_read(self._graph, self._graph[name]).tensor_name,
                is_resource=self._graph[name].op == "VarHandleOp",
            )
            meta.collection_def["variables"].bytes_list.value.append(variable.SerializeToString())

    def write(self, prefix: Path) -> None:
        """Copies the tensors that it restores from the source's checkpoint."""
        if not self.keys:
            return
        with tf.Graph().as_default(), tf.compat.v1.Session(config=session_config()) as session:
            keys, whole = list(self.keys), [""] * len(self.keys)
            values = tf.raw_ops.RestoreV2(
                prefix=self._source_prefix,
                tensor_names=keys,
                shape_and_slices=whole,
                dtypes=list(map(tf.as_dtype, self.keys.values())),
            )
            session.run(
                tf.raw_ops.SaveV2(
                    prefix=str(prefix), tensor_names=keys, shape_and_slices=whole, tensors=values
                )
            )


def add_read(graph: Graph, variable: Node) -> Ref:
    name, dtype = f"{variable.name}/value", variable.attrs["dtype"].type
    if variable.op != "VarHandleOp":
        return graph.add(identity(name, dtype, [Ref(variable.name)]))
    attrs = {"dtype": Attr(type=dtype)}
    return graph.add(Node(name, "ReadVariableOp", (Ref(variable.name),), attrs))


def session_config() -> Any:
    """On the CPU, and without rewriting, which costs more than a few calls do."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config
