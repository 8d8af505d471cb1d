"""`view.json`: the slides and maps of an output folder, for the viewer and for exports."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from coverslip.errors import CoverslipError
from coverslip.explain.layers import Layer
from coverslip.store.folder import OutputFolder, read_manifest, unguarded

ATLAS = "view.json"


@dataclass(frozen=True)
class SlideEntry:
    size_px: list[int]
    origin_px: list[float]
    """The corner of the scanned part."""
    mpp: float
    icc: bool
    preview: str
    """The file that holds its small picture and tissue mask."""
    path: str | None = None
    """None where only its features were given."""
    outlines: str | None = None


@dataclass(frozen=True)
class Case:
    span0_px: float
    truth: str = ""
    call: str = ""
    wrong: bool = False
    error: float = 0.0
    """Orders the list."""
    layer: int = 0


@dataclass(frozen=True)
class MapSet:
    """One model's maps, as `<folder>/<sample>.csv`."""

    folder: str
    title: str
    encoder: str
    model: str
    layers: list[Layer]
    cases: dict[str, Case]

    def shown(self, sample: str) -> list[Layer]:
        """Those that get a picture."""
        attention = [layer for layer in self.layers if layer.kind == "attention"]
        return [*attention, self.layers[self.cases[sample].layer]]

    def read(self, root: Path, sample: str) -> pd.DataFrame:
        path = root / self.folder / f"{sample}.csv"
        try:
            tiles = pd.read_csv(path, dtype={"predicted": str}, keep_default_na=False)
        except (OSError, ValueError) as error:
            raise CoverslipError(f"{path}: cannot be read ({error}). Repeat the run.") from None
        return tiles.assign(**{c: tiles[c].map(unguarded) for c in tiles if c == "predicted"})


@dataclass
class Atlas:
    slides: dict[str, SlideEntry] = field(default_factory=dict)
    maps: list[MapSet] = field(default_factory=list)
    """Each task's from best to worst."""

    def write(self, out: OutputFolder) -> None:
        if self.slides:
            out.write(ATLAS, json.dumps(asdict(self), sort_keys=True))

    @classmethod
    def read(cls, folder: Path) -> "Atlas":
        def map_set(layers: list[Any], cases: dict[str, Any], **names: str) -> MapSet:
            own = {sample: Case(**case) for sample, case in cases.items()}
            return MapSet(layers=[Layer(**layer) for layer in layers], cases=own, **names)

        if "summary" not in (read_manifest(folder) or {}) or not (folder / ATLAS).is_file():
            raise CoverslipError(
                f"{folder}: holds no maps of slides. Give the --out folder of a finished `run`, "
                "`predict` or `cells detect`. Repeat one that is from before version 0.3."
            )
        try:
            stored = json.loads((folder / ATLAS).read_bytes())
            slides = {sample: SlideEntry(**entry) for sample, entry in stored["slides"].items()}
            return cls(slides, [map_set(**own) for own in stored["maps"]])
        except (ValueError, KeyError, TypeError):
            raise CoverslipError(f"{folder / ATLAS}: is damaged. Repeat the run.") from None


def portable(path: Path, out: OutputFolder) -> str:
    """Relative if it lies inside the folder, which can then be moved."""
    own = path.relative_to(out.path) if path.is_relative_to(out.path) else path
    return str(own).removeprefix("file://")
