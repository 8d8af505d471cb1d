"""Finding the samples under a source, and naming them."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import numpy as np

from coverslip.cohort.sheets import TABLE_SUFFIXES
from coverslip.cohort.vectors import read_vector_file, read_vector_table
from coverslip.errors import CoverslipError, count, some
from coverslip.ledger import Ledger
from coverslip.slides.dicom import group_series, is_dicom
from coverslip.slides.flat_images import PATCH_SUFFIXES, is_patch
from coverslip.slides.formats import SLIDE_SUFFIXES, is_one_file
from coverslip.store.folder import MANIFEST, read_manifest
from coverslip.store.foreign import FEATURE_SUFFIXES, why_not_features
from coverslip.store.shards import SHARD_PATTERN, ShardRow, index_shards
from coverslip.urls import Url

Kind = Literal["slides", "patches", "features"]

KNOWN_SUFFIXES = SLIDE_SUFFIXES | PATCH_SUFFIXES | FEATURE_SUFFIXES
_NOUNS = {"slides": "slide", "patches": "patch", "features": "feature set"}
_REMOTE_AT_ONCE, _SLIDES_AT_ONCE = 4, 16
_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".gz")


@dataclass(frozen=True, eq=False)
class Sample:
    id: str
    path: Path
    shard_row: ShardRow | None = None
    vector: np.ndarray | None = None
    """Where the sample is one row of a table of vectors."""
    vector_columns: tuple[str, ...] = ()
    stamp: str = ""
    """For a remote file: a text that changes when it does."""


@dataclass(frozen=True)
class Source:
    path: Path
    kind: Kind
    samples: dict[str, Sample]
    encoders: dict[str, "Source"] = field(default_factory=dict)
    """Where it holds the features of several."""

    def at_once(self, workers: int) -> int:
        """How many samples to read side by side. Each remote one takes room while it is open."""
        if any(isinstance(sample.path, Url) for sample in self.samples.values()):
            return min(workers, _REMOTE_AT_ONCE)
        return min(workers, _SLIDES_AT_ONCE) if self.kind == "slides" else workers


def walk(root: Path, skipped: Collection[Path] = ()) -> Iterator[Path]:
    """Every visible file under `root`, in a fixed order."""
    if not root.is_dir():
        yield root
    seen = set()
    for parent, folders, files in os.walk(root, followlinks=True):
        folder = Path(parent)
        real = folder.resolve()
        # Results, a link back up the tree and a MIRAX slide's parts are not samples.
        ours = folder != root and (MANIFEST in files or real in skipped)
        if ours or real in seen or "Slidedat.ini" in files:
            folders.clear()
        elif folder.suffix == ".zarr":
            folders.clear()
            yield folder
        else:
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
            yield from (folder / name for name in sorted(files) if not name.startswith("."))


def kind_of(path: Path) -> Kind | None:
    suffix = path.suffix.lower()
    if suffix in FEATURE_SUFFIXES:
        return "features"
    if suffix not in KNOWN_SUFFIXES:
        return "slides" if path.is_file() and is_dicom(path) else None
    return "patches" if is_patch(path) else "slides"


def _relative(path: Path, root: Path) -> str:
    return unicodedata.normalize("NFC", path.relative_to(root).as_posix())


def without_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    if not stem or dot + suffix.lower() not in KNOWN_SUFFIXES:
        return name
    return stem[:-4] if stem.lower().endswith(".ome") else stem


def _named(paths: list[Path], root: Path) -> list[Sample]:
    """A sample's id is its path without the extension, unless two files would then share it."""
    names = [_relative(path, root) for path in paths]
    stems = Counter(map(without_suffix, names))
    ids = [name if stems[without_suffix(name)] > 1 else without_suffix(name) for name in names]
    return [Sample(name, path) for name, path in zip(ids, paths, strict=True)]


