"""A slide encoder with random weights, on random features of a square of tiles."""

import json
import math
import sys
import time

import torch

from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.slide_networks import LongNet, Titan

job = json.loads(sys.argv[1])
width, side = CATALOGUE[job["encoder"]].tiles.width, math.isqrt(job["tiles"])
network = (Titan if job["encoder"] == "titan" else LongNet)(width).eval()
network.blocks = network.blocks[: job["blocks"]]
places, features = torch.arange(job["tiles"]), torch.randn(job["tiles"], width)
started = time.perf_counter()
with torch.inference_mode():
    assert (
        network(features, torch.stack([places % side, places // side], 1).float()).isfinite().all()
    )
print(json.dumps({"seconds": time.perf_counter() - started}))
