"""A command's files, matched to its tables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from coverslip.cohort.encoder_folders import find_encoder_folders
from coverslip.cohort.layout import FILE, with_path_columns
from coverslip.cohort.link import Cohort, link, table_scales
from coverslip.cohort.region_files import find_annotations
from coverslip.cohort.sources import Source, find_samples
from coverslip.cohort.table import Table
from coverslip.errors import CoverslipError
from coverslip.explain.outlines import Outlines
from coverslip.features.recipe import Recipe
from coverslip.features.survey import Survey, survey, survey_features
from coverslip.ledger import Ledger
from coverslip.settings.sources import Settings, SourceSettings
from coverslip.settings.study import Study
from coverslip.slides.grid import Tiling
from coverslip.workflows.requests import Request, read_tables


@dataclass(frozen=True)
class Inputs:
    source: Source
    cohort: Cohort | None
    """None without a table."""

    @property
    def samples(self) -> set[str]:
        return set(self.cohort.links["sample"] if self.cohort else self.source.samples)

    def survey(
        self, wanted: Iterable[str], recipes: list[Recipe], settings: Settings, ledger: Ledger
    ) -> Survey:
        if self.source.kind == "features":
            return survey_features(self.source, wanted, settings, ledger)
        tilings = [recipe.tiling for recipe in recipes if recipe.tiling]
        return self.survey_images(wanted, tilings, settings, ledger, icc=recipes[0].reading.icc)

    def outlines(self, study: Study, ledger: Ledger) -> Outlines | None:
        if not study.annotations:
            return None
        classes = study.annotation_class
        return Outlines(find_annotations(self.source, study.annotations, classes, ledger), classes)

    def survey_images(
        self,
        wanted: Iterable[str],
        tilings: list[Tiling],
        settings: SourceSettings,
        ledger: Ledger,
        icc: bool = False,
    ) -> Survey:
        column = settings.mpp_column
        scales = table_scales(self.cohort, column) if self.cohort and column else {}
        return survey(self.source, wanted, tilings, icc, scales, settings, ledger)


def gather(
    request: Request,
    ledger: Ledger,
    *,
    wants_images: bool | None,
    needs_patients: bool,
    hints: Sequence[str] = (),
    encoders: Sequence[str] | None = None,
    extend: Callable[[Table], Table] | None = None,
) -> Inputs:
    """`hints` help to find a table's header. With `encoders`, the source may hold several's."""
    settings = request.settings
    table = read_tables(request, ledger, hints)
    table = extend(table) if table and extend else table
    stored = isinstance(settings, Settings) and (settings.store or settings.out)
    store = settings.store_folder if stored else None
    others = ("keep_regions", "exclude_regions", "stain_target")
    skip = filter(None, (store, *(getattr(settings, name, None) for name in others)))
    paths, labels = settings.source, list(table.cells.columns) if table else []
    source = None if encoders is None else find_encoder_folders(paths, encoders, labels, ledger)
    source = source or find_samples(
        paths, ledger, wants_images=wants_images, skip=skip, labels=labels
    )
    table = with_path_columns(table, source, settings, ledger)
    if table and not settings.table:
        settings = settings.model_copy(update={"id": FILE})
    if not table and (asked := [*settings.named_columns, *settings.where]):
        raise CoverslipError(
            f"{asked[0]!r} refers to a table. Give TABLE after SOURCE, or --layout."
        )
    return Inputs(source, link(table, source, settings, ledger, needs_patients) if table else None)
