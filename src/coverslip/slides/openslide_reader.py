"""Every format that OpenSlide reads and that has no faster path."""

import threading
from pathlib import Path

import numpy as np
import openslide
from PIL import ImageCms, ImageColor

from coverslip.slides.dicom import series_of
from coverslip.slides.slide import Box, DamagedChunk, Level, Slide, flatten_alpha
from coverslip.store.keys import fingerprint, key_of

_CHUNK_PX = 512


class OpenSlideReader(Slide):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle = openslide.OpenSlide(path)
        self._reopening = threading.Lock()
        self._properties = properties = dict(self._handle.properties)
        self.format = properties["openslide.vendor"]
        sizes = zip(self._handle.level_dimensions, self._handle.level_downsamples, strict=True)
        self.levels = [Level(w, h, factor, _CHUNK_PX, _CHUNK_PX) for (w, h), factor in sizes]
        if "openslide.mpp-x" in properties:
            mpp = properties["openslide.mpp-x"]
            self.claimed_mpp = float(mpp), float(properties.get("openslide.mpp-y", mpp))
        self.magnification = float(properties.get("openslide.objective-power", 0)) or None
        try:
            if profile := self._handle.color_profile:
                self.icc_profile = profile.tobytes()
        except (OSError, ImageCms.PyCMSError):
            self.icc_profile = b"malformed"  # which only --icc then refuses
        if colour := properties.get("openslide.background-color"):
            self.background = ImageColor.getrgb(f"#{colour}")[:3]

    @property
    def bounds(self) -> Box:
        whole = super().bounds._asdict()
        return Box(*(int(self._properties.get(f"openslide.bounds-{k}") or whole[k]) for k in whole))

    def read_chunk(self, level: int, row: int, column: int, reduction: int) -> np.ndarray:
        step = _CHUNK_PX * self.levels[level].downsample
        region = (round(column * step), round(row * step)), level, (_CHUNK_PX, _CHUNK_PX)
        try:
            rgba = self._handle.read_region(*region)
        except openslide.OpenSlideError:
            # One error spoils a handle for all threads, so only a new one can tell whose it was.
            with self._reopening:
                try:
                    fresh = openslide.OpenSlide(self.path)
                    rgba = fresh.read_region(*region)
                except openslide.OpenSlideError as error:
                    raise DamagedChunk(str(error)) from None
                self._handle = fresh
        return flatten_alpha(np.asarray(rgba), self.background)

    def fingerprint(self) -> str:
        parts = sorted(self.path.with_suffix("").glob("*")) if self.format == "mirax" else []
        parts = series_of(self.path) if self.format == "dicom" else parts
        files = sorted(fingerprint(part) for part in {self.path, *parts} if part.is_file())
        return key_of(files, self._properties.get("openslide.quickhash-1"))

    def close(self) -> None:
        self._handle.close()
