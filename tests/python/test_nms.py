"""octavo.nms and the op in a model, against ONNX Runtime."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import octavo
from devices import library_on_gpu, to_gpu
from helpers import node, run_onnxruntime, save_model, value

SQUARE = [0, 0, 1, 1]


def save_nms(path, centred=0):
    inputs = [
        value("boxes", ["images", "count", 4]),
        value("scores", ["images", "classes", "count"]),
        value("limit", [1], np.int64),
        value("iou", [1]),
        value("floor", [1]),
    ]
    op = node("NonMaxSuppression", "boxes scores limit iou floor", "kept", center_point_box=centred)
    return save_model(path, [op], inputs, [value("kept", ["kept", 3], np.int64)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_nms(tmp_path_factory.mktemp("nms") / "nms.onnx")


def crowd(seed):
    """A model's inputs. Whole numbers give equal scores, empty boxes and IoUs at the threshold."""
    random = np.random.default_rng(seed)
    images, classes = 2, 3
    count = random.choice([1, 17, 100, 700, 3000])
    boxes = random.uniform(0, 8, (images, count, 4))
    boxes += np.tile(random.uniform(0, 20, (images, count, 2)), 2)
    scores = random.uniform(-5, 20, (images, classes, count))
    if seed % 2:
        boxes, scores = boxes.round(), scores.round()
    scores[random.random(scores.shape) < 0.02] = np.nan
    return {
        "boxes": boxes.astype(np.float32),
        "scores": scores.astype(np.float32),
        "limit": np.int64([random.choice([3, 100, 2**40])]),
        "iou": np.float32([random.choice([0, 0.25, 1 / 3, 0.5, 0.7, 1])]),
        "floor": np.float32([random.choice([-np.inf, 0, 10])]),
    }


def options(feeds):
    return {
        "max_output": feeds["limit"][0],
        "iou_threshold": feeds["iou"][0],
        "score_threshold": feeds["floor"][0],
    }


def nms_on_gpu(boxes, scores, **keywords):
    return octavo.nms(to_gpu(boxes), to_gpu(scores), **keywords).numpy()


@pytest.mark.parametrize("nms", [octavo.nms, pytest.param(nms_on_gpu, marks=pytest.mark.cuda)])
@pytest.mark.parametrize("seed", range(16))
def test_every_form_keeps_the_boxes_of_onnx_runtime(model, seed, nms):
    feeds = crowd(seed)
    expected = run_onnxruntime(model, feeds)["kept"]
    boxes, scores = feeds["boxes"], feeds["scores"]
    of_image = expected[expected[:, 0] == 1, 1:]
    for arrays, rows in [
        ((boxes, scores), expected),
        ((boxes[1], scores[1]), of_image),
        ((boxes[1], scores[1, 2]), of_image[of_image[:, 0] == 2, 1]),
    ]:
        np.testing.assert_array_equal(nms(*arrays, **options(feeds)), rows, strict=True)


@pytest.mark.parametrize("centred", [0, 1])
def test_a_model_keeps_the_boxes_of_onnx_runtime(tmp_path, centred):
    path = save_nms(tmp_path / "nms.onnx", centred)
    engine = octavo.Engine(path)
    for feeds in map(crowd, range(100, 112)):
        np.testing.assert_array_equal(
            engine.run(feeds)["kept"], run_onnxruntime(path, feeds)["kept"]
        )


@pytest.mark.parametrize(
    ("boxes", "scores", "keywords", "kept"),
    [
        ([SQUARE] * 3, [1, 1, 1], {}, [0]),
        ([SQUARE] * 2, [-0.0, 0.0], {}, [0]),
        ([SQUARE, [1, 1, 0, 0]], [1, 2], {}, [1]),
        ([SQUARE, [0, 0, 1, 2]], [1, 2], {}, [1, 0]),
        ([SQUARE, [0, 0, 1, 2]], [1, 2], {"iou_threshold": 0.49}, [1]),
        ([SQUARE, [0, 0, 1, 2]], [1, 2], {"score_threshold": 1}, [1]),
        ([SQUARE, [0, 0, 1, 2]], [1, 2], {"max_output": 0}, []),
        ([[1, 1, 1, 1]] * 2, [1, 1], {"iou_threshold": 0}, [0, 1]),
        ([[0, 0, np.nan, 1], SQUARE], [2, 1], {"iou_threshold": 0}, [0, 1]),
        ([SQUARE] * 2, [np.nan, -9], {}, [1]),
        (np.empty((0, 4)), [], {}, []),
    ],
)
def test_cases_worked_by_hand(boxes, scores, keywords, kept):
    assert octavo.nms(boxes, scores, **keywords).tolist() == kept