def _slides(paths: list[Path], root: Path) -> list[Sample]:
    """A DICOM series is one slide. Alone in its folder, it takes the folder's name."""
    dicom = {
        path for path in paths if path.suffix.lower() not in (".svs", ".ndpi") and is_dicom(path)
    }
    series = group_series(sorted(dicom)) if dicom else []
    files = [path for path in paths if path not in dicom] + [parts[0] for parts in series]
    in_folder = Counter(path.parent for path in files)
    alone = {path for path in files if path in dicom and in_folder[path.parent] == 1}
    alone -= {parts[0] for parts in series if len(parts) == 1 and parts[0].parent == root}
    return _named([path for path in files if path not in alone], root) + [
        Sample(root.name if path.parent == root else _relative(path.parent, root), path)
        for path in alone
    ]


def _feature_sets(paths: list[Path], root: Path, ledger: Ledger) -> list[Sample]:
    shards: dict[Path, list[Path]] = defaultdict(list)
    single, present = [], set(paths)
    for path in paths:
        if path.match(SHARD_PATTERN):
            shards[path.parent].append(path)
        elif reason := why_not_features(path, present):
            ledger.exclude(_relative(path, root), "source", f"{path}: {reason}")
        else:
            single.append(path)
    return _named(single, root) + [
        Sample(_relative(folder / name, root), row.path, row)
        for folder, files in shards.items()
        for name, row in index_shards(files).items()
    ]


def _vectors(path: Path, labels: Collection[str], ledger: Ledger) -> Source | None:
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    vectors, columns = (
        read_vector_table(path, labels, ledger) if is_table else (read_vector_file(path), ())
    )
    if vectors is None:
        return None
    ledger.rule(f"Found {count(len(vectors), 'vector')} in {path.name}.")
    samples = [
        Sample(without_suffix(name), path, None, row, columns) for name, row in vectors.items()
    ]
    return Source(path, "features", {s.id: s for s in sorted(samples, key=lambda s: s.id)})


def store_of(path: Path) -> Path:
    """A folder of results stands for its features."""
    results = (path / MANIFEST).is_file() and (path / "features").is_dir()
    return Path(os.path.normpath(path / "features" if results else path))


def _roots(paths: Sequence[Path]) -> tuple[list[Path], Path]:
    for path in paths:
        if not path.exists():
            raise CoverslipError(f"{path}: no such file or folder. Check SOURCE.")
        if (path / MANIFEST).is_file() and (path / "excluded.csv").is_file():
            made_inputs = (read_manifest(path) or {})["command"] in ("export", "patches")
            if not made_inputs and not (path / "features").is_dir():
                raise CoverslipError(
                    f"{path}: holds results, but no features. Give the folder that they came from."
                )
    paths = list(map(store_of, paths))
    folders = [path if path.is_dir() and path.suffix != ".zarr" else path.parent for path in paths]
    return list(paths), Path(os.path.commonpath(folders))


def _note_names(source: Source, pooled: list[Path], root: Path, ledger: Ledger) -> None:
    samples = source.samples.values()
    for path in pooled:
        found = sum(sample.path.is_relative_to(path) for sample in samples)
        where = path.name if path == root else _relative(path, root)
        ledger.rule(f"Found {count(found, _NOUNS[source.kind])} in {where}.")
    names = Counter(without_suffix(sample.id).rpartition("/")[2] for sample in samples)
    if repeated := [name for name, times in names.items() if times > 1]:
        ledger.rule(f"Folders or extensions tell apart files of one name: {some(repeated, 3)}.")


