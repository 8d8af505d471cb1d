"""`coverslip cells score`: immune scores for the whole tumour, its front and its centre."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from shapely import affinity

from coverslip.cells import patients as pooling
from coverslip.cells.files import Cells, find_cell_files, read_cells
from coverslip.cells.slide_scores import Roles, score_slide
from coverslip.cohort.layout import FILE, with_path_columns
from coverslip.cohort.link import Cohort, link, table_scales
from coverslip.cohort.region_files import files_by_slide
from coverslip.cohort.sources import Source
from coverslip.cohort.table import loosely
from coverslip.cohort.targets import make_units
from coverslip.cohort.tcga import tcga_patient
from coverslip.errors import CoverslipError, FileError, some, suggest
from coverslip.ledger import Ledger, Result
from coverslip.report.score_page import draw_slide, write_score_page
from coverslip.settings.cells import ScoreSettings
from coverslip.slides.annotations import OUTLINE_SUFFIXES
from coverslip.slides.geojson import to_geojson
from coverslip.slides.preview import read_preview, to_jpeg
from coverslip.store.cells import cell_facts, preview_path
from coverslip.store.folder import OutputFolder
from coverslip.threads import available_cores, ordered_map
from coverslip.workflows.requests import Paths, Tables, parse_request, read_tables

_TABLES = ("scores", "slides", "patients", "heterogeneity", "front_centre", "correlations")
_COUNTS = ["sample", "region", "cell_class", "radius_um", "count", "tumour_cells", "per_mm2"]


@dataclass(frozen=True, kw_only=True)
class ScoreResult(Result):
    out: Path
    report: Path
    scores: pd.DataFrame
    slides: pd.DataFrame
    patients: pd.DataFrame
    """Empty where the patients are not known."""


@dataclass(frozen=True)
class _Slides:
    source: Source
    scales: dict[str, float]
    settings: ScoreSettings

    def read(self, sample: str) -> Cells:
        mpp = self.scales.get(sample, self.settings.slide_mpp)
        return read_cells(self.source.samples[sample].path, mpp, self.settings.classes)

    def classes(self, samples: list[str], ledger: Ledger) -> tuple[list[str], list[str]]:
        """The readable samples, and the classes of all, so that a slide with none of one has 0."""
        found, recipes = {}, set()
        for sample in samples:
            path = self.source.samples[sample].path
            try:
                facts = cell_facts(path) if path.suffix == ".parquet" else {}
                found[sample] = facts.get("classes") or list(self.read(sample).classes.categories)
                recipes.add(facts.get("recipe"))
            except FileError as error:
                ledger.fail(sample, error)
        if len(recipes) > 1:
            raise CoverslipError(
                f"{self.source.path}: its cells come from different models or settings, whose "
                "scores "
                "cannot be compared. Detect all of them alike."
            )
        if not found:
            raise ledger.nothing_left()
        return list(found), list(dict.fromkeys(name for own in found.values() for name in own))


def _patients(cohort: Cohort | None, samples: list[str], ledger: Ledger) -> pd.Series | None:
    """By sample, for those that may be pooled."""
    barcodes = pd.DataFrame({"sample": samples, "patient": list(map(tcga_patient, samples))})
    links = cohort.keep(set(samples)).links if cohort else barcodes
    if links["patient"].isna().any():
        ledger.rule("With no TABLE of patients, the slides are not pooled, and nothing is tested.")
        return None
    pools = make_units(links, "patient", ledger).explode("files")
    return pools.set_index("files")["patient"]


def _check_regions(named: set[str], slides: pd.DataFrame, settings: ScoreSettings) -> None:
    for name in (*settings.tumour_region, *settings.host_region):
        if loosely(name) not in named:
            raise CoverslipError(
                f"No region has the class {name!r}. {suggest(name, sorted(named))}"
            )
    if not slides["tumour_cells"].any():
        regions = f" The regions are {some(sorted(named), 12)}: give --tumour-region."
        raise CoverslipError("No slide has a tumour cell." + regions * bool(named))


def score_cells(source: Paths = None, table: Tables = None, **options: Any) -> ScoreResult:
    """Count cells around the tumour's. The keywords are those of `ScoreSettings`."""
    request, ledger = parse_request(ScoreSettings, source, table, options), Ledger()
    settings, rows = request.settings, read_tables(request, ledger)
    owned = [
        *(f"{name}.csv" for name in _TABLES),
        "excluded.csv",
        "report.html",
        "figures",
        "borders",
    ]
    out = OutputFolder(settings.out, "cells score", owned, request.table_files)
    found = find_cell_files(settings.source, [*settings.regions, *settings.table], ledger)
    rows = with_path_columns(rows, found, settings, ledger)
    settings = settings if settings.table else settings.model_copy(update={"id": FILE})
    cohort = link(rows, found, settings, ledger) if rows else None
    regions: dict[str, list[Path]] = defaultdict(list)
    for place in settings.regions:
        for sample, paths in files_by_slide(
            place, "--regions", found, ledger, OUTLINE_SUFFIXES
        ).items():
            regions[sample] += paths
    scales = table_scales(cohort, settings.mpp_column) if cohort and settings.mpp_column else {}
    slides = _Slides(found, scales, settings)
    samples, classes = slides.classes(
        sorted(set(cohort.links["sample"] if cohort else found.samples)), ledger
    )
    roles, pictures, named = Roles.of(classes, settings), {}, set[str]()
    unused = set[str]()
    where = " inside the tumour region" * (roles.needs_region and not settings.all_tumour)
    ledger.rule(f"Tumour cells are the {some(roles.tumour)} cells{where}.")
    if settings.regions:
        ledger.rule(
            f"The front holds those within {settings.front_um:g} µm of the invasive border."
        )
    if not roles.lymphocyte:
        ledger.rule(
            "No class is called lymphocyte, so none is scored as intraepithelial or aggregated."
        )

    def score(sample: str) -> tuple[list[tuple], list[tuple], dict[str, Any]] | FileError:
        path = found.samples[sample].path
        try:
            cells = slides.read(sample)
            own = score_slide(cells, path, regions[sample], roles, settings)
        except FileError as error:
            return error
        picture = draw_slide(own, read_preview(preview_path(path)), cells.mpp)
        pictures[sample] = out.write(f"borders/{sample}.jpg", to_jpeg(picture))
        unused.update(own.tissue.unused if own.tissue else ())
        named.update(own.tissue.classes if own.tissue else ())
        if own.tissue and own.field.front is not None:
            line = affinity.scale(own.tissue.border, 1 / cells.mpp, 1 / cells.mpp, origin=(0, 0))
            about = [{"objectType": "annotation", "classification": {"name": "Invasive border"}}]
            out.write(
                f"borders/{sample}.geojson", to_geojson(np.array([line]), about, cells.origin_px)
            )
        counts, spreads = ([(sample, *row) for row in part] for part in (own.counts, own.spreads))
        return counts, spreads, {"sample": sample} | own.facts

    counts, spreads, facts = [], [], []
    with out.listing_exclusions(ledger):
        results = ordered_map(score, samples, settings.workers or available_cores())
        for sample, result in zip(samples, results, strict=True):
            if isinstance(result, FileError):
                ledger.fail(sample, result)
            else:
                counts += result[0]
                spreads += result[1]
                facts.append(result[2])
        if not facts:
            raise ledger.nothing_left()
        tables = {"slides": pd.DataFrame(facts)}
        _check_regions(named, tables["slides"], settings)
        if unused:
            ledger.rule(
                f"These regions are taken for neither tumour nor host: {some(sorted(unused), 12)}. "
                "If they are, give --tumour-region or --host-region."
            )
        if bare := [own["sample"] for own in facts if not own["tumour_cells"]]:
            ledger.rule(f"No tumour cell, and so no score: {some(bare, 12)}.")
        patients = _patients(cohort, list(tables["slides"]["sample"]), ledger)
    scores = pd.DataFrame(counts, columns=_COUNTS)
    denominators = scores["tumour_cells"].where(scores["tumour_cells"] > 0)
    scores.insert(len(_COUNTS) - 1, "score", scores["count"] / denominators)
    windows = pd.DataFrame(spreads, columns=["sample", "cell_class", "radius_um", "parts", "cv"])
    owners = (
        tables["slides"].set_index("sample", drop=False)["sample"] if patients is None else patients
    )
    by_patient = pooling.pooled(scores, owners)
    tables["scores"] = scores.astype({"count": "Int64", "tumour_cells": "Int64"})
    tables["heterogeneity"] = pooling.heterogeneity(scores, windows, owners)
    tables["front_centre"] = tables["correlations"] = pd.DataFrame()
    if patients is not None:
        tables["patients"] = pooling.patient_table(
            by_patient["score"], tables["heterogeneity"], tables["slides"], patients
        )
        tables["front_centre"] = pooling.front_against_centre(by_patient["per_mm2"])
        tables["correlations"] = pooling.correlations(by_patient["score"])
    for name, own in tables.items():
        if len(own):
            out.write(f"{name}.csv", own)
    write_score_page(
        tables, by_patient, pictures, settings.radius_um[0], ledger, out, settings.figure_format
    )
    out.finish({"rules": ledger.rules})
    return ScoreResult(
        excluded=ledger.excluded(),
        out=out.path,
        report=out.path / "report.html",
        patients=tables.get("patients", pd.DataFrame()),
        **{name: tables[name] for name in ("scores", "slides")},
    )
