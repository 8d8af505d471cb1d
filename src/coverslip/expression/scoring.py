"""Scores of one cohort, and its two groups."""

import numpy as np
import pandas as pd

from coverslip.errors import CoverslipError, count
from coverslip.expression.gene_sets import GeneSet

WELL_COVERED = 0.5
FEWEST_SAMPLES = 6


def usable_genes(matrix: pd.DataFrame, method: str) -> pd.DataFrame:
    """A gene with a gap has no rank in that sample. A constant one has none across samples."""
    matrix = matrix.dropna()
    return matrix if method == "ssgsea-raw" else matrix[matrix.max(axis=1) > matrix.min(axis=1)]


def coverage(sets: list[GeneSet], genes: pd.Index) -> pd.DataFrame:
    held, rows = set(genes), []
    for own in sets:
        missing = [gene for gene in own.genes if gene not in held]
        found = len(own.genes) - len(missing)
        rows.append((own.name, len(own.genes), found, found / len(own.genes), " ".join(missing)))
    table = pd.DataFrame(rows, columns=["gene_set", "genes", "found", "coverage", "missing"])
    return table.assign(source=[own.source for own in sets])


def score_sets(
    matrix: pd.DataFrame, sets: list[GeneSet], method: str, workers: int
) -> pd.DataFrame:
    """Samples by sets. A set with no gene in the matrix has no score."""
    import gseapy

    held = {gene: f"G{number}" for number, gene in enumerate(matrix.index)}
    members = {f"s{n}": [held[g] for g in own.genes if g in held] for n, own in enumerate(sets)}
    scorable = {key: genes for key, genes in members.items() if 0 < len(genes) < len(held)}
    if not scorable:
        raise CoverslipError(
            f"No set can be scored on the {count(len(held), 'gene')} that vary and have no gaps. "
            "Give the whole transcriptome, not just the sets' genes."
        )
    # Plain names, as gseapy rewrites some. Its limits on size would drop sets in silence.
    plain = matrix.set_axis([f"c{n}" for n in range(matrix.shape[1])], axis=1)
    plain = plain.rename(index=held).rename_axis("gene")
    plain = plain if method == "gsva" else plain[::-1]  # its ssGSEA ranks ties the other way round
    limits = {"min_size": 1, "max_size": len(held), "threads": workers}
    found = (gseapy.gsva if method == "gsva" else gseapy.ssgsea)(plain, scorable, **limits).res2d
    scores = found.pivot(index="Name", columns="Term", values="NES" if method == "ssgsea" else "ES")
    scores = scores.reindex(index=plain.columns, columns=list(members)).astype(float)
    return scores.set_axis(matrix.columns).set_axis([own.name for own in sets], axis=1)


def high_and_low(scores: pd.DataFrame, seed: int) -> pd.Series:
    """Two clusters by k-means, named by their mean score."""
    from sklearn.cluster import KMeans

    clusters = KMeans(2, n_init=50, random_state=seed).fit(scores.to_numpy())
    high = clusters.labels_ == clusters.cluster_centers_.mean(axis=1).argmax()
    return pd.Series(np.where(high, "high", "low"), scores.index)
