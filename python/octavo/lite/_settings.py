"""A converter's settings, and the recipe that they come to."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from octavo._errors import InputError, UnsupportedError


class Optimize(enum.Enum):
    DEFAULT = "DEFAULT"
    OPTIMIZE_FOR_SIZE = "OPTIMIZE_FOR_SIZE"
    OPTIMIZE_FOR_LATENCY = "OPTIMIZE_FOR_LATENCY"
    EXPERIMENTAL_SPARSITY = "EXPERIMENTAL_SPARSITY"


class OpsSet(enum.Enum):
    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    SELECT_TF_OPS = "SELECT_TF_OPS"
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = (
        "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"
    )
    EXPERIMENTAL_STABLEHLO_OPS = "EXPERIMENTAL_STABLEHLO_OPS"


class RepresentativeDataset:
    """Holds a function that returns the samples."""

    def __init__(self, input_gen: Any) -> None:
        self.input_gen = input_gen


class TargetSpec:
    """The operators and types that the device has."""

    def __init__(
        self,
        supported_ops: Iterable[Any] | None = None,
        supported_types: Iterable[Any] | None = None,
        experimental_select_user_tf_ops: Iterable[str] | None = None,
        experimental_supported_backends: Iterable[str] | None = None,
    ) -> None:
        self.supported_ops = {OpsSet.TFLITE_BUILTINS} if supported_ops is None else supported_ops
        self.supported_types = set() if supported_types is None else supported_types
        self.experimental_select_user_tf_ops = experimental_select_user_tf_ops or set()
        self.experimental_supported_backends = experimental_supported_backends


# TensorFlow's other settings, with their defaults.

# Any value of these is met. Each permits something that Octavo never needs, or asks to leave out
# something that it never writes.
MET_EITHER_WAY: dict[str, object] = {
    "allow_custom_ops": False,
    "exclude_conversion_metadata": False,
    "experimental_enable_resource_variables": True,
    "experimental_lower_to_saved_model": True,
    "_experimental_default_to_single_batch_in_tensor_list_ops": False,
    "_experimental_lower_tensor_list_ops": True,
}
ONLY_DEFAULT: dict[str, object] = {
    "canonicalizing_inf_as_min_max_float": True,
    "experimental_new_converter": True,
    "experimental_new_dynamic_range_quantizer": True,
    "experimental_new_quantizer": True,
    "experimental_stablehlo_quantizer_config": None,
    "experimental_use_stablehlo_quantizer": False,
    "legalize_custom_tensor_list_ops": False,
    "serialize_debug_metadata": False,
    "unfold_batchmatmul": False,
    "_experimental_calibrate_only": False,
    "_experimental_disable_per_channel": False,
    "_experimental_disable_per_channel_quantization_for_dense_layers": False,
    "_experimental_full_integer_quantization_bias_type": None,
    "_experimental_low_bit_qat": False,
    "_experimental_variable_quantization": False,
}
_TARGET_ONLY_DEFAULT: dict[str, object] = {
    "experimental_supported_backends": None,
    "_experimental_custom_op_registerers": [],
    "_experimental_supported_accumulation_type": None,
}
_TARGET_HONOURED = ("supported_ops", "supported_types", "experimental_select_user_tf_ops")


def refuse_unhonoured(
    holder: object, prefix: str, honoured: Iterable[str], defaults: Mapping[str, object]
) -> None:
    for name, value in vars(holder).items():
        if name in honoured or (name in defaults and value == defaults[name]):
            continue
        default = f"leave it at {defaults[name]!r}" if name in defaults else "remove it"
        raise UnsupportedError(f"Octavo does not honour {prefix}.{name} = {value!r}; {default}")


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return list(values) if isinstance(values, list | tuple | set | frozenset) else [values]


_Member = TypeVar("_Member", Optimize, OpsSet)


def _members(kind: type[_Member], values: object, setting: str) -> set[_Member]:
    """TensorFlow's members have the same values as ours."""
    try:
        members = {kind(getattr(value, "value", value)) for value in _listed(values)}
    except ValueError:
        raise InputError(
            f"expected {setting} as a list of lite.{kind.__name__}, found {values!r}"
        ) from None
    for member in members & {Optimize.EXPERIMENTAL_SPARSITY, OpsSet.EXPERIMENTAL_STABLEHLO_OPS}:
        raise UnsupportedError(f"Octavo does not honour {member} in {setting}; remove it")
    return members


def _type_name(dtype: Any, setting: str, choices: tuple[str, ...]) -> str:
    """Of TensorFlow's type, NumPy's or a name."""
    try:
        name: str = np.dtype(getattr(dtype, "as_numpy_dtype", dtype)).name
    except TypeError:
        name = repr(dtype)
    if name not in choices:
        raise InputError(f"expected {setting} to be one of {', '.join(choices)}; found {name}")
    return name


class Recipe(NamedTuple):
    optimize: bool
    weights: str | None
    """How to store float weights, if activations stay float."""
    activations: str
    integer_ops: bool
    integer_only: bool
    input_type: str
    output_type: str

    @property
    def has_integer_ports(self) -> bool:
        return (self.input_type, self.output_type) != ("float", "float")

    @property
    def needs_scales(self) -> bool:
        return self.integer_ops or self.integer_only or self.has_integer_ports


def recipe_of(converter: Any) -> Recipe:
    """Refuses settings that contradict each other, of which TensorFlow would drop one."""
    target = converter.target_spec
    refuse_unhonoured(target, "target_spec", _TARGET_HONOURED, _TARGET_ONLY_DEFAULT)
    optimize = bool(_members(Optimize, converter.optimizations, "optimizations"))
    ops = _members(OpsSet, target.supported_ops, "target_spec.supported_ops")
    wide = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 in ops
    integers = ("int8", "int16") if wide else ("int8",)
    types = {
        _type_name(dtype, "target_spec.supported_types", ("float32", "float16", *integers))
        for dtype in _listed(target.supported_types)
    }
    integer_ops = wide or OpsSet.TFLITE_BUILTINS_INT8 in ops
    float_ops = not integer_ops or bool(ops & {OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS})
    ports = ("float32", "int16") if wide else ("float32", "int8", "uint8")
    input_type, output_type = (
        _type_name(getattr(converter, setting), setting, ports).replace("float32", "float")
        for setting in ("inference_input_type", "inference_output_type")
    )

    weights: str | None = "int8"
    if types and types.isdisjoint(integers):
        weights = "fp16" if "float16" in types else None
    recipe = Recipe(
        optimize,
        weights if optimize else None,
        "int16" if wide else "int8",
        integer_ops,
        not float_ops or types == {"int8"},
        input_type,
        output_type,
    )

    for_integers = {
        "representative_dataset": converter.representative_dataset is not None,
        "integer operators in target_spec.supported_ops": integer_ops,
        "an integer inference_input_type or inference_output_type": recipe.has_integer_ports,
    }
    asked = [setting for setting, is_set in for_integers.items() if is_set]
    if asked and weights != "int8":
        raise InputError(f"target_spec.supported_types has only float types, against {asked[0]}")
    if types - {"float32"}:
        asked.append("target_spec.supported_types")
    if asked and not optimize:
        raise InputError(
            f"{asked[0]} would have no effect without optimizations = [lite.Optimize.DEFAULT]"
        )
    return recipe
