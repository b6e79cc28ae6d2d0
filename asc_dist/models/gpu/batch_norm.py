"""Batch norm in training: one pass for the sums and one to apply them, in each direction."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from asc_dist.models.gpu.tiles import add, cells, load, moments, rows_of, running, tiling, track, zeros


@triton.jit
def _sums(
    left,
    right,
    sums,
    products,
    count,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    """For each channel, the sums of `left` and of `left * right`."""
    total, product = tl.zeros((ROWS, WIDTH), tl.float32), tl.zeros((ROWS, WIDTH), tl.float32)
    for tile in range(TILES):
        rows = rows_of(tile, ROWS, TILES)
        at, mask = cells(rows, rows < count, CHANNELS, WIDTH)
        values = load(left + at, mask)
        total += values
        product += values * load(right + at, mask)
    channels = tl.arange(0, WIDTH)
    add(sums + channels, tl.sum(total, 0), channels < CHANNELS)
    add(products + channels, tl.sum(product, 0), channels < CHANNELS)


@triton.jit
def _forward(
    x,
    y,
    sums,
    squares,
    weight,
    bias,
    means,
    variances,
    batches,
    momentum,
    eps,
    count,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    channels = tl.arange(0, WIDTH)
    real = channels < CHANNELS
    mean, variance = moments(load(sums + channels, real), load(squares + channels, real), count)
    scale, shift = load(weight + channels, real) * tl.rsqrt(variance + eps), load(bias + channels, real)
    if tl.program_id(0) == 0:
        track(means + channels, variances + channels, batches, momentum, mean, variance, count, real)
    for tile in range(TILES):
        rows = rows_of(tile, ROWS, TILES)
        at, mask = cells(rows, rows < count, CHANNELS, WIDTH)
        tl.store(y + at, (load(x + at, mask) - mean[None, :]) * scale[None, :] + shift[None, :], mask)


@triton.jit
def _backward(
    grad,
    x,
    x_grad,
    sums,
    squares,
    weight,
    bias_grad,
    products,
    weight_grad,
    eps,
    count,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    channels = tl.arange(0, WIDTH)
    real = channels < CHANNELS
    mean, variance = moments(load(sums + channels, real), load(squares + channels, real), count)
    inverse, total = tl.rsqrt(variance + eps), load(bias_grad + channels, real)
    along = (load(products + channels, real) - mean * total) * inverse
    if tl.program_id(0) == 0:
        tl.store(weight_grad + channels, along, real)
    scale, shift, slope = load(weight + channels, real) * inverse, total / count, along * inverse / count
    for tile in range(TILES):
        rows = rows_of(tile, ROWS, TILES)
        at, mask = cells(rows, rows < count, CHANNELS, WIDTH)
        centred = load(x + at, mask) - mean[None, :]
        tl.store(
            x_grad + at, (load(grad + at, mask) - shift[None, :] - centred * slope[None, :]) * scale[None, :], mask
        )


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm2d) -> Tensor:
        y, (sums, squares), count = torch.empty_like(x), zeros(x, bias.shape, bias.shape), x[..., 0].numel()
        programs, sizes = tiling(count, len(bias))
        _sums[programs,](x, x, sums, squares, count, **sizes)
        _forward[programs,](x, y, sums, squares, weight, bias, *running(norm), norm.eps, count, **sizes)
        ctx.save_for_backward(x, sums, squares, weight)
        ctx.eps = norm.eps
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (x, sums, squares, weight), grad = ctx.saved_tensors, grad.contiguous()
        x_grad, (bias_grad, products, weight_grad) = torch.empty_like(x), zeros(x, *[weight.shape] * 3)
        programs, sizes = tiling(count := x[..., 0].numel(), len(weight))
        _sums[programs,](grad, x, bias_grad, products, count, **sizes)
        _backward[programs,](
            grad, x, x_grad, sums, squares, weight, bias_grad, products, weight_grad, ctx.eps, count, **sizes
        )
        return x_grad, weight_grad, bias_grad, None


def batch_norm(norm: nn.Module, x: Tensor) -> Tensor:
    return x if isinstance(norm, nn.Identity) else _BatchNorm.apply(x, norm.weight, norm.bias, norm)
