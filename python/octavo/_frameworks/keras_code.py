"""Finding what in a Keras file's config would make Keras run code of the file's choosing.

Keras' own safe mode differs by version, and Keras 2 has none for HDF5. So whatever a config names
must be the user's own, or among the parts that models are made of.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from octavo._errors import InputError

# They hold bytecode or a pickle, load another file, or call any method by name.
_CODE_CLASSES = """
    Lambda __lambda__ TFSMLayer ReloadedLayer TorchModuleWrapper JaxLayer FlaxLayer
    InstanceMethod InstanceProperty ClassMethod
""".split()  # noqa: SIM905

_MODEL_PARTS = re.compile(
    r"(tf_)?keras((\.src)?(\.legacy)?\.(activations|applications|constraints|dtype_policies|engine"
    r"|initializers|layers|losses|metrics|mixed_precision|models|ops|optimizers|quantizers"
    r"|regularizers)(\.[a-z]\w*)*)?"
)
_CLASS = re.compile(r"_?[A-Z]\w*")
_NOT_MODEL_FUNCTIONS = ("get", "serialize", "deserialize")

# What Keras 2 may call for an operation of TensorFlow's between layers, such as `x + y`.
_TF_FUNCTIONS = re.compile(
    r"(compat\.v[12]\.)?((__operators__|bitwise|dtypes|image|linalg|math|nn|quantization|signal)"
    r"\.[a-z]\w*|random\.(normal|uniform)|abs|add|argmax|argmin|argsort|batch_to_space(_nd)?"
    r"|boolean_mask|broadcast_to|cast|clip_by_(norm|value)|concat|convert_to_tensor|depth_to_space"
    r"|div|einsum|ensure_shape|expand_dims|eye|fill|floor_div|gather(_nd)?|identity|linspace"
    r"|meshgrid|norm|one_hot|ones(_like)?|pad|range|rank|realdiv|reduce_\w+|repeat|reshape|reverse"
    r"|roll|scatter_nd|sequence_mask|shape|size|slice|sort|space_to_(batch(_nd)?|depth)|split"
    r"|squeeze|stack|stop_gradient|strided_slice|tensor_scatter_nd_\w+|tensordot|tile|transpose"
    r"|unstack|where|zeros(_like)?)"
)


def _entries(config: object) -> Iterator[tuple[dict[str, Any], str]]:
    """Each dict at any depth, with the name of the nearest layer."""
    pending = [(config, "")]
    while pending:
        value, layer = pending.pop()
        if isinstance(value, dict):
            inner = value.get("config")
            if isinstance(inner, dict) and "name" in inner:
                layer = str(inner["name"])
            yield value, layer
            value = list(value.values())
        if isinstance(value, list):
            pending += [(child, layer) for child in reversed(value)]


def _embedded_code(entry: Mapping[str, Any]) -> str | None:
    for key in ("class_name", "registered_name"):
        if entry.get(key) in _CODE_CLASSES:
            return "a lambda" if entry[key] == "__lambda__" else f"a {entry[key]} layer"
    if any(key.endswith("_type") and value == "lambda" for key, value in entry.items()):
        return "a lambda"
    return None


def _tensorflow_call(entry: Mapping[str, Any]) -> str | None:
    """Keras 2 runs these while it loads, if their arguments are constants."""
    function = entry.get("function")
    if isinstance(function, str) and not _TF_FUNCTIONS.fullmatch(function):
        return f"a call of tf.{function}"
    if isinstance(node := entry.get("node_def"), dict):
        from tensorflow.python.framework import op_def_registry

        op = str(node.get("op"))
        definition = op_def_registry.get(op)
        if definition is None or definition.is_stateful or re.search("File|Func|Immutable", op):
            return f"the operation {op}"
    return None


def _is_model_function(name: str, keras: ModuleType) -> bool:
    holders = (getattr(keras, part, None) for part in ("activations", "losses", "metrics", "ops"))
    return (
        name not in _NOT_MODEL_FUNCTIONS
        and re.fullmatch(r"[a-z]\w*", name) is not None
        and any(callable(getattr(holder, name, None)) for holder in holders)
    )


def _foreign_name(
    entry: Mapping[str, Any], keras: ModuleType, custom_objects: dict[str, object]
) -> str | None:
    """The class or function that an entry refers to, unless it is the user's or a model's part."""
    if "class_name" not in entry:
        return None
    kind, module = str(entry["class_name"]), entry.get("module")
    registered = entry.get("registered_name", kind)
    name = str(entry.get("config")) if kind == "function" else kind
    if kind == "__typespec__":
        name = str(entry.get("spec_name"))
    # Keras takes an object that it is given or has registered before it looks at `module`.
    key = name if kind == "function" else registered
    if key is not None and keras.utils.get_registered_object(key, custom_objects) is not None:
        return None

    is_ours = not module or _MODEL_PARTS.fullmatch(str(module)) is not None
    if kind == "function":
        # Keras 2 looks for the registered name too, and writes "function" there.
        fits = (is_ours or module == "builtins") and _is_model_function(name, keras)
        fits = fits and registered in (None, name, "function")
    elif kind == "__typespec__":
        fits = module in sys.modules and name == "TensorSpec" and registered is None
    elif re.fullmatch(r"__\w+__", kind):  # Tuples, tensors and the like.
        fits = not module
    else:
        fits = is_ours and all(_CLASS.fullmatch(str(each)) for each in (name, registered or name))
    if fits:
        return None
    return f"{module}.{name}" if module and module != "builtins" else name


def refuse(config: Any, keras: ModuleType, custom_objects: dict[str, object], path: Path) -> None:
    """Raises InputError for the first such thing in a model's config."""
    opt_in = "if you trust the file, use --allow-code (in Python, allow_code=True)"
    # A model that is loaded without being compiled never looks at its losses and metrics.
    used = {key: value for key, value in config.items() if key != "compile_config"}
    for entry, layer in _entries(used):
        where = f" in '{layer}'" if layer else ""
        if code := _embedded_code(entry) or _tensorflow_call(entry):
            raise InputError(f"'{path}' has {code}{where}, which can run any code; {opt_in}")
        if name := _foreign_name(entry, keras, custom_objects):
            raise InputError(
                f"'{path}' refers to {name}{where}, which is not part of Keras and could be any "
                f"code; give it to octavo.load in custom_objects, or {opt_in}"
            )
