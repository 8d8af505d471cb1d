"""Writing a tiled JPEG pyramid in the layout of an Aperio SVS file."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

from coverslip.store.atomic import atomic


def write_pyramid(path: Path, rgb: np.ndarray, mpp: float, note: str) -> None:
    description = f"Aperio Image Library (compatible)\n{note}|MPP = {mpp}"
    with atomic(path) as partial, tifffile.TiffWriter(partial) as tiff:
        while True:
            tiff.write(
                rgb,
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 85},
                description=description,
                metadata=None,
            )
            if max(rgb.shape) <= 1024:
                break
            rgb = cv2.resize(rgb, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
