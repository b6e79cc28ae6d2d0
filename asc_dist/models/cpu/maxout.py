"""The largest of several linear functions of each patch, on a CPU, without ever holding them all.

The LCNN's first layer has eight candidates for each value that it keeps: 200 MB a batch. Here they exist for a few
clips at a time, in cache, and the backward pass gets only the winners' ranks. Values are compared and masked as
integers of the same width, because booleans are not vectorised and bfloat16 is converted at every operation.
"""

from typing import Any

import torch
from torch import Tensor

from asc_dist.models.cpu.operators import operator

BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
POSITIONS_PER_THREAD = 4096


def _chunks(patches: Tensor, *others: Tensor) -> list[tuple[Tensor, ...]]:
    clips = max(1, POSITIONS_PER_THREAD * torch.get_num_threads() // patches.shape[2])
    return list(zip(*(each.split(clips) for each in (patches, *others))))


def _largest(candidates: Tensor) -> Tensor:
    """(clips, groups, ...) -> (clips, 1, ...), where groups is a power of two."""
    while candidates.shape[1] > 1:
        candidates = torch.maximum(*candidates.chunk(2, 1))
    return candidates


def _ranks(groups: int, dtype: torch.dtype) -> Tensor:
    """Falling, so that the first of equals has the highest."""
    return torch.arange(groups, 0, -1, dtype=dtype)[:, None, None]


def _empty_results(patches: Tensor, weight: Tensor, bias: Tensor, training: bool) -> tuple[Tensor, Tensor]:
    (clips, _, positions), channels = patches.shape, weight.shape[1]
    winners = patches.new_empty(clips, 1, channels * training, positions, dtype=BITS[patches.itemsize])
    return patches.new_empty(clips, positions, channels), winners


@operator("(Tensor patches, Tensor weight, Tensor bias, bool training) -> (Tensor, Tensor)", _empty_results)
def maxout(patches: Tensor, weight: Tensor, bias: Tensor, training: bool) -> tuple[Tensor, Tensor]:
    """Patches (clips, size, positions), weight (groups, channels, size) and bias (groups, channels).

    Returns the maxima over the groups, (clips, positions, channels), and in training the ranks of the winners.
    """
    output, winners = _empty_results(patches, weight, bias, training)
    ranks = _ranks(len(weight), winners.dtype)
    for source, target, won in _chunks(patches, output, winners):
        candidates = torch.baddbmm(bias.reshape(-1, 1), weight.flatten(0, 1).expand(len(source), -1, -1), source)
        best = _largest(candidates := candidates.unflatten(1, bias.shape))
        target.copy_(best[:, 0].mT)
        if training:
            won.copy_(_largest(candidates.view(won.dtype).eq_(best.view(won.dtype)).mul_(ranks)))
    return output, winners


def _empty_gradients(grad: Tensor, patches: Tensor, winners: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    return grad.new_empty(groups, grad.shape[2], patches.shape[1]), grad.new_empty(groups, grad.shape[2])


@operator("(Tensor grad, Tensor patches, Tensor winners, int groups) -> (Tensor, Tensor)", _empty_gradients)
def maxout_backward(grad: Tensor, patches: Tensor, winners: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    wide, ranks = torch.promote_types(grad.dtype, torch.float32), _ranks(groups, winners.dtype)
    weight_grad, bias_grad = (each.to(wide).zero_() for each in _empty_gradients(grad, patches, winners, groups))
    for source, incoming, won in _chunks(patches, grad, winners):
        spread = torch.eq(won, ranks, out=won.new_empty(len(won), groups, *won.shape[2:]))
        spread = spread.mul_(incoming.mT.contiguous().view(won.dtype)[:, None]).view(grad.dtype)
        weight_grad += torch.bmm(spread.flatten(1, 2), source.mT).sum(0, dtype=wide).view_as(weight_grad)
        bias_grad += spread.sum(3).sum(0, dtype=wide)
    return weight_grad.to(grad.dtype), bias_grad.to(grad.dtype)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], output[1])
    ctx.set_materialize_grads(False)
    ctx.groups = len(inputs[1])


def _gradients(ctx: Any, grad: Tensor, _: None) -> tuple[Tensor | None, ...]:
    """The patches get none."""
    return None, *maxout_backward(grad, *ctx.saved_tensors, ctx.groups), None


torch.library.register_autograd(maxout, _gradients, setup_context=_keep)
