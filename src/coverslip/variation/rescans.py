"""Which reference slide each rescan shows, and on which day."""

import re

import pandas as pd

from coverslip.cohort.sources import Source
from coverslip.cohort.targets import natural_order
from coverslip.errors import CoverslipError, FileError, some
from coverslip.ledger import Ledger

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_./]?)(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])(?!\d)")
_OTHER_DATE = re.compile(r"(?<![\d-])\d\d?[-_.]\d\d?[-_.](19|20)\d\d(?!\d)")


def match_rescans(references: Source, rescans: Source, ledger: Ledger) -> pd.DataFrame:
    """By sample: slide and day. A day is a date in the path, or else the rest of the path."""
    names = {name.rpartition("/")[2].casefold(): name for name in references.samples}
    if len(names) < len(references.samples):
        raise CoverslipError(f"{references.path}: two reference slides have one name. Rename one.")
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    named, rows = re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])", re.IGNORECASE), {}
    for sample in rescans.samples.values():
        found = [own.casefold() for own in named.findall(_DATE.sub("", sample.id))] or [*names][
            : len(names) == 1
        ]
        if len(set(found)) != 1:
            advice = f"Put one of {some(references.samples)} in its name."
            ledger.fail(sample.id, FileError(f"{sample.path}: names no single reference. {advice}"))
            continue
        if not (date := _DATE.search(sample.id)) and _OTHER_DATE.search(sample.id):
            raise CoverslipError(f"{sample.path}: its date would not sort. Write it as 2027-01-31.")
        rest = named.sub("", _DATE.sub("", sample.id)).strip("/_-. ")
        day = f"{date[1]}-{date[3]}-{date[4]} {rest}".strip() if date else rest or sample.id
        rows[sample.id] = names[found[0]], day
    return pd.DataFrame(list(rows.values()), list(rows), ["slide", "day"])


def in_order(history: pd.DataFrame) -> pd.DataFrame:
    order = sorted(history["day"].unique(), key=natural_order)
    places = history["day"].map({day: place for place, day in enumerate(order)})
    return (
        history.assign(place=places)
        .sort_values(["slide", "place"], ignore_index=True)
        .drop(columns="place")
    )
