"""Models with more weights than a protocol buffer or a FlatBuffer can hold."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import octavo
from helpers import node, normal, save_model, value

ROWS, WIDTH = 280_000, 1024  # 1.15 GB
PICKED = np.array([0, ROWS // 2, ROWS - 1], np.int32)


def add_table(model, folder, name, rows):
    """A constant that is zero but for the PICKED rows, in a file of holes that takes no space."""
    table = np.memmap(folder / name, np.float32, "w+", shape=(ROWS, WIDTH))
    table[PICKED] = rows
    table.flush()
    model.graph.initializer.add(
        name=name,
        dims=table.shape,
        data_type=onnx.TensorProto.FLOAT,
        data_location=onnx.TensorProto.EXTERNAL,
    ).external_data.add(key="location", value=name)


@pytest.fixture
def large_file(tmp_path):
    """pytest would keep it for several runs."""
    path = tmp_path / "large.tflite"
    yield path
    path.unlink(missing_ok=True)


def test_more_than_two_gigabytes_convert_to_tflite_and_run(tmp_path, large_file):
    nodes = [
        node("Gather", "first rows", "a"),
        node("Gather", "second rows", "b"),
        node("Sub", "a b", "y"),
    ]
    source = save_model(
        tmp_path / "large.onnx", nodes, [value("rows", [3], np.int32)], [value("y", [3, WIDTH])]
    )
    first, second = normal(2, 3, WIDTH)
    model = onnx.load(source)
    add_table(model, tmp_path, "first", first)
    add_table(model, tmp_path, "second", second)
    source.write_bytes(model.SerializeToString())

    octavo.load(source).save(large_file)

    assert large_file.stat().st_size > 2**31
    np.testing.assert_array_equal(octavo.Engine(large_file).run(PICKED)["y"], first - second)
    in_litert = Interpreter(str(large_file)).get_signature_runner()(rows=PICKED)
    np.testing.assert_array_equal(in_litert["y"], first - second)
