"""A patch model's calls on every tile of a slide."""

import numpy as np
import pandas as pd
import shapely
import torch

from coverslip.learn.bags import Tiles
from coverslip.learn.predictor import Predictor, decide
from coverslip.slides.geojson import to_geojson
from coverslip.slides.labelled_tiles import tile_boxes
from coverslip.store.features import Features


def call_tiles(predictor: Predictor, stored: Features, device: torch.device) -> pd.DataFrame:
    """x, y, predicted, and each class's probability."""
    card = predictor.card
    chances, called = decide(predictor.predict(Tiles(stored.features), device).scores, card.priors)
    tiles = pd.DataFrame(stored.coords, columns=["x", "y"])
    tiles["predicted"] = np.array(card.classes)[called]
    return tiles.join(pd.DataFrame(chances.round(5), columns=card.classes).add_prefix("prob_"))


def class_outlines(
    tiles: pd.DataFrame, span0_px: float, colours: dict[str, list[int]], origin: tuple[float, ...]
) -> str:
    boxes = tile_boxes(tiles[["x", "y"]].to_numpy(), span0_px)
    names = [name for name in colours if (tiles["predicted"] == name).any()]
    areas = [shapely.coverage_union_all(boxes[tiles["predicted"] == name]) for name in names]
    areas = [shapely.make_valid(area).simplify(0) for area in areas]  # rings may touch at corners
    properties = (
        {"objectType": "annotation", "classification": {"name": name, "color": colours[name]}}
        for name in names
    )
    return to_geojson(np.array(areas), properties, origin)
