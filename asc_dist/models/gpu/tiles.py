"""What the kernels share: how rows are divided among programs, and batch norm's arithmetic."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

TILE_VALUES = 2048
PROGRAMS = 512  # enough to fill a large GPU, and few enough that their atomic sums don't queue


def tiling(rows: int, channels: int, programs: int = PROGRAMS, values: int = TILE_VALUES) -> tuple[int, dict[str, int]]:
    """The number of programs, and their constants: each takes TILES tiles of ROWS rows, padded to WIDTH channels."""
    width = triton.next_power_of_2(channels)
    tiles = math.ceil(rows / (values // width))
    each = math.ceil(tiles / max(1, programs))
    return math.ceil(tiles / each), {"CHANNELS": channels, "WIDTH": width, "ROWS": values // width, "TILES": each}


def zeros(like: Tensor, *shapes: tuple[int, ...] | torch.Size) -> list[Tensor]:
    """Float32 tensors for atomic sums, cleared by one kernel."""
    sizes = [-(-math.prod(shape) // 32) * 32 for shape in shapes]
    parts = like.new_zeros(sum(sizes), dtype=torch.float32).split(sizes)
    return [part[: math.prod(shape)].view(shape) for part, shape in zip(parts, shapes)]


def running(norm: nn.BatchNorm2d) -> tuple[Any, ...]:
    """The arguments of `track`."""
    return norm.running_mean, norm.running_var, norm.num_batches_tracked, norm.momentum


@triton.jit
def rows_of(tile, ROWS: tl.constexpr, TILES: tl.constexpr):
    return (tl.program_id(0) * TILES + tile) * ROWS + tl.arange(0, ROWS)


@triton.jit
def cells(rows, inside, CHANNELS: tl.constexpr, WIDTH: tl.constexpr):
    """The offsets of a tile in a feature map, and their mask."""
    channels = tl.arange(0, WIDTH)[None, :]
    return rows[:, None] * CHANNELS + channels, inside[:, None] & (channels < CHANNELS)


@triton.jit
def load(pointer, mask):
    return tl.load(pointer, mask, 0).to(tl.float32)


@triton.jit
def add(pointer, values, mask):
    tl.atomic_add(pointer, values, mask, sem="relaxed")


@triton.jit
def moments(sums, squares, count):
    mean = sums / count
    return mean, tl.maximum(squares / count - mean * mean, 0.0)


@triton.jit
def track(means, variances, batches, momentum, mean, variance, count, mask):
    """Update a batch norm's running statistics. One program does it."""
    tl.store(means, (1 - momentum) * load(means, mask) + momentum * mean, mask)
    tl.store(variances, (1 - momentum) * load(variances, mask) + momentum * variance * count / (count - 1), mask)
    tl.store(batches, tl.load(batches) + 1)
