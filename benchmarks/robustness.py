"""Public encoders on real patches and scanners, what hardening gains, and a sweep's speed."""

import shutil
import time

import pandas as pd
from measure import header, measure, row
from pyramids import WORK, data_folder

import coverslip

ENCODERS = ["resnet18", "resnet50", "dinov2-small"]
EBHI, CYTOLOGY = data_folder() / "patches/ebhi", data_folder() / "scanners/cytology"
PATCHES = {"source": EBHI, "table": EBHI / "labels.csv", "patient": "case_id"}
OUT, HARDENED = WORK / "robustness", WORK / "hardened"


def show(title, table):
    print(f"\n{title}\n", table.round(3).to_string(), flush=True)


def scanners(encoders=ENCODERS):
    result = coverslip.robustness(
        CYTOLOGY,
        CYTOLOGY / "labels.csv",
        patient="slide_id",
        pair="field_id",
        site="scanner",
        perturbation="none",
        encoder=encoders,
        out=OUT / f"scanners-{len(encoders)}",
    )
    show("scanners", result.scanners.query("first == 'all'").T)
    show("robustness index", result.index)


def encoders():
    result = coverslip.robustness(
        **PATCHES, encoder=ENCODERS, samples=96, severity=0.5, out=OUT / "encoders"
    )
    changed = result.robustness.query("severity > 0")
    for measure_name in ("cosine", "relative_drift", "retrieval_top1"):
        show(measure_name, changed.pivot(index="perturbation", columns="encoder")[measure_name])


def hardening():
    """Blur is left out of training. The probe is fitted on the cases that hardening saw."""
    shutil.rmtree(HARDENED, ignore_errors=True)
    changes = "fading,dust,noise,stain,brightness,contrast,saturation"
    coverslip.harden(**PATCHES, encoder="resnet18", perturbation=changes, out=HARDENED)
    split = pd.read_csv(HARDENED / "split.csv").groupby("patient")["split"].first()
    table = pd.read_csv(PATCHES["table"])
    table["split"] = table["case_id"].astype(str).map(split.rename(str))
    both, cases = ["resnet18", str(HARDENED)], PATCHES | {"table": table}
    probe = {"target": "label", "split": "split", "model": "logistic"}
    run = coverslip.run(**cases, **probe, encoder=both, out=OUT / "run")
    show("probe", run.metrics.query("metric == 'auroc'"))
    result = coverslip.robustness(
        **cases,
        where="split=test",
        run=run.out,
        encoder=both,
        samples=1000,
        perturbation="fading,stain,blur",
        severity=0.5,
        out=OUT / "hardened",
    )
    names = ["encoder", "perturbation", "severity"]
    show("drift", result.robustness.query("severity > 0")[[*names, "relative_drift"]])
    show("flips", result.decisions[[*names, "predictions", "patients", "flipped", "value"]])
    scanners(both)


def adapters():
    shutil.rmtree(OUT / "adapters", ignore_errors=True)
    options = {"encoder": "dinov2-small", "minutes": 4, "test_tiles": 16}
    show("dinov2-small", coverslip.harden(**PATCHES, **options, out=OUT / "adapters").hardening)


def speed():
    header("a full sweep, with its report", "encoder", "tiles/s", "bare", "of bare, %")
    started = time.perf_counter()
    coverslip.robustness(**PATCHES, encoder="resnet18", samples=96, out=OUT / "speed")
    ours = 96 * 33 / (time.perf_counter() - started)
    bare = max(measure("bare", encoder="resnet18")["ways"].values())
    row("resnet18", ours, bare, 100 * ours / bare)
