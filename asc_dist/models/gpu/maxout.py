"""Convolutions whose candidates for a maximum never reach memory: the stem, and each block's 1 x 1 layer."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from asc_dist.models.gpu.tiles import add, cells, load, rows_of, tiling, zeros

SUMMING_PROGRAMS = 132  # each adds a whole weight's gradient


@triton.jit
def _windows(crops, rows, count, BANDS: tl.constexpr, FRAMES: tl.constexpr):
    """The 8 x 4 window behind each pooled position, and which second row and column of positions it has."""
    tall: tl.constexpr = (BANDS - 3) // 2
    wide: tl.constexpr = (FRAMES + 13) // 2
    top, left, taps = rows // wide % tall * 2, rows % wide * 2, tl.arange(0, 32)[None, :]
    band, frame = top[:, None] - 1 + taps // 4, left[:, None] - 7 + taps % 4
    mask = (rows < count)[:, None] & (band >= 0) & (band < BANDS) & (frame >= 0) & (frame < FRAMES)
    at = ((rows // (tall * wide))[:, None] * BANDS + band) * FRAMES + frame
    return load(crops + at, mask), top + 1 < BANDS - 4, left + 1 < FRAMES + 12


@triton.jit
def _kernel_taps(candidate):
    """Which of the 7 x 3 kernel's taps lies at each of a window's. Candidates go by row, column, then MFM half."""
    taps = tl.arange(0, 32)[:, None]
    band, frame = taps // 4 - candidate // 4, taps % 4 - candidate // 2 % 2
    return band * 3 + frame, (band >= 0) & (band < 7) & (frame >= 0) & (frame < 3)


@triton.jit
def _stem_forward(
    crops,
    weight,
    bias,
    y,
    winners,
    count,
    BANDS: tl.constexpr,
    FRAMES: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    dtype: tl.constexpr = y.dtype.element_ty
    rows = rows_of(0, ROWS, TILES)
    windows, has_below, has_right = _windows(crops, rows, count, BANDS, FRAMES)
    windows = windows.to(dtype)
    best, winner = tl.full((ROWS, WIDTH), -float("inf"), tl.float32), tl.zeros((ROWS, WIDTH), tl.int32)
    for candidate in tl.static_range(8):
        filters = candidate % 2 * CHANNELS + tl.arange(0, WIDTH)[None, :]
        tap, used = _kernel_taps(candidate)
        values = tl.dot(windows, load(weight + filters * 21 + tap, used).to(dtype)) + tl.load(bias + filters)
        exists = (has_below | (candidate < 4)) & (has_right | (candidate // 2 % 2 == 0))
        wins = exists[:, None] & ~(values <= best)  # NaN wins, so that it is noticed
        best, winner = tl.where(wins, values, best), tl.where(wins, candidate, winner)
    at, mask = cells(rows, rows < count, CHANNELS, WIDTH)
    tl.store(y + at, best, mask)
    tl.store(winners + at, winner, mask)


@triton.jit
def _stem_backward(
    grad,
    crops,
    winners,
    weight_grad,
    bias_grad,
    count,
    BANDS: tl.constexpr,
    FRAMES: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    """The second axis of programs is the MFM half. `weight_grad` is (taps, filters)."""
    dtype: tl.constexpr = grad.dtype.element_ty
    half = tl.program_id(1)
    first, second = tl.zeros((32, WIDTH), tl.float32), tl.zeros((32, WIDTH), tl.float32)
    third, fourth = tl.zeros((32, WIDTH), tl.float32), tl.zeros((32, WIDTH), tl.float32)
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    for tile in range(TILES):
        rows = rows_of(tile, ROWS, TILES)
        at, mask = cells(rows, rows < count, CHANNELS, WIDTH)
        windows, _, _ = _windows(crops, rows, count, BANDS, FRAMES)
        windows, winner = tl.trans(windows.to(dtype)), tl.load(winners + at, mask, 0).to(tl.int32)
        values = tl.where(winner % 2 == half, load(grad + at, mask), 0)
        total += values
        first = tl.dot(windows, tl.where(winner // 2 == 0, values, 0).to(dtype), first)
        second = tl.dot(windows, tl.where(winner // 2 == 1, values, 0).to(dtype), second)
        third = tl.dot(windows, tl.where(winner // 2 == 2, values, 0).to(dtype), third)
        fourth = tl.dot(windows, tl.where(winner // 2 == 3, values, 0).to(dtype), fourth)
    filters, by_position = half * CHANNELS + tl.arange(0, WIDTH), (first, second, third, fourth)
    for position in tl.static_range(4):
        tap, used = _kernel_taps(2 * position)
        add(weight_grad + tap * 2 * CHANNELS + filters[None, :], by_position[position], used)
    add(bias_grad + filters, tl.sum(total, 0), filters >= 0)


class _Stem(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, crops: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> Tensor:
        batch, bands, frames = crops.shape
        y = crops.new_empty(batch, (bands - 3) // 2, (frames + 13) // 2, 32, dtype=dtype)
        winners, count = torch.empty_like(y, dtype=torch.int8), y[..., 0].numel()
        programs, sizes = tiling(count, 32, count, 4096)
        _stem_forward[programs,](crops, weight, bias, y, winners, count, bands, frames, **sizes, num_warps=8)
        ctx.save_for_backward(crops, winners)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor, None]:
        (crops, winners), (weight_grad, bias_grad) = ctx.saved_tensors, zeros(grad, (21, 64), (64,))
        programs, sizes = tiling(count := grad[..., 0].numel(), 32, SUMMING_PROGRAMS)
        _stem_backward[programs, 2](
            grad.contiguous(), crops, winners, weight_grad, bias_grad, count, *crops.shape[1:], **sizes
        )
        return None, weight_grad.T.reshape(64, 1, 7, 3), bias_grad, None


def stem(conv: nn.Conv2d, crops: Tensor, dtype: torch.dtype) -> Tensor:
    """Conv_1, MFM_1 and MaxPool_1, from (batch, bands, frames). The crops get no gradient."""
    return _Stem.apply(crops.contiguous(), conv.weight, conv.bias, dtype)


@triton.jit
def _half(weight, bias, half, dtype: tl.constexpr, CHANNELS: tl.constexpr, WIDTH: tl.constexpr):
    """One MFM half of a 1 x 1 convolution, (outputs, inputs), and its bias."""
    outputs = tl.arange(0, WIDTH)
    at, mask = cells(half * CHANNELS + outputs, outputs < CHANNELS, CHANNELS, WIDTH)
    return load(weight + at, mask).to(dtype), load(bias + half * CHANNELS + outputs, outputs < CHANNELS)[None, :]


@triton.jit
def _mix_forward(
    x,
    weight,
    bias,
    y,
    winners,
    count,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    first, first_bias = _half(weight, bias, 0, x.dtype.element_ty, CHANNELS, WIDTH)
    second, second_bias = _half(weight, bias, 1, x.dtype.element_ty, CHANNELS, WIDTH)
    for tile in range(TILES):
        rows = rows_of(tile, ROWS, TILES)
        at, mask = cells(rows, rows < count, CHANNELS, WIDTH)
        values = tl.load(x + at, mask, 0)
        one, other = tl.dot(values, tl.trans(first)) + first_bias, tl.dot(values, tl.trans(second)) + second_bias
        tl.store(y + at, tl.where(other > one, other, one), mask)
        tl.store(winners + at, (other > one).to(tl.int8), mask)


@triton.jit
def _mix_backward(
    grad,
    x,
    winners,
    weight,
    x_grad,
    weight_grad,
    bias_grad,
    count,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
):
    dtype: tl.constexpr = x.dtype.element_ty
    first, _ = _half(weight, weight, 0, dtype, CHANNELS, WIDTH)
    second, _ = _half(weight, weight, 1, dtype, CHANNELS, WIDTH)
    first_grad, second_grad = tl.zeros((WIDTH, WIDTH), tl.float32), tl.zeros((WIDTH, WIDTH), tl.float32)
    first_total, second_total = tl.zeros((ROWS, WIDTH), tl.float32), tl.zeros((ROWS, WIDTH), tl.float32)
    for tile in range(TILES):
        rows = rows_of(tile, ROWS, TILES)
        at, mask = cells(rows, rows < count, CHANNELS, WIDTH)
        values, incoming, winner = tl.load(x + at, mask, 0), load(grad + at, mask), tl.load(winners + at, mask, 0)
        one, other = tl.where(winner == 0, incoming, 0), tl.where(winner == 0, 0, incoming)
        first_total += one
        second_total += other
        tl.store(x_grad + at, tl.dot(other.to(dtype), second, tl.dot(one.to(dtype), first)), mask)
        first_grad = tl.dot(tl.trans(one.to(dtype)), values, first_grad)
        second_grad = tl.dot(tl.trans(other.to(dtype)), values, second_grad)
    outputs = tl.arange(0, WIDTH)
    square, real = cells(outputs, outputs < CHANNELS, CHANNELS, WIDTH)
    add(weight_grad + square, first_grad, real)
    add(weight_grad + CHANNELS * CHANNELS + square, second_grad, real)
    add(bias_grad + outputs, tl.sum(first_total, 0), outputs < CHANNELS)
    add(bias_grad + CHANNELS + outputs, tl.sum(second_total, 0), outputs < CHANNELS)


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y, winners, count = torch.empty_like(x), torch.empty_like(x, dtype=torch.int8), x[..., 0].numel()
        programs, sizes = tiling(count, x.shape[3], values=4096)
        _mix_forward[programs,](x, weight, bias, y, winners, count, **sizes)
        ctx.save_for_backward(x, winners, weight)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, winners, weight = ctx.saved_tensors
        x_grad, (weight_grad, bias_grad) = torch.empty_like(x), zeros(x, weight.shape, weight.shape[:1])
        programs, sizes = tiling(count := x[..., 0].numel(), x.shape[3], SUMMING_PROGRAMS, 4096)
        _mix_backward[programs,](
            grad.contiguous(), x, winners, weight, x_grad, weight_grad, bias_grad, count, **sizes, num_warps=8
        )
        return x_grad, weight_grad, bias_grad


def mix(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """A 1 x 1 convolution to twice the channels, and their MFM."""
    return _Mix.apply(x, conv.weight, conv.bias)
