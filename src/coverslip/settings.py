"""Every option, declared once for the flags, `study.toml` and the Python keywords."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from coverslip.errors import CoverslipError, suggest

MIN_MPP, MAX_MPP = 0.05, 40.0
MIN_FOCUS = 0.18
MAX_FOLDS = 100
PATIENCE, LONG_PATIENCE = 5, 20
POSITIONAL = ("name", "run", "source", "table")
PATH_SETTINGS = (
    "source",
    "table",
    "out",
    "store",
    "weights",
    "keep_regions",
    "exclude_regions",
    "stain_target",
)


def _listed(value: Any) -> list[Any]:
    values = value if isinstance(value, list | tuple) else [value]
    return [item for number, item in enumerate(values) if item not in values[:number]]


def _comma_listed(value: Any) -> list[Any]:
    values = _listed(value)
    one_text = len(values) == 1 and isinstance(values[0], str)
    return [item.strip() for item in values[0].split(",")] if one_text else values


def _encoder_names(value: Any) -> list[Any]:
    if any(hasattr(item, "forward") for item in _listed(value)):
        raise CoverslipError("Give a module to `register_encoder`, and its name to `encoder`.")
    return [str(item.absolute()) if isinstance(item, Path) else item for item in _listed(value)]


def is_folder_name(encoder: Any) -> bool:
    return isinstance(encoder, str) and "/" in encoder and ":" not in encoder.partition("/")[0]


Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Locations = Annotated[list[Location], BeforeValidator(_listed)]
Names = Annotated[list[str], BeforeValidator(_listed)]
EncoderNames = Annotated[list[str], BeforeValidator(_encoder_names)]
CommaNames = Annotated[list[str], BeforeValidator(_comma_listed)]
AnyCase = BeforeValidator(lambda value: value.casefold() if isinstance(value, str) else value)
Level = Annotated[Literal["sample", "patient"] | None, AnyCase]
FigureFormats = Annotated[
    list[Annotated[Literal["png", "svg", "pdf"], AnyCase]], BeforeValidator(_comma_listed)
]
Axis = TypeVar("Axis")


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, where None means unset."""
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise CoverslipError(" ".join(map(cls._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        name = str(problem["loc"][0])
        flag = name.upper() if name in POSITIONAL else f"--{name.replace('_', '-')}"
        if problem["type"] == "extra_forbidden":
            return f"There is no setting {name!r}. {suggest(name, cls.model_fields)}"
        if problem["type"] == "missing":
            return f"Give {flag}: {cls.model_fields[name].description}"
        return f"{flag} {problem['input']}: {problem['msg']}."


_WEIGHTS = "A folder that holds the encoders' weights. Default: the hub."
_FIGURES = "Also write the figures as svg or pdf. Repeatable."
_DEVICE = "auto, cpu, cuda, cuda:N or mps."


class Settings(Options):
    """What every command that reads a source takes."""

    source: Locations = Field(
        min_length=1, description="Slides, patches, feature files or a table of vectors."
    )
    table: Locations = Field([], description="A CSV, TSV or Excel table, joined on the patient.")
    out: Location = Field(description="The folder for the results.")
    id: str | None = Field(None, description="The column that names the files.")
    patient: str | None = Field(None, description="The column that names the patients.")
    where: Names = Field([], description="Keep rows: COL=a,b or COL!=a,b or COL>=N. Repeatable.")
    slide_mpp: float | None = Field(
        None, ge=MIN_MPP, le=MAX_MPP, description="Microns per pixel of slides that state none."
    )
    mpp_column: str | None = Field(
        None, description="A column of microns per pixel, which overrides the files' own."
    )
    keep_regions: Location | None = Field(
        None, description="Outlines or masks, named like the slides. Tiles lie only inside them."
    )
    exclude_regions: Location | None = Field(None, description="The same, for areas to avoid.")
    region_class: Names = Field([], description="Use only outlines of this class. Repeatable.")
    store: Location | None = Field(
        None, description="Where features live. Runs can share it. Default: OUT/features."
    )
    weights: Location | None = Field(None, description=_WEIGHTS)
    device: str = Field("auto", description=_DEVICE)
    workers: int | None = Field(
        None, ge=1, le=1024, description="Threads. Default: the cores that this job may use."
    )
    memory_gb: float | None = Field(
        None,
        gt=0,
        description="Memory for features; the rest stay on disk. Default: half the free.",
    )

    @property
    def store_folder(self) -> Path:
        return self.store or self.out / "features"

    @property
    def named_columns(self) -> list[str]:
        return [name for name in (self.id, self.patient, self.mpp_column) if name]


class EmbedSettings(Settings):
    encoder: EncoderNames = Field(
        [], description="One of `encoders`, timm:NAME, hf:REPO or a folder. Repeatable."
    )
    tile_px: int | None = Field(
        None, ge=16, le=2048, description="Tile side in pixels. Default: the encoder's."
    )
    mpp: float | None = Field(
        None, ge=MIN_MPP, le=MAX_MPP, description="Microns per tile pixel. Default: the encoder's."
    )
    tissue: Annotated[Literal["detect", "all"], AnyCase] = Field(
        "detect", description="detect tissue and avoid ink, or take all of the slide or regions."
    )
    min_focus: float = Field(
        MIN_FOCUS, ge=0, le=1, description="Drop tiles that are less sharp; 0 keeps all."
    )
    max_whitespace: float = Field(
        1.0, ge=0, le=1, description="Drop tiles with a larger share of white pixels."
    )
    icc: bool = Field(False, description="Convert from embedded colour profiles to sRGB.")
    stain: Annotated[Literal["none", "reinhard", "macenko", "vahadane"], AnyCase] = Field(
        "none", description="Normalise the stain: none, reinhard, macenko or vahadane."
    )
    stain_target: Location | None = Field(
        None, description="A picture whose stain to match. Default: a published target."
    )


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
Grid = Annotated[list[Axis], BeforeValidator(_comma_listed)]
Rate = Annotated[float, Field(gt=0, le=1)]
Size = Annotated[int, Field(ge=16, le=2048, multiple_of=16)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]


class TrainingSettings(Options):
    """For the bag networks. Several values of the first five make a grid."""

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

    def loss_for(self, kind: str) -> str:
        return self.loss if self.loss in _LOSSES[kind] else _LOSSES[kind][0]


class Study(SurvivalSettings, TrainingSettings, EmbedSettings):
    target: Names = Field([], description="The column to predict. Repeatable.")
    positive: str | None = Field(
        None,
        description="The positive class. Default: the plain one (1, yes), the higher or the rarer.",
    )
    order: CommaNames = Field([], description="The grades in their order, such as low,mid,high.")
    regression: bool = Field(False, description="The targets are numbers, not classes.")
    level: Level = Field(
        None, description="Predict each sample, or pool by patient. Default: what the rows name."
    )
    model: Names = Field(
        [],
        description="abmil, clam-sb, clam-mb, transmil, dsmil, mean, max, logistic, cox or ridge. "
        "Repeatable. Default: abmil and the linear one.",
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
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the folds, training and intervals.")
    title: str | None = Field(None, description="A heading for the report.")
    figure_format: FigureFormats = Field(["svg"], description=_FIGURES)

    @model_validator(mode="after")
    def _refuse_clashes(self) -> Self:
        clashes = {
            "Give --order or --regression, not both.": self.order and self.regression,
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
        more = self.split, self.by, self.site, *self.covariate, *self.subgroup
        return [*super().named_columns, *self.target, *self.survival_columns, *filter(None, more)]

    def seed_of(self, repeat: int) -> int:
        return self.seed + 1_000_003 * repeat


class CheckSettings(Study):
    out: Location | None = Field(  # type: ignore[assignment]
        None, description="A folder for the lists and a contact sheet of masks."
    )
    every_slide: bool = Field(False, description="Find the tissue of all slides, not of a sample.")


class PredictSettings(SurvivalSettings, Settings):
    run: Location = Field(description="The folder of a finished run.")
    encoder: str | None = Field(None, description="Default: that of the run's best pair.")
    model: str | None = Field(None, description="Default: that of the run's best pair.")
    cohort: str | None = Field(None, description="For a run with --by: whose model to use.")
    target: str | None = Field(None, description="The column of true labels. Default: the run's.")
    figure_format: FigureFormats = Field(["svg"], description=_FIGURES)

    @property
    def named_columns(self) -> list[str]:
        return [*super().named_columns, *self.survival_columns, *filter(None, [self.target])]


class ExportSettings(Options):
    source: Location = Field(description="The folder of a run, of `embed`, or of feature files.")
    format: Annotated[Literal["clam", "trident", "stamp", "anndata"], AnyCase] = Field(
        description="clam, trident, stamp or anndata."
    )
    out: Location = Field(description="The folder to write.")


class VerifySettings(Options):
    name: str = Field(description="The encoder.")
    weights: Location | None = Field(None, description=_WEIGHTS)
    sample: Location | None = Field(
        None, description="An image to compare on; for a slide encoder, a file of tile features."
    )
    expected: Location | None = Field(
        None, description="The sample's vector from the authors, as .npy or .pt."
    )
    device: str = Field("auto", description=_DEVICE)


class DemoSettings(Options):
    out: Location = Field(Path("coverslip-demo"), description="The folder for the results.")
    encoder: str = Field("resnet18", description="The tile encoder.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the slides and the run.")


def read_study_file(path: Path) -> dict[str, Any]:
    """Read a `study.toml`. Its relative paths start at its own folder."""
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CoverslipError(
            f"{path}: not a readable settings file ({error}). It must be TOML, saved as UTF-8."
        ) from None
    values.pop("versions", None)

    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(item) for item in value]
        return path.parent / Path(value).expanduser() if isinstance(value, str) else value

    if "encoder" in values:
        values["encoder"] = [
            anchored(name) if is_folder_name(name) else name for name in _listed(values["encoder"])
        ]
    return {name: anchored(v) if name in PATH_SETTINGS else v for name, v in values.items()}
