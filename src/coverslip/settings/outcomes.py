"""Settings of `outcomes`."""

from typing import Annotated, Literal

from pydantic import Field

from coverslip.settings.options import FIGURES, AnyCase, FigureFormats, Location, Locations, Names
from coverslip.settings.study import SurvivalSettings


class OutcomeSettings(SurvivalSettings):
    table: Locations = Field(min_length=1, description="Tables of patients, joined on the patient.")
    out: Location = Field(description="The folder for the results.")
    covariate: Names = Field(min_length=1, description="A column to model. Repeatable.")
    strata: Names = Field(
        [], description="A column, such as the centre, to stratify by. Repeatable."
    )
    subgroup: Names = Field([], description="A column to give ratios within. Repeatable.")
    feature: Names = Field([], description="A column to test the covariates against. Repeatable.")
    baseline: Names = Field([], description="COL=LEVEL, the level to compare with. Repeatable.")
    cut: Names = Field([], description="COL=N or COL=median: above against the rest. Repeatable.")
    per: Names = Field([], description="COL=10 or COL=sd: the unit of its ratio. Repeatable.")
    ties: Annotated[Literal["efron", "breslow"], AnyCase] = Field(
        "efron", description="efron or breslow."
    )
    patient: str | None = Field(None, description="The column that names the patients.")
    where: Names = Field([], description="Keep rows: COL=a,b or COL!=a,b or COL>=N. Repeatable.")
    collapse: bool = Field(False, description="Take a patient's rows as one, if they agree.")
    title: str | None = Field(None, description="A heading for the report.")
    figure_format: FigureFormats = Field(["svg"], description=FIGURES)

    @property
    def named_columns(self) -> list[str]:
        named = *self.survival_columns, *self.covariate, *self.strata, *self.subgroup, *self.feature
        return [*named, *filter(None, [self.patient])]
