"""Runs the benchmarks and prints their tables, which also go to work/results.

Usage: run.py [accuracy] [speed] [SCRIPT] [SCRIPT.FUNCTION]. With no name, all of them run.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

HERE = Path(__file__).parent
RESULTS = HERE / "work/results"

# Nothing here is timed, so these run side by side, each on one core. The longest come first.
ACCURACY = [
    *("robustness.hardening", "cells.accuracy", "simulations.networks", "training.accuracy"),
    *("training.classic", "simulations.linear", "robustness.encoders", "robustness.adapters"),
    *("robustness.scanners", "probes.raters", "masks.artefacts"),
]
# Each of these has the machine to itself. Some need the model of `cells.accuracy`.
SPEED = [
    *("commands.start", "commands.every_command", "embedding.reading", "embedding.encoders"),
    *("training.speed", "probes.speed", "viewer.speed", "cells.detect", "cells.post_processing"),
    *("robustness.speed", "scale.many", "embedding.memory", "embedding.stain", "embedding.tissue"),
    *("training.memory", "probes.memory", "slide_encoders.speed", "scale.cluster"),
]


def run_part(part, cores):
    """Whether the part ran to its end. One that fails does not stop the others."""
    script, function = part.split(".")
    code = f"import os; os.sched_setaffinity(0, {cores}); import {script}; {script}.{function}()"
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", code], cwd=HERE, capture_output=True, text=True)
    text = f"## {part} ({(time.perf_counter() - started) / 60:.1f} min)\n{done.stdout}"
    if done.returncode:
        text += f"\nFAILED:\n{done.stderr[-3000:]}"
    (RESULTS / f"{part}.md").write_text(text)
    print(text, flush=True)
    return done.returncode == 0


def side_by_side(parts, cores):
    free = SimpleQueue()
    for core in cores:
        free.put(core)

    def on_a_free_core(part):
        core = free.get()
        ended = run_part(part, {core})
        free.put(core)
        return ended

    with ThreadPoolExecutor(len(cores)) as pool:
        return list(pool.map(on_a_free_core, parts))


def main(names):
    known = {}
    for group, parts in (("accuracy", ACCURACY), ("speed", SPEED)):
        known |= {part: {group, part, part.split(".")[0]} for part in parts}
    if unknown := names.difference(*known.values()):
        sys.exit(f"No benchmark is called {', '.join(unknown)}. Choose from: {', '.join(known)}")
    untimed, timed = (
        [part for part in parts if not names or names & known[part]] for parts in (ACCURACY, SPEED)
    )
    RESULTS.mkdir(parents=True, exist_ok=True)
    cores = os.sched_getaffinity(0)
    ended = side_by_side(untimed, cores) + [run_part(part, cores) for part in timed]
    if failed := [part for part, own in zip(untimed + timed, ended, strict=True) if not own]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(set(sys.argv[1:]))
