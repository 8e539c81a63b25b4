"""ONNX's own node tests: each case is answered rightly or refused as unsupported."""

import contextlib
import pickle
import re
from pathlib import Path

import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import octavo
from helpers import run_onnxruntime
from onnx_node_cases import DISPUTED, all_cases, as_array, assert_right, with_constant_operands

DOCS = Path(__file__).parents[2] / "docs" / "onnx.md"

# ONNX Runtime's approximations, of tanh for one, are further off than some cases allow.
ONNXRUNTIME_ERROR = 1e-6


def check_saved(model, feeds, expected, case, path):
    for opset in (onnx.defs.onnx_opset_version(), None):
        model.save(path, opset=opset)
        onnx.checker.check_model(path, full_check=True)
    outputs = None
    if all(port.dtype != "bfloat16" for port in model.inputs + model.outputs):
        with contextlib.suppress(NoKernel):
            outputs = run_onnxruntime(path, feeds)
    outputs = outputs or octavo.Engine(path, threads=1).run(feeds)
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        assert_right(actual, wanted, case, ONNXRUNTIME_ERROR)


def passes(case, source, folder):
    """False if the case is refused. A wrong answer or any other error is raised."""
    path = folder / "source.onnx"
    onnx.save(source, path)
    inputs, outputs = case.data_sets[0]
    values = {port.name: value for port, value in zip(source.graph.input, inputs, strict=True)}
    try:
        model = octavo.load(path)
        feeds = {port.name: as_array(values[port.name]) for port in model.inputs}
        # Every op and attribute thus goes through a pickle.
        copy = pickle.loads(pickle.dumps(model))
        assert copy.text() == model.text()
        results = octavo.Engine(copy, threads=1).run(feeds)
    except octavo.UnsupportedError:
        return False
    expected = [as_array(output) for output in outputs]
    if DISPUTED.search(case.name):
        expected = list(run_onnxruntime(path, feeds).values())
    for actual, wanted in zip(results.values(), expected, strict=True):
        assert_right(actual, wanted, case)
    check_saved(model, feeds, expected, case, folder / "saved.onnx")
    return True


@pytest.mark.parametrize(
    ("row", "prepare"),
    [("As given", lambda case: case.model), ("With constant operands", with_constant_operands)],
)
def test_every_case_is_right_or_refused(row, prepare, tmp_path):
    passed, faults = 0, []
    for case in all_cases():
        try:
            passed += passes(case, prepare(case), tmp_path)
        except Exception as error:
            faults.append(f"{case.name}: {type(error).__name__}: {error}")
    assert not faults, "\n".join(faults)
    assert passed >= 700

    docs = DOCS.read_text()
    if f"onnx {onnx.__version__}" not in docs:
        pytest.skip("no case was wrong, but the documented counts are for another version of onnx")
    counts = re.search(rf"\| {row} \| (\d+) \| (\d+) \|", docs).groups()
    assert (passed, len(all_cases()) - passed) == tuple(map(int, counts))
