"""LSTM and GRU as Keras, tf.nn.dynamic_rnn and TensorFlow's fused kernels have them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells as cells
from tf_keras.src.layers.rnn.legacy_cell_wrappers import DropoutWrapper

import octavo
from helpers import normal
from per_class_nms import control_flow
from tensorflow_files import assert_gives, run_graph, run_saved_model, save_graph, v1

SEQUENCES = [normal(2, 5, 3), normal(3, 1, 3, seed=1)]
SEQUENCES[0][0, 3:] = SEQUENCES[0][1, 1] = 0


def network(package):
    """Every kind of layer and option, on an open batch and length."""
    layers = package.layers
    x = package.Input((None, 3), name="x")
    masked = layers.Masking()(x)
    sequence, *state = layers.LSTM(4, return_sequences=True, return_state=True, dropout=0.5)(x)
    outputs = [
        layers.Dense(2)(sequence),
        layers.LSTM(4, go_backwards=True)(masked, initial_state=state),
        layers.Bidirectional(layers.GRU(2, return_sequences=True))(masked),
        layers.GRU(3, reset_after=False)(x),
        layers.SimpleRNN(2, return_sequences=True)(masked),
    ]
    return package.Model(x, outputs)


@pytest.mark.parametrize(
    ("package", "form"),
    [(keras, "model.keras"), (keras, "folder"), (tf_keras, "model.h5"), (tf_keras, "folder")],
)
def test_keras_layers(tmp_path, package, form):
    package.utils.set_random_seed(0)
    model, path = network(package), tmp_path / form
    if form == "folder":
        model.export(path)
        expected = [run_saved_model(path, {"x": x}) for x in SEQUENCES]
    else:
        model.save(path)
        expected = [
            dict(zip(model.output_names, map(np.asarray, model(x)), strict=True)) for x in SEQUENCES
        ]
    loaded = octavo.load(path)
    for x, outputs in zip(SEQUENCES, expected, strict=True):
        assert_gives(loaded, {"x": x}, outputs)


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_a_layer_in_memory_carries_only_its_state(package):
    package.utils.set_random_seed(0)
    x = package.Input((None, 3), name="x")
    model = package.Model(x, package.layers.LSTM(4, return_sequences=True, name="y")(x))
    loaded = octavo.load(model)
    assert_gives(loaded, {"x": SEQUENCES[0]}, {"y": np.asarray(model(SEQUENCES[0]))})
    text = loaded.text()
    assert "carried=2" in text
    assert not any(word in text for word in ("Pad", "Scatter")), text


@pytest.mark.parametrize("version", [1, 2])
def test_dynamic_rnn(tmp_path, version):
    with control_flow(version), tf.Graph().as_default() as graph, v1.Session() as session:
        tf_keras.utils.set_random_seed(0)
        x = v1.placeholder(tf.float32, [None, None, 3], "x")
        lengths = v1.placeholder(tf.int32, [None], "lengths")
        keep = v1.placeholder(tf.float32, [], "keep_prob")
        stack = cells.MultiRNNCell([DropoutWrapper(cells.LSTMCell(4), keep), cells.GRUCell(2)])
        y, state = v1.nn.dynamic_rnn(stack, x, lengths, dtype=tf.float32)
        outputs = [tf.identity(y, "y").op.name, tf.identity(state[0].c, "c").op.name]
        session.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(
            session, graph.as_graph_def(), outputs
        )
    path = tmp_path / "model.pb"
    path.write_bytes(frozen.SerializeToString())
    model = octavo.load(path, set={"keep_prob": 1})
    for counts in ([5, 2], [0, 3]):
        feeds = {"x": SEQUENCES[0], "lengths": np.int32(counts)}
        assert_gives(model, feeds, run_graph(path, feeds | {"keep_prob": 1}, outputs))


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("LSTMBlockCell", {}),
        ("LSTMBlockCell", {"use_peephole": True, "cell_clip": 0.4, "forget_bias": 0.5}),
        ("BlockLSTM", {"use_peephole": True}),
        ("BlockLSTMV2", {"cell_clip": 0.5}),
        ("GRUBlockCell", {}),
    ],
)
def test_fused_kernels(tmp_path, op, options):
    outputs = []

    def build():
        x = v1.placeholder(tf.float32, [None, None, 3], "x")
        h, cs = (x[0] @ normal(3, 4, seed=seed) for seed in (1, 2))
        lstm = {name: normal(4, seed=i) for i, name in enumerate(["wci", "wcf", "wco"])}
        lstm |= {"cs_prev": cs, "w": normal(7, 16), "b": normal(16)}
        gru = {"w_ru": normal(7, 8), "w_c": normal(7, 4), "b_ru": normal(8), "b_c": normal(4)}
        inputs = gru if op == "GRUBlockCell" else lstm
        if op.endswith("Cell"):
            results = getattr(tf.raw_ops, op)(x=x[1], h_prev=h, **inputs, **options)
        else:
            steps = tf.constant(4, tf.int64)
            results = getattr(tf.raw_ops, op)(seq_len_max=steps, x=x, h_prev=h, **inputs, **options)
            # Past that number, TensorFlow sets only cs and h.
            results = [y if i in (1, 6) else y[:4] for i, y in enumerate(results)]
        outputs.extend(tf.identity(y, f"y{i}").op.name for i, y in enumerate(results))

    path = save_graph(tmp_path / "model.pb", build)
    feeds = {"x": normal(6, 2, 3)}
    assert_gives(octavo.load(path, outputs=outputs), feeds, run_graph(path, feeds, outputs))
