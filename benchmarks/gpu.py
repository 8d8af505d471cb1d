"""Coverslip beside the usual recipe, on a GPU, with random weights. Prints a Markdown table.

Usage: gpu.py [DEVICE [TILES [ENCODER...]]]

The usual recipe is OpenSlide's `read_region` in a DataLoader on all cores, PIL's transforms and
autocast. It is given our tiles' places. Both clocks start once the model is on the device.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

import openslide
import safetensors.torch
import timm
import torch
from measure import header, row
from pyramids import slide
from torchvision import transforms

import coverslip
from coverslip.encoders.catalogue import CATALOGUE
from coverslip.encoders.tile_encoder import TileEncoder
from coverslip.encoders.weights import look_in
from coverslip.runtime.cuda_steps import seconds_for
from coverslip.runtime.device import choose_device
from coverslip.runtime.tuning import batch_size
from coverslip.threads import available_cores

SHAPES = {"kaiko-s16": "ViT-S/16", "kaiko-b16": "ViT-B/16", "uni": "ViT-L/16"}
COMPARED_TILES = 16


class Regions(torch.utils.data.Dataset):
    def __init__(self, path, stored, record):
        self.path, self.slide, self.coords = path, None, stored.coords.tolist()
        self.size = (stored.attrs["tile_px_level0"],) * 2
        colours = transforms.Normalize(record.mean_rgb, record.std_rgb)
        self.transform = transforms.Compose(
            [transforms.Resize(224), transforms.ToTensor(), colours]
        )

    def __len__(self):
        return len(self.coords)

    def __getitem__(self, index):
        self.slide = self.slide or openslide.OpenSlide(self.path)
        return self.transform(
            self.slide.read_region(self.coords[index], 0, self.size).convert("RGB")
        )


@torch.inference_mode()
def usual_rate(regions, network, device):
    on_gpu = device.type == "cuda"
    loader = torch.utils.data.DataLoader(
        regions, batch_size(device), num_workers=available_cores(), pin_memory=on_gpu
    )
    with torch.autocast(device.type, torch.float16, enabled=on_gpu):
        network(torch.zeros(batch_size(device), 3, 224, 224, device=device)).cpu()
        started = time.perf_counter()
        vectors = [network(batch.to(device, non_blocking=True)).float().cpu() for batch in loader]
    return sum(map(len, vectors)) / (time.perf_counter() - started)


class Messages(logging.Handler):
    def emit(self, record):
        if record.getMessage().startswith("Embedding "):
            self.loaded = time.time()
        elif record.getMessage().startswith("Embedded "):
            self.shares = record.getMessage().partition("time: ")[2].partition(".")[0]


@torch.inference_mode()
def compare(name, device, tiles, folder, messages):
    record = CATALOGUE[name]
    options = {**record.options} | ({"init_values": 0.5} if "init_values" in record.options else {})
    network = timm.create_model(record.architecture, num_classes=0, **options).eval()
    weights = folder / f"random-{name}.safetensors"
    safetensors.torch.save_file(network.state_dict(), weights)
    network, size = network.to(device), batch_size(device)
    forward = TileEncoder(*look_in(weights, [record]), device, size, tiles).forward
    for magnification in (20, 40):
        path, started = slide(magnification, tiles), time.time()
        result = coverslip.embed(
            path, encoder=name, weights=weights, device=str(device), out=folder / "out"
        )
        ended = time.time()
        stored = coverslip.read_features(result.folders[name] / f"{path.stem}.h5")
        ours, regions = (
            len(stored.features) / (ended - messages.loaded),
            Regions(path, stored, record),
        )
        usual = usual_rate(regions, network, device)
        images = torch.stack([regions[i] for i in range(min(COMPARED_TILES, len(regions)))]).to(
            device
        )
        exact = network(images).cpu()
        cosine = torch.cosine_similarity(torch.tensor(stored.features[: len(exact)]), exact).min()
        batch = images[torch.arange(size) % len(images)].contiguous(
            memory_format=torch.channels_last
        )
        bare = size / seconds_for(getattr(forward, "full_step", network), batch)
        ratios = f"{ours / usual:.2f}x", bare, f"{ours / bare:.0%}", f"{cosine:.4f}"
        row(
            SHAPES[name],
            f"{magnification}x",
            ours,
            usual,
            *ratios,
            messages.loaded - started,
            messages.shares,
        )


if __name__ == "__main__":
    device = choose_device(sys.argv[1] if len(sys.argv) > 1 else "cuda")
    tiles = int(sys.argv[2]) if len(sys.argv) > 2 else 30_000
    logging.getLogger("coverslip").addHandler(messages := Messages())
    logging.getLogger("coverslip").setLevel(logging.INFO)
    title = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    columns = "Coverslip", "usual", "over usual", "bare", "of bare", "cosine", "load, s", "time"
    header(
        f"{title}, {available_cores()} cores, random weights: tiles/s", "shape", "slide", *columns
    )
    for name in sys.argv[3:] or SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, device, tiles, Path(folder), messages)
