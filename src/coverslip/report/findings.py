"""What was found for one target in one cohort, in plain sentences."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from coverslip.cohort.targets import Target
from coverslip.errors import count, some
from coverslip.explain.examples import Example
from coverslip.explain.heatmaps import Drawn
from coverslip.explain.patches import Error
from coverslip.learn.claims import SUBGROUP_COLUMNS, ClinicalCheck, SiteCheck
from coverslip.learn.raters import RaterCheck
from coverslip.learn.registry import linear_model_for
from coverslip.learn.validation import Validation
from coverslip.report.pages import p_text
from coverslip.stats.comparisons import (
    Difference,
    against_best,
    beats_chance,
    compare_all,
    difference,
)
from coverslip.stats.intervals import Estimate, average
from coverslip.stats.truth import CHANCE, MAIN_METRIC

METRIC_NAMES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "qwk": "Weighted kappa",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "f1": "F1",
    "brier": "Brier score",
    "c_index": "C-index",
    "uno_c": "Uno’s C",
    "time_auc": "Time-dependent AUC",
    "pearson": "correlation",
    "r2": "R²",
    "mae": "Mean absolute error",
    "adjacent_errors": "Errors of one grade",
    "rmse": "Root mean squared error",
}

ALL_MODELS = "(mean)"
_RANKED = (*CHANCE, "balanced_accuracy", "f1", "qwk")


def _interval(estimate: Estimate) -> str:
    return "{:.2f} (95% interval {:.2f} to {:.2f})".format(*estimate)


def _gap(found: Difference) -> str:
    spread = f" (95% interval {found.ci_low:+.3f} to {found.ci_high:+.3f})"
    return f"{found.difference:+.3f}" + spread * (found.ci_high > found.ci_low)


@dataclass
class Findings:
    target: Target
    validations: list[Validation] = field(default_factory=list)
    site: SiteCheck | None = None
    clinical: ClinicalCheck | None = None
    subgroups: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=SUBGROUP_COLUMNS))
    maps: dict[str, Drawn] = field(default_factory=dict)
    """By the pair's name."""
    explained: str | None = None
    """The pair that the examples show."""
    examples: list[Example] = field(default_factory=list)
    raters: RaterCheck | None = None
    embedding: pd.DataFrame | None = None
    errors: list[Error] = field(default_factory=list)
    costs: dict[str, float] = field(default_factory=dict)
    """GFLOP for a tile, by encoder."""

    @property
    def name(self) -> str:
        return self.target.name + (f" in {self.target.cohort}" if self.target.by else "")

    @property
    def metric(self) -> str:
        return METRIC_NAMES[MAIN_METRIC[self.target.kind]]

    @property
    def within_metric(self) -> str:
        """Of results within sites and subgroups."""
        return "auroc" if self.target.classes else "c_index"

    @cached_property
    def ranked(self) -> list[Validation]:
        """By cross-validation alone, so that a test set stays untouched."""
        if len(self.validations) == 1:
            return self.validations
        return sorted(
            self.validations, key=lambda v: -np.nan_to_num(v.scores["cv"].main.value, nan=-9)
        )

    @property
    def best(self) -> Validation:
        return self.ranked[0]

    @property
    def split(self) -> str:
        """The split whose figures lead."""
        scores = self.best.scores
        tested = "test" in scores and np.isfinite(scores["test"].main.value)
        return "test" if tested or "cv" not in scores else "cv"

    @cached_property
    def comparisons(self) -> dict[str, pd.DataFrame]:
        """By split: every two pairs, the better in cross-validation first."""
        return {
            s: compare_all({v.name: v.scores[s] for v in self.ranked}) for s in self.best.scores
        }

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """Each pair in the leading metrics. Then each encoder, as the mean of its models."""
        cards = [validation.final.card for validation in self.ranked]
        widths = {card.encoder: card.recipe["width"] for card in cards}
        pairs = {
            (card.encoder, card.model): validation.scores[self.split]
            for card, validation in zip(cards, self.ranked, strict=True)
        }
        shared = {c.model for c in cards if all((name, c.model) in pairs for name in widths)}
        means = {
            (name, ALL_MODELS): average([pairs[name, model] for model in sorted(shared)])
            for name in (widths if len(shared) > 1 else ())
        }
        held = self.best.scores[self.split].estimates
        return pd.DataFrame(
            {"encoder": encoder, "model": model, "width": widths[encoder]}
            | {"gflop": self.costs.get(encoder, np.nan)}
            | row
            for family in (pairs, means)
            for metric in _RANKED
            if metric in held and len(family) > 1
            for (encoder, model), row in against_best(family, metric).items()
        )

    def design(self, split: str) -> str:
        if split == "test":
            return "the test set"
        rows, by_site = self.best.rows[split], self.best.scores[split].held_out.by_size
        repeats = f", repeated {times} times" if (times := rows["repeat"].nunique()) > 1 else ""
        kind = "leave-one-site-out" if by_site else f"{rows['fold'].nunique()}-fold"
        return f"{kind} cross-validation{repeats}"

    def headline(self) -> str:
        scores, tried = self.best.scores[self.split], len(self.validations)
        chosen = self.split == "cv" and tried > 1
        patients = count(self.best.rows[self.split]["patient"].nunique(), "patient")
        metric = f"{'an' if self.metric == 'AUROC' else 'a'} {self.metric}"
        metric = "a mean AUROC over the classes" if len(self.target.classes) > 2 else metric
        shown = beats_chance(scores, tried if chosen else 1)
        caveat = f" It is the best of {tried}, so the figure is a little optimistic." * chosen
        ranked = len(set(scores.held_out.patients[scores.held_out.rankable()]))
        if ranked < len(set(scores.held_out.patients)):
            caveat += f" Only {ranked:,} of them are in a fold that can be ranked."
        return (
            f"For {patients} in {self.design(self.split)}, {self.best.name} predicted {self.name} "
            f"with {metric} of {_interval(scores.main)}: "
            f"{'' if shown else 'not shown to be '}better than chance.{caveat}"
        )

    def warnings(self) -> list[str]:
        unscored = "test" in self.best.scores and self.split == "cv"
        lacks = "two classes" if self.target.classes else "two outcomes that can be ranked"
        on_test = f"The test set of {self.name} lacks {lacks}, so it has no {self.metric}."
        hardened = (
            f"The encoder was hardened on the cross-validated patients of {self.name}, so their "
            "figures serve only to choose a model. Report the test set's: it never saw those."
        )
        own = [on_test] * unscored + [hardened] * ("hardened" in self.target.units)
        return own + self._site_warnings()

    def _site_warnings(self) -> list[str]:
        if not (site := self.site):
            return []
        within, alone = site.within[self.split], site.alone.get("cv")
        found = []
        if site.pure_share == 1:
            found.append(
                f"Site confounds {self.name}: each of the {site.sites} sites holds one class only. "
                "The model may be recognising the site, and these data cannot tell."
            )
        elif site.pure_share > 0.5 and site.sites < 0.5 * len(self.target.units):
            found.append(
                f"Site may confound {self.name}: {site.pure_share:.0%} of the samples come from "
                "sites that hold one class only."
            )
        if alone and beats_chance(alone):
            found.append(
                f"Site alone predicts {self.name}, with {self.metric} {_interval(alone.main)}."
            )
            if np.isfinite(within.value):
                verdict = (
                    "so site is not all that it sees"
                    if within.ci_low > 0.5
                    else "which may be chance"
                )
                found[-1] += (
                    f" Among patients of one site, the model has "
                    f"{METRIC_NAMES[self.within_metric]} {_interval(within)}, {verdict}."
                )
        return found

    def remarks(self) -> list[str]:
        topics = self._on_site, self._on_clinical, self._on_rivals, self._on_encoders
        return list(filter(None, (say() for say in (*topics, self._on_attention, self._on_raters))))

    def _on_encoders(self) -> str:
        if self.ranking.empty or ALL_MODELS not in set(self.ranking["model"]):
            return ""
        rows = self.ranking[self.ranking["model"] == ALL_MODELS].drop_duplicates("encoder")
        best, close = (rows["encoder"][rows["verdict"] == v] for v in ("best", "not separable"))
        verdict = (
            f"cannot be told from {some(close, 8)}" if len(close) else "is better than the rest"
        )
        return f"Averaged over the models, {best.item()} leads the encoders, and {verdict}."

    def _on_raters(self) -> str:
        if not self.raters:
            return ""
        crude, within = self.raters.errors.itertuples()
        if not np.isfinite(crude.p):
            return "Errors cannot be set against the raters: that needs errors, and disputes."
        gathers = crude.p < 0.05 and crude.difference > 0
        verdict = "gather" if gathers else "are not shown to gather"
        alike = "also" if within.p < 0.05 and within.difference > 0 else "but not clearly"
        return (
            f"Errors {verdict} where the raters disagree: {crude.disputed_errors:.0%} of "
            f"{crude.disputed:,} disputed samples, against {crude.agreed_errors:.0%} of "
            f"{crude.agreed:,} agreed ones ({p_text(crude.p)})"
            + f", {alike} among samples of one class ({p_text(within.p)})" * gathers
            + "."
        )

    def _on_site(self) -> str:
        if not self.site or self._site_warnings() or not (alone := self.site.alone.get("cv")):
            return ""
        return f"Site alone is not shown to predict it: {self.metric} {_interval(alone.main)}."

    def _on_clinical(self) -> str:
        if not self.clinical:
            return ""
        alone = self.clinical.alone[self.split]
        gain = difference(self.clinical.with_slide[self.best.name][self.split], alone)
        verdict = "adds to" if gain.ci_low > 0 else "is not shown to add to"
        return (
            f"The slide {verdict} the clinical columns ({some(self.clinical.columns, 10)}): alone "
            f"they give {self.metric} {_interval(alone.main)}, and the model changes it by "
            f"{_gap(gain)}."
        )

    def _on_rivals(self) -> str:
        if len(self.validations) < 3:
            return ""
        rivals = self.comparisons[self.split].loc[lambda rows: rows["first"] == self.best.name]
        beaten = int(((rivals["p_holm"] < 0.05) & (rivals["difference"] > 0)).sum())
        return f"In paired tests it is better than {beaten or 'none'} of the other {len(rivals)}."

    def _on_attention(self) -> str:
        encoder, linear = self.best.final.card.encoder, linear_model_for(self.target.kind)
        models = {
            v.final.card.model: v for v in self.validations if v.final.card.encoder == encoder
        }
        if len(self.validations) != 2 or models.keys() != {"abmil", linear}:
            return ""
        gap = difference(models["abmil"].scores["cv"], models[linear].scores["cv"])
        verdict = (
            "helps"
            if gap.ci_low > 0
            else "does worse"
            if gap.ci_high < 0
            else "shows no clear gain"
        )
        return (
            f"Attention {verdict}: abmil's cross-validated {self.metric} differs by {_gap(gap)} "
            f"from that of {linear}, which averages the tiles."
        )
