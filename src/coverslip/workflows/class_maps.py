"""`predict` with a patch model on whole slides."""

from dataclasses import replace
from typing import Any

import pandas as pd

from coverslip.errors import CoverslipError
from coverslip.explain.atlas import Case, MapSet
from coverslip.explain.class_map import call_tiles, class_outlines
from coverslip.explain.heatmaps import Mapmaker
from coverslip.explain.layers import Layer
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import Recipe
from coverslip.learn.predictor import Card, Predictor
from coverslip.ledger import Ledger
from coverslip.report.gallery import class_colours
from coverslip.report.pages import render
from coverslip.runtime.device import choose_device
from coverslip.settings.commands import PredictSettings
from coverslip.slides.grid import Tiling
from coverslip.slides.painting import draw_map
from coverslip.slides.preview import read_preview, to_jpeg
from coverslip.store.folder import OutputFolder, file_name
from coverslip.stream.plan import Reading

_MAPS_SHOWN = 60


def on_slides(recipe: Recipe, card: Card, settings: PredictSettings, ledger: Ledger) -> Recipe:
    """Tiles as large as the training patches were, and at their scale."""
    if not card.classes or card.level != "sample":
        raise CoverslipError(
            f"{settings.run}: a class map needs a model that gave each patch a class. "
            "Give this one patches."
        )
    tile_px, mpp = (
        settings.tile_px or card.patch.get("tile_px"),
        settings.mpp or card.patch.get("mpp"),
    )
    if not tile_px or not mpp:
        lacking = ["--tile-px, their side"] * (not tile_px) + ["--mpp, their µm/px"] * (not mpp)
        raise CoverslipError(
            f"{settings.run}: was trained on patches whose size is not known. To cut slides alike, "
            f"give {', and '.join(lacking)}."
        )
    ledger.rule(f"Each tile of {tile_px:g} px at {mpp:g} µm/px is called as a patch.")
    reading = Reading.of(settings.tissue, recipe.reading.icc)
    tiling = Tiling(int(tile_px), mpp)
    return replace(recipe, tiling=tiling, reading=reading, stain_by_tile=bool(recipe.stain))


def map_classes(
    predictor: Predictor,
    features: FeatureSet,
    units: pd.DataFrame,
    settings: PredictSettings,
    maker: Mapmaker,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Write each slide's map. Return a row for each, and the page's section."""
    card, out, rows, pictures = predictor.card, maker.out, [], {}
    colours = class_colours(card.classes)
    layer = Layer("predicted", "Classes", "classes", classes=colours)
    maps = MapSet(
        f"maps/{file_name(card.target)}", card.target, card.encoder, card.model, [layer], {}
    )
    maker.atlas.maps.append(maps)
    names = {"target": card.target, "encoder": card.encoder, "model": card.model, "split": "new"}
    for sample, patient in zip(units["sample"], units["patient"], strict=True):
        path, name = features.files[sample], f"{maps.folder}/{sample}"
        stored, preview = features.read(path), read_preview(path)
        assert preview and stored.coords is not None
        tiles = call_tiles(predictor, stored, choose_device(settings.device))
        origin = tuple(maker.enter(sample, stored, path, preview).origin_px)
        out.write(f"{name}.csv", tiles)
        out.write(f"{name}.geojson", class_outlines(tiles, stored.span0_px, colours, origin))
        paint = layer.colours(tiles["predicted"].to_numpy())
        picture = draw_map(preview, stored.coords, stored.span0_px, paint)
        pictures[sample] = out.write(f"{name}.jpg", to_jpeg(picture))
        shares = tiles["predicted"].value_counts(normalize=True).reindex(card.classes).fillna(0)
        maps.cases[sample] = Case(stored.span0_px, call=f"mostly {shares.idxmax()}")
        area = len(tiles) * (stored.attrs["tile_px"] * stored.attrs["mpp"] / 1000) ** 2
        rows.append(
            {"sample": sample, "patient": patient}
            | names
            | {"predicted": shares.idxmax(), "tiles": len(tiles), "area_mm2": area}
            | shares.add_prefix("share_").to_dict()
        )
    section = {"card": card, "colours": colours, "rows": rows[:_MAPS_SHOWN], "pictures": pictures}
    return pd.DataFrame(rows), section


def write_map_page(sections: list[dict[str, Any]], ledger: Ledger, out: OutputFolder) -> None:
    page = render("class_maps.html", title="Class maps", sections=sections, rules=ledger.rules)
    out.write("report.html", page)
