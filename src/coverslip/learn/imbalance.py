"""Remedies for classes of unequal size."""

import numpy as np

from coverslip.stats.truth import Truth

WEIGHTS = "weights"
WEIGHINGS = (WEIGHTS, "class-balanced", "none")
"""Those that only weigh the samples, which every classifier can."""
REMEDIES = (*WEIGHINGS, "focal", "resample")


def counted_shares(labels: np.ndarray, classes: int, remedy: str = WEIGHTS) -> np.ndarray:
    """The share by which the remedy divides each class's weight."""
    sizes = np.bincount(labels, minlength=classes).astype(float)
    if remedy == "none":
        sizes = np.ones(classes)
    elif remedy == "class-balanced":  # the effective number of Cui and colleagues (2019)
        sizes = 1 - (1 - 1 / len(labels)) ** sizes
    return sizes / sizes.sum()


def priors_of(truth: Truth, remedy: str = WEIGHTS) -> list[float]:
    """What turns a model's scores back into probabilities. Empty without classes."""
    return counted_shares(truth.values, truth.classes, remedy).tolist() if truth.classes else []


def sample_weights(labels: np.ndarray, remedy: str = WEIGHTS) -> np.ndarray:
    """With a mean of 1."""
    weights = 1 / counted_shares(labels, labels.max() + 1, remedy)[labels]
    return weights / weights.mean()


def resample(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many rows again, with each class equally likely."""
    return rng.choice(len(labels), len(labels), p=sample_weights(labels) / len(labels))
