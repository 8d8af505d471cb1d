"""A bag network as a model: a grid searched within the training patients, then averaged."""

import hashlib
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from itertools import product

import numpy as np
import torch

from coverslip.errors import CoverslipError
from coverslip.learn.bags import Bags
from coverslip.learn.imbalance import REMEDIES
from coverslip.learn.model import Fitted, Output, Tensors, Training
from coverslip.learn.objectives import OBJECTIVES, Objective
from coverslip.learn.packed import BagNetwork
from coverslip.learn.packers import MeanPacker, Packer
from coverslip.learn.scaling import Scaling, learn_scalings
from coverslip.learn.splits import inner_folds
from coverslip.learn.trainer import GLOBAL_SEED, Build, Point, train
from coverslip.settings.study import PATIENCE
from coverslip.stats.truth import MAIN_METRIC
from coverslip.store.keys import key_of

_STEP_TILES, _STEP_VECTORS = 4096, 128
_ONE_SPLIT = 5  # so a fifth of the training patients decide when to stop
_FIRST_FORMAT_SIZE = 128
_VERSION = version("coverslip")


def _grid(training: Training, sized: bool, loss: str) -> list[Point]:
    settings, bags = training.settings, training.bags
    sizes, points = bags.lengths(), []
    # All bag sizes that hold the largest bag are the same.
    whole = min((size for size in settings.bag_size if size >= max(sizes)), default=None)
    axes = (
        settings.rate,
        settings.size if sized else settings.size[:1],
        [size for size in settings.bag_size if size < max(sizes) or size == whole],
    )
    for rate, size, bag_size, damp in product(*axes, settings.damp):
        # Enough steps in an epoch for a small cohort, and in a second for large bags.
        fitting = min(len(bags) / 10, _STEP_TILES / np.minimum(sizes, bag_size).mean())
        usual = int(np.clip(fitting, 16 if loss == "cox" else 2, 32))
        for batch_size in settings.batch_size or [usual]:
            points.append(Point(rate, size, bag_size, batch_size, damp))
    return points


def _probe_grid(training: Training) -> list[Point]:
    settings = training.settings
    # Some steps in an epoch for a small cohort, and not too many for a large one.
    usual = int(np.clip(_STEP_VECTORS, len(training.bags) / 100, max(len(training.bags) / 8, 16)))
    axes = product(settings.rate, settings.batch_size or [usual])
    return [Point(rate, settings.hidden, 1, batch_size, 0) for rate, batch_size in axes]


def _stopping_sets(training: Training, asked: int) -> list[np.ndarray]:
    if training.stopping is not None:
        return [training.stopping]
    folds = asked if asked > 1 else _ONE_SPLIT
    fold = inner_folds(training.truth, training.patients, folds, training.seed)
    return [fold == number for number in np.unique(fold)[:asked]]


def _digest(training: Training) -> str:
    """Of all that a fit learns from. A bag's mean and size stand for its content."""
    truth, bags = training.truth, training.bags
    parts = bags.means(), bags.lengths(), truth.values, truth.events
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


