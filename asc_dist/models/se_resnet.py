"""The baseline of the technical report's Table 1."""

import torch.nn.functional as F
from torch import Tensor, nn

from asc_dist.models.base import Network
from asc_dist.models.cpu.fused import average, leaky_relu
from asc_dist.models.residual import ConvNorm, residual_stages

SLOPE = 0.01
WIDTH = 64
STAGES = ((3, 16, (1, 1)), (4, 32, (3, 6)), (6, WIDTH, (5, 5)))


class SEResNet(Network):
    """Takes crops of any size: `bands` and `frames` are there so that every network is built alike."""

    def __init__(self, classes: int, bands: int, frames: int) -> None:
        super().__init__()
        self.stem = ConvNorm(1, 16, 3)
        self.blocks = residual_stages(16, STAGES, SLOPE, se=True)
        self.hidden = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, classes)

    def features(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        """(batch, 1, bands, frames) -> (batch, 64, bands / 15, frames / 30)."""
        return self.blocks(leaky_relu(self.stem(crops), SLOPE))

    def embed(self, crops: Tensor, *tagger_embedding: Tensor) -> Tensor:
        return F.leaky_relu(self.hidden(average(self.features(crops, *tagger_embedding))), SLOPE)
