"""`coverslip embed`: features only."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coverslip.cohort.sources import find_samples
from coverslip.errors import CoverslipError
from coverslip.features.embed import choose_recipes, obtain_features
from coverslip.features.survey import survey
from coverslip.ledger import Ledger, Result
from coverslip.runtime.device import choose_device
from coverslip.settings import EmbedSettings
from coverslip.store.folder import OutputFolder


@dataclass(frozen=True, kw_only=True)
class EmbedResult(Result):
    folders: dict[str, Path]
    """Each encoder's folder of feature files, which `run` takes as a source."""
    samples: list[str]


def embed(source: str | Path | None = None, **options: Any) -> EmbedResult:
    """Embed slides or patches. The keywords are those of `EmbedSettings`."""
    settings, ledger = EmbedSettings.parse({"source": source, **options}), Ledger()
    choose_device(settings.device)
    out = OutputFolder(settings.out, "embed", ["excluded.csv"])
    found = find_samples(settings.source, ledger, wants_images=True, skip=[settings.store_folder])
    if found.kind == "features":
        raise CoverslipError(f"{found.path}: holds features already. Give it to `coverslip run`.")
    recipes = choose_recipes(found, settings, ledger)
    with out.listing_exclusions(ledger):
        usable = survey(found, found.samples, settings, ledger)
        feature_sets = obtain_features(usable, usable.contents, recipes, settings, ledger)
    out.finish({"rules": ledger.rules})
    return EmbedResult(
        excluded=ledger.excluded(),
        folders={r.encoder.name: settings.store_folder / r.folder_name for r in recipes},
        samples=sorted(set.intersection(*(features.samples for features in feature_sets))),
    )