@dataclass(frozen=True)
class Network:
    name: str
    build: Build
    ours: bool = True
    """A user's network has no size, may change between runs, and draws on torch's one generator."""
    takes_means: bool = False
    kinds: tuple[str, ...] = tuple(MAIN_METRIC)
    variants: tuple[str, ...] = (*REMEDIES, "ordinal")

    @property
    def _packer(self) -> type[Packer]:
        return MeanPacker if self.takes_means else Packer

    def fit(self, training: Training) -> Fitted:
        settings, workshop = training.settings, training.workshop
        loss, rng = settings.loss_for(training.truth.kind), np.random.default_rng(training.seed)
        objective = OBJECTIVES[loss](training.truth, workshop.device, training.remedy)
        if self.takes_means:
            points, splits = _probe_grid(training), _stopping_sets(training, 1)
            # With no attention to wait for, a flat loss stays flat.
            patience = {"patience": settings.patience or PATIENCE}
            training = replace(training, settings=settings.model_copy(update=patience))
        else:
            points = _grid(training, self.ours, loss)
            splits = _stopping_sets(training, settings.inner_folds)
        scalings = learn_scalings(
            self._packer.tiles_for_scaling(training.bags, rng), {point.damp for point in points}
        )
        shared = settings.model_dump(include={"optimiser", "decay", "epochs", "patience"})
        kept = self.ours and not self.takes_means  # a probe is quicker to fit than to save
        facts = _VERSION, self.name, loss, training.remedy, shared, kept and _digest(training)

        def fit_one(job: tuple[Point, int]) -> Tensors:
            point, split = job
            seed = training.seed + 7919 * split
            fit = partial(self._train, point, loss, scalings[point.damp], splits[split], seed)
            key = key_of(facts, asdict(point), seed, np.flatnonzero(splits[split]).tolist())
            return workshop.fit(key if kept else None, fit, training)

        jobs = list(product(points, range(len(splits))))
        fits = dict(zip(jobs, workshop.map(fit_one, jobs), strict=True))
        by_point = {p: [fits[p, split] for split in range(len(splits))] for p in points}
        return self._winner(by_point, splits, objective, scalings, loss)

    def _train(
        self,
        point: Point,
        loss: str,
        scaling: Tensors,
        stopping: np.ndarray,
        seed: int,
        training: Training,
        device: torch.device,
    ) -> Tensors:
        objective = OBJECTIVES[loss](training.truth, device, training.remedy)
        with nullcontext() if self.ours else GLOBAL_SEED:
            if not self.ours:
                torch.manual_seed(seed)
            return train(
                self.build,
                self._packer,
                point,
                training,
                objective,
                scaling,
                stopping,
                seed,
                device,
            )

    def _winner(
        self,
        by_point: dict[Point, list[Tensors]],
        splits: list[np.ndarray],
        objective: Objective,
        scalings: dict[int, Tensors],
        loss: str,
    ) -> Fitted:
        def mean(point: Point, name: str) -> float:
            return float(np.mean([fit[name] for fit in by_point[point]]))

        best = min(by_point, key=lambda point: mean(point, "loss"))
        if not np.isfinite(mean(best, "loss")):
            raise CoverslipError(f"{self.name}: its loss became NaN or infinite. Lower --rate.")
        members = by_point[best]
        tensors = {
            k: np.stack([m[k] for m in members]) for k in members[0] if k.startswith("network.")
        }
        sizes = {"classes": objective.outputs, "size": best.size, "members": len(members)}
        tensors |= (
            scalings[best.damp] | objective.tensors | {k: np.array([v]) for k, v in sizes.items()}
        )
        scores = [objective.scores(torch.tensor(m["outputs"]), tensors).numpy() for m in members]
        unseen = np.full((len(splits[0]), scores[0].shape[1]), np.nan)
        for rows, own in zip(splits, scores, strict=True):
            unseen[rows] = own
        sharpness = objective.sharpness(unseen)
        tensors["sharpness"], unseen = np.array([sharpness]), sharpness * unseen
        trials = [
            asdict(p)
            | {"epochs": mean(p, "epoch"), "inner_loss": mean(p, "loss"), "chosen": p == best}
            for p in by_point
        ]
        return Fitted(tensors, unseen, trials, loss)

    def _members(self, tensors: Tensors, device: torch.device) -> list[BagNetwork]:
        state = {
            k.removeprefix("network."): v for k, v in tensors.items() if k.startswith("network.")
        }
        size = int(tensors["size"].item()) if "size" in tensors else _FIRST_FORMAT_SIZE
        members: list[BagNetwork] = []
        for number in range(tensors["members"].item()) if "members" in tensors else [...]:
            with GLOBAL_SEED, torch.random.fork_rng([]):
                network = self.build(len(tensors["centre"]), int(tensors["classes"].item()), size)
            try:
                network.load_state_dict({k: torch.tensor(v[number]) for k, v in state.items()})
            except RuntimeError:
                raise CoverslipError(
                    f"{self.name}: the run's weights do not fit it. Register the same network."
                ) from None
            members.append(network.to(device).eval())
        return members

    @torch.no_grad()
    def predict(
        self, tensors: Tensors, loss: str, bags: Bags, device: torch.device, voting: bool = False
    ) -> Output:
        def scored(outputs: torch.Tensor) -> torch.Tensor:
            factor = float(tensors["sharpness"].item()) if "sharpness" in tensors else 1.0
            return OBJECTIVES[loss].scores(outputs.cpu(), tensors).double() * factor

        def by_bag(each: list[torch.Tensor], sizes: list[int]) -> list[np.ndarray]:
            return [own.numpy() for own in torch.stack(each).mean(dim=0).float().split(sizes)]

        members, scores, attention, votes = self._members(tensors, device), [], [], []
        pack = self._packer(bags, Scaling(tensors, device), np.random.default_rng(0))
        for batch in pack.in_batches(np.arange(len(bags))):
            outputs, shares = zip(*(member(batch) for member in members), strict=True)
            scores.append(torch.stack(list(map(scored, outputs))).mean(dim=0).numpy())
            weights = [torch.ones(1)] * len(members)
            if shares[0] is not None:
                weights = [(own * batch.counts[batch.bag]).cpu() for own in shares]
                attention += by_bag(weights, batch.sizes)
            if voting:
                each = zip(members, weights, strict=True)
                votes += by_bag([scored(m.votes(batch)) * w[:, None] for m, w in each], batch.sizes)
        return Output(np.concatenate(scores), attention or None, votes or None)
