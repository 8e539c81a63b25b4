"""Epochs, shards, failures, storing and resources of a pipeline."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import octavo
from octavo.data import LastBatchPolicy, Pipeline, fn, pipeline_def, types
from pipelines import decoded, given, photo, pipeline_of, samples_of, save_photos


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return save_photos(tmp_path_factory.mktemp("photos"), 7)


@pipeline_def(batch_size=2, num_threads=2, seed=1)
def train(paths, size=16, cache_size=None, **reader):
    """Its labels are the files' places in `paths`."""
    files, labels = fn.readers.file(files=paths, **reader)
    images = fn.random_resized_crop(fn.decoders.image(files, cache_size=cache_size), size=size)
    mirror = fn.random.coin_flip()
    return fn.crop_mirror_normalize(images, mirror=mirror, dtype=types.FLOAT), labels


def labels_of(batches):
    return [np.from_dlpack(labels).ravel().tolist() for _, labels in batches]


def bytes_of(batches):
    return [np.from_dlpack(batch).tobytes() for outputs in batches for batch in outputs]


def test_a_batch_crosses_by_dlpack_and_outlives_its_pipeline(photos):
    pipeline = train(photos)
    images, labels = pipeline.run()
    assert (images.device, images.layout(), labels.shape()) == ("cpu", "CHW", [(1,), (1,)])
    held = np.from_dlpack(images)
    assert (held.shape, held.dtype) == ((2, 3, 16, 16), np.float32)
    assert np.shares_memory(held, images.as_array())
    copy = held.copy()
    del images
    for _ in range(20):
        pipeline.run()
    del pipeline
    np.testing.assert_array_equal(held, copy)


def test_samples_of_different_shapes_come_one_by_one():
    arrays = np.ones((2, 3)), np.zeros((1, 4))
    (batch,) = pipeline_of(given(*arrays), batch_size=2).run()
    assert [sample.tolist() for sample in batch] == [array.tolist() for array in arrays]
    with pytest.raises(octavo.InputError, match=r"\(2, 3\) and \(1, 4\)"):
        np.from_dlpack(batch)


@pytest.mark.parametrize(
    "options",
    [{}, {"random_shuffle": True}, {"shuffle_after_epoch": True}, {"stick_to_shard": True}],
)
@pytest.mark.parametrize(("count", "shards"), [(5, 2), (7, 1), (7, 3)])
def test_every_file_comes_once_an_epoch_with_the_same_count(photos, options, count, shards):
    pipelines = [
        train(photos[:count], num_shards=shards, shard_id=shard, seed=shard, **options)
        for shard in range(shards)
    ]
    epochs = [[labels_of(pipeline) for pipeline in pipelines] for _ in range(4)]
    sizes = [[[len(batch) for batch in shard] for shard in epoch] for epoch in epochs]
    assert sizes == [sizes[0]] * 4
    assert [len(pipeline) for pipeline in pipelines] == [len(shard) for shard in sizes[0]]
    assert all(size > 0 for shard in sizes[0] for size in shard)
    for epoch in epochs:
        assert sorted(label for shard in epoch for b in shard for label in b) == list(range(count))
    changes = "stick_to_shard" not in options and (bool(options) or shards > 1)
    assert (epochs != [epochs[0]] * 4) == changes


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[0, 1, 2], [3, 4]]),
        ({"last_batch_policy": LastBatchPolicy.DROP}, [[0, 1, 2]]),
        ({"last_batch_policy": LastBatchPolicy.FILL}, [[0, 1, 2], [3, 4, 0]]),
        ({"pad_last_batch": True}, [[0, 1, 2], [3, 4, 4]]),
        ({"pad_last_batch": True, "last_batch_policy": "partial"}, [[0, 1, 2], [3, 4]]),
    ],
)
def test_last_batch_policies(photos, options, expected):
    pipeline = train(photos[:5], batch_size=3, **options)
    assert [labels_of(pipeline), labels_of(pipeline)] == [expected, expected]


@pytest.mark.parametrize(("policy", "count"), [("fill", 2), ("drop", 1)])
def test_filling_or_dropping_gives_every_shard_as_many_batches(photos, policy, count):
    for shard in 0, 1:
        pipeline = train(photos[:5], num_shards=2, shard_id=shard, last_batch_policy=policy)
        assert [len(batch) for batch in labels_of(pipeline)] == [2] * count


def test_an_epoch_without_a_batch_is_an_error(photos):
    with pytest.raises(octavo.InputError, match="no full batch of 8"):
        list(train(photos, batch_size=8, last_batch_policy="drop"))
    begun = train(photos, batch_size=8, last_batch_policy="drop")
    begun.run()
    with pytest.raises(octavo.InputError, match="no full batch of 8"):
        list(begun)
    with pytest.raises(octavo.InputError, match="7 samples, too few for num_shards=8"):
        train(photos, num_shards=8).build()


def test_run_gives_full_batches_and_a_loop_gives_a_whole_epoch(photos):
    pipeline = train(photos[:3])
    assert labels_of(pipeline.run() for _ in range(4)) == [[0, 1], [2, 0], [1, 2], [0, 1]]
    assert labels_of(pipeline) == [[0, 1], [2]]
    next(iter(pipeline))
    assert labels_of(pipeline) == [[0, 1], [2]]


