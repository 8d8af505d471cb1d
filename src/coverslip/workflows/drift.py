"""`coverslip drift`: a control chart for a lab's daily rescans."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cohort.sources import find_samples
from coverslip.errors import CoverslipError, FileError, count
from coverslip.ledger import Ledger, Result
from coverslip.report.drift_page import write_drift_page
from coverslip.settings.variation import DriftSettings
from coverslip.slides.opening import open_slide
from coverslip.store.folder import OutputFolder, unguarded
from coverslip.store.keys import key_of
from coverslip.threads import available_cores, ordered_map
from coverslip.variation.baseline import Baseline
from coverslip.variation.control import MEASURES, judge
from coverslip.variation.rescans import in_order, match_rescans
from coverslip.workflows.watching import watcher_for

_KEYS = ["slide", "day", "baseline", "content"]


@dataclass(frozen=True, kw_only=True)
class DriftResult(Result):
    out: Path
    report: Path
    summary: str
    alarm: bool
    """Whether the latest rescan of any slide is out of its limits."""
    history: pd.DataFrame


def _content(path: Path) -> str:
    with open_slide(path) as slide:
        return slide.fingerprint()[:16]


def _earlier(path: Path, baselines: dict[str, str]) -> pd.DataFrame:
    """It outlives the rescans' files."""
    if not path.exists():
        return pd.DataFrame(columns=_KEYS)
    try:
        stored = pd.read_csv(path, dtype=str, keep_default_na=False)  # as its parser rounds numbers
        stored[_KEYS] = stored[_KEYS].map(unguarded)
        stored = stored.filter([*_KEYS, "fields", *MEASURES]).astype(
            {n: float for n in MEASURES if n in stored} | {"fields": int}
        )
    except (ValueError, KeyError) as error:
        raise CoverslipError(
            f"{path}: is damaged ({error}). Restore it, or choose another --out."
        ) from None
    changed = stored["baseline"] != stored["slide"].map(baselines).fillna(stored["baseline"])
    if changed.any():
        raise CoverslipError(
            f"{path}: is the history of another baseline, encoder or run for "
            f"{stored['slide'][changed].iloc[0]}. Give those again, or choose another --out."
        )
    return stored


def _lines(history: pd.DataFrame) -> list[str]:
    lines = []
    for name, days in history.groupby("slide"):
        last, since = days.iloc[-1], days[days["alarm"][::-1].cummin()[::-1]]
        cause = "of unknown cause" if last["cause"] == "unknown" else f"likely {last['cause']}"
        state = (
            f"ALARM, {cause}, since {since['day'].iloc[0]}" if len(since) else "within its limits"
        )
        lines.append(f"{name} on {last['day']}: {state}.")
    return lines


def drift(
    reference: str | Path | None = None, rescans: str | Path | None = None, **options: Any
) -> DriftResult:
    """Compare rescans with their baseline. The keywords are those of `DriftSettings`."""
    settings = DriftSettings.parse({"reference": reference, "rescans": rescans, **options})
    ledger, quiet = Ledger(), Ledger(silent=True)
    out = OutputFolder(
        settings.out, "drift", ["history.csv", "excluded.csv", "report.html", "figures"]
    )
    references, scans = (
        find_samples([own], quiet, wants_images=True, skip=[other])
        for own, other in (
            (settings.reference, settings.rescans),
            (settings.rescans, settings.reference),
        )
    )
    if "features" in (references.kind, scans.kind):
        raise CoverslipError("REFERENCE and RESCANS must hold scans, not features.")
    watcher = watcher_for(settings, references)
    keys = {
        n: key_of(_content(s.path), settings.slide_mpp, watcher.key)[:16]
        for n, s in references.samples.items()
    }
    earlier, matched = (
        _earlier(out.path / "history.csv", keys),
        match_rescans(references, scans, ledger),
    )
    known, rows = (
        set(zip(*(earlier[name] for name in ("slide", "day", "content")), strict=True)),
        [],
    )

    with out.listing_exclusions(ledger), watcher.watching() as extra:
        for slide, own in matched.groupby("slide"):
            baseline = Baseline.of(
                references.samples[slide].path, settings.slide_mpp, watcher.tiling
            )

            def measure(
                job: tuple[str, str], slide: str = slide, baseline: Baseline = baseline
            ) -> Any:
                path = scans.samples[job[0]].path
                try:
                    if (slide, job[1], content := _content(path)) in known:
                        return None
                    facts = dict(zip(_KEYS, (slide, job[1], keys[slide], content), strict=True))
                    return facts | baseline.measure(path, settings.slide_mpp, extra)
                except Exception as error:
                    return FileError.about(path, error)

            found = ordered_map(measure, own["day"].items(), settings.workers or available_cores())
            for sample, row in zip(own.index, found, strict=True):
                if isinstance(row, FileError):
                    ledger.fail(sample, row)
                elif row:
                    rows.append(row)
        if not rows and earlier.empty:
            raise ledger.nothing_left()
    ledger.rule(
        f"Measured {count(len(rows), 'new rescan')}, beside {len(earlier):,} in the history."
    )
    ledger.rule(f"Compared: colour, focus and dust{watcher.words}.")
    days = pd.concat([own for own in (earlier, pd.DataFrame(rows)) if len(own)])
    days = in_order(days.drop_duplicates(["slide", "day"], keep="last"))
    history = pd.concat(judge(own) for _, own in days.groupby("slide"))
    out.write("history.csv", history)
    write_drift_page(history, lines := _lines(history), ledger, out, settings.figure_format)
    out.finish({"rules": ledger.rules})
    return DriftResult(
        excluded=ledger.excluded(),
        out=out.path,
        report=out.path / "report.html",
        summary="\n".join(lines),
        alarm=bool(history.groupby("slide")["alarm"].last().any()),
        history=history,
    )
