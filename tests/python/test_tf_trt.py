"""octavo.tensorflow, driven as scripts drive TF-TRT."""

import inspect

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.compiler.tensorrt import trt_convert as original
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.saved_model.loader_impl import parse_saved_model

import octavo
import octavo.tensorflow as trt
from devices import why_no_cuda
from helpers import normal, sqnr
from tensorflow_files import save_function, save_session, v1


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """Two segments, around an op that only TensorFlow has."""
    kernels = [tf.Variable(normal(3, 3, size, 8, scale=0.2, seed=size)) for size in (3, 8)]

    def layer(x, kernel):
        return tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME") + 0.1)

    def forward(image):
        middle = tf.math.lgamma(layer(image, kernels[0]) + 3)
        return {"features": layer(middle, kernels[1])}

    folder = tmp_path_factory.mktemp("network")
    return save_function(folder, forward, {"image": [None, None, None, 3]}, *kernels)


def signature_of(folder, key="serving_default", tags=None):
    model = tf.saved_model.load(str(folder), tags)
    signature = model.signatures[key]
    signature.owner = model
    return signature


def engines_in(folder):
    (meta,) = parse_saved_model(str(folder)).meta_graphs
    return [node for node in meta.graph_def.node if node.op == "OctavoEngine"]


def images():
    for seed in range(6):
        yield (normal(2, 6, 6, 3, seed=seed),)


def sqnr_against(network, function):
    x = tf.constant(normal(3, 5, 7, 3, seed=99))
    return sqnr(function(x)["features"], signature_of(network)(x)["features"])


def test_has_tf_trts_parameters_and_defaults():
    def parameters(function):
        every = inspect.signature(function).parameters.values()
        return [(each.name, each.default) for each in every if each.kind != each.KEYWORD_ONLY]

    for method in ("__init__", "convert", "build", "save", "summary"):
        ours, theirs = (getattr(each.TrtGraphConverterV2, method) for each in (trt, original))
        assert parameters(ours) == parameters(theirs)
    assert parameters(trt.TrtConversionParams) == parameters(original.TrtConversionParams)
    for name in filter(str.isupper, trt.__all__):
        assert getattr(trt, name) == getattr(original, name)
    modes = (each.TrtPrecisionMode.supported_precision_modes() for each in (trt, original))
    assert next(modes) == next(modes)
    assert trt.supported_profile_strategies() == original.supported_profile_strategies()


@pytest.mark.parametrize(
    ("mode", "least", "most", "remark"),
    [
        ("FP32", 100, np.inf, "sees no GPU\n"),
        ("fp16", 100, np.inf, "FP16 is computed in FP32"),
        ("INT8", 25, 60, "sees no GPU\n"),
    ],
)
def test_an_old_script_runs(network, tmp_path, capsys, monkeypatch, mode, least, most, remark):
    show_gpus(monkeypatch, 0)
    parameters = trt.DEFAULT_TRT_CONVERSION_PARAMS._replace(
        precision_mode=mode, max_workspace_size_bytes=1 << 20, allow_build_at_runtime=False
    )
    converter = trt.TrtGraphConverterV2(
        input_saved_model_dir=str(network), conversion_params=parameters
    )
    function = converter.convert(calibration_input_fn=images if mode == "INT8" else None)
    notice = capsys.readouterr().err
    assert "will run on the CPU" in notice
    assert remark in notice
    converter.build(input_fn=images)
    converter.save(str(tmp_path), False, tf.saved_model.SaveOptions())
    assert len(engines_in(tmp_path)) == 2
    assert least < sqnr_against(network, function) <= most
    assert sqnr_against(network, signature_of(tmp_path)) == sqnr_against(network, function)


def test_summary_says_what_runs_where(network, capsys):
    converter = trt.Converter(network, device="cpu")
    converter.convert()
    brief = []
    converter.summary(detailed=False, print_fn=brief.append)
    assert "2 segments" in brief[0]
    assert "cpu" in brief[0]
    assert any("Lgamma" in line for line in brief)
    converter.summary()
    lines = capsys.readouterr().out.splitlines()
    assert lines[: len(brief)] == brief
    assert lines.count("  - Conv2D: 1x") == 2
    assert any(line.endswith("float32 [-1, -1, -1, 3]") for line in lines)
    with pytest.raises(ValueError, match="at least 160"):
        converter.summary(line_length=80)


