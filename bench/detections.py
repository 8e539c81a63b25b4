"""FastestDet's boxes, and how many of them two models share."""

from dataclasses import dataclass

import numpy as np

from report import Outputs, Row
from samples import Array

MIN_SCORE = 0.3
MAX_OVERLAP = 0.45  # of two boxes of one class that both survive
MIN_MATCH_OVERLAP = 0.75


def ious(box: Array, boxes: Array) -> Array:
    """Intersection over union with each of `boxes`. A box is its low corner, then its high one."""
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = sides.clip(0).prod(1)
    areas = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return np.asarray(shared / (areas - shared))


@dataclass(frozen=True)
class Box:
    corners: Array  # in cells of the grid
    category: int

    def overlap(self, other: "Box") -> float:
        """Intersection over union, and 0 for another class."""
        same = self.category == other.category
        return float(ious(self.corners, other.corners[None])[0]) if same else 0


def boxes(objectness: Array, geometry: Array, logits: Array) -> list[Box]:
    """Those that survive non-maximum suppression, best first. The arrays are channels first."""
    scores = objectness[0, 0] / np.exp(logits[0] - logits[0].max(0)).sum(0)
    kept: list[Box] = []
    for row, column in sorted(np.argwhere(scores > MIN_SCORE), key=lambda at: -scores[tuple(at)]):
        offset, size = np.split(geometry[0, :, row, column], 2)
        centre = np.array([column, row]) + np.tanh(offset)
        half = np.array(scores.shape[::-1]) / (1 + np.exp(-size)) / 2
        corners = np.concatenate([centre - half, centre + half])
        box = Box(corners, int(logits[0, :, row, column].argmax()))
        if all(box.overlap(other) <= MAX_OVERLAP for other in kept):
            kept.append(box)
    return kept


def matching_boxes(found: Outputs, expected: Outputs) -> Row:
    """Pairs each expected box with at most one that was found, and counts over all calls."""
    matched = extra = 0
    for ours, theirs in zip(found, expected, strict=True):
        unpaired = boxes(*ours)
        for box in boxes(*theirs):
            overlaps = [box.overlap(other) for other in unpaired]
            if max(overlaps, default=0) >= MIN_MATCH_OVERLAP:
                del unpaired[int(np.argmax(overlaps))]
                matched += 1
        extra += len(unpaired)
    return {"matched_boxes": matched, "extra_boxes": extra}
