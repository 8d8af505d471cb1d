"""The fastest forward pass that a device supports while staying true to float32."""

from contextlib import suppress

import torch

from coverslip.runtime.cuda_steps import speed_up
from coverslip.runtime.device import cpu_has_bfloat16, torch_threads
from coverslip.runtime.forward import TorchForward
from coverslip.runtime.network import Forward, Network
from coverslip.runtime.onnx_forward import NotExportable, OnnxForward

# Larger networks are all matrix products, which PyTorch does as fast, with no copy on the disk.
_ONNX_PARAMETERS = 50_000_000


def batch_size(device: torch.device, tile_px: int = 256) -> int:
    """A batch that then runs out of memory is halved."""
    if device.type == "cpu":
        return 4  # each core runs its own small batch, which then stays in its cache
    roomy = device.type == "cuda" and torch.cuda.mem_get_info(device)[0] > 20e9
    return max((128 if roomy else 64) // max(round((tile_px / 256) ** 2), 1), 8)


def tuned_forward(network: Network, device: torch.device, most: int, tiles_ahead: float) -> Forward:
    if device.type == "cpu":
        if cpu_has_bfloat16():
            return TorchForward(network, device, [torch.bfloat16], most)
        if network.parameters <= _ONNX_PARAMETERS:
            with suppress(NotExportable):
                return OnnxForward(network)
        return TorchForward(network, device, [], most)
    try:
        forward = TorchForward(network, device, [torch.float16, torch.bfloat16], most)
    except torch.OutOfMemoryError:
        raise TorchForward.too_small(device) from None
    if device.type == "cuda":
        # Compiled code is tied to the number of threads, which is one in the workers.
        with torch.cuda.device(device), torch_threads(1):
            speed_up(forward, network.key, most, tiles_ahead)
            torch.cuda.synchronize()
    return forward
