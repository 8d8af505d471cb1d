"""Writing a tiled JPEG pyramid in the layout of an Aperio SVS file."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

from coverslip.store.atomic import atomic


def write_pyramid(path: Path, rgb: np.ndarray, mpp: float, note: str) -> None:
    description = f"Aperio Image Library (compatible)\n{note}|MPP = {mpp}"
    levels = [rgb]
    while max(levels[-1].shape) > 1024:
        levels.append(cv2.resize(levels[-1], None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA))
    # The second image of an SVS is an untiled thumbnail.
    images = [(rgb, True), (levels[-1], False), *((level, True) for level in levels[1:])]
    with atomic(path) as partial, tifffile.TiffWriter(partial) as tiff:
        for image, tiled in images:
            tiff.write(
                image,
                tile=(256, 256) if tiled else None,
                compression="jpeg",
                compressionargs={"level": 85},
                description=description,
                metadata=None,
            )
