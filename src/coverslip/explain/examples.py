"""A few held-out patients to show: the surest calls and the worst errors, or the extremes."""

from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from coverslip.cohort.sources import Source
from coverslip.cohort.targets import Target
from coverslip.features.feature_set import FeatureSet
from coverslip.learn.validation import Validation
from coverslip.slides.cutter import Cutter
from coverslip.slides.formats import open_slide
from coverslip.slides.grid import Tiling, plan_grid
from coverslip.slides.preview import read_preview
from coverslip.store.features import Features

_EXAMPLES, _ERRORS, _TOP_TILES = 6, 2, 6


@dataclass(frozen=True)
class Example:
    sample: str
    patient: str
    truth: str
    call: str
    wrong: bool
    slide: np.ndarray
    heatmap: Path
    top_tiles: list[tuple[np.ndarray, float]]
    """Pixels and attention. Empty where the source was not the slides."""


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


def _chosen(predictions: pd.DataFrame, target: Target) -> pd.DataFrame:
    if not target.classes:
        column = "risk" if target.kind == "survival" else "predicted"
        ranked = predictions.sort_values(column, ascending=False).drop_duplicates("patient")
        return pd.concat(
            [ranked.head(_EXAMPLES // 2), ranked[_EXAMPLES // 2 :].tail(_EXAMPLES // 2)]
        )
    chances = predictions[[f"prob_{name}" for name in target.classes]].to_numpy()
    own = chances[
        np.arange(len(chances)), pd.Index(target.classes).get_indexer(predictions["label"])
    ]
    ranked = predictions.iloc[np.argsort(-own, kind="stable")].drop_duplicates("patient")
    right = ranked["label"] == ranked["predicted"]
    errors = list(ranked.index[~right][::-1][:_ERRORS])
    classes = sorted(target.classes, key=lambda name: name != target.positive)
    in_turn = zip_longest(*(ranked.index[right & (ranked["label"] == name)] for name in classes))
    sure = [row for row in chain(*in_turn) if row is not None][: _EXAMPLES - len(errors)]
    return predictions.loc[sure + errors]


def _in_words(row: dict, target: Target) -> tuple[str, str, bool]:
    if target.kind == "survival":
        ending = f"{'event' if row['event'] else 'censored'} at {row['time']:g}"
        return ending, f"predicted {row['risk_group']} risk", False
    if target.kind == "number":
        return f"measured {row['label']:g}", f"predicted {row['predicted']:.3g}", False
    shown = target.positive or row["predicted"]
    call = f"predicted {row['predicted']} (probability of {shown} {row[f'prob_{shown}']:.2f})"
    return f"labelled {row['label']}", call, row["label"] != row["predicted"]


def choose_examples(
    validation: Validation,
    target: Target,
    features: FeatureSet,
    source: Source,
    maps: dict[str, Path],
) -> list[Example]:
    files = target.units.set_index("sample")["files"]
    examples = []
    for row in _chosen(validation.predictions.query("repeat == 0"), target).to_dict("records"):
        sample = max(files[row["sample"]], key=lambda name: validation.attention[name].max())
        if sample not in maps or not (preview := read_preview(features.files[sample])):
            continue
        attention, top_tiles = validation.attention[sample], []
        if source.kind == "slides":
            top = np.argsort(-attention, kind="stable")[:_TOP_TILES]
            stored = features.read(features.files[sample])
            pixels = cut_stored_tiles(source.samples[sample].path, stored, top)
            top_tiles = list(zip(pixels, attention[top].tolist(), strict=True))
        facts = sample, row["patient"], *_in_words(row, target)
        examples.append(Example(*facts, preview.rgb, maps[sample], top_tiles))
    return examples
