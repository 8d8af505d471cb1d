"""Cutting tiles from a slide, decoding each stored chunk once however many tiles share it."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from coverslip.slides.grid import Grid, best_level, grid_of
from coverslip.slides.slide import Box, ChunkKey, DamagedChunk, Slide

_CHUNKS_AT_ONCE = 12  # enough to repay a call to the reader, and few enough to stay in the cache

Overlap = tuple[ChunkKey, tuple[slice, slice], Box]
"""A chunk, the part of it that a tile needs, and where that part goes."""


@dataclass(slots=True)
class _Chunk:
    uses_left: int
    decoding: threading.Lock
    """Held by the thread that decodes it, until it is done."""
    pixels: np.ndarray | BaseException | None = None


def _times_covered(shape: tuple[int, int], starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """By boxes from (x, y) to (x, y). Each is marked at its corners, and the marks are summed."""
    (left, top), (right, bottom) = (np.clip(own, 0, shape[::-1]).T for own in (starts, ends))
    corners = np.zeros((shape[0] + 1, shape[1] + 1), np.int32)
    for y, x, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(corners, (y, x), np.int32(sign))
    return corners.cumsum(0, np.int32).cumsum(1, np.int32)[:-1, :-1]


class Cutter:
    """Serves each tile of `grids` once, to any thread, and frees a chunk after its last use.

    Taken row by row, that holds about one row of chunks, whatever the slide's height.
    """

    def __init__(self, slide: Slide, grids: Sequence[Grid]) -> None:
        self.slide = slide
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
            uses += _times_covered(shape, first, last + 1)

    def cut(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Return (tiles, side, side, 3) uint8 RGB, and which of them are undamaged."""
        tiles = np.empty((len(grid.cells), grid.side_px, grid.side_px, 3), np.uint8)
        sound: list[bool] = []
        group: list[list[Overlap]] = []
        for number, cell in enumerate(grid.cells.tolist(), 1):
            group.append(list(self._overlaps(grid, *cell)))
            if number == len(tiles) or len({o[0] for own in group for o in own}) >= _CHUNKS_AT_ONCE:
                chunks = self._take([overlap[0] for own in group for overlap in own])
                for own in group:
                    sound.append(not self._fill(tiles[len(sound)], grid, own, chunks))
                group = []
        return tiles, np.array(sound, bool)

    def cut_into(self, tile: np.ndarray, grid: Grid, column: float, row: float) -> list[Box]:
        """Fill `tile`, and return the parts of it that were damaged, which look like glass."""
        overlaps = list(self._overlaps(grid, column, row))
        return self._fill(tile, grid, overlaps, self._take([key for key, _, _ in overlaps]))

    def _fill(
        self, tile: np.ndarray, grid: Grid, overlaps: list[Overlap], chunks: dict[ChunkKey, _Chunk]
    ) -> list[Box]:
        side = grid.read_px // grid.reduction + 2 * grid.decoded_margin_px
        canvas = tile if side == grid.side_px else np.empty((side, side, 3), np.uint8)
        damage, pieces, covered = [], [], 0
        for key, inside, place in overlaps:
            pixels = chunks[key].pixels
            if isinstance(pixels, np.ndarray):
                pieces.append((place, pixels[inside]))
                covered += place.width * place.height
            elif isinstance(pixels, DamagedChunk):
                scale = grid.side_px / side
                damage.append(Box(*(int(np.ceil(value * scale)) for value in place)))
            elif pixels:
                raise pixels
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

    def _overlaps(self, grid: Grid, across: float, down: float) -> Iterator[Overlap]:
        stride, margin = grid.read_px // grid.reduction, grid.decoded_margin_px
        x, y = round(across * stride) - margin, round(down * stride) - margin
        side = stride + 2 * margin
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

    def _take(self, keys: list[ChunkKey]) -> dict[ChunkKey, _Chunk]:
        """One use for each key. What no other thread has begun is decoded here, in one call."""
        taken: dict[ChunkKey, _Chunk] = {}
        mine = []
        with (decoding := threading.Lock()):
            with self._lock:
                for key in keys:
                    level, row, column, reduction = key
                    if not (chunk := self._live.get(key) or taken.get(key)):
                        uses = int(self._uses[level, reduction][row, column])
                        chunk = self._live[key] = _Chunk(uses, decoding)
                        mine.append(key)
                    taken[key] = chunk
                    chunk.uses_left -= 1
                    if chunk.uses_left <= 0:
                        self._live.pop(key, None)
            try:
                decoded: list = self.slide.read_chunks(mine) if mine else []
            except BaseException as error:  # for every thread that needs them
                decoded = [error] * len(mine)
            for key, pixels in zip(mine, decoded, strict=True):
                taken[key].pixels = pixels
        for lock in {chunk.decoding for chunk in taken.values()}:
            with lock:
                pass
        return taken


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
