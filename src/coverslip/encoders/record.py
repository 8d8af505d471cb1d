"""What defines an encoder. Facts that change the features have no default."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Rgb = tuple[float, float, float]


@dataclass(frozen=True, kw_only=True)
class Encoder:
    name: str
    about: str
    licence: str
    commercial_use: bool
    parameters: int
    gflop: float
    """The arithmetic for one tile, from which `check` estimates time."""

    repository: str
    revision: str
    weights_file: str
    weights_sha256: str
    layout: Literal["timm", "transformers-dinov2"]
    """How the checkpoint names its tensors."""
    unused_keys: tuple[str, ...]
    """Prefixes of the only tensors that loading may drop."""

    architecture: str
    """A timm model, built without its classifier."""
    options: Mapping[str, Any] = field(default_factory=dict)
    width: int

    tile_px: int
    mpp: float
    input_px: int
    """The whole tile is resized to this, with no crop."""
    interpolation: Literal["bilinear", "bicubic"]
    mean_rgb: Rgb
    std_rgb: Rgb

    float32_modules: tuple[str, ...] = ()
    """Early layers where 16-bit rounding would move the features of pale tiles."""

    def identity(self) -> dict[str, Any]:
        """All that decides the vector for a given tile."""
        deciding = ("weights_sha256", "layout", "architecture", "options")
        preparing = ("input_px", "interpolation", "mean_rgb", "std_rgb")
        facts = asdict(self)
        return {name: facts[name] for name in (*deciding, *preparing)}
