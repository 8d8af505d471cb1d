"""Each patient's time and event, from the columns that clinical tables really have."""

import re

import numpy as np
import pandas as pd

from coverslip.cohort.link import Cohort
from coverslip.cohort.table import is_missing, numbers
from coverslip.errors import CoverslipError, count, some, suggest
from coverslip.ledger import Ledger
from coverslip.settings.study import SurvivalSettings

_DAYS = {"days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}
# These say only yes or no. The flag says what the question was.
_ANSWERS = {"1": True, "yes": True, "y": True, "true": True}
_ANSWERS |= {"0": False, "no": False, "n": False, "false": False}
# These say what happened, whichever flag names the column.
_OUTCOMES = dict.fromkeys(("dead", "deceased", "died", "death", "event", "recurred"), True)
_OUTCOMES |= dict.fromkeys(("progressed", "progression", "recurred/progressed", "relapsed"), True)
_OUTCOMES |= dict.fromkeys(("alive", "living", "censored", "diseasefree", "disease free"), False)


def _events(cohort: Cohort, settings: SurvivalSettings) -> pd.Series:
    table = cohort.table
    if bool(settings.event) == bool(settings.censored) or not settings.time:
        raise CoverslipError(
            "Survival needs --time and either --event (1 means the event happened) or "
            "--censored (1 means that it did not)."
        )
    flag = "--event" if settings.event else "--censored"
    column = table.find(settings.event or settings.censored or "", flag)
    cells = cohort.values(column)
    words = cells[~is_missing(cells)].str.casefold().str.replace(r"[.,]0+$", "", regex=True)
    if settings.event_value:
        for value in settings.event_value:
            if value.casefold() not in set(words):
                advice = suggest(value, sorted(set(words)))
                raise CoverslipError(f"{table.name}: {column!r} has no value {value!r}. {advice}")
        return words.isin([value.casefold() for value in settings.event_value])
    if settings.event and "censor" in column.casefold() and words.isin(_ANSWERS).any():
        raise CoverslipError(
            f"{table.name}: {column!r} is given as --event, and its name says the opposite. Give "
            "it as --censored, or say which value means the event, with --event-value."
        )
    meaning = _OUTCOMES | {word: yes == bool(settings.event) for word, yes in _ANSWERS.items()}
    events = words.str.replace(r"^\d:", "", regex=True).map(meaning)
    if events.isna().any():
        raise CoverslipError(
            f"{table.name}: {column!r} holds {some(sorted(set(words)), 8)}. "
            "Say which means the event, with --event-value."
        )
    return events.astype(bool)


def _dates(cells: pd.DataFrame, table_name: str) -> pd.DataFrame:
    """All columns are read in one order of day and month, which the dates must settle."""
    texts = pd.Series(cells.to_numpy().ravel(), dtype=str)
    texts = pd.Series(texts[~is_missing(texts)].unique())
    digits = texts.str.extract(r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4})\b").astype(float)
    day_first, month_first = (digits[0] > 12).any(), (digits[1] > 12).any()
    if day_first == month_first and (digits[0] != digits[1])[digits[0].notna()].any():
        raise CoverslipError(
            f"{table_name}: dates such as {texts[digits[0].notna()].iloc[0]!r} do not show whether "
            "day or month comes first. Write them as 2024-01-31."
        )

    def parse(text: str) -> pd.Timestamp:
        # A two-digit year or a bare number could be many dates.
        whole = re.search(r"\d{4}", text) and len(re.findall(r"\d+|[A-Za-z]{3,}", text)) >= 3
        first = bool(day_first and not text[:4].isdigit())
        date = pd.to_datetime(text, errors="coerce", dayfirst=first, utc=True) if whole else pd.NaT
        if date is pd.NaT:
            raise CoverslipError(f"{table_name}: {text!r} is not a full date. Write 2024-01-31.")
        return date

    days = {text: parse(text).timestamp() / 86_400 for text in texts}
    return cells.map(lambda text: days.get(text, np.nan))


def read_survival(
    cohort: Cohort, settings: SurvivalSettings, ledger: Ledger
) -> tuple[pd.DataFrame, str]:
    """`time` and `event` by patient, and the time's unit. Those who lack either are listed."""
    table, events = cohort.table, _events(cohort, settings)
    named = {"time": settings.time, "follow-up": settings.follow_up, "start": settings.start}
    cells = pd.DataFrame({k: cohort.values(table.find(n, f"--{k}")) for k, n in named.items() if n})
    if "start" in cells:
        values = _dates(cells, table.name)
        values = values.sub(values["start"], axis=0) / _DAYS[settings.time_unit or "days"]
    else:
        values = cells.apply(lambda own: numbers(own.rename(named[own.name]), table.name))
    lines = cohort.links.assign(event=events.astype(float), time=values["time"])
    for name in ("event", "time"):
        torn = lines[lines.groupby("patient")[name].transform("nunique") > 1]
        for patient, rows in torn.groupby("patient"):
            raise CoverslipError(
                f"{table.name}: rows {some(rows['row'].unique())} give patient {patient} more than "
                f"one {name}. Correct them, or choose rows with --where."
            )
    found = lines.groupby("patient")[["time", "event"]].first()
    if "follow-up" in values:
        last_seen = values["follow-up"].groupby(lines["patient"]).max()
        found["time"] = found["time"].where(found["event"] == 1, last_seen.fillna(found["time"]))

    faults = {"no status": found["event"].isna(), "no time": found["time"].isna()}
    faults["a negative time"] = found["time"] < 0
    fault = pd.DataFrame(faults).loc[lambda all_: all_.any(axis=1)].idxmax(axis=1)
    for sample, patient in lines[["sample", "patient"]].itertuples(index=False):
        if patient in fault:
            ledger.exclude(sample, "survival", f"patient {patient} has {fault[patient]}")
    kept = found.drop(fault.index).astype({"event": bool})
    happened = int(found["event"].sum())
    unit = settings.time_unit or ("days" if "start" in cells else f"the unit of {settings.time!r}")
    ledger.rule(
        f"Survival: {count(len(found), 'patient')} with {count(happened, 'event')}; "
        f"usable, {len(kept):,} with {kept['event'].sum():,}. Times are in {unit}.",
        quietly=True,
    )
    if horizon := settings.horizon:
        late = kept["time"] > horizon
        ledger.rule(
            f"Follow-up is censored at {horizon:g}, in {unit}, which shortens it for "
            f"{count(int(late.sum()), 'patient')} and drops "
            f"{count(int(kept['event'][late].sum()), 'event')}."
        )
        kept = kept.assign(time=kept["time"].clip(upper=horizon), event=kept["event"] & ~late)
    return kept, unit
