"""Operations on feature maps, restated so that a CPU runs them as few, vectorised loops.

Maps are (batch, channels, bands, frames), channels-last in memory. Each operation computes what its stock
counterpart does, ties included, and on a GPU uses stock operations only. What is slow on a CPU, and avoided here:

- Booleans and integers. Their loads and stores are scalar, and the compiler likes to save masks for the backward
  pass because they are small. So comparisons are written as the sign of a difference, and indices are floats.
- A compiled reduction over positions walks the whole map once for every vector of channels. Reducing each band first
  keeps those repeated walks within the L1 cache.
- The compiler stores any four-dimensional tensor channels-last, which would transpose a (batch, bands, frames,
  channels) one. So the work is done on a five-dimensional *grid*: (batch, bands, frames, groups, channels).
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

POSITIONS = (2, 1)
CHANNELS = (4,)


def _training_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and x.requires_grad


def _compiling(x: Tensor) -> bool:
    # False during export, unlike `is_compiling`. `is_exporting` can't tell: older releases make it true in both.
    return x.is_cpu and torch.compiler.is_dynamo_compiling()


def _widen(x: Tensor) -> Tensor:
    """Float32 at least, within a compiled CPU loop.

    Such a loop computes in float32 anyway. Saying so keeps a value that is recomputed for the backward pass equal to
    the maximum that was saved from it.
    """
    return x.to(torch.promote_types(x.dtype, torch.float32)) if _compiling(x) else x


def stored(x: Tensor) -> Tensor:
    """Make the compiler write `x` out in its present shape.

    Otherwise it computes `x` in the loops of a later, flatter view, whose divided indices it can't vectorise.
    """
    return x.contiguous().as_strided(x.shape, x.contiguous().stride()) if _compiling(x) else x


def _grid(x: Tensor, groups: int = 1) -> Tensor:
    return x.unflatten(1, (groups, -1)).permute(0, 3, 4, 1, 2)


def _map(grid: Tensor) -> Tensor:
    return grid.permute(0, 3, 4, 1, 2).flatten(1, 2)


def _total(grid: Tensor, dims: Sequence[int]) -> Tensor:
    return reduce(lambda partial, dim: partial.sum(dim, keepdim=True), dims, _widen(grid))


def _candidates(x: Tensor, dims: Sequence[int]) -> list[Tensor]:
    parts = [x]
    for dim in dims:
        parts = [piece for part in parts for piece in part.split(1, dim)]
    return parts


class _FirstMax(torch.autograd.Function):
    """The maximum over a few short dimensions, which are kept. The first of equals takes the whole gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dims: tuple[int, ...]) -> Tensor:
        candidates = _candidates(x, dims)
        best = reduce(torch.maximum, candidates)
        # The winner's index is the length of the run of losers before it.
        index = (best - candidates[-2]).sign_()
        for candidate in reversed(candidates[:-2]):
            index = (best - candidate).sign_().mul_(index.add_(1))
        ctx.save_for_backward(index)
        ctx.count, ctx.shape = len(candidates), [size if dim in dims else 1 for dim, size in enumerate(x.shape)]
        return best

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        index = _widen(*ctx.saved_tensors)
        ranks = torch.arange(ctx.count, dtype=index.dtype).view(ctx.shape)
        lost = (index - ranks).abs_().clamp_max_(1)
        grad = stored(grad)
        return stored(torch.addcmul(grad, grad, lost, value=-1).to(grad.dtype)), None


