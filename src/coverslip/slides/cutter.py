"""Cutting tiles from a slide, decoding each stored chunk once however many tiles share it."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from coverslip.progress import Stopwatch
from coverslip.slides.grid import Grid, best_level, grid_of
from coverslip.slides.slide import Box, DamagedChunk, Slide

ChunkKey = tuple[int, int, int, int]
"""level, row, column, reduction"""


@dataclass(slots=True)
class _Chunk:
    uses_left: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    decoded: bool = False
    damaged: bool = False
    pixels: np.ndarray | None = None


class Cutter:
    """Serves each tile of `grids` once, to any thread, and frees a chunk after its last use.

    Taken row by row, that holds about one row of chunks, whatever the slide's height.
    """

    def __init__(self, slide: Slide, grids: Sequence[Grid]) -> None:
        self.slide, self.spent = slide, Stopwatch()
        self._lock = threading.Lock()
        self._live: dict[ChunkKey, _Chunk] = {}
        self._uses: dict[tuple[int, int], np.ndarray] = {}
        for grid in grids:
            level = slide.levels[grid.level]
            chunk = np.array([level.chunk_width, level.chunk_height])
            shape = -(-level.height // level.chunk_height), -(-level.width // level.chunk_width)
            uses = self._uses.setdefault((grid.level, grid.reduction), np.zeros(shape, np.int32))
            margin = grid.decoded_margin_px * grid.reduction
            first = (grid.cells * grid.read_px - margin).clip(0) // chunk
            last = ((grid.cells + 1) * grid.read_px + margin - 1) // chunk
            for (left, top), (right, bottom) in zip(first.tolist(), last.tolist(), strict=True):
                uses[top : bottom + 1, left : right + 1] += 1

    def cut(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Return (tiles, side, side, 3) uint8 RGB, and which of them are undamaged."""
        tiles = np.empty((len(grid.cells), grid.side_px, grid.side_px, 3), np.uint8)
        cells = grid.cells.tolist()
        sound = [
            not self.cut_into(tile, grid, *cell) for tile, cell in zip(tiles, cells, strict=True)
        ]
        return tiles, np.array(sound, bool)

    def cut_into(self, tile: np.ndarray, grid: Grid, column: float, row: float) -> list[Box]:
        """Fill `tile`, and return the parts of it that were damaged, which look like glass."""
        stride, margin = grid.read_px // grid.reduction, grid.decoded_margin_px
        left, top, side = (
            round(column * stride) - margin,
            round(row * stride) - margin,
            stride + 2 * margin,
        )
        canvas = tile if side == grid.side_px else np.empty((side, side, 3), np.uint8)
        damage, covered = [], 0
        pieces = []
        for key, inside, place in self._overlaps(grid, left, top, side):
            chunk = self._take(key)
            if chunk.damaged:
                scale = grid.side_px / side
                damage.append(Box(*(int(np.ceil(value * scale)) for value in place)))
            elif chunk.pixels is not None:
                pieces.append((place, chunk.pixels[inside]))
                covered += place.width * place.height
        if covered < side * side:
            canvas[:] = self.slide.background
        for (x, y, width, height), pixels in pieces:
            canvas[y : y + height, x : x + width] = pixels
        if canvas is not tile:
            method = cv2.INTER_AREA if side > grid.side_px else cv2.INTER_LINEAR
            cv2.resize(canvas, tile.shape[:2], dst=tile, interpolation=method)
        if self.slide.convert_colour:
            tile[:] = self.slide.convert_colour(tile)
        return damage

    def _overlaps(
        self, grid: Grid, x: int, y: int, side: int
    ) -> Iterator[tuple[ChunkKey, tuple[slice, slice], Box]]:
        """Each chunk under a square, the part of it that is needed, and where that part goes."""
        level, reduction = self.slide.levels[grid.level], grid.reduction
        width, height = level.chunk_width // reduction, level.chunk_height // reduction
        # Stored tiles run past the image's edge, where they hold filler.
        right = min(x + side, -(-level.width // reduction))
        bottom = min(y + side, -(-level.height // reduction))
        if right <= x or bottom <= y:
            return
        for row in range(max(y, 0) // height, -(-bottom // height)):
            y0, y1 = max(y, row * height), min(bottom, (row + 1) * height)
            for column in range(max(x, 0) // width, -(-right // width)):
                x0, x1 = max(x, column * width), min(right, (column + 1) * width)
                inside = (
                    slice(y0 - row * height, y1 - row * height),
                    slice(x0 - column * width, x1 - column * width),
                )
                key = grid.level, row, column, reduction
                yield key, inside, Box(x0 - x, y0 - y, x1 - x0, y1 - y0)

    def _take(self, key: ChunkKey) -> _Chunk:
        level, row, column, reduction = key
        with self._lock:
            chunk = self._live.get(key)
            if chunk is None:
                chunk = self._live[key] = _Chunk(int(self._uses[level, reduction][row, column]))
            chunk.uses_left -= 1
            if chunk.uses_left <= 0:
                del self._live[key]
        with chunk.lock:
            if not chunk.decoded:
                try:
                    with self.spent.on("disk", idle_only=True):
                        chunk.pixels = self.slide.read_chunk(*key)
                except DamagedChunk:
                    chunk.damaged = True
                chunk.decoded = True
        return chunk


def read_square(slide: Slide, x0: float, y0: float, span0_px: float, side_px: int) -> np.ndarray:
    """Any square of the slide, placed to the nearest pixel of the level that it is read from."""
    level = best_level(slide, span0_px / side_px)
    downsample = slide.levels[level].downsample
    grid = grid_of(
        slide, level, max(round(span0_px / downsample), 1), side_px, np.empty((0, 2), int)
    )
    tile = np.empty((side_px, side_px, 3), np.uint8)
    Cutter(slide, [grid]).cut_into(tile, grid, x0 / grid.span0_px, y0 / grid.span0_px)
    return tile
