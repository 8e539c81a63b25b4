"""Trains a small classifier in Keras from a folder of images, and evaluates it."""

from pathlib import Path

import keras

from octavo.data import DataNode, fn, pipeline_def, to_tf, types

FASHION = Path(__file__).parents[1] / "fashion"


@pipeline_def(batch_size=20, seed=1)
def clothes(folder: Path, degrees: float) -> tuple[DataNode, DataNode]:
    files, labels = fn.readers.file(file_root=folder, random_shuffle=True)
    images = fn.decoders.image(files, output_type=types.GRAY)
    angle = fn.random.uniform(range=(-degrees, degrees))
    images = fn.rotate(images, angle=angle, keep_size=True, fill_value=0)
    return fn.crop_mirror_normalize(images, std=255, output_layout="HWC"), labels


def main() -> float:
    keras.utils.set_random_seed(1)
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            keras.layers.Conv2D(16, 5, strides=2, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(
        to_tf(clothes(FASHION / "calibration", degrees=5)), epochs=10, shuffle=False, verbose=0
    )
    _, accuracy = model.evaluate(to_tf(clothes(FASHION / "evaluation", degrees=0)), verbose=0)
    return float(accuracy)


if __name__ == "__main__":
    print(f"accuracy: {main():.0%}")
