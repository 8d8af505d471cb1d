"""`run` on many small slides, with a tiny random network so that all else shows."""

import json
import os
import sys
import threading
import time
from pathlib import Path

import psutil
import torch

import coverslip.workflows.run

job, open_files = json.loads(sys.argv[1]), [0]
folder = Path(job["folder"])


def watch():
    while True:
        open_files[0] = max(open_files[0], psutil.Process().num_fds())
        time.sleep(0.1)


def stop(*_):
    print("{}", flush=True)
    os._exit(0)


if job.get("until_training"):
    coverslip.workflows.run.compare = stop
torch.manual_seed(0)
layers = torch.nn.Conv2d(3, 64, 8, 8), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1)
network = torch.nn.Sequential(*layers, torch.nn.Flatten())
coverslip.register_encoder(
    "tiny", network, input_px=32, tile_px=128, mpp=2, mean_rgb=(0.7,) * 3, std_rgb=(0.2,) * 3
)
threading.Thread(target=watch, daemon=True).start()
inputs = folder / "slides", folder / "table.csv"
result = coverslip.run(*inputs, target="label", encoder="tiny", out=folder / "out")
summary = json.loads((result.out / "coverslip-summary.json").read_text())
print(json.dumps(summary | {"files": open_files[0], "page_mb": result.report.stat().st_size / 1e6}))
