"""A column of tile scores as colours, on one scale for all slides."""

from dataclasses import dataclass, field
from typing import Literal

import cv2
import numpy as np
import pandas as pd

_FOR, _AGAINST = (215, 35, 25), (25, 95, 200)
_KNEE = 2  # lifts weak evidence a little, without warming a negative slide


@dataclass(frozen=True)
class Layer:
    column: str
    title: str
    kind: Literal["attention", "evidence", "classes", "cells"]
    top: float = 1.0
    """The value with the strongest colour."""
    classes: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def of(cls, column: str, meaning: str, top: float) -> "Layer":
        if column == "attention":
            return cls(column, "Attention", "attention", max(top, 2.0))
        return cls(column, f"Evidence for {meaning}", "evidence", top or 1.0)

    def colours(self, values: np.ndarray) -> np.ndarray:
        """(tiles, 4) RGBA. Cold tiles are the clearer, so that the tissue shows through."""
        if self.classes:
            palette = np.array(
                [[*rgb, 255 if self.kind == "cells" else 175] for rgb in self.classes.values()],
                np.uint8,
            )
            return palette[pd.Index(self.classes).get_indexer(values)]
        if self.kind == "evidence":
            heat = np.arcsinh(_KNEE * np.abs(values) / self.top) / np.arcsinh(_KNEE)
            rgb = np.where(values[:, None] > 0, _FOR, _AGAINST)
            return np.c_[rgb, 255 * heat.clip(0, 1)].round().astype(np.uint8)
        heat = np.log(np.maximum(values, 1)) / np.log(self.top)
        levels = np.rint(255 * heat.clip(0, 1)).astype(np.uint8)[:, None]
        rgb = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[:, 0, ::-1]
        return np.hstack([rgb, 125 + levels // 2])

    @property
    def legend(self) -> dict[str, object]:
        """CSS colours from left to right, with the words at either end or at each."""
        if self.classes:
            return {
                "colours": [f"#{bytes(c).hex()}" for c in self.classes.values()],
                "names": [*self.classes],
            }
        steps, words = (
            np.geomspace(1, self.top, 9),
            ["Average or less", f"{self.top:.0f}× the average"],
        )
        if self.kind == "evidence":
            top = float(f"{self.top:.3g}")
            steps = np.linspace(-self.top, self.top, 21)
            words = [f"Against (-{top:,g})", f"For (+{top:,g})"]
        return {"colours": [f"#{bytes(rgba).hex()}" for rgba in self.colours(steps)], "ends": words}


def top_rows(values: np.ndarray, most: int) -> dict[str, np.ndarray]:
    """The strongest tiles for and against, as far as there are any."""
    order = np.argsort(-values, kind="stable")
    ends = {"for": order[:most], "against": order[::-1][:most]}
    return {side: rows[(values[rows] > 0) == (side == "for")] for side, rows in ends.items()}
