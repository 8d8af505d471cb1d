"""`coverslip harden`: an encoder that ignores fading, dust, blur, stain and scanner."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import safetensors.torch

from coverslip.encoders import hardened
from coverslip.errors import CoverslipError, count, some
from coverslip.features.recipe import Recipe, choose_recipes
from coverslip.features.survey import Survey
from coverslip.learn.splits import hold_out
from coverslip.ledger import Ledger, Result
from coverslip.report.robustness_page import write_robustness_page
from coverslip.runtime.budget import Budget
from coverslip.runtime.crew import Crew
from coverslip.runtime.device import choose_device, torch_threads
from coverslip.settings.variation import ALL_CHANGES, HardenSettings
from coverslip.store.folder import OutputFolder
from coverslip.store.journal import journalled
from coverslip.threads import available_cores
from coverslip.variation import hardening, measures
from coverslip.variation.sampling import choose_samples, read_bundles
from coverslip.workflows.inputs import Inputs
from coverslip.workflows.requests import Paths, Tables, parse_request
from coverslip.workflows.study import encoder_name
from coverslip.workflows.sweeping import gather_images, require_tile_encoders, scale_of, sweep_all

_TABLES = ("hardening", "robustness", "split", "history", "excluded")
_SEVERITIES, _FEWEST_A_SLIDE = [0.5, 1.0], 4


@dataclass(frozen=True, kw_only=True)
class HardenResult(Result):
    out: Path
    """What --encoder takes."""
    report: Path
    summary: str
    hardening: pd.DataFrame
    robustness: pd.DataFrame


def _sampled(
    inputs: Inputs,
    patients: pd.Series,
    tiles: int,
    recipe: Recipe,
    settings: HardenSettings,
    ledger: Ledger,
) -> tuple[Survey, int]:
    """A survey of enough files for that many tiles, and the tiles from each."""
    most = max(tiles // _FEWEST_A_SLIDE, 1) if recipe.tiling else tiles
    chosen = choose_samples(patients, most, settings.seed)
    return inputs.survey(chosen, [recipe], settings, ledger), -(-tiles // len(chosen))


def _train(
    usable: Survey, each: int, recipe: Recipe, settings: HardenSettings, ledger: Ledger
) -> tuple[dict[str, Any], pd.DataFrame]:
    device, workers = choose_device(settings.device), settings.workers or available_cores()
    bundles = read_bundles(usable, recipe, each, 64, settings.seed, workers, ledger)
    side = int(np.median([min(bundle.pixels.shape[1:3]) for bundle in bundles]))
    tiles = [
        tile
        if tile.shape[:2] == (side, side)
        else cv2.resize(tile, (side, side), interpolation=cv2.INTER_AREA)
        for bundle in bundles
        for tile in bundle.pixels
    ]
    ledger.rule(
        f"Training on {count(len(tiles), 'tile')} against {some(settings.perturbation, 8)}."
    )
    ledger.stage("training")
    with torch_threads(workers):
        return hardening.harden(
            recipe.encoder,
            tiles,
            scale_of(recipe, settings.mpp, ledger),
            settings.perturbation,
            device,
            Budget(60 * settings.minutes, settings.steps),
            rate=settings.rate,
            batch_size=settings.batch_size or (8 if device.type == "cpu" else 32),
            seed=settings.seed,
        )


def _before_and_after(curves: list[pd.DataFrame], trained: list[Any]) -> pd.DataFrame:
    names, parts = {"relative_drift": "drift", "retrieval_top1": "retrieval"}, []
    for when, own in zip(("before", "after"), curves, strict=True):
        means = own[own["severity"] > 0].groupby("perturbation", sort=False)[list(names)].mean()
        parts.append(means.rename(columns=names).add_suffix(f"_{when}"))
    table = pd.concat(parts, axis=1).reset_index()
    table.insert(1, "trained", table["perturbation"].isin(trained))
    return table


@journalled()
def harden(source: Paths = None, table: Tables = None, **options: Any) -> HardenResult:
    """Fine-tune an encoder without labels. The keywords are those of `HardenSettings`."""
    request, ledger = parse_request(HardenSettings, source, table, options), Ledger()
    settings = request.settings
    crew = Crew(settings)
    owned = [
        *(f"{name}.csv" for name in _TABLES),
        hardened.CARD,
        hardened.CHANGES,
        "report.html",
        "figures",
    ]
    out = OutputFolder(settings.out, "harden", owned, request.table_files)
    inputs, patients = gather_images(request, ledger)
    recipe, *more = choose_recipes(inputs.source, settings, ledger)
    require_tile_encoders([recipe])
    if more or recipe.stain or Path(encoder_name(recipe)) == out.path:
        raise CoverslipError(
            "Give one --encoder, no --stain, and an --out that is not the encoder."
        )
    if patients.nunique() < 2:
        raise CoverslipError(f"{inputs.source.path}: needs two patients or more, to hold one out.")
    held = hold_out(
        np.zeros(len(patients), int),
        patients.to_numpy(str),
        min(settings.holdout, 1 - 1 / patients.nunique()),
        settings.seed,
    )
    ledger.rule(
        f"{count(patients[held].nunique(), 'patient')} of {patients.nunique():,} are held out "
        "for the report."
    )

    with out.listing_exclusions(ledger), crew:
        usable, each = _sampled(
            inputs, patients[held], settings.test_tiles, recipe, settings, ledger
        )
        learned, from_each = _sampled(
            inputs, patients[~held], settings.tiles, recipe, settings, ledger
        )
        changes, history = _train(learned, from_each, recipe, settings, ledger)
        seen = [*patients[list(learned.contents)], *learned.contents.values()]
        out.write(hardened.CHANGES, safetensors.torch.save(changes))
        out.write(
            hardened.CARD,
            hardened.card_for(recipe.encoder, encoder_name(recipe), settings.weights, seen),
        )
        ledger.rule(
            f"Took {count(len(history), 'step')}. {recipe.record.terms} That holds for this "
            "one too."
        )
        both = [recipe, replace(recipe, record=hardened.from_folder(out.path))]
        sweeps, strips = sweep_all(
            usable, both, ALL_CHANGES, _SEVERITIES, each, settings, crew, ledger
        )
    curves = [measures.curves(own, patients) for own in sweeps]
    split = pd.DataFrame({"patient": patients, "split": np.where(held, "test", "train")})
    tables = {
        "hardening": _before_and_after(curves, settings.perturbation),
        "robustness": pd.concat(curves, ignore_index=True),
    }
    for name, own in (
        tables | {"split": split.reset_index(names="sample"), "history": history}
    ).items():
        out.write(f"{name}.csv", own)
    means = tables["hardening"].query("trained")[["drift_before", "drift_after"]].mean()
    if means["drift_after"] > means["drift_before"]:
        (out.path / hardened.CARD).unlink()
        raise CoverslipError(
            f"{out.path}: training made {recipe.name} less steady, as hardening.csv shows, so "
            "this is no encoder. Give more --minutes, or a lower --rate."
        )
    summary = (
        f"On held-out patients, hardening takes the mean relative drift of {recipe.name} from "
        f"{means['drift_before']:.3f} to {means['drift_after']:.3f}."
    )
    write_robustness_page(
        f"Hardening {recipe.name}", [summary], tables, strips, ledger, out, settings.figure_format
    )
    out.finish({"rules": ledger.rules})
    return HardenResult(
        excluded=ledger.excluded(),
        out=out.path,
        report=out.path / "report.html",
        summary=summary,
        **tables,
    )
