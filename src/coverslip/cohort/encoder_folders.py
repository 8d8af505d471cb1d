"""A source that holds several encoders' stored features for the same samples."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from coverslip.cohort.sheets import TABLE_SUFFIXES
from coverslip.cohort.sources import Source, find_samples, kind_of, store_of, walk
from coverslip.errors import CoverslipError, count, some
from coverslip.ledger import Ledger
from coverslip.store.folder import file_name

_RECIPE_KEY = re.compile(r"-[0-9a-f]{10}$")


def _name(path: Path) -> str:
    return _RECIPE_KEY.sub("", path.name) if path.is_dir() else path.stem


def _holds_features(path: Path) -> bool:
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    return is_table or any(kind_of(file) == "features" for file in walk(path))


def _places(roots: list[Path], asked: Sequence[str]) -> dict[str, Path]:
    inside = [p for root in roots if root.is_dir() for p in sorted(root.glob("[!.]*"))]
    if not asked:
        ours = next((own for own in (roots, inside) if len(own) > 1), [])
        ours = ours if all(p.is_dir() and _RECIPE_KEY.search(p.name) for p in ours) else []
        # Folders of one recipe are cohorts, to be pooled.
        asked = sorted(set(map(_name, ours))) if len({p.name for p in ours}) > 1 else []
    places = {}
    for name in asked:
        forms = name.casefold(), file_name(name).casefold()
        named = (p for p in (*roots, *inside) if _name(p).casefold() in forms)
        places[name] = list(filter(_holds_features, named))
    images = (kind_of(file) in ("slides", "patches") for root in roots for file in walk(root))
    if not any(places.values()) or any(images):
        return {}
    for name, found in places.items():
        if len(found) != 1:
            raise CoverslipError(
                f"{some(roots)}: holds {count(len(found), 'folder')} or files of features named "
                f"{name}. Give one for each --encoder, or name each with --source."
            )
    return {name: found for name, (found,) in places.items()}


def find_encoder_folders(
    paths: Sequence[Path], asked: Sequence[str], labels: Collection[str], ledger: Ledger
) -> Source | None:
    """Those that are asked for by the name of a folder or file, or else all of a store's."""
    places = _places([store_of(path) for path in paths if path.exists()], asked)
    if not places or not all(path.exists() for path in paths):
        return None
    quiet = Ledger(silent=True)
    sets = {
        name: find_samples([path], quiet, wants_images=False, labels=labels)
        for name, path in places.items()
    }
    ledger.take_exclusions(quiet)
    everyone = set().union(*(own.samples for own in sets.values()))
    shared = everyone.intersection(*(own.samples for own in sets.values()))
    if not shared:
        raise CoverslipError(
            f"{some(places.values())}: no sample is in all of them. Give each the same names."
        )
    for name, own in sets.items():
        for sample in everyone - own.samples.keys():
            ledger.exclude(sample, "source", f"it has no features of {name}")
    for rule in quiet.rules:
        if not rule.startswith("Found"):
            ledger.rule(rule)
    ledger.rule(f"Found {count(len(shared), 'sample')} with features of {some(sets, 20)}.")
    first = next(iter(sets.values()))
    samples = {name: sample for name, sample in first.samples.items() if name in shared}
    return replace(first, samples=samples, encoders=sets)
