"""An encoder alone, on a batch that is already in memory, in each way that we know to run it."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import torch

from coverslip.encoders.networks import load_network
from coverslip.encoders.registry import find_encoder
from coverslip.encoders.tile_encoder import TileEncoder
from coverslip.runtime.device import cpu_has_bfloat16
from coverslip.threads import available_cores

job = json.loads(sys.argv[1])
encoder, cores = find_encoder(job["encoder"]), available_cores()


def speed(forward, batch, streams, dtype=torch.float32):
    torch.set_num_threads(cores // streams)
    images = (255 * torch.rand(batch, 224, 224, 3)).to(dtype).permute(0, 3, 1, 2)

    @torch.inference_mode()
    def stream(_):
        forward(images)
        done, started = 0, time.perf_counter()
        while time.perf_counter() - started < 4:
            forward(images)
            done += batch
        return done / (time.perf_counter() - started)

    with ThreadPoolExecutor(streams) as pool:
        return sum(pool.map(stream, range(streams)))


tuned = TileEncoder(encoder, torch.device("cpu")).forward
loaded_mb = psutil.Process().memory_info().rss / 1e6
network = load_network(encoder).to(memory_format=torch.channels_last)
ways = {
    f"ours ({tuned.precision}), batch {n}": speed(tuned, n, cores, torch.uint8) for n in (1, 4, 8)
}
ways["PyTorch, batch 32"] = speed(network, 32, 1)
ways["PyTorch, batch 2 a core"] = speed(network, 2, cores)
if cpu_has_bfloat16():
    network.bfloat16()
    ways["PyTorch, all bfloat16"] = speed(lambda images: network(images.bfloat16()), 4, cores)
square = torch.randn(1024, 1024)
peak = speed(lambda images: square @ square, 1, 1) * 2 * 1024**3
facts = {"peak_flops": peak, "loaded_mb": loaded_mb}
print(json.dumps({"ways": ways, **facts}))
