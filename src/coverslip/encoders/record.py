"""What defines an encoder. Facts that change the features have no default."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

SAFETENSORS, BIN = WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
"""What nearly every repository calls its weights."""

Rgb = tuple[float, float, float]
Pooling = Literal["stock", "class+mean", "stage-3", "projected", "conch", "conch-1.5", "two-scale"]


@dataclass(frozen=True, kw_only=True)
class Weights:
    hub: tuple[tuple[str, str], ...] = ()
    """Repository and file, tried in order."""
    revision: str | None = None
    gated: bool = False
    page: str | None = None
    """The authors' own download page."""
    page_file: str | None = None
    sha256: str | None = None
    """None until the file is at hand, where the authors publish no checksum."""
    path: Path | None = None

    @property
    def file_names(self) -> list[str]:
        on_hub = [file.rpartition("/")[2] for _, file in self.hub]
        return list(dict.fromkeys(filter(None, [*on_hub, self.page_file])))

    @property
    def origin(self) -> str:
        return self.hub[0][0] if self.hub else self.page or str(self.path or "your own")


@dataclass(frozen=True, kw_only=True)
class Record:
    name: str
    about: str
    licence: str
    commercial_use: bool | None
    """None where it is not known."""
    parameters: int
    """As published."""
    gflop: float
    """The arithmetic for one tile, from which `check` estimates time."""
    width: int
    weights: Weights
    layout: str
    """How the checkpoint names its tensors: a key of `layouts.LAYOUTS`."""
    unused_keys: tuple[str, ...] = ()
    """Patterns of the only tensors that loading may drop."""

    @property
    def terms(self) -> str:
        if self.commercial_use is None:
            return f"Check the licence of {self.name} ({self.licence}) before commercial use."
        use = "allows" if self.commercial_use else "does not allow"
        return f"The licence of {self.name} ({self.licence}) {use} commercial use."


@dataclass(frozen=True, kw_only=True)
class Encoder(Record):
    """Gives one vector a tile."""

    architecture: str
    """A timm model, built without its classifier."""
    options: Mapping[str, Any] = field(default_factory=dict)
    pooling: Pooling
    published_grid: int | None = None
    """The side of the checkpoint's position table, if it must be resampled for `input_px`."""
    build: Callable[[], Any] | None = None
    """Makes the loaded network of an encoder that is not in the catalogue."""

    tile_px: int
    mpp: float
    input_px: int
    resize_px: int | None = None
    """If set, the tile is resized to this and its centre is taken. Otherwise nothing is cropped."""
    interpolation: Literal["bilinear", "bicubic"]
    mean_rgb: Rgb
    std_rgb: Rgb

    float32_modules: tuple[str, ...] = ()
    """Early layers where 16-bit rounding would move the features of pale tiles."""
    hardened_on: frozenset[str] = frozenset()
    """The `mark` of each patient that `harden` learned from, and of each file's content."""

    @property
    def seen_share(self) -> float:
        """Of a tile's side."""
        return self.input_px / (self.resize_px or self.input_px)

    def identity(self) -> dict[str, Any]:
        """All that decides the vector for a given tile. Stored features are filed under it."""
        names = ["layout", "architecture", "options", "input_px", "interpolation"]
        names += ["mean_rgb", "std_rgb"]
        names += ["pooling"] * (self.pooling != "stock") + ["resize_px"] * bool(self.resize_px)
        return {"weights_sha256": self.weights.sha256} | {n: getattr(self, n) for n in names}


@dataclass(frozen=True, kw_only=True)
class SlideEncoder(Record):
    """Gives one vector a slide, from the features of its tiles."""

    tiles: Encoder

    def identity(self) -> dict[str, Any]:
        own = {"weights_sha256": self.weights.sha256, "layout": self.layout, "order": "rows"}
        return own | {"tiles": self.tiles.identity()}


AnyEncoder = Encoder | SlideEncoder


def tile_encoder_of(record: AnyEncoder) -> Encoder:
    return record.tiles if isinstance(record, SlideEncoder) else record
