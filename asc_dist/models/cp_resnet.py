"""A compact ResNet with a limited receptive field, after CP-ResNet (Koutini, Eghbal-zadeh and Widmer, 2021).

A wide field overfits scenes, so a last feature sees 91 bands and frames. This network is shallower than the published
one and pools sooner. Its convolutions are dense, because depthwise ones are slow on a CPU.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.models.base import Network
from asc_dist.models.cpu.fused import batch_norm, leaky_relu, max_pool
from asc_dist.models.layers import average_regions, convolve_patches
from asc_dist.models.residual import ConvNorm


class Stem(nn.Module):
    """(batch, 1, bands, frames) -> (batch, width, bands / 4, frames / 4), rounded up.

    Pooling comes first, so that the norm and the activation touch a quarter of the values.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, width, 5, 2, 2, bias=False)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, crops: Tensor) -> Tensor:
        if crops.is_cpu and self.training:
            x = convolve_patches(F.pad(crops, [2] * 4), self.conv.weight, self.conv.stride)
        else:
            x = self.conv(crops)
        return leaky_relu(batch_norm(self.norm, max_pool(x)), 0)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, second_size: int, *, pool: bool = False) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3)
        self.second = ConvNorm(outputs, outputs, second_size)
        self.shortcut = nn.Identity() if inputs == outputs else ConvNorm(inputs, outputs, 1)
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        x = leaky_relu(self.second(leaky_relu(self.first(x), 0)), 0, self.shortcut(x))
        return max_pool(x) if self.pool else x


class CPResNet(Network):
    """Takes crops of any size."""

    def __init__(
        self, classes: int, bands: int, frames: int, width: int = 32, dropout: float = 0.0, regions: int = 1
    ) -> None:
        """The head sees so many `regions` of frequency apart, since a limited field can't tell high from low."""
        super().__init__()
        self.regions = min(regions, -(-bands // 16))
        self.stem = Stem(width)
        self.blocks = nn.Sequential(
            Block(width, width, second_size=1, pool=True),
            Block(width, 2 * width, second_size=3, pool=True),
            Block(2 * width, 4 * width, second_size=1),
        )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(4 * width * self.regions, classes)

    def embed(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        return self.dropout(average_regions(self.blocks(self.stem(crops)), self.regions))
