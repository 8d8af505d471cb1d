"""The rules that a command applied, and all that it left out."""

import logging
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from coverslip.errors import CoverslipError, FileError, NothingLeft, some
from coverslip.progress import Progress

log = logging.getLogger("coverslip")

# At these stages a file failed. At the others it was left out by a rule.
FAILURE_STAGES = ("read", "tissue")


class Exclusion(NamedTuple):
    sample: str
    stage: str
    reason: str


@dataclass
class Ledger:
    rules: list[str] = field(default_factory=list)
    exclusions: set[Exclusion] = field(default_factory=set)
    silent: bool = False
    stages: list[tuple[str, float]] = field(
        default_factory=lambda: [("matching", time.perf_counter())]
    )
    throughput: list[dict] = field(default_factory=list)
    _said: set[str] = field(default_factory=set)

    def stage(self, name: str) -> None:
        """From now on, time counts towards that stage."""
        self.stages.append((name, time.perf_counter()))

    def worked(self, verb: str, progress: Progress) -> None:
        if progress.tiles_done:
            log.info("%s", progress.summary(verb))
            done = {"files": progress.files, "tiles": progress.tiles_done}
            done_in = {"tiles_per_second": round(progress.rate, 1), "shares": progress.shares()}
            self.throughput.append({"stage": self.stages[-1][0]} | done | done_in)

    def say(self, text: str) -> None:
        if text not in self._said and not self.silent:
            self._said.add(text)
            log.info("%s", text)

    def rule(self, text: str, *, quietly: bool = False) -> None:
        """Log a choice made for the user, and keep it for the report."""
        if not quietly:
            self.say(text)
        if text not in self.rules:
            self.rules.append(text)

    def exclude(self, sample: str, stage: str, reason: str) -> None:
        self.exclusions.add(Exclusion(sample, stage, reason))

    def fail(self, sample: str, error: FileError) -> None:
        log.warning("Left out: %s", error)
        self.exclude(sample, error.stage, str(error))

    @property
    def failures(self) -> set[Exclusion]:
        return {own for own in self.exclusions if own.stage in FAILURE_STAGES}

    def take_exclusions(self, other: "Ledger", stage: str | None = None) -> None:
        self.exclusions |= {e._replace(stage=stage or e.stage) for e in other.exclusions}

    def excluded(self) -> pd.DataFrame:
        return pd.DataFrame(sorted(self.exclusions), columns=list(Exclusion._fields))

    def nothing_left(self) -> CoverslipError:
        reasons = sorted({e.reason for e in self.exclusions})
        failures = sorted(e.reason for e in self.failures)
        return NothingLeft(f"No file could be used. {some(failures or reasons, 3)}")


@dataclass(frozen=True, kw_only=True)
class Result:
    """What every command returns."""

    excluded: pd.DataFrame
    """All that was left out: sample, stage, reason."""

    @property
    def failed(self) -> list[str]:
        """The samples whose files could not be read or embedded."""
        rows = self.excluded[self.excluded["stage"].isin(FAILURE_STAGES)]
        return sorted(set(rows["sample"]))
