"""Means over samples, with intervals that count patients."""

import numpy as np
from scipy.special import stdtrit

from coverslip.stats.intervals import Estimate, wilson
from coverslip.stats.metrics import Z


def clustered_mean(values: np.ndarray, patients: np.ndarray) -> Estimate:
    """By the robust standard error. A share gets Wilson's interval, for as many as it is worth."""
    patient, mean = np.unique(patients, return_inverse=True)[1], float(np.mean(values))
    if (number := patient.max() + 1) < 2:
        return Estimate(mean, np.nan, np.nan)
    sums = np.bincount(patient, values - mean)
    error = np.sqrt(sums @ sums * number / (number - 1)) / len(values)
    half = stdtrit(number - 1, 0.975) * error
    if values.dtype != bool:
        return Estimate(mean, mean - half, mean + half)
    worth = min(mean * (1 - mean) * (Z / half) ** 2, len(values)) if half > 1e-12 else number
    return Estimate(mean, *wilson(mean, worth, Z))
