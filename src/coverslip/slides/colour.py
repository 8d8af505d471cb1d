"""Applying an embedded ICC profile."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from coverslip.errors import FileError


def to_srgb(profile: bytes, path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """A function from (height, width, 3) uint8 in the profile's colours to sRGB."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except (OSError, ImageCms.PyCMSError) as error:
        raise FileError(
            f"{path}: its ICC profile is unusable ({error}). Leave out --icc."
        ) from None
    return lambda rgb: np.asarray(transform.apply(Image.fromarray(rgb)))
