"""What every command does first: read its settings and tables, and match them to files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import pandas as pd

from coverslip.cohort.encoder_folders import find_encoder_folders
from coverslip.cohort.join import join
from coverslip.cohort.layout import FILE, with_path_columns
from coverslip.cohort.link import Cohort, link, table_scales
from coverslip.cohort.sources import Source, find_samples
from coverslip.cohort.table import Table, read_table, table_from_frame
from coverslip.errors import CoverslipError
from coverslip.features.recipe import Recipe
from coverslip.features.survey import Survey, survey, survey_features
from coverslip.ledger import Ledger
from coverslip.settings.sources import Settings, SourceSettings
from coverslip.settings.study_file import read_study_file
from coverslip.slides.grid import Tiling

Paths = str | Path | Sequence[str | Path] | None
Tables: TypeAlias = Paths | pd.DataFrame | Sequence[str | Path | pd.DataFrame]
Chosen = TypeVar("Chosen", bound=SourceSettings)


@dataclass(frozen=True)
class Request(Generic[Chosen]):
    settings: Chosen
    frames: dict[int, pd.DataFrame]
    """Tables given as DataFrames, by their place in `settings.table`."""

    @property
    def table_files(self) -> list[Path]:
        return [path for i, path in enumerate(self.settings.table) if i not in self.frames]


def parse_request(
    model: type[Chosen],
    source: Paths,
    table: Tables,
    options: dict[str, Any],
    ignored: Iterable[str] = (),
) -> Request[Chosen]:
    """`source` may be a `study.toml`, whose keys the options override and `ignored` drops."""
    tables = list(table) if isinstance(table, list | tuple) else [] if table is None else [table]
    frames = {i: item for i, item in enumerate(tables) if isinstance(item, pd.DataFrame)}
    names = [frame_name(i) if i in frames else item for i, item in enumerate(tables)]
    given = {k: v for k, v in {"table": names or None, **options}.items() if v is not None}
    if isinstance(source, str | Path) and Path(source).suffix.lower() == ".toml":
        stored = read_study_file(Path(source).expanduser())
        ignored = [*ignored, *["positive"] * ("target" in given)]  # it was the old target's
        values = {name: value for name, value in stored.items() if name not in ignored} | given
    else:
        values = {"source": source, **given}
    return Request(model.parse(values), frames)


def frame_name(place: int) -> str:
    return f"table-{place + 1}.csv" if place else "table.csv"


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


def _read_tables(request: Request, hints: Iterable[str], ledger: Ledger) -> Table | None:
    settings = request.settings
    tables = [
        table_from_frame(request.frames[place], frame_name(place))
        if place in request.frames
        else read_table(path, [*settings.named_columns, *hints])
        for place, path in enumerate(settings.table)
    ]
    return reduce(lambda a, b: join(a, b, settings.patient, ledger), tables) if tables else None


def gather(
    request: Request,
    ledger: Ledger,
    *,
    wants_images: bool | None,
    needs_patients: bool,
    hints: Sequence[str] = (),
    encoders: Sequence[str] | None = None,
) -> Inputs:
    """`hints` help to find a table's header. With `encoders`, the source may hold several's."""
    settings = request.settings
    table = _read_tables(request, hints, ledger)
    stored = isinstance(settings, Settings) and (settings.store or settings.out)
    store = settings.store_folder if stored else None
    target = getattr(settings, "stain_target", None)
    skip = filter(None, (store, settings.keep_regions, settings.exclude_regions, target))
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
