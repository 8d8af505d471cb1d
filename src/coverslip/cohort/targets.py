"""From a column to the labelled samples of one prediction task."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverslip.cohort.link import Cohort, commonest_spelling
from coverslip.cohort.table import is_missing
from coverslip.cohort.tcga import unfit_for_pooling
from coverslip.errors import CoverslipError, count, some, suggest
from coverslip.ledger import Ledger

_NEGATIONS = ("non", "no", "not")
_PLAINLY_POSITIVE = ("true", "yes", "y", "present", "high", "positive", "pos", "+")


@dataclass(frozen=True)
class Target:
    name: str
    table_name: str
    level: str
    units: pd.DataFrame
    """What is predicted, sorted by name: sample, patient, files, label and perhaps split."""
    classes: list[str]
    positive: str | None
    """None with more than two classes."""

    @property
    def labels(self) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(self.units["label"])

    @property
    def patients(self) -> np.ndarray:
        return self.units["patient"].to_numpy(dtype=str)

    @property
    def files(self) -> set[str]:
        return set().union(*self.units["files"])

    def counts(self) -> pd.DataFrame:
        """Patients and samples in each class."""
        patients = self.units.groupby("label")["patient"]
        return patients.agg(patients="nunique", samples="size").loc[self.classes]


def _whole_number(text: str) -> str:
    return re.sub(r"^([+-]?\d+)[.,]0{1,2}$", r"\1", text)


def _natural_order(text: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text.lower())]


def _one_value(cohort: Cohort, column: str, unit: str) -> pd.Series:
    """The column's value for each unit that has one. A unit's rows must agree."""
    values = cohort.values(column)
    values = commonest_spelling(values[~is_missing(values)].map(_whole_number))
    lines = cohort.links.loc[values.index].assign(value=values)
    torn = lines[lines.groupby(unit)["value"].transform("nunique") > 1]
    for name, rows in torn.groupby(unit):
        fix = ", or give each file a row and pass --level sample" if unit == "patient" else ""
        raise CoverslipError(
            f"{cohort.table.name}: rows {some(sorted(set(rows['row'])))} give {unit} {name} "
            f"different values of {column!r} ({some(rows['value'].unique())}). Correct them{fix}."
        )
    return lines.groupby(unit)["value"].first()


def make_units(links: pd.DataFrame, level: str, ledger: Ledger) -> pd.DataFrame:
    """What gets one prediction: sample, patient and files."""
    files = links.drop_duplicates("sample")
    if level == "sample":
        units = files[["sample", "patient"]].assign(files=[(name,) for name in files["sample"]])
        return units.set_index("sample", drop=False).rename_axis(None)
    pools = {}
    for patient, samples in files.groupby("patient")["sample"]:
        unfit = unfit_for_pooling(list(samples))
        for sample, reason in unfit.items():
            ledger.rule("A TCGA patient's pool takes tumour slides only, diagnostic before frozen.")
            ledger.exclude(sample, "pooling", reason)
        if kept := tuple(sample for sample in samples if sample not in unfit):
            pools[patient] = kept
    names = list(pools)
    return pd.DataFrame({"sample": names, "patient": names, "files": list(pools.values())}, names)


def _positive_class(target: Target, asked: str | None) -> str | None:
    by_word = {name.casefold(): name for name in target.classes}
    if len(by_word) != 2:
        return None
    if asked is not None and (name := by_word.get(_whole_number(asked).casefold())):
        return name
    words = {name: re.findall(r"[^\W_]+|\+$", name.casefold()) or [""] for name in target.classes}
    # As in "yes", "ER positive" and "HER2+", or the other class of "non-responder".
    affirmed = [name for name, own in words.items() if own[0] not in _NEGATIONS]
    plain = (
        affirmed
        if len(affirmed) == 1
        else [n for n in affirmed if n.casefold() == "1" or words[n][-1] in _PLAINLY_POSITIVE]
    )
    return plain[0] if len(plain) == 1 else str(target.counts()["patients"][::-1].idxmin())


def make_target(
    cohort: Cohort,
    name: str,
    ledger: Ledger,
    *,
    level: str,
    positive: str | None,
    split: str | None,
    order: Sequence[str] = (),
) -> Target:
    table = cohort.table
    column = table.find(name, "--target")
    units = make_units(cohort.links, level, ledger)
    needed = {"label": column} | ({"split": table.find(split, "--split")} if split else {})
    for role, source in needed.items():
        units[role] = _one_value(cohort, source, level)
        for files in units["files"][units[role].isna()]:
            for sample in files:
                ledger.exclude(sample, role, f"its {source!r} is missing")
        units = units.dropna(subset=role)

    classes = sorted(units["label"].unique(), key=_natural_order)
    if order:
        places = {_whole_number(name).casefold(): place for place, name in enumerate(order)}
        if unplaced := [name for name in classes if name.casefold() not in places]:
            raise CoverslipError(
                f"{table.name}: {column!r} also holds {some(map(repr, unplaced))}. "
                "Add it to --order, or leave it out with --where."
            )
        classes.sort(key=lambda name: places[name.casefold()])
    if len(classes) < 2:
        found = f"only the class {classes[0]!r}" if classes else "no value"
        raise CoverslipError(
            f"{table.name}: {column!r} has {found} among the usable files. It needs two or more."
        )
    fields = column, table.name, level, units.sort_index().reset_index(drop=True), classes
    return Target(*fields, _positive_class(Target(*fields, None), positive))


def require_positive(targets: list[Target], asked: str) -> None:
    """With several targets, it is enough that one has the class."""
    if not any((t.positive or "").casefold() == _whole_number(asked).casefold() for t in targets):
        choices = [name for target in targets if target.positive for name in target.classes]
        advice = suggest(asked, choices) if choices else "It needs two classes; leave it out."
        names = some(repr(target.name) for target in targets)
        raise CoverslipError(
            f"{targets[0].table_name}: {names} has no class {asked!r} to be --positive. {advice}"
        )


def describe(target: Target) -> str:
    sizes = target.counts()["patients"].items()
    classes = some((f"{name} ({count(number, 'patient')})" for name, number in sizes), 12)
    positive = f" The positive class is {target.positive!r}." if target.positive else ""
    return f"Classes of {target.name!r}: {classes}.{positive}"
