"""A few held-out patients to show: the surest calls and the worst errors, or the extremes."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.errors import FileError
from coverslip.explain.atlas import Case
from coverslip.explain.heatmaps import Drawn, Mapmaker
from coverslip.explain.layers import top_rows
from coverslip.features.feature_set import FeatureSet
from coverslip.learn.evidence import TileScores
from coverslip.slides.cutter import Cutter
from coverslip.slides.grid import Tiling, plan_grid
from coverslip.slides.opening import open_slide
from coverslip.slides.painting import draw_outlines
from coverslip.slides.preview import read_preview
from coverslip.store.features import Features

_EXAMPLES, _ERRORS, _TOP_TILES = 6, 2, 6


@dataclass(frozen=True)
class Example:
    sample: str
    patient: str
    case: Case
    slide: np.ndarray
    """With any outlines."""
    maps: dict[str, Path]
    """By the layer's title."""
    top_tiles: dict[str, list[tuple[np.ndarray, float]]]
    """For and against: pixels and evidence. Empty where the source was not the slides."""


def cut_stored_tiles(path: Path, stored: Features, rows: np.ndarray) -> np.ndarray:
    """The pixels behind some rows of a feature file, before any stain normalisation."""
    assert stored.coords is not None
    recipe = stored.attrs["recipe"]
    with open_slide(path, icc=recipe["icc"]) as slide:
        grid = plan_grid(slide, stored.attrs["slide_mpp"], Tiling(recipe["tile_px"], recipe["mpp"]))
        everywhere = grid.coords
        grid = grid.select(
            np.array([(everywhere == stored.coords[r]).all(1).argmax() for r in rows])
        )
        return Cutter(slide, [grid]).cut(grid)[0]


def _chosen(rows: pd.DataFrame, target: Target) -> pd.DataFrame:
    if not target.classes:
        column = "risk" if target.kind == "survival" else "predicted"
        ranked = rows.sort_values(column, ascending=False).drop_duplicates("patient")
        half = _EXAMPLES // 2
        return pd.concat([ranked.head(half), ranked[half:].tail(half)])
    ranked = rows.sort_values("error", kind="stable").drop_duplicates("patient")
    right, errors = ranked[~ranked["wrong"]], list(ranked.index[ranked["wrong"]][::-1][:_ERRORS])
    classes = sorted(target.classes, key=lambda name: name != target.positive)
    in_turn = zip_longest(*(right.index[right["label"] == name] for name in classes))
    sure = [row for row in chain(*in_turn) if row is not None][: _EXAMPLES - len(errors)]
    return rows.loc[sure + errors]


def choose_examples(
    drawn: Drawn, tiles: TileScores, target: Target, features: FeatureSet, maker: Mapmaker
) -> list[Example]:
    files, maps, examples = target.units.set_index("sample")["files"], drawn.maps, []
    for row in _chosen(drawn.rows, target).itertuples():
        own = [name for name in files[row.sample] if name in maps.cases]
        if not own:
            continue
        sample = max(own, key=lambda name: tiles[name].abs().max(axis=None))
        preview, case = read_preview(features.files[sample]), maps.cases[sample]
        assert preview
        values, top_tiles = tiles[sample][maps.layers[case.layer].column].to_numpy(), {}
        for side, top in top_rows(values, _TOP_TILES).items():
            if maker.source.kind == "slides" and len(top):
                stored = features.places(sample)
                with suppress(FileError):  # a slide that is out of reach now costs these pictures
                    pixels = cut_stored_tiles(maker.source.samples[sample].path, stored, top)
                    top_tiles[side] = list(zip(pixels, values[top].tolist(), strict=True))
        pictures = {
            layer.title: drawn.picture(maker.out, sample, layer) for layer in maps.shown(sample)
        }
        area = maker.outlined(sample)
        slide = preview.rgb if area is None else draw_outlines(preview, area)
        examples.append(Example(sample, row.patient, case, slide, pictures, top_tiles))
    return examples
