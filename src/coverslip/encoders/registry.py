"""From what a user types to an encoder's record."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.record import AnyEncoder, Encoder, tile_encoder_of
from coverslip.errors import CoverslipError, suggest

if TYPE_CHECKING:
    import pandas as pd

RECOMMENDED = ("dinov2-small", "resnet50", "h-optimus-0")
FOLDER = "folder:"
"""Starts the name of an encoder that is a folder, whose place is no part of its key."""
REGISTERED: dict[str, Encoder] = {}
"""The user's own modules, for the life of the process."""

# Other tools' names. Letter case and punctuation never matter.
_ALIASES = {
    "univ1": "uni",
    "uni2": "uni2-h",
    "univ2": "uni2-h",
    "conchv1": "conch",
    "conch15": "conch-v1.5",
    "provgigapath": "gigapath",
    "longnet": "gigapath-slide",
    "midnight12k": "midnight",
}


def _plain(name: str) -> str:
    return re.sub(r"(?<=kaiko|lunit)vit", "", re.sub(r"[-_. ]", "", name.casefold()))


def in_catalogue(name: str) -> AnyEncoder | None:
    spellings = {_plain(own): own for own in CATALOGUE} | _ALIASES
    return None if name.startswith(".") else CATALOGUE.get(spellings.get(_plain(name), ""))


def _published_as(repository: str, *, whole: bool) -> AnyEncoder | None:
    def shown(record: AnyEncoder) -> str:
        name = record.weights.hub[0][0].casefold()
        return name if whole else name.rpartition("/")[2]

    on_hub = [record for record in CATALOGUE.values() if record.weights.hub]
    return next((record for record in on_hub if shown(record) == repository.casefold()), None)


def find_encoder(name: str) -> AnyEncoder:
    if known := REGISTERED.get(name.casefold()) or in_catalogue(name):
        return known
    scheme, _, rest = name.partition(":")
    folder = Path(name).expanduser()
    # A pathology model's own configuration often omits or misstates its recipe.
    if scheme.casefold() == "hf" and (known := _published_as(rest, whole=True)):
        return known
    if scheme.casefold() not in ("hf", "timm") and not folder.is_dir():
        advice = suggest(name, [*CATALOGUE, *REGISTERED])
        raise CoverslipError(
            f"There is no encoder {name!r}. {advice} It may also be timm:NAME, hf:REPO, a "
            "model's folder, or a name given to `register_encoder` in this process."
        )
    if folder.is_dir() and (known := _published_as(folder.resolve().name, whole=False)):
        raise CoverslipError(
            f"{folder}: is named like {known.name}, which has a recipe of its own. "
            f"Pass --encoder {known.name} --weights {folder}."
        )
    from coverslip.encoders import custom, hardened

    if folder.is_dir():
        return (hardened if (folder / hardened.CARD).exists() else custom).from_folder(
            folder.resolve()
        )
    return custom.from_hub(rest) if scheme.casefold() == "hf" else custom.from_timm(rest)


def find_encoders(names: list[str]) -> list[AnyEncoder]:
    if not names:
        advice = "; ".join(
            f"{r.name} ({r.about}; {r.licence}{'; gated' * r.weights.gated})"
            for r in map(CATALOGUE.__getitem__, RECOMMENDED)
        )
        raise CoverslipError(
            f"Images need an --encoder, because its licence is your choice. Try {advice}."
        )
    found: dict[str, AnyEncoder] = {}
    for record in map(find_encoder, names):
        if found.setdefault(record.name, record).weights != record.weights:
            raise CoverslipError(f"Two encoders are named {record.name!r}. Rename one's folder.")
    return list(found.values())


def list_encoders() -> "pd.DataFrame":
    """One row an encoder, with its size, tiling and licence."""
    import pandas as pd

    return pd.DataFrame(
        {
            "name": record.name,
            "parameters": record.parameters,
            "width": record.width,
            "tile_px": tile_encoder_of(record).tile_px,
            "mpp": tile_encoder_of(record).mpp,
            "licence": record.licence,
            "commercial_use": record.commercial_use,
            "about": record.about,
            "gated": record.weights.gated,
            "weights": record.weights.origin,
        }
        for record in (*CATALOGUE.values(), *REGISTERED.values())
    )
