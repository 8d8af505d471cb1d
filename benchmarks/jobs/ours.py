"""Coverslip on one slide, at its defaults. The clock starts after the imports."""

import json
import sys
import tempfile
import time

from coverslip import read_features, read_tiles

job = json.loads(sys.argv[1])
if job.get("encoder"):
    from coverslip import embed

    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        (folder,) = embed(
            job["slide"], encoder=job["encoder"], stain=job.get("stain"), out=out
        ).folders.values()
        seconds = time.perf_counter() - started
        tiles = len(read_features(next(folder.glob("*.h5"))).features)
else:
    started = time.perf_counter()
    tiles = sum(len(batch.pixels) for batch in read_tiles(job["slide"]))
    seconds = time.perf_counter() - started
print(json.dumps({"tiles": tiles, "seconds": seconds}))
