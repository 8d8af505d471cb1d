"""DICOM: which files make one slide, and a reader for the series that OpenSlide refuses."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from coverslip.errors import FileError
from coverslip.slides.slide import DamagedChunk, Level, Slide, true_downsample
from coverslip.store.keys import fingerprint, key_of


def is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM" and path.name != "DICOMDIR"
    except OSError:
        return False


def _header(path: Path, *tags: str) -> Any:
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=True, specific_tags=list(tags))


def group_series(paths: Iterable[Path]) -> list[list[Path]]:
    """The files of each series, the one with the most pixels first."""
    series = defaultdict(list)
    for path in paths:
        try:
            header = _header(path, "SeriesInstanceUID", "TotalPixelMatrixColumns")
            name, width = header.SeriesInstanceUID, header.TotalPixelMatrixColumns
        except Exception:  # it stands alone, and opening it names the fault
            name, width = path.name, 0
        series[path.parent, name].append((-width, path))
    return [[path for _, path in sorted(files)] for files in series.values()]


def series_of(path: Path) -> list[Path]:
    groups = group_series(filter(is_dicom, path.parent.iterdir()))
    return next((files for files in groups if path in files), [path])


class DicomReader(Slide):
    format = "dicom"

    def __init__(self, path: Path) -> None:
        try:
            from wsidicom import WsiDicom
        except ImportError:
            raise FileError(
                f"{path}: OpenSlide cannot read this DICOM series. Run `pip install wsidicom`."
            ) from None
        self.path, self._files = path, series_of(path)
        try:
            self._slide = WsiDicom.open(self._files)
            self._stored = list(self._slide.levels)
            self.claimed_mpp = self._slide.mpp.width, self._slide.mpp.height
        except Exception as error:  # its errors share no base
            raise FileError(
                f"{path}: not a whole DICOM slide ({error}). Copy every file of its series."
            ) from None
        sizes = [(level.size.width, level.size.height) for level in self._stored]
        self.levels = [
            Level(*size, true_downsample(sizes[0], size), lv.tile_size.width, lv.tile_size.height)
            for size, lv in zip(sizes, self._stored, strict=True)
        ]
        light_paths = _header(self._files[0], "OpticalPathSequence").get("OpticalPathSequence")
        self.icc_profile = light_paths[0].get("ICCProfile") if light_paths else None

    def read_chunk(self, level: int, row: int, column: int, reduction: int) -> np.ndarray:
        try:
            tile = self._slide.read_tile(self._stored[level].level, (column, row))
        except Exception as error:
            raise DamagedChunk(str(error)) from None
        return np.asarray(tile.convert("RGB"))

    def fingerprint(self) -> str:
        return key_of(sorted(map(fingerprint, self._files)))

    def close(self) -> None:
        self._slide.close()
