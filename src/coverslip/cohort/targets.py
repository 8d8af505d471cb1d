"""From a column to the labelled samples of one prediction task."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from coverslip.cohort.grades import Merging
from coverslip.cohort.link import Cohort
from coverslip.cohort.survival import read_survival
from coverslip.cohort.tcga import unfit_for_pooling
from coverslip.cohort.traits import one_value, whole_number
from coverslip.errors import CoverslipError, count, some, suggest
from coverslip.ledger import Ledger
from coverslip.settings.study import SurvivalSettings
from coverslip.stats.survival import Follow
from coverslip.stats.truth import Kind, Truth

EVERYONE, SURVIVAL, UNKNOWN_SITE = "all", "survival", "(missing)"
_NEGATIONS = ("non", "no", "not")
_PLAINLY_POSITIVE = ("true", "yes", "y", "present", "high", "positive", "pos", "+")


@dataclass(frozen=True)
class Target:
    name: str
    table_name: str
    level: str
    kind: Kind
    units: pd.DataFrame
    """What is predicted, sorted by name: sample, patient, files, then label or time and event."""
    classes: list[str] = field(default_factory=list)
    positive: str | None = None
    """None unless there are two classes."""
    time_unit: str = ""
    auc_time: float | None = None
    by: str | None = None
    cohort: str = EVERYONE
    traits: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Other columns of the table, by the unit's name: floats or text, NaN where missing."""
    site: str | None = None
    merge: list[str] = field(default_factory=list)
    ratings: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each rater's class, by the unit's name."""
    scale: list[str] = field(default_factory=list)
    """The classes that a rater may give: with --order, also grades that no label has."""

    @property
    def title(self) -> str:
        return repr(self.name) + (f" in {self.cohort}" if self.by else "")

    @cached_property
    def truth(self) -> Truth:
        units = self.units
        if self.classes:
            labels = pd.Index(self.classes).get_indexer(units["label"])
            return Truth.of_classes(labels, len(self.classes), self.kind == "grades")
        if self.kind == "number":
            return Truth("number", units["label"].to_numpy(float), np.ones(len(units), bool))
        return Truth("survival", units["time"].to_numpy(float), units["event"].to_numpy(bool))

    def follow(self, rows: np.ndarray) -> Follow | None:
        if self.kind != "survival":
            return None
        patients = self.units.iloc[rows].drop_duplicates("patient")
        time, event = patients["time"].to_numpy(float), patients["event"].to_numpy(bool)
        return Follow.of(time, event, self.auc_time)

    def unit_traits(self, columns: Sequence[str]) -> pd.DataFrame:
        return self.traits[list(columns)].reindex(self.units["sample"]).set_axis(self.units.index)

    def patient_traits(self) -> pd.DataFrame:
        """From each patient's first sample that has a value."""
        return self.unit_traits(list(self.traits)).groupby(self.patients).first()

    @property
    def sites(self) -> pd.Series:
        assert self.site
        return self.unit_traits([self.site])[self.site].fillna(UNKNOWN_SITE)

    def keep(self, rows: pd.Series | np.ndarray) -> "Target":
        """Those units, and the classes that they hold."""
        units = self.units[rows].reset_index(drop=True)
        present = set(units["label"]) if self.classes else set()
        kept = replace(self, units=units, classes=[c for c in self.classes if c in present])
        return replace(kept, positive=_positive_class(kept, self.positive))

    @cached_property
    def patients(self) -> np.ndarray:
        return self.units["patient"].to_numpy(dtype=str)

    @property
    def files(self) -> set[str]:
        return set().union(*self.units["files"])

    def counts(self) -> pd.DataFrame:
        """Patients and samples in each class."""
        patients = self.units.groupby("label")["patient"]
        return patients.agg(patients="nunique", samples="size").reindex(self.classes, fill_value=0)


def natural_order(text: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text.lower())]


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


def plainly_positive(classes: Sequence[str], asked: str | None) -> str | None:
    """Of two classes, the one that was asked for, or that says yes."""
    by_word = {name.casefold(): name for name in classes}
    if asked is not None and (name := by_word.get(whole_number(asked).casefold())):
        return name
    words = {name: re.findall(r"[^\W_]+|\+$", name.casefold()) or [""] for name in classes}
    # As in "yes", "ER positive" and "HER2+", or the other class of "non-responder".
    affirmed = [name for name, own in words.items() if own[0] not in _NEGATIONS]
    plain = (
        affirmed
        if len(affirmed) == 1
        else [n for n in affirmed if n.casefold() == "1" or words[n][-1] in _PLAINLY_POSITIVE]
    )
    return plain[0] if len(plain) == 1 else None


