"""3 x 3 convolution in float32 on a CPU by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016).

A 4 x 4 tile of output takes 36 products a pair of channels, not 144. GPU libraries do the same; oneDNN does not.
Every stage is a row gather or a matrix product, on a few clips at a time so that what lies between stays in cache.
"""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.models.cpu.operators import operator, usable

TILE, WINDOW = 4, 6
POINTS = (1, 0, -1, 0.5, -2)  # and infinity. The product at (1, 1) reaches all of a tile alike, as a bias does.
TILES_PER_THREAD = 256


@lru_cache
def _transforms(dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Of a flattened window (36, 36), a kernel (36, 9), and a tile of output (36, 16; used transposed)."""

    def evaluate(terms: int) -> Tensor:
        rows = [[point**power for power in range(terms)] for point in POINTS]
        return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64)

    window, kernel, tile = evaluate(WINDOW).inverse().T.contiguous(), evaluate(3), evaluate(TILE)
    return torch.kron(window, window).to(dtype), torch.kron(kernel, kernel).to(dtype), torch.kron(tile, tile).to(dtype)


class _Tiling:
    """Row numbers between maps, (clips * bands * frames, channels), and tiles, (places * tiles, channels)."""

    def __init__(self, clips: int, bands: int, frames: int) -> None:
        outside = clips * bands * frames
        numbers = torch.arange(outside).view(clips, bands, frames)
        padded = F.pad(numbers, (1, 1 + -frames % TILE, 1, 1 + -bands % TILE), value=outside)
        grid = padded.unfold(1, WINDOW, TILE).unfold(2, WINDOW, TILE).permute(3, 4, 0, 1, 2)
        windows, tiles = grid.flatten(), grid[1:-1, 1:-1].flatten()
        counts = windows.bincount()[:outside]
        self.from_tiles = tiles.argsort()[:outside]
        self.from_windows = windows.argsort(stable=True)[: int(counts.sum())], counts.cumsum(0) - counts
        self._gathers = {
            places: (rows.clamp_max(outside - 1), (rows == outside).nonzero()[:, 0])
            for places, rows in ((WINDOW**2, windows), (TILE**2, tiles))
        }

    def transform(self, maps: Tensor, matrix: Tensor) -> Tensor:
        """(clips, bands, frames, channels) -> (36, tiles, channels)."""
        rows, outside = self._gathers[matrix.shape[1]]
        gathered = maps.flatten(0, 2).index_select(0, rows).index_fill_(0, outside, 0)
        return (matrix @ gathered.view(matrix.shape[1], -1)).view(WINDOW**2, -1, maps.shape[3])


_tiling = lru_cache(64)(_Tiling)


def _tiles(x: Tensor) -> int:
    return math.ceil(x.shape[2] / TILE) * math.ceil(x.shape[3] / TILE)


def _chunks(*maps: Tensor) -> list[tuple[Tensor, ...]]:
    """Channels-last maps, as (clips, bands, frames, channels) views of a few clips each."""
    clips = math.ceil(TILES_PER_THREAD * torch.get_num_threads() / _tiles(maps[0]))
    return list(zip(*(each.permute(0, 2, 3, 1).split(clips) for each in maps)))


def _kernels(weight: Tensor) -> Tensor:
    """(outputs, inputs, 3, 3) -> (36, inputs, outputs)."""
    return (_transforms(weight.dtype)[1] @ weight.permute(2, 3, 1, 0).reshape(9, -1)).unflatten(1, (-1, len(weight)))


def _empty_map(like: Tensor, channels: int) -> Tensor:
    return like.new_empty(len(like), *like.shape[2:], channels).permute(0, 3, 1, 2)


@operator("(Tensor x, Tensor weight, Tensor bias) -> Tensor", lambda x, weight, bias: _empty_map(x, len(weight)))
def winograd(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1)`, channels-last."""
    (window, _, tile), kernels, output = _transforms(x.dtype), _kernels(weight), _empty_map(x, len(weight))
    for source, target in _chunks(x, output):
        tiling = _tiling(*source.shape[:3])
        products = tiling.transform(source, window) @ kernels
        products[0] += bias
        tiles = tile.T @ products.flatten(1)
        torch.index_select(tiles.view(-1, len(weight)), 0, tiling.from_tiles, out=target.flatten(0, 2))
    return output


@operator(
    "(Tensor grad, Tensor x, Tensor weight) -> (Tensor, Tensor, Tensor)",
    lambda grad, x, weight: (_empty_map(x, x.shape[1]), torch.empty_like(weight), weight.new_empty(len(weight))),
)
def winograd_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    (window, kernel, tile), kernels, x_grad = _transforms(x.dtype), _kernels(weight), _empty_map(x, x.shape[1])
    kernels_grad, bias_grad = torch.zeros_like(kernels), x.new_zeros(len(weight))
    for source, incoming, target in _chunks(x, grad, x_grad):
        tiling = _tiling(*source.shape[:3])
        products_grad = tiling.transform(incoming, tile)
        bias_grad += products_grad[0].sum(0)
        kernels_grad.baddbmm_(tiling.transform(source, window).mT, products_grad)
        windows_grad = (window.T @ (products_grad @ kernels.mT).flatten(1)).view(-1, x.shape[1])
        rows, first_rows = tiling.from_windows  # windows overlap, so a position sums up to four rows
        target.flatten(0, 2).copy_(F.embedding_bag(rows, windows_grad, first_rows, mode="sum"))
    weight_grad = (kernel.T @ kernels_grad.flatten(1)).view(3, 3, x.shape[1], -1).permute(3, 2, 0, 1)
    return x_grad, torch.empty_like(weight).copy_(weight_grad), bias_grad


torch.library.register_autograd(
    winograd,
    lambda ctx, grad: winograd_backward(grad, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]),
)


def convolve(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """`conv(x)`, the quicker way."""
    if not usable(x) or torch.is_autocast_enabled("cpu") or not _pays(conv, x):
        return conv(x)
    bias = x.new_zeros(conv.out_channels) if conv.bias is None else conv.bias
    return winograd(x, conv.weight, bias)


def _pays(conv: nn.Conv2d, x: Tensor) -> bool:
    """The transforms grow with the sum of the channels, and what they save with their product."""
    if (conv.kernel_size, conv.stride, conv.padding, conv.groups) != ((3, 3), (1, 1), (1, 1), 1):
        return False
    inputs, outputs = conv.in_channels, conv.out_channels
    mostly_inside = x.shape[2] * x.shape[3] >= 0.75 * TILE**2 * _tiles(x)
    return inputs * outputs > 20 * (inputs + outputs) and mostly_inside and len(x) * _tiles(x) >= 64
