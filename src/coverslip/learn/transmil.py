"""TransMIL (Shao and colleagues, 2021). A batch gives each bag what it would get alone."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coverslip.learn.packed import BagNetwork, Packed

_HEAD_WIDTH, _TAPS, _INVERSE_ROUNDS = 64, 33, 6
_BANDED_TOKENS = 256  # up to here, a banded matrix is quicker than a convolution
_ALIKE = 2.5  # bags whose sizes differ by more are padded apart


def _pseudo_inverse(matrix: Tensor) -> Tensor:
    """(bags, heads, m, m), whose rows sum to 1. The start is scaled bag by bag."""
    inverse = (matrix.mT / matrix.sum(dim=2).amax(dim=(1, 2))[:, None, None, None]).flatten(0, 1)
    flat, eye = matrix.flatten(0, 1), torch.eye(matrix.shape[-1], device=matrix.device)
    for _ in range(_INVERSE_ROUNDS):
        product = flat @ inverse
        inner = torch.baddbmm(eye, product, 7 * eye - product, beta=15, alpha=-1)
        inverse = inverse @ torch.baddbmm(eye, product, inner, beta=13 / 4, alpha=-1 / 4)
    return inverse.view(matrix.shape)


class _Nystrom(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.heads = math.gcd(max(size // _HEAD_WIDTH, 1), size)
        self.landmarks = max(size**2 // 1024, 16)
        self.norm = nn.LayerNorm(size)
        self.to_q, self.to_k, self.to_v = (nn.Linear(size, size, bias=False) for _ in "qkv")
        self.taps = nn.Parameter(torch.empty(self.heads, _TAPS).uniform_(-1, 1) / _TAPS**0.5)
        self.out = nn.Linear(size, size)

    def _rows(self, tokens: Packed) -> Tensor:
        """Where each head of each token lies in (bags, heads, most tokens)."""
        head = tokens.bag[:, None] * self.heads + torch.arange(self.heads, device=tokens.bag.device)
        return (head * max(tokens.sizes) + tokens.place[:, None]).flatten()

    def _parts(self, tokens: Packed) -> tuple[Tensor, ...]:
        """Queries, landmark keys, the inverse, the landmarks' attention, and values."""
        normed, shape = self.norm(tokens.tiles), (len(tokens.sizes), self.heads, max(tokens.sizes))
        rows, width = self._rows(tokens), normed.shape[1] // self.heads
        q, k, v = (
            normed.new_zeros(math.prod(shape), width)
            .index_copy_(0, rows, layer(normed).view(-1, width))
            .view(*shape, width)
            for layer in (self.to_q, self.to_k, self.to_v)
        )
        # The authors put zeros in front, up to a multiple of the landmarks. Those shift the runs
        # that are averaged, and each is a key with a logit of 0.
        counts, places = tokens.counts[:, None], torch.arange(q.shape[2], device=q.device)
        zeros = -counts % self.landmarks
        run = (counts + zeros) // self.landmarks
        marks = torch.arange(self.landmarks, device=q.device)[:, None]
        means = ((((places + zeros) // run)[:, None] == marks) / run[:, None])[:, None]
        q_marks, k_marks = means @ q * width**-0.5, means @ k
        bias = torch.cat([(places < counts).log(), zeros.log()], dim=1)[:, None, None]
        to_tiles = (F.pad(q_marks @ k.mT, (0, 1)) + bias).softmax(dim=3)[..., :-1]
        inverse = _pseudo_inverse((q_marks @ k_marks.mT).softmax(dim=3))
        return q, k_marks * width**-0.5, inverse, to_tiles, v

    def _nearby(self, v: Tensor) -> Tensor:
        """Each head's filter, along the tokens."""
        if (length := v.shape[2]) <= _BANDED_TOKENS:
            places = torch.arange(length, device=v.device)
            tap = (places - places[:, None] + _TAPS // 2 + 1).clamp(0, _TAPS + 1)
            return (
                F.pad(self.taps, (1, 1)).index_select(1, tap.flatten()).view(-1, length, length) @ v
            )
        taps = self.taps.repeat_interleave(v.shape[3], dim=0)[:, None, None]
        row = v.transpose(1, 2).flatten(2)[:, None].permute(0, 3, 1, 2)
        row = F.conv2d(row, taps, padding=(0, _TAPS // 2), groups=len(taps))
        return row[:, :, 0].unflatten(1, (self.heads, -1)).mT

    def forward(self, tokens: Packed) -> Tensor:
        q, k_marks, inverse, to_tiles, v = self._parts(tokens)
        mixed = (q @ k_marks.mT).softmax(dim=3) @ (inverse @ (to_tiles @ v)) + self._nearby(v)
        mixed = mixed.flatten(0, 2).index_select(0, self._rows(tokens)).view(tokens.tiles.shape)
        return tokens.tiles + tokens.dropout(self.out(mixed), 0.1)

    def class_token(self, tokens: Packed, voting: bool = False) -> tuple[Tensor, Tensor]:
        """Only each bag's first token, and its attention. `voting`: as if it saw each alone."""
        q, k_marks, inverse, to_tiles, v = self._parts(tokens)
        attention = (q[:, :, :1] @ k_marks.mT).softmax(dim=3) @ inverse @ to_tiles
        taps = self.taps[:, None, _TAPS // 2 :][..., : v.shape[2]]
        mixed = (v if voting else attention @ v) + taps @ v[:, :, : taps.shape[2]]
        update = self.out(mixed.transpose(1, 2).flatten(2))
        token = tokens.tiles[tokens.starts, None] + tokens.dropout(update, 0.1)
        return token, attention.detach().mean(dim=(1, 2))


class TransMil(BagNetwork):
    def __init__(self, width: int, outputs: int, size: int) -> None:
        super().__init__()
        self.project, self.token = nn.Linear(width, size), nn.Parameter(torch.randn(1, size))
        self.first, self.second = _Nystrom(size), _Nystrom(size)
        self.position = nn.ModuleList(nn.Conv2d(size, size, k, groups=size) for k in (7, 5, 3))
        self.norm, self.classify = nn.LayerNorm(size), nn.Linear(size, outputs)

    def _positioned(self, tokens: Packed, sides: list[int]) -> Tensor:
        """Lay each bag's tiles on a square, and add three convolutions of it, as one."""
        most, side = max(sides), torch.tensor(sides, device=tokens.tiles.device)[tokens.bag]
        tile = tokens.place - 1
        rows = (tile >= 0).nonzero()[:, 0]
        cells = ((tokens.bag * most + tile // side) * most + tile % side)[rows]
        grid = tokens.tiles.new_zeros(len(sides) * most**2, tokens.tiles.shape[1])
        grid = grid.index_copy_(0, cells, tokens.tiles.index_select(0, rows))
        kernels = [F.pad(c.get_parameter("weight"), [n] * 4) for n, c in enumerate(self.position)]
        bias = torch.stack([conv.get_parameter("bias") for conv in self.position]).sum(dim=0)
        grid = grid.view(len(sides), most, most, -1).permute(0, 3, 1, 2)
        added = F.conv2d(grid, torch.stack(kernels).sum(dim=0), bias, padding=3, groups=len(bias))
        added = added.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, cells)
        return tokens.tiles.index_add(0, rows, added)

    def votes(self, batch: Packed) -> Tensor:
        return self(batch, voting=True)[0]

    def forward(self, batch: Packed, voting: bool = False) -> tuple[Tensor, Tensor]:
        groups: list[list[int]] = []
        for bag in sorted(range(len(batch.sizes)), key=lambda bag: -batch.sizes[bag]):
            if not groups or _ALIKE * max(batch.sizes[bag], 16) < batch.sizes[groups[-1][0]]:
                groups.append([])
            groups[-1].append(bag)
        tiles = batch.linear(self.project.weight, self.project.bias).relu_().split(batch.sizes)
        outputs: dict[int, Tensor] = {}
        weights: dict[int, Tensor] = {}
        for bags in groups:
            sizes = [batch.sizes[bag] for bag in bags]
            own, shares = self._alike(
                Packed(torch.cat([tiles[b] for b in bags]), sizes, batch.noise), voting
            )
            outputs |= dict(zip(bags, own.split(sizes if voting else 1), strict=True))
            weights |= dict(zip(bags, shares.split(sizes), strict=True))
        order = range(len(tiles))
        return torch.cat([outputs[b] for b in order]), torch.cat([weights[b] for b in order])

    def _alike(self, batch: Packed, voting: bool) -> tuple[Tensor, Tensor]:
        sides = [math.isqrt(size - 1) + 1 for size in batch.sizes]
        sizes = [1 + side**2 for side in sides]
        # The class token, the tiles, then the first tiles again to fill the square.
        layout = Packed(batch.tiles.new_empty(sum(sizes), 0), sizes)
        tile = (layout.place - 1) % batch.counts[layout.bag] + batch.starts[layout.bag]
        source = torch.where(layout.place == 0, len(batch.tiles), tile)
        hidden = torch.cat([batch.tiles, self.token])
        tokens = Packed(hidden.index_select(0, source), sizes, batch.noise)
        tokens = tokens.holding(self.first(tokens))
        tokens = tokens.holding(self._positioned(tokens, sides))
        token, attention = self.second.class_token(tokens, voting)
        token = token[batch.bag, batch.place + 1] if voting else token[:, 0]
        # The approximation can dip below zero.
        weights = attention[batch.bag, batch.place + 1].clamp(min=1e-12)
        return self.classify(self.norm(token)), weights / batch.sum(weights)[batch.bag]
