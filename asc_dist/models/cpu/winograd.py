"""A 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), with a quarter of the multiplications (Lavin and Gray, 2016).

Each 6 x 6 tile of the input and each kernel is transformed to 36 values, whose products transform back to 4 x 4
outputs. All of it is matrix products, on a few clips at a time so that they stay in the cache. In float32 it differs
from a direct convolution by a few parts in a million. Maps are (batch, channels, bands, frames), and the padding is 1.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.models.cpu.operators import operator

OUTPUTS, INPUTS = 4, 6  # a tile's sides
POINTS = (1, -1, 0.5, -2, 0)  # and infinity. These round less than the usual 0, 1, -1, 2 and -2.
VALUES_PER_THREAD = 600_000
# With less, the transforms cost more than they save: inputs times outputs, positions for each output, and the inputs
# of a forward pass.
LEAST_WEIGHTS, LEAST_POSITIONS, FORWARD_CHANNELS = 48 * 64, 4, 48


@cache
def _transforms(dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Of flattened tiles: the input's (36, 36), the kernel's (36, 9) and the output gradient's (36, 16)."""
    inputs, kernel, outputs = (
        np.r_[np.vander(POINTS, size, increasing=True), np.eye(size)[-1:]] for size in (INPUTS, 3, OUTPUTS)
    )
    return tuple(torch.tensor(np.kron(side, side), dtype=dtype) for side in (np.linalg.inv(inputs).T, kernel, outputs))


def _chunks(*maps: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """A few clips of each map, as (clips, bands, frames, channels)."""
    values = maps[0][0].numel() + maps[1][0].numel()
    clips = max(1, VALUES_PER_THREAD * torch.get_num_threads() // values)
    return zip(*(each.permute(0, 2, 3, 1).split(clips) for each in maps))


def _covered(chunk: Tensor, border: int) -> tuple[int, int]:
    """The bands and frames of the whole tiles that cover a chunk."""
    bands, frames = (size + -size % OUTPUTS + 2 * border for size in chunk.shape[1:3])
    return bands, frames


def _tiles(covered: Tensor, side: int) -> Tensor:
    """A view, (side, side, clips, tile rows, tile columns, channels)."""
    return covered.unfold(1, side, OUTPUTS).unfold(2, side, OUTPUTS).permute(4, 5, 0, 1, 2, 3)


def _transform(matrix: Tensor, stack: Tensor) -> Tensor:
    """(side, side, ...) or (side * side, ...) -> (len(matrix), the rest as one)."""
    return matrix @ stack.reshape(matrix.shape[1], -1)


def _transformed(transform: Tensor, chunk: Tensor, border: int) -> Tensor:
    """(36, tiles, channels)."""
    (bands, frames), side = _covered(chunk, border), OUTPUTS + 2 * border
    padding = 0, 0, border, frames - border - chunk.shape[2], border, bands - border - chunk.shape[1]
    tiles = _tiles(F.pad(chunk, padding) if any(padding) else chunk, side)
    return _transform(transform, tiles).view(len(transform), -1, chunk.shape[3])


def _kernels(weight: Tensor) -> Tensor:
    """(36, outputs, inputs)."""
    return _transform(_transforms(weight.dtype)[1], weight.permute(2, 3, 0, 1)).view(-1, *weight.shape[:2])


def _empty_map(x: Tensor, channels: int) -> Tensor:
    """Not a view, which a ReLU could not change in place."""
    shape = len(x), channels, *x.shape[2:]
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


@operator("(Tensor x, Tensor weight, Tensor? bias) -> Tensor", lambda x, weight, _: _empty_map(x, len(weight)))
def winograd(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.shape[1] < FORWARD_CHANNELS:
        return F.conv2d(x, weight, bias, padding=1).contiguous(memory_format=torch.channels_last)
    (of_input, _, of_output), kernels, output = _transforms(x.dtype), _kernels(weight), _empty_map(x, len(weight))
    for source, target in _chunks(x, output):
        products = _transformed(of_input, source, 1) @ kernels.mT
        if bias is not None:
            products[0] += bias  # the point (1, 1) counts once in each output
        covered = target.new_empty(len(target), *_covered(target, 0), len(weight))
        tiles = _tiles(target if covered.shape == target.shape else covered, OUTPUTS)
        tiles.copy_(_transform(of_output.T, products).view(tiles.shape))
        if covered.shape != target.shape:
            target.copy_(covered[:, : target.shape[1], : target.shape[2]])
    return output


def _empty_gradients(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _empty_map(x, x.shape[1]), torch.empty_like(weight), weight.new_empty(len(weight))


@operator("(Tensor grad, Tensor x, Tensor weight) -> (Tensor, Tensor, Tensor)", _empty_gradients)
def winograd_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    (of_input, of_kernel, of_output), kernels = _transforms(x.dtype), _kernels(weight)
    x_grad, weight_grad, bias_grad = _empty_gradients(grad, x, weight)
    kernels_grad, bias_grad = torch.zeros_like(kernels), bias_grad.zero_()
    for incoming, source, target in _chunks(grad, x, x_grad):
        products_grad = _transformed(of_output, incoming, 0)
        bias_grad += products_grad[0].sum(0)
        kernels_grad.baddbmm_(products_grad.mT, _transformed(of_input, source, 1))
        covered = target.new_zeros(len(target), *_covered(target, 1), target.shape[3])
        tiles = _tiles(covered, INPUTS)
        tiles_grad = _transform(of_input.T, products_grad @ kernels).view(tiles.shape)
        for part in product((slice(OUTPUTS), slice(OUTPUTS, None)), repeat=2):  # within a part, no two tiles overlap
            tiles[part].add_(tiles_grad[part])
        target.copy_(covered[:, 1 : 1 + target.shape[1], 1 : 1 + target.shape[2]])
    weight_grad.permute(2, 3, 0, 1).copy_(_transform(of_kernel.T, kernels_grad).view(3, 3, *weight.shape[:2]))
    return x_grad, weight_grad, bias_grad


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.has_bias = inputs[2] is not None


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x_grad, weight_grad, bias_grad = winograd_backward(grad, *ctx.saved_tensors)
    return x_grad, weight_grad, bias_grad if ctx.has_bias else None


torch.library.register_autograd(winograd, _gradients, setup_context=_keep)


class Conv2d(nn.Conv2d):
    """Computes what its parent does."""

    def forward(self, x: Tensor) -> Tensor:
        positions = x.numel() // self.in_channels
        if x.ndim == 4 and min(x.shape[2:]) >= OUTPUTS and positions >= LEAST_POSITIONS * self.out_channels:
            return winograd(x, self.weight, self.bias)
        return super().forward(x)


def convert(network: nn.Module) -> None:
    """Change those convolutions that gain, in place and with the same parameters."""
    for conv in network.modules():
        if type(conv) is nn.Conv2d and conv.in_channels * conv.out_channels >= LEAST_WEIGHTS:
            steps = {*conv.padding, *conv.stride, *conv.dilation, conv.groups}
            if conv.kernel_size == (3, 3) and steps == {1} and conv.padding_mode == "zeros":
                conv.__class__ = Conv2d