@pytest.mark.parametrize(
    ("options", "segments"),
    [
        ({"minimum_segment_size": 4}, 1),
        ({"minimum_segment_size": -1}, 0),
        ({"keep_in_tf": "Conv2D"}, 1),
    ],
)
def test_segments_follow_the_options(network, tmp_path, options, segments):
    converter = trt.TrtGraphConverterV2(network, device="cpu", **options)
    assert sqnr_against(network, converter.convert()) > 100
    converter.save(tmp_path)
    assert len(engines_in(tmp_path)) == segments


def test_takes_every_form_of_input_in_tf_trts_order(tmp_path):
    weights = normal(4, 4)

    def forward(x_2, x_10):
        return {"y": tf.matmul(x_2 * 100 + x_10, weights) + 1}

    source = save_function(tmp_path, forward, {"x_2": [None, 4], "x_10": [None, 4]})
    small, large = normal(8, 4, seed=1), normal(8, 4, scale=100, seed=2)

    def forms():
        yield large, small
        yield [tf.constant(large), small.tolist()]
        yield {"x_2": small, "x_10": large}
        yield from tf.data.Dataset.from_tensors((large[:3], small[:3]))

    converter = trt.TrtGraphConverterV2(
        source, None, None, True, "optimal", precision_mode="INT8", device="cpu"
    )
    function = converter.convert(forms)
    arguments = tf.constant(large), tf.constant(small)
    (expected,) = convert_variables_to_constants_v2(signature_of(source))(*arguments)
    assert 30 < sqnr(function(*arguments)["y"], expected) < 60
    assert 30 < sqnr(function(x_2=small, x_10=large)["y"], expected) < 60
    for item, message in [
        (small, r"sample 0: expected one array for each of the inputs \['x_10', 'x_2'\], found 1"),
        ({"x_2": small, "z": large}, r"found \['x_2', 'z'\]"),
        ((large, [[1], [2, 3]]), "sample 0"),
        ((large, small[:, :3]), "fails on sample 0"),
        ((large, small.astype(np.int32)), "fails on sample 0"),
    ]:
        with pytest.raises(octavo.InputError, match=message):
            converter.build(lambda item=item: [item])
    converter.build(forms)


def test_calibrates_on_one_batch_and_on_the_last_of_many(tmp_path):
    weights = normal(4, 4)
    source = save_function(
        tmp_path, lambda x: {"y": tf.matmul(tf.nn.relu(x), weights) + 1}, {"x": [None, 4]}
    )
    large = normal(8, 4, scale=50)
    many = [*(normal(8, 4, seed=seed) for seed in range(300)), large]
    for data in ([large], many):
        options = {"method": "minmax", "min_sqnr": 0}
        converter = trt.Converter(
            source, precision_mode="INT8", device="cpu", calibration_options=options
        )
        function = converter.convert(lambda data=data: iter(data))
        assert 30 < sqnr(function(large)["y"], np.maximum(large, 0) @ weights + 1) < 60


def test_int8_without_calibration_takes_the_models_own_scales(network, tmp_path, capsys):
    def rounded(x):
        return tf.quantization.fake_quant_with_min_max_args(x, -4, 4, narrow_range=True)

    def forward(x):
        return {"y": rounded(tf.matmul(rounded(x), rounded(tf.constant(normal(4, 4, scale=0.4)))))}

    trained = save_function(tmp_path, forward, {"x": [None, 4]})
    options = {"precision_mode": "INT8", "use_calibration": False, "device": "cpu"}
    x = normal(16, 4, seed=1)
    found = trt.Converter(trained, **options).convert()(x)["y"]
    np.testing.assert_allclose(found, forward(x)["y"], atol=1e-5)
    assert "not INT8" not in capsys.readouterr().err
    trt.Converter(network, **options).convert()
    assert "not INT8: the model has no quantization nodes" in capsys.readouterr().err


def test_takes_tags_and_a_signature_key(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [None, 4])
        return {"x": x}, {"y": tf.nn.relu(tf.matmul(x, v1.Variable(normal(4, 4))) + 1)}

    source = save_session(tmp_path / "source", build, tags=(("serve",), ("serve", "gpu")))
    converter = trt.TrtGraphConverterV2(source, ["serve", "gpu"], "other", device="cpu")
    x = normal(2, 4)
    expected = np.maximum(x @ normal(4, 4) + 1, 0)
    assert sqnr(converter.convert()(x)["y"], expected) > 100
    converter.save(tmp_path / "out")
    loaded = signature_of(tmp_path / "out", "other", ["serve", "gpu"])
    assert "OctavoEngine" in [op.type for op in loaded.graph.get_operations()]
    assert sqnr(loaded(x=x)["y"], expected) > 100
    with pytest.raises(octavo.InputError, match="no signature 'other'"):
        trt.TrtGraphConverterV2(source, None, "other", device="cpu").convert()


