"""Cases for TensorFlow's ops on boxes, and for those that detectors use around them."""

import numpy as np

from helpers import normal
from tensorflow_cases import CUBE, ROWS, Case, call, each, ints, raw, tf


def crowd(seed, *shape, whole=False):
    """Boxes of `shape`, a little beyond 0..1, some flipped. Whole ones tie in their IoUs."""
    random = np.random.default_rng(seed)
    boxes = random.uniform(0, 4, (*shape, 4)) + np.tile(random.uniform(-1, 6, (*shape, 2)), 2)
    return np.float32((boxes.round() if whole else boxes) / 8)


def distinct(seed, *shape):
    """Scores from 0 to 1. TensorFlow's combined op leaves the order of equal ones to chance."""
    count = np.prod(shape)
    return np.float32(np.random.default_rng(seed).permutation(count).reshape(shape) / count)


BOXES = crowd(1, 60, whole=True)
SCORES = np.round(normal(60, scale=2))
PICTURES = normal(3, 7, 9, 5)
CROPS = np.vstack([crowd(2, 20), np.float32([[0, 0, 1, 1], [1, 1, 0, 0], [0.5, 0.5, 0.5, 0.5]])])
SOURCES = np.arange(len(CROPS), dtype=np.int32) % 3


def every_version(boxes, scores, limit=20, iou=0.25, floor=-1.0):
    operands = (boxes, scores, limit, iou, floor)
    return [
        call("NonMaxSuppression", *operands[:3], iou_threshold=0.25),
        call("NonMaxSuppressionV2", *operands[:4]),
        call("NonMaxSuppressionV3", *operands),
        *[
            tuple(call(name, *operands, *sigma, pad_to_max_output_size=pad))
            for name, sigma in [("NonMaxSuppressionV4", []), ("NonMaxSuppressionV5", [0.0])]
            for pad in (False, True)
        ],
    ]


def soft(boxes, scores, sigma=0.5):
    return [
        tuple(call("NonMaxSuppressionV5", boxes, scores, *rule, sigma, pad_to_max_output_size=pad))
        for rule in [(7, 0.5, 0.0), (100, 0.1, 0.3), (100, 0.5, -np.inf)]
        for pad in (False, True)
    ]


def combined(boxes, scores):
    return [
        tuple(tf.image.combined_non_max_suppression(boxes, scores, *rule, pad, clip))
        for rule in [(4, 9, 0.3, 0.0), (3, 200, 0.5, 0.9), (100, 30, 0.1, 0.5), (5, 5, 0.5, 2.0)]
        for pad, clip in [(False, True), (True, False)]
    ]


def crops(images, boxes, sources):
    return [
        tf.image.crop_and_resize(images, boxes, sources, size, method, -3.0)
        for size in [(1, 1), (4, 13), (14, 1), (24, 24)]
        for method in ("bilinear", "nearest")
    ]


def segments(x, keys):
    names = "SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean"
    unsorted = "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin"
    return each(names, x, keys) + each(unsorted, x, keys[::-1] - 1, 5)


def partition_and_stitch(x, keys):
    parts = tf.dynamic_partition(x, keys, 4)
    places = tf.dynamic_partition(tf.reshape(tf.range(tf.size(keys)), tf.shape(keys)), keys, 4)
    return [*parts, tf.dynamic_stitch(places, parts), tf.dynamic_stitch([1, [1, 0]], [x[0], x[1:]])]


def fixed(function, *inputs, **options):
    return Case(function, *inputs, most_open="batch", **options)


DETECTION_CASES = {
    "nms": fixed(every_version, BOXES, SCORES, tolerance=0),
    "nms of nothing": fixed(every_version, BOXES[:0], SCORES[:0]),
    "nms by a computed rule": fixed(
        every_version, BOXES, SCORES, np.int32(70), np.float32(0.5), np.float32(0), tolerance=0
    ),
    "soft nms": fixed(soft, BOXES, SCORES, tolerance=0),
    "soft nms of spread scores": fixed(soft, crowd(3, 300), distinct(3, 300), tolerance=0),
    "soft nms with a computed sigma of 0": fixed(soft, BOXES, SCORES, np.float32(0), tolerance=0),
    "nms by overlaps": Case(
        lambda overlaps, scores: (
            [
                tf.image.non_max_suppression_overlaps(overlaps, scores, *rule)
                for rule in [(60, 0.8, -np.inf), (3, 0.5, 0.0), (9, 0.5, 99.0)]
            ]
            + [tf.image.non_max_suppression_overlaps(overlaps[:0, :0], scores[:0], 5)]
        ),
        distinct(4, 60, 60),
        SCORES,
    ),
    "combined nms": fixed(combined, crowd(5, 3, 40, 1), distinct(5, 3, 40, 6), tolerance=0),
    "combined nms with boxes for each class": Case(
        combined, crowd(6, 2, 40, 5), distinct(6, 2, 40, 5), tolerance=0
    ),
    "crops": fixed(crops, PICTURES, CROPS, SOURCES),
    "crops of bytes": fixed(crops, np.uint8(np.abs(PICTURES) * 40), CROPS, SOURCES, tolerance=1e-4),
    "no crops": fixed(crops, PICTURES, CROPS[:0], SOURCES[:0]),
    "masks": Case(
        lambda x: [
            tf.boolean_mask(x, x[:, 0, 0] > 0),
            tf.boolean_mask(x, x[0] > 0, axis=1),
            tf.boolean_mask(x, x[:, :, 0] > 99),
        ],
        CUBE,
    ),
    "segments": Case(segments, ROWS, ints(0, 0, 3, 3)),
    "segments of integers": Case(segments, np.int32(ROWS[:, 0] * 9), ints(1, 1, 1, 4)),
    "segments of infinities": Case(
        lambda x: each("SegmentMax SegmentMin", x, [0, 2, 2]), np.float32([-np.inf, np.inf, np.inf])
    ),
    "partitions": Case(partition_and_stitch, CUBE, ints(3, 0, 3)),
    "partitions of elements": Case(
        lambda x, keys: tf.dynamic_partition(x, keys, 2), CUBE, np.int32(CUBE[:, :, 0] > 0)
    ),
    "unique": Case(
        lambda x: [
            tuple(tf.unique(x)),
            tuple(tf.unique_with_counts(tf.cast(x, tf.int64), tf.int64)),
            tuple(tf.unique(x[:0])),
            tuple(raw.ListDiff(x=x, y=x[:3])),
            raw.Bincount(arr=tf.cast(tf.abs(x), tf.int32), size=3, weights=x),
        ],
        SCORES,
    ),
}