def test_crops_differ_by_sample_and_epoch_and_not_by_threads_or_batch_size(photos):
    def two_epochs(**options):
        pipeline = train([photos[0]] * 8, **options)
        return [sample.tobytes() for _ in range(2) for sample in samples_of(pipeline)]

    crops = two_epochs(num_threads=1)
    assert len(set(crops)) == 16
    assert two_epochs(num_threads=4, batch_size=3, prefetch_queue_depth=5) == crops
    assert set(two_epochs(seed=2)).isdisjoint(crops)


@pytest.fixture
def one_cut(tmp_path):
    paths = save_photos(tmp_path, 3, (200, 200))
    paths[1].write_bytes(paths[1].read_bytes()[: paths[1].stat().st_size // 2])
    return paths


def test_a_cut_file_is_named_and_the_pipeline_goes_on(one_cut):
    pipeline = train(one_cut, batch_size=1)
    for _ in range(20):  # Some of the crops lie wholly before the cut.
        epoch = iter(pipeline)
        assert labels_of([next(epoch)]) == [[0]]
        with pytest.raises(octavo.InputError, match=r"001\.jpg.*cut off"):
            next(epoch)
        assert labels_of(epoch) == [[2]]


@pytest.mark.parametrize(("batch_size", "expected"), [(1, [[0], [2]]), (3, [[0, 2]])])
def test_a_cut_file_is_skipped_and_counted_when_asked(one_cut, batch_size, expected):
    pipeline = train(one_cut, batch_size=batch_size, skip_errors=True)
    batches = list(pipeline)
    assert labels_of(batches) == expected
    assert pipeline.skipped == 1
    assert "001.jpg" in pipeline.skip_reasons[0]
    clean = samples_of(train([one_cut[0], one_cut[0], one_cut[2]]))
    np.testing.assert_array_equal(batches[-1][0].at(-1), clean[2])


def test_skipping_every_sample_is_an_error(one_cut):
    with pytest.raises(octavo.InputError, match=r"in a row.*001\.jpg"):
        train([one_cut[1]], skip_errors=True).run()


@pytest.mark.parametrize("megabytes", [1, 50])
def test_the_cache_changes_no_batch_whatever_fits_in_it(tmp_path, megabytes):
    paths = save_photos(tmp_path, 6, (400, 300))
    cached, plain = train(paths, 128, megabytes), train(paths, 128)
    assert [bytes_of(cached) for _ in range(3)] == [bytes_of(plain) for _ in range(3)]


def test_a_stored_pipeline_gives_the_same_batches(photos, tmp_path):
    pipeline = train(photos, random_shuffle=True, last_batch_policy="drop")
    stored = pipeline.serialize(filename=tmp_path / "train.json")
    expected = bytes_of(pipeline)
    assert bytes_of(Pipeline.deserialize(stored, num_threads=1)) == expected
    assert bytes_of(Pipeline.deserialize(filename=tmp_path / "train.json")) == expected
    assert len(Pipeline.deserialize(stored, batch_size=7)) == 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b'"octavo_pipeline": 1', b'"octavo_pipeline": 2', "version 2"),
        (b'"outputs"', b"", "damaged"),
        (b'"node": 0', b'"node": 4', "no output 0 of an earlier node 4"),
        (b'"batch_size": 2', b'"batch_size": -2', "'batch_size'"),
        (b"decoders.image", b"decoders.video", "no such op"),
        (b'"seed": 1', b'"seed": ' + b"[" * 100_000, "nested"),
    ],
    ids=range(6),
)
def test_a_damaged_pipeline_is_refused(photos, old, new, words):
    with pytest.raises(octavo.Error, match=words):
        Pipeline.deserialize(train(photos).serialize().replace(old, new)).build()


@pytest.mark.parametrize("taken", [0, 1, 3])
def test_a_checkpoint_or_a_pickle_goes_on_from_the_same_place(photos, taken):
    pipeline = train(photos, random_shuffle=True)
    list(pipeline)
    epoch = iter(pipeline)
    for _ in range(taken):
        next(epoch)
    restored = train(photos, random_shuffle=True, num_threads=1)
    restored.restore(pipeline.checkpoint())
    copy = pickle.loads(pickle.dumps(pipeline))
    expected = [bytes_of(epoch), bytes_of(pipeline)]
    assert [bytes_of(restored), bytes_of(restored)] == expected
    assert [bytes_of(copy), bytes_of(copy)] == expected


def test_a_checkpoint_after_the_last_batch_starts_the_next_epoch(photos):
    pipeline = train(photos)
    checkpoints = [pipeline.checkpoint() for _ in pipeline]
    assert bytes_of(train(photos, checkpoint=checkpoints[-1])) == bytes_of(pipeline)


@pytest.mark.parametrize("change", [{"size": 17}, {"seed": 2}, {"batch_size": 3}])
def test_a_checkpoint_of_another_pipeline_is_refused(photos, change):
    with pytest.raises(octavo.InputError, match="different pipeline"):
        train(photos, **change).restore(train(photos).checkpoint())


