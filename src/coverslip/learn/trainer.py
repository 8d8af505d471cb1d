"""Training and applying any network that maps packed bags to logits and attention."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor, nn

from coverslip.learn.bags import Bags
from coverslip.learn.model import Output, Tensors, Training, balancing_weights, standardiser
from coverslip.learn.splits import inner_folds
from coverslip.runtime.device import torch_threads

_STOPPING_FOLDS = 5  # so a fifth of the training patients decide when to stop
_SCALING_TILES = 50_000
_NUMBERS_WORTH_THREADS = 150_000  # in a step; below it, threads only wait for each other
_PREDICTED_TILES, _PREDICTED_BAGS = 8_192, 32


class _Standardised(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, network: nn.Module, centre: np.ndarray, spread: np.ndarray) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("centre", torch.tensor(centre))
        self.register_buffer("spread", torch.tensor(spread))

    def forward(self, bags: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        device = self.centre.device
        tiles = torch.from_numpy(np.concatenate(bags, dtype=np.float32)).to(device)
        sizes = torch.tensor([len(bag) for bag in bags], device=device)
        return self.network(tiles.sub_(self.centre).div_(self.spread), sizes)


def _some_tiles(bag: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    return bag if len(bag) <= most else bag[np.sort(rng.choice(len(bag), most, replace=False))]


def _whole_batches(bags: Bags) -> Iterator[list[np.ndarray]]:
    batch: list[np.ndarray] = []
    for index in range(len(bags)):
        batch.append(bags[index])
        full = len(batch) == _PREDICTED_BAGS or sum(map(len, batch)) >= _PREDICTED_TILES
        if full or index == len(bags) - 1:
            yield batch
            batch = []


@torch.no_grad()
def _apply(network: nn.Module, bags: Bags) -> Output:
    network.eval()
    logits, attention = [], []
    for batch in _whole_batches(bags):
        batch_logits, shares = network(batch)
        logits.append(batch_logits.cpu().numpy())
        per_bag = shares.cpu().split([len(bag) for bag in batch])
        attention += [share.numpy() * len(share) for share in per_bag]
    return Output(np.concatenate(logits).astype(np.float64), attention)


@dataclass(frozen=True)
class Trainer:
    build: Callable[[int, int], nn.Module]
    """(feature width, classes) to a network."""
    rate: float = 1e-3
    decay: float = 0.1
    batch_bags: int = 32
    bag_tiles: int = 1024
    """A larger bag gives a fresh sample of this many tiles to each training step."""
    max_epochs: int = 100
    patience: int = 6
    averaging: float = 0.95
    """Weights are averaged over recent steps, which steadies them and the stopping point."""

    def fit(self, training: Training) -> Tensors:
        stopping = training.stopping
        if stopping is None:
            seed = training.seed
            stopping = inner_folds(training.labels, training.patients, _STOPPING_FOLDS, seed) == 0
        bags = training.bags
        numbers = np.mean([bags[i][: self.bag_tiles].size for i in range(min(len(bags), 16))])
        small = numbers * len(bags) / self._steps(len(bags)) < _NUMBERS_WORTH_THREADS
        with (
            torch_threads(1 if small else torch.get_num_threads()),
            torch.random.fork_rng([training.device] if training.device.type == "cuda" else []),
        ):
            torch.manual_seed(training.seed)
            return self._train(training, stopping)

    def _steps(self, bags: int) -> int:
        # A small cohort takes small batches, so that an epoch still has several steps.
        return min(max(bags // self.batch_bags, 8), bags)

    def _train(self, training: Training, stopping: np.ndarray) -> Tensors:
        rng, device = np.random.default_rng(training.seed), training.device
        bags, labels = training.bags.where(~stopping), training.labels[~stopping]
        held_bags, held_labels = training.bags.where(stopping), training.labels[stopping]
        share = max(_SCALING_TILES // len(bags), 1)
        tiles = np.concatenate([_some_tiles(bags[i], share, rng) for i in range(len(bags))])
        network = self.build(tiles.shape[1], training.classes)
        network = _Standardised(network, *standardiser(tiles)).to(device)
        averaged = copy.deepcopy(network)
        optimiser = torch.optim.AdamW(
            network.parameters(), self.rate, weight_decay=self.decay, fused=True
        )
        targets = torch.tensor(labels, device=device)
        weights = torch.tensor(balancing_weights(labels), dtype=torch.float32, device=device)

        best, best_loss, best_epoch = averaged.state_dict(), np.inf, 0
        for epoch in range(self.max_epochs):
            for batch in np.array_split(rng.permutation(len(bags)), self._steps(len(bags))):
                logits, _ = network([_some_tiles(bags[i], self.bag_tiles, rng) for i in batch])
                losses = nn.functional.cross_entropy(logits, targets[batch], reduction="none")
                optimiser.zero_grad()
                (losses * weights[batch]).mean().backward()
                optimiser.step()
                with torch.no_grad():
                    for mean, now in zip(averaged.parameters(), network.parameters(), strict=True):
                        mean.lerp_(now, 1 - self.averaging)
            log_chances = log_softmax(_apply(averaged, held_bags).logits, axis=1)
            own = log_chances[np.arange(len(held_labels)), held_labels]
            loss = -np.mean(own * balancing_weights(held_labels))
            if loss < best_loss - 1e-4:
                best, best_loss, best_epoch = copy.deepcopy(averaged.state_dict()), loss, epoch
            elif epoch - best_epoch >= self.patience:
                break
        return {name: tensor.cpu().numpy() for name, tensor in best.items()} | {
            "classes": np.array(training.classes)
        }

    def predict(self, tensors: Tensors, bags: Bags, device: torch.device) -> Output:
        state = {name: torch.tensor(value) for name, value in tensors.items() if name != "classes"}
        with torch.device("meta"):
            inner = self.build(len(tensors["centre"]), int(tensors["classes"].item()))
        network = _Standardised(inner, tensors["centre"], tensors["spread"])
        network.load_state_dict(state, assign=True)
        return _apply(network.to(device), bags)
