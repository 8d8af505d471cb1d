"""`coverslip embed`: features only."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coverslip.errors import CoverslipError
from coverslip.features.embed import obtain_features
from coverslip.features.feature_set import FeatureSet
from coverslip.features.recipe import choose_recipes, folder_name
from coverslip.features.survey import Survey
from coverslip.ledger import Ledger, Result
from coverslip.report.masks import SHEET, mask_cards, write_contact_sheet
from coverslip.runtime.crew import Crew
from coverslip.settings.sources import EmbedCommand
from coverslip.settings.study import Study
from coverslip.store.folder import OutputFolder
from coverslip.store.journal import journalled
from coverslip.workflows.inputs import gather
from coverslip.workflows.requests import Paths, Tables, parse_request
from coverslip.workflows.sharding import do_share


@dataclass(frozen=True, kw_only=True)
class EmbedResult(Result):
    folders: dict[str, Path]
    """Each encoder's folder of feature files, which `run` takes as a source."""
    samples: list[str]


@journalled()
def embed(source: Paths = None, table: Tables = None, **options: Any) -> EmbedResult:
    """Embed slides or patches: all, or those in `table`. The keywords are `EmbedCommand`.

    `source` may be a `study.toml`, whose `run` then finds the features.
    """
    for_run = Study.model_fields.keys() - EmbedCommand.model_fields.keys()
    request, ledger = parse_request(EmbedCommand, source, table, options, for_run), Ledger()
    settings = request.settings
    crew = Crew(settings)
    out = OutputFolder(settings.out, "embed", ["excluded.csv", SHEET], request.table_files)
    inputs = gather(request, ledger, wants_images=True, needs_patients=False)
    if inputs.source.kind == "features":
        raise CoverslipError(f"{inputs.source.path}: holds features. Give it to `coverslip run`.")
    recipes = choose_recipes(inputs.source, settings, ledger)
    folders = {r.name: settings.store_folder / folder_name(r.facts) for r in recipes}

    def obtain(samples: Iterable[str]) -> tuple[list[str], FeatureSet, Survey]:
        usable = inputs.survey(samples, recipes, settings, ledger)
        sets = obtain_features(usable, usable.contents, recipes, settings, crew, ledger)
        return sorted(set.intersection(*(own.samples for own in sets))), sets[0], usable

    with crew:
        if settings.shard:
            keys = [recipe.key for recipe in recipes]
            own = do_share(
                settings.shard, inputs.samples, keys, lambda s: obtain(s)[0], out, ledger
            )
            if own is not None:
                return EmbedResult(excluded=ledger.excluded(), folders=folders, samples=own)
        with out.listing_exclusions(ledger):
            samples, features, usable = obtain(inputs.samples)
    write_contact_sheet(mask_cards(features.preview_files, usable.rejected), out)
    out.finish({"rules": ledger.rules})
    return EmbedResult(excluded=ledger.excluded(), folders=folders, samples=samples)
