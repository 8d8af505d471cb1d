"""What the viewer shows. Slides and maps are asked for by number, so no request names a file."""

import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np

from coverslip.cohort.matching import FileIndex
from coverslip.cohort.sources import find_samples
from coverslip.errors import CoverslipError, FileError
from coverslip.explain.atlas import Atlas
from coverslip.explain.layers import top_rows
from coverslip.ledger import Ledger
from coverslip.slides.cutter import read_square
from coverslip.slides.grid import best_level
from coverslip.slides.opening import open_slide
from coverslip.slides.painting import OUTLINE_RGB, paint
from coverslip.slides.preview import Preview, read_preview, to_jpeg
from coverslip.slides.slide import Slide
from coverslip.viewer.nuclei import NucleiLayer

TILE_PX = 256
_MOST_SHRINKING = 6  # beyond that, as without a pyramid, the stored small picture stands in
_TOP_TILES, _KEPT = 6, 8


def _remembered(read: Callable[..., Any], most: int) -> Callable[..., Any]:
    """A browser asks for six tiles at once, and only the first should read the file."""
    cached, turn = lru_cache(most)(read), threading.Lock()

    def in_turn(*key: int) -> Any:
        with turn:
            return cached(*key)

    return in_turn


def _png(rgba: np.ndarray) -> bytes:
    return bytes(imagecodecs.png_encode(rgba, level=1, filter=imagecodecs.PNG.FILTER.NONE))


def _box(step: int, column: int, row: int) -> tuple[int, int, int, int]:
    """A tile whose pixels are each 2 ** step of the slide's."""
    span = TILE_PX << step
    return column * span, row * span, span, span


def _from_preview(
    image: np.ndarray, preview: Preview, box: tuple[int, ...], fill: int, how: int
) -> np.ndarray:
    scale = np.divide(image.shape[1::-1], preview.box0_px[2:])
    stride = box[2] / TILE_PX * scale
    shift = (box[:2] - preview.box0_px[:2]) * scale + stride / 2 - 0.5
    matrix, size = np.c_[np.diag(stride), shift], (TILE_PX, TILE_PX)
    return cv2.warpAffine(
        image, matrix, size, flags=how | cv2.WARP_INVERSE_MAP, borderValue=[fill] * 3
    )