def _first_max(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    return _FirstMax.apply(x, dims) if _training_on_cpu(x) else reduce(torch.maximum, _candidates(x, dims))


class _SharedMax(torch.autograd.Function):
    """`amax` over dimensions that are kept. Equal maxima share the gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dims: tuple[int, ...]) -> Tensor:
        best = reduce(lambda partial, dim: partial.amax(dim, keepdim=True), dims, x)
        ctx.save_for_backward(x, best)
        ctx.dims = dims
        return best

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        x, best = ctx.saved_tensors
        won = (x - best).sign_().add_(1)
        return won * (grad / _total(won, ctx.dims).clamp_min(1)), None


def _shared_max(grid: Tensor, dims: tuple[int, ...]) -> Tensor:
    if _training_on_cpu(grid):
        return _SharedMax.apply(_widen(grid), dims)
    if grid.is_cpu and not torch.compiler.is_compiling():  # the outermost first, as whole rows are compared fastest
        return reduce(lambda partial, dim: partial.amax(dim, keepdim=True), sorted(dims), grid)
    return grid.amax(dims, keepdim=True)


def max_feature_map(x: Tensor) -> Tensor:
    """(batch, 2 * channels, ...) -> (batch, channels, ...): the larger of the two halves."""
    if not x.is_cpu or x.ndim == 2:
        return x.unflatten(1, (2, -1)).max(dim=1).values
    return _map(_first_max(_grid(x, 2), (3,)))


def max_pool(x: Tensor) -> Tensor:
    """2 x 2 max pooling that rounds odd sides up."""
    if not _compiling(x):
        return F.max_pool2d(x, 2, ceil_mode=True)
    even = F.pad(_grid(x), (0, 0, 0, 0, 0, x.shape[3] % 2, 0, x.shape[2] % 2), value=-torch.inf)
    corners = even.unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
    return _map(_first_max(corners, (2, 4)).squeeze(2, 4))


class _LeakyReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: float) -> Tensor:
        output = F.leaky_relu(x, slope)
        ctx.save_for_backward(output)
        ctx.slope = slope
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (output,) = ctx.saved_tensors
        return stored((grad * _widen(output).sign().clamp_min(ctx.slope)).to(grad.dtype)), None


def leaky_relu(x: Tensor, slope: float, shortcut: Tensor | None = None) -> Tensor:
    """Of `x`, or of `x + shortcut` in the shortcut's precision. A slope of 0 makes it a plain ReLU."""
    grid = _grid(x) if shortcut is None else (_grid(x) + _grid(shortcut)).to(shortcut.dtype)
    return _map(_LeakyReLU.apply(grid, slope) if _compiling(x) else F.leaky_relu(grid, slope))


def average(x: Tensor) -> Tensor:
    """(batch, channels, bands, frames) -> (batch, channels)."""
    return (_total(_grid(x), POSITIONS) / (x.shape[2] * x.shape[3])).flatten(1) if x.is_cpu else x.mean((2, 3))


def peak(x: Tensor) -> Tensor:
    """(batch, channels, bands, frames) -> (batch, channels)."""
    return _shared_max(_grid(x), POSITIONS).flatten(1)


def pool_channels(x: Tensor) -> Tensor:
    """(batch, channels, bands, frames) -> (batch, 2, bands, frames): the maximum and the mean."""
    grid = _grid(x)
    return _map(torch.cat([_shared_max(grid, CHANNELS), grid.sum(4, keepdim=True) / x.shape[1]], dim=4))


def gate_channels(x: Tensor, logits: Tensor) -> Tensor:
    """Multiply a map by the sigmoid of (batch, channels)."""
    gate = _widen(logits).sigmoid()[:, None, None, None]
    if _compiling(x):
        # Broadcasting in two steps makes the backward pass sum in two.
        gate = gate.expand(-1, x.shape[2], -1, -1, -1)
    return _map(_grid(x) * gate)


def gate_positions(x: Tensor, logits: Tensor) -> Tensor:
    """Multiply a map by the sigmoid of (batch, 1, bands, frames)."""
    return _map(_grid(x) * _grid(_widen(logits).sigmoid()))


def _batch_mean(grid: Tensor) -> Tensor:
    return _total(grid, (2,)).sum((0, 1, 2, 3)) / (grid.numel() // grid.shape[4])


class _BatchNorm(torch.autograd.Function):
    """Normalise a grid by the given statistics of itself; the backward pass accounts for that dependence."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, mean, scale)
        # The caller casts: compiled by torch 2.11, a forward that ends in a cast that does nothing gets no gradient.
        return (x - mean) * (scale * weight) + bias

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, weight, mean, scale = ctx.saved_tensors
        count = x.numel() // x.shape[4]
        shift, slope = _batch_mean(grad), _batch_mean(grad * (x - mean)) * scale
        x_grad = (grad - shift - (x - mean) * (slope * scale)) * (scale * weight)
        return x_grad.to(x.dtype), slope * count, shift * count, None, None


def batch_norm(norm: nn.Module, x: Tensor) -> Tensor:
    """`norm(x)`, running statistics included."""
    count = x.numel() // x.shape[1]
    if not (_compiling(x) and type(norm) is nn.BatchNorm2d and norm.training and norm.momentum and count > 1):
        return norm(x)
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    grid = _grid(x)
    mean = _batch_mean(grid.detach())
    variance = _batch_mean((grid.detach() - mean).square())
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
    norm.num_batches_tracked.add_(1)
    return _map(_BatchNorm.apply(grid, norm.weight, norm.bias, mean, (variance + norm.eps).rsqrt()).to(x.dtype))
