"""`coverslip cells detect`: the nuclei of whole slides."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.cells.detect import METHOD, tiling_for, write_nuclei
from coverslip.cells.model import Mapper, NucleiModel
from coverslip.cells.published import find_model
from coverslip.errors import CoverslipError, FileError, count
from coverslip.explain.atlas import ATLAS, Atlas, Case, MapSet, SlideEntry, portable
from coverslip.explain.layers import Layer
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger, Result
from coverslip.progress import Progress
from coverslip.report.masks import SHEET, mask_cards, write_contact_sheet
from coverslip.runtime.device import choose_device, torch_threads
from coverslip.settings.cells import DetectSettings
from coverslip.slides import tissue
from coverslip.slides.painting import cell_colours
from coverslip.store.cells import cell_facts, open_cells, preview_path
from coverslip.store.folder import OutputFolder
from coverslip.store.keys import key_of
from coverslip.stream.plan import NoTissueError, Reading, SlideJob
from coverslip.stream.tiles import Failure, stream_slides
from coverslip.threads import available_cores
from coverslip.workflows.inputs import gather
from coverslip.workflows.requests import Paths, Tables, parse_request

log = logging.getLogger("coverslip")


@dataclass(frozen=True, kw_only=True)
class DetectResult(Result):
    out: Path
    counts: pd.DataFrame
    """sample, nuclei, and a column for each class."""


def _find(
    jobs: list[SlideJob],
    facts: dict[str, dict[str, Any]],
    model: NucleiModel,
    usable: Survey,
    settings: DetectSettings,
    ledger: Ledger,
) -> None:
    device, workers = choose_device(settings.device), settings.workers or available_cores()
    area_um2 = sum(usable.slides[job.sample].area_um2 for job in jobs)
    tiles = area_um2 / (model.card.core_px * model.card.mpp) ** 2 / 4
    mapper, progress = Mapper.tuned(model, settings.views, device, tiles), Progress(len(jobs))
    log.info("Finding nuclei in %s with %s on %s.", count(len(jobs), "slide"), model.name, device)
    with torch_threads(1):  # each worker thread is its own stream
        for item in stream_slides(jobs, lambda *own: mapper(own[2]), mapper.batch_size, workers):
            sample = (item.job if isinstance(item, Failure) else item.plan.job).sample
            try:
                if isinstance(item, Failure):
                    progress.expect(0)
                    raise item.error
                write_nuclei(item, model.card, facts[sample], settings.out, progress, workers)
            except FileError as error:
                ledger.fail(sample, error)
                if isinstance(error, NoTissueError):
                    usable.rejected[sample] = error.preview
    log.info("Went through %s at %.1f tiles/s.", count(progress.tiles_done, "tile"), progress.rate)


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


def detect_cells(source: Paths = None, table: Tables = None, **options: Any) -> DetectResult:
    """Find, outline and classify nuclei. The keywords are those of `DetectSettings`."""
    request, ledger = parse_request(DetectSettings, source, table, options), Ledger()
    settings = request.settings
    choose_device(settings.device)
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
    method = {"model": model.name, "recipe": key_of(recipe, asdict(reading), METHOD, tissue.METHOD)}

    with out.listing_exclusions(ledger):
        usable = inputs.survey_images(inputs.samples, [], settings, ledger, settings.icc)
        facts = {
            name: method
            | {"slide": key_of(usable.contents[name], own.scale.mpp, own.regions.key())}
            for name, own in usable.slides.items()
        }

        def is_done(name: str) -> bool:
            stored = cell_facts(out.path / f"{name}.parquet")
            return all(stored.get(part) == facts[name][part] for part in ("recipe", "slide"))

        waiting = [name for name in facts if not is_done(name)]
        if reused := len(facts) - len(waiting):
            log.info("Keeping the nuclei of %s.", count(reused, "slide"))
        if jobs := [
            replace(usable.job(name, (tiling,), reading), cutting=cutting) for name in waiting
        ]:
            _find(jobs, facts, model, usable, settings, ledger)
        if not (done := list(filter(is_done, facts))):
            raise ledger.nothing_left()
    counts = pd.DataFrame(_counts(sample, model.card.classes, out.path) for sample in done)
    out.write("counts.csv", counts)
    _atlas(counts, model, usable, settings.icc, out).write(out)
    previews = {sample: preview_path(out.path / f"{sample}.parquet") for sample in done}
    write_contact_sheet(mask_cards(previews, usable.rejected), out)
    out.finish({"rules": ledger.rules, "samples": done})
    return DetectResult(excluded=ledger.excluded(), out=out.path, counts=counts)