def _remote_slides(paths: Sequence[Path], ledger: Ledger) -> Source:
    urls = [path for path in paths if isinstance(path, Url) and path.parts[0] == paths[0].parts[0]]
    if len(urls) < len(paths):
        raise CoverslipError(f"{some(paths)}: are on different storage. Give one kind at a time.")
    stamps: dict[Path, str] = {
        file: stamp
        for url in urls
        for file, stamp in url.files().items()
        if file.suffix.lower() in SLIDE_SUFFIXES
    }
    if not stamps:
        raise CoverslipError(
            f"{some(paths)}: holds no slides, and nothing else can be remote. Check SOURCE."
        )
    root = Url(os.path.commonpath([url.parent if url in stamps else url for url in urls]))
    samples = sorted(_named(list(stamps), root), key=lambda sample: sample.id)
    source = Source(root, "slides", {s.id: replace(s, stamp=stamps[s.path]) for s in samples})
    _note_names(source, list(urls), root, ledger)
    return source


def _mounted_slides(local: Source) -> Source:
    """Found as in any folder. Those that are one file each are then copied ahead."""

    def as_remote(sample: Sample) -> Sample:
        if not (is_one_file(sample.path) and sample.path.is_file()):
            return sample
        file = sample.path.stat()
        stamp = f"{file.st_size} {file.st_mtime_ns} {file.st_ctime_ns}"
        return replace(sample, path=Url(f"file:{sample.path.as_posix()}"), stamp=stamp)

    samples = {
        name: as_remote(own) for name, own in local.samples.items() if local.kind == "slides"
    }
    return replace(local, samples=samples or local.samples)


def find_samples(
    paths: Sequence[Path],
    ledger: Ledger,
    *,
    wants_images: bool | None = None,
    skip: Iterable[Path] = (),
    labels: Collection[str] = (),
) -> Source:
    """Several paths are pooled, and each id then starts with its own folder."""
    if all(path.parts[0] == "file:" for path in paths):
        plain = (Path("/", *path.parts[1:]) for path in paths)
        local = [path if path.exists() else Path(unquote(str(path))) for path in plain]
        return _mounted_slides(find_samples(local, ledger, wants_images=True, skip=skip))
    if any(isinstance(path, Url) for path in paths):
        return _remote_slides(paths, ledger)
    paths, root = _roots(paths)
    if len(paths) == 1 and paths[0].is_file() and (vectors := _vectors(paths[0], labels, ledger)):
        return vectors
    skipped = {form for path in skip for form in (path, path.resolve())}
    by_kind: dict[Kind, list[Path]] = defaultdict(list)
    for file in dict.fromkeys(file for path in paths for file in walk(path, skipped)):
        if file in skipped:
            continue
        if found := kind_of(file):
            by_kind[found].append(file)
        elif file.suffix.lower() in _ARCHIVES:
            ledger.exclude(_relative(file, root), "source", f"{file}: an archive. Unpack it first.")
    if not by_kind:
        raise CoverslipError(
            f"{some(paths)}: holds no slides, patches or feature files, such as .svs, .tiff, "
            ".png or .h5. Check SOURCE, and unpack any archives."
        )

    # Slides outweigh their thumbnails, and a folder of patches outweighs a stray picture.
    def preference(kind: Kind) -> tuple[bool, int]:
        size = sum(path.stat().st_size for path in by_kind[kind] if path.exists())
        return (kind != "features") == wants_images, size

    kind = max(by_kind, key=preference) if len(by_kind) > 1 else next(iter(by_kind))
    files = by_kind.pop(kind)
    if kind == "features":
        samples = _feature_sets(files, root, ledger)
    else:
        samples = _slides(files, root) if kind == "slides" else _named(files, root)
    if not samples:
        raise ledger.nothing_left()
    ordered = {sample.id: sample for sample in sorted(samples, key=lambda sample: sample.id)}
    source = Source(paths[0] if len(paths) == 1 else root, kind, ordered)
    _note_names(source, paths, root, ledger)
    for other, passed in by_kind.items():
        ledger.rule(f"Passed over {count(len(passed), 'file')} of another kind ({other}).")
        for file in passed:
            reason = f"the source is read as {kind}, and this file is of another kind ({other})"
            ledger.exclude(_relative(file, root), "source", reason)
    return source
