"""Settings of `robustness`, `harden` and `drift`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from coverslip.errors import CoverslipError
from coverslip.settings.options import (
    DEVICE,
    FIGURES,
    WEIGHTS,
    AnyCase,
    EncoderName,
    FigureFormats,
    Grid,
    Location,
    Options,
    Seed,
)
from coverslip.settings.sources import EmbedSettings, Mpp

Change = Literal["fading", "dust", "noise", "blur", "stain", "brightness", "contrast", "saturation"]
ALL_CHANGES: list = list(Change.__args__)  # type: ignore[attr-defined]
Severity = Annotated[float, Field(ge=0, le=1)]


class RobustnessSettings(EmbedSettings):
    perturbation: Grid[Annotated[Change | Literal["none"], AnyCase]] = Field(
        ALL_CHANGES, description="The changes to simulate, or none."
    )
    severity: Grid[Severity] = Field([0.25, 0.5, 0.75, 1], min_length=1, description="From 0 to 1.")
    samples: int | None = Field(
        None, ge=1, le=10_000, description="The most files. Default: 256 patches or 32 slides."
    )
    tiles: int | None = Field(
        None, ge=1, le=10_000, description="From each slide. Default: 8, or 64 with --run."
    )
    run: Location | None = Field(None, description="A finished run, whose decisions to follow.")
    pair: str | None = Field(None, description="The column that names a specimen's several scans.")
    site: str | None = Field(None, description="The column of scanners or centres.")
    biology: str | None = Field(None, description="A column of classes, to set against --site.")
    neighbours: int = Field(11, ge=1, description="The neighbours that count with --biology.")
    seed: Seed = Field(0, description="Seeds the choice of tiles and their changes.")
    figure_format: FigureFormats = Field(["svg"], description=FIGURES)

    @model_validator(mode="after")
    def _refuse_clashes(self) -> Self:
        if bool(self.site) != bool(self.pair or self.biology):
            raise CoverslipError("--site goes with --pair or --biology, and they with it.")
        if not self.site and not (self.changes and any(self.severity)):
            raise CoverslipError(
                "There is nothing to measure. Give a --perturbation and a --severity."
            )
        return self

    @property
    def changes(self) -> list[str]:
        return [name for name in self.perturbation if name != "none"]

    @property
    def named_columns(self) -> list[str]:
        return [*super().named_columns, *filter(None, (self.pair, self.site, self.biology))]


class HardenSettings(EmbedSettings):
    minutes: float = Field(20, gt=0, le=100_000, description="The time for training.")
    steps: int | None = Field(None, ge=1, description="In place of --minutes, so that it repeats.")
    perturbation: Grid[Annotated[Change, AnyCase]] = Field(
        ALL_CHANGES, min_length=1, description="The changes to train against."
    )
    holdout: float = Field(0.2, gt=0, le=0.9, description="The share of patients to report on.")
    tiles: int = Field(4000, ge=16, le=200_000, description="The most tiles to train on.")
    test_tiles: int = Field(96, ge=8, le=10_000, description="The most tiles to report on.")
    rate: float | None = Field(None, gt=0, le=1, description="Default: by the kind of network.")
    batch_size: int | None = Field(None, ge=2, le=1024, description="Default: 8 on a CPU, else 32.")
    seed: Seed = Field(0, description="Seeds the split, the tiles and their changes.")
    figure_format: FigureFormats = Field(["svg"], description=FIGURES)


class DriftSettings(Options):
    reference: Location = Field(description="The baseline scans of the reference slides.")
    rescans: Location = Field(description="Their rescans, with the day in each path.")
    out: Location = Field(description="The folder that keeps the history.")
    encoder: EncoderName | None = Field(None, description="Also compare this encoder's features.")
    run: Location | None = Field(None, description="Also compare this run's prediction.")
    slide_mpp: Mpp | None = Field(None, description="Microns per pixel of scans that state none.")
    weights: Location | None = Field(None, description=WEIGHTS)
    device: str = Field("auto", description=DEVICE)
    workers: int | None = Field(None, ge=1, le=1024, description="Threads. Default: the cores.")
    figure_format: FigureFormats = Field(["svg"], description=FIGURES)
