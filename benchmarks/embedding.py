"""Coverslip beside LazySlide: reading, embedding and memory."""

import time

from measure import PEER_PYTHON, header, measure, rate, row
from pyramids import WORK, slide, write_slide

from coverslip.encoders.registry import find_encoder
from coverslip.runtime.device import cpu_has_bfloat16
from coverslip.slides.grid import Tiling
from coverslip.stream.plan import SlideJob, plan_slide
from coverslip.threads import available_cores

FULL, PART, TRIAL, WARM_UP = 5500, 400, 100, 12
CORES = available_cores()


def peer(magnification, tiles, options, encoder=None):
    slides = {"slide": slide(magnification, tiles), "warm_up": slide(magnification, WARM_UP)}
    return measure("peer", PEER_PYTHON, encoder=encoder, options=options, **slides)


def compared(ours, default, best):
    rates = rate(ours), rate(default), max(rate(default), rate(best))
    return *rates, *(f"{rates[0] / other:.2f}x" for other in rates[1:])


COMPARED = "Coverslip", "LazySlide defaults", "LazySlide best", "over defaults", "over best"


def reading():
    header("Tissue and tiles, tiles/s", "slide", "tiles (ours, theirs)", *COMPARED, "its best")
    for magnification in (20, 40):
        ours = measure("ours", slide=slide(magnification, FULL))
        default = peer(magnification, FULL, {"reader": "openslide"})
        choices = [{"reader": name, "num_workers": CORES} for name in ("openslide", "tiffslide")]
        choices.append({"reader": "fastslide"})  # it hangs in a DataLoader's forked workers
        results = [(peer(magnification, FULL, options), options) for options in choices]
        best, options = max(results, key=lambda pair: rate(pair[0]))
        tiles = f"{ours['tiles']:,}, {default['tiles']:,}"
        row(f"{magnification}x", tiles, *compared(ours, default, best), options)


def encoders():
    small = {"batch_size": 4, "reader": "fastslide"}
    choices = [small, small | {"reader": "openslide", "num_workers": 1}, small | {"compile": True}]
    choices += [options | {"amp": True} for options in choices if cpu_has_bfloat16()]
    notes = []
    header("End to end, tiles/s", "encoder", "slide", *COMPARED, "bare", "of bare", "its best")
    for encoder in ("resnet50", "dinov2-small"):
        bare = measure("bare", encoder=encoder)
        fastest = max(bare["ways"].values())
        trials = [(rate(peer(20, TRIAL, options, encoder)), options) for options in choices]
        options = max(trials, key=lambda pair: pair[0])[1]
        for magnification in (20, 40):
            ours = measure("ours", slide=slide(magnification, PART), encoder=encoder)
            default = peer(magnification, PART, {"reader": "openslide"}, encoder)
            best = peer(magnification, PART, options, encoder)
            cells = *compared(ours, default, best), fastest, f"{rate(ours) / fastest:.0%}"
            row(encoder, f"{magnification}x", *cells, options)
        ways = ", ".join(f"{way} {speed:.1f}" for way, speed in bare["ways"].items())
        notes.append(
            f"{encoder}: {ways}. It takes {find_encoder(encoder).gflop} GFLOP a tile, and a large "
            f"float32 product runs at {bare['peak_flops'] / 1e9:.0f} GFLOP/s. Loaded, the process "
            f"holds {bare['loaded_mb']:.0f} MB. LazySlide's trials: {trials}"
        )
    print("", *notes, sep="\n")


def memory():
    header("Peak memory, with the reader process", "encoder", "slide", "tiles", "MB", "tiles/s")
    jobs = [(None, 20, FULL), (None, 20, 10 * FULL)]
    jobs += [("resnet18", 20, 300), ("resnet18", 20, 3000)]
    for encoder, magnification, tiles in jobs:
        ours = measure("ours", slide=slide(magnification, tiles), encoder=encoder)
        cells = f"{ours['tiles']:,}", round(ours["peak_mb"]), rate(ours)
        row(encoder or "none", f"{magnification}x", *cells)


def tissue():
    path = WORK / "100000x80000.svs"
    if not path.exists():
        write_slide(path, 40, 417, 334)
    header("From the file to its list of tiles", "slide", "seconds")
    started = time.perf_counter()
    plan_slide(SlideJob("s", path, 0.25, (Tiling(256, 0.5),)))
    row("100,080 by 80,160 px", f"{time.perf_counter() - started:.2f}")


def stain():
    header("Stain normalisation with resnet18", "method", "tiles/s", "added time")
    jobs = {"slide": slide(20, 1000), "encoder": "resnet18"}
    methods = ("none", "reinhard", "macenko", "vahadane")
    rates = {method: rate(measure("ours", stain=method, **jobs)) for method in methods}
    for method, speed in rates.items():
        row(method, speed, f"{rates['none'] / speed - 1:.1%}")
