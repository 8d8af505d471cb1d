"""A command's output folder, which never overwrites or removes what Coverslip did not write."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverslip.errors import CoverslipError, some
from coverslip.ledger import Ledger
from coverslip.store.atomic import sweep, write_file
from coverslip.store.journal import open_journal
from coverslip.store.keys import key_of
from coverslip.store.versions import FORMAT_VERSION, require_readable

MANIFEST = "coverslip.json"
_EARLIER_STEPS = {"embed": ["check"], "run": ["check", "embed"], "predict": ["check", "embed"]}

# A spreadsheet would run these cells as formulas. A leading apostrophe keeps them text.
_FORMULA = r"'*(?:[=@\t\r]|[+-](?![\d.]+(?:[eE][+-]?\d+)?$))"
_NEEDS_GUARD = re.compile(f"^(?={_FORMULA})")
_GUARD = re.compile(f"^'(?={_FORMULA})")


def unguarded(cell: str) -> str:
    return _GUARD.sub("", cell) if cell.startswith("'") else cell


def to_csv(table: pd.DataFrame) -> str:
    def guarded(cell: Any) -> Any:
        return _NEEDS_GUARD.sub("'", cell) if isinstance(cell, str) else cell

    table = table.rename(columns=guarded)
    for column in table.select_dtypes(exclude="number"):
        if any(_NEEDS_GUARD.match(str(cell)) for cell in table[column].unique()):
            table[column] = table[column].map(guarded)
    return table.to_csv(index=False, lineterminator="\n")


def numbers_to_csv(columns: dict[str, np.ndarray]) -> bytes:
    """Many times faster than pandas, for a row a tile."""
    import pyarrow.csv

    options = pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(pyarrow.table(columns), body := io.BytesIO(), options)
    csv.writer(head := io.StringIO(), lineterminator="\n").writerow(columns)
    return head.getvalue().encode(errors="backslashreplace") + body.getvalue()


def file_name(text: str) -> str:
    """A user's text as one harmless file name. Different texts keep different names."""
    plain = re.sub(r"[^\w.-]+", "_", text).strip("._-")[:80]
    return plain if plain == text else f"{plain}-{key_of(text)[:6]}".lstrip("-")


def read_manifest(folder: Path) -> dict[str, Any] | None:
    path = folder / MANIFEST
    if not path.is_file():
        return None
    try:
        manifest = json.loads(path.read_bytes())
        require_readable(manifest["format_version"], path)
    except (ValueError, KeyError, TypeError):
        raise CoverslipError(f"{path}: is damaged. Run again with another --out.") from None
    return manifest


class OutputFolder:
    """Claims `owned`, the names directly under `path` that a command writes."""

    def __init__(
        self, path: Path, command: str, owned: Iterable[str], inputs: Iterable[Path] = ()
    ) -> None:
        self.path, self.command = path, command
        self.journal = "coverslip"
        """How the names of the log and the summary start."""
        self._written: set[str] = set()
        self._before = read_manifest(path) or {"command": command, "owned": []}
        # A command may go on from an earlier step's folder, but not replace a later one's work.
        if self._before["command"] not in (command, *_EARLIER_STEPS.get(command, ())):
            raise CoverslipError(
                f"{path}: holds the results of `{self._before['command']}`. Choose another --out, "
                f"with --store {path / 'features'} to share its features."
            )
        self._owned = sorted({*owned, *self._before["owned"]})
        self._read = read = {file.resolve() for file in inputs}
        foreign = [n for n in self._owned if n not in self._before["owned"] and (path / n).exists()]
        if clashes := foreign or [name for name in owned if (path / name).resolve() in read]:
            raise CoverslipError(
                f"{path}: holds {some(clashes)}, which would be overwritten. Choose another --out."
            )
        if path.exists() and not path.is_dir():
            raise CoverslipError(f"{path}: is a file. Give a folder for --out.")

    def claim(self, ledger: Ledger | None = None) -> None:
        """Mark the folder as ours, which shows that it can be written. Earlier results stay."""
        self._write_manifest(self._before)
        sweep(self.path)
        if ledger:
            open_journal(self.path / self.journal, self.command, ledger)

    def write(self, name: str, content: str | bytes | pd.DataFrame) -> Path:
        if not self._written:
            # From here until `finish`, old and new files are mixed, so nothing may trust them.
            self._write_manifest({"files": self._before.get("files", [])})
        self._written.add(name)
        path = self.path / name
        write_file(path, to_csv(content) if isinstance(content, pd.DataFrame) else content)
        return path

    @contextmanager
    def listing_exclusions(self, ledger: Ledger) -> Iterator[None]:
        """Claim the folder, and write excluded.csv when the block ends.

        A refusal writes it too, unless that would spoil the results of an earlier command.
        """
        self.claim(ledger)
        try:
            yield
        except CoverslipError:
            if ledger.exclusions and "summary" not in self._before:
                with suppress(CoverslipError):
                    self.write("excluded.csv", ledger.excluded())
            raise
        ledger.stage("reporting")
        self.write("excluded.csv", ledger.excluded())

    def finish(self, summary: dict[str, Any]) -> None:
        """Remove what an earlier command wrote and this one did not, then store the summary."""
        for name in set(self._before.get("files", [])) - self._written:
            stale = self.path / name
            ours = ".." not in Path(name).parts and Path(name).parts[0] in self._owned
            if ours and stale.resolve() not in self._read:
                with suppress(OSError):
                    stale.unlink()
                    for parent in Path(name).parents[:-1]:
                        (self.path / parent).rmdir()
        self._write_manifest({"summary": summary, "files": sorted(self._written)})

    def _write_manifest(self, fields: dict[str, Any]) -> None:
        ours = {"format_version": FORMAT_VERSION, "command": self.command, "owned": self._owned}
        write_file(self.path / MANIFEST, json.dumps(fields | ours, indent=1, sort_keys=True))
