"""A .keras or .h5 file, through the version of Keras that wrote it."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from octavo import _core
from octavo._errors import InputError
from octavo._frameworks import keras_code, keras_model
from octavo._frameworks.calls import failing_as, require

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_MOST_CONFIG_BYTES = 1 << 28


class _Header(NamedTuple):
    suffix: str
    """The one under which Keras reads this format. Before 2.13, ".keras" was HDF5 too."""
    version: str
    config: Any


def _archive_header(path: Path) -> _Header:
    with zipfile.ZipFile(path) as archive:

        def read(name: str) -> Any:
            with archive.open(name) as member:
                return json.loads(member.read(_MOST_CONFIG_BYTES))

        if "model.weights.npz" in archive.namelist():  # Which some versions would unpickle.
            raise InputError(f"'{path}' has its weights in a .npz; save it again with model.save")
        return _Header(".keras", str(read("metadata.json")["keras_version"]), read("config.json"))


def _hdf5_header(path: Path) -> _Header:
    h5py = require("h5py", f"loading '{path}'", "tensorflow keras tf_keras h5py")
    with h5py.File(path, "r") as file:
        config, version = (file.attrs.get(key) for key in ("model_config", "keras_version"))
    if config is None:
        raise InputError(
            f"'{path}' holds no model, at most its weights; build the model, call its "
            "load_weights, and then give it to octavo.load or save it whole with model.save"
        )
    text = version.decode() if isinstance(version, bytes) else str(version)
    return _Header(".h5", text, json.loads(config))


def _header(path: Path) -> _Header:
    with failing_as(f"cannot read '{path}' as a Keras model"):
        with path.open("rb") as file:
            start = file.read(len(_HDF5_MAGIC))
        if start == _HDF5_MAGIC:
            return _hdf5_header(path)
        if start.startswith(b"PK"):
            return _archive_header(path)
    hint = "; it is a Git LFS pointer: run 'git lfs pull'" if start == b"version " else ""
    raise InputError(f"'{path}' is not a Keras model: expected a zip archive or HDF5{hint}")


def _keras_for(version: str, path: Path) -> ModuleType:
    """Neither version reads all of the other's files, so there is no trying one and then both."""
    purpose = f"loading '{path}', which Keras {version} wrote,"
    if version.startswith("3."):
        require("tensorflow", purpose, "tensorflow keras")
        keras = require("keras", purpose, "tensorflow keras")
        if keras_model.is_keras_2(keras):
            raise InputError(f"{purpose} needs Keras 3; run: pip install -U tensorflow keras")
        return keras
    require("tensorflow", purpose, "tensorflow tf_keras")
    bundled = sys.modules.get("keras")
    if bundled is not None and keras_model.is_keras_2(bundled):  # Up to TensorFlow 2.15.
        return bundled
    return require("tf_keras", purpose, "tf_keras")


def load(
    path: str | bytes | os.PathLike[str],
    options: _core.LoadOptions,
    example_inputs: object,
    custom_objects: Mapping[str, object] | None,
    allow_code: bool,
) -> _core.Model:
    file = Path(os.fsdecode(path))
    header = _header(file)
    keras = _keras_for(header.version, file)
    keras_model.require_tensorflow_backend(keras)
    customs = dict(custom_objects or {})
    with failing_as(f"Keras {keras.__version__} cannot load '{file}'"):
        if not allow_code:
            keras_code.refuse(header.config, keras, customs, file)
        # Keras picks its reader by the name, and must pick the one for what was examined.
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, "model" + header.suffix)
            link.symlink_to(file.absolute())
            model = keras.models.load_model(
                str(link), custom_objects=customs, compile=False, safe_mode=not allow_code
            )
    return keras_model.load(model, options, example_inputs)
