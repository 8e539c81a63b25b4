"""The entropy method, against its definition."""

import numpy as np
import pytest

import octavo
from helpers import node, normal, save_model, value


def divergences(values):
    """KL(P, Q) for each cut, as TensorRT's method defines it, straight from the values."""
    magnitudes = np.abs(values.astype(np.float64))
    bins = np.histogram(magnitudes, 2048, (0, magnitudes.max()))[0].astype(np.float64)
    bins[0] = bins[1]
    found = np.full(2049, np.inf)
    for cut in range(128, 2049):
        kept = bins[:cut]
        p = kept.copy()
        p[-1] += bins[cut:].sum()
        group = np.arange(cut) * 128 // cut
        spread = np.bincount(group, kept) / np.maximum(np.bincount(group, kept > 0), 1)
        q = np.where(kept > 0, spread[group], 0)
        if np.all(q[p > 0] > 0):
            p, q = p[p > 0] / p.sum(), q[p > 0] / q.sum()
            found[cut] = np.sum(p * np.log(p / q))
    return found


DISTRIBUTIONS = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "laplace": lambda random, shape: random.laplace(size=shape),
    "heavy": lambda random, shape: random.standard_t(4, shape),
    "relu": lambda random, shape: np.maximum(random.laplace(size=shape), 0),
    "relu6": lambda random, shape: np.clip(random.normal(1, 3, shape), 0, 6),
    "pixels": lambda random, shape: np.round(random.beta(2, 2, shape) * 255) / 255,
}


def entropy_cut(tmp_path, values):
    """The number of bins that a cache's scale for the values keeps."""
    inputs, outputs = [value("x", ["batch", 4096])], [value("y", ["batch", 1])]
    weights = {"w": normal(4096, 1)}
    path = save_model(tmp_path / "m.onnx", [node("MatMul", "x w", "y")], inputs, outputs, weights)
    octavo.calibrate(path, values).save(tmp_path / "m.cache")
    amax = octavo.load_ranges(tmp_path / "m.cache").scales["x"] * 127
    cut = amax / np.abs(values).max() * 2048 - 0.5
    assert cut == pytest.approx(round(cut), abs=0.01)
    return round(cut)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_entropy_is_tensorrts_method(tmp_path, name):
    values = DISTRIBUTIONS[name](np.random.default_rng(1), (128, 4096)).astype(np.float32)
    found = divergences(values)
    # The 2,048 bins are made from finer ones, so a near tie may go the other way.
    cut = entropy_cut(tmp_path, values)
    assert found[cut - 1 : cut + 2].min() < found.min() * 1.03

    # Where their edges are those of the finer bins, nothing is approximate.
    values = values / np.abs(values).max()
    assert entropy_cut(tmp_path, values) == 2048 - np.argmin(divergences(values)[::-1])
