"""Every option, declared once for the flags, `study.toml` and the Python keywords."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from coverslip.errors import CoverslipError, suggest


def _listed(value: Any) -> list[Any]:
    return list(dict.fromkeys(value)) if isinstance(value, list | tuple) else [value]


Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Names = Annotated[list[str], BeforeValidator(_listed)]

MIN_MPP, MAX_MPP = 0.05, 40.0
POSITIONAL = ("run", "source", "table")
PATH_SETTINGS = ("source", "table", "out", "store")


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


class Settings(Options):
    """What every command that reads a source takes."""

    source: Location = Field(description="A file or folder of slides, patches or feature files.")
    out: Location = Field(description="The folder for the results.")
    slide_mpp: float | None = Field(
        None, ge=MIN_MPP, le=MAX_MPP, description="Microns per pixel of slides that state none."
    )
    store: Location | None = Field(
        None, description="Where features live. Runs can share it. Default: OUT/features."
    )
    device: str = Field("auto", description="auto, cpu, cuda, cuda:N or mps.")
    workers: int | None = Field(
        None, ge=1, le=1024, description="Threads. Default: the cores that this job may use."
    )

    @property
    def store_folder(self) -> Path:
        return self.store or self.out / "features"


class EmbedSettings(Settings):
    encoder: Names = Field([], description="The tile encoder; see `encoders`. Repeatable.")
    tile_px: int | None = Field(
        None, ge=16, le=2048, description="Tile side in pixels. Default: the encoder's."
    )
    mpp: float | None = Field(
        None, ge=MIN_MPP, le=MAX_MPP, description="Microns per tile pixel. Default: the encoder's."
    )


class Study(EmbedSettings):
    table: Location = Field(description="The clinical table: CSV, TSV or Excel.")
    target: Names = Field(min_length=1, description="The column of classes to predict. Repeatable.")
    positive: str | None = Field(
        None, description="The positive class. Default: the plain one (1, yes), else the rarer."
    )
    id: str | None = Field(None, description="The column that names the files.")
    patient: str | None = Field(None, description="The column that names the patients.")
    level: Literal["sample", "patient"] | None = Field(
        None, description="Predict each file, or pool a patient's. Default: what the rows name."
    )
    model: Names = Field([], description="abmil or logistic. Repeatable. Default: both.")
    folds: int = Field(5, ge=2, le=100, description="Cross-validation folds.")
    split: str | None = Field(
        None, description="A column of your own fold numbers, or of train, val and test."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the folds, training and intervals.")
    title: str | None = Field(None, description="A heading for the report.")


class PredictSettings(Settings):
    run: Location = Field(description="The folder of a finished run.")
    encoder: str | None = Field(None, description="Default: that of the run's best pair.")
    model: str | None = Field(None, description="Default: that of the run's best pair.")


class DemoSettings(Options):
    out: Location = Field(Path("coverslip-demo"), description="The folder for the results.")
    encoder: str = Field("resnet18", description="The tile encoder.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the slides and the run.")


def read_study_file(path: Path) -> dict[str, Any]:
    """Read a `study.toml`. Its relative paths start at its own folder."""
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CoverslipError(f"{path}: not a readable settings file ({error}).") from None
    values.pop("versions", None)

    def anchored(value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(item) for item in value]
        return path.parent / Path(value).expanduser() if isinstance(value, str) else value

    return {name: anchored(v) if name in PATH_SETTINGS else v for name, v in values.items()}
