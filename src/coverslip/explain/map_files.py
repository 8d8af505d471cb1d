"""Maps in the formats of other viewers."""

import io
from collections.abc import Iterator

import numpy as np
import pandas as pd
import tifffile

from coverslip.explain.atlas import Case, MapSet, SlideEntry
from coverslip.slides.geojson import to_geojson
from coverslip.slides.labelled_tiles import tile_boxes
from coverslip.slides.painting import paint
from coverslip.store.folder import file_name

_PIXELS_A_TILE, _MOST_PX, _LEAST_PX = 16, 8192, 512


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


def map_files(
    format: str, tiles: pd.DataFrame, maps: MapSet, sample: str, slide: SlideEntry
) -> Iterator[tuple[str, str | bytes]]:
    case = maps.cases[sample]
    if format == "qupath":
        yield f"{sample}.geojson", _for_qupath(tiles, maps, case, slide)
        return
    for layer in maps.layers:
        colours = layer.colours(tiles[layer.column].to_numpy())
        pyramid = _pyramid(tiles[["x", "y"]].to_numpy(), colours, case, slide)
        yield f"{sample}.{file_name(layer.column)}.tiff", pyramid
