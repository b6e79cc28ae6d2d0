"""Layers that the networks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.models.cpu.fused import average, gate_channels, stored

REDUCTION = 16


def convolve_patches(padded: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """Convolve a one-channel input as a 1 x 1 convolution of its patches.

    oneDNN's kernels vectorise over channels, so a direct convolution of a single one is several times slower, and its
    output is not channels-last. (batch, 1, bands, frames) -> (batch, len(weight), bands', frames').
    """
    height, width = weight.shape[2:]
    # Gathering the bands first leaves each patch in one piece, to be copied as whole vectors.
    columns = stored(padded[:, 0].unfold(1, height, stride[0])).flatten(2)
    patches = columns.unfold(2, width * height, stride[1] * height).permute(0, 3, 1, 2)
    patches = patches.contiguous(memory_format=torch.channels_last)
    return F.conv2d(patches, weight.mT.flatten(1)[:, :, None, None])


def average_regions(x: Tensor, regions: int) -> Tensor:
    """(batch, channels, bands, frames) -> (batch, regions * channels)."""
    return torch.cat([average(region) for region in x.tensor_split(regions, 2)], 1)


def bottleneck(channels: int, *, bias: bool) -> nn.Sequential:
    hidden = channels // REDUCTION
    return nn.Sequential(nn.Linear(channels, hidden, bias), nn.ReLU(), nn.Linear(hidden, channels, bias))


class SqueezeExcitation(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mlp = bottleneck(channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return gate_channels(x, self.mlp(average(x)))
