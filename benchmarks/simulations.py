"""Do intervals cover, and tests hold their level, on cohorts with no signal?

Each cohort has 100 patients with bags of 8 tiles by 20 features, and goes through the same
validation as `run`, at its defaults: five folds, with all tuning inside them.
"""

import numpy as np
import pandas as pd
import torch
from measure import header, row

from coverslip.cohort.targets import Target
from coverslip.learn.bags import bags_in_memory
from coverslip.learn.registry import linear_model_for
from coverslip.learn.splits import make_splits
from coverslip.learn.validation import validate
from coverslip.learn.workshop import open_workshop
from coverslip.report.tables import risk_summary
from coverslip.runtime.seat import Seat
from coverslip.settings.study import Study
from coverslip.stats.comparisons import difference

PATIENTS, TILES, WIDTH = 100, 8, 20
WITH_POWER = 200
NAMES = [f"p{number:03d}" for number in range(PATIENTS)]
EFFECTS = {"classes": 0.55, "survival": 0.5}  # weak enough that the test can miss them


def draw_target(kind, rng):
    """The task, and the hidden value that drives it."""
    units = pd.DataFrame({"sample": NAMES, "patient": NAMES, "files": [(n,) for n in NAMES]})
    if kind == "classes":
        hidden = rng.permutation(PATIENTS) % 2
        units["label"] = hidden.astype(str)
        return Target("y", "", "patient", kind, units, ["0", "1"], "1"), hidden
    hidden = rng.normal(size=PATIENTS)
    death, loss = rng.exponential(np.exp(-hidden)), rng.exponential(1.5, PATIENTS)
    units = units.assign(time=np.minimum(death, loss), event=death < loss)
    return Target("survival", "", "patient", kind, units), hidden


def draw_features(rng, signal):
    bags = rng.normal(size=(PATIENTS, TILES, WIDTH)).astype(np.float32)
    bags[:, :, 0] += np.reshape(signal, (-1, 1))
    features = bags_in_memory(dict(zip(NAMES, bags, strict=True)), []).features
    features.recipe["encoder"] = "noise"
    return features


def one_cohort(kind, model, seed):
    """`model` on noise, against the linear model on other noise, and on a signal."""
    rng, study = np.random.default_rng(seed), Study.parse({"source": ".", "out": ".", "seed": seed})
    (target, hidden), linear = draw_target(kind, rng), linear_model_for(kind)
    splits, trials = make_splits(target, study), [(model or linear, 0), (linear, 0)]
    trials += [(linear, EFFECTS[kind] * hidden)] * (seed < WITH_POWER)
    with open_workshop(Seat([torch.device("cpu")], 1)) as workshop:
        found = [
            validate(target, splits, draw_features(rng, s), [m], study, workshop)[0]
            for m, s in trials
        ]
    noise, other, *signal = (validation.scores["cv"] for validation in found)
    result = {"value": noise.main.value, "covers": noise.main.ci_low <= 0.5 <= noise.main.ci_high}
    result["rejects"] = difference(noise, other).p < 0.05
    if signal:
        result |= {"power": difference(signal[0], noise).p < 0.05, "signal": signal[0].main.value}
    if kind == "survival":
        result["log_rank"] = risk_summary(found[0], "cv")["p"] < 0.05
    return result


def no_signal(model, cohorts):
    columns = "mean (SE)", "covers 0.5", "paired test rejects", "log-rank rejects", "power (at)"
    header("No signal", "task", "model", "cohorts", *columns)
    for kind in EFFECTS:
        table = pd.DataFrame(one_cohort(kind, model, seed) for seed in range(cohorts)).astype(float)
        mean = table.mean()
        shares = (f"{mean[n]:.1%}" if n in mean else "" for n in ("covers", "rejects", "log_rank"))
        cells = f"{mean['value']:.3f} ({table['value'].sem():.3f})", *shares
        power = f"{mean['power']:.0%} ({mean['signal']:.2f})"
        row(kind, model or linear_model_for(kind), cohorts, *cells, power)


def linear():
    no_signal(None, 1000)


def networks():
    no_signal("abmil", 200)
