"""What a run found for one target, in plain sentences."""

from dataclasses import dataclass, field

from coverslip.cohort.targets import Target
from coverslip.errors import count
from coverslip.explain.examples import Example
from coverslip.learn.validation import Validation
from coverslip.stats.intervals import auroc_difference


def pair_name(validation: Validation) -> str:
    return f"{validation.final.card.model} on {validation.final.card.encoder}"


def _auroc(validation: Validation, split: str) -> tuple[float, float, float]:
    row = validation.scores[split].table.set_index("metric").loc["auroc"]
    return row["value"], row["ci_low"], row["ci_high"]


@dataclass
class Findings:
    target: Target
    validations: list[Validation] = field(default_factory=list)
    examples: dict[str, list[Example]] = field(default_factory=dict)
    """By the name of the pair whose attention they show."""

    @property
    def best(self) -> Validation:
        """Chosen by cross-validation alone, so that a test set stays untouched."""
        return max(self.validations, key=lambda validation: validation.scores["cv"].auroc)

    @property
    def split(self) -> str:
        """The split whose figures lead."""
        tested = "test" in self.best.scores and self.best.scores["test"].auroc >= 0  # not NaN
        return "test" if tested else "cv"

    def headline(self) -> str:
        value, low, high = _auroc(self.best, self.split)
        rows = self.best.predictions[self.best.predictions["split"] == self.split]
        how = (
            "in the test set"
            if self.split == "test"
            else f"in {rows['fold'].nunique()}-fold cross-validation"
        )
        metric = "an AUROC" if self.target.positive else "a mean AUROC over the classes"
        verdict = "better than chance" if low > 0.5 else "not shown to be better than chance"
        return (
            f"For {count(rows['patient'].nunique(), 'patient')} {how}, {pair_name(self.best)} "
            f"predicted {self.target.name} with {metric} of {value:.2f} "
            f"(95% interval {low:.2f} to {high:.2f}): {verdict}."
        )

    def remarks(self) -> list[str]:
        remarks = []
        if len(self.validations) > 1 and self.split == "cv":
            remarks.append(
                f"This is the best of {len(self.validations)} models tried on the same folds, so "
                "it is likely to be a little high. Report them all, or confirm it on new patients."
            )
        encoder = self.best.final.card.encoder
        models = {
            v.final.card.model: v for v in self.validations if v.final.card.encoder == encoder
        }
        if {"abmil", "logistic"} <= models.keys():
            gap, low, high = auroc_difference(
                *(models[m].scores["cv"] for m in ("abmil", "logistic"))
            )
            verdict = "helps" if low > 0 else "does worse" if high < 0 else "shows no clear gain"
            interval = f" (95% interval {low:+.3f} to {high:+.3f})" if high > low else ""
            remarks.append(
                f"Attention {verdict}: abmil's cross-validated AUROC differs by {gap:+.3f}"
                f"{interval} from that of logistic, which averages the tiles."
            )
        return remarks
