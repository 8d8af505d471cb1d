"""A methods paragraph for a paper, from the resolved settings."""

from collections.abc import Iterable
from typing import Any

from coverslip.errors import count
from coverslip.learn.registry import LINEAR, WORDS, model_of, name_parts
from coverslip.report.findings import Findings
from coverslip.settings.study import LONG_PATIENCE, PATIENCE, Study

_REMEDIES = {
    "weights": "inverse-frequency weights",
    "class-balanced": "class-balanced weights (Cui et al., 2019)",
    "focal": "a weighted focal loss with an exponent of 2 (Lin et al., 2017)",
    "resample": "resampling",
    "none": "no correction",
}
_LOSSES = {
    "cross-entropy": "cross-entropy (label smoothing 0.2)",
    "ordinal": "a continuation-ratio loss",
    "squared": "squared error",
    "nll": "the discrete-time negative log-likelihood (bins at the quartiles of training events)",
    "cox": "the Cox partial likelihood (Efron ties)",
}
_AXES = {
    "rate": "learning rate",
    "size": "width",
    "bag_size": "tiles per bag at most",
    "batch_size": "bags per step",
    "damp": "principal components damped",
}


def _listed(items: Iterable[Any], last: str = "and") -> str:
    names = [f"{item:g}" if isinstance(item, float) else str(item) for item in dict.fromkeys(items)]
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _cohort(found: Findings, study: Study) -> str:
    target = found.target
    patients = target.units.drop_duplicates("patient")
    if target.kind == "survival":
        detail = count(int(patients["event"].sum()), "event")
        detail += (
            f"; follow-up censored at {study.horizon:g}, in {target.time_unit}"
            if study.horizon
            else ""
        )
    elif target.classes:
        detail = ", ".join(f"{name}: {n:,}" for name, n in target.counts()["patients"].items())
        several = target.counts()["patients"].sum() > len(patients)
        detail += "; those with several labels count under each" * bool(several)
    else:
        detail = f"median {target.units['label'].median():g}"
    pooled = ", pooled by patient" if target.level == "patient" else ""
    tested = found.best.rows["test"]["patient"].nunique() if "test" in found.best.rows else 0
    test = f"; {count(tested, 'patient')} were set aside beforehand as a test set" * bool(tested)
    return (
        f"We predicted {found.name} in {count(len(patients), 'patient')} ({detail}) from "
        f"{count(len(target.files), 'image')}{pooled}{test}."
    )


def _design(findings: list[Findings]) -> str:
    designs = _listed((found.design("cv") for found in findings), "or")
    tested = any(found.split == "test" for found in findings)
    test = ", and then refitted and scored once on the test set" * tested
    return f"Models were assessed by {designs}, grouped by patient{test}."


def _features(facts: dict[str, Any]) -> str:
    gives = f"{facts['encoder']} ({facts['width']:,} dimensions, frozen)"
    if "network" not in facts:
        return f"Features ({facts['width']:,} dimensions) had been extracted beforehand."
    stain = (
        f", stain-normalised by {facts['stain']['method'].title()}'s method,"
        if facts["stain"]
        else ""
    )
    if facts["input"] == "patches":
        return (
            f"Each patch was{stain.strip(',')}{' and' * bool(stain)} embedded whole with {gives}."
        )
    tissue = "Tissue, without pen marks," if facts["tissue"] == "detect" else "Each slide"
    dropped = ["blurred"] * bool(facts["min_focus"]) + ["mostly white"] * (
        facts["max_whitespace"] < 1
    )
    filters = f"; {_listed(dropped)} tiles were dropped" if dropped else ""
    return (
        f"{tissue} was cut into tiles of {facts['tile_px']} px at {facts['mpp']:g} "
        f"µm/px{stain} and "
        f"embedded with {gives}{filters}."
    )


