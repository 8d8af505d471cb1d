"""What differs between a reference's fields and a rescan's, and when that is an alarm."""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

_LEARNED_AFTER, _SPREADS, _MOST_WIDENING = 5, 3.5, 2


@dataclass(frozen=True)
class Measure:
    title: str
    tolerance: float
    cause: str
    signed: bool = True


MEASURES = {
    "dye": Measure("Dye, %", 5, "fading"),
    "focus": Measure("Sharpness, %", 15, "focus"),
    "dust": Measure("New dark area, %", 0.3, "dust", signed=False),
    "brightness": Measure("Brightness, %", 4, "colour"),
    "red": Measure("Red against green, %", 3, "colour"),
    "blue": Measure("Blue against green, %", 3, "colour"),
    "features": Measure("Relative drift of the features", 0.15, "", signed=False),
    "prediction": Measure("Change of the prediction", 0.15, "", signed=False),
}


def _density(fields: np.ndarray, glass: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(fields, 1) / glass.astype(np.float32))


def _blurred(fields: np.ndarray, sigma_px: float) -> np.ndarray:
    return np.stack([cv2.GaussianBlur(own, (0, 0), sigma_px) for own in fields])


def _sharpness(grey: np.ndarray, mpp: float) -> np.ndarray:
    """Of each field: detail near 1 µm, clear of a sensor's grain, over that near 4 µm."""
    fine, middle, coarse = (_blurred(grey, max(0.5 / mpp, 0.8) * 2**step) for step in (0, 1, 3))
    return (fine - middle).std(axis=(1, 2)) / np.maximum((middle - coarse).std(axis=(1, 2)), 1e-6)


def compare(
    fields: tuple[np.ndarray, np.ndarray], glass: tuple[np.ndarray, np.ndarray], mpp: float
) -> dict[str, float]:
    """Pairs of reference and rescan. Dye is measured against each scan's own glass."""
    before, after = map(_density, fields, glass)
    greys = before.mean(axis=3), after.mean(axis=3)
    # Medians over the fields, so that a few specks are not taken for dye or focus.
    dye = float(
        np.median(greys[1].mean(axis=(1, 2)) / np.maximum(greys[0].mean(axis=(1, 2)), 1e-3))
    )
    darker = _blurred(greys[1] - dye * greys[0], 3 / mpp) > 0.15
    light, tint = np.log(glass[1] / glass[0]), (dye * before - after).mean(axis=(0, 1, 2))
    red, green, blue = light + tint
    found = {
        "dye": dye - 1,
        "focus": np.median(_sharpness(greys[1], mpp) / np.maximum(_sharpness(greys[0], mpp), 1e-6))
        - 1,
        "dust": darker.mean(),
        "brightness": light.mean(),
        "red": red - green,
        "blue": blue - green,
    }
    return {name: round(100 * float(value), 4) for name, value in found.items()}


def _limit(earlier: np.ndarray, measure: Measure) -> float:
    """The tolerance, widened for a lab whose days scatter. A steady trend does not widen it."""
    if len(earlier) < _LEARNED_AFTER:
        return measure.tolerance
    steps = np.diff(earlier)
    spread = 1.4826 * np.median(np.abs(steps - np.median(steps)))
    usual = 0 if measure.signed else np.median(earlier[:_LEARNED_AFTER])
    return float(
        np.clip(usual + _SPREADS * spread, measure.tolerance, _MOST_WIDENING * measure.tolerance)
    )


def _cause(day: pd.Series, excess: pd.Series) -> str:
    physical = excess[[name for name in excess.index if MEASURES[name].cause]]
    if physical.max() <= 1:
        return "unknown" if excess.max() > 1 else ""
    # Dust upsets the colour too, and more dye than before is no fading.
    name = (
        "dust"
        if physical["dust"] > 1 >= max(physical["dye"], physical["focus"])
        else str(physical.idxmax())
    )
    return "colour" if name == "dye" and day["dye"] > 0 else MEASURES[name].cause


def judge(days: pd.DataFrame) -> pd.DataFrame:
    """One slide's days in order, with limits, alarm and cause. No day is judged by a later one."""
    names = [name for name in MEASURES if name in days]
    limits = pd.DataFrame(
        {
            n: [_limit(days[n].to_numpy()[:day], MEASURES[n]) for day in range(len(days))]
            for n in names
        },
        days.index,
    )
    excess = days[names].abs() / limits
    causes = [_cause(days.loc[row], excess.loc[row]) for row in days.index]
    return days.assign(alarm=list(map(bool, causes)), cause=causes).join(
        limits.add_suffix("_limit")
    )
