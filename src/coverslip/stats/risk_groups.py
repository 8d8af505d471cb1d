"""How far apart the outcomes of a high-risk and a low-risk group lie."""

import numpy as np
from scipy.special import chdtrc

from coverslip.stats.cox import PartialLikelihood, fit_cox
from coverslip.stats.metrics import Z
from coverslip.stats.survival import log_rank

_SEPARATED = 10  # a log hazard ratio past this has no finite estimate


def compare_groups(
    time: np.ndarray, event: np.ndarray, high: np.ndarray, widening: float
) -> dict[str, float]:
    """`widening` multiplies the standard errors, as for every cross-validated figure."""
    ratio = np.full(3, np.nan)
    if event[high].any() and event[~high].any():
        fit = fit_cox(high[:, None] * 1.0, PartialLikelihood(time, event))
        if abs(fit.beta[0]) < _SEPARATED:
            ratio = np.exp(fit.beta + np.array([0, -Z, Z]) * widening * fit.errors)
    statistic = log_rank(time, event, high)
    return {
        "high_patients": int(high.sum()),
        "low_patients": int((~high).sum()),
        **dict(zip(("hr", "ci_low", "ci_high"), ratio.tolist(), strict=True)),
        "log_rank": statistic,
        "p": float(chdtrc(1, statistic / widening**2)),
    }
