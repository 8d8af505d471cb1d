"""From a stream of tiles' maps to nuclei, holding only a few rows of tiles."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from coverslip.cells.instances import Nuclei, Rules, label_nuclei, measure, outlines

BLOCK = (16, 4)
"""Columns and rows of tiles."""

Cell = tuple[int, int]


@dataclass(frozen=True)
class Block:
    tiles: dict[Cell, np.ndarray]
    """Its own and those around it, each (4, side, side)."""
    first: np.ndarray
    """The column and row of its own first tile."""
    size: np.ndarray


@dataclass(frozen=True)
class Found:
    """In the model's pixels, from the slide's corner."""

    nuclei: Nuclei
    points: np.ndarray
    owners: np.ndarray


def in_blocks(
    tiles: Iterable[tuple[Cell, np.ndarray]], size: Cell = BLOCK, shift: Cell = (0, 0)
) -> Iterator[Block]:
    """`tiles` come row by row. A nucleus may be centred on a tile that is missing."""
    held: dict[Cell, np.ndarray] = {}
    waiting: dict[Cell, set[Cell]] = {}

    def finished(before_row: float) -> Iterator[Block]:
        for place in sorted(waiting, key=lambda own: own[::-1]):
            first = np.multiply(place, size) + shift
            if first[1] + size[1] < before_row:
                yield Block(
                    {cell: held[cell] for cell in waiting.pop(place)}, first, np.array(size)
                )
        for cell in held.keys() - set().union(*waiting.values()):
            del held[cell]

    last_row = None
    for cell, maps in tiles:
        if cell[1] != last_row:
            yield from finished(last_row := cell[1])
        held[cell] = maps
        columns, rows = (
            {(own + step - start) // side for step in (-1, 0, 1)}
            for own, start, side in zip(cell, shift, size, strict=True)
        )
        for place in ((column, row) for column in columns for row in rows):
            waiting.setdefault(place, set()).add(cell)
    yield from finished(np.inf)


def find_nuclei(block: Block, rules: Rules) -> Found:
    """Those whose centre lies in the block itself, so that each belongs to just one."""
    cells, side = np.array(list(block.tiles)), next(iter(block.tiles.values())).shape[1]
    own = np.array([block.first, block.first + block.size]) * side
    start = np.maximum(own[0] - rules.halo_px, cells.min(axis=0) * side)
    end = np.minimum(own[1] + rules.halo_px, (cells.max(axis=0) + 1) * side)
    maps = np.zeros((4, *(end - start)[::-1]), np.uint8)
    for corner, tile in zip(cells * side, block.tiles.values(), strict=True):
        (left, top), (right, bottom) = np.clip([start - corner, end - corner], 0, side)
        x, y = np.maximum(corner - start, 0)
        maps[:, y : y + bottom - top, x : x + right - left] = tile[:, top:bottom, left:right]
    labels = label_nuclei(maps, rules)
    nuclei = measure(labels, maps, rules)
    centres = (nuclei.xy + start).round(6)  # the last digits depend on the block's corner
    nuclei = nuclei[((centres >= own[0]) & (centres < own[1])).all(axis=1)]
    points, owners = outlines(labels, nuclei)
    nuclei.xy[:] = (nuclei.xy + start).round(6)
    return Found(nuclei, points + start, owners)
