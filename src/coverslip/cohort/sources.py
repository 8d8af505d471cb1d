"""Finding the samples under a source, and naming them."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from coverslip.errors import CoverslipError, count
from coverslip.ledger import Ledger
from coverslip.slides.formats import SLIDE_SUFFIXES
from coverslip.slides.patches import PATCH_SUFFIXES, is_patch
from coverslip.store.folder import MANIFEST
from coverslip.store.shards import SHARD_PATTERN, ShardRow, index_shards

Kind = Literal["slides", "patches", "features"]

FEATURE_SUFFIXES = frozenset({".h5", ".hdf5"})
KNOWN_SUFFIXES = SLIDE_SUFFIXES | PATCH_SUFFIXES | FEATURE_SUFFIXES


@dataclass(frozen=True)
class Sample:
    id: str
    path: Path
    shard_row: ShardRow | None = None


@dataclass(frozen=True)
class Source:
    path: Path
    kind: Kind
    samples: dict[str, Sample]


def _walk(root: Path, skipped: set[Path]) -> Iterator[Path]:
    seen = set()
    for parent, folders, files in os.walk(root, followlinks=True):
        folder = Path(parent)
        real = folder.resolve()
        # Results, a link back up the tree and a MIRAX slide's parts are not samples.
        ours = folder != root and (MANIFEST in files or real in skipped)
        if ours or real in seen or "Slidedat.ini" in files:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (folder / name for name in sorted(files) if not name.startswith("."))


def _kind_of(path: Path) -> Kind | None:
    suffix = path.suffix.lower()
    if suffix in FEATURE_SUFFIXES:
        return "features"
    if suffix not in KNOWN_SUFFIXES:
        return None
    return "patches" if is_patch(path) else "slides"


def _named(paths: list[Path], root: Path) -> dict[str, Path]:
    """A sample's id is its path without the extension, unless two files would then share it."""
    relative = [Path(unicodedata.normalize("NFC", str(p.relative_to(root)))) for p in paths]
    stems = Counter(path.with_suffix("") for path in relative)
    names = [path if stems[path.with_suffix("")] > 1 else path.with_suffix("") for path in relative]
    return {name.as_posix(): path for name, path in zip(names, paths, strict=True)}


def _expand(paths: list[Path], root: Path) -> dict[str, Sample]:
    shards: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        if path.match(SHARD_PATTERN):
            shards[path.parent].append(path)
    single = [path for path in paths if not path.match(SHARD_PATTERN)]
    samples = {name: Sample(name, path) for name, path in _named(single, root).items()}
    for folder, files in shards.items():
        for name, row in index_shards(files).items():
            name = (folder.relative_to(root) / name).as_posix()
            samples[name] = Sample(name, row.path, row)
    return dict(sorted(samples.items()))


def _bytes(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.exists())


def find_samples(
    path: Path, ledger: Ledger, *, wants_images: bool = False, skip: Iterable[Path] = ()
) -> Source:
    if not path.exists():
        raise CoverslipError(f"{path}: no such file or folder. Check SOURCE.")
    if (path / MANIFEST).is_file() and (path / "features").is_dir():
        path = path / "features"
    root = path if path.is_dir() else path.parent
    files = _walk(path, {folder.resolve() for folder in skip}) if path.is_dir() else [path]
    by_kind: dict[Kind, list[Path]] = defaultdict(list)
    for file in files:
        if found := _kind_of(file):
            by_kind[found].append(file)
    if not by_kind:
        raise CoverslipError(
            f"{path}: holds no slides, patches or feature files "
            f"({', '.join(sorted(KNOWN_SUFFIXES))}). Check SOURCE."
        )

    # Slides outweigh their thumbnails, and a folder of patches outweighs a stray picture.
    def preference(kind: Kind) -> tuple[bool, int]:
        return (kind != "features") == wants_images, _bytes(by_kind[kind])

    kind = max(by_kind, key=preference) if len(by_kind) > 1 else next(iter(by_kind))
    samples = _expand(by_kind.pop(kind), root)
    noun = {"slides": "slide", "patches": "patch", "features": "feature set"}[kind]
    ledger.rule(f"Found {count(len(samples), noun)} in {path.name}.")
    for other, paths in by_kind.items():
        ledger.rule(f"Passed over {count(len(paths), 'file')} of another kind ({other}).")
        for file in paths:
            reason = f"the source is read as {kind}, and this file is of another kind ({other})"
            ledger.exclude(file.relative_to(root).as_posix(), "source", reason)
    return Source(path, kind, samples)