class Content:
    def __init__(self, folder: Path, moved: Path | None) -> None:
        self._folder, self._atlas = folder, Atlas.read(folder)
        self._samples, self._entries = zip(*self._atlas.slides.items(), strict=True)
        self._paths = [entry.path and folder / entry.path for entry in self._entries]
        if moved:
            found = find_samples([moved], Ledger(silent=True), wants_images=True).samples
            index = FileIndex(found)
            named = (index.files(sample) for sample in self._samples)
            self._paths = [found[own[0]].path if len(own) == 1 else None for own in named]
            if not any(self._paths):
                raise CoverslipError(f"{moved}: holds none of the run's slides. Check --slides.")
        # A slide that drops out is closed when its last reader is done with it.
        for name, most in (("_slide", _KEPT), ("_preview", _KEPT), ("_map", _KEPT), ("_nuclei", 1)):
            setattr(self, name, _remembered(getattr(self, name), most))

    def _slide(self, number: int) -> Slide | str:
        """Or why it cannot be shown."""
        path, entry = self._paths[number], self._entries[number]
        if not path or not path.exists():
            return "Its file is not at hand, so only a small picture is shown. Give --slides."
        try:
            slide = open_slide(path, icc=entry.icc)
        except FileError as error:
            return str(error)
        if [slide.levels[0].width, slide.levels[0].height] != entry.size_px:
            return f"{path.name} has another size than the slide that was mapped."
        return slide

    def _preview(self, number: int) -> Preview | None:
        path = self._folder / self._entries[number].preview
        return read_preview(path) if path.is_file() else None

    def _map(self, maps: int, number: int, layer: int) -> tuple[np.ndarray, ...]:
        own = self._atlas.maps[maps]
        tiles = own.read(self._folder, self._samples[number])
        values = tiles[own.layers[layer].column].to_numpy()
        return tiles[["x", "y"]].to_numpy(), values, own.layers[layer].colours(values)

    def _nuclei(self, maps: int, number: int) -> NucleiLayer:
        path, (layer,) = (
            self._folder / f"{self._samples[number]}.parquet",
            self._atlas.maps[maps].layers,
        )
        return NucleiLayer(path, layer, self._entries[number].mpp)

    def index(self) -> dict[str, Any]:
        """Each set of maps lists its slides with the worst errors first."""
        number = {sample: place for place, sample in enumerate(self._samples)}
        maps = [
            {
                "title": own.title,
                "layers": [{"title": layer.title} | layer.legend for layer in own.layers],
                "cases": [
                    {"slide": number[sample]} | vars(case)
                    for sample, case in sorted(own.cases.items(), key=lambda one: -one[1].error)
                ],
            }
            for own in self._atlas.maps
        ]
        slides = [
            {"name": sample, "size": entry.size_px, "origin": entry.origin_px, "mpp": entry.mpp}
            | {"outlines": bool(entry.outlines)}
            for sample, entry in self._atlas.slides.items()
        ]
        return {"title": self._folder.name, "slides": slides, "maps": maps}

    def about(self, number: int) -> dict[str, Any]:
        slide, preview = self._slide(number), self._preview(number)
        box = preview.box0_px.tolist() if preview else [0, 0, *self._entries[number].size_px]
        return {"box": box, "notice": slide if isinstance(slide, str) else ""}

    def _pixels(self, number: int, box: tuple[int, ...]) -> bytes:
        slide, wanted = self._slide(number), box[2] / TILE_PX
        if isinstance(slide, Slide):
            shrinking = wanted / slide.levels[best_level(slide, wanted)].downsample
            if shrinking <= _MOST_SHRINKING:
                return to_jpeg(read_square(slide, box[0], box[1], box[2], TILE_PX))
        if not (preview := self._preview(number)):
            raise LookupError
        return to_jpeg(_from_preview(preview.rgb, preview, box, 255, cv2.INTER_LINEAR))

    def tile(self, number: int, step: int, column: int, row: int) -> bytes:
        return self._pixels(number, _box(step, column, row))

    def square(self, number: int, x: int, y: int, span: int) -> bytes:
        return self._pixels(number, (x, y, max(span, 1), max(span, 1)))

    def tissue(self, number: int, step: int, column: int, row: int) -> bytes:
        if not (preview := self._preview(number)):
            raise LookupError
        mask = preview.tissue.astype(np.uint8) * 255
        inside = _from_preview(mask, preview, _box(step, column, row), 0, cv2.INTER_LINEAR) > 127
        return _png(inside[..., None] * np.array([*OUTLINE_RGB, 70], np.uint8))

    def outlines(self, number: int) -> bytes:
        if not (name := self._entries[number].outlines):
            raise LookupError
        return (self._folder / name).read_bytes()

    def heat(self, maps: int, number: int, layer: int, step: int, column: int, row: int) -> bytes:
        if self._atlas.maps[maps].layers[layer].kind == "cells":
            return _png(self._nuclei(maps, number).paint(_box(step, column, row), TILE_PX))
        span = self._atlas.maps[maps].cases[self._samples[number]].span0_px
        coords, _, colours = self._map(maps, number, layer)
        return _png(paint(coords, span, colours, _box(step, column, row), (TILE_PX, TILE_PX)))

    def top(self, maps: int, number: int, layer: int) -> dict[str, Any]:
        if self._atlas.maps[maps].layers[layer].classes:
            return {}
        coords, values, _ = self._map(maps, number, layer)
        return {
            side: [[*coords[row].tolist(), values[row]] for row in rows]
            for side, rows in top_rows(values, _TOP_TILES).items()
        }
