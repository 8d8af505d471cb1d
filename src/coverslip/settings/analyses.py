"""Settings of the analyses that need no slides."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from coverslip.errors import CoverslipError
from coverslip.settings.options import (
    FIGURES,
    AnyCase,
    CommaNames,
    FigureFormats,
    Location,
    Locations,
    Names,
    Options,
    Seed,
    listed,
)


def _set_names(value: object) -> list[str]:
    names = map(str, listed(value))
    return ["tls" if n.casefold() == "tls" else str(Path(n).expanduser().absolute()) for n in names]


class GroupingSettings(Options):
    """How expression becomes a label."""

    sets: Annotated[list[str], BeforeValidator(_set_names)] = Field(
        ["tls"], min_length=1, description="tls, or a GMT file of gene sets. Repeatable."
    )
    method: Annotated[Literal["gsva", "ssgsea", "ssgsea-raw"], AnyCase] = Field(
        "gsva", description="gsva, ssgsea, or ssgsea-raw, which depends on no other sample."
    )
    values: Annotated[Literal["auto", "counts", "linear", "log"], AnyCase] = Field(
        "auto", description="What the matrix holds: counts, linear (such as TPM) or log."
    )
    genes: Location | None = Field(None, description="A table of gene symbols and their other ids.")
    group_on: CommaNames = Field(
        [], description="The sets that decide high and low. Default: the well covered."
    )


class SignatureSettings(GroupingSettings):
    matrix: Locations = Field(min_length=1, description="Genes against samples. Each is a cohort.")
    table: Locations = Field([], description="A table of the samples or their patients.")
    out: Location = Field(description="The folder for the results.")
    id: str | None = Field(None, description="The column that names the samples.")
    patient: str | None = Field(
        None, description="The column of patients. With no table, `sample`: each is a patient."
    )
    where: Names = Field([], description="Keep rows: COL=a,b or COL!=a,b or COL>=N. Repeatable.")
    by: str | None = Field(None, description="A column of cohorts, each scored and grouped apart.")
    label: str | None = Field(None, description="A column with the pathologist's label.")
    positive: str | None = Field(None, description="Its class that goes with high scores.")
    seed: Seed = Field(0, description="Seeds the clusters, the map and the intervals.")
    workers: int | None = Field(None, ge=1, le=1024, description="Threads. Default: the cores.")
    figure_format: FigureFormats = Field(["svg"], description=FIGURES)

    @model_validator(mode="after")
    def _require_table(self) -> Self:
        own = self.patient and self.patient.casefold() != "sample"
        if not self.table and (own or self.id or self.where or self.by or self.label):
            raise CoverslipError("--id, --patient, --where, --by and --label need a TABLE.")
        return self

    @property
    def named_columns(self) -> list[str]:
        return [name for name in (self.id, self.patient, self.by, self.label) if name]
