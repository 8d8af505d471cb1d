"""Settings of the commands around a study."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from coverslip.settings.options import (
    DEVICE,
    FIGURES,
    WEIGHTS,
    AnyCase,
    FigureFormats,
    Location,
    Options,
    Seed,
)
from coverslip.settings.sources import TISSUE, Mpp, Settings, SourceSettings, TilePx, Tissue
from coverslip.settings.study import SurvivalSettings


class PredictSettings(SurvivalSettings, Settings):
    run: Location = Field(description="The folder of a finished run.")
    encoder: str | None = Field(None, description="Default: that of the run's best pair.")
    model: str | None = Field(None, description="Default: that of the run's best pair.")
    cohort: str | None = Field(None, description="For a run with --by: whose model to use.")
    target: str | None = Field(None, description="The column of true labels. Default: the run's.")
    tile_px: TilePx | None = Field(None, description="For a class map: the patches' side.")
    mpp: Mpp | None = Field(None, description="For a class map: the patches' microns per pixel.")
    tissue: Tissue = Field("detect", description=f"For a class map: {TISSUE}")
    figure_format: FigureFormats = Field(["svg"], description=FIGURES)

    @property
    def named_columns(self) -> list[str]:
        return [*super().named_columns, *self.survival_columns, *filter(None, [self.target])]


class PatchSettings(SourceSettings):
    keep_regions: Location = Field(description="Outlines with classes, named like the slides.")
    tile_px: int = Field(224, ge=16, le=1024, description="Patch side in pixels.")
    mpp: Mpp = Field(0.5, description="Microns per patch pixel.")
    tissue: Tissue = Field("detect", description=TISSUE)
    per_class: int = Field(200, ge=1, description="The most patches of one class from a slide.")
    seed: Seed = Field(0, description="Seeds the choice among them.")


class ExportSettings(Options):
    source: Location = Field(description="The folder of a run, of `embed`, or of feature files.")
    format: Annotated[Literal["clam", "trident", "stamp", "anndata", "qupath", "tiff"], AnyCase] = (
        Field(description="clam, trident, stamp or anndata for features; qupath or tiff for maps.")
    )
    encoder: str | None = Field(None, description="For maps. Default: that of the best pair.")
    model: str | None = Field(None, description="For maps. Default: that of the best pair.")
    out: Location = Field(description="The folder to write.")


class ViewSettings(Options):
    run: Location = Field(description="The folder of a finished run or prediction.")
    slides: Location | None = Field(None, description="Where the slides are, if they have moved.")
    port: int = Field(
        0, ge=0, le=65535, description="The port on this computer. 0 takes a free one."
    )


class VerifySettings(Options):
    name: str = Field(description="The encoder.")
    weights: Location | None = Field(None, description=WEIGHTS)
    sample: Location | None = Field(
        None, description="An image to compare on; for a slide encoder, a file of tile features."
    )
    expected: Location | None = Field(
        None, description="The sample's vector from the authors, as .npy or .pt."
    )
    device: str = Field("auto", description=DEVICE)


class DemoSettings(Options):
    out: Location = Field(Path("coverslip-demo"), description="The folder for the results.")
    encoder: str = Field("resnet18", description="The tile encoder.")
    seed: Seed = Field(0, description="Seeds the slides and the run.")
