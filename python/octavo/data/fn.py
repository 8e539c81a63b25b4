"""The ops of a pipeline. docs/pipeline.md lists their arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from octavo._errors import InputError, UnsupportedError
from octavo.data._feed import Source
from octavo.data._graph import DataNode, call
from octavo.data.tfrecord import FixedLenFeature, VarLenFeature


def _op(name: str, summary: str) -> Callable[..., DataNode]:
    def op(*inputs: DataNode, **arguments: Any) -> DataNode:
        return call(name, inputs, arguments)

    op.__name__, op.__qualname__, op.__doc__ = name.rpartition(".")[2], name, summary
    return op


def _outputs(first: DataNode, count: int) -> list[DataNode]:
    return [DataNode(first.node, output) for output in range(count)]


def _feature(records: DataNode, key: str, feature: object) -> DataNode:
    arguments: dict[str, Any]
    if isinstance(feature, FixedLenFeature):
        arguments = {"shape": feature.shape, "default": feature.default_value}
    elif isinstance(feature, VarLenFeature):
        arguments = {"fixed": False}
    else:
        raise InputError(
            f"readers.tfrecord: expected a FixedLenFeature or VarLenFeature from "
            f"octavo.data.tfrecord for '{key}', found {type(feature).__name__}"
        )
    return call("tfrecord.feature", [records], {"key": key, "dtype": feature.dtype, **arguments})


class readers:
    """Ops that read samples from files, in shards and shuffled if asked."""

    @staticmethod
    def file(**arguments: Any) -> list[DataNode]:
        """Each file's bytes and its label, from class folders, a list file or `files`."""
        return _outputs(call("readers.file", [], arguments), 2)

    @staticmethod
    def tfrecord(*, features: Mapping[str, object], **arguments: Any) -> dict[str, DataNode]:
        """The named features of each tf.train.Example in the files at `path`."""
        records = call("readers.tfrecord", [], arguments)
        return {key: _feature(records, key, feature) for key, feature in features.items()}

    @staticmethod
    def webdataset(**arguments: Any) -> Any:
        """For each of `ext`, the bytes of a sample's file in the tars at `paths`."""
        first = call("readers.webdataset", [], arguments)
        suffixes = first.node.arguments.get("ext")
        count = len(suffixes) if isinstance(suffixes, list) else 1
        return _outputs(first, count) if count > 1 else first

    numpy = staticmethod(_op("readers.numpy", "The array in each .npy file."))


class decoders:
    """Ops that turn a file's bytes into an upright HWC image."""

    image = staticmethod(_op("decoders.image", "Decodes JPEG, PNG, WebP, BMP or TIFF."))
    image_random_crop = staticmethod(
        _op("decoders.image_random_crop", "Decodes a window of random area and proportions.")
    )


class random:
    """Ops whose numbers depend on the seed, the epoch and the sample alone."""

    coin_flip = staticmethod(_op("random.coin_flip", "1 with the given probability, else 0."))
    uniform = staticmethod(_op("random.uniform", "A number in `range`, or one of `values`."))


cast = _op("cast", "Converts to `dtype`, rounding and saturating.")
color_twist = _op("color_twist", "Changes hue, saturation, contrast and brightness.")
copy = _op("copy", "The same value, on `device`.")
crop = _op("crop", "Takes a window of an image.")
crop_mirror_normalize = _op(
    "crop_mirror_normalize", "Crops, mirrors, and gives scale * (x - mean) / std + shift."
)
flip = _op("flip", "Mirrors an image horizontally, vertically or both.")
pad = _op("pad", "Pads the ends of axes, by default to the largest sample of the batch.")
random_resized_crop = _op("random_resized_crop", "Resizes a random window to `size`.")
resize = _op("resize", "Resizes an image, with antialiasing.")
rotate = _op("rotate", "Turns an image counter-clockwise by `angle` degrees.")


def external_source(
    source: Any = None,
    num_outputs: int | None = None,
    *,
    cycle: bool | str | None = None,
    batch: bool = True,
    batch_info: bool = False,
    dtype: Any = None,
    ndim: Any = None,
    parallel: bool = False,
    **arguments: Any,
) -> Any:
    """Takes batches, or samples, from a function, an iterable or `Pipeline.feed_input`."""
    if cycle not in (None, False, True, "no", "quiet", "raise"):
        raise InputError(
            f"external_source: cycle must be 'no', 'quiet' or 'raise', found {cycle!r}"
        )
    if parallel:
        raise UnsupportedError("external_source: parallel=True is not supported")
    origin = Source(source, num_outputs, batch, batch_info, cycle in (True, "quiet"), dtype, ndim)
    first = call("external_source", [], {"num_outputs": num_outputs, **arguments}, origin)
    return first if num_outputs is None else _outputs(first, num_outputs)
