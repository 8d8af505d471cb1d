"""What every command does first: read its settings and tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar, cast

import pandas as pd

from coverslip.cohort.join import join
from coverslip.cohort.table import Table, read_table, table_from_frame
from coverslip.errors import CoverslipError
from coverslip.ledger import Ledger
from coverslip.settings.analyses import SignatureSettings
from coverslip.settings.outcomes import OutcomeSettings
from coverslip.settings.sources import CohortSettings
from coverslip.settings.study_file import study_in

Paths = str | Path | Sequence[str | Path] | None
Tables: TypeAlias = Paths | pd.DataFrame | Sequence[str | Path | pd.DataFrame]
Chosen = TypeVar("Chosen", bound=CohortSettings | SignatureSettings | OutcomeSettings)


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
    if study := study_in(source):
        path, stored = study
        if "detect" in stored:
            raise CoverslipError(f"{path}: is a study of cells, which only `run` takes.")
        ignored = [*ignored, *["positive"] * ("target" in given)]  # it was the old target's
        values = {name: value for name, value in stored.items() if name not in ignored} | given
    else:
        values = {"source": source, **given}
    return Request(cast(Chosen, model.parse(values)), frames)


def frame_name(place: int) -> str:
    return f"table-{place + 1}.csv" if place else "table.csv"


def read_tables(request: Request, ledger: Ledger, hints: Iterable[str] = ()) -> Table | None:
    settings = request.settings
    tables = [
        table_from_frame(request.frames[place], frame_name(place))
        if place in request.frames
        else read_table(path, [*settings.named_columns, *hints])
        for place, path in enumerate(settings.table)
    ]
    return reduce(lambda a, b: join(a, b, settings.patient, ledger), tables) if tables else None
