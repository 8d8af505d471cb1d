"""A `study.toml` that goes from slides to hazard ratios: regions, nuclei, scores, outcomes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cells.published import find_model
from coverslip.cohort.table import loosely
from coverslip.errors import CoverslipError, some
from coverslip.ledger import Ledger
from coverslip.settings.cells import DetectSettings, ScoreSettings
from coverslip.settings.commands import PredictSettings
from coverslip.settings.options import Options, listed
from coverslip.settings.outcomes import OutcomeSettings
from coverslip.settings.sources import CohortSettings
from coverslip.workflows.cells_detect import detect_cells
from coverslip.workflows.cells_score import score_cells
from coverslip.workflows.outcomes import OutcomeResult, outcomes
from coverslip.workflows.predict import predict
from coverslip.workflows.requests import parse_request, read_tables

_STEPS: dict[str, type[Options]] = {
    "regions": PredictSettings,
    "detect": DetectSettings,
    "score": ScoreSettings,
    "outcomes": OutcomeSettings,
}
_OTHER_SCORES = ("iel", "lymphoid_aggregates", "lymph_nodes", "tumour_cells", "slides", "patient")


def _steps(values: dict[str, Any], path: Path) -> dict[str, dict[str, Any]]:
    """Each step's settings, with the shared ones that it takes. All are checked before any runs."""
    own = {name: values.pop(name) for name in _STEPS if name in values}
    if not {"detect", "outcomes"} <= own.keys() or not all(
        isinstance(v, dict) for v in own.values()
    ):
        raise CoverslipError(f"{path}: needs [detect] and [outcomes]. See `coverslip init cells`.")
    shared = CohortSettings.parse(
        {k: v for k, v in values.items() if k not in ("device", "cluster")}
    )
    if not shared.table:
        raise CoverslipError(f"{path}: needs a table of the slides, patients and outcomes.")
    steps = {}
    for name, model in ((name, model) for name, model in _STEPS.items() if name in {*own, "score"}):
        taken = {key: value for key, value in values.items() if key in model.model_fields}
        steps[name] = taken | own.get(name, {}) | {"out": shared.out / name}
        model.parse(steps[name])
    return steps


def _require_columns(options: dict[str, Any], classes: list[str]) -> None:
    """A mistyped column would otherwise show only after days of finding nuclei."""
    request = parse_request(OutcomeSettings, None, options.pop("table"), options)
    table = read_tables(request, Ledger(silent=True))
    assert table
    from_scores = tuple(map(loosely, (*classes, *_OTHER_SCORES)))
    for name in request.settings.named_columns:
        if not loosely(name).startswith(from_scores):
            table.find(name, f"in [outcomes]; the model finds {some(classes, 12)}")


def run_cells_study(values: dict[str, Any], path: Path) -> OutcomeResult:
    steps = _steps(values, path)
    score, last = steps["score"], steps["outcomes"]
    model = find_model(DetectSettings.parse(steps["detect"]).model)
    _require_columns(dict(last), model.card.classes)
    earlier: list[Any] = []
    if "regions" in steps:  # the quicker step, so its faults show sooner
        earlier.append(predict(**steps["regions"]))
        score["regions"] = [earlier[-1].out / "maps", *listed(score.get("regions", []))]
    earlier.append(detect_cells(**steps["detect"]))
    # Its cells know their scale.
    earlier.append(score_cells(**score | {"source": earlier[-1].out, "mpp_column": None}))
    tables = [*listed(last.pop("table")), earlier[-1].out / "patients.csv"]
    result = outcomes(tables, **{"collapse": True} | last)
    excluded = pd.concat([own.excluded for own in (*earlier, result)]).drop_duplicates()
    return replace(result, excluded=excluded)
