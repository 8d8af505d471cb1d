"""The probes beside a plain scikit-learn and PyTorch loop, on synthetic features."""

import h5py
import numpy as np
import pandas as pd
from measure import header, measure, row
from pyramids import WORK

from coverslip.stats.raters import excess_errors

# Those of 18 public encoders.
WIDTHS = [384] * 3 + [512] + [768] * 4 + [1024] * 4 + [1536] * 3 + [2560] * 2 + [3072]


def graded(patches, patients, widths):
    """Four unequal grades. Patients differ, and the variance falls off as in real features."""
    folder, rng = WORK / f"graded-{patches}-{len(widths)}", np.random.default_rng(0)
    if (folder / "table.csv").exists():
        return folder
    (folder / "vectors").mkdir(parents=True, exist_ok=True)
    patient, grade = (
        rng.integers(patients, size=patches),
        rng.choice(4, patches, p=[0.4, 0.3, 0.2, 0.1]),
    )
    hidden = rng.normal(size=(patches, 256)) + 0.6 * rng.normal(size=(patients, 256))[patient]
    hidden[:, 2:40:4] += 0.45 * (grade + 0.5 * rng.normal(size=patches))[:, None]
    hidden = (hidden / np.arange(1, 257) ** 0.5).astype(np.float32)
    names = [f"patch{number:06d}" for number in range(patches)]
    for number, width in enumerate(widths):
        vectors = hidden @ rng.standard_normal((256, width), np.float32)
        vectors += rng.uniform(0.5, 3) * rng.standard_normal(vectors.shape, np.float32)
        with h5py.File(folder / f"vectors/encoder{number:02d}.h5", "w") as file:
            file["features"], file["ids"] = vectors, np.array(names, h5py.string_dtype())
    table = {"sample": names, "patient": patient, "y": grade, "fold": patient % 5}
    pd.DataFrame(table).to_csv(folder / "table.csv", index=False)
    return folder


def ours(folder):
    encoders = sorted(path.stem for path in (folder / "vectors").iterdir())
    options = {"encoder": encoders, "order": "0,1,2,3"}
    inputs = {"bags": folder / "vectors", "table": folder / "table.csv"}
    return measure("run", **inputs, options=options, out=folder / "out")


def speed():
    probes = "logistic", "knn", "linear", "mlp"
    header("18 encoders, 4 probes, 5 folds, 1,000 patches", "", "seconds", "ratio", *probes)
    folder = graded(1000, 49, WIDTHS)
    runs = {"Coverslip": ours(folder)}
    for name, search in (("the same fits", True), ("no search for the penalty", False)):
        runs[f"plain loop, {name}"] = measure("plain_probes", folder=folder, search=search)
    for name, own in runs.items():
        ratio = f"{own['process_s'] / runs['Coverslip']['process_s']:.1f}x"
        row(name, own["process_s"], ratio, *(f"{own['values'][p]:.3f}" for p in probes))


def memory():
    header("4 probes, 1,024 wide", "patches", "seconds", "peak MB")
    for patches in (10_000, 100_000):
        found = ours(graded(patches, patches // 100, [1024]))
        row(f"{patches:,}", found["process_s"], f"{found['peak_mb']:,.0f}")


def rater_test(rng, patients, effect):
    """Hard patients, and patients on whom raters differ, are unrelated unless `effect` is set."""
    patient = np.repeat(np.arange(patients), rng.integers(2, 38, patients))
    disputed = rng.random(len(patient)) < rng.beta(1.5, 4.5, patients)[patient]
    errors = rng.random(len(patient)) < rng.beta(1, 3, patients)[patient] + effect * disputed
    return [
        excess_errors(errors, disputed, own, np.zeros(len(patient))).p < 0.05
        for own in (patient, np.arange(len(patient)))
    ]


def raters():
    header("The rater test, 4,000 cohorts", "patients", "rejects", "unclustered", "finds +0.15")
    for patients in (15, 49, 200):
        rng = np.random.default_rng(0)
        null, planted = (
            np.mean([rater_test(rng, patients, effect) for _ in range(times)], axis=0)
            for effect, times in ((0, 4000), (0.15, 1000))
        )
        row(patients, *(f"{share:.1%}" for share in (*null, planted[0])))
