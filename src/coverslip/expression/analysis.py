"""From matrices and a table to scores, groups and their agreement with a label."""

from dataclasses import dataclass, field, replace

import pandas as pd

from coverslip.cohort.table import Table, loosely
from coverslip.errors import CoverslipError, count, some, suggest
from coverslip.expression import labels, scoring
from coverslip.expression.gene_sets import GeneSet, read_gene_sets
from coverslip.expression.matrix import read_gene_names, read_matrix
from coverslip.expression.samples import column_of, describe_samples, link_rows
from coverslip.ledger import Ledger
from coverslip.settings.analyses import SignatureSettings
from coverslip.threads import available_cores


@dataclass(frozen=True)
class Analysis:
    samples: pd.DataFrame
    """By sample: patient, cohort, used, group, and `present` where there is a label."""
    scores: pd.DataFrame
    """By sample, a column a set."""
    coverage: pd.DataFrame
    label_words: tuple[str, str] | None = None
    concordance: pd.DataFrame = field(default_factory=pd.DataFrame)
    tests: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def table(self) -> pd.DataFrame:
        """What `run` takes."""
        own = self.samples
        table = own[["patient"]].join(self.scores).assign(group=own["group"])
        table["used"] = own["used"].map({True: "yes", False: "no"})
        table = table.assign(rna_cohort=own["cohort"]) if own["cohort"].nunique() > 1 else table
        return table.rename_axis("sample").reset_index()


def _matrices(
    settings: SignatureSettings, sets: list[GeneSet], ledger: Ledger
) -> dict[str, pd.DataFrame]:
    wanted = {gene for own in sets for gene in own.genes}
    genes = read_gene_names(settings.genes, wanted) if settings.genes else {}
    names = [path.name.split(".")[0] for path in settings.matrix]
    names = names if len(set(names)) == len(names) else list(map(str, settings.matrix))
    return {
        name: read_matrix(path, wanted, genes, settings.values, ledger)
        for name, path in zip(names, settings.matrix, strict=True)
    }


def _grouping_sets(
    covered: pd.DataFrame, asked: list[str], cohort: str, ledger: Ledger
) -> pd.Series:
    names, poor = covered["gene_set"], covered["coverage"] < scoring.WELL_COVERED
    for name in asked:
        if loosely(name) not in set(names[covered["found"] > 0].map(loosely)):
            advice = suggest(name, names[covered["found"] > 0])
            raise CoverslipError(
                f"--group-on {name}: no such set has a score in {cohort}. {advice}"
            )
    if poor.any():
        shown = (f"{r.gene_set} ({r.found} of {r.genes})" for r in covered[poor].itertuples())
        apart = "" if asked else ", and stay out of the grouping"
        ledger.rule(
            f"In {cohort}, these sets have under half of their genes{apart}: {some(shown, 8)}."
        )
    if poor.all() and not asked:
        raise CoverslipError(
            f"In {cohort}, no set has half of its genes. Check the symbols, give --genes, or name "
            "the sets to trust with --group-on."
        )
    return names.map(loosely).isin(map(loosely, asked)) if asked else ~poor


def _one_cohort(
    matrix: pd.DataFrame,
    samples: pd.DataFrame,
    sets: list[GeneSet],
    settings: SignatureSettings,
    ledger: Ledger,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    cohort, matrix = samples["cohort"].iloc[0], matrix[samples.index]
    if gaps := int(matrix.isna().any(axis=1).sum()):
        ledger.rule(f"In {cohort}, {count(gaps, 'gene')} with missing values count as absent.")
    matrix = scoring.usable_genes(matrix, settings.method)
    covered = scoring.coverage(sets, matrix.index)
    covered.insert(0, "cohort", cohort)
    covered.insert(5, "grouped", _grouping_sets(covered, settings.group_on, cohort, ledger))
    scores = scoring.score_sets(
        matrix, sets, settings.method, settings.workers or available_cores()
    )
    chosen = scores.loc[samples["used"], covered["gene_set"][covered["grouped"]]].dropna(axis=1)
    return samples.assign(group=scoring.high_and_low(chosen, settings.seed)), scores, covered


def analyse(settings: SignatureSettings, table: Table | None, ledger: Ledger) -> Analysis:
    sets = read_gene_sets(settings.sets)
    matrices = _matrices(settings, sets, ledger)
    owners = pd.concat(pd.Series(name, own.columns) for name, own in matrices.items())
    if len(twice := owners.index[owners.index.duplicated()]):
        raise CoverslipError(f"{some(twice)} are in several matrices. Keep each sample in one.")
    links = link_rows(owners.index, table, settings) if table else None
    samples, label = describe_samples(owners, table, links, settings, ledger), None
    if table and links is not None and settings.label:
        values = column_of(links, table, settings.label, "--label")
        label = labels.read_label(values, settings.label, settings.positive, table.name, ledger)
    parts = []
    for cohort, own in samples.groupby("cohort"):
        if own["used"].sum() >= scoring.FEWEST_SAMPLES:
            parts.append(_one_cohort(matrices[own["matrix"].iloc[0]], own, sets, settings, ledger))
            continue
        reason = f"{cohort} has under {scoring.FEWEST_SAMPLES} patients, too few to compare"
        ledger.rule(f"A cohort is left out: {reason}.")
        for sample in own.index:
            ledger.exclude(sample, "cohort", reason)
    if not parts:
        raise ledger.nothing_left()
    samples, scores, covered = map(pd.concat, zip(*parts, strict=True))
    samples["group"] = samples["group"].fillna(
        samples.groupby("patient")["group"].transform("first")
    )
    found = Analysis(samples, scores, covered.reset_index(drop=True))
    if not label:
        return found
    samples = samples.assign(present=label[0])
    labelled = samples[samples["used"]].dropna(subset="present")
    return replace(
        found,
        samples=samples,
        label_words=label[1],
        concordance=labels.concordance(labelled, settings.seed),
        tests=labels.welch_tests(labelled, scores),
    )
