"""Finding the same fields in a rescan, with no resampling that would change their sharpness."""

from dataclasses import dataclass

import cv2
import numpy as np

from coverslip.errors import FileError
from coverslip.slides.cutter import read_square
from coverslip.slides.slide import Slide

_PICTURE_PX, _FEWEST_MATCHES = 1024, 10
_MOST_DEGREES, _MOST_STRETCH, _LEAST_LIKENESS = 4, 0.05, 0.4


def _contrast(rgb: np.ndarray) -> np.ndarray:
    """Grey, at one contrast however faded it is."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return ((grey - grey.mean()) * (45 / max(grey.std(), 1e-3)) + 140).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Landmarks:
    places_um: np.ndarray
    descriptions: np.ndarray | None
    step_um: float
    glass: np.ndarray
    """The colour of the brightest parts."""

    @classmethod
    def of(cls, slide: Slide, mpp: float) -> "Landmarks":
        x, y, *size = slide.bounds
        side = min(_PICTURE_PX, max(size))
        step = max(size) / side
        width, height = (max(int(own / step), 1) for own in size)
        rgb = read_square(slide, x, y, max(size), side)[:height, :width]
        points, descriptions = cv2.SIFT.create(2000).detectAndCompute(_contrast(rgb), None)
        places = (np.reshape([point.pt for point in points], (-1, 2)) + 0.5) * step + (x, y)
        smooth = cv2.blur(rgb.astype(np.float32), (5, 5)).reshape(-1, 3)
        light = smooth.sum(axis=1)
        # All of the glass, since its brightest part alone is brighter in a noisier scan.
        glass = np.median(smooth[light >= 0.96 * np.quantile(light, 0.95)], axis=0)
        return cls(places * mpp, descriptions, step * mpp, glass)


def placement(reference: Landmarks, rescan: Landmarks, name: object) -> tuple[np.ndarray, int]:
    """The map from the reference's microns to the rescan's, and its quarter turns."""
    matrix, inliers = None, np.zeros(0)
    if min(len(reference.places_um), len(rescan.places_um)) >= _FEWEST_MATCHES:
        near = cv2.BFMatcher().knnMatch(reference.descriptions, rescan.descriptions, 2)
        rows = [(a.queryIdx, a.trainIdx) for a, b in near if a.distance < 0.8 * b.distance]
        if len(rows) >= _FEWEST_MATCHES:
            ours, theirs = np.transpose(rows)
            places = reference.places_um[ours], rescan.places_um[theirs]
            matrix, inliers = cv2.estimateAffinePartial2D(
                *places, ransacReprojThreshold=3 * reference.step_um
            )
    if matrix is None or inliers.sum() < _FEWEST_MATCHES:
        raise FileError(
            f"{name}: cannot be aligned. It is another slide, or too blurred. Look at it."
        )
    turn = complex(*matrix[:, 0])
    quarters = round(np.angle(turn) / (np.pi / 2))
    if (
        abs(np.degrees(np.angle(turn)) - 90 * quarters) > _MOST_DEGREES
        or abs(abs(turn) - 1) > _MOST_STRETCH
    ):
        raise FileError(f"{name}: is tilted, or has another scale than it states. Scan it again.")
    return matrix, quarters


def find_field(
    slide: Slide,
    slide_mpp: float,
    centre_um: np.ndarray,
    quarters: int,
    like: np.ndarray,
    mpp: float,
) -> np.ndarray | None:
    """The pixels that match `like` near that place, or None."""
    side = len(like) * 3 // 2
    span = side * mpp / slide_mpp
    left, top = centre_um / slide_mpp - span / 2
    around = np.rot90(read_square(slide, left, top, span, side), quarters)
    scores = cv2.matchTemplate(
        _contrast(np.ascontiguousarray(around)), _contrast(like), cv2.TM_CCOEFF_NORMED
    )
    _, best, _, (x, y) = cv2.minMaxLoc(scores)
    corner = centre_um / slide_mpp - len(like) * mpp / slide_mpp / 2 - slide.bounds[:2]
    inside = (corner >= 0).all() and (
        corner + len(like) * mpp / slide_mpp <= slide.bounds[2:]
    ).all()
    return (
        around[y : y + len(like), x : x + len(like)] if inside and best >= _LEAST_LIKENESS else None
    )
