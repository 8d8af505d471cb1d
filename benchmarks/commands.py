"""The time of whole commands and of single steps, at one size and at ten times that.

Usage: commands.py [start] [check] [tissue] [stain]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time

import pandas as pd
from measure import header, measure, rate, row
from pyramids import WORK, slide, write_slide

import coverslip
from coverslip.slides.grid import Tiling
from coverslip.stream.plan import SlideJob, plan_slide


def seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return f"{time.perf_counter() - started:.2f}"


def command(*arguments):
    line = [sys.executable, "-m", "coverslip", *map(str, arguments)]
    return seconds(subprocess.run, line, check=True, capture_output=True)


def start():
    header("Start-up and the demo", "command", "seconds")
    row("--help", command("--help"))
    with tempfile.TemporaryDirectory() as out:
        row("demo", command("demo", "--out", out))


def check():
    header("check, with a table", "slides", "command line, s", "Python, s")
    for number in (100, 1000):
        # Links to one full-sized slide under one patient: each is opened and hashed anew.
        folder = WORK / f"check-{number}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name in range(number):
            os.link(slide(40, 5500), folder / f"s{name}.svs")
        table = WORK / "check.csv"
        pd.DataFrame({"slide": [f"s{n}" for n in range(number)], "patient": "p"}).to_csv(table)
        row(number, command("check", folder, table), seconds(coverslip.check, folder, table))


def tissue():
    path = WORK / "100000x80000.svs"
    if not path.exists():
        write_slide(path, 40, 417, 334)
    header("From the file to its list of tiles", "slide", "seconds")
    row("100,080 by 80,160 px", seconds(plan_slide, SlideJob("s", path, 0.25, (Tiling(256, 0.5),))))


def stain():
    header("Stain normalisation with resnet18", "method", "tiles/s", "added time")
    jobs = {"slide": slide(20, 1000), "encoder": "resnet18"}
    methods = ("none", "reinhard", "macenko", "vahadane")
    rates = {method: rate(measure("ours", stain=method, **jobs)) for method in methods}
    for method, speed in rates.items():
        row(method, speed, f"{rates['none'] / speed - 1:.1%}")


if __name__ == "__main__":
    slide(20, 12)
    for part in (start, check, tissue, stain):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
