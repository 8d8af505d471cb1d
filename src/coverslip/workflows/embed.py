"""`coverslip embed`: features only."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coverslip.errors import CoverslipError
from coverslip.features.embed import obtain_features
from coverslip.features.recipe import choose_recipes, folder_name
from coverslip.ledger import Ledger, Result
from coverslip.report.masks import SHEET, mask_cards, write_contact_sheet
from coverslip.runtime.device import choose_device
from coverslip.settings.sources import EmbedSettings
from coverslip.store.folder import OutputFolder
from coverslip.workflows.inputs import gather
from coverslip.workflows.requests import Paths, Tables, parse_request


@dataclass(frozen=True, kw_only=True)
class EmbedResult(Result):
    folders: dict[str, Path]
    """Each encoder's folder of feature files, which `run` takes as a source."""
    samples: list[str]


def embed(source: Paths = None, table: Tables = None, **options: Any) -> EmbedResult:
    """Embed slides or patches: all, or those in `table`. The keywords are `EmbedSettings`."""
    request, ledger = parse_request(EmbedSettings, source, table, options), Ledger()
    settings = request.settings
    choose_device(settings.device)
    out = OutputFolder(settings.out, "embed", ["excluded.csv", SHEET], request.table_files)
    inputs = gather(request, ledger, wants_images=True, needs_patients=False)
    if inputs.source.kind == "features":
        raise CoverslipError(f"{inputs.source.path}: holds features. Give it to `coverslip run`.")
    recipes = choose_recipes(inputs.source, settings, ledger)
    with out.listing_exclusions(ledger):
        usable = inputs.survey(inputs.samples, recipes, settings, ledger)
        feature_sets = obtain_features(usable, usable.contents, recipes, settings, ledger)
    write_contact_sheet(mask_cards(feature_sets[0].preview_files, usable.rejected), out)
    out.finish({"rules": ledger.rules})
    return EmbedResult(
        excluded=ledger.excluded(),
        folders={r.name: settings.store_folder / folder_name(r.facts) for r in recipes},
        samples=sorted(set.intersection(*(features.samples for features in feature_sets))),
    )
