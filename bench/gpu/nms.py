"""Times octavo.nms beside torchvision on the GPU, as whole Python calls, and prints a table.

It needs only PyTorch, torchvision and Octavo. bench/nms.py uses the same boxes and the same clock.
"""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torchvision

import octavo

TARGET = 2
IOU = 0.5
MIN_SCORE = 0.05
# Calls take scenes in turn, since a processor learns the branches of one.
SCENES = 3

Call = Callable[[], Any]


@dataclass(frozen=True)
class Case:
    boxes: int
    classes: int
    limit: int | None

    def __str__(self) -> str:
        return f"| {self.boxes:,} | {self.classes} | {self.limit or 'none'} |"


def cases(counts: Sequence[int] = (100, 1_000, 10_000, 100_000)) -> Iterator[Case]:
    return (Case(n, classes, limit) for classes in (1, 80) for limit in (100, None) for n in counts)


def scene(case: Case, seed: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Boxes and scores as a detector gives them: about twenty guesses around each object.

    A guess scores higher the nearer it is. With classes, it scores for its object's class, and
    passes MIN_SCORE for about one other. The scores of one class are a vector.
    """
    generator = torch.Generator(device).manual_seed(seed)
    uniform = partial(torch.rand, generator=generator, device=device)
    objects = case.boxes // 20
    owner = (uniform(case.boxes) * objects).long() % objects
    size = (16 * 16 ** uniform(objects, 1) * (0.6 + 0.8 * uniform(objects, 2)))[owner]
    centre = (1280 * uniform(objects, 2))[owner]
    miss = 0.08 * torch.randn(case.boxes, 4, generator=generator, device=device)
    boxes = torch.cat([centre - size / 2, centre + size / 2], 1) + miss * size.repeat(1, 2)
    best = (0.3 + 0.7 * uniform(objects))[owner] * torch.exp(-3 * miss.norm(dim=1))
    if case.classes == 1:
        return boxes, best
    scores = 0.15 * uniform(case.classes, case.boxes) ** case.classes
    label = (uniform(objects) * case.classes).long()[owner] % case.classes
    return boxes, scores.scatter(0, label[None], best[None])


def with_octavo(case: Case, boxes: Any, scores: Any) -> Call:  # noqa: ANN401
    return partial(
        octavo.nms,
        boxes,
        scores,
        max_output=case.limit,
        iou_threshold=IOU,
        score_threshold=MIN_SCORE,
    )


class Torchvision:
    """It has no score threshold and no limit. Applying them is left out of its time."""

    def __init__(self, case: Case, boxes: torch.Tensor, scores: torch.Tensor) -> None:
        self.limit = case.limit
        self.classes, self.indices = torch.where(torch.atleast_2d(scores) > MIN_SCORE)
        self.boxes, self.scores = boxes[self.indices], scores[scores > MIN_SCORE]
        self.call: Call = (
            partial(torchvision.ops.nms, self.boxes, self.scores, IOU)
            if case.classes == 1
            else partial(torchvision.ops.batched_nms, self.boxes, self.scores, self.classes, IOU)
        )

    def differences(self, ours: torch.Tensor) -> int:
        """How many boxes only one of the two keeps."""
        kept = self.call().sort().values
        kept = kept[self.scores[kept].argsort(descending=True, stable=True)]
        kept = kept[self.classes[kept].argsort(stable=True)]
        classes = self.classes[kept]
        place = torch.arange(len(kept), device=kept.device) - torch.searchsorted(classes, classes)
        kept = kept[place < (self.limit or len(kept))]
        theirs = (self.classes[kept] << 32) + self.indices[kept]
        ours = ours if ours.ndim == 1 else (ours[:, 0] << 32) + ours[:, 1]
        return int((torch.cat([ours, theirs]).unique(return_counts=True)[1] == 1).sum())


def microseconds(
    contenders: Sequence[Sequence[Call]], seconds: float, wait: Call | None = None
) -> list[float]:
    """The median time of each contender's calls. They take three turns each."""
    times: list[list[int]] = [[] for _ in contenders]
    for _ in range(3):
        for calls, taken in zip(contenders, times, strict=True):
            end = time.perf_counter() + seconds / 3
            while time.perf_counter() < end:
                call = calls[len(taken) % len(calls)]
                begin = time.perf_counter_ns()
                call()
                if wait:
                    wait()
                taken.append(time.perf_counter_ns() - begin)
    return [statistics.median(taken) / 1000 for taken in times]


def main() -> None:
    print(f"NMS on {torch.cuda.get_device_name()}, beside torchvision {torchvision.__version__}\n")
    print(
        "| Boxes | Classes | Limit | Kept | Differ | Octavo µs | torchvision µs | Ratio | Target |"
    )
    print("|---:|---:|---:|---:|---:|---:|---:|---:|---|")
    for case in cases():
        scenes = [scene(case, seed, "cuda") for seed in range(SCENES)]
        ours = [with_octavo(case, *each) for each in scenes]
        rivals = [Torchvision(case, *each) for each in scenes]
        kept = [torch.from_dlpack(call()) for call in ours]
        differ = rivals[0].differences(kept[0])
        contenders = [ours, [rival.call for rival in rivals]]
        our_time, their_time = microseconds(contenders, 0.045, torch.cuda.synchronize)
        ratio = their_time / our_time
        print(
            f"{case} {len(kept[0]):,} | {differ} | {our_time:,.0f} | {their_time:,.0f} "
            f"| {ratio:.1f} | {'met' if ratio >= TARGET else 'missed'} |"
        )


if __name__ == "__main__":
    main()
