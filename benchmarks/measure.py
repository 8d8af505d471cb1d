"""Running one timed job in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

HERE = Path(__file__).parent
PEER_PYTHON = HERE.parent / ".peers/bin/python"


def measure(script, python=sys.executable, **job):
    """Return what the script prints, with its whole time and the peak of its resident memory."""
    started, peak = time.perf_counter(), 0
    command = [python, HERE / "jobs" / f"{script}.py", json.dumps(job, default=str)]
    log = HERE / "work" / f"{os.getpid()}.log"
    with log.open("w") as errors:
        process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        while process.poll() is None:
            try:
                family = process, *process.children(recursive=True)
                peak = max(peak, sum(own.memory_info().rss for own in family))
            except psutil.Error:
                break
            time.sleep(0.2)
    output = process.communicate()[0]
    if process.returncode:
        raise SystemExit(f"{script} {job} failed:\n{log.read_text()[-3000:]}")
    log.unlink()
    result = json.loads(output.splitlines()[-1])
    return result | {"process_s": time.perf_counter() - started, "peak_mb": peak / 1e6}


def rate(result):
    return result["tiles"] / result["seconds"]


def row(*cells):
    print("| " + " | ".join(f"{c:,.1f}" if isinstance(c, float) else str(c) for c in cells) + " |")
    sys.stdout.flush()


def header(title, *cells):
    print(f"\n{title}\n")
    row(*cells)
    row(*["---"] * len(cells))
