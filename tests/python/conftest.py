import numpy as np
import pytest

pytest.register_assert_rewrite("helpers", "pipelines")

from helpers import normal, save_classifier  # noqa: E402


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    """The path of a small float CNN. Tests only read it."""
    return save_classifier(tmp_path_factory.mktemp("classifier") / "classifier.onnx")


@pytest.fixture(scope="session")
def classifier_samples(tmp_path_factory):
    """The path of a .npy file with 48 samples for `classifier`. Tests only read it."""
    path = tmp_path_factory.mktemp("samples") / "samples.npy"
    np.save(path, normal(48, 3, 16, 16, seed=10))
    return path
