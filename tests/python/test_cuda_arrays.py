"""Arrays on the GPU, going to and from other libraries."""

import numpy as np
import pytest

import octavo
from devices import EmulatedArray, is_emulated, library_on_gpu, to_gpu
from helpers import node, normal, save_model, value

pytestmark = pytest.mark.cuda

# Clock cycles for which PyTorch holds up a stream: long beside a call, and short for a test.
DELAY = 50_000_000


@pytest.fixture(scope="module")
def subtraction(tmp_path_factory):
    inputs = [value(name, ["rows", "columns"]) for name in "ab"]
    path = tmp_path_factory.mktemp("subtraction") / "m.onnx"
    return save_model(path, [node("Sub", "a b", "y")], inputs, [value("y", ["rows", "columns"])])


@pytest.fixture(params=["cuda", "cpu"])
def engine(subtraction, request):
    return octavo.Engine(subtraction, device=request.param)


A, B = normal(3, 5, seed=1), normal(3, 5, seed=2)


def test_one_input_on_the_gpu_leaves_the_outputs_there(engine):
    y = engine.run({"b": B, "a": to_gpu(A)})["y"]
    assert isinstance(y, octavo.CudaArray)
    assert (y.shape, y.dtype, y.__dlpack_device__()) == ((3, 5), np.float32, (2, 0))
    assert repr(y) == "<octavo.CudaArray float32[3,5]>"
    np.testing.assert_array_equal(y.numpy(), A - B)
    np.testing.assert_array_equal(engine.run([y, B])["y"].numpy(), A - B - B)
    assert engine.run([to_gpu(A[:0]), B[:0]])["y"].numpy().shape == (0, 5)


def test_an_output_reaches_the_host_only_when_asked(engine):
    y = engine.run([to_gpu(A), B])["y"]
    np.testing.assert_array_equal(np.from_dlpack(y, device="cpu"), A - B)
    with pytest.raises(TypeError, match=r"numpy\(\)"):
        np.asarray(y)
    with pytest.raises(BufferError, match="GPU"):
        y.__dlpack__(dl_device=(1, 0), copy=False)


def test_a_wrong_array_is_named(engine):
    with pytest.raises(octavo.InputError, match=r"'a'.*float32.*float64"):
        engine.run([to_gpu(A.astype(np.float64)), B])
    with pytest.raises(octavo.InputError, match=r"input 1.*real numbers.*complex64"):
        engine.run([A, to_gpu(B.astype(np.complex64))])
    with pytest.raises(octavo.InputError, match=r"'a'.*GPU 1.*CUDA_VISIBLE_DEVICES"):
        engine.run({"a": EmulatedArray(A, gpu=1), "b": B})


def test_the_owner_of_an_input_is_given_a_stream_and_must_give_a_dense_array(engine):
    if not is_emulated():
        pytest.skip("the stand-in for a library needs the emulator")
    a, b = EmulatedArray(A), EmulatedArray(B)
    engine.run([a, b])
    [stream] = a.streams
    assert stream > 2
    assert b.streams == [stream]
    with pytest.raises(octavo.InputError, match=r"input 0.*dense"):
        engine.run([EmulatedArray(normal(5, 3).T), B])


def test_torch_may_still_be_writing_an_input_on_a_side_stream(engine):
    torch = library_on_gpu("torch")
    a, b = torch.zeros(3, 5, device="cuda"), torch.ones(3, 5, device="cuda")
    torch.cuda.synchronize()
    for number, stream in enumerate([torch.cuda.Stream(), torch.cuda.default_stream()] * 2):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(DELAY)
            a.fill_(number + 2)
            assert (engine.run([a, b])["y"].numpy() == number + 1).all()


def test_inputs_from_torch_that_take_different_ways_are_both_waited_for(engine):
    torch = library_on_gpu("torch")
    dense, strided = torch.zeros(3, 5, device="cuda"), torch.zeros(5, 3, device="cuda").T
    torch.cuda.synchronize()
    for number, (a, b) in enumerate([(dense, strided), (strided, dense)] * 2):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(DELAY)
            a.fill_(3 * number + 3)
            b.fill_(number + 1)
            assert (engine.run([a, b])["y"].numpy() == 2 * number + 2).all()


def test_an_output_is_not_reused_while_torch_is_reading_it_on_a_side_stream(engine):
    torch = library_on_gpu("torch")
    a, b = to_gpu(A), to_gpu(B)
    for _ in range(3):
        y = engine.run([a, b])["y"]
        with torch.cuda.stream(torch.cuda.Stream()):
            shared = torch.from_dlpack(y)
            copy = torch.empty_like(shared)
            torch.cuda._sleep(DELAY)
            copy.copy_(shared)
        del y, shared
        others = [engine.run([b, b]) for _ in range(4)]
        torch.cuda.synchronize()
        np.testing.assert_array_equal(copy.cpu(), A - B)
        assert not others[0]["y"].numpy().any()


def test_torch_shares_an_output_unless_it_asks_for_a_copy(engine):
    torch = library_on_gpu("torch")
    y = engine.run([to_gpu(A), B])["y"]
    torch.from_dlpack(y.__dlpack__(copy=True)).zero_()
    torch.from_dlpack(y).neg_()
    torch.cuda.synchronize()
    np.testing.assert_array_equal(y.numpy(), B - A)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[:, ::2],
        lambda x: x[1:],
        lambda x: x[:1].expand(4, 5),
        lambda x: x.requires_grad_(),
    ],
    ids=["transposed", "strided", "unaligned", "expanded", "with gradient"],
)
def test_any_view_from_torch_is_read_rightly(engine, view):
    library_on_gpu("torch")
    a, b = view(to_gpu(A)), view(to_gpu(B))
    np.testing.assert_array_equal(engine.run([a, b])["y"].numpy(), (a - b).detach().cpu())


def test_cupy_gives_and_takes_arrays(engine):
    cupy = library_on_gpu("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        y = engine.run([cupy.asarray(A).T, cupy.asarray(B.T.copy())])["y"]
        np.testing.assert_array_equal(cupy.from_dlpack(y).get(), (A - B).T)
        del y


def test_jax_gives_and_takes_arrays(engine, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = library_on_gpu("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    y = engine.run([jax.device_put(A), jax.device_put(B)])["y"]
    assert isinstance(y, octavo.CudaArray)
    np.testing.assert_array_equal(jax.numpy.from_dlpack(y), A - B)
