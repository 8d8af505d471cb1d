"""`coverslip patches`: labelled patches from the outlined regions of slides."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pandas as pd
import shapely

from coverslip.cohort.link import Cohort
from coverslip.cohort.table import loosely
from coverslip.errors import CoverslipError, FileError, count, some
from coverslip.ledger import Ledger, Result
from coverslip.settings.commands import PatchSettings
from coverslip.slides.cutter import Cutter
from coverslip.slides.grid import Tiling
from coverslip.slides.labelled_tiles import label_tiles, tile_boxes
from coverslip.store.folder import OutputFolder, file_name
from coverslip.stream.plan import Reading, SlideJob, plan_slide
from coverslip.stream.tiles import Failure, attempt
from coverslip.threads import available_cores, ordered_map
from coverslip.workflows.inputs import gather
from coverslip.workflows.requests import Paths, Tables, parse_request

_COLUMNS = ["patch", "label", "slide", "x", "y"]


@dataclass(frozen=True, kw_only=True)
class PatchesResult(Result):
    out: Path
    labels: pd.DataFrame


def _cut(job: SlideJob, settings: PatchSettings, out: OutputFolder) -> list[tuple[Any, ...]]:
    plan, rows = plan_slide(job), []
    (grid,), rng = plan.grids.values(), np.random.default_rng([settings.seed, *job.sample.encode()])
    with plan.cutter.slide as slide:
        areas: dict[str, shapely.Geometry] = {}
        for path in job.regions.keep:
            for name, area in job.regions.by_class(path, slide).items():
                areas[name] = shapely.union_all([areas.get(name), area])
        areas.pop("", None)
        labels = label_tiles(tile_boxes(grid.coords, grid.span0_px), areas)
        own = [rng.permutation(np.flatnonzero(labels == name)) for name in areas]
        chosen = sorted(row for rows in own for row in rows[: settings.per_class])
        if not chosen:
            raise FileError(
                f"{job.path}: no patch lies inside an outline that has a class. Name the outlines, "
                "or use smaller patches."
            )
        cutter = Cutter(slide, [grid.select(np.array(chosen))])
        for row in chosen:
            one = grid.select(slice(row, row + 1))
            pixels, sound = cutter.cut(one)
            rejections = job.reading.filter.rejections(pixels, settings.mpp)
            if sound.all() and not any(map(np.any, rejections.values())):
                x, y = one.coords[0].tolist()
                name = f"images/{file_name(labels[row])}/{file_name(job.sample)}_{x}_{y}.png"
                out.write(name, imagecodecs.png_encode(pixels[0], level=1))
                rows.append((name, str(labels[row]), job.sample, x, y))
    return rows


def _slide_columns(cohort: Cohort) -> pd.DataFrame:
    """By slide: its patient, and the rest of its first row."""
    links = cohort.links.drop_duplicates("sample")
    taken = {*_COLUMNS, "patient", *map(loosely, (cohort.id_column, cohort.patient_column or ""))}
    cells = cohort.table.cells.loc[links["row"]]
    cells = cells.loc[:, [loosely(name) not in taken for name in cells]]
    cells.insert(0, "patient", links["patient"].to_numpy())
    return cells.set_axis(links["sample"])


def patches(source: Paths = None, table: Tables = None, **options: Any) -> PatchesResult:
    """Cut patches, and write the table that `run` takes. The keywords are `PatchSettings`."""
    request, ledger = parse_request(PatchSettings, source, table, options), Ledger()
    settings = request.settings
    owned = ["images", "labels.csv", "excluded.csv"]
    out = OutputFolder(settings.out, "patches", owned, request.table_files)
    inputs = gather(request, ledger, wants_images=True, needs_patients=True)
    if inputs.source.kind != "slides":
        raise CoverslipError(f"{inputs.source.path}: holds {inputs.source.kind}. Give slides.")
    tiling = Tiling(settings.tile_px, settings.mpp)
    with out.listing_exclusions(ledger):
        usable, rows = inputs.survey_images(inputs.samples, [tiling], settings, ledger), []
        jobs = [usable.job(name, (tiling,), Reading.of(settings.tissue)) for name in usable.slides]

        def cut(job: SlideJob) -> list[tuple[Any, ...]] | Failure:
            return attempt(job, lambda _: _cut(job, settings, out))

        for found in ordered_map(
            cut, jobs, inputs.source.at_once(settings.workers or available_cores())
        ):
            if isinstance(found, Failure):
                ledger.fail(found.job.sample, found.error)
            else:
                rows += found
        if not rows:
            raise ledger.nothing_left()
    labels = pd.DataFrame(rows, columns=_COLUMNS)
    if inputs.cohort:
        labels = labels.join(_slide_columns(inputs.cohort), on="slide")
    sizes = (f"{name} ({number:,})" for name, number in labels["label"].value_counts().items())
    ledger.rule(f"Cut {count(len(labels), 'patch')} of {settings.tile_px} px: {some(sizes, 12)}.")
    out.write("labels.csv", labels)
    out.finish({"rules": ledger.rules, "mpp": settings.mpp})
    return PatchesResult(excluded=ledger.excluded(), out=out.path, labels=labels)
