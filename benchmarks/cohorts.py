"""Cohorts of feature bags, each as a folder and a table with `sample`, `patient`, `y`, `fold`."""

import h5py
import numpy as np
import pandas as pd
from pyramids import WORK, data_folder
from sklearn.model_selection import StratifiedKFold


def _write(name, bags, table):
    folder = WORK / name
    if not (folder / "table.csv").exists():
        (folder / "bags").mkdir(parents=True, exist_ok=True)
        for sample, bag in bags:
            with h5py.File(folder / f"bags/{sample}.h5", "w") as file:
                file["features"] = bag
        table.to_csv(folder / "table.csv", index=False)
    return folder / "bags", folder / "table.csv"


def _numbered(labels, folds):
    names = [f"b{number:04d}" for number in range(len(labels))]
    table = pd.DataFrame({"sample": names, "patient": names, "y": labels, "fold": 0})
    splitter = StratifiedKFold(folds, shuffle=True, random_state=0)
    for fold, (_, rows) in enumerate(splitter.split(names, labels)):
        table.loc[rows, "fold"] = fold
    return table


def tcga(name):
    """HIPT's region features: `lung` (LUAD against LUSC) or `kidney` (KIRC, with survival)."""
    stem = data_folder() / "bags/hipt_tcga" / {"lung": "nsclc", "kidney": "rcc"}[name]
    table = pd.read_csv(f"{stem}.csv", dtype={"site": str})
    table = table.rename(columns={"slide_id": "sample", "case_id": "patient"})
    table = table.query("cohort == 'KIRC'") if name == "kidney" else table
    with h5py.File(f"{stem}.h5") as file:
        bags = ((sample, file[sample][()]) for sample in table["sample"])
        return _write(name, bags, table.assign(y=(table["subtype"] == "LUSC") * 1))


def classic(name):
    stored = np.load(data_folder() / f"bags/classic/{name}.npz")
    table, features, bag = (
        _numbered(stored["label"].astype(int), 10),
        stored["features"],
        stored["bag"],
    )
    return _write(name, ((s, features[bag == n]) for n, s in enumerate(table["sample"])), table)


def needles(patients=120, tiles=4000, width=1024, shift=12.0, stained=False, only=None):
    """Synthetic. In a positive slide, 1% of tiles are shifted. `stained` also shifts each slide."""
    rng, table = np.random.default_rng(0), _numbered(np.arange(patients) % 2, 5)[:only]
    direction = np.linalg.qr(rng.normal(size=(width, 1)))[0].T
    # Real features vary mostly along a few directions.
    axes = (rng.normal(size=(16, width)) / 4).astype(np.float32)

    def bag(label):
        latent = rng.standard_normal((tiles, 16), np.float32) + 0.5 * stained * rng.standard_normal(
            16, np.float32
        )
        values = latent @ axes + 0.5 * rng.standard_normal((tiles, width), np.float32)
        values[rng.permutation(tiles)[: label * tiles // 100]] += shift * direction
        return values

    bags = ((row.sample, bag(row.y)) for row in table.itertuples())
    return _write(f"needles-{patients}-{tiles}-{shift:g}" + "-stained" * stained, bags, table)