def test_columns_of_one_array_give_the_same_as_dense_arrays():
    feeds = crowd(3)
    boxes, scores = feeds["boxes"][0], feeds["scores"][0]
    table = np.hstack([boxes, scores.T]).astype(np.float64)
    kept = octavo.nms(table[:, :4], table[:, 4:].T)
    np.testing.assert_array_equal(kept, octavo.nms(boxes, scores))


def test_pytorch_tensors_give_the_same_as_arrays():
    torch = pytest.importorskip("torch")
    feeds = crowd(3)
    expected = octavo.nms(feeds["boxes"], feeds["scores"])
    boxes, scores = torch.tensor(feeds["boxes"]), torch.tensor(feeds["scores"])
    for arrays in [
        (boxes, scores),
        (boxes, feeds["scores"]),
        (boxes.double().requires_grad_(), scores),
        (boxes, scores.mT.contiguous().mT),
    ]:
        np.testing.assert_array_equal(octavo.nms(*arrays), expected)
    with pytest.raises(octavo.InputError, match="Sparse"):
        octavo.nms(boxes, scores.to_sparse())


def test_threads_get_their_own_results():
    def suppress(feeds):
        return octavo.nms(feeds["boxes"], feeds["scores"], **options(feeds)).tolist()

    calls = [crowd(seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(suppress, calls)) == list(map(suppress, calls))


def test_a_thread_with_the_small_stack_of_musl_can_call():
    script = """
import threading, numpy as np, octavo
threading.stack_size(128 * 1024)
boxes = np.arange(200, dtype=np.float32)[:, None] + np.float32([0, 0, 1, 1])
count = lambda: print(len(octavo.nms(boxes, np.ones((2, 200), np.float32))))
threading.Thread(target=count).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "400\n"


@pytest.mark.parametrize(
    ("boxes", "scores", "message"),
    [
        ((), (), r"boxes of shape \[count,4\].*found \[\]"),
        ((4,), (1,), r"boxes of shape \[count,4\].*found \[4\]"),
        ((3, 5), (3,), r"boxes of shape \[count,4\].*found \[3,5\]"),
        ((3, 4), (), r"scores of shape \[3\] or \[classes,3\], found \[\]"),
        ((3, 4), (2,), r"scores of shape \[3\] or \[classes,3\], found \[2\]"),
        ((3, 4), (3, 80), r"\[classes,3\], found \[3,80\]"),
        ((3, 4), (1, 1, 3), r"\[classes,3\], found \[1,1,3\]"),
        ((2, 3, 4), (2, 3), r"scores of shape \[2,classes,3\], found \[2,3\]"),
        ((2, 3, 4), (1, 5, 3), r"scores of shape \[2,classes,3\], found \[1,5,3\]"),
    ],
)
def test_wrong_shapes_are_named(boxes, scores, message):
    with pytest.raises(octavo.InputError, match=message):
        octavo.nms(np.zeros(boxes, np.float32), np.zeros(scores, np.float32))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_output": -1}, "max_output must be 0 or more, found -1"),
        ({"iou_threshold": 50}, "iou_threshold must be from 0 to 1, found 50"),
        ({"iou_threshold": -0.1}, "iou_threshold must be from 0 to 1, found -0.1"),
        ({"iou_threshold": np.nan}, "iou_threshold must be from 0 to 1, found nan"),
        ({"score_threshold": np.nan}, "score_threshold must be a number"),
        ({"scores": [True]}, "expected numbers as scores, found bool"),
        ({"scores": ["high"]}, "expected an array of real numbers"),
        ({"boxes": None}, "expected an array of real numbers, found NoneType"),
    ],
)
def test_wrong_values_are_named(keywords, message):
    with pytest.raises(octavo.InputError, match=message):
        octavo.nms(**{"boxes": [SQUARE], "scores": [1]} | keywords)


@pytest.mark.cuda
def test_arrays_that_the_gpu_cannot_take_are_named():
    boxes, scores = np.float32([SQUARE]), np.float32([1])
    with pytest.raises(octavo.InputError, match="boxes are on 'cuda' and the scores on 'cpu'"):
        octavo.nms(to_gpu(boxes), scores)
    with pytest.raises(octavo.InputError, match="found float32 and float16"):
        nms_on_gpu(boxes, scores.astype(np.float16))
    with pytest.raises(octavo.InputError, match=r"scores of shape \[1\]"):
        nms_on_gpu(boxes, np.float32([1, 2]))


@pytest.mark.cuda
def test_scores_are_read_after_the_work_that_pytorch_has_queued():
    torch = library_on_gpu("torch")
    boxes = torch.tensor([SQUARE] * 8, dtype=torch.float32).cuda()
    slow = torch.ones(4096, 4096).cuda()
    for stream in torch.cuda.default_stream(), torch.cuda.Stream():
        for best in range(8):
            scores = torch.zeros(8).cuda()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                scores[best] = (slow @ slow)[0, 0]
                assert torch.from_dlpack(octavo.nms(boxes, scores)).tolist() == [best]
