"""Writes .tflite files by hand with LiteRT's schema classes, for what no converter makes today."""

import numpy as np

from litert import pack, schema

CUSTOM = schema.BuiltinOperator.CUSTOM


def table(kind, **fields):
    """An object of the schema's class for the table `kind`."""
    made = getattr(schema, kind + "T")()
    for name, field in fields.items():
        assert hasattr(made, name), name
        setattr(made, name, field)
    return made


class Net:
    """A model whose last subgraph is being built. A tensor is known by its index."""

    def __init__(self):
        self.model = table(
            "Model", version=3, buffers=[table("Buffer")], operatorCodes=[], subgraphs=[]
        )
        self.model.metadata, self.model.signatureDefs = [], []
        self.next_subgraph()

    def next_subgraph(self):
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def buffer(self, content):
        self.model.buffers.append(table("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, name, shape, dtype="float32", scale=None, zero_point=0, axis=0, **fields):
        """-1 in `shape` is an open size."""
        kind = getattr(schema.TensorType, dtype.upper())
        tensor = table(
            "Tensor", name=name, shape=[abs(size) for size in shape], type=kind, **fields
        )
        if -1 in shape:
            tensor.shapeSignature = list(shape)
        if scale is not None:
            scales = np.atleast_1d(scale).astype(np.float32)
            tensor.quantization = table(
                "QuantizationParameters",
                scale=scales,
                zeroPoint=np.full(len(scales), zero_point, np.int64),
                quantizedDimension=axis,
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *arguments, **fields):
        self.graph.inputs.append(self.tensor(*arguments, **fields))
        return self.graph.inputs[-1]

    def output(self, *arguments, **fields):
        self.graph.outputs.append(self.tensor(*arguments, **fields))
        return self.graph.outputs[-1]

    def constant(self, values, **fields):
        """A list of integers is int32. `fields` may declare another shape or type."""
        array = np.asarray(values, np.int32 if isinstance(values, list) else None)
        fields = {"shape": array.shape, "dtype": array.dtype.name} | fields
        name = f"constant_{len(self.graph.tensors)}"
        return self.tensor(name, buffer=self.buffer(array.tobytes()), **fields)

    def op(self, name, inputs, outputs, options=None, /, **fields):
        """Adds a builtin operator, or a custom one if no builtin has that name."""
        code = getattr(schema.BuiltinOperator, name, CUSTOM)
        kind = table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        kind.customCode = name if code == CUSTOM else None
        index = len(self.model.operatorCodes)
        self.model.operatorCodes.append(kind)
        operator = table("Operator", opcodeIndex=index, inputs=inputs, outputs=outputs)
        for union in ("builtinOptions", "builtinOptions2"):
            members = getattr(schema, "B" + union[1:])
            if options and hasattr(members, options + "Options"):
                setattr(operator, union + "Type", getattr(members, options + "Options"))
                setattr(operator, union, table(options + "Options", **fields))
        self.graph.operators.append(operator)
        return operator

    def signature(self, key, inputs, outputs):
        """Names tensors of the last subgraph, with dicts from name to index."""

        def ports(indices):
            return [table("TensorMap", name=name, tensorIndex=i) for name, i in indices.items()]

        self.model.signatureDefs.append(
            table(
                "SignatureDef",
                signatureKey=key,
                subgraphIndex=len(self.model.subgraphs) - 1,
                inputs=ports(inputs),
                outputs=ports(outputs),
            )
        )

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(pack(self.model))
        return path
