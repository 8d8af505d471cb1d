"""`coverslip cells detect`: the nuclei of whole slides."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cells.detect import METHOD, Detector, is_found, tiling_for
from coverslip.cells.model import NucleiModel
from coverslip.cells.published import find_model
from coverslip.errors import CoverslipError, count
from coverslip.explain.atlas import ATLAS, Atlas, Case, MapSet, SlideEntry, portable
from coverslip.explain.layers import Layer
from coverslip.features.passes import work_through
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger, Result
from coverslip.report.masks import SHEET, mask_cards, write_contact_sheet
from coverslip.runtime.crew import Crew
from coverslip.settings.cells import DetectSettings
from coverslip.slides import tissue
from coverslip.slides.painting import cell_colours
from coverslip.store.cells import cell_facts, open_cells, preview_path
from coverslip.store.folder import OutputFolder
from coverslip.store.journal import journalled
from coverslip.store.keys import key_of
from coverslip.stream.plan import Reading
from coverslip.workflows.inputs import gather
from coverslip.workflows.requests import Paths, Tables, parse_request
from coverslip.workflows.sharding import do_share

log = logging.getLogger("coverslip")


@dataclass(frozen=True, kw_only=True)
class DetectResult(Result):
    out: Path
    counts: pd.DataFrame
    """sample, nuclei, and a column for each class."""


def _atlas(
    counts: pd.DataFrame, model: NucleiModel, usable: Survey, icc: bool, out: OutputFolder
) -> Atlas:
    layer = Layer("class", "Nuclei", "cells", classes=cell_colours(model.card.classes))
    atlas = Atlas(maps=[MapSet(".", f"Nuclei by {model.name}", "", model.name, [layer], {})])
    for sample, nuclei in zip(counts["sample"], counts["nuclei"], strict=True):
        facts = cell_facts(out.path / f"{sample}.parquet")
        paths = preview_path(out.path / f"{sample}.parquet"), usable.source.samples[sample].path
        place = facts["size_px"], facts["origin_px"], facts["mpp"], icc
        atlas.slides[sample] = SlideEntry(*place, *(portable(path, out) for path in paths))
        atlas.maps[0].cases[sample] = Case(0, call=f"{nuclei:,} nuclei")
    return atlas


def _counts(sample: str, classes: list[str], folder: Path) -> dict[str, Any]:
    with open_cells(folder / f"{sample}.parquet") as file:
        found = file.read(["class"])["class"].to_pandas().value_counts()
    return {"sample": sample, "nuclei": found.sum()} | {c: found.get(c, 0) for c in classes}


@journalled()
def detect_cells(source: Paths = None, table: Tables = None, **options: Any) -> DetectResult:
    """Find, outline and classify nuclei. The keywords are those of `DetectSettings`."""
    request, ledger = parse_request(DetectSettings, source, table, options), Ledger()
    settings = request.settings
    crew = Crew(settings)
    inputs = gather(request, ledger, wants_images=True, needs_patients=False)
    if inputs.source.kind == "features":
        raise CoverslipError(f"{inputs.source.path}: holds features. Give the slides.")
    # A small picture may be all tissue, with no glass to judge it by.
    wanted = "all" if inputs.source.kind == "patches" else settings.tissue
    inputs = replace(inputs, source=replace(inputs.source, kind="slides"))
    owned = {f"{sample}.parquet".partition("/")[0] for sample in inputs.samples}
    owned |= {"counts.csv", "excluded.csv", SHEET, ATLAS, ".previews"}
    out = OutputFolder(settings.out, "cells detect", owned, request.table_files)
    model = find_model(settings.model)
    ledger.rule(
        f"{model.name} works at {model.card.mpp:g} µm/px, with "
        f"{count(settings.views, 'view')}. {model.terms}"
    )
    (tiling, cutting), reading = (
        tiling_for(model.card),
        Reading(settings.icc, wanted, settings.min_focus),
    )
    recipe = model.weights_key, asdict(model.card.rules), model.card.classes, tiling, settings.views
    key = key_of(recipe, asdict(reading), METHOD, tissue.METHOD)

    def find(samples: Iterable[str]) -> tuple[list[str], Survey]:
        usable = inputs.survey_images(samples, [], settings, ledger, settings.icc)
        ledger.stage("detecting")
        jobs = [replace(usable.job(s, (tiling,), reading), cutting=cutting) for s in usable.slides]
        waiting = [job for job in jobs if not is_found(out.path, job.sample, key, job.key)]
        if reused := len(jobs) - len(waiting):
            log.info("Keeping the nuclei of %s.", count(reused, "slide"))
        if waiting:
            log.info("Finding nuclei in %s with %s.", count(len(waiting), "slide"), model.name)
            area_um2 = sum(usable.slides[job.sample].area_um2 for job in waiting)
            tiles = area_um2 / (model.card.core_px * model.card.mpp) ** 2 / 4
            setup = partial(Detector, model, settings.views, tiles, key, out.path)
            ledger.worked(
                "Went through", work_through(waiting, setup, out.path, usable, crew, ledger)
            )
        if not (done := [j.sample for j in jobs if is_found(out.path, j.sample, key, j.key)]):
            raise ledger.nothing_left()
        return done, usable

    def counted(samples: list[str]) -> pd.DataFrame:
        return pd.DataFrame(_counts(sample, model.card.classes, out.path) for sample in samples)

    with crew:
        if settings.shard:
            own = do_share(settings.shard, inputs.samples, key, lambda s: find(s)[0], out, ledger)
            if own is not None:
                return DetectResult(excluded=ledger.excluded(), out=out.path, counts=counted(own))
        with out.listing_exclusions(ledger):
            done, usable = find(inputs.samples)
    out.write("counts.csv", counts := counted(done))
    _atlas(counts, model, usable, settings.icc, out).write(out)
    previews = {sample: preview_path(out.path / f"{sample}.parquet") for sample in done}
    write_contact_sheet(mask_cards(previews, usable.rejected), out)
    out.finish({"rules": ledger.rules, "samples": done})
    return DetectResult(excluded=ledger.excluded(), out=out.path, counts=counts)
