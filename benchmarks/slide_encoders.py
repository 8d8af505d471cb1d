"""Time and memory of the slide encoders, with random weights. Prints a Markdown table.

Usage: slide_encoders.py [TILES...]
"""

import sys

from measure import header, measure, row

header("Slide encoders", "encoder", "tiles", "blocks", "seconds", "peak MB")
for tiles in map(int, sys.argv[1:] or (1_000, 10_000, 100_000)):
    for name in ("gigapath-slide", "titan"):
        # Every block costs the same and reuses the same memory, so one shows both.
        blocks = 1 if tiles > 20_000 else None
        found = measure("slide_encoder", encoder=name, tiles=tiles, blocks=blocks)
        row(name, f"{tiles:,}", blocks or "all", found["seconds"], f"{found['peak_mb']:,.0f}")
