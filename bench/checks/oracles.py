"""What TensorFlow and Keras compute for their own files. They are imported only on a cache miss."""

import importlib.metadata
from pathlib import Path

import numpy as np

from caching import digest, written_whole
from report import Outputs
from samples import Feeds, Run

SIGNATURE = "serving_default"


def open_keras(path: Path) -> Run:
    import h5py

    legacy = False
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            legacy = np.asarray(file.attrs["keras_version"], str).item().startswith("2.")
    keras = importlib.import_module("tf_keras" if legacy else "keras")
    model = keras.models.load_model(path, compile=False)
    return lambda feeds: [np.asarray(model(*feeds.values()))]


def open_tensorflow(path: Path, outputs: list[str]) -> Run:
    """The v1 loader takes a SavedModel of either version."""
    import tensorflow as tf

    session = tf.compat.v1.Session(graph=tf.Graph())
    tensors: dict[str, str] = {}
    with session.graph.as_default():
        if path.is_dir():
            ports = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def
            for group in (ports[SIGNATURE].inputs, ports[SIGNATURE].outputs):
                tensors |= {key: port.name for key, port in group.items()}
        else:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")

    def tensor(name: str) -> str:
        return tensors.get(name, name if ":" in name else f"{name}:0")

    fetches = list(map(tensor, outputs))
    return lambda feeds: session.run(fetches, {tensor(name): x for name, x in feeds.items()})


def expected_outputs(path: Path, calls: list[Feeds], outputs: list[str], cache: Path) -> Outputs:
    """For a SavedModel, a frozen graph or a Keras file."""
    files = filter(Path.is_file, [path, *sorted(path.rglob("*"))])
    inputs = (part for feeds in calls for name, x in feeds.items() for part in (name, x.tobytes()))
    key = digest(importlib.metadata.version("tensorflow-cpu"), outputs, *files, *inputs)
    stored = cache / "expected" / f"{key}.npz"
    if not stored.exists():
        keras = path.suffix in (".h5", ".keras")
        run = open_keras(path) if keras else open_tensorflow(path, outputs)
        stored.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(stored) as partial:
            np.savez(partial, *map(np.stack, zip(*map(run, calls), strict=True)))
    return list(zip(*np.load(stored).values(), strict=True))
