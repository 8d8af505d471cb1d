"""`coverslip cells train` and `cells evaluate`."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from coverslip.cells.crops import Crops
from coverslip.cells.datasets import Dataset, Labelled, read_dataset
from coverslip.cells.images import image_maps, segment
from coverslip.cells.instances import Rules
from coverslip.cells.metrics import Segmented, Tally
from coverslip.cells.model import CARD, TILE_PX, WEIGHTS, NucleiCard, save_model
from coverslip.cells.network import NucleiNetwork, is_published_form
from coverslip.cells.published import find_model
from coverslip.cells.training import fit, tune
from coverslip.errors import CoverslipError, count, some
from coverslip.ledger import Ledger, Result
from coverslip.report.nuclei_page import comparison, write_nuclei_page
from coverslip.runtime.budget import Budget
from coverslip.runtime.device import choose_device, torch_threads
from coverslip.settings.cells import EvaluateSettings, TrainSettings
from coverslip.store.folder import OutputFolder
from coverslip.threads import available_cores

_FILES = ("metrics.csv", "excluded.csv", "report.html")
_HELD_BACK, _MOST_TUNING_PX, _EXAMPLES = 0.15, 4_000_000, 6
_SMALLEST_UM2, _LARGEST_UM2, _REACH_UM = 4, 1250, 32


@dataclass(frozen=True, kw_only=True)
class NucleiResult(Result):
    out: Path
    report: Path
    metrics: pd.DataFrame
    """After training, of the validation images, on which the thresholds were tuned."""


def _split(dataset: Dataset, settings: TrainSettings, ledger: Ledger) -> list[list[Labelled]]:
    """Those to learn from and those to tune on. No patient is in two parts, or among the test's."""
    patients = {s: {i.patient for i in dataset.images if i.split == s} for s in ("val", "test")}
    free = sorted({image.patient for image in dataset.images} - set().union(*patients.values()))
    rng = np.random.default_rng(settings.seed)
    held = patients["val"] or set(rng.permutation(free)[: max(round(_HELD_BACK * len(free)), 1)])
    learning: list[Labelled] = []
    tuning: list[Labelled] = []
    for image in (image for image in dataset.images if image.split != "test"):
        if image.patient in patients["test"] or (image.patient in patients["val"]) > (
            image.split == "val"
        ):
            ledger.exclude(image.name, "split", "its patient is in a later part of the split")
        else:
            (tuning if image.patient in held else learning).append(image)
    if not learning or not tuning:
        raise CoverslipError(
            f"{settings.dataset}: needs images of two patients or more outside its test split."
        )
    ledger.rule(
        f"Learning from {count(len(learning), 'image')}, and tuning the thresholds on "
        f"{len(tuning):,} others. Test images are not used."
    )
    sizes = np.cumsum([own.read()[1].size * (own.mpp / settings.mpp) ** 2 for own in tuning])
    spaced = tuning[:: int(sizes[-1] // _MOST_TUNING_PX) + 1]
    return [learning, spaced]


def _first_card(classes: list[str], settings: TrainSettings) -> NucleiCard:
    smallest, largest = (round(area / settings.mpp**2) for area in (_SMALLEST_UM2, _LARGEST_UM2))
    each = ([value] * len(classes) for value in (0.5, 0.4, smallest, largest))
    rules = Rules(*each, min(round(_REACH_UM / settings.mpp), 192))  # type: ignore[call-arg, arg-type]
    return NucleiCard(settings.encoder, classes, settings.mpp, rules)


def _judge(
    card: NucleiCard, images: list[Labelled], maps: Any, classes: list[str]
) -> tuple[pd.DataFrame, list[Any]]:
    """Classes are compared only if the model's have the same names as the images'."""
    own = [name.casefold() for name in card.classes]
    alike = len(classes) > 1 and all(name.casefold() in own for name in classes)
    places = np.array([own.index(name.casefold()) if alike else 0 for name in classes])
    tally, examples = Tally(len(own)), []
    for number, (image, mapped) in enumerate(zip(images, maps, strict=True)):
        rgb, *masks = image.read()
        true, found = Segmented.of_masks(*masks), segment(mapped, card.rules, rgb.shape)
        true = replace(true, classes=places[true.classes])
        tally.add_centres(true, found, image.mpp)
        tally.add_shapes(true, found)
        if number % -(-len(images) // _EXAMPLES) == 0:
            examples.append((image.name, comparison(rgb, true, found, card.classes, alike)))
    return tally.table(card.classes if alike else None), examples


def _finish(
    title: str,
    card: NucleiCard,
    judged: tuple[pd.DataFrame, list[Any]],
    ledger: Ledger,
    out: OutputFolder,
) -> NucleiResult:
    out.write("metrics.csv", judged[0])
    out.write("excluded.csv", ledger.excluded())
    write_nuclei_page(title, card.classes, *judged, ledger, out)
    out.finish({"rules": ledger.rules})
    report = out.path / "report.html"
    return NucleiResult(excluded=ledger.excluded(), out=out.path, report=report, metrics=judged[0])


def train_cells(dataset: str | Path | None = None, **options: Any) -> NucleiResult:
    """Train a nuclei model. The keywords are those of `TrainSettings`."""
    started, ledger = time.perf_counter(), Ledger()
    settings = TrainSettings.parse({"dataset": dataset, **options})
    device, workers = choose_device(settings.device), settings.workers or available_cores()
    out = OutputFolder(settings.out, "cells train", [*_FILES, CARD, WEIGHTS, "history.csv"])
    data = read_dataset(settings.dataset, settings.image_mpp, settings.classes, ledger)
    (learning, tuning), card = _split(data, settings, ledger), _first_card(data.classes, settings)
    out.claim()
    published, on_cpu = is_published_form(card.encoder), device.type == "cpu"
    with torch.random.fork_rng([]), torch_threads(workers):
        torch.manual_seed(settings.seed)
        network = NucleiNetwork(card.encoder, len(card.classes), not settings.from_scratch).to(
            device
        )
        # ConvNeXt-V2 normalises over the whole tile, so it must learn on whole ones.
        crops = Crops(
            learning, len(card.classes), card.mpp, TILE_PX if published or not on_cpu else 96
        )
        left = 60 * settings.minutes - (time.perf_counter() - started)
        # The rest is for the thresholds.
        budget = Budget(max(left - min(0.2 * left, 45), 1), settings.steps)
        rate, size = (
            settings.rate or (1e-4 if published else 2e-3),
            settings.batch_size or (8 if on_cpu else 24),
        )
        history = fit(network, crops, budget, rate, size, settings.seed, workers)
        maps = list(image_maps(network, card, tuning, settings.views))
    seen = sorted({image.mark for image in (*learning, *tuning)})
    card = replace(card, rules=tune(card.rules, tuning, maps), seen=seen)
    start = "random weights" if settings.from_scratch else "ImageNet's weights"
    ledger.rule(f"Trained {card.encoder} from {start} for {count(len(history), 'step')}.")
    ledger.rule("These images chose the thresholds. For a fair figure, run `cells evaluate`.")
    save_model(card, network, out)
    out.write("history.csv", history)
    judged = _judge(card, tuning, maps, data.classes)
    return _finish("A nuclei model on its validation images", card, judged, ledger, out)


def evaluate_cells(dataset: str | Path | None = None, **options: Any) -> NucleiResult:
    """Score a model on the test images, or else on all. The keywords are `EvaluateSettings`."""
    settings, ledger = EvaluateSettings.parse({"dataset": dataset, **options}), Ledger()
    device, model = choose_device(settings.device), find_model(settings.model)
    out, card = OutputFolder(settings.out, "cells evaluate", _FILES), model.card
    data = read_dataset(settings.dataset, settings.image_mpp, settings.classes, ledger)
    images, seen = [], set(card.seen)
    for image in [own for own in data.images if own.split == "test"] or data.images:
        if image.mark in seen:
            ledger.exclude(image.name, "scoring", "the model was trained or tuned on it")
        else:
            images.append(image)
    if not images:
        raise ledger.nothing_left()
    part = "of the test split" if images[0].split == "test" else "that it is not known to have seen"
    ledger.rule(f"Scoring {model.name} on {count(len(images), 'image')} {part}. {model.terms}")
    if not set(map(str.casefold, data.classes)) <= set(map(str.casefold, card.classes)):
        ledger.rule(
            f"The model's classes are {some(card.classes, 12)}, so classes are not compared."
        )
    with torch_threads(settings.workers or available_cores()):
        maps = image_maps(model.network().to(device), card, images, settings.views)
        judged = _judge(card, images, maps, data.classes)
    return _finish(f"{model.name} on {settings.dataset.name}", card, judged, ledger, out)
