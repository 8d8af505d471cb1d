"""A slide's nuclei as picture tiles: dots from afar, and outlines from near."""

import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely

from coverslip.explain.layers import Layer
from coverslip.store.cells import open_cells

_OUTLINED_UP_TO_MPP, _DOT_UM, _REACH_UM = 1.1, 6, 40


class NucleiLayer:
    def __init__(self, path: Path, layer: Layer, mpp: float) -> None:
        with open_cells(path) as file:
            table = file.read(["x", "y", "class"])
        x, y = (table[axis].to_numpy() for axis in "xy")
        self._rows, self._mpp = np.argsort(y), mpp
        self._x, self._y = x[self._rows], y[self._rows]
        self._path, self._reading = path, threading.Lock()
        classes = table["class"].combine_chunks().dictionary_encode()
        colours = layer.colours(classes.dictionary.to_numpy(zero_copy_only=False))
        self._colours = colours.view(np.uint32)[classes.indices.to_numpy()[self._rows], 0]

    @cached_property
    def _outlines(self) -> Any:
        """Most of the file, which the view of a whole slide does not need."""
        with open_cells(self._path) as file:
            return file.read(["outline"])["outline"]

    def paint(self, box: tuple[int, ...], side_px: int) -> np.ndarray:
        left, top, span, _ = box
        step, reach = span / side_px, _REACH_UM / self._mpp
        band = slice(*np.searchsorted(self._y, [top - reach, top + span + reach]))
        near = band.start + np.flatnonzero(
            np.abs(self._x[band] - left - span / 2) < span / 2 + reach
        )
        if step * self._mpp <= _OUTLINED_UP_TO_MPP:
            picture = np.zeros((side_px, side_px, 4), np.uint8)
            with self._reading:
                outlines = self._outlines
            shapes = shapely.from_wkb([outlines[row].as_py() for row in self._rows[near].tolist()])
            for shape, colour in zip(
                shapes, self._colours[near, None].view(np.uint8).tolist(), strict=True
            ):
                ring = ((shapely.get_coordinates(shape) - (left, top)) / step - 0.5) * 8
                cv2.polylines(
                    picture, [ring.round().astype(np.int32)], True, colour, 1, cv2.LINE_8, 3
                )
            return picture
        dot = max(round(_DOT_UM / self._mpp / step), 1)
        dots = np.zeros((side_px + 2 * dot, side_px + 2 * dot), np.uint32)
        x, y = (
            ((own[near] - start) / step + dot / 2 + 0.5).astype(int).clip(0, side_px + dot)
            for own, start in ((self._x, left), (self._y, top))
        )
        for down, across in np.ndindex(dot, dot):
            dots[y + down, x + across] = self._colours[near]
        return dots[dot:-dot, dot:-dot, None].copy().view(np.uint8)
