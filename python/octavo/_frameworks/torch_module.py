"""A torch.nn.Module, through PyTorch's exporter to ONNX."""

from __future__ import annotations

import contextlib
import inspect
import io
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from octavo import _core
from octavo._errors import Error, InputError
from octavo._frameworks import nests
from octavo._frameworks.calls import failing_as, require


def is_module(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module)


@contextlib.contextmanager
def _in_eval_mode(module: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for part, training in modes:
            part.training = training


def _copy(leaf: Any) -> Any:
    import torch

    return leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf


def _bind(module: Any, example_inputs: Any) -> inspect.BoundArguments:
    """A dict holds keyword arguments if `forward` takes those, and else is the one argument."""
    import numpy as np
    import torch

    # Copies, as the exporter would make one input of a tensor that is given twice.
    examples = nests.map_leaves(
        lambda leaf: torch.tensor(leaf) if isinstance(leaf, np.ndarray) else _copy(leaf),
        example_inputs,
    )
    signature = inspect.signature(module.forward)
    if isinstance(examples, Mapping | list):
        with contextlib.suppress(TypeError):
            if isinstance(examples, Mapping):
                return signature.bind(**examples)
            return signature.bind(*examples)
    return signature.bind(*nests.as_arguments(examples))


def _tensors(nest: Any) -> list[tuple[nests.Path, Any]]:
    import torch

    return [leaf for leaf in nests.leaves(nest, sort=False) if isinstance(leaf[1], torch.Tensor)]


class _Call:
    """A module with its example."""

    def __init__(self, module: Any, bound: inspect.BoundArguments) -> None:
        self.module = module
        self.arguments = (bound.args, bound.kwargs)
        self.inputs = nests.names_by_key(
            (path[1:] for path, _ in _tensors(bound.arguments)),
            (
                name
                for parameter, argument in bound.arguments.items()
                for name in nests.numbered(parameter, len(_tensors(argument)))
            ),
        )
        results = self.run(self.arguments)
        if not results:
            raise InputError("the module returns no tensor")
        outputs = nests.names_by_key(
            (path for path, _ in results), nests.numbered("output", len(results))
        )
        self.outputs = nests.distinct(self.inputs + outputs)[len(self.inputs) :]

    def run(self, arguments: Any) -> list[tuple[nests.Path, Any]]:
        import torch

        args, kwargs = nests.map_leaves(_copy, arguments)  # A module may write to its inputs.
        with torch.no_grad():
            return _tensors(self.module(*args, **kwargs))

    def export(self, arguments: Any, dynamic_shapes: object = None) -> Any:
        import torch

        args, kwargs = arguments
        return torch.onnx.export(
            self.module,
            args if kwargs else (*args, {}),  # It takes a last dict for the keyword arguments.
            kwargs=kwargs,
            input_names=self.inputs,
            output_names=self.outputs,
            dynamic_shapes=dynamic_shapes,
            dynamo=True,
            verbose=False,
        )

    def export_with_open_batch(self) -> Any:
        """None unless the module treats each item of a batch alike, whatever their number."""
        import torch

        tensors = [tensor for _, tensor in _tensors(self.arguments) if tensor.ndim]
        batched = {id(tensor) for tensor in tensors if len(tensor) == len(tensors[0])}

        def repeating_first(count: int) -> Any:
            return nests.map_leaves(
                lambda leaf: leaf[[0] * count] if id(leaf) in batched else leaf, self.arguments
            )

        # The exporter takes a size of 1 to be fixed, and any other to be above 1.
        pair = repeating_first(2)
        for (_, one), (_, two) in zip(self.run(repeating_first(1)), self.run(pair), strict=True):
            if one.shape != two.shape and not _close(torch.cat([one, one]), two):
                return None
            if one.shape == two.shape and not _close(one, two):
                return None
        shapes = torch.export.ShapesCollection()
        batch = torch.export.Dim("batch")
        for (_, given), (_, tensor) in zip(_tensors(self.arguments), _tensors(pair), strict=True):
            if id(given) in batched:
                shapes[tensor] = {0: batch}
        program = self.export(pair, shapes.dynamic_shapes(self.module, *pair))
        sizes = [value.shape[0] for value in program.model.graph.inputs if len(value.shape)]
        return None if isinstance(sizes[0], int) else program


def _close(expected: Any, found: Any) -> bool:
    """But for the rounding of kernels that are chosen by the batch's size."""
    if expected.shape != found.shape:
        return False
    expected, found = expected.double().nan_to_num(), found.double().nan_to_num()
    return bool((expected - found).norm() <= 1e-2 * expected.norm())


def load(module: Any, options: _core.LoadOptions, example_inputs: object) -> _core.Model:
    if example_inputs is None:
        raise InputError(
            "a torch.nn.Module does not know its inputs; use octavo.load(module, example_inputs=x)"
        )
    require("onnxscript", "loading a torch.nn.Module", "onnxscript")
    name = type(module).__name__
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        with _in_eval_mode(module), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with failing_as(f"cannot call {name} with example_inputs"):
                call = _Call(module, _bind(module, example_inputs))
            with failing_as(f"PyTorch cannot export {name}"):
                program = None
                # A failure here has a cause that is either the batch or raised again below.
                with contextlib.suppress(Exception), contextlib.redirect_stderr(io.StringIO()):
                    program = call.export_with_open_batch()
                program = program or call.export(call.arguments)
                program.save(path, external_data=True)  # A protobuf holds at most 2 GB.
        try:
            return _core.load(path, options)
        except Error as error:
            raise type(error)(str(error).replace(str(path), name)) from None
