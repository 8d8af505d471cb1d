"""From a network's maps to separate nuclei.

Every step looks a bounded distance and breaks ties by direction, never by label. So a nucleus comes
out the same in any block that holds it with `Rules.halo_px` to spare.
"""

from dataclasses import dataclass

import cv2
import numpy as np

_ROUNDS = 16  # of climbing to a marker, and again of spreading from one


@dataclass(frozen=True)
class Rules:
    """The lists have a value for each class. Sizes are in pixels, and exclusive."""

    foreground: list[float]
    marker: list[float]
    smallest: list[int]
    largest: list[int]
    reach_px: int
    """No nucleus extends farther from its centre."""

    @property
    def halo_px(self) -> int:
        return self.reach_px + 2 * _ROUNDS + 2


@dataclass(frozen=True)
class Nuclei:
    labels: np.ndarray
    xy: np.ndarray
    """Centres, where the first pixel's is (0.5, 0.5)."""
    classes: np.ndarray
    probabilities: np.ndarray
    areas: np.ndarray
    boxes: np.ndarray
    """Left, top, right and bottom pixel."""

    def __getitem__(self, rows: np.ndarray) -> "Nuclei":
        return Nuclei(*(values[rows] for values in vars(self).values()))


def _above(chances: np.ndarray, classes: np.ndarray, thresholds: list[float]) -> np.ndarray:
    table = np.zeros(256, np.uint8)
    table[: len(thresholds)] = np.multiply(thresholds, 255)
    return cv2.compare(chances, cv2.LUT(classes, table), cv2.CMP_GT)


def _padded(image: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)


def label_nuclei(maps: np.ndarray, rules: Rules) -> np.ndarray:
    """A watershed: each pixel climbs the chance of interior until it meets a marker."""
    mask = _padded(_above(maps[0], maps[2], rules.foreground))
    markers = _padded(_above(maps[1], maps[2], rules.marker)) & mask
    labels = cv2.connectedComponents(markers, connectivity=8, ltype=cv2.CV_32S)[1]
    flat, height, width = labels.ravel(), (_padded(maps[1]) & mask).ravel(), labels.shape[1]
    steps = np.array([-1, 1, -width, width, -width - 1, width + 1, -width + 1, width - 1])
    waiting = np.flatnonzero((mask > markers).ravel())

    def highest(pixels: np.ndarray, labelled_only: bool) -> tuple[np.ndarray, np.ndarray]:
        """The best neighbour, and its height plus one. Its place in `steps` rides in three bits."""
        best = np.zeros(len(pixels), np.uint16)
        for place, step in enumerate(steps):
            own = (height.take(pixels + step).astype(np.uint16) << 3) + (15 - place)
            np.maximum(
                best, own * (flat.take(pixels + step) > 0) if labelled_only else own, out=best
            )
        return pixels + steps[7 - (best & 7)], best >> 3

    above, level = highest(waiting, False)
    above = np.where(level > height[waiting] + np.uint16(1), above, waiting)
    for spreading in (False, True):
        for _ in range(_ROUNDS):
            if spreading:  # over plateaus, and over peaks too low to be markers
                above = highest(waiting, True)[0]
            flat[waiting] = found = flat.take(above)
            if not found.any():
                break
            waiting, above = waiting[found == 0], above[found == 0]
    return labels[1:-1, 1:-1]


def measure(labels: np.ndarray, maps: np.ndarray, rules: Rules) -> Nuclei:
    """Those within their class's limits. The class is that of most of a nucleus's pixels."""
    labels = np.ascontiguousarray(labels)
    pixels = np.flatnonzero((labels > 0).ravel())
    owner, size, kinds = labels.take(pixels).astype(np.intp), labels.max() + 1, len(rules.marker)
    y, x = np.divmod(pixels.astype(np.int32), np.int32(labels.shape[1]))
    ballots = owner * kinds + maps[2].take(pixels)
    votes, sureness = (
        np.bincount(ballots, weights, size * kinds).reshape(size, kinds)
        for weights in (None, maps[3].take(pixels))
    )
    areas, classes = votes.sum(axis=1), votes.argmax(axis=1)
    centres = np.c_[np.bincount(owner, x, size), np.bincount(owner, y, size)]
    centres = centres / np.maximum(areas, 1)[:, None]
    boxes = np.array([[2**30], [2**30], [0], [0]], np.int32).repeat(size, axis=1)
    for side, extreme, values in zip(
        boxes, [np.minimum] * 2 + [np.maximum] * 2, (x, y) * 2, strict=True
    ):
        extreme.at(side, owner, values)
    chances = sureness[np.arange(size), classes] / (255 * np.maximum(areas, 1))
    kept = (areas > np.take(rules.smallest, classes)) & (areas < np.take(rules.largest, classes))
    kept &= np.abs(boxes.T - np.tile(centres, 2)).max(axis=1).round(6) <= rules.reach_px
    return Nuclei(np.arange(size), centres + 0.5, classes, chances, areas, boxes.T)[kept]


def outlines(labels: np.ndarray, nuclei: Nuclei) -> tuple[np.ndarray, np.ndarray]:
    """The centres of each nucleus's outermost pixels, and each point's nucleus."""
    rings = []
    for label, (left, top, right, bottom) in zip(
        nuclei.labels.tolist(), nuclei.boxes.tolist(), strict=True
    ):
        own = (labels[top : bottom + 1, left : right + 1] == label).view(np.uint8)
        ring = cv2.findContours(
            own, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top)
        )[0][0]
        rings.append(ring if len(ring) > 2 else ring.repeat(3, axis=0))
    points = np.concatenate([np.empty((0, 1, 2)), *rings])[:, 0] + 0.5
    return points, np.repeat(np.arange(len(rings)), list(map(len, rings)))
