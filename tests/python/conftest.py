import numpy as np
import pytest

pytest.register_assert_rewrite("helpers", "pipelines", "written")

import runtimes  # noqa: E402, F401  (It switches off usage reports.)
from devices import why_no_cuda  # noqa: E402
from helpers import node, normal, run_command, save_classifier, save_model, value  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--require-cuda", action="store_true", help="fail, not skip, without a device")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU, or the emulator in LD_LIBRARY_PATH")


@pytest.fixture(autouse=True)
def skip_without_cuda(request, tmp_path_factory):
    marked = request.node.get_closest_marker("cuda")
    if marked and (reason := why_no_cuda(tmp_path_factory.getbasetemp())):
        (pytest.fail if request.config.getoption("--require-cuda") else pytest.skip)(reason)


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


@pytest.fixture(scope="session")
def quantized(classifier, classifier_samples, tmp_path_factory):
    """The path of `classifier` in INT8. Tests only read it."""
    path = tmp_path_factory.mktemp("quantized") / "int8.onnx"
    run_command("quantize", classifier, "--data", classifier_samples, "-o", path)
    return path


@pytest.fixture
def switches():
    """TF1's own control flow, of Switch and Merge."""
    from per_class_nms import control_flow

    with control_flow(1):
        yield


@pytest.fixture(scope="session")
def with_cpu_op(tmp_path_factory):
    """The path of a model of 'x' [4,6] whose layer 'middle' has no form on the GPU."""
    nodes = [
        node("Tanh", "x", "before"),
        node("ScatterElements", "before places before", "middle", axis=1, reduction="mul"),
        node("Exp", "middle", "y"),
    ]
    places = {"places": np.arange(24).reshape(4, 6) % 5}
    path = tmp_path_factory.mktemp("with_cpu_op") / "model.onnx"
    return save_model(path, nodes, [value("x", [4, 6])], [value("y", [4, 6])], places)
