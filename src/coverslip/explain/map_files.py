"""Maps in the formats of other viewers."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import tifffile

from coverslip.errors import CoverslipError
from coverslip.explain.atlas import Case, MapSet, SlideEntry
from coverslip.explain.layers import Layer
from coverslip.slides.geojson import to_geojson
from coverslip.slides.labelled_tiles import tile_boxes
from coverslip.slides.painting import paint
from coverslip.store.cells import open_cells
from coverslip.store.folder import file_name

_PIXELS_A_TILE, _MOST_PX, _LEAST_PX = 16, 8192, 512
_NUCLEI_A_FILE = 200_000


def _for_qupath(tiles: pd.DataFrame, maps: MapSet, case: Case, slide: SlideEntry) -> str:
    layer, boxes = maps.layers[case.layer], tile_boxes(tiles[["x", "y"]].to_numpy(), case.span0_px)
    rgba = layer.colours(tiles[layer.column].to_numpy()).astype(int)
    on_white = 255 - (255 - rgba[:, :3]) * rgba[:, 3:] // 255
    numbers = tiles.drop(columns=["x", "y"]).select_dtypes("number").to_dict("records")
    properties = (
        {"objectType": "tile", "color": rgb, "measurements": own}
        for rgb, own in zip(on_white.tolist(), numbers, strict=True)
    )
    return to_geojson(boxes, properties, slide.origin_px)


def _pyramid(coords: np.ndarray, colours: np.ndarray, case: Case, slide: SlideEntry) -> bytes:
    """RGBA, from the whole image's corner. Its pixels are a power of two of the slide's."""
    finest = max(case.span0_px / _PIXELS_A_TILE / 2, max(slide.size_px) / _MOST_PX, 1)
    steps = [2 ** int(np.ceil(np.log2(finest) + 1e-9))]
    while max(slide.size_px) / steps[-1] > _LEAST_PX:
        steps.append(2 * steps[-1])
    with tifffile.TiffWriter(file := io.BytesIO()) as tiff:
        for step in steps:
            size = [-(-side // step) for side in slide.size_px]
            box = 0, 0, size[0] * step, size[1] * step
            tiff.write(
                paint(coords, case.span0_px, colours, box, size),
                photometric="rgb",
                extrasamples=["unassalpha"],
                tile=(256, 256),
                compression="zlib",
                subfiletype=int(step != steps[0]),
                resolution=(1e4 / (slide.mpp * step),) * 2,
                resolutionunit="CENTIMETER",
                description=f"One pixel is {step} pixels of the slide.",
                metadata=None,
            )
    return file.getvalue()


def _nuclei(path: Path, layer: Layer, slide: SlideEntry) -> Iterator[str]:
    """In parts, as one giant file would stall QuPath."""
    with open_cells(path) as file:
        for batch in file.iter_batches(_NUCLEI_A_FILE):
            rows = batch.to_pandas()
            properties = (
                {
                    "objectType": "detection",
                    "classification": {"name": name, "color": layer.classes[name]},
                }
                | {"measurements": {"probability": round(chance, 3), "area_um2": round(area, 1)}}
                for name, chance, area in rows[["class", "probability", "area_um2"]]
                .to_numpy()
                .tolist()
            )
            # A ring of pixel centres can touch itself, which QuPath refuses.
            shapes = shapely.from_wkb(rows["outline"])
            pinched = ~shapely.is_valid(shapes)
            shapes[pinched] = shapely.buffer(
                shapely.convex_hull(shapes[pinched]), 0.01, quad_segs=1
            )
            yield to_geojson(shapes, properties, slide.origin_px)


def map_files(
    format: str, root: Path, maps: MapSet, sample: str, slide: SlideEntry
) -> Iterator[tuple[str, str | bytes]]:
    if maps.layers[0].kind == "cells":
        if format != "qupath":
            raise CoverslipError(f"{root}: holds nuclei. Pass --format qupath.")
        for number, part in enumerate(
            _nuclei(root / f"{sample}.parquet", maps.layers[0], slide), 1
        ):
            yield f"{sample}{f'.part{number}' * (number > 1)}.geojson", part
        return
    case, tiles = maps.cases[sample], maps.read(root, sample)
    if format == "qupath":
        yield f"{sample}.geojson", _for_qupath(tiles, maps, case, slide)
        return
    for layer in maps.layers:
        colours = layer.colours(tiles[layer.column].to_numpy())
        pyramid = _pyramid(tiles[["x", "y"]].to_numpy(), colours, case, slide)
        yield f"{sample}.{file_name(layer.column)}.tiff", pyramid
