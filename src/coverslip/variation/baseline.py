"""A reference slide's fields, against which each rescan is measured."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coverslip.errors import FileError
from coverslip.slides.flat_images import is_patch
from coverslip.slides.grid import Tiling, plan_grid
from coverslip.slides.opening import open_slide, resolve_scale
from coverslip.stream.plan import Reading, SlideJob
from coverslip.variation.alignment import Landmarks, find_field, placement
from coverslip.variation.control import compare
from coverslip.variation.sampling import slide_tiles

_FIELDS, _FEWEST_FIELDS = 32, 3

Extra = Callable[[np.ndarray, np.ndarray], dict[str, float]]
"""More measures, from the reference's fields and the rescan's."""


@dataclass(frozen=True)
class Baseline:
    landmarks: Landmarks
    fields: np.ndarray
    centres_um: np.ndarray
    mpp: float

    @classmethod
    def of(cls, path: Path, slide_mpp: float | None, tiling: Tiling) -> "Baseline":
        with open_slide(path) as slide:
            mpp = resolve_scale(slide, slide_mpp).mpp
            # A coarse scan keeps its own scale, and a small one gets smaller fields.
            shortest_um = min(slide.bounds[2:]) * mpp
            scale = max(tiling.mpp, mpp)
            tiling = Tiling(max(min(tiling.tile_px, int(shortest_um / scale / 4)), 32), scale)
            landmarks, span = Landmarks.of(slide, mpp), plan_grid(slide, mpp, tiling).span0_px
        reading = Reading(tissue="all" if is_patch(path) else "detect")
        fields, coords = slide_tiles(SlideJob(path.stem, path, mpp, (tiling,), reading), _FIELDS, 0)
        return cls(landmarks, fields, (coords + span / 2) * mpp, span * mpp / tiling.tile_px)

    def measure(self, path: Path, slide_mpp: float | None, extra: Extra) -> dict[str, float]:
        with open_slide(path) as slide:
            mpp = resolve_scale(slide, slide_mpp).mpp
            landmarks = Landmarks.of(slide, mpp)
            matrix, quarters = placement(self.landmarks, landmarks, path)
            centres = self.centres_um @ matrix[:, :2].T + matrix[:, 2]
            found = [
                find_field(slide, mpp, centre, quarters, like, self.mpp)
                for centre, like in zip(centres, self.fields, strict=True)
            ]
        kept = [own is not None for own in found]
        if sum(kept) < max(_FEWEST_FIELDS, len(kept) / 4):
            raise FileError(
                f"{path}: shows {sum(kept)} of the reference's {len(kept)} fields. Look at it."
            )
        pair = self.fields[kept], np.stack([own for own in found if own is not None])
        glass = self.landmarks.glass, landmarks.glass
        return {"fields": sum(kept)} | compare(pair, glass, self.mpp) | extra(*pair)
