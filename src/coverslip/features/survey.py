"""A quick look at every input file, before anything is spent on it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from coverslip.cohort.region_files import find_regions
from coverslip.cohort.sources import Sample, Source
from coverslip.errors import FileError, count, some
from coverslip.features.feature_set import FeatureSet
from coverslip.features.files import open_feature_files
from coverslip.features.recipe import Recipe
from coverslip.ledger import Ledger
from coverslip.settings import Settings
from coverslip.slides.flat_images import verify_patch
from coverslip.slides.formats import Scale, open_slide, resolve_scale
from coverslip.slides.grid import tile_geometry
from coverslip.slides.preview import Preview
from coverslip.slides.regions import Regions
from coverslip.store.keys import fingerprint
from coverslip.stream.plan import SlideJob
from coverslip.threads import available_cores, ordered_map


@dataclass(frozen=True)
class SlideFacts:
    format: str
    width: int
    height: int
    levels: int
    scale: Scale
    magnification: float | None
    has_profile: bool
    regions: Regions

    @property
    def area_um2(self) -> float:
        return self.width * self.height * self.scale.mpp**2


@dataclass
class Survey:
    source: Source
    contents: dict[str, str] = field(default_factory=dict)
    """A key for the content of each usable sample."""
    slides: dict[str, SlideFacts] = field(default_factory=dict)
    features: FeatureSet | None = None
    """Where the source is feature files."""
    rejected: dict[str, Preview] = field(default_factory=dict)
    """Slides that then turned out to have no usable tissue, for the contact sheet."""

    def job(self, sample: str, recipes: list[Recipe]) -> SlideJob:
        facts, path = self.slides[sample], self.source.samples[sample].path
        tilings = tuple(sorted({recipe.tiling for recipe in recipes if recipe.tiling}))
        reading, stain = recipes[0].reading, recipes[0].stain
        calibrate = stain.fit if stain else None
        return SlideJob(sample, path, facts.scale.mpp, tilings, reading, facts.regions, calibrate)


def survey(
    source: Source,
    wanted: Iterable[str],
    recipes: list[Recipe],
    scales: Mapping[str, float],
    settings: Settings,
    ledger: Ledger,
) -> Survey:
    """`scales` are the table's, which override the files' own."""
    samples = [source.samples[name] for name in sorted(set(wanted))]
    found, regions = Survey(source), find_regions(source, settings, ledger)
    if source.kind == "features":
        features, contents = open_feature_files(samples, ledger, settings.memory_gb)
        return Survey(source, contents, features=features)

    def look_at_slide(sample: Sample) -> str:
        own = regions[sample.id]
        with open_slide(sample.path, icc=recipes[0].reading.icc) as slide:
            scale = resolve_scale(slide, settings.slide_mpp, scales.get(sample.id))
            for tiling in filter(None, (recipe.tiling for recipe in recipes)):
                tile_geometry(slide, scale.mpp, tiling)
            if settings.keep_regions and not own.keep:
                raise FileError(f"{sample.path}: --keep-regions has no file of its name. Add one.")
            own.verify(slide)
            size = slide.levels[0].width, slide.levels[0].height, len(slide.levels)
            extras = slide.magnification, bool(slide.icc_profile), own
            found.slides[sample.id] = SlideFacts(slide.format, *size, scale, *extras)
            return slide.fingerprint()

    def look(sample: Sample) -> str | FileError:
        try:
            if source.kind == "slides":
                return look_at_slide(sample)
            verify_patch(sample.path)
            return fingerprint(sample.path)
        except Exception as error:
            return FileError.about(sample.path, error)

    looks = ordered_map(look, samples, settings.workers or available_cores())
    for sample, content in zip(samples, looks, strict=True):
        if isinstance(content, FileError):
            ledger.fail(sample.id, content)
        else:
            found.contents[sample.id] = content
    if not found.contents:
        raise ledger.nothing_left()
    found.slides = {name: found.slides[name] for name in found.contents if name in found.slides}
    _note_choices(found.slides, recipes[0].reading.icc, ledger)
    return found


def _note_choices(slides: dict[str, SlideFacts], icc: bool, ledger: Ledger) -> None:
    def note(chosen: list[str], text: str) -> None:
        if chosen:
            ledger.rule(text.format(count(len(chosen), "slide")) + f": {some(chosen, 3)}.")

    def conflicts(facts: SlideFacts) -> bool:
        # 20x is about 0.5 µm/px, and 40x about 0.25.
        return (
            bool(facts.magnification) and not 7 < facts.scale.mpp * (facts.magnification or 0) < 14
        )

    for origin, words in (("--slide-mpp", "--slide-mpp"), ("table", "The table")):
        given = [name for name, facts in slides.items() if facts.scale.origin == origin]
        note(given, words + " gives the scale of {}")
    note(
        [
            f"{n} ({f.magnification:g}x, {f.scale.mpp:.3g} µm/px)"
            for n, f in slides.items()
            if conflicts(f)
        ],
        "The header's magnification contradicts the µm/px of {}, and µm/px is trusted",
    )
    note(
        [name for name, facts in slides.items() if facts.has_profile],
        "The colour profile of {} is " + ("applied" if icc else "not applied, without --icc"),
    )
