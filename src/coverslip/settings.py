"""Every option, declared once for the flags, `study.toml` and the Python keywords."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from coverslip.errors import CoverslipError, suggest

MIN_MPP, MAX_MPP = 0.05, 40.0
MIN_FOCUS = 0.18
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


class Study(EmbedSettings):
    target: Names = Field([], description="The column of classes to predict. Repeatable.")
    positive: str | None = Field(
        None, description="The positive class. Default: the plain one (1, yes), else the rarer."
    )
    order: CommaNames = Field([], description="The classes in their order, such as low,mid,high.")
    level: Annotated[Literal["sample", "patient"] | None, AnyCase] = Field(
        None, description="Predict each sample, or pool by patient. Default: what the rows name."
    )
    model: Names = Field([], description="abmil or logistic. Repeatable. Default: both.")
    folds: int = Field(5, ge=2, le=100, description="Cross-validation folds.")
    split: str | None = Field(
        None, description="A column of your own fold numbers, or of train, val and test."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the folds, training and intervals.")
    title: str | None = Field(None, description="A heading for the report.")

    @property
    def named_columns(self) -> list[str]:
        return [*super().named_columns, *self.target, *filter(None, [self.split])]


class CheckSettings(Study):
    out: Location | None = Field(  # type: ignore[assignment]
        None, description="A folder for the lists and a contact sheet of masks."
    )
    time: str | None = Field(None, description="The column of survival times, or of end dates.")
    follow_up: str | None = Field(
        None, description="The column that stands for --time where there was no event."
    )
    start: str | None = Field(None, description="The column of start dates, if the ends are dates.")
    event: str | None = Field(None, description="The column that says yes for an event.")
    censored: str | None = Field(None, description="The column that says yes for no event.")
    event_value: Names = Field([], description="The value that means an event. Repeatable.")
    every_slide: bool = Field(False, description="Find the tissue of all slides, not of a sample.")

    @property
    def named_columns(self) -> list[str]:
        survival = self.time, self.follow_up, self.start, self.event, self.censored
        return [*super().named_columns, *filter(None, survival)]


class PredictSettings(Settings):
    run: Location = Field(description="The folder of a finished run.")
    encoder: str | None = Field(None, description="Default: that of the run's best pair.")
    model: str | None = Field(None, description="Default: that of the run's best pair.")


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
