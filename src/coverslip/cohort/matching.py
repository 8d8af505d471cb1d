"""Which files a table's cell names."""

import re
from collections import defaultdict

from coverslip.cohort.sources import Sample, without_suffix
from coverslip.cohort.tcga import tcga_patient


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class FileIndex:
    def __init__(self, samples: dict[str, Sample]) -> None:
        self._by_ending: dict[str, set[str]] = defaultdict(set)
        self._by_whole: dict[str, set[str]] = defaultdict(set)
        self._by_start: dict[str, set[str]] = defaultdict(set)
        for name, sample in samples.items():
            stem, file = without_suffix(name), sample.path.name
            for form in (stem.casefold(), (stem + file[len(without_suffix(file)) :]).casefold()):
                self._by_whole[form].add(name)
                for ending in _endings(form):
                    self._by_ending[ending].add(name)
            *folders, file = stem.casefold().split("/")
            starts = [file[: gap.start()] for gap in re.finditer(r"[-_. ]|$", file)]
            for start in (*folders, *starts):
                self._by_start[start].add(name)

    def might_name(self, cell: str) -> bool:
        """A quick test, which spares most cells of a wide table the full one."""
        last = cell.casefold().replace("\\", "/").rpartition("/")[2]
        return last in self._by_start or without_suffix(last) in self._by_start

    def files(self, cell: str) -> list[str]:
        """The files whose path ends with `cell`. More than one means that it is ambiguous."""
        path = cell.replace("\\", "/").removeprefix("./")
        # A table of slides may be used with their feature files, so its extension can differ.
        forms = [path.casefold(), without_suffix(path).casefold()]
        tries = [self._by_ending.get(form) for form in forms]
        tries += [self._by_whole.get(ending) for form in forms for ending in _endings(form)[1:]]
        found = sorted(next(filter(None, tries), ()))
        if len(found) > 1:
            # Letter case, or a path given from the top, may still tell them apart.
            stem = without_suffix(path)
            exact = [name for name in found if f"/{name}".endswith((f"/{stem}", f"/{path}"))]
            whole = [name for name in exact if name in (path, stem) and re.search(r"[/\\]", cell)]
            return next((names for names in (whole, exact) if len(names) == 1), found)
        if not found and tcga_patient(path) and len(path) > len("TCGA-00-0000-01A-01"):
            return self.files_of(forms[1])  # a slide's barcode without its UUID
        return found

    def files_of(self, patient: str) -> list[str]:
        """The files that lie in a folder of that name, or whose own name starts with it."""
        return sorted(self._by_start.get(patient.casefold(), ()))
