"""Settings of a study: its outcomes, training and validation."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from coverslip.errors import CoverslipError
from coverslip.settings.analyses import GroupingSettings
from coverslip.settings.options import (
    FIGURES,
    AnyCase,
    CommaNames,
    FigureFormats,
    Grid,
    Level,
    Location,
    Locations,
    Names,
    Options,
    Seed,
)
from coverslip.settings.sources import EmbedSettings

MAX_FOLDS = 100
PATIENCE, LONG_PATIENCE = 5, 20


class SurvivalSettings(Options):
    time: str | None = Field(None, description="The column of survival times, or of end dates.")
    event: str | None = Field(None, description="The column that says yes for an event.")
    censored: str | None = Field(None, description="The column that says yes for no event.")
    event_value: Names = Field([], description="The value that means an event. Repeatable.")
    follow_up: str | None = Field(
        None, description="The column that stands for --time where there was no event."
    )
    start: str | None = Field(None, description="The column of start dates, if the ends are dates.")
    time_unit: Annotated[Literal["days", "weeks", "months", "years"] | None, AnyCase] = Field(
        None, description="days, weeks, months or years: that of --time, or to count dates in."
    )
    horizon: float | None = Field(None, gt=0, description="Censor everyone at this time.")
    auc_time: float | None = Field(
        None, gt=0, description="The time of the AUC and calibration. Default: the median event's."
    )

    @property
    def survival_reading(self) -> dict[str, Any]:
        """The settings that were given."""
        return self.model_dump(include=set(SurvivalSettings.model_fields), exclude_defaults=True)

    @property
    def survival_columns(self) -> list[str]:
        return list(
            filter(None, (self.time, self.follow_up, self.start, self.event, self.censored))
        )


_LOSSES = {
    "classes": ("cross-entropy",),
    "grades": ("cross-entropy", "ordinal"),
    "number": ("squared",),
    "survival": ("cox", "nll"),
}
Rate = Annotated[float, Field(gt=0, le=1)]
Size = Annotated[int, Field(ge=16, le=2048, multiple_of=16)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]

Remedy = Annotated[Literal["weights", "class-balanced", "focal", "resample", "none"], AnyCase]


class TrainingSettings(Options):
    """Several values of the first five make a grid."""

    rate: Grid[Rate] = Field([2e-3], min_length=1, description="Learning rates to try, as a,b.")
    size: Grid[Size] = Field([64], min_length=1, description="Widths to try; 512 is as published.")
    bag_size: Grid[Count] = Field([512], min_length=1, description="Tiles of a bag in a step.")
    batch_size: Grid[Count] = Field([], description="Bags in a step. Default: by the cohort.")
    damp: Grid[Annotated[int, Field(ge=0, le=256)]] = Field(
        [0, 16], min_length=1, description="Dominant directions of the features to damp."
    )
    inner_folds: int = Field(
        3, ge=1, le=20, description="Folds within the training patients; 1 holds back a fifth."
    )
    loss: Annotated[Literal["nll", "cox", "ordinal"] | None, AnyCase] = Field(
        None, description="cox (the default) or nll for survival; ordinal for grades."
    )
    optimiser: Annotated[Literal["adamw", "adopt-atan2"], AnyCase] = Field(
        "adamw", description="adamw or adopt-atan2."
    )
    decay: float = Field(0.1, ge=0, le=100, description="Weight decay.")
    epochs: int = Field(100, ge=1, le=10_000, description="The most epochs.")
    patience: int | None = Field(
        None,
        ge=1,
        description=f"Epochs without a gain before stopping. Default: {PATIENCE}, or "
        f"{LONG_PATIENCE} while the loss has stayed flat.",
    )

    hidden: Size = Field(256, description="The width of mlp's hidden layer.")
    neighbours: int = Field(20, ge=1, le=1000, description="The samples that vote in knn.")
    imbalance: Grid[Remedy] = Field(
        ["weights"],
        min_length=1,
        description="weights, class-balanced, focal, resample or none. Several are compared.",
    )

    def loss_for(self, kind: str) -> str:
        return self.loss if self.loss in _LOSSES[kind] else _LOSSES[kind][0]


class Study(SurvivalSettings, TrainingSettings, GroupingSettings, EmbedSettings):
    target: Names = Field([], description="The column to predict. Repeatable.")
    positive: str | None = Field(
        None,
        description="The positive class. Default: the plain one (1, yes), the higher or the rarer.",
    )
    order: CommaNames = Field([], description="The grades in their order, such as low,mid,high.")
    merge: Names = Field([], description="Join classes under a name, as high=2,3. Repeatable.")
    rater: Names = Field([], description="A column of one rater's labels. Repeatable.")
    regression: bool = Field(False, description="The targets are numbers, not classes.")
    level: Level = Field(
        None, description="Predict each sample, or pool by patient. Default: what the rows name."
    )
    model: Names = Field(
        [],
        description="abmil, clam-sb, clam-mb, transmil, dsmil, mean, max, cox, ridge, or a probe: "
        "logistic, knn, linear, mlp. Repeatable. Default: abmil and the linear one; for patches, "
        "the probes.",
    )
    folds: int = Field(5, ge=2, le=MAX_FOLDS, description="Cross-validation folds.")
    repeats: int = Field(1, ge=1, le=100, description="Repeats of the cross-validation.")
    holdout: float | None = Field(
        None, gt=0, le=0.9, description="The share of the patients to keep as a test set."
    )
    external: Names = Field([], description="The rows to keep as a test set, as in --where.")
    split: str | None = Field(
        None, description="A column of your own fold numbers, or of train, val and test."
    )
    by: str | None = Field(None, description="A column of cohorts, each validated apart.")
    site: str | None = Field(None, description="The column of sites, to check for confounding.")
    leave_site_out: bool = Field(False, description="Make each site a fold.")
    covariate: Names = Field([], description="A column for the clinical baseline. Repeatable.")
    subgroup: Names = Field([], description="A column to give results by. Repeatable.")
    expression: Locations = Field(
        [], description="An RNA matrix, which adds the column `group`: high or low. Repeatable."
    )
    annotations: Location | None = Field(
        None, description="A pathologist's outlines, named like the slides, to hold the maps to."
    )
    annotation_class: Names = Field([], description="Only outlines of this class. Repeatable.")
    seed: Seed = Field(0, description="Seeds the folds, training and intervals.")
    title: str | None = Field(None, description="A heading for the report.")
    figure_format: FigureFormats = Field(["svg"], description=FIGURES)

    @model_validator(mode="after")
    def _refuse_clashes(self) -> Self:
        clashes = {
            "Give --order or --regression, not both.": self.order and self.regression,
            "--merge, --rater and --imbalance need a --target of classes.": (
                (self.merge or self.rater or self.imbalance != ["weights"])
                and (self.regression or not self.target)
            ),
            "--annotation-class needs --annotations.": self.annotation_class
            and not self.annotations,
            "--expression needs a TABLE of the slides' patients.": self.expression
            and not self.table,
            "--rater takes one --target.": self.rater and len(self.target) > 1,
            "--regression needs --target.": self.regression and not self.target,
            "Give --holdout or --external, not both.": self.holdout and self.external,
            "Give --split or --leave-site-out, not both.": self.split and self.leave_site_out,
            "--leave-site-out needs --site.": self.leave_site_out and not self.site,
            "--loss ordinal needs --order.": self.loss == "ordinal" and not self.order,
            f"--loss {self.loss} needs --time.": self.loss in ("nll", "cox") and not self.time,
            "Cox's loss ranks a batch's patients. Give --batch-size 8 or more, or --loss nll.": (
                self.time and self.loss != "nll" and min(self.batch_size, default=8) < 8
            ),
            "--auc-time must come before --horizon.": (self.auc_time or 0)
            >= (self.horizon or 1e99),
        }
        for message in filter(clashes.get, clashes):
            raise CoverslipError(message)
        return self

    @property
    def named_columns(self) -> list[str]:
        more = self.split, self.by, self.site, *self.covariate, *self.subgroup, *self.rater
        return [*super().named_columns, *self.target, *self.survival_columns, *filter(None, more)]

    def seed_of(self, repeat: int) -> int:
        return self.seed + 1_000_003 * repeat


class CheckSettings(Study):
    out: Location | None = Field(  # type: ignore[assignment]
        None, description="A folder for the lists and a contact sheet of masks."
    )
    every_slide: bool = Field(False, description="Find the tissue of all slides, not of a sample.")
