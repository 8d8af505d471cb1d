"""For samples of one vector: a map of their embeddings, and the worst errors."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverslip.cohort.sources import Source
from coverslip.cohort.targets import Target
from coverslip.errors import FileError
from coverslip.features.feature_set import FeatureSet
from coverslip.learn.bags import Bags
from coverslip.learn.model import standardiser
from coverslip.slides.flat_images import read_patch
from coverslip.stats.umap import umap

_FEWEST_MAPPED, _MOST_MAPPED = 100, 2000
_ERRORS, _ERRORS_A_PATIENT = 18, 2


@dataclass(frozen=True)
class Error:
    sample: str
    patient: str
    label: str
    predicted: str
    probability: float
    """Of the label."""
    ratings: dict[str, str]
    pixels: np.ndarray | None


def map_embeddings(target: Target, features: FeatureSet, seed: int) -> pd.DataFrame | None:
    """sample, patient, label, x, y. No label shapes it."""
    if len(target.units) < _FEWEST_MAPPED:
        return None
    units = target.units[np.random.default_rng(seed).permutation(len(target.units)) < _MOST_MAPPED]
    vectors = Bags(features, list(units["files"])).means()
    centre, spread = standardiser(vectors)
    x, y = umap((vectors - centre) / spread, seed).T
    return units[["sample", "patient", "label"]].assign(x=x, y=y)


def worst_errors(rows: pd.DataFrame, target: Target, source: Source) -> list[Error]:
    """The most grades away, and then the least probable label."""
    rows = rows[(rows["repeat"] == 0) & (rows["label"] != rows["predicted"])]
    label, called = (pd.Index(target.classes).get_indexer(rows[c]) for c in ("label", "predicted"))
    chances = rows[[f"prob_{name}" for name in target.classes]].to_numpy()
    own = chances[np.arange(len(rows)), label]
    order = np.lexsort((own, -np.abs(label - called) * (target.kind == "grades")))
    worst = rows.assign(own=own).iloc[order].groupby("patient").head(_ERRORS_A_PATIENT)
    errors = []
    for row in worst.head(_ERRORS).itertuples():
        pixels, ratings = None, target.ratings.reindex([row.sample]).iloc[0].dropna()
        with suppress(FileError):
            if source.kind == "patches":
                pixels = read_patch(source.samples[row.sample].path)
        facts = row.sample, row.patient, row.label, row.predicted, row.own
        errors.append(Error(*facts, ratings.drop(target.name, errors="ignore").to_dict(), pixels))
    return errors