def test_calls_out_of_order_raise_as_in_tf_trt(network, tmp_path):
    converter = trt.TrtGraphConverterV2(network, device="cpu")

    def refuses(error, method, *arguments, match=None):
        with pytest.raises(error, match=match) as raised:
            method(*arguments)
        assert error is ValueError or raised.type is error

    refuses(RuntimeError, converter.build, images)
    refuses(RuntimeError, converter.summary)
    refuses(AssertionError, converter.save, tmp_path)
    refuses(ValueError, converter.convert, images, match="needs precision_mode")
    refuses(
        ValueError,
        trt.TrtGraphConverterV2(network, precision_mode="INT8").convert,
        match="INT8 needs samples",
    )
    converter.convert()
    refuses(AssertionError, converter.convert)
    refuses(RuntimeError, converter.build, None)
    converter.build(images)
    refuses(NotImplementedError, converter.build, images)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision_mode": "BF16"}, "found 'BF16'"),
        ({"minimum_segment_size": 0}, "positive, or -1"),
        ({"use_dynamic_shape": True, "dynamic_shape_profile_strategy": "Best"}, "found 'Best'"),
        ({"calibration_options": {"min_sqnr": 0}}, "need precision_mode='INT8'"),
        ({"device": "tpu"}, "'tpu'"),
        ({"input_saved_model_dir": None}, "input_saved_model_dir"),
    ],
)
def test_refuses_bad_parameters(network, options, message):
    with pytest.raises(ValueError, match=message):
        trt.TrtGraphConverterV2(**{"input_saved_model_dir": network} | options).convert()


def show_gpus(monkeypatch, count, visible=slice(None)):
    gpus = [tf.config.PhysicalDevice(f"/physical_device:GPU:{i}", "GPU") for i in range(count)]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus[visible])


def test_a_gpu_users_work_goes_to_the_cpu_only_when_asked(network, tmp_path, capsys, monkeypatch):
    show_gpus(monkeypatch, 1)
    if why_no_cuda(tmp_path):
        with pytest.raises(octavo.UnsupportedError, match=r"Octavo cannot: .*device='cpu'"):
            trt.TrtGraphConverterV2(network).convert()
    trt.TrtGraphConverterV2(network, device="cpu").convert()
    assert "on the CPU (device 'cpu'), as asked" in capsys.readouterr().err
    with tf.device("/CPU:0"):
        assert trt.TrtGraphConverterV2(network).device == "cpu"
    show_gpus(monkeypatch, 1, visible=slice(0))
    assert trt.TrtGraphConverterV2(network).device == "cpu"


@pytest.mark.parametrize(("scope", "visible"), [("/GPU:1", slice(None)), (None, slice(1, 2))])
def test_refuses_a_gpu_that_is_not_the_first(network, monkeypatch, scope, visible):
    show_gpus(monkeypatch, 2, visible)
    with tf.device(scope), pytest.raises(octavo.UnsupportedError, match="CUDA_VISIBLE_DEVICES"):
        trt.TrtGraphConverterV2(network).convert()


@pytest.mark.cuda
@pytest.mark.parametrize(("mode", "least"), [("FP32", 55), ("FP16", 45), ("INT8", 25)])
def test_a_gpu_users_segments_run_on_the_gpu(network, tmp_path, capsys, monkeypatch, mode, least):
    show_gpus(monkeypatch, 1)
    converter = trt.TrtGraphConverterV2(network, precision_mode=mode)
    function = converter.convert(images if mode == "INT8" else None)
    assert "will run on the GPU" in capsys.readouterr().err
    assert converter.device == "cuda"
    assert sqnr_against(network, function) > least
    converter.save(tmp_path)
    stored = {(n.attr["engine_device"].s, n.attr["precision"].s) for n in engines_in(tmp_path)}
    assert stored == {(b"cuda", b"fp16" if mode == "FP16" else b"fp32")}
