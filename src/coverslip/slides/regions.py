"""The user's own regions, drawn onto a slide's overview."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely
import tifffile
from shapely import affinity

from coverslip.errors import FileError, some
from coverslip.slides.annotations import GEOJSON_SUFFIXES, Outline, read_outlines
from coverslip.slides.flat_images import PATCH_SUFFIXES, flat_format, open_image
from coverslip.slides.overview import Overview
from coverslip.slides.slide import Box, Slide, require_chunk_size
from coverslip.store.keys import fingerprint, key_of

_MASK_SIDE_PX = 4096


@dataclass(frozen=True)
class Regions:
    """The files for one slide."""

    keep: tuple[Path, ...] = ()
    exclude: tuple[Path, ...] = ()
    classes: tuple[str, ...] = ()
    """If any, only outlines of these classes count."""

    def key(self) -> str:
        if not self.keep and not self.exclude:
            return ""
        contents = [sorted(map(fingerprint, paths)) for paths in (self.keep, self.exclude)]
        return key_of(contents, sorted(name.casefold() for name in self.classes))

    def masks(self, slide: Slide, overview: Overview) -> tuple[np.ndarray | None, np.ndarray]:
        """Where tiles may lie, if that is limited, and where they may not."""
        keep, exclude = np.zeros((2, *overview.damaged.shape), bool)
        for mask, paths in ((keep, self.keep), (exclude, self.exclude)):
            for path in paths:
                if path.suffix.lower() in PATCH_SUFFIXES:
                    mask |= _draw_image(path, slide, overview)
                else:
                    mask |= _draw_areas(self.areas(path, slide, mask is keep), overview)
        return keep if self.keep else None, exclude

    def verify(self, slide: Slide) -> None:
        """Raise what drawing them would, without reading any of the slide's pixels."""
        for path in (*self.keep, *self.exclude):
            if path.suffix.lower() in PATCH_SUFFIXES:
                _frame_of(read_mask_image(path), path, slide)
            else:
                self.areas(path, slide, path in self.keep)

    def by_class(self, path: Path, slide: Slide) -> dict[str, shapely.Geometry]:
        """In level-0 pixels of the whole image."""
        return areas_by_class(path, self.classes, slide.bounds[:2])

    def areas(self, path: Path, slide: Slide, required: bool) -> shapely.Geometry:
        area = shapely.union_all(list(self.by_class(path, slide).values()))
        if area.is_empty and required:
            held = some(sorted(map(repr, areas_by_class(path, (), (0, 0))))) or "none"
            raise FileError(
                f"{path}: outlines no area to keep (its classes with an area: {held}). "
                "Draw closed regions, or check --region-class."
            )
        base = slide.levels[0]
        if area.intersection(shapely.box(0, 0, base.width, base.height)).area < area.area / 2:
            raise FileError(
                f"{path}: its regions lie off {slide.path.name}, which is {base.width:,} by "
                f"{base.height:,} px. Export them from this slide, in full-resolution pixels."
            )
        return area


def areas_by_class(
    path: Path, classes: Iterable[str], origin0_px: tuple[float, ...]
) -> dict[str, shapely.Geometry]:
    """`origin0_px` is the corner of the slide's scanned part, from which QuPath measures."""
    outlines, wanted = read_outlines(path), {name.casefold() for name in classes}
    labels = sorted({o.label for o in outlines if not wanted or o.label.casefold() in wanted})
    shift = origin0_px if path.suffix.lower() in GEOJSON_SUFFIXES else (0, 0)
    areas = {label: affinity.translate(_with_holes(outlines, label), *shift) for label in labels}
    return {label: area for label, area in areas.items() if not area.is_empty}


def _with_holes(outlines: list[Outline], label: str) -> shapely.Geometry:
    own = [
        (shapely.make_valid(o.geometry).buffer(0), o.is_hole) for o in outlines if o.label == label
    ]
    solid = shapely.union_all([geometry for geometry, is_hole in own if not is_hole])
    return solid.difference(shapely.union_all([geometry for geometry, is_hole in own if is_hole]))


def _draw_areas(area: shapely.Geometry, overview: Overview) -> np.ndarray:
    area = area.buffer(-overview.downsample / 2, join_style="mitre")  # the fill adds its outline
    # One call fills by the even-odd rule, which leaves the holes of a valid union open.
    rings = shapely.get_rings(shapely.get_parts(area))
    pixels = [overview.to_pixels(shapely.get_coordinates(ring)) - 0.5 for ring in rings]
    mask = np.zeros(overview.damaged.shape, np.uint8)
    return cv2.fillPoly(mask, [np.rint(16 * p).astype(np.int32) for p in pixels], 1, shift=4) > 0


def read_mask_image(path: Path) -> np.ndarray:
    """True wherever the image is not zero."""
    try:
        if (kind := flat_format(path)) == "TIFF":
            with tifffile.TiffFile(path) as tiff:
                levels = [level.keyframe for level in tiff.series[0].levels]
                fine = [page for page in levels if max(page.shape) >= _MASK_SIDE_PX]
                page = fine[-1] if fine else levels[0]
                require_chunk_size(path, page.imagewidth, page.imagelength)
                values = page.asarray()
        else:
            with open_image(path) as image:
                require_chunk_size(path, *image.size)
                values = np.asarray(image)
    except (OSError, ValueError, SyntaxError) as error:
        raise FileError(f"{path}: not a readable mask image ({error}). Save it as PNG.") from None
    if values.ndim == 3:
        visible = values[..., -1] > 0 if values.shape[2] in (2, 4) else True
        values = values[..., : 3 if values.shape[2] > 2 else 1].max(axis=2) * visible
    return values > (values.max() / 2 if kind == "JPEG" else 0)  # JPEG's zeros are not exact


def _frame_of(mask: np.ndarray, path: Path, slide: Slide) -> Box:
    height, width = mask.shape
    base = slide.levels[0]
    for frame in (Box(0, 0, base.width, base.height), slide.bounds):
        if abs(frame.height * width / frame.width - height) <= 2 + height / 50:
            return frame
    raise FileError(
        f"{path}: is {width:,} by {height:,} px, not the shape of {slide.path.name} "
        f"({base.width:,} by {base.height:,}). Export a mask of the whole slide."
    )


def _draw_image(path: Path, slide: Slide, overview: Overview) -> np.ndarray:
    mask = read_mask_image(path)
    frame = _frame_of(mask, path, slide)
    rows, columns = overview.damaged.shape
    x0, y0 = overview.origin0_px
    x = (x0 + (np.arange(columns) + 0.5) * overview.downsample - frame.x) / frame.width
    y = (y0 + (np.arange(rows) + 0.5) * overview.downsample - frame.y) / frame.height
    y, x = (
        (share * side).astype(int).clip(0, side - 1)
        for share, side in zip((y, x), mask.shape, strict=True)
    )
    return mask[np.ix_(y, x)]
