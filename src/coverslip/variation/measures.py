"""How far embeddings moved: under simulated changes, and between real scanners."""

from itertools import permutations

import numpy as np
import pandas as pd

from coverslip.stats.shares import clustered_mean
from coverslip.variation.sweep import CLEAN, Swept

_COLLAPSED, _TIED = 1e-10, 1e-12


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(float)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)


def movement(clean: np.ndarray, changed: np.ndarray) -> dict[str, np.ndarray]:
    """For each tile. Row i of both shows the same tissue."""
    size, centre = len(clean), clean.mean(axis=0)
    likeness = unit(changed) @ (originals := unit(clean)).T
    own = likeness.diagonal()
    apart = 1 - ((originals.sum(axis=0) ** 2).sum() - size) / max(size * (size - 1), 1)
    # A tie counts against it, so an encoder that gives all tiles one vector retrieves none.
    place = (likeness >= own[:, None] - _TIED).sum(axis=1)
    alike = apart < _COLLAPSED or not originals.any()
    return {
        "cosine": own,
        "relative_drift": np.ones(size) if alike else np.maximum(1 - own, 0) / apart,
        "retrieval_top1": place <= 1,
        "retrieval_top5": place <= 5,
        "centred_cosine": (unit(changed - centre) * unit(clean - centre)).sum(axis=1) * (not alike),
    }


def _summary(values: dict[str, np.ndarray], patients: np.ndarray) -> dict[str, float]:
    estimates = {name: clustered_mean(own, patients) for name, own in values.items()}
    row = {name: own.value for name, own in estimates.items()}
    for name, own in estimates.items():
        lowest, highest = (0, np.inf) if name == "relative_drift" else (-1, 1)
        limits = np.clip([own.ci_low, own.ci_high], lowest, highest)
        row |= dict(zip((f"{name}_low", f"{name}_high"), limits, strict=True))
    return row | {"tiles": len(patients)}


def curves(swept: Swept, patients: pd.Series) -> pd.DataFrame:
    """Each change starts at severity 0, which is the clean tile."""
    clean, owners = swept.vectors[CLEAN], patients[swept.samples].to_numpy(str)
    found = {key: _summary(movement(clean, own), owners) for key, own in swept.vectors.items()}
    starts = {(change, 0.0): found[CLEAN] for change, _ in found if change != CLEAN[0]}
    order = sorted(
        starts | found,
        key=lambda key: (list(starts).index((key[0], 0.0)) if key != CLEAN else -1, key[1]),
    )
    return pd.DataFrame(
        {"encoder": swept.recipe.name, "perturbation": key[0], "severity": key[1]}
        | (starts | found)[key]
        | swept.names
        for key in order[1:]
    )


def ranking(table: pd.DataFrame) -> pd.DataFrame:
    """By retrieval, which no shared offset or collapse can flatter, and then by relative drift."""
    changed = table[table["severity"] > 0].groupby(["encoder", "stain"], as_index=False)
    means = changed[["retrieval_top1", "relative_drift", "cosine"]].mean()
    return means.sort_values(
        ["retrieval_top1", "relative_drift"], ascending=[False, True], ignore_index=True
    )


def sample_means(swept: Swept) -> pd.DataFrame:
    return pd.DataFrame(swept.vectors[CLEAN]).groupby(swept.samples).mean()


def between_sites(vectors: pd.DataFrame, about: pd.DataFrame) -> pd.DataFrame:
    """`about` has each sample's pair, site and patient. A row for each two sites, and for all."""
    places = about.reset_index(names="sample").pivot(index="pair", columns="site", values="sample")
    found: dict[tuple[str, str], list[pd.DataFrame]] = {}
    for first, second in permutations(places, 2):
        if len(both := places[[first, second]].dropna()) > 2:
            moved = movement(*(vectors.loc[both[site]].to_numpy() for site in (first, second)))
            rows = pd.DataFrame(moved).assign(pair=both.index)
            for key in (("all", "all"), (min(first, second), max(first, second))):
                found.setdefault(key, []).append(rows)
    tables = {key: pd.concat(own) for key, own in found.items()}
    return pd.DataFrame(
        {"first": first, "second": second, "pairs": rows["pair"].nunique()}
        | _summary(
            {name: rows[name].to_numpy() for name in rows.columns[:-1]}, rows["pair"].to_numpy(str)
        )
        for (first, second), rows in tables.items()
    ).drop(columns="tiles", errors="ignore")


def robustness_index(vectors: pd.DataFrame, about: pd.DataFrame, k: int) -> dict[str, float]:
    """Of the neighbours that share just one of biology and site, the share that share biology.

    After Kömen and colleagues (2025). Samples of one `own` group are not each other's neighbours.
    """
    points = unit(vectors.loc[about.index].to_numpy())
    biology, site, own = (
        (codes := pd.factorize(about[name])[0])[:, None] == codes
        for name in ("biology", "site", "own")
    )
    # Ties fall at random, so that a collapsed encoder is at chance.
    likeness = points @ points.T + _TIED * np.random.default_rng(0).random(own.shape)
    likeness[own] = -np.inf
    near = (likeness >= np.sort(likeness, axis=1)[:, -min(k, len(points) - 1), None]) & ~own

    def share(among: np.ndarray) -> float:
        same, other = (among & biology & ~site).sum(), (among & ~biology & site).sum()
        return same / (same + other) if same + other else np.nan

    return {
        "robustness_index": share(near),
        "by_chance": share(~own),
        "k": k,
        "samples": len(points),
    }
