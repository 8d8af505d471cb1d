"""Time and memory of the slide encoders, with random weights."""

from measure import header, measure, row


def speed(sizes=(1_000, 10_000, 40_000)):
    header("Slide encoders", "encoder", "tiles", "blocks", "seconds", "peak MB")
    for name in ("titan", "gigapath-slide"):
        for tiles in sizes:
            # Every block costs the same and reuses the same memory, so one shows both.
            blocks = 1 if tiles > 20_000 else None
            found = measure("slide_encoder", encoder=name, tiles=tiles, blocks=blocks)
            row(name, f"{tiles:,}", blocks or "all", found["seconds"], f"{found['peak_mb']:,.0f}")
