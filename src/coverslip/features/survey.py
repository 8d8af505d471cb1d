"""A quick look at every input file, before anything is spent on it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from coverslip.cohort.sources import Sample, Source
from coverslip.errors import FileError, count, some
from coverslip.features.feature_set import FeatureSet
from coverslip.features.files import open_feature_files
from coverslip.ledger import Ledger
from coverslip.settings import Settings
from coverslip.slides.formats import open_slide, resolve_mpp
from coverslip.store.keys import fingerprint
from coverslip.threads import available_cores, ordered_map


@dataclass
class Survey:
    source: Source
    contents: dict[str, str] = field(default_factory=dict)
    """A key for the content of each usable sample."""
    scales: dict[str, float] = field(default_factory=dict)
    """Each slide's microns per level-0 pixel."""
    features: FeatureSet | None = None
    """Where the source is feature files."""


def survey(source: Source, wanted: Iterable[str], settings: Settings, ledger: Ledger) -> Survey:
    samples = [source.samples[name] for name in sorted(set(wanted))]
    if source.kind == "features":
        features, contents = open_feature_files(samples, ledger)
        return Survey(source, contents, features=features)

    found, given = Survey(source), []

    def look(sample: Sample) -> str | FileError:
        try:
            if source.kind == "patches":
                return fingerprint(sample.path)
            with open_slide(sample.path) as slide:
                found.scales[sample.id] = mpp = resolve_mpp(slide, settings.slide_mpp)
                if not slide.claimed_mpp or slide.claimed_mpp[0] != mpp:
                    given.append(sample.id)
                return slide.fingerprint()
        except OSError as error:
            return FileError(f"{sample.path}: cannot be read ({error.strerror}). Check the file.")
        except FileError as error:
            return error

    looks = ordered_map(look, samples, settings.workers or available_cores())
    for sample, content in zip(samples, looks, strict=True):
        if isinstance(content, FileError):
            ledger.fail(sample.id, content)
        else:
            found.contents[sample.id] = content
    if given:
        ledger.rule(
            f"--slide-mpp {settings.slide_mpp:g} is the scale of {count(len(given), 'slide')} "
            f"with none in the file: {some(sorted(given), 3)}."
        )
    if not found.contents:
        raise ledger.nothing_left()
    return found
