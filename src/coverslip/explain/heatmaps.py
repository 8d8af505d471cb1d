"""Maps of attention and evidence, drawn from the stored features' coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from coverslip.cohort.sources import Source
from coverslip.explain.atlas import Atlas, Case, MapSet, SlideEntry, portable
from coverslip.explain.cases import described
from coverslip.explain.layers import Layer
from coverslip.explain.outlines import Outlines, against_outlines, overall
from coverslip.features.feature_set import FeatureSet
from coverslip.learn.evidence import TileScores, evidence_columns
from coverslip.learn.model import Tensors
from coverslip.learn.predictor import Predictor
from coverslip.slides.painting import draw_map
from coverslip.slides.preview import Preview, read_preview, to_jpeg
from coverslip.store.features import Features
from coverslip.store.folder import OutputFolder, numbers_to_csv
from coverslip.threads import disk_threads, ordered_map

_TOPS = "map.tops"
# Other tools' coordinates keep their own meaning, which the column names state.
_COORDINATES = {
    "corner_px": ["x", "y"],
    "corner_um": ["x_um", "y_um"],
    "centre_px": ["x_centre", "y_centre"],
}


@dataclass(frozen=True)
class Drawn:
    maps: MapSet
    rows: pd.DataFrame
    """The predictions, described."""
    agreement: pd.DataFrame
    """With the outlines: a row for each slide and layer, and for all slides."""

    @property
    def scale(self) -> Tensors:
        """Kept with the model, so that a colour means the same on any later slide."""
        return {_TOPS: np.array([layer.top for layer in self.maps.layers])}

    def picture(self, out: OutputFolder, sample: str, layer: Layer) -> Path:
        return out.path / _picture_name(self.maps.folder, sample, layer)


def _tops(predictor: Predictor, tiles: TileScores) -> np.ndarray:
    """For each layer, the value that a tenth of the run's slides reach."""
    if _TOPS in predictor.tensors:
        return predictor.tensors[_TOPS]
    return np.quantile([np.abs(own.to_numpy()).max(axis=0) for own in tiles.values()], 0.9, axis=0)


def _picture_name(folder: str, sample: str, layer: Layer) -> str:
    return f"{folder}/{sample}{'.evidence' * (layer.kind == 'evidence')}.jpg"


@dataclass
class Mapmaker:
    """Writes the maps of any number of models, and keeps the atlas of them."""

    source: Source
    out: OutputFolder
    outlines: Outlines | None = None
    atlas: Atlas = field(default_factory=Atlas)

    def enter(self, sample: str, stored: Features, file: Path, preview: Preview) -> SlideEntry:
        if sample not in self.atlas.slides:
            attrs, slide = stored.attrs, self.source.samples[sample].path
            origin = attrs.get("origin_px", preview.box0_px[:2].tolist())
            self.atlas.slides[sample] = SlideEntry(
                size_px=attrs["slide_size_px"],
                origin_px=origin,
                mpp=attrs["slide_mpp"],
                icc=attrs["recipe"]["icc"],
                preview=portable(file, self.out),
                path=portable(slide, self.out) if self.source.kind == "slides" else None,
                outlines=self.outlines.save(sample, origin, self.out) if self.outlines else None,
            )
        return self.atlas.slides[sample]

    def outlined(self, sample: str) -> shapely.Geometry | None:
        return self.outlines and self.outlines.area(sample, self.atlas.slides[sample].origin_px)

    def draw(
        self,
        predictor: Predictor,
        tiles: TileScores,
        predictions: pd.DataFrame,
        files: Mapping[str, tuple[str, ...]],
        features: FeatureSet,
    ) -> Drawn:
        """`files` are those of each predicted sample."""
        card = predictor.card
        meanings, rows = evidence_columns(card), described(predictions, card)
        tops = zip(next(iter(tiles.values())), _tops(predictor, tiles).tolist(), strict=True)
        layers = [Layer.of(name, meanings.get(name, ""), top) for name, top in tops]
        title = (
            f"{card.target}{f' in {card.cohort}' * bool(card.by)}: {card.model} on {card.encoder}"
        )
        maps = MapSet(f"heatmaps/{card.folder}", title, card.encoder, card.model, layers, {})

        def draw_one(job: tuple[str, dict]) -> list[dict]:
            sample, row = job
            stored, table = features.places(sample), tiles[sample]
            if stored.coords is None:
                return []
            names = _COORDINATES[stored.attrs.get("coords_are", "corner_px")]
            columns = dict(zip([*names, *table], [*stored.coords.T, *table.values.T], strict=True))
            self.out.write(f"{maps.folder}/{sample}.csv", numbers_to_csv(columns))
            if not (preview := read_preview(features.files[sample])):
                return []
            self.enter(sample, stored, features.files[sample], preview)
            # With several classes, a picture shows the one that was called.
            own = next(
                place
                for place, layer in enumerate(layers)
                if layer.column in ("evidence", f"evidence_{row.get('predicted')}")
            )
            words = (row[name] for name in ("truth", "call", "wrong", "error"))
            maps.cases[sample] = Case(stored.span0_px, *words, layer=own)  # type: ignore[misc]
            for layer in maps.shown(sample):
                colours = layer.colours(columns[layer.column])
                picture = draw_map(preview, stored.coords, stored.span0_px, colours)
                self.out.write(_picture_name(maps.folder, sample, layer), to_jpeg(picture))
            if (area := self.outlined(sample)) is None:
                return []
            # Outlines mark what the slide is labelled with, whatever was called.
            labelled = f"evidence_{row.get('label')}"
            judged = table.rename(columns={labelled: "evidence"}).filter(["attention", "evidence"])
            found = against_outlines(judged, stored.coords, stored.span0_px, area)
            return [{"sample": sample, "patient": row["patient"]} | own for own in found]

        jobs = [(file, row) for row in rows.to_dict("records") for file in files[row["sample"]]]
        compared = [row for own in ordered_map(draw_one, jobs, disk_threads()) for row in own]
        if maps.cases:
            self.atlas.maps.append(maps)
        return Drawn(maps, rows, overall(compared))
