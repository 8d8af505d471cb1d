"""A quick look at every input file, before anything is spent on it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coverslip.cohort.region_files import find_regions
from coverslip.cohort.sources import Sample, Source
from coverslip.errors import FileError, count, some
from coverslip.features.feature_set import FeatureSet
from coverslip.features.files import open_feature_files
from coverslip.features.recipe import Recipe
from coverslip.features.remembered import Remembered
from coverslip.ledger import Ledger
from coverslip.settings.sources import Settings, SourceSettings
from coverslip.slides.flat_images import verify_patch
from coverslip.slides.formats import is_one_file
from coverslip.slides.grid import Tiling, tile_geometry
from coverslip.slides.opening import Scale, open_slide, resolve_scale
from coverslip.slides.preview import Preview
from coverslip.slides.regions import Regions
from coverslip.store.keys import fingerprint, key_of
from coverslip.stream.plan import Reading, SlideJob
from coverslip.threads import available_cores, ordered_map


@dataclass(frozen=True)
class SlideFacts:
    scale: Scale
    regions: Regions
    format: str
    width: int
    height: int
    levels: int
    magnification: float | None
    has_profile: bool

    @property
    def area_um2(self) -> float:
        return self.width * self.height * self.scale.mpp**2


@dataclass
class Survey:
    source: Source
    contents: dict[str, str] = field(default_factory=dict)
    """A key for the content of each usable sample."""
    slides: dict[str, SlideFacts] = field(default_factory=dict)
    features: list[FeatureSet] = field(default_factory=list)
    """Where the source is feature files."""
    patch_sides: set[int] = field(default_factory=set)
    rejected: dict[str, Preview] = field(default_factory=dict)
    """Slides that then turned out to have no usable tissue, for the contact sheet."""

    def key(self, sample: str) -> str:
        """Of all that a slide brings to its results."""
        facts = self.slides[sample]
        return key_of(self.contents[sample], facts.scale.mpp, facts.regions.key())

    def job(
        self,
        sample: str,
        tilings: tuple[Tiling, ...],
        reading: Reading,
        calibrate: Callable[[np.ndarray], Any] | None = None,
    ) -> SlideJob:
        facts, path = self.slides[sample], self.source.samples[sample].path
        place = sample, path, facts.scale.mpp
        return SlideJob(*place, tilings, reading, facts.regions, calibrate, key=self.key(sample))

    def job_for(self, sample: str, recipes: list[Recipe]) -> SlideJob:
        tilings = tuple(sorted({recipe.tiling for recipe in recipes if recipe.tiling}))
        stain = recipes[0].stain
        return self.job(sample, tilings, recipes[0].reading, stain.fit if stain else None)


def survey_features(
    source: Source, wanted: Iterable[str], settings: Settings, ledger: Ledger
) -> Survey:
    ledger.stage("opening")
    find_regions(source, settings, ledger)  # refuses any
    found, names = Survey(source), sorted(set(wanted))
    for name, own in (source.encoders or {"": source}).items():
        samples = [own.samples[sample] for sample in names]
        features = open_feature_files(samples, ledger, settings.memory_gb)
        if name and "network" not in features.recipe:
            features.recipe["encoder"] = name
        if len(source.encoders) > 1:
            features.release()
        found.features.append(features)
        names = [sample for sample in names if sample in features.contents]
    found.contents = {sample: found.features[0].contents[sample] for sample in names}
    return found


def survey(
    source: Source,
    wanted: Iterable[str],
    tilings: list[Tiling],
    icc: bool,
    scales: Mapping[str, float],
    settings: SourceSettings,
    ledger: Ledger,
) -> Survey:
    """Of slides or patches. `scales` are the table's, which override the files' own."""
    ledger.stage("opening")
    samples = [source.samples[name] for name in sorted(set(wanted))]
    found, regions = Survey(source), find_regions(source, settings, ledger)

    known = Remembered(source, tilings, icc, settings.slide_mpp)

    def look_at_slide(sample: Sample) -> str:
        own = regions[sample.id]
        stamp = (
            None
            if own.key() or settings.keep_regions
            else known.stamp(sample, scales.get(sample.id))
        )
        if recalled := known.recall(sample, stamp):
            content, scale, *facts = recalled
            found.slides[sample.id] = SlideFacts(Scale(*scale), own, *facts)
            return content
        with open_slide(sample.path, icc=icc, pixels=False) as slide:
            scale = resolve_scale(slide, settings.slide_mpp, scales.get(sample.id))
            for tiling in tilings:
                tile_geometry(slide, scale.mpp, tiling)
            if settings.keep_regions and not own.keep:
                raise FileError(f"{sample.path}: --keep-regions has no file of its name. Add one.")
            own.verify(slide)
            base, content = slide.levels[0], slide.fingerprint()
        facts = [slide.format, base.width, base.height, len(slide.levels)]
        facts += [slide.magnification, bool(slide.icc_profile)]
        found.slides[sample.id] = SlideFacts(scale, own, *facts)
        if is_one_file(sample.path, slide.format):
            known.keep(sample, stamp, [content, scale, *facts])
        return content

    def look(sample: Sample) -> str | FileError:
        try:
            if source.kind == "slides":
                return look_at_slide(sample)
            found.patch_sides.update(verify_patch(sample.path))
            return fingerprint(sample.path)
        except Exception as error:
            return FileError.about(sample.path, error)

    looks = ordered_map(look, samples, source.at_once(settings.workers or available_cores()))
    for sample, content in zip(samples, looks, strict=True):
        if isinstance(content, FileError):
            ledger.fail(sample.id, content)
        else:
            found.contents[sample.id] = content
    known.save()
    if not found.contents:
        raise ledger.nothing_left()
    found.slides = {name: found.slides[name] for name in found.contents if name in found.slides}
    _note_choices(found.slides, icc, ledger)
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
