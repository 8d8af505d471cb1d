"""Predictions against what was observed, in groups of equal size."""

import numpy as np
import pandas as pd

from coverslip.stats.held_out import HeldOut
from coverslip.stats.survival import kaplan_meier

_MOST_GROUPS, _GROUP_PATIENTS = 10, 25


def calibration(held_out: HeldOut, predicted: np.ndarray, label: int | None = None) -> pd.DataFrame:
    """For a class, a number, or the chance of an event by the time of the time-dependent AUC."""
    # A patient's many patches say more than one slide does, though not in proportion.
    worth = np.sqrt(len(pd.unique(held_out.patients)) * len(predicted)) if label is not None else 0
    groups = int(
        np.clip(max(worth, len(set(held_out.patients))) // _GROUP_PATIENTS, 2, _MOST_GROUPS)
    )
    cuts = np.unique(np.quantile(predicted, np.arange(1, groups) / groups))
    group, found = np.searchsorted(cuts, predicted), []
    for rows in (group == number for number in np.unique(group)):
        truth = held_out.truth[rows]
        if held_out.follow:
            curve, time = kaplan_meier(truth.values, truth.events), held_out.follow.auc_time
            observed = (
                1 - curve.at(time) if curve.times[-1] >= time or not curve.values[-1] else np.nan
            )
        else:
            observed = np.mean(truth.values if label is None else truth.values == label)
        patients = len(pd.unique(held_out.patients[rows]))
        found.append((patients, predicted[rows].mean(), float(observed), rows.sum()))
    return pd.DataFrame(found, columns=["patients", "predicted", "observed", "samples"])
