"""A network for a microcontroller, after CP-Mobile (Schmid, Morocutti, Masoudian, Koutini and Widmer, 2023).

Like DCASE 2024's baseline it has no response normalisation, so all of it runs in integers. It strides sooner than the
published one, and its head sees a few frequency regions apart, since a small receptive field can't tell high from low.
"""

import torch
from torch import Tensor, nn

from asc_dist.models.base import Network
from asc_dist.models.cpu.fused import batch_norm, leaky_relu
from asc_dist.models.residual import ConvNorm, Stride

EXPANSION, REGIONS = 2, 4


def _relu(x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """A quantiser folds only the stock ReLU into the layer before it, but ours compiles to quicker loops."""
    if torch.compiler.is_dynamo_compiling():
        return leaky_relu(x, 0, shortcut)
    return (x if shortcut is None else x + shortcut).relu()


class Block(nn.Module):
    """An inverted bottleneck, whose activation comes after the shortcut."""

    def __init__(self, inputs: int, outputs: int, stride: Stride = (1, 1)) -> None:
        super().__init__()
        hidden = EXPANSION * inputs
        self.expand = ConvNorm(inputs, hidden, 1)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, stride, 1, groups=hidden, bias=False)
        self.norm = nn.BatchNorm2d(hidden)
        self.project = ConvNorm(hidden, outputs, 1)
        self.has_shortcut = inputs == outputs and stride == (1, 1)

    def forward(self, x: Tensor) -> Tensor:
        hidden = _relu(batch_norm(self.norm, self.depthwise(_relu(self.expand(x)))))
        return _relu(self.project(hidden), x if self.has_shortcut else None)


class CPMobile(Network):
    """Takes crops of any length."""

    def __init__(self, classes: int, bands: int, frames: int, width: int = 32) -> None:
        super().__init__()
        first, middle, last = max(1, width // 4), width * 3 // 2, width * 5 // 2
        self.stem = nn.ModuleList([ConvNorm(1, first, 3, (2, 2)), ConvNorm(first, width, 3, (2, 2))])
        self.blocks = nn.Sequential(
            Block(width, width, (1, 2)),
            Block(width, width),
            Block(width, middle, (2, 2)),
            Block(middle, middle),
            Block(middle, last),
        )
        self.regions = min(REGIONS, -(-bands // 8))
        self.head = nn.Linear(self.regions * last, classes)

    def embed(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        for layer in self.stem:
            crops = _relu(layer(crops))
        return torch.cat([region.mean((2, 3)) for region in self.blocks(crops).tensor_split(self.regions, 2)], 1)
