"""All that decides a sample's features, apart from the sample itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from coverslip.encoders.record import Encoder
from coverslip.slides import tissue
from coverslip.slides.grid import Tiling
from coverslip.store.folder import file_name
from coverslip.store.keys import key_of

# Features can stand in for each other if these agree. Which tiles were chosen may differ.
_DEFINING = ("encoder", "width", "network", "input", "tile_px", "mpp")


@dataclass(frozen=True)
class Recipe:
    encoder: Encoder
    tiling: Tiling | None
    """None for patches, which are embedded whole."""

    @cached_property
    def facts(self) -> dict[str, Any]:
        facts = {
            "encoder": self.encoder.name,
            "width": self.encoder.width,
            "network": self.encoder.identity(),
            "input": "slides" if self.tiling else "patches",
        }
        if self.tiling:
            facts |= self.tiling._asdict() | {"tissue": tissue.METHOD}
        return facts

    @cached_property
    def key(self) -> str:
        return key_of(self.facts)

    @property
    def folder_name(self) -> str:
        return f"{file_name(self.encoder.name)}-{self.key[:10]}"


def differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """How two recipes' facts differ, in words. Empty if their features can be mixed."""
    return [
        "weights or preprocessing" if k == "network" else f"{k} {one.get(k)} against {other.get(k)}"
        for k in _DEFINING
        if key_of(one.get(k)) != key_of(other.get(k))
    ]
