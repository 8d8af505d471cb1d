"""Settings of the `cells` commands."""

from typing import Annotated

from pydantic import AfterValidator, Field

from coverslip.settings.options import (
    CLUSTER,
    DEVICE,
    FIGURES,
    CommaNames,
    EncoderName,
    FigureFormats,
    Grid,
    Location,
    Locations,
    Options,
    Seed,
)
from coverslip.settings.sources import (
    MIN_FOCUS,
    TISSUE,
    CohortSettings,
    Mpp,
    Sharding,
    SourceSettings,
    Tissue,
)


def _view_count(views: int) -> int:
    if views not in (1, 2, 4, 8):
        raise ValueError("it takes 1, 2, 4 or 8")
    return views


class _WithNetwork(Options):
    views: Annotated[int, AfterValidator(_view_count)] = Field(
        4, description="Mirrored views to average: 1, 2, 4 or 8. The time grows with them."
    )
    device: str = Field("auto", description=DEVICE)


_MODEL = "A folder from `cells train`, or a HoVer-NeXt checkpoint's name, zip or folder."


class DetectSettings(_WithNetwork, Sharding, SourceSettings):
    model: EncoderName = Field(description=_MODEL)
    cluster: str | None = Field(None, description=CLUSTER)
    tissue: Tissue = Field("detect", description=TISSUE)
    min_focus: float = Field(
        MIN_FOCUS, ge=0, le=1, description="Skip tiles that are less sharp; 0 keeps all."
    )
    icc: bool = Field(False, description="Convert from embedded colour profiles to sRGB.")


class _OnDataset(_WithNetwork):
    dataset: Location = Field(description="Images with outlined nuclei.")
    out: Location = Field(description="The folder for the results.")
    image_mpp: Mpp | None = Field(None, description="Microns per pixel of images that state none.")
    classes: CommaNames = Field([], description="The names of classes 1, 2 and so on.")
    workers: int | None = Field(None, ge=1, le=1024, description="Threads. Default: the cores.")


class TrainSettings(_OnDataset):
    minutes: float = Field(30, gt=0, le=100_000, description="The time for all of it.")
    steps: int | None = Field(None, ge=1, description="In place of --minutes, so that it repeats.")
    encoder: str = Field(
        "resnet18", description="A timm model. convnextv2_tiny, _base or _large is as published."
    )
    from_scratch: bool = Field(False, description="Start from random weights, not ImageNet's.")
    mpp: Mpp = Field(0.5, description="Microns per pixel at which the model works.")
    rate: float | None = Field(None, gt=0, le=1, description="Default: 0.002; 0.0001 for ConvNeXt.")
    batch_size: int | None = Field(None, ge=2, le=1024, description="Default: 8 on a CPU, else 24.")
    seed: Seed = Field(0, description="Seeds the crops, the start and the validation images.")


class EvaluateSettings(_OnDataset):
    model: EncoderName = Field(description=_MODEL)


Microns = Annotated[float, Field(gt=0, le=10_000)]


class ScoreSettings(CohortSettings):
    source: Locations = Field(
        min_length=1, description="The folder of `cells detect`, or other tools' cells."
    )
    radius_um: Grid[Microns] = Field([50], min_length=1, description="Radii around tumour cells.")
    tumour_class: CommaNames = Field([], description="Default: neoplastic, or else epithelial.")
    all_tumour: bool = Field(False, description="All tissue is tumour, so no regions are needed.")
    regions: Locations = Field(
        [], description="Class maps from `predict`, or annotations, or drawn borders. Repeatable."
    )
    tumour_region: CommaNames = Field([], description="The regions' classes that are tumour.")
    host_region: CommaNames = Field([], description="Those that it invades: stroma, muscle, fat.")
    front_um: Microns = Field(500, description="The depth of the front, from the border.")
    window_um: Microns = Field(500, description="The side of the windows for heterogeneity.")
    lymphocyte_class: str | None = Field(None, description="Default: the class called so.")
    classes: CommaNames = Field([], description="For HoVer-Net: the names of types 1, 2 and so on.")
    figure_format: FigureFormats = Field(["svg"], description=FIGURES)
