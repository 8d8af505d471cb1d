"""The bag models beside torchmil: accuracy, speed and memory. The seed is 0 throughout."""

import os

import cohorts
from measure import PEER_PYTHON, header, measure, row
from pyramids import WORK

NETWORKS = ("abmil", "clam-sb", "clam-mb", "transmil", "dsmil", "mean", "max")
ONE_SETTING = {"damp": 16, "inner_folds": 1}
OUT = WORK / f"run-{min(os.sched_getaffinity(0))}"  # parts may run side by side
SURVIVAL = {"target": None, "time": "os_days", "event": "os_event"}


def ours(cohort, **options):
    return measure("run", bags=cohort[0], table=cohort[1], options=options, out=OUT)


def peer(cohort, model, **options):
    job = {"bags": cohort[0], "table": cohort[1], "model": model, "rate": 1e-3} | options
    return measure("peer_mil", PEER_PYTHON, **job)


def accuracy():
    header("Default settings", "model", "lung subtype, AUROC", "kidney survival, C")
    lung = ours(cohorts.tcga("lung"), model=[*NETWORKS, "logistic"])["values"]
    kidney = ours(cohorts.tcga("kidney"), model=[*NETWORKS, "cox"], **SURVIVAL)["values"]
    for model in (*NETWORKS, "logistic", "cox"):
        row(model, *(f"{own[model]:.3f}" if model in own else "" for own in (lung, kidney)))


def classic():
    header("AUROC in ten folds", "set", "model", "Coverslip", "torchmil", "difference")
    for name in ("musk1", "elephant"):
        cohort = cohorts.classic(name)
        values = ours(cohort, model=NETWORKS)["values"]
        theirs = {m: peer(cohort, m)["auroc"] for m in ("abmil", "clam-sb", "transmil", "dsmil")}
        for model in NETWORKS:
            # torchmil lacks the other three, which stand beside their nearest relative.
            other = theirs.get(model, theirs["clam-sb" if model == "clam-mb" else "abmil"])
            row(
                name, model, f"{values[model]:.3f}", f"{other:.3f}", f"{values[model] - other:+.3f}"
            )


def speed():
    columns = "Coverslip, s", "AUROC", "torchmil, s", "AUROC", "ratio", "default run, s", "AUROC"
    header("One setting, five folds", "cohort", "model", "torchmil's sizes", *columns)
    lung, needles = cohorts.tcga("lung"), cohorts.needles()
    jobs = [("lung", lung, model) for model in ("abmil", "transmil", "dsmil")]
    for name, cohort, model in [*jobs, ("4,000 × 1,024", needles, "abmil")]:
        one = ours(cohort, model=model, **ONE_SETTING)
        whole = ours(cohort) if model == "abmil" else None
        default = (whole["process_s"], f"{whole['values'][model]:.3f}") if whole else ("", "")
        # At its own sizes, torchmil's TransMIL needs hours.
        for plain in (False, True)[: 1 + (model != "transmil")]:
            theirs, seconds = peer(cohort, model, plain=plain), one["training_s"]
            cells = (
                seconds,
                f"{one['values'][model]:.3f}",
                theirs["seconds"],
                f"{theirs['auroc']:.3f}",
            )
            ratio = f"{theirs['seconds'] / seconds:.1f}x"
            row(name, model, "its own" if plain else "ours", *cells, ratio, *default)


def memory():
    header("Peak memory", "job", "features, MB", "--memory-gb", "peak MB", "seconds", "result")
    for budget in (None, 0.25):
        found = ours(cohorts.needles(), model="abmil", memory_gb=budget, **ONE_SETTING)
        cells = f"{found['peak_mb']:,.0f}", found["process_s"], f"{found['values']['abmil']:.3f}"
        row("run, 120 bags of 4,000 × 1,024", "1,966", budget or "", *cells)
    small, large = cohorts.needles(40, 200), cohorts.needles(10, 200_000, only=1)
    for model in ("abmil", "clam-mb", "transmil", "dsmil"):
        ours(small, model=model, epochs=1, **ONE_SETTING)
        found = measure("run", bags=large[0], out=OUT)
        cells = f"{found['peak_mb']:,.0f}", found["process_s"], ""
        row(f"predict with {model}, one bag of 200,000 × 1,024", "819", "", *cells)
