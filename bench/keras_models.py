"""Builds a model of each family in keras.applications, with seeded random weights.

Keras's initial weights give nearly the same output for any input, so a broken layer could go
unseen. These keep every layer's activations alive. They support no claim about accuracy.
"""

import argparse
import inspect
import math
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import keras
import numpy as np
from keras import layers

from caching import written_whole
from catalog import CALIBRATION_SAMPLES, KERAS_MODELS, TIMED_KERAS_MODELS, KerasFiles, keras_files
from options import add_folder_options
from samples import Array, Recipe, channels_last, imagenet_photos, spread

ESTIMATION_SAMPLES = 16
EXPECTED_SAMPLES = 4
LOGIT_DEVIATION = 2.0


def check_families() -> None:
    """Stops if the installed Keras has a family, which is a module, with no model here."""
    builders = dict(inspect.getmembers(keras.applications, inspect.isfunction))
    families = {builder.__module__ for builder in builders.values()}
    if missing := families - {builders[name].__module__ for name in KERAS_MODELS}:
        raise SystemExit(f"KERAS_MODELS has no model from {', '.join(sorted(missing))}")


def photos(name: str, data: Path, split: str, count: int) -> Array:
    """A batch, through the family's own preprocessing."""
    recipe = Recipe(KERAS_MODELS[name], KERAS_MODELS[name], crop=True)
    pixels = np.concatenate([recipe(photo) for photo in imagenet_photos(data, split, count)])
    preprocess = getattr(keras.applications, name).__globals__["preprocess_input"]
    return np.ascontiguousarray(preprocess(channels_last(pixels)))


def random_kernel(shape: tuple[int, ...], depthwise: bool, rng: np.random.Generator) -> Array:
    """Part blur and part noise: noise alone would amplify rounding errors above the image."""
    taps = math.prod(shape[:-2])
    noise = rng.standard_normal(shape, np.float32) / (2 * math.sqrt(taps))
    if depthwise:
        return noise + 1 / taps
    blur = rng.standard_normal(shape[-2:], np.float32) / taps
    return (noise + blur) * math.sqrt(1.6 / shape[-2])


def randomize(model: keras.Model, rng: np.random.Generator) -> None:
    """As in a trained network, most units are on and residual branches are small."""
    sums = [layer for layer in model.layers if isinstance(layer, layers.Add)]
    added = {id(term) for layer in sums for term in layer.input}
    for layer in model.layers:
        size = 0.4 if id(layer.output) in added else 1.0
        for variable in layer.weights:
            shape = tuple(variable.shape)
            match variable.name:
                case "kernel" | "pointwise_kernel" | "depthwise_kernel":
                    depthwise = "depthwise" in (type(layer).__name__ + variable.name).lower()
                    # Sharp squeeze-and-excite gates would blow up an unusual image.
                    gain = 0.2 if layer.input.shape[1:3] == (1, 1) else 1.0
                    variable.assign(gain * random_kernel(shape, depthwise, rng))
                case "bias":
                    variable.assign(rng.normal(0, 0.1, shape))
                case "beta":
                    variable.assign(size * rng.normal(0.8, 0.3, shape))
                case name if name.endswith("gamma"):  # ConvNeXt's layer scale too
                    variable.assign(size * rng.uniform(0.6, 1.2, shape))
                case "mean" | "variance":  # of the input, in EfficientNet
                    variable.assign(rng.uniform(0.2, 0.5, shape))
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()


def estimate(model: keras.Model, images: Array) -> None:
    """Gives batch norms the images' statistics, and leaves in the logits only what varies."""
    head = [layer for layer in model.layers if layer.weights][-1]
    with ExitStack() as stack:
        stack.enter_context(patch.object(head, "activation", keras.activations.linear))
        for layer in model.layers:
            if isinstance(layer, layers.BatchNormalization):
                stack.enter_context(patch.object(layer, "momentum", 0.0))
            elif isinstance(layer, layers.Dropout):
                stack.enter_context(patch.object(layer, "rate", 0.0))
        logits = np.asarray(model(images, training=True))
    mean = logits.mean(axis=0)
    gain = LOGIT_DEVIATION / (logits - mean).std()
    kernel, bias = head.get_weights()
    head.set_weights([kernel * gain, (bias - mean) * gain])


def build(name: str, data: Path, files: KerasFiles) -> None:
    keras.backend.clear_session()  # Layers' names count the layers made so far.
    model = getattr(keras.applications, name)(
        weights=None,
        input_shape=(KERAS_MODELS[name], KERAS_MODELS[name], 3),
        classifier_activation="softmax" if name in TIMED_KERAS_MODELS else None,
    )
    calibration = photos(name, data, "calibration", CALIBRATION_SAMPLES)
    randomize(model, np.random.default_rng(0))
    estimate(model, np.stack(spread(list(calibration), ESTIMATION_SAMPLES)))
    images = photos(name, data, "evaluation", EXPECTED_SAMPLES)
    files.folder.mkdir(parents=True, exist_ok=True)
    np.save(files.calibration, calibration)
    np.save(files.input, images)
    np.save(files.expected, np.asarray(model(images)))
    model.save(files.archive)
    model.export(str(files.saved_model), verbose=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_options(parser)
    parser.add_argument("--models", nargs="+", choices=KERAS_MODELS, default=list(KERAS_MODELS))
    args = parser.parse_args()
    check_families()
    for name in args.models:
        folder = keras_files(args.cache, name).folder
        if not folder.exists():
            with written_whole(folder) as partial:
                build(name, args.data, KerasFiles(partial))


if __name__ == "__main__":
    main()
