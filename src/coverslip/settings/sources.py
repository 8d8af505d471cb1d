"""Settings for finding, reading and embedding samples."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from coverslip.settings.options import (
    CLUSTER,
    DEVICE,
    WEIGHTS,
    AnyCase,
    EncoderNames,
    Location,
    Locations,
    Names,
    Options,
    Sources,
)

MIN_MPP, MAX_MPP = 0.05, 40.0
MIN_FOCUS = 0.18
Mpp = Annotated[float, Field(ge=MIN_MPP, le=MAX_MPP)]
TilePx = Annotated[int, Field(ge=16, le=2048)]
Tissue = Annotated[Literal["detect", "all"], AnyCase]
TISSUE = "detect tissue and avoid ink, or take all of the slide or regions."


class CohortSettings(Options):
    """What every command that reads a source takes."""

    source: Sources = Field(
        min_length=1,
        description="Slides (also s3://), patches, feature files or a table of vectors.",
    )
    table: Locations = Field([], description="A CSV, TSV or Excel table, joined on the patient.")
    out: Location = Field(description="The folder for the results.")
    id: str | None = Field(None, description="The column that names the files.")
    patient: str | None = Field(None, description="The column that names the patients.")
    layout: str | None = Field(
        None, description="Columns from the files' paths, as in '{grade}/{patient}_*'."
    )
    where: Names = Field([], description="Keep rows: COL=a,b or COL!=a,b or COL>=N. Repeatable.")
    slide_mpp: Mpp | None = Field(None, description="Microns per pixel of slides that state none.")
    mpp_column: str | None = Field(
        None, description="A column of microns per pixel, which overrides the files' own."
    )
    workers: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="Threads, or a cluster worker's cores. Default: all that the job may use.",
    )

    @property
    def named_columns(self) -> list[str]:
        return [name for name in (self.id, self.patient, self.mpp_column) if name]


class SourceSettings(CohortSettings):
    """And those that read images."""

    keep_regions: Location | None = Field(
        None, description="Outlines or masks, named like the slides. Tiles lie only inside them."
    )
    exclude_regions: Location | None = Field(None, description="The same, for areas to avoid.")
    region_class: Names = Field([], description="Use only outlines of this class. Repeatable.")


class Settings(SourceSettings):
    """And those that need features."""

    store: Location | None = Field(
        None, description="Where features live. Runs can share it. Default: OUT/features."
    )
    weights: Location | None = Field(None, description=WEIGHTS)
    device: str = Field("auto", description=DEVICE)
    cluster: str | None = Field(None, description=CLUSTER)
    memory_gb: float | None = Field(
        None,
        gt=0,
        description="Memory for features; the rest stay on disk. Default: half the free.",
    )

    @property
    def store_folder(self) -> Path:
        return self.store or self.out / "features"


class EmbedSettings(Settings):
    encoder: EncoderNames = Field(
        [], description="One of `encoders`, timm:NAME, hf:REPO or a folder. Repeatable."
    )
    tile_px: TilePx | None = Field(None, description="Tile side in pixels. Default: the encoder's.")
    mpp: Mpp | None = Field(
        None, description="Microns per tile pixel. Default: the encoder's. For patches: their own."
    )
    tissue: Tissue = Field("detect", description=TISSUE)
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


def _share(text: str) -> str:
    numbers = [int(own) for own in re.findall(r"\d+", text)]
    if not re.fullmatch(r"\d+/[1-9]\d{0,4}", text) or numbers[0] > numbers[1]:
        raise ValueError("it takes I/N, such as 2/8, with I up to N")
    return f"{numbers[0] or numbers[1]}/{numbers[1]}"  # so arrays may count from 0 or from 1


class Sharding(Options):
    shard: Annotated[str, AfterValidator(_share)] | None = Field(
        None, description="I/N: do the Ith of N shares, for a job array."
    )


class EmbedCommand(Sharding, EmbedSettings):
    pass