def _positive_class(target: Target, asked: str | None) -> str | None:
    if len(target.classes) != 2:
        return None
    if plain := plainly_positive(target.classes, asked):
        return plain
    return (
        target.classes[1]
        if target.kind == "grades"
        else str(target.counts()["patients"][::-1].idxmin())
    )


def leave_out(
    units: pd.DataFrame, column: str, stage: str, reason: str, ledger: Ledger
) -> pd.DataFrame:
    """The units that have a value in `column`. The others are listed."""
    for files in units["files"][units[column].isna()]:
        for sample in files:
            ledger.exclude(sample, stage, reason)
    return units.dropna(subset=column)


def labelled_target(
    cohort: Cohort,
    column: str,
    ledger: Ledger,
    *,
    level: str,
    regression: bool = False,
    order: Sequence[str] = (),
    merge: Sequence[str] = (),
) -> Target:
    units = make_units(cohort.links, level, ledger)
    units["label"] = one_value(cohort, column, level, as_number=regression)
    units = leave_out(units, "label", "label", f"its {column!r} is missing", ledger)
    units = units.sort_index().reset_index(drop=True)
    if regression:
        return Target(column, cohort.table.name, level, "number", units)
    merging = Merging(merge)
    units["label"] = merging.apply(units["label"])
    classes = sorted(units["label"].unique(), key=natural_order)
    if order:
        places = {whole_number(n).casefold(): at for at, n in enumerate(merging.order(order))}
        if unplaced := [name for name in classes if name.casefold() not in places]:
            raise CoverslipError(
                f"{cohort.table.name}: {column!r} also holds {some(map(repr, unplaced))}. "
                "Add it to --order, or leave it out with --where."
            )
        classes.sort(key=lambda name: places[name.casefold()])
    kind: Kind = "grades" if order else "classes"
    return Target(column, cohort.table.name, level, kind, units, classes, merge=list(merge))


def survival_target(
    cohort: Cohort, settings: SurvivalSettings, level: str, ledger: Ledger
) -> Target:
    outcomes, unit = read_survival(cohort, settings, ledger)
    links = cohort.links[cohort.links["patient"].isin(outcomes.index)]
    units = make_units(links, level, ledger).join(outcomes, on="patient")
    units = units.sort_index().reset_index(drop=True)
    times = {"time_unit": unit, "auc_time": settings.auc_time}
    return Target(SURVIVAL, cohort.table.name, level, "survival", units, **times)  # type: ignore[arg-type]


def with_positive(target: Target, asked: str | None) -> Target:
    return replace(target, positive=_positive_class(target, asked))


def require_variety(target: Target) -> None:
    if target.kind != "survival" and target.units["label"].nunique() < 2:
        noun = "class" if target.classes else "value"
        found = (
            f"only the {noun} {target.units['label'].tolist()[0]!r}"
            if len(target.units)
            else "no value"
        )
        raise CoverslipError(
            f"{target.table_name}: {target.title} has {found} among the usable files. "
            "It needs two or more."
        )


def require_positive(targets: list[Target], asked: str) -> None:
    """With several targets, it is enough that one has the class."""
    if not any((t.positive or "").casefold() == whole_number(asked).casefold() for t in targets):
        choices = [name for target in targets if target.positive for name in target.classes]
        advice = suggest(asked, choices) if choices else "It needs two classes; leave it out."
        names = some(repr(target.name) for target in targets)
        raise CoverslipError(
            f"{targets[0].table_name}: {names} has no class {asked!r} to be --positive. {advice}"
        )


def describe(target: Target) -> str:
    patients = target.units.drop_duplicates("patient")
    if target.kind == "survival":
        events = count(int(patients["event"].sum()), "event")
        where = f" in {target.cohort}" if target.by else ""
        return f"Survival{where} is modelled on {count(len(patients), 'patient')} with {events}."
    if target.kind == "number":
        low, high = target.units["label"].agg(["min", "max"])
        return f"{target.title} runs from {low:g} to {high:g} in {count(len(patients), 'patient')}."
    sizes = target.counts()["patients"].items()
    classes = some((f"{name} ({count(number, 'patient')})" for name, number in sizes), 12)
    positive = f" The positive class is {target.positive!r}." if target.positive else ""
    return f"Classes of {target.title}: {classes}.{positive}"
