"""Classes joined under new names, and the same classes as several raters gave them."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import pandas as pd

from coverslip.cohort.link import Cohort
from coverslip.cohort.traits import one_value, whole_number
from coverslip.errors import CoverslipError, some, suggest


def _key(name: str) -> str:
    return whole_number(name.strip()).casefold()


class Merging:
    """From rules such as `high=2,3`. One with no name, `2,3`, is called 2+3."""

    def __init__(self, rules: Iterable[str]) -> None:
        self._names: dict[str, str] = {}
        for rule in rules:
            name, _, members = rule.rpartition("=")
            parts = [part.strip() for part in members.split(",")]
            if not all(parts) or not self._names.keys().isdisjoint(map(_key, parts)):
                raise CoverslipError(
                    f"--merge {rule}: give a name and its classes, as high=2,3, each class once."
                )
            self._names |= dict.fromkeys(map(_key, parts), name.strip() or "+".join(parts))

    def __call__(self, name: str) -> str:
        spellings = {_key(new): new for new in self._names.values()}
        return self._names.get(_key(name)) or spellings.get(_key(name), name)

    def apply(self, labels: pd.Series) -> pd.Series:
        return labels.map({name: self(name) for name in labels.dropna().unique()})

    def order(self, grades: Sequence[str]) -> list[str]:
        """`grades` may be the old names or the new."""
        if set(map(_key, grades)) <= set(map(_key, self._names.values())) - self._names.keys():
            return list(grades)
        merged = [name for name, _ in groupby(map(self, grades))]
        if self._names and len(set(merged)) < len(merged):
            raise CoverslipError(
                f"--merge joins grades that are not neighbours in --order {','.join(grades)}."
            )
        return merged

    def require_known(self, known: Iterable[str], table_name: str) -> None:
        """A mistyped class would be left unmerged, in silence."""
        known = sorted(set(known))
        for name in self._names.keys() - set(map(_key, known)):
            raise CoverslipError(
                f"{table_name}: there is no class {name!r} to --merge. {suggest(name, known)}"
            )


def read_ratings(
    cohort: Cohort, columns: list[str], level: str, classes: Sequence[str], merging: Merging
) -> pd.DataFrame:
    """By unit. Each rater's labels take the spelling of `classes`."""
    spelling, ratings = {_key(name): name for name in classes}, {}
    for column in columns:
        given = merging.apply(one_value(cohort, column, level))
        if given.empty:
            raise CoverslipError(
                f"{cohort.table.name}: {column!r} is empty. Leave out that --rater."
            )
        ratings[column] = given.map(lambda name: spelling.get(_key(name)))
        if len(odd := given[ratings[column].isna()].unique()):
            raise CoverslipError(
                f"{cohort.table.name}: the rater {column!r} gives {some(map(repr, odd))}, and the "
                f"classes are {some(map(repr, classes), 20)}. Correct or clear those cells."
            )
    return pd.DataFrame(ratings)
