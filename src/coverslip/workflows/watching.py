"""What `drift` compares beyond the pixels: an encoder's features, and a run's prediction."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from coverslip.cohort.sources import Source
from coverslip.features.encoding import Encoding
from coverslip.features.recipe import Recipe, choose_recipes
from coverslip.learn.bags import Bags, Tiles, bags_in_memory
from coverslip.learn.predictor import Predictor, decide
from coverslip.ledger import Ledger
from coverslip.runtime.device import choose_device, torch_threads
from coverslip.runtime.seat import Seat
from coverslip.settings.commands import PredictSettings
from coverslip.settings.sources import EmbedSettings
from coverslip.settings.variation import DriftSettings
from coverslip.slides.grid import Tiling
from coverslip.store.keys import key_of
from coverslip.variation.baseline import Extra
from coverslip.variation.measures import movement
from coverslip.workflows.class_maps import on_slides
from coverslip.workflows.stored_run import predictors_by_encoder, recipe_for
from coverslip.workflows.sweeping import require_tile_encoders


@dataclass(frozen=True)
class Watcher:
    settings: EmbedSettings
    recipe: Recipe | None = None
    predictor: Predictor | None = None

    @property
    def tiling(self) -> Tiling:
        return (self.recipe and self.recipe.tiling) or Tiling(256, 0.5)

    @property
    def key(self) -> str:
        tensors = self.predictor.tensors if self.predictor else {}
        return key_of(
            self.recipe and self.recipe.key,
            {k: v.tobytes()[:256].hex() for k, v in tensors.items()},
        )

    @property
    def words(self) -> str:
        features = f"; the features of {self.recipe.name}" if self.recipe else ""
        return features + (
            f"; the prediction of {self.predictor.card.target!r}" if self.predictor else ""
        )

    @contextmanager
    def watching(self) -> Iterator[Extra]:
        if not (recipe := self.recipe):
            yield lambda *fields: {}
            return
        job = Encoding([recipe], 0, "the fields", Seat([choose_device(self.settings.device)]))
        with torch_threads(1):  # each thread is its own stream

            def embed(fields: np.ndarray) -> np.ndarray:
                maps = [recipe.stain and recipe.stain.fit(fields)] * len(fields)
                return job.encode(fields, [recipe], maps)[recipe.key]  # type: ignore[arg-type]

            def extra(*fields: np.ndarray) -> dict[str, float]:
                before, after = map(embed, fields)
                found = {"features": float(movement(before, after)["relative_drift"].mean())}
                return found | (
                    {"prediction": self._change(before, after, job.seat.devices[0])}
                    if self.predictor
                    else {}
                )

            yield extra

    def _change(self, before: np.ndarray, after: np.ndarray, device: torch.device) -> float:
        """Of a probability, or else in SDs of the fields' own predictions."""
        predictor = self.predictor
        assert predictor

        def predicted(bags: Bags) -> np.ndarray:
            return decide(predictor.predict(bags, device).scores, predictor.card.priors)[0]

        if predictor.card.recipe["input"] == "patches":
            gap = (predicted(Tiles(after)) - predicted(Tiles(before))).mean(axis=0)
        else:
            both = bags_in_memory({"before": before, "after": after}, [("before",), ("after",)])
            gap = np.diff(predicted(both), axis=0)
        spread = 1 if predictor.card.classes else predicted(Tiles(before)).std() or 1
        return float(np.abs(gap).max() / spread)


def watcher_for(settings: DriftSettings, references: Source) -> Watcher:
    shared = settings.model_dump(include={"out", "weights", "device", "workers", "encoder"})
    shared["source"], quiet = settings.reference, Ledger(silent=True)
    own, slides = EmbedSettings.parse(shared), replace(references, kind="slides")
    if not settings.run:
        watcher = Watcher(own, choose_recipes(slides, own, quiet)[0] if own.encoder else None)
    else:
        reading = PredictSettings.parse(shared | {"run": settings.run, "encoder": None})
        predictor = predictors_by_encoder(reading, own.encoder)[0]
        recipe = recipe_for(predictor.card, slides, reading)
        watcher = Watcher(
            own,
            recipe if recipe.tiling else on_slides(recipe, predictor.card, reading, quiet),
            predictor,
        )
    require_tile_encoders([watcher.recipe] if watcher.recipe else [])
    return watcher
