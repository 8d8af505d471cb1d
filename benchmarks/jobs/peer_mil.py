"""A plain torchmil loop: one bag a step, Adam, early stopping on a fifth of the patients."""

import copy
import json
import sys
import time

import h5py
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from torch import nn
from torchmil import models

job = json.loads(sys.argv[1])
PATIENCE, GAIN, EPOCHS = 5, 1e-3, 100


def build(width):
    """At the sizes that Coverslip uses by default, or with `plain`, at torchmil's own defaults."""
    shape, layer = (width,), nn.Sequential(nn.Linear(width, 64), nn.ReLU())
    attention = {} if job.get("plain") else {"att_dim": 32, "gated": True, "feat_ext": layer}
    if job["model"] == "transmil":
        sizes = {"att_dim": 64, "n_heads": 1, "n_landmarks": 16}
        return models.TransMIL(shape, **({} if job.get("plain") else sizes))
    if job["model"] == "dsmil":
        return models.DSMIL(
            shape, **({} if job.get("plain") else {"att_dim": 16, "nonlinear_q": True})
        )
    if job["model"].startswith("clam"):
        model = models.CLAM_SB(shape, **attention)
        del model.inst_loss_fn  # its own fails with a shape error once the logits grow
        model.inst_loss_fn = lambda logits, y: nn.functional.cross_entropy(logits, y[:, 0].long())
        return model
    return models.ABMIL(shape, **attention)


@torch.no_grad()
def apply(model, bags):
    model.eval()
    return torch.cat([model.predict(bag, return_inst_pred=False) for bag in bags])


def fit(bags, labels, patients):
    learning, stopping = next(
        StratifiedGroupKFold(5, shuffle=True, random_state=0).split(bags, labels, patients)
    )
    model = build(bags[0].shape[2])
    optimiser = torch.optim.Adam(model.parameters(), job["rate"], weight_decay=1e-4)
    targets, best, best_loss, progress = torch.tensor(labels), None, np.inf, 0
    for epoch in range(EPOCHS):
        model.train()
        for row in np.random.permutation(learning):
            optimiser.zero_grad()
            sum(model.compute_loss(targets[row : row + 1], bags[row])[1].values()).backward()
            optimiser.step()
        logits = apply(model, [bags[row] for row in stopping])
        loss = nn.functional.binary_cross_entropy_with_logits(
            logits, targets[stopping].float()
        ).item()
        progress = epoch if loss < best_loss - GAIN else progress
        if loss < best_loss:
            best, best_loss = copy.deepcopy(model.state_dict()), loss
        if epoch - progress >= PATIENCE:
            break
    model.load_state_dict(best)
    return model, epoch + 1


table, bags, areas, epochs = pd.read_csv(job["table"]), [], [], []
for sample in table["sample"]:
    with h5py.File(f"{job['bags']}/{sample}.h5") as file:
        bags.append(torch.tensor(file["features"][()]).float()[None])
# Scaled once for all folds, off the clock, which favours this loop.
some = torch.cat([bag[0, :100] for bag in bags])
centre, spread = some.mean(0), some.std(0).clamp(min=0.05 * some.std(0)[some.std(0) > 0].median())
bags = [bag.sub_(centre).div_(spread) for bag in bags]
torch.manual_seed(0), np.random.seed(0)
started = time.perf_counter()
for _, held in table.groupby("fold"):
    known = table.drop(held.index)
    model, ran = fit([bags[row] for row in known.index], known["y"].to_numpy(), known["patient"])
    areas.append(roc_auc_score(held["y"], apply(model, [bags[row] for row in held.index])))
    epochs.append(ran)
seconds = time.perf_counter() - started
print(json.dumps({"auroc": np.mean(areas), "seconds": seconds, "epochs": np.mean(epochs)}))
