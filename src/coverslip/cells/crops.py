"""Training crops: drawn more often where rare classes are, altered, and given their targets."""

import cv2
import numpy as np

from coverslip.cells.datasets import Labelled
from coverslip.stain.spaces import HED

OUTSIDE = -1


def targets(instances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's offset to its nucleus's centre, and its part: background, interior, boundary."""
    ids, around = np.maximum(instances, 0), np.ones((3, 3), np.uint8)
    as_floats = ids.astype(np.float32)
    edge = cv2.dilate(as_floats, around) != cv2.erode(as_floats, around)
    owner, places = np.unique(ids.ravel(), return_inverse=True)[1], np.indices(ids.shape)
    centres = [np.bincount(owner, axis.ravel()) / np.bincount(owner) for axis in places]
    offsets = (np.array(centres)[:, owner].reshape(places.shape) - places) * (ids > 0)
    return offsets.astype(np.float32), np.where(instances > 0, 1 + edge, instances.clip(max=0))


def _recoloured(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    image = rgb.astype(np.float32) / 255
    if rng.random() < 0.75:
        stains = -np.log(np.maximum(image, 1e-2)) @ np.linalg.inv(HED)
        stains = stains * rng.uniform(0.75, 1.3, 3) + rng.uniform(-0.04, 0.04, 3)
        image = np.exp(-(stains @ HED)).astype(np.float32)
    if rng.random() < 0.3:
        brightness, contrast, saturation = 1 + rng.uniform(-1, 1, 3) * (0.16, 0.16, 0.3)
        grey = image.mean(axis=2, keepdims=True)
        image = brightness * (
            contrast * (grey + saturation * (image - grey) - grey.mean()) + grey.mean()
        )
    if rng.random() < 0.2:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.1, 0.9))
    if rng.random() < 0.3:
        image = image + rng.uniform(-0.04, 0.04, image.shape)
    return image.clip(0, 1).astype(np.float32)


class Crops:
    def __init__(self, images: list[Labelled], classes: int, mpp: float, side_px: int) -> None:
        self._images, self._mpp, self._side = images, mpp, side_px
        places, counts = [], []
        for number, image in enumerate(images):
            kinds, span = image.read()[2], side_px * mpp / image.mpp
            starts = [
                np.linspace(0, max(n - span, 0), max(round(2 * n / span) - 1, 1))
                for n in kinds.shape
            ]
            for y, x in np.stack(np.meshgrid(*starts), axis=-1).reshape(-1, 2).astype(int):
                part = kinds[y : y + round(span), x : x + round(span)]
                places.append((number, x + part.shape[1] / 2, y + part.shape[0] / 2))
                counts.append(np.bincount(part.ravel(), minlength=classes + 1))
        # Each class, background included, gets an equal part of the draws.
        weights = (counts / np.maximum(np.sum(counts, axis=0), 1)).sum(axis=1)
        self.places, self.chances = np.array(places), weights / weights.sum()

    def _where(self, scale: float, fine: int, rng: np.random.Generator) -> np.ndarray:
        """(side, side, 2): offsets in the image of a mirrored, turned, stretched and bent crop."""
        side = self._side * fine
        angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.75 else np.pi / 2 * rng.integers(4)
        stretch = np.diag(rng.uniform(0.85, 1.15, 2) * rng.choice([-1, 1], 2))
        stretch[0, 1] = rng.uniform(-0.1, 0.1)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        steps = (np.arange(side, dtype=np.float32) - (side - 1) / 2) / fine
        bend = rng.normal(0, 1.2 * (rng.random() < 0.5), (self._side // 24, self._side // 24, 2))
        grid = np.dstack(np.meshgrid(steps, steps))
        grid += cv2.resize(bend.astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
        return cv2.transform(grid, scale * turn @ stretch)

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """RGB from 0 to 1, offsets, parts and classes. The last two are `OUTSIDE` off the image."""
        number, *centre = self.places[rng.choice(len(self.places), p=self.chances)]
        image, size = self._images[int(number)], (self._side, self._side)
        (rgb, *masks), scale = image.read(), self._mpp / image.mpp
        centre = centre + rng.uniform(-0.25, 0.25, 2) * self._side * scale
        # A finer image is warped first and shrunk after, as a slide's tiles are.
        where = self._where(scale, max(round(scale), 1), rng) + np.float32(centre)
        pixels = cv2.remap(rgb, where, None, cv2.INTER_CUBIC, borderValue=(255, 255, 255))
        pixels, where = (
            cv2.resize(own, size, interpolation=cv2.INTER_AREA) for own in (pixels, where)
        )
        x, y = np.rint(where).astype(int).transpose(2, 0, 1)
        inside = (x >= 0) & (y >= 0) & (x < rgb.shape[1]) & (y < rgb.shape[0])
        instances, kinds = (np.where(inside, own[y * inside, x * inside], OUTSIDE) for own in masks)
        return _recoloured(pixels, rng), *targets(instances), kinds
