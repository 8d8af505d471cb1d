"""`coverslip demo`: the main job on a small synthetic cohort."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from coverslip.settings.commands import DemoSettings
from coverslip.slides.geojson import to_geojson
from coverslip.slides.phantom import MPP, draw_phantom
from coverslip.slides.writer import write_pyramid
from coverslip.store.folder import OutputFolder
from coverslip.threads import available_cores, ordered_map
from coverslip.workflows.run import OWNED, RunResult, run

log = logging.getLogger("coverslip")

_PATIENTS, _WITH_TWO_SLIDES = 30, 6


def write_phantom_cohort(folder: Path, patients: int, with_two_slides: int, seed: int) -> None:
    """Write slides/, cohort.csv and the truth: aggregates.csv and outlines/."""
    out = OutputFolder(folder, "demo", ["slides", "cohort.csv", "aggregates.csv", "outlines"])
    slides = [(p, s) for p in range(patients) for s in range(1 + (p < with_two_slides))]

    def draw(numbers: tuple[int, int]) -> tuple[dict[str, str], list[tuple[Any, ...]]]:
        number, section = numbers
        patient, present = f"synthetic-{number + 1:02d}", number % 2 == 0
        name = f"{patient}-{'ab'[section]}"
        staining = np.random.default_rng([seed, number]).uniform(0.75, 1.25, 2)
        rng = np.random.default_rng([seed, number, section + 1])
        phantom = draw_phantom(rng, present * int(rng.integers(1, 3)), staining)
        write_pyramid(folder / f"slides/{name}.svs", phantom.rgb, MPP, "Synthetic phantom")
        discs = np.array([shapely.Point(x, y).buffer(r) for x, y, r in phantom.aggregates], object)
        labels = [{"classification": {"name": "Planted aggregate"}}] * len(discs)
        out.write(f"outlines/{name}.geojson", to_geojson(discs, labels, (0, 0)))
        row = {"slide": name, "patient": patient, "tls": "present" if present else "absent"}
        return row, [(name, *aggregate) for aggregate in phantom.aggregates]

    out.claim()
    rows, planted = zip(*ordered_map(draw, slides, available_cores()), strict=True)
    out.write("cohort.csv", pd.DataFrame(rows))
    truth = [aggregate for own in planted for aggregate in own]
    out.write("aggregates.csv", pd.DataFrame(truth, columns=["slide", "x", "y", "radius_px"]))
    out.finish({"synthetic": True})


def demo(**options: Any) -> RunResult:
    """Draw a phantom cohort and run the main job. The keywords are those of `DemoSettings`."""
    settings = DemoSettings.parse(options)
    OutputFolder(settings.out, "run", OWNED)  # refuses a folder in use before anything is drawn
    phantom = settings.out.absolute() / "phantom"
    log.info("Drawing a synthetic cohort of %d patients in %s.", _PATIENTS, phantom)
    write_phantom_cohort(phantom, _PATIENTS, _WITH_TWO_SLIDES, settings.seed)
    return run(
        phantom / "slides",
        phantom / "cohort.csv",
        target="tls",
        annotations=phantom / "outlines",
        title="Demo on synthetic slides: planted lymphoid aggregates, no real patients",
        **settings.model_dump(),
    )
