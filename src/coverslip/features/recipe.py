"""All that decides a sample's features, apart from the sample itself."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from coverslip.cohort.sources import Source
from coverslip.encoders.record import AnyEncoder, Encoder, SlideEncoder, tile_encoder_of
from coverslip.encoders.registry import find_encoders
from coverslip.encoders.weights import identified, look_in, parts_of
from coverslip.errors import CoverslipError
from coverslip.ledger import Ledger
from coverslip.settings.sources import EmbedSettings
from coverslip.slides import tissue
from coverslip.slides.grid import Tiling
from coverslip.store.folder import file_name
from coverslip.store.keys import key_of
from coverslip.stream.plan import Reading

if TYPE_CHECKING:
    from coverslip.stain.normaliser import Normaliser

# Features can stand in for each other if these agree. Which tiles were chosen may differ.
_DEFINING = (
    "encoder",
    "width",
    "network",
    "input",
    "tile_px",
    "mpp",
    "scale",
    "icc",
    "stain",
    "columns",
)
_IN_WORDS = {
    "columns": "other columns",
    "network": "weights or preprocessing",
    "stain": "stain normalisation",
}
_FOR_SLIDES = ("tile_px", "tissue", "min_focus", "max_whitespace")
_FOR_IMAGES = ("encoder", "mpp", "weights", "icc", "stain", "stain_target")


@dataclass(frozen=True)
class Recipe:
    record: AnyEncoder
    tiling: Tiling | None
    """None for patches, which are embedded whole."""
    reading: Reading
    stain: "Normaliser | None"
    stain_by_tile: bool = False
    """A slide's tiles are each measured alone, as patches are."""

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def encoder(self) -> Encoder:
        return tile_encoder_of(self.record)

    @property
    def slide_encoder(self) -> SlideEncoder | None:
        return self.record if isinstance(self.record, SlideEncoder) else None

    @cached_property
    def of_tiles(self) -> "Recipe":
        return replace(self, record=self.encoder)

    @cached_property
    def facts(self) -> dict[str, Any]:
        facts = {
            "encoder": self.name,
            "width": self.record.width,
            "network": self.record.identity(),
            "input": "slides" if self.tiling else "patches",
            "icc": self.reading.icc,
            "stain": self.stain and asdict(self.stain),
        }
        if self.tiling:
            facts |= self.tiling._asdict() | asdict(self.reading) | {"selection": tissue.METHOD}
        return facts | ({"stain_by": "tile"} if self.stain_by_tile else {})

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any], record: AnyEncoder) -> "Recipe":
        from coverslip.stain.normaliser import Normaliser

        return cls(
            identified(record),
            Tiling(facts["tile_px"], facts["mpp"]) if facts["input"] == "slides" else None,
            Reading(**{f.name: facts[f.name] for f in fields(Reading) if f.name in facts}),
            Normaliser(**facts["stain"]) if facts["stain"] else None,
        )

    @cached_property
    def key(self) -> str:
        return key_of(self.facts)


def folder_name(facts: Mapping[str, Any]) -> str:
    return f"{file_name(facts['encoder'])}-{key_of(facts)[:10]}"


def differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """How two recipes' facts differ, in words. Empty if their features can be mixed."""
    return [
        _IN_WORDS.get(name) or f"{name} {one.get(name)} against {other.get(name)}"
        for name in _DEFINING
        if one.get(name) != other.get(name) and key_of(one.get(name)) != key_of(other.get(name))
    ]


def _refuse_idle(source: Source, settings: EmbedSettings) -> None:
    idle = {"slides": (), "patches": _FOR_SLIDES, "features": _FOR_SLIDES + _FOR_IMAGES}
    flags = [
        f"--{name.replace('_', '-')}"
        for name in idle[source.kind]
        if getattr(settings, name) != EmbedSettings.model_fields[name].default
        and not (name == "encoder" and source.encoders)
    ]
    if flags:
        raise CoverslipError(f"{source.path}: holds {source.kind}. Leave out {', '.join(flags)}.")
    if settings.stain_target and settings.stain == "none":
        raise CoverslipError("--stain-target needs --stain: reinhard, macenko or vahadane.")


def _tiling(record: AnyEncoder, settings: EmbedSettings, ledger: Ledger) -> Tiling:
    encoder = tile_encoder_of(record)
    tiling = Tiling(encoder.tile_px, encoder.mpp)
    if record is encoder:
        tiling = Tiling(settings.tile_px or tiling.tile_px, settings.mpp or tiling.mpp)
    takes = "takes" if record is encoder else f"always takes {encoder.name}'s features of"
    side_um = tiling.tile_px * tiling.mpp * encoder.seen_share
    crop = f", and sees the central {side_um:g} µm of each" if encoder.resize_px else ""
    ledger.rule(
        f"{record.name} {takes} tiles of {tiling.tile_px} px at {tiling.mpp:g} µm/px{crop}."
    )
    return tiling


def choose_recipes(
    source: Source, settings: EmbedSettings, ledger: Ledger, *, fetch: bool = True
) -> list[Recipe]:
    """Without `fetch` no weights are touched, and the recipes' keys mean nothing."""
    _refuse_idle(source, settings)
    if source.kind == "features":
        return []
    records, stain = look_in(settings.weights, find_encoders(settings.encoder)), None
    for record in records:
        if isinstance(record, SlideEncoder) and source.kind == "patches":
            raise CoverslipError(
                f"{source.path}: holds patches, and {record.name} takes whole slides. "
                f"Pass --encoder {record.tiles.name}."
            )
        ledger.say(record.terms)
    for part in parts_of(records) if settings.weights else ():
        ledger.rule(f"The weights of {part.name} are from {part.weights.path or 'the hub'}.")
    records = list(map(identified, records)) if fetch else records
    reading = Reading(**{field.name: getattr(settings, field.name) for field in fields(Reading)})
    if settings.stain != "none":
        from coverslip.stain.normaliser import Normaliser

        stain = Normaliser.towards(settings.stain, settings.stain_target)
        target = settings.stain_target.name if settings.stain_target else "a published target"
        ledger.rule(
            f"Each image's stain is moved to {target} by {settings.stain.title()}'s method."
        )
    if source.kind == "patches":
        stated = f" Their scale is noted as {settings.mpp:g} µm/px." if settings.mpp else ""
        ledger.rule("Each patch is embedded whole." + stated)
        return [Recipe(record, None, reading, stain) for record in records]
    return [Recipe(r, _tiling(r, settings, ledger), reading, stain) for r in records]
