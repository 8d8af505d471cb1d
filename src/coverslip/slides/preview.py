"""The picture and tissue mask kept in a feature file, so that reports need not reopen the slide."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import h5py
import numpy as np
import simplejpeg

from coverslip.slides.overview import Overview
from coverslip.store.features import open_features

_MAX_SIDE_PX = 1024


@dataclass(frozen=True)
class Preview:
    rgb: np.ndarray
    tissue: np.ndarray
    box0_px: np.ndarray
    """x, y, width and height of the picture, in level-0 pixels."""


def to_jpeg(rgb: np.ndarray, quality: int = 85) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), quality)


def resize_to(image: np.ndarray, longest_px: int) -> np.ndarray:
    scale = longest_px / max(image.shape[:2])
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def write_preview(file: h5py.File, overview: Overview, tissue: np.ndarray) -> None:
    side = min(max(tissue.shape), _MAX_SIDE_PX)
    group = file.create_group("preview")
    group["jpeg"] = np.frombuffer(to_jpeg(resize_to(overview.rgb, side)), np.uint8)
    mask = resize_to(tissue.astype(np.uint8) * 255, side) > 127
    group.create_dataset("tissue", data=mask.astype(np.uint8), compression="gzip")
    size0_px = np.multiply(tissue.shape[::-1], overview.downsample)
    group.attrs["box0_px"] = [*overview.origin0_px, *size0_px]


def read_preview(path: Path) -> Preview | None:
    with open_features(path) as file:
        if "format_version" not in file.attrs or "preview" not in file:
            return None
        group = file["preview"]
        rgb = simplejpeg.decode_jpeg(group["jpeg"][()].tobytes())
        return Preview(rgb, group["tissue"][()] > 0, group.attrs["box0_px"])
