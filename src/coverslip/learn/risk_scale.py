"""What a risk means, learned on training patients: its groups, and its chance of an event."""

import numpy as np

from coverslip.learn.model import Tensors
from coverslip.stats.cox import PartialLikelihood, fit_cox
from coverslip.stats.truth import Truth


def learn_risk_scale(unseen: np.ndarray, truth: Truth) -> Tensors:
    """From the inner models' risks: their median, and a Cox model on them."""
    known = np.isfinite(unseen)
    risk, truth = unseen[known], truth[known]
    cut, spread = np.median(risk), risk.std() or 1.0
    likelihood = PartialLikelihood(truth.values, truth.events)
    # A negative slope is noise, and would turn the risks upside down.
    slope = max(fit_cox((risk[:, None] - cut) / spread, likelihood, 1.0).beta[0], 0) / spread
    times, hazard = likelihood.baseline(slope * (risk - cut))
    return {"risk.scale": np.array([cut, slope]), "risk.times": times, "risk.hazard": hazard}


def is_high(tensors: Tensors, risk: np.ndarray) -> np.ndarray:
    return risk > tensors["risk.scale"][0]


def chance_of_event(tensors: Tensors, risk: np.ndarray, time: float) -> np.ndarray:
    cut, slope = tensors["risk.scale"]
    hazard = np.r_[0, tensors["risk.hazard"]][np.searchsorted(tensors["risk.times"], time, "right")]
    return -np.expm1(-hazard * np.exp(np.minimum(slope * (risk - cut), 50)))
