"""A slide's picture, masks and tile counts, kept in its feature file for reports."""

from dataclasses import dataclass, field
from pathlib import Path

import cv2
import h5py
import numpy as np
import simplejpeg

from coverslip.slides.overview import Overview
from coverslip.store.features import is_ours, open_features

_MAX_SIDE_PX = 1024
DROP_REASONS = ("damaged", "blurred", "white")


@dataclass(frozen=True)
class Preview:
    rgb: np.ndarray
    tissue: np.ndarray
    ink: np.ndarray
    box0_px: np.ndarray
    """x, y, width and height of the picture, in level-0 pixels."""
    tiles: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    """Tiles on tissue that were not used, by reason."""

    def concerns(self) -> dict[str, float]:
        """What a person should look at, each with a weight from 0 to 1."""
        tissue, ink = self.tissue.mean(), self.ink.mean()
        tried = max(self.tiles + sum(self.dropped.values()), 1)
        found = {f"{n:,} {reason} dropped": n / tried for reason, n in self.dropped.items() if n}
        if not self.tiles:
            found["no tile used"] = 2.0
        elif not 0.01 <= tissue <= 0.95:
            found[f"tissue covers {tissue:.1%}"] = 0.5 if tissue < 0.01 else 0.1
        if ink > 0.01 * tissue:
            found[f"ink is {ink / (ink + tissue):.0%} of what was found"] = ink / (ink + tissue)
        return found


def to_jpeg(rgb: np.ndarray, quality: int = 85) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), quality)


def resize_to(image: np.ndarray, longest_px: int) -> np.ndarray:
    if image.dtype == bool:
        return resize_to(image.astype(np.uint8) * 255, longest_px) > 127
    scale = longest_px / max(image.shape[:2])
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def make_preview(overview: Overview, tissue: np.ndarray, ink: np.ndarray) -> Preview:
    side = min(max(tissue.shape), _MAX_SIDE_PX)
    box = np.array([*overview.origin0_px, *np.multiply(tissue.shape[::-1], overview.downsample)])
    rgb, tissue, ink = (resize_to(image, side) for image in (overview.rgb, tissue, ink))
    return Preview(rgb, tissue, ink, box)


def write_preview(file: h5py.File, preview: Preview) -> None:
    group = file.create_group("preview")
    group["jpeg"] = np.frombuffer(to_jpeg(preview.rgb), np.uint8)
    for name, mask in (("tissue", preview.tissue), ("ink", preview.ink)):
        group.create_dataset(name, data=mask.astype(np.uint8), compression="gzip")
    group.attrs["box0_px"] = preview.box0_px
    file.attrs.update({f"{why}_tiles": preview.dropped.get(why, 0) for why in DROP_REASONS})
    file.attrs["concern"] = sum(preview.concerns().values())


def read_preview(path: Path) -> Preview | None:
    """None for another tool's file."""
    if not h5py.is_hdf5(path):
        return None
    with open_features(path) as file:
        if not is_ours(file) or "preview" not in file:
            return None
        group = file["preview"]
        return Preview(
            simplejpeg.decode_jpeg(group["jpeg"][()].tobytes()),
            group["tissue"][()] > 0,
            group["ink"][()] > 0,
            group.attrs["box0_px"],
            len(file["features"]) if "features" in file else int(file.attrs["tiles"]),
            {why: int(file.attrs[f"{why}_tiles"]) for why in DROP_REASONS},
        )
