"""The vote of the nearest training samples, by cosine."""

from dataclasses import dataclass

import numpy as np
import torch

from coverslip.learn.bags import Bags
from coverslip.learn.imbalance import WEIGHINGS, priors_of
from coverslip.learn.model import Fitted, Output, Tensors, Training

_PAIRS_AT_ONCE = 2**25
_SPARE_VOTE = 1e-3  # so that a class with no vote has a finite score


def _unit(vectors: np.ndarray) -> np.ndarray:
    """In place."""
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-12)[:, None]
    return vectors


def _scores(
    tensors: Tensors, queries: np.ndarray, patients: np.ndarray | None = None
) -> np.ndarray:
    """With `patients`, the queries are the training samples, and none counts its own patient's."""
    known, labels = tensors["vectors"], torch.from_numpy(tensors["labels"])
    k, step = min(int(tensors["k"].item()), len(known)), max(_PAIRS_AT_ONCE // len(known), 1)
    votes = torch.zeros(len(queries), len(tensors["priors"]), dtype=torch.float64)
    for rows in (slice(start, start + step) for start in range(0, len(queries), step)):
        likeness = torch.from_numpy(queries[rows] @ known.T)
        if patients is not None:
            likeness[torch.from_numpy(patients[rows, None] == patients)] = -torch.inf
        near = likeness.topk(k, sorted=False)
        votes[rows].scatter_add_(1, labels[near.indices], near.values.isfinite().double())
    return np.log(votes.numpy() / tensors["priors"] + _SPARE_VOTE)


@dataclass(frozen=True)
class Neighbours:
    kinds: tuple[str, ...] = ("classes", "grades")
    variants: tuple[str, ...] = WEIGHINGS
    takes_means: bool = True

    def fit(self, training: Training) -> Fitted:
        truth, vectors = training.truth, _unit(training.bags.means())
        tensors = {
            "vectors": vectors,
            "labels": truth.values.astype(np.int64),
            "priors": np.array(priors_of(truth, training.remedy)),
            "k": np.array([training.settings.neighbours]),
        }
        if not training.needs_unseen:
            return Fitted(tensors, np.full((len(truth), truth.classes), np.nan))
        patients = np.unique(training.patients, return_inverse=True)[1]
        return Fitted(tensors, _scores(tensors, vectors, patients))

    def predict(self, tensors: Tensors, loss: str, bags: Bags, device: torch.device) -> Output:
        return Output(_scores(tensors, _unit(bags.means())))
