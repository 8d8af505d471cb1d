"""`coverslip export`: features for other tools."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coverslip.cohort.sources import Sample, find_samples
from coverslip.errors import CoverslipError, FileError, some
from coverslip.explain.atlas import Atlas
from coverslip.explain.map_files import map_files
from coverslip.features.export import files_for, to_anndata
from coverslip.features.files import open_feature_files, read_feature_file
from coverslip.features.recipe import folder_name
from coverslip.ledger import Ledger, Result
from coverslip.settings.commands import ExportSettings
from coverslip.store.features import stored_attributes
from coverslip.store.folder import OutputFolder, file_name


@dataclass(frozen=True, kw_only=True)
class ExportResult(Result):
    folders: list[Path]
    """One for each recipe, or for each task's maps."""


def export(source: str | Path | None = None, **options: Any) -> ExportResult:
    """Write features or maps for another tool. The keywords are those of `ExportSettings`."""
    settings, ledger = ExportSettings.parse({"source": source, **options}), Ledger()
    if settings.format in ("qupath", "tiff"):
        return _export_maps(settings)
    found = find_samples([settings.source], ledger, wants_images=False)
    if found.kind != "features":
        raise CoverslipError(f"{found.path}: holds {found.kind}. Run `coverslip embed` first.")
    by_recipe = _by_recipe(list(found.samples.values()), ledger)
    out = OutputFolder(settings.out, "export", ["excluded.csv", *by_recipe])
    with out.listing_exclusions(ledger):
        for folder, samples in by_recipe.items():
            # A store's own folder is no part of a sample's name.
            named = {sample.id.removeprefix(f"{folder}/"): sample for sample in samples}
            of_slides = "tiles" in stored_attributes(samples[0].path)
            if samples[0].shard_row or (of_slides and settings.format == "anndata"):
                table = _one_table(named, settings.format, ledger)
                out.write(f"{folder}/{'slides' if of_slides else 'patches'}.h5ad", table)
                continue
            # These tools look a slide up by its bare name.
            bare = Counter(name.rpartition("/")[2] for name in named)
            for name, sample in named.items():
                short = name.rpartition("/")[2]
                stored = read_feature_file(sample.path)
                flat = short if bare[short] == 1 else file_name(name)
                for path, content in files_for(settings.format, flat, stored):
                    out.write(f"{folder}/{path}", content)
    out.finish({"format": settings.format})
    return ExportResult(excluded=ledger.excluded(), folders=[out.path / f for f in by_recipe])


def _export_maps(settings: ExportSettings) -> ExportResult:
    atlas, chosen = Atlas.read(settings.source), {}  # type: ignore[var-annotated]
    for maps in atlas.maps:
        wishes = (settings.encoder, maps.encoder), (settings.model, maps.model)
        if all(wish is None or wish.casefold() == own.casefold() for wish, own in wishes):
            chosen.setdefault(maps.title.removesuffix(f"{maps.model} on {maps.encoder}"), maps)
    if not chosen:
        pairs = sorted({f"--encoder {maps.encoder} --model {maps.model}" for maps in atlas.maps})
        raise CoverslipError(f"{settings.source}: has no such maps. Choose from {some(pairs, 20)}.")
    folders = {maps.folder.partition("/")[2] or "nuclei": maps for maps in chosen.values()}
    out = OutputFolder(settings.out, "export", {name.partition("/")[0] for name in folders})
    for folder, maps in folders.items():
        for sample in maps.cases:
            for name, content in map_files(
                settings.format, settings.source, maps, sample, atlas.slides[sample]
            ):
                out.write(f"{folder}/{name}", content)
    out.finish({"format": settings.format})
    return ExportResult(excluded=Ledger().excluded(), folders=[out.path / f for f in folders])


def _by_recipe(samples: list[Sample], ledger: Ledger) -> dict[str, list[Sample]]:
    recipes = {path: stored_attributes(path).get("recipe") for path in {s.path for s in samples}}
    groups = defaultdict(list)
    for sample in samples:
        if isinstance(recipe := recipes[sample.path], dict):
            groups[folder_name(recipe)].append(sample)
        else:
            cause = "damaged, or not Coverslip's own, so its tiling is unknown. Embed the slide."
            ledger.fail(sample.id, FileError(f"{sample.path}: {cause}"))
    if not groups:
        raise ledger.nothing_left()
    return groups


def _one_table(named: dict[str, Sample], format: str, ledger: Ledger) -> bytes:
    if format != "anndata":
        raise CoverslipError(f"{format} takes tiles of slides. For patches, use --format anndata.")
    features = open_feature_files(named.values(), ledger)
    names = [name for name, sample in named.items() if sample.id in features.samples]
    vectors = np.stack([features.bag(named[name].id)[0] for name in names])
    return to_anndata(vectors, names, None, {"encoder": features.name})