def _training(findings: list[Findings], study: Study) -> str:
    validations = [v for found in findings for v in found.validations]
    names, variants = zip(*(name_parts(v.final.card.model) for v in validations), strict=True)
    alone = all(
        found.target.level == "sample" and v.final.card.recipe.get("input") == "patches"
        for found in findings
        for v in found.validations
    )
    of = "" if alone else " on the mean feature vector"
    words = {name: text.format(**dict(study), of=of) for name, text in WORDS.items()}
    text = f"We fitted {_listed(words.get(name, f'our own network, {name}') for name in names)}."
    if any(found.target.classes for found in findings):
        remedies = (_REMEDIES.get(variant, _REMEDIES["weights"]) for variant in variants)
        text += f" Unequal classes were met with {_listed(remedies, 'or')}."
    trained = [v for v in validations if v.final.card.loss]
    optimiser = "AdamW" if study.optimiser == "adamw" else "AdoptAtan2"
    if heads := [v for v in trained if model_of(v.final.card.model).takes_means]:
        text += (
            f" Trained probes minimised {_listed(_LOSSES[v.final.card.loss or ''] for v in heads)} "
            f"with {optimiser} (learning rate {_listed(study.rate, 'or')}; weight decay "
            f"{study.decay:g}), and stopped early on patients held back from their training."
        )
    if networks := [v for v in trained if not model_of(v.final.card.model).takes_means]:
        tried = {axis: sorted({t[axis] for v in networks for t in v.trials}) for axis in _AXES}
        if not study.batch_size and len(steps := tried["batch_size"]) > 1:
            tried["batch_size"] = [f"{steps[0]} to {steps[-1]}"]
        tuned = any(not trial["chosen"] for v in networks for trial in v.trials)
        grid = "; ".join(f"{_AXES[axis]} {_listed(values, 'or')}" for axis, values in tried.items())
        members = max(int(v.final.tensors["members"].item()) for v in networks)
        patience = study.patience or f"{PATIENCE}, or {LONG_PATIENCE} while the loss stayed flat"
        inner = f"{members} inner folds" if members > 1 else "a held-back part"
        text += (
            " Networks minimised "
            f"{_listed(_LOSSES[v.final.card.loss or ''] for v in networks)} with "
            f"{optimiser} ({grid}; weight decay "
            f"{study.decay:g}) for up to {study.epochs} epochs, with weights averaged over recent "
            "steps. Early stopping (patience "
            f"{patience}){' and the choice of settings' * tuned} "
            f"used the loss on {inner} of the training patients"
            f"{', whose models were averaged' * (members > 1)}."
        )
    if LINEAR.keys() & set(names):
        text += " Ridge penalties were chosen by cross-validation within the training patients."
    return text


def _statistics(findings: list[Findings], study: Study) -> Iterable[str]:
    metrics = _listed(found.metric for found in findings)
    yield (
        f"The {metrics} {'were' if ' and ' in metrics else 'was'} computed within each fold and "
        "averaged. 95% intervals came from 1,000 bootstrap resamples of patients, with the "
        "standard "
        "error multiplied by √2 in cross-validation, whose folds share training data."
    )
    if any(found.target.kind == "survival" for found in findings):
        yield (
            "Risk groups were cut at the median risk of the training patients, and compared by the "
            "log-rank test and a Cox model with the same widening."
        )
    if any(len(found.validations) > 1 for found in findings):
        yield (
            "Models were compared on the same folds and resamples, with Holm's correction. "
            "The best "
            "was chosen by cross-validation, so its cross-validated figure is optimistic."
        )
    if study.expression:
        yield (
            f"RNA groups came from {'GSVA' if study.method == 'gsva' else 'ssGSEA'} scores by "
            "k-means within each cohort, before the split and without the slides."
        )
    if study.merge:
        yield f"Classes were merged beforehand ({'; '.join(study.merge)})."
    if study.rater:
        yield (
            "Agreement with and between raters was measured by Cohen's kappa, with quadratic "
            "weights for grades. Errors in disputed and agreed samples were compared by a robust "
            "score test, clustered by patient."
        )
    if study.site:
        alone = "" if study.leave_site_out else "a ridge model of the site alone, and by "
        yield f"Confounding by site was assessed by {alone}concordance among patients of one site."
    if study.covariate:
        yield (
            f"A ridge model of {_listed(study.covariate)} was fitted on the same folds, "
            "without and "
            "with the image score from inner folds; missing numbers took the training mean."
        )


def methods_paragraph(
    study: Study, findings: list[Findings], recipes: list[dict[str, Any]], versions: dict[str, str]
) -> str:
    sentences = [*(_cohort(found, study) for found in findings), *map(_features, recipes)]
    sentences += [_training(findings, study), _design(findings), *_statistics(findings, study)]
    sentences.append(
        f"We used Coverslip {versions['coverslip']} with PyTorch {versions['torch']}, and seed "
        f"{study.seed}."
    )
    return " ".join(sentences)
