"""One slide, from its files to its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from coverslip.cells import scores
from coverslip.cells.files import Cells, singular
from coverslip.cells.regions import Tissue, read_tissue
from coverslip.cohort.table import loosely
from coverslip.errors import CoverslipError, FileError, some, suggest
from coverslip.settings.cells import ScoreSettings

_MALIGNANT = ("neoplastic", "tumour", "tumor", "tumourcell", "tumorcell", "malignant", "cancer")
_STROMAL = ("connective", "spindle", "stroma", "stromal", "fibroblast")


def _base(name: str) -> str:
    """QuPath's "Tumor: Positive" is a tumour cell."""
    return loosely(name.partition(":")[0])


@dataclass(frozen=True)
class Roles:
    """What a cohort's classes of cell stand for."""

    tumour: list[str]
    scored: list[str]
    lymphocyte: str | None

    @property
    def needs_region(self) -> bool:
        return not set(map(_base, self.tumour)) <= set(_MALIGNANT)

    @classmethod
    def of(cls, classes: Sequence[str], settings: ScoreSettings) -> "Roles":
        def called(*names: str) -> list[str]:
            wanted = {loosely(singular(name)) for name in names}
            return [own for own in classes if loosely(singular(own)) in wanted]

        asked = dict.fromkeys(settings.tumour_class, "--tumour-class")
        asked |= (
            {settings.lymphocyte_class: "--lymphocyte-class"} if settings.lymphocyte_class else {}
        )
        for name in (name for name in asked if not called(name)):
            raise CoverslipError(
                f"{asked[name]} {name}: no cell has that class. {suggest(name, classes)}"
            )
        malignant = [own for own in classes if _base(own) in _MALIGNANT]
        tumour = called(*settings.tumour_class) or malignant or called("epithelial")
        if not tumour or len(tumour) == len(classes):
            raise CoverslipError(
                f"The cells' classes are {some(classes, 12)}. Name the tumour's with "
                "--tumour-class, "
                "and leave another to count."
            )
        lymphocyte = called(*filter(None, [settings.lymphocyte_class])) or called("lymphocyte")
        roles = cls(tumour, [c for c in classes if c not in tumour], next(iter(lymphocyte), None))
        if roles.needs_region and not settings.regions and not settings.all_tumour:
            raise CoverslipError(
                f"Normal glands are {some(tumour)} too, so tumour cells need a tumour region. Give "
                "--regions, or --all-tumour if all of the tissue is tumour."
            )
        return roles


@dataclass(frozen=True)
class Scored:
    counts: list[tuple]
    spreads: list[tuple]
    facts: dict[str, Any]
    field: scores.Field
    tissue: Tissue | None


def _inside(area: shapely.Geometry, xy: np.ndarray) -> np.ndarray:
    shapely.prepare(area)
    return shapely.intersects_xy(area, xy)


def _field(
    cells: Cells, tissue: Tissue | None, roles: Roles, settings: ScoreSettings
) -> scores.Field:
    xy, classes = cells.xy_px * cells.mpp, cells.classes
    if not tissue:
        return scores.Field(xy, classes, classes.isin(roles.tumour), None)
    kept = ~_inside(tissue.empty, xy)
    xy, classes = xy[kept], classes[kept]
    tumour = classes.isin(roles.tumour)
    if roles.needs_region and not settings.all_tumour:
        tumour[tumour] = _inside(tissue.tumour, xy[tumour])
    lacking = tissue.border.is_empty
    front = None if lacking else scores.near_lines(xy[tumour], tissue.border, settings.front_um)
    return scores.Field(xy, classes, tumour, front)


def score_slide(
    cells: Cells, path: Path, regions: list[Path], roles: Roles, settings: ScoreSettings
) -> Scored:
    if not regions and roles.needs_region and not settings.all_tumour:
        raise FileError(f"{path}: --regions has no file of its name. Add one.")
    names = settings.tumour_region, settings.host_region
    tissue = read_tissue(regions, cells.mpp, cells.origin_px, *names) if regions else None
    if tissue and len(cells.xy_px):
        spread = shapely.box(
            *cells.xy_px.min(axis=0) * cells.mpp, *cells.xy_px.max(axis=0) * cells.mpp
        )
        drawn = tissue.tumour, tissue.host, tissue.border
        if not any(spread.intersects(own) for own in drawn) and not all(
            own.is_empty for own in drawn
        ):
            raise FileError(
                f"{some(regions)}: lies off the cells of {path.name}. Use the same pixels."
            )
    if tissue and not tissue.tumour.is_empty and not roles.needs_region:
        inside = _inside(tissue.tumour, cells.xy_px[cells.classes.isin(roles.tumour)] * cells.mpp)
        if tissue.border.length and not tissue.drawn and 2 * inside.sum() < len(inside):
            raise FileError(
                f"{some(regions)}: its tumour holds only {inside.mean():.0%} of the tumour cells "
                f"of {path.name}, so no border follows. Use the same pixels, or draw the border."
            )
    field = _field(cells, tissue, roles, settings)
    counts, spreads = scores.score_field(
        field, roles.scored, settings.radius_um, settings.window_um
    )
    facts: dict[str, Any] = {"cells": len(field.xy), "tumour_cells": int(field.tumour.sum())}
    border = "none" if field.front is None else "drawn" if tissue and tissue.drawn else "automatic"
    facts |= {"border": border, "border_mm": tissue.border.length / 1000 if tissue else 0.0}
    if roles.lymphocyte:
        lymphocytes = np.asarray(field.classes == roles.lymphocyte)
        stromal = field.classes.isin([c for c in roles.scored if loosely(c) in _STROMAL])
        within = scores.intraepithelial(field, lymphocytes, stromal)
        counts.append(("whole", scores.IEL, scores.IEL_RADIUS_UM, within, facts["tumour_cells"]))
        facts |= scores.aggregates(field.xy[lymphocytes])
    dense = scores.densities(field, roles.scored, settings.radius_um)
    return Scored(
        [(*row, dense.get(row[:3], np.nan)) for row in counts], spreads, facts, field, tissue
    )
