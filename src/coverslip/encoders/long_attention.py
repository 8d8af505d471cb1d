"""Attention over a whole slide, a few query rows at a time, so that memory grows linearly.

Queries, keys and values are (heads, tokens, head width), and the first token is the class token.
"""

import math

import torch
from torch import Tensor, nn

LOGITS_AT_ONCE = 2**24
DILATIONS = ((1024, 1), (5792, 2), (32768, 4), (185363, 8), (1048576, 16))
"""LongNet's branches: the length of a run, and the step within it."""

_ALIBI_EXPONENTS = (1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5)


def _row_chunks(rows: int, logits_a_row: int) -> list[slice]:
    step = max(LOGITS_AT_ONCE // logits_a_row, 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def alibi_attention(query: Tensor, key: Tensor, value: Tensor, cells: Tensor) -> Tensor:
    """Each head's logits fall with the distance between two tiles, at a slope of its own."""
    x, y = nn.functional.pad(cells, (0, 0, 1, 0)).T.contiguous()
    mixed = torch.empty_like(query)
    for rows in _row_chunks(len(x), len(x)):
        distance = (x[rows, None] - x).square_().add_((y[rows, None] - y).square_()).sqrt_()
        distance[:, 0] = 0  # the class token is next to every tile
        if rows.start == 0:
            distance[0] = 0
        bias = torch.empty_like(distance)
        for head, exponent in enumerate(_ALIBI_EXPONENTS):
            torch.mul(distance, -(2.0**-exponent), out=bias)
            own = query[None, None, head, rows], key[None, None, head], value[None, None, head]
            mixed[head, rows] = nn.functional.scaled_dot_product_attention(*own, bias)[0, 0]
    return mixed


def _attend(query: Tensor, key: Tensor, value: Tensor, padding: int) -> tuple[Tensor, Tensor]:
    """The output and the log of the softmax's denominator, with `padding` more logits of 0."""
    logits = (query * query.shape[-1] ** -0.5) @ key.mT
    top = logits.amax(dim=-1, keepdim=True)
    log_total = top + logits.sub_(top).exp_().sum(dim=-1, keepdim=True).log()
    if padding:
        log_total = log_total.logaddexp(top.new_tensor(math.log(padding)))
    return (logits @ value).mul_((top - log_total).exp()), log_total


def dilated_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each branch attends within runs, at every step-th token; all share one softmax."""
    heads, length, _ = query.shape
    mixed, log_total = torch.zeros_like(query), query.new_full((heads, length, 1), -math.inf)
    for segment, step in DILATIONS:
        run = min(segment, length)
        for start in range(0, length, run):
            for head in range(heads):
                own = head, slice(start + head // (heads // step), start + run, step)
                if not (kept := len(key[own])):
                    continue
                # The authors fill a short run with zeros that they do not mask.
                padding = math.ceil(run / step) - kept
                keys, values = key[own].contiguous(), value[own].contiguous()
                for rows in _row_chunks(kept, 16 * kept):
                    output, weight = _attend(query[own][rows], keys, values, padding)
                    both = log_total[own][rows].logaddexp(weight)
                    mixed[own][rows].lerp_(output, (weight - both).exp())
                    log_total[own][rows] = both
    return mixed
