"""Synthetic H&E-like slides with planted lymphoid aggregates, so that the truth is known."""

from dataclasses import dataclass

import cv2
import numpy as np

MPP = 0.5
_HEIGHT, _WIDTH = 1792, 2304
_DYES = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]], np.float32)  # haematoxylin, eosin


@dataclass(frozen=True)
class Phantom:
    rgb: np.ndarray
    aggregates: list[tuple[int, int, int]]
    """x, y and radius of each, in pixels."""


def _noise(rng: np.random.Generator, cell_x: int, cell_y: int) -> np.ndarray:
    coarse = rng.random((_HEIGHT // cell_y + 2, _WIDTH // cell_x + 2), np.float32)
    return cv2.resize(coarse, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)


def _outline(rng: np.random.Generator) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, 200)
    radius = rng.uniform(0.36, 0.42) + sum(
        rng.uniform(0, 0.07) / wave * np.sin(wave * angle + rng.uniform(0, 7))
        for wave in (2, 3, 5, 9)
    )
    points = (0.5 + radius * np.stack([np.cos(angle), np.sin(angle)])).T * [_WIDTH, _HEIGHT]
    return cv2.fillPoly(np.zeros((_HEIGHT, _WIDTH), np.uint8), [points.astype(np.int32)], 1)


def _in_disc(rng: np.random.Generator, x: int, y: int, radius: int, spacing: int) -> np.ndarray:
    steps = np.arange(-radius, radius, spacing)
    lattice = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    points = rng.normal(lattice, spacing / 4)
    return points[np.hypot(*points.T) < radius * rng.uniform(0.9, 1.05, len(points))] + [x, y]


def _draw_nuclei(
    plane: np.ndarray, rng: np.random.Generator, at: np.ndarray, axes: tuple[int, int], dye: float
) -> None:
    sizes, angles, shades = rng.uniform(0.8, 1.2, (3, len(at)))
    for centre, size, angle, shade in zip(at.tolist(), sizes, angles, shades, strict=True):
        box = centre, (2 * axes[0] * size, 2 * axes[1] * size), 900 * angle
        cv2.ellipse(plane, box, dye * shade, -1)


def draw_phantom(rng: np.random.Generator, aggregates: int, staining: np.ndarray) -> Phantom:
    """Draw stroma and nests of large cells. `staining` scales the two dyes."""
    tissue = _outline(rng)
    eosin = 0.15 + 0.3 * _noise(rng, 60, 8) + 0.2 * _noise(rng, 180, 180)
    haematoxylin = np.full((_HEIGHT, _WIDTH), 0.06, np.float32)

    def inside(spread: float) -> tuple[int, int]:
        x, y = (0.5 + rng.uniform(-spread, spread, 2)) * [_WIDTH, _HEIGHT]
        return int(x), int(y)

    _draw_nuclei(haematoxylin, rng, rng.random((2200, 2)) * [_WIDTH, _HEIGHT], (10, 3), 0.9)
    for _ in range(rng.integers(4, 9)):
        centre, radius = inside(0.3), int(rng.integers(90, 190))
        cv2.circle(haematoxylin, centre, radius + 10, 0.25, -1)
        _draw_nuclei(haematoxylin, rng, _in_disc(rng, *centre, radius, 34), (13, 10), 0.8)
        cv2.circle(tissue, centre, radius // 4, 0, -1)
    # Every slide has scattered lymphocytes, so only their gathering tells the classes apart.
    _draw_nuclei(haematoxylin, rng, rng.random((500, 2)) * [_WIDTH, _HEIGHT], (6, 6), 1.5)
    planted = [(*inside(0.2), int(rng.integers(150, 220))) for _ in range(aggregates)]
    for x, y, radius in planted:
        for plane, value in ((tissue, 1), (haematoxylin, 0.25), (eosin, 0.25)):
            cv2.circle(plane, (x, y), radius, value, -1)
        _draw_nuclei(haematoxylin, rng, _in_disc(rng, x, y, radius, 14), (6, 6), 1.5)

    grain = (0.8 + 0.4 * _noise(rng, 3, 3)) * tissue
    dyes = cv2.GaussianBlur(cv2.merge([haematoxylin * grain, eosin * grain]), (3, 3), 0)
    density = cv2.transform(dyes, -(_DYES * staining[:, None]).T)
    return Phantom(cv2.convertScaleAbs(cv2.exp(density), alpha=244), planted)
