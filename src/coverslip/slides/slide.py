"""What every slide format provides: levels, cut into chunks that decode on their own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from coverslip.errors import FileError
from coverslip.store.keys import fingerprint

MAX_CHUNK_PIXELS = 1_000_000_000
ChunkKey = tuple[int, int, int, int]
"""level, row, column, reduction"""


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Level:
    width: int
    height: int
    downsample: float
    chunk_width: int
    chunk_height: int
    max_reduction: int = 1
    """The largest power of two by which the decoder itself can shrink a chunk."""


class DamagedChunk(Exception):
    """One chunk cannot be decoded. The rest of the slide may be sound."""


class Slide(ABC):
    """An open slide. `read_chunk` may be called from several threads."""

    path: Path
    format: str
    levels: list[Level]
    claimed_mpp: tuple[float, float] | None = None
    """Microns per level-0 pixel along x and y, as the file states them, plausible or not."""
    scale_may_be_for_print = False
    magnification: float | None = None
    """The objective that the header names. It never decides a scale."""
    background: tuple[int, int, int] = (255, 255, 255)
    icc_profile: bytes | None = None
    convert_colour: Callable[[np.ndarray], np.ndarray] | None = None
    waited_s = 0.0
    """The time that reading has waited for storage."""

    @abstractmethod
    def read_chunk(self, level: int, row: int, column: int, reduction: int) -> np.ndarray | None:
        """Decode one chunk to (height, width, 3) uint8 RGB. None means that it was not scanned."""

    def read_chunks(self, keys: Sequence[ChunkKey]) -> list[np.ndarray | DamagedChunk | None]:
        def read(key: ChunkKey) -> np.ndarray | DamagedChunk | None:
            try:
                return self.read_chunk(*key)
            except DamagedChunk as damage:
                return damage

        return list(map(read, keys))

    @abstractmethod
    def close(self) -> None: ...

    @property
    def bounds(self) -> Box:
        """The scanned part, in level-0 pixels."""
        return Box(0, 0, self.levels[0].width, self.levels[0].height)

    def fingerprint(self) -> str:
        return fingerprint(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def require_chunk_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_CHUNK_PIXELS:
        raise FileError(
            f"{path}: {width:,} by {height:,} px would have to be decoded at once, past the limit "
            f"of {MAX_CHUNK_PIXELS:,} pixels. Convert it to a tiled pyramidal TIFF."
        )


def true_downsample(base: tuple[int, int], size: tuple[int, int]) -> float:
    """The factor between two levels. Sizes are rounded, so a whole number that fits is the one."""
    ratio = (base[0] / size[0] + base[1] / size[1]) / 2
    # A pyramid is built by repeated division, so a power of two is likelier than its neighbour.
    for whole in (2 ** round(np.log2(ratio)), round(ratio)):
        if all(abs(full / whole - side) <= 1 for full, side in zip(base, size, strict=True)):
            return float(whole)
    return ratio


def flatten_alpha(rgba: np.ndarray, background: tuple[int, int, int]) -> np.ndarray:
    """Lay (..., 4) uint8 pixels on the background, so that unscanned areas look like glass."""
    if rgba[..., 3].min() == 255:
        return rgba[..., :3]
    alpha = rgba[..., 3:].astype(np.float32) / 255
    return (rgba[..., :3] * alpha + np.array(background, np.float32) * (1 - alpha) + 0.5).astype(
        np.uint8
    )
