"""Attention maps, drawn from the stored features' coordinates on one scale for all slides."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from coverslip.features.feature_set import FeatureSet
from coverslip.learn.validation import Validation
from coverslip.slides.preview import Preview, read_preview, to_jpeg
from coverslip.store.folder import OutputFolder

# Other tools' coordinates keep their own meaning, which the column names state.
_COORDINATES = {
    "corner_px": ["x", "y"],
    "corner_um": ["x_um", "y_um"],
    "centre_px": ["x_centre", "y_centre"],
}


@dataclass(frozen=True)
class AttentionScale:
    """Logarithmic, from an average tile's attention up to `top` times that."""

    top: float

    @classmethod
    def of(cls, attention: Iterable[np.ndarray]) -> "AttentionScale":
        return cls(max(float(np.quantile([shares.max() for shares in attention], 0.9)), 2.0))

    def colours(self, attention: np.ndarray) -> np.ndarray:
        """(tiles, 4) RGBA. Cold tiles are the clearer, so that the tissue shows through."""
        heat = np.log(np.maximum(attention, 1)) / np.log(self.top)
        levels = np.rint(255 * heat.clip(0, 1)).astype(np.uint8)[:, None]
        rgb = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[:, 0, ::-1]
        return np.hstack([rgb, 100 + levels // 3])


def draw_map(
    preview: Preview, coords: np.ndarray, span0_px: float, colours: np.ndarray
) -> np.ndarray:
    """Lay one colour on each tile, over the slide in grey."""
    grey = np.repeat(cv2.cvtColor(preview.rgb, cv2.COLOR_RGB2GRAY)[..., None], 3, axis=2)
    scale = np.divide(grey.shape[1::-1], preview.box0_px[2:])
    starts, ends = (
        np.rint((corner - preview.box0_px[:2]) * scale).astype(int).clip(0).tolist()
        for corner in (coords, coords + span0_px)
    )
    painted = np.zeros((*grey.shape[:2], 4), np.uint8)
    for (left, top), (right, bottom), colour in zip(starts, ends, colours, strict=True):
        painted[top:bottom, left:right] = colour
    alpha = painted[..., 3].astype(np.float32) / 255
    return cv2.blendLinear(painted[..., :3].copy(), grey, alpha, 1 - alpha)


def write_heatmaps(
    validation: Validation, features: FeatureSet, out: OutputFolder
) -> dict[str, Path]:
    """Write each file's tile scores and map. Return the maps by sample."""
    maps = {}
    scale = AttentionScale.of(validation.attention.values())
    for sample, attention in validation.attention.items():
        stored = features.read(features.files[sample]) if sample in features.files else None
        if stored is None or stored.coords is None:
            continue
        name = f"heatmaps/{validation.final.card.folder}/{sample}"
        columns = _COORDINATES[stored.attrs.get("coords_are", "corner_px")]
        out.write(
            f"{name}.csv", pd.DataFrame(stored.coords, columns=columns).assign(attention=attention)
        )
        if preview := read_preview(features.files[sample]):
            span = stored.attrs["tile_px_level0"]
            picture = draw_map(preview, stored.coords, span, scale.colours(attention))
            maps[sample] = out.write(f"{name}.jpg", to_jpeg(picture))
    return maps
