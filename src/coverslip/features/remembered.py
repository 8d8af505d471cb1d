"""What opening each slide of a large or remote cohort showed, so that a rerun need not."""

import json
import time
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from coverslip.cohort.sources import Sample, Source
from coverslip.errors import CoverslipError
from coverslip.store.atomic import write_file
from coverslip.store.cache import cache_folder
from coverslip.store.keys import key_of

_VERSION = version("coverslip")
FEWEST_SLIDES = 100
SETTLED_S = 2  # a coarse clock could give a later change the same time


class Remembered:
    def __init__(self, source: Source, *settings: object) -> None:
        self._path = cache_folder() / "slides" / f"{key_of(str(source.path))}.json"
        self._settings, self._large = settings, len(source.samples) >= FEWEST_SLIDES
        self._known = self._load()
        self._new: dict[str, list] = {}

    def _load(self) -> dict[str, list]:
        with suppress(OSError, ValueError):
            return json.loads(self._path.read_bytes())
        return {}

    def stamp(self, sample: Sample, scale: float | None) -> str | None:
        """Changes with the file and the settings. No program can set a file's change time back."""
        state: Any = sample.stamp
        if not state and self._large and sample.path.exists():
            file = sample.path.stat()
            if time.time() - file.st_ctime >= SETTLED_S:
                state = file.st_size, file.st_ino, file.st_mtime_ns, file.st_ctime_ns
        return key_of(_VERSION, state, scale, self._settings) if state else None

    def recall(self, sample: Sample, stamp: str | None) -> list | None:
        stored, *facts = self._known.get(str(sample.path), [""])
        return facts if stored == stamp else None

    def keep(self, sample: Sample, stamp: str | None, facts: list) -> None:
        if stamp:
            self._new[str(sample.path)] = [stamp, *facts]

    def save(self) -> None:
        if self._new:
            with suppress(CoverslipError):  # a read-only home costs only time
                write_file(self._path, json.dumps(self._load() | self._new))
