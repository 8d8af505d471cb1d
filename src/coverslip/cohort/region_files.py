"""Which annotation or mask file belongs to which slide."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from coverslip.cohort.matching import FileIndex
from coverslip.cohort.sources import Source, walk
from coverslip.errors import CoverslipError, FileError, count, some, suggest
from coverslip.ledger import Ledger
from coverslip.settings.sources import SourceSettings
from coverslip.slides.annotations import OUTLINE_SUFFIXES, read_outlines
from coverslip.slides.flat_images import PATCH_SUFFIXES
from coverslip.slides.regions import Regions
from coverslip.store.folder import MANIFEST

# The last two are taken up only so that reading them gives advice.
_SUFFIXES = OUTLINE_SUFFIXES | PATCH_SUFFIXES | {".ndpa", ".qpdata"}
_DESCRIPTION = re.compile(r"[-_. ](masks?|annotations?|regions?|rois?|tissue)$", re.IGNORECASE)


def files_by_slide(
    path: Path | None,
    flag: str,
    source: Source,
    ledger: Ledger,
    suffixes: Collection[str] = _SUFFIXES,
) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = defaultdict(list)
    if path is None:
        return found
    fits = source.kind == "slides" or (source.kind, flag) == ("features", "--annotations")
    if not path.exists() or not fits:
        cause = "no such file or folder" if fits else "regions apply to slides only"
        raise CoverslipError(f"{path}: {cause}. Check {flag}.")
    if path.is_file() and len(source.samples) == 1:
        return {name: [path] for name in source.samples}
    index, strays = FileIndex(source.samples), []
    slides = {sample.path for sample in source.samples.values()}
    for file in (
        f
        for f in walk(path)
        if f.suffix.lower() in suffixes
        and f not in slides
        and f.name not in (MANIFEST, "view.json")
    ):
        name = (
            (file.relative_to(path) if path.is_dir() else Path(file.name))
            .with_suffix("")
            .as_posix()
        )
        owners = index.files(name) or index.files(_DESCRIPTION.sub("", name))
        if len(owners) > 1:
            raise CoverslipError(
                f"{file}: could belong to {some(owners)}. Use the slides' folders."
            )
        found[owners[0]].append(file) if owners else strays.append(file.name)
    if not found:
        raise CoverslipError(
            f"{path}: no file there ({some(strays, 3) or 'it is empty'}) is named like a slide "
            f"({some(source.samples, 3)}). Give each the name of its slide."
        )
    unused = f" Named like no slide: {some(strays, 3)}." if strays else ""
    ledger.rule(f"{flag} has files for {count(len(found), 'slide')}.{unused}")
    return found


def _require_classes(classes: Sequence[str], flag: str, paths: list[Path]) -> None:
    """A mistyped class would exclude nothing, in silence."""
    unseen, held = {name.casefold(): name for name in classes}, set()
    for path in paths:
        if not unseen:
            return
        with suppress(FileError):  # its own slide reports that
            held |= {outline.label for outline in read_outlines(path)}
        unseen = {key: name for key, name in unseen.items() if key not in map(str.casefold, held)}
    for name in unseen.values():
        advice = suggest(name, sorted(held)) if held else "It needs a file of outlines."
        raise CoverslipError(f"{flag} {name}: no outline has that class. {advice}")


def find_regions(source: Source, settings: SourceSettings, ledger: Ledger) -> dict[str, Regions]:
    keep = files_by_slide(settings.keep_regions, "--keep-regions", source, ledger)
    exclude = files_by_slide(settings.exclude_regions, "--exclude-regions", source, ledger)
    classes = tuple(settings.region_class)
    _require_classes(
        classes,
        "--region-class",
        [path for paths in (*keep.values(), *exclude.values()) for path in paths],
    )
    return {
        name: Regions(tuple(keep.get(name, ())), tuple(exclude.get(name, ())), classes)
        for name in source.samples
    }


def find_annotations(
    source: Source, path: Path, classes: Sequence[str], ledger: Ledger
) -> dict[str, list[Path]]:
    """A file that cannot be read costs only its own slide's comparison."""
    found = dict(files_by_slide(path, "--annotations", source, ledger))
    _require_classes(classes, "--annotation-class", [p for paths in found.values() for p in paths])
    for sample, paths in list(found.items()):
        try:
            for own in paths:
                read_outlines(own)
        except FileError as error:
            ledger.rule(f"Not compared with its outlines: {error}")
            del found[sample]
    return found
