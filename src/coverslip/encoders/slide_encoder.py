"""A slide encoder that is ready to run."""

import numpy as np
import torch

from coverslip.encoders.networks import load_network
from coverslip.encoders.record import SlideEncoder


class SlidePooler:
    def __init__(self, record: SlideEncoder, device: torch.device) -> None:
        self._network, self._device = load_network(record).to(device), device

    @torch.inference_mode()
    def __call__(self, features: np.ndarray, coords: np.ndarray, span0_px: float) -> np.ndarray:
        """Map (tiles, width) and the tiles' level-0 corners to one vector, in float32."""
        cells = np.rint(coords / span0_px)
        order = np.lexsort(cells.T)  # LongNet depends on the order, which is fixed as row by row
        if (np.diff(order) != 1).any():
            features, cells = features[order], cells[order]
        inputs = (
            torch.as_tensor(a, dtype=torch.float32).to(self._device) for a in (features, cells)
        )
        return self._network(*inputs).cpu().numpy()
