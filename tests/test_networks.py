"""The bag networks and losses, against worked examples and plain one-bag versions."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from coverslip.learn.adopt import AdoptAtan2
from coverslip.learn.objectives import CoxLoss, CrossEntropy, DiscreteHazards, Ordinal
from coverslip.learn.packed import Packed
from coverslip.learn.registry import NETWORKS
from coverslip.learn.scaling import Scaling, learn_scalings
from coverslip.stats.cox import PartialLikelihood
from coverslip.stats.truth import Truth

CPU = torch.device("cpu")


def build(name, width=6, outputs=3, size=32):
    torch.manual_seed(0)
    network = NETWORKS[name](width, outputs, size).eval()
    network.classify.reset_parameters()
    return network


def alone(bag):
    return Packed(bag, [len(bag)])


def test_gated_attention_gives_the_worked_example():
    network = build("abmil", 2, 2, 4)
    weights = {
        "project": torch.eye(4, 2),
        "gates": F.pad(torch.tensor([[1, -1], [0.5, 0.5], [0, 1], [1, 0]]), (0, 2)),
        "score": torch.tensor([[1.0, 2.0]]),
        "classify": torch.eye(2, 4),
    }
    zeros = {name: 0 * value for name, value in network.state_dict().items()}
    network.load_state_dict(zeros | {f"{name}.weight": own for name, own in weights.items()})
    pooled, attention = network(alone(torch.tensor([[1.0, 0], [0, 1], [1, 1]])))
    assert attention.tolist() == pytest.approx([0.421050, 0.133171, 0.445780], abs=1e-6)
    assert pooled[0].tolist() == pytest.approx([0.866829, 0.578950], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "published"),
    [("clam-sb", 790_791), ("clam-mb", 791_048), ("transmil", 2_672_146), ("dsmil", 153_860)],
)
def test_size_512_has_the_published_parameters(name, published):
    assert sum(p.numel() for p in build(name, 1024, 2, 512).parameters()) == published


@pytest.mark.parametrize("name", NETWORKS)
@given(sizes=st.lists(st.sampled_from([1, 2, 5, 15, 16, 17, 70, 300]), min_size=2, max_size=5))
@torch.no_grad()
def test_batching_changes_no_prediction(name, sizes):
    network, tiles = build(name), 2 * torch.randn(sum(sizes), 6)
    outputs, attention = network(Packed(tiles, sizes))
    each = [network(alone(bag)) for bag in tiles.split(sizes)]
    assert torch.allclose(outputs, torch.cat([own for own, _ in each]), atol=1e-4)
    if attention is not None:
        assert torch.allclose(attention, torch.cat([own for _, own in each]), atol=1e-4)
        assert attention.sum().item() == pytest.approx(len(sizes), rel=1e-4)


def plain_nystrom(layer, tokens):
    m, heads = layer.landmarks, layer.heads
    x = F.pad(layer.norm(tokens), (0, 0, -len(tokens) % m, 0))
    q, k, v = (
        p(x).view(len(x), heads, -1).transpose(0, 1) for p in (layer.to_q, layer.to_k, layer.to_v)
    )
    q = q / math.sqrt(q.shape[2])
    q_marks, k_marks = (part.unflatten(1, (m, -1)).mean(2) for part in (q, k))
    a, eye = (q_marks @ k_marks.mT).softmax(2), torch.eye(m)
    z = a.mT / (a.sum(2).max() * a.sum(1).max())
    for _ in range(6):
        z = z @ (13 * eye - a @ z @ (15 * eye - a @ z @ (7 * eye - a @ z))) / 4
    mixed = (q @ k_marks.mT).softmax(2) @ z @ (q_marks @ k.mT).softmax(2) @ v
    mixed += F.conv2d(v[None], layer.taps[:, None, :, None], padding=(16, 0), groups=heads)[0]
    return tokens + layer.out(mixed.transpose(0, 1).flatten(1))[-len(tokens) :]


@pytest.mark.parametrize(("tiles", "size"), [(1, 128), (40, 128), (300, 128), (300, 512)])
@torch.no_grad()
def test_transmil_is_the_published_network(tiles, size):
    network, bag = build("transmil", size=size), 2 * torch.randn(tiles, 6)
    hidden, side = network.project(bag).relu(), math.ceil(math.sqrt(tiles))
    tokens = plain_nystrom(
        network.first, torch.cat([network.token, hidden, hidden[: side**2 - tiles]])
    )
    grid = tokens[1:].T.reshape(1, size, side, side)
    grid = grid + sum(
        F.conv2d(grid, c.weight, c.bias, padding="same", groups=size) for c in network.position
    )
    tokens = plain_nystrom(network.second, torch.cat([tokens[:1], grid[0].flatten(1).T]))
    expected = network.classify(network.norm(tokens[:1]))
    assert torch.allclose(network(alone(bag))[0], expected, atol=1e-4)


@torch.no_grad()
def test_dsmil_is_the_published_network():
    network, bag = build("dsmil"), 2 * torch.randn(20, 6)
    queries = network.query(network.project(bag).relu()).tanh()
    attention = (queries @ queries[network.instance(bag).argmax(0)].T / math.sqrt(8)).softmax(0)
    expected = network.classify((attention.T @ bag).flatten())
    assert torch.allclose(network(alone(bag))[0][0], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["clam-sb", "clam-mb"])
@torch.no_grad()
def test_clam_has_the_published_loss_and_no_tile_at_both_ends(name):
    network, sizes, labels = build(name), [30, 5, 1], np.array([2, 0, 1])
    tiles, objective = torch.randn(36, 6), CrossEntropy(Truth.of_classes(labels, 3), CPU)
    logits, clustering = [], 0
    for bag, label in zip(tiles.split(sizes), labels, strict=True):
        hidden = network.project(bag).relu()
        content, gate = network.gates(hidden).chunk(2, 1)
        attention = network.score(content.tanh() * gate.sigmoid()).softmax(0).expand(-1, 3)
        logits.append(network.classify(attention.T @ hidden).diagonal())
        order, k = attention[:, label].argsort(), min(8, len(bag) // 2)
        if k:
            own = network.cluster(hidden[torch.cat([order[:k], order[-k:]])]).view(-1, 3, 2)
            clustering += F.cross_entropy(own[:, label], torch.arange(2 * k) // k) / 3
    expected = 0.7 * objective.loss(torch.stack(logits), torch.arange(3)) + 0.3 * clustering
    assert network.loss(Packed(tiles, sizes), objective, torch.arange(3)).item() == pytest.approx(
        expected.item(), abs=1e-5
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_survival_trains_every_weight(name):
    truth = Truth("survival", np.arange(8.0), np.arange(8) != 2)
    network, objective = build(name, outputs=4), DiscreteHazards(truth, CPU)
    network.loss(Packed(torch.randn(40, 6), [5] * 8), objective, torch.arange(8)).backward()
    # A softmax ignores a shift of all its scores.
    assert all(p.grad.any() for n, p in network.named_parameters() if n != "score.bias")


def test_the_discrete_likelihood_gives_the_worked_example():
    time, event = np.array([1, 2, 3, 4, 5, 3.5, 99]), np.arange(7) < 5
    objective = DiscreteHazards(Truth("survival", time, event), CPU)
    assert objective.tensors["edges"].tolist() == [2, 3, 4]  # from the events alone
    logits = torch.tensor([[-1, 0, 0.5, 1]])
    losses = [objective.loss(logits, torch.tensor([row])).item() for row in (2, 5)]
    found = [*losses, objective.scores(logits, {}).item()]
    assert found == pytest.approx([1.480486, 1.980486, -1.271705], abs=1e-6)


@given(seed=st.integers(0, 10**6), size=st.integers(1, 12))
def test_the_cox_loss_is_efrons_even_with_no_event(seed, size):
    rng = np.random.default_rng(seed)
    time, event = np.r_[rng.integers(0, 4, size), 9.0], np.r_[rng.random(size) < 0.5, True]
    risk = torch.randn(size, 1, requires_grad=True)
    loss = CoxLoss(Truth("survival", time, event), CPU).loss(risk, torch.arange(size))
    expected = PartialLikelihood(time[:-1], event[:-1]).value(risk.detach().numpy()[:, 0])
    assert -loss.item() * event[:-1].sum() == pytest.approx(expected, abs=1e-4)
    assert torch.autograd.grad(loss, risk)[0].isfinite().all()


def test_ordinal_scores_are_probabilities():
    chances = Ordinal.scores(torch.tensor([[0.0, 0], [9, 0]]), {}).exp()
    assert torch.allclose(chances, torch.tensor([[0.5, 0.25, 0.25], [1, 0, 0]]), atol=1e-3)


@pytest.mark.parametrize(
    ("shrinkage", "expected"),
    [
        (0, [1, -2, 0.990025, -1.990025, 0.944349, -1.944144]),
        (0.01, [0.99, -1.98, 0.970189, -1.950268, 0.905938, -1.866124]),
    ],
)
def test_adopt_atan2_gives_the_worked_example(shrinkage, expected):
    theta, path = torch.tensor([1.0, -2], requires_grad=True), []
    optimiser = AdoptAtan2([theta], rate=0.1, decay=shrinkage / 0.1)
    for _ in range(4):
        (theta.grad,) = torch.autograd.grad(theta[0] ** 2 / 2 + (theta[1] - 1) ** 2, theta)
        optimiser.step()
        path.append(theta.tolist())
    assert [*path[0], *path[1], *path[3]] == pytest.approx(expected, abs=1e-6)


def test_damping_levels_the_dominant_directions_and_folds_into_a_layer():
    torch.manual_seed(0)
    tiles = 30 + torch.randn(4000, 40) + 3 * torch.randn(4000, 2) @ torch.randn(2, 40)
    scalings = {n: Scaling(own, CPU) for n, own in learn_scalings(tiles.numpy(), {0, 4}).items()}
    plain, damped = (torch.linalg.svdvals(scalings[n].apply(tiles)) for n in (0, 4))
    assert plain[0] > 4 * plain[4] and damped[0] < 1.1 * damped[4]
    assert scalings[4].apply(tiles).square().mean() == pytest.approx(1, abs=0.02)
    layer = torch.nn.Linear(40, 3)
    folded = scalings[4].linear(tiles, layer.weight, layer.bias)
    assert torch.allclose(folded, layer(scalings[4].apply(tiles)), atol=1e-3)


def test_dropout_drops_its_share_and_keeps_the_mean():
    batch = Packed(torch.ones(1, 1), [1], torch.Generator().manual_seed(0))
    kept = batch.dropout(torch.ones(301, 333), 0.25)
    assert [(kept == 0).float().mean(), kept.mean()] == pytest.approx([0.25, 1], abs=0.01)
