"""The four probes as a researcher would write them. No refit, intervals or report."""

import json
import sys
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, GroupShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from threadpoolctl import threadpool_limits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def regression():
    return LogisticRegression(class_weight="balanced", warm_start=True, max_iter=500)


def best_strength(x, y, patients):
    """The same path as ours: warm starts, and a stop two steps past the best."""
    folds = [(regression(), *rows) for rows in GroupKFold(3).split(x, y, patients)]
    strengths, losses, weights = (
        10.0 ** np.arange(-4, 1.1, 0.5),
        [],
        compute_sample_weight("balanced", y),
    )
    for strength in strengths:
        losses.append(0)
        for model, learning, held in folds:
            chances = (
                model.set_params(C=strength).fit(x[learning], y[learning]).predict_proba(x[held])
            )
            losses[-1] += log_loss(y[held], chances, sample_weight=weights[held])
        if len(losses) - np.argmin(losses) > 2:
            break
    return strengths[np.argmin(losses)]


def network(model, x, y, patients, new):
    learning, held = next(GroupShuffleSplit(test_size=0.2, random_state=0).split(x, y, patients))
    x, y = torch.tensor(x), torch.tensor(y)
    loss = nn.CrossEntropyLoss(1 / torch.bincount(y), label_smoothing=0.2)
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=0.1)
    batches, losses = DataLoader(TensorDataset(x[learning], y[learning]), 128, shuffle=True), []
    while len(losses) < 100 and (not losses or len(losses) - np.argmin(losses) <= 5):
        model.train()
        for vectors, labels in batches:
            optimiser.zero_grad()
            loss(model(vectors), labels).backward()
            optimiser.step()
        with torch.no_grad():
            losses.append(loss(model.eval()(x[held]), y[held]).item())
            if losses[-1] == min(losses):
                chances = model(torch.tensor(new)).softmax(dim=1).numpy()
    return chances


# On two cores, the thread pools of NumPy and SciPy otherwise get in each other's way.
threadpool_limits(1, "blas")
job, aurocs = json.loads(sys.argv[1]), defaultdict(list)
table = pd.read_csv(Path(job["folder"]) / "table.csv")
for path in sorted(Path(job["folder"]).glob("vectors/*.h5")):
    with h5py.File(path) as file:
        vectors = file["features"][()]
    for held in (table["fold"].to_numpy() == fold for fold in range(5)):
        scaler, width = StandardScaler().fit(vectors[~held]), vectors.shape[1]
        x, new = scaler.transform(vectors[~held]), scaler.transform(vectors[held])
        y, patients = (table[name].to_numpy()[~held] for name in ("y", "patient"))
        strength = best_strength(x, y, patients) if job["search"] else 1.0
        knn = KNeighborsClassifier(20, metric="cosine").fit(vectors[~held], y)
        mlp = nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Dropout(0.25), nn.Linear(256, 4))
        for name, chances in {
            "logistic": regression().set_params(C=strength).fit(x, y).predict_proba(new),
            "knn": knn.predict_proba(vectors[held]),
            "linear": network(nn.Linear(width, 4), x, y, patients, new),
            "mlp": network(mlp, x, y, patients, new),
        }.items():
            aurocs[name].append(roc_auc_score(table["y"][held], chances, multi_class="ovr"))
print(json.dumps({"values": {name: np.mean(own) for name, own in aurocs.items()}}))