def test_a_checkpoint_of_other_files_is_refused(tmp_path):
    path = save_photos(tmp_path, 2)[0]
    checkpoint = pipeline_of(*fn.readers.file(file_root=tmp_path)).checkpoint()
    path.rename(path.with_name("other.jpg"))
    with pytest.raises(octavo.InputError, match="different pipeline"):
        pipeline_of(*fn.readers.file(file_root=tmp_path)).restore(checkpoint)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_running_pipeline_works_after_a_fork(photos):
    pipeline = train(photos)
    pipeline.run()
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(bytes_of([pipeline.run()])), daemon=True)
    child.start()
    assert results.get(timeout=60) == bytes_of([pipeline.run()])
    child.join()


def test_asking_for_a_gpu_where_there_is_none_is_an_error(photos):
    script = f"""
import octavo
from octavo.data import fn
from pipelines import pipeline_of
files, labels = fn.readers.file(files=[{str(photos[0])!r}])
for node in fn.decoders.image(files, device="mixed"), labels.gpu():
    try:
        pipeline_of(node).run()
    except octavo.UnsupportedError as error:
        print(error)
"""
    lines = start(script, CUDA_VISIBLE_DEVICES="").communicate()[0].splitlines()
    assert ["GPU" in line or "CUDA" in line for line in lines] == [True, True]


def start(script, **environment):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = {**os.environ, "PYTHONPATH": path, **environment}
    command = [sys.executable, "-c", script]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def test_ctrl_c_stops_a_batch_that_would_take_hours(tmp_path):
    photo(1500, 1500).save(tmp_path / "a.png", compress_level=1)
    process = start(f"""
import signal
from octavo.data import fn
from pipelines import decoded, pipeline_of
signal.signal(signal.SIGINT, signal.default_int_handler)
small = fn.resize(decoded({str(tmp_path / "a.png")!r}), size=1)
pipeline = pipeline_of(small, batch_size=200_000, num_threads=1)
pipeline.build()
print("waiting", flush=True)
pipeline.run()
""")
    try:
        assert process.stdout.readline() == "waiting\n"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    finally:
        process.kill()
        process.communicate()


def test_a_signal_handler_can_take_a_checkpoint_but_not_a_batch(tmp_path):
    photo(1500, 1500).save(tmp_path / "a.png", compress_level=1)
    pipeline = pipeline_of(fn.resize(decoded(tmp_path / "a.png"), size=1), batch_size=200_000)
    checkpoints = [pipeline.checkpoint()]

    def handler(*_):
        checkpoints.append(pipeline.checkpoint())
        pipeline.run()

    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(octavo.InputError, match="signal handler"):
            pipeline.run()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert checkpoints[1] == checkpoints[0]


def test_memory_is_flat_over_a_hundred_epochs(tmp_path):
    save_photos(tmp_path, 24, (160, 120))
    process = start(f"""
from octavo.data import fn
from pipelines import pipeline_of
files, labels = fn.readers.file(file_root={str(tmp_path)!r}, random_shuffle=True)
images = fn.crop_mirror_normalize(fn.random_resized_crop(fn.decoders.image(files), size=64))
pipeline = pipeline_of(images, labels, batch_size=5, num_threads=2)
for epoch in range(110):
    for batches in pipeline:
        pass
    print(open("/proc/self/statm").read().split()[1])
""")
    pages = [int(line) for line in process.communicate()[0].split()]
    # An epoch reads 240 kB and makes 1.2 MB.
    assert (pages[109] - pages[9]) * os.sysconf("SC_PAGE_SIZE") < 6e6


def test_a_list_of_a_million_files_opens_only_those_that_are_read(photos, tmp_path):
    lines = [f"{path} 1\n" for path in photos] + [f"absent/{i}.jpg 2\n" for i in range(10**6)]
    (tmp_path / "list.txt").write_text("".join(lines))
    pipeline = pipeline_of(*fn.readers.file(file_list=tmp_path / "list.txt"), batch_size=7)
    assert pipeline.epoch_size() == 10**6 + 7
    assert labels_of([pipeline.run()]) == [[1] * 7]
    with pytest.raises(octavo.InputError, match=r"absent/0\.jpg"):
        pipeline.run()


def test_shuffling_favours_no_place(photos):
    pipeline = pipeline_of(*fn.readers.file(files=photos[:3], random_shuffle=True), batch_size=3)
    counts = Counter(tuple(labels_of(pipeline)[0]) for _ in range(600))
    assert len(counts) == 6
    assert min(counts.values()) > 65


def test_options_that_are_wrong_or_unknown_are_errors(photos):
    images = decoded(photos[0])
    for options, words in [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": None}, "needs a batch_size"),
        ({"num_threads": "2"}, "num_threads"),
        ({"last_batch_policy": "keep"}, "'keep'"),
        ({"py_num_workers": 2}, "py_num_workers"),
    ]:
        with pytest.raises(octavo.Error, match=words):
            pipeline_of(images, **options).build()
