"""An expression matrix as it was downloaded, to genes by samples on a log scale."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from coverslip.cohort.sheets import Rows, read_sheets
from coverslip.cohort.table import clean_cell, is_missing, loosely, numbers, widest_header
from coverslip.errors import CoverslipError, count, some
from coverslip.expression.gene_sets import symbol
from coverslip.ledger import Ledger

_ABOUT_GENES = re.compile(
    r"(entrez|ncbi)?(gene)?(id)?|(gene)?(start|end)(position|bp)?|width|strand|chr|chromosome"
    r"|(gene|effective)?length|basemean|log2?(fc|foldchange|cpm)|lfcse|stat|p(value|adj)|fdr"
)
_NOT_GENES = re.compile(r"\??|__.*|N_(UNMAPPED|MULTIMAPPING|NOFEATURE|AMBIGUOUS)|TOTAL|SUM")
_MOST_IN_LOGS, _ROWS_TO_JUDGE = 30, 200


def _rows(path: Path) -> tuple[list[str], Rows]:
    sheet = max(read_sheets(path).values(), key=lambda rows: sum(map(len, rows)))
    start = widest_header(sheet)
    header = list(map(clean_cell, sheet[start])) if sheet else []
    body = [row for row in sheet[start + 1 :] if any(row[1:]) and row != sheet[start]]
    if len(header) < 2 or len(body) < 2:
        raise CoverslipError(f"{path}: is no matrix. Give genes against samples, with a header.")
    if all(len(row) == len(header) + 1 and row[-1] for row in body[:3]):  # as R writes row names
        header.insert(0, "")
    for row in body:
        if len(row) < len(header) or any(row[len(header) :]):
            raise CoverslipError(
                f"{path}: the row of {row[0]!r} has {len(row):,} cells, and the header has "
                f"{len(header):,}. Download or save it again."
            )
    return header, body


def _floats(cells: np.ndarray, name: str, path: Path) -> np.ndarray:
    try:
        return cells.astype(float)
    except ValueError:
        return numbers(pd.Series(cells, name=name, dtype=str).str.strip(), str(path)).to_numpy()


def _is_text(cells: np.ndarray) -> bool:
    return sum(bool(re.search(r"[^\d\s.,eE+\u2212-]", cell)) for cell in cells) > len(cells) / 2


def _genes_by_samples(path: Path, wanted: Collection[str], names: dict[str, str]) -> pd.DataFrame:
    header, body = _rows(path)
    cells = np.array([row[: len(header)] for row in body], object).T
    judged = cells[:, :: -(-len(body) // _ROWS_TO_JUDGE)]
    labels = [
        place
        for place, name in enumerate(header)
        if not place or _ABOUT_GENES.fullmatch(loosely(name)) or _is_text(judged[place])
    ]

    def symbols(ids: Collection[str]) -> list[str]:
        return [names.get(own, own) for own in (symbol(clean_cell(name)) for name in ids)]

    readings = {place: symbols(cells[place]) for place in labels} | {None: symbols(header)}
    axis = max(readings, key=lambda place: len(set(readings[place]).intersection(wanted)))
    if set(readings[axis]).isdisjoint(wanted):
        raise CoverslipError(
            f"{path}: holds no gene of the sets, such as {some(sorted(wanted), 3)}. Its rows are "
            f"{some(cells[0], 3)}. For Ensembl or other ids, give --genes: a table of ids and "
            "symbols."
        )
    # A gene or sample whose cells are mostly words such as NA is still one.
    labels = [
        p
        for p in labels
        if not p or not is_missing(pd.Series(judged[p], dtype=str)).mean() > 0.5 or not header[p]
    ]
    if (
        axis
        and header[0]
        and not (_ABOUT_GENES.fullmatch(loosely(header[0])) or _is_text(judged[0]))
    ):
        # Beside the genes' own column, a first one is a sample, unless it numbers the rows.
        numbered = (np.diff(_floats(cells[0], header[0], path)) > 0).all()
        labels = labels if numbered else labels[1:]
    kept = sorted(set(range(len(header))).difference(labels))
    values = np.array([_floats(cells[place], header[place], path) for place in kept])
    if not kept:
        raise CoverslipError(f"{path}: has no column of numbers. Give genes against samples.")
    if axis is not None:
        return pd.DataFrame(values.T, readings[axis], [header[place] for place in kept])
    distinct = (place for place in labels if len(set(cells[place])) == len(body))
    ids = next((place for place in distinct if _is_text(judged[place])), 0)
    return pd.DataFrame(values, np.array(readings[None])[kept], list(map(clean_cell, cells[ids])))


def _on_log_scale(matrix: pd.DataFrame, kind: str, name: str, ledger: Ledger) -> pd.DataFrame:
    values = matrix.to_numpy()[np.isfinite(matrix.to_numpy())]
    if kind == "auto":
        each = (matrix.min() < 0) | (matrix.quantile(0.999) <= _MOST_IN_LOGS)
        logs = each.mean() > 0.5
        if len(odd := each.index[each != logs]):
            raise CoverslipError(
                f"{name}: most samples {'are' if logs else 'are not'} in logs, unlike "
                f"{some(odd)}. Remove what is no sample, or put all on one scale. If they are, "
                "name it with --values."
            )
        kind = "log" if logs else "counts" if np.mean(values % 1 > 0) < 0.001 else "linear"
    if kind == "log":
        ledger.rule(f"{name} is read as logs or z-scores, and used as it is.")
        return matrix
    if values.min() < 0:
        raise CoverslipError(f"{name}: holds negative numbers, so pass --values log.")
    if kind == "counts":
        ledger.rule(f"{name} is read as counts, and turned into log2(CPM + 1).")
        return np.log2(1e6 * matrix / matrix.sum() + 1)
    ledger.rule(f"{name} is read as TPM or the like, and turned into log2(x + 1).")
    return np.log2(matrix + 1)


def read_matrix(
    path: Path, wanted: Collection[str], names: dict[str, str], kind: str, ledger: Ledger
) -> pd.DataFrame:
    """Genes and samples are sorted, so that their order in the file changes nothing."""
    matrix = _genes_by_samples(path, wanted, names).replace([np.inf, -np.inf], np.nan)
    if len(twice := matrix.columns[matrix.columns.duplicated()].unique()):
        raise CoverslipError(f"{path}: has {some(twice)} more than once. Keep one, or rename them.")
    matrix = matrix[[not _NOT_GENES.fullmatch(gene) for gene in matrix.index]]
    empty = (matrix.isna().mean() > 0.5) | (matrix.nunique() < 2)
    for sample in matrix.columns[empty]:
        ledger.exclude(sample, "matrix", "most of its values are missing, or all are the same")
    if empty.all():
        raise CoverslipError(f"{path}: no sample has values. Give genes against samples.")
    matrix = _on_log_scale(matrix.loc[:, ~empty], kind, path.name, ledger)
    if len(repeated := matrix.index[matrix.index.duplicated()].unique()):
        ledger.rule(f"Of repeated symbols, the most expressed row is kept: {some(repeated, 3)}.")
        matrix = matrix.iloc[np.argsort(-matrix.mean(axis=1).to_numpy(), kind="stable")]
    matrix = matrix[~matrix.index.duplicated()].sort_index().sort_index(axis=1)
    ledger.rule(
        f"{path.name} has {count(len(matrix), 'gene')} in {count(matrix.shape[1], 'sample')}."
    )
    return matrix


def read_gene_names(path: Path, wanted: Collection[str]) -> dict[str, str]:
    """Symbols by any other id. They are the column that holds the most of the wanted ones."""
    rows = [row for row in next(iter(read_sheets(path).values())) if len(row) > 1]
    cells = pd.DataFrame(rows).fillna("").map(clean_cell)
    found = cells.map(symbol).apply(lambda own: len(set(own).intersection(wanted)))
    if cells.empty or not found.max():
        raise CoverslipError(
            f"{path}: no column holds a gene of the sets. Give ids in one, and symbols in another."
        )
    symbols = cells.pop(found.idxmax()).map(symbol)
    others = cells.set_axis(symbols).stack().str.split(r"[|,]").explode().map(symbol)
    pairs = pd.DataFrame({"symbol": others.index.get_level_values(0), "id": others.to_numpy()})
    # A current symbol stays itself, and an id that could mean two genes means neither.
    pairs = pairs[(pairs["symbol"] != "") & ~pairs["id"].isin(symbols)].drop_duplicates()
    return dict(pairs.drop_duplicates("id", keep=False)[["id", "symbol"]].to_numpy())
