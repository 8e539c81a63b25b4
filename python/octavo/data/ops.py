"""The ops of `fn` as classes, for pipelines that have a `define_graph` method.

Fixed arguments go to the constructor, and inputs and other ops' results to the call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from octavo.data import fn, types


class _Op:
    function: ClassVar[Callable[..., Any]]

    def __init__(self, *positional: Any, **arguments: Any) -> None:
        # Earlier names. An image type never made a difference to the ops that took one.
        if "output_dtype" in arguments:
            arguments["dtype"] = arguments.pop("output_dtype")
        if arguments.get("image_type") is types.RGB:
            del arguments["image_type"]
        self._positional = positional
        self._arguments = arguments

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        return type(self).function(*self._positional, *inputs, **self._arguments, **arguments)


def _class(name: str, function: Callable[..., Any]) -> type[_Op]:
    members = {"function": function, "__doc__": function.__doc__, "__module__": __name__}
    return type(name, (_Op,), members)


Cast = _class("Cast", fn.cast)
CoinFlip = _class("CoinFlip", fn.random.coin_flip)
ColorTwist = _class("ColorTwist", fn.color_twist)
Crop = _class("Crop", fn.crop)
CropMirrorNormalize = _class("CropMirrorNormalize", fn.crop_mirror_normalize)
ExternalSource = _class("ExternalSource", fn.external_source)
FileReader = _class("FileReader", fn.readers.file)
Flip = _class("Flip", fn.flip)
ImageDecoder = _class("ImageDecoder", fn.decoders.image)
ImageDecoderRandomCrop = _class("ImageDecoderRandomCrop", fn.decoders.image_random_crop)
NumpyReader = _class("NumpyReader", fn.readers.numpy)
Pad = _class("Pad", fn.pad)
RandomResizedCrop = _class("RandomResizedCrop", fn.random_resized_crop)
Resize = _class("Resize", fn.resize)
Rotate = _class("Rotate", fn.rotate)
TFRecordReader = _class("TFRecordReader", fn.readers.tfrecord)
Uniform = _class("Uniform", fn.random.uniform)
WebdatasetReader = _class("WebdatasetReader", fn.readers.webdataset)
HostDecoder = nvJPEGDecoder = ImageDecoder


class readers:
    File, Numpy, TFRecord, Webdataset = FileReader, NumpyReader, TFRecordReader, WebdatasetReader


class decoders:
    Image, ImageRandomCrop = ImageDecoder, ImageDecoderRandomCrop


class random:
    CoinFlip, Uniform = CoinFlip, Uniform
